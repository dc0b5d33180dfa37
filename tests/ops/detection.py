from math import inf, nan

from tests.support.cases import case, f16, f32, i32, noise

BOXES, SCORES = noise(300, 4), noise(300)
HALF_OVERLAP = f32([[0, 0, 1, 2], [0, 0, 1, 1], [5, 5, 5, 5], [5, 5, 5, 5]])
ALL, HALF, ZERO = i32(300), f32(0.5), f32(0)


def combined(versions, each, total, **attrs):
    inputs = noise(2, 90, versions, 4), noise(2, 90, 3), i32(each), i32(total), f32(0.2), f32(-0.5)
    return case("CombinedNonMaxSuppression", *inputs, **attrs)


CASES = {
    "flipped_corners": case("NonMaxSuppression", BOXES, SCORES, i32(9), iou_threshold=0.1),
    "across_blocks": case("NonMaxSuppressionV2", BOXES, SCORES, ALL, HALF),
    "ties_go_by_index": case("NonMaxSuppressionV2", BOXES, SCORES.round(), ALL, f32(0.1)),
    "threshold_and_empty_boxes_survive": case("NonMaxSuppressionV2", HALF_OVERLAP, noise(4), ALL, HALF),
    "nan_and_minus_infinity": case("NonMaxSuppressionV2", HALF_OVERLAP, f32([nan, -inf, inf, 0]), ALL, HALF),
    "no_boxes": case("NonMaxSuppressionV2", BOXES[:0], SCORES[:0], ALL, HALF),
    "iou_above_one": case("NonMaxSuppressionV2", BOXES, SCORES, ALL, f32(1.5)),
    "counts_differ": case("NonMaxSuppressionV2", BOXES, SCORES[:5], ALL, HALF),
    "negative_size": case("NonMaxSuppressionV3", BOXES, SCORES, i32(-1), HALF, ZERO),
    "score_must_exceed": case("NonMaxSuppressionV3", BOXES, SCORES.round(), ALL, HALF, f32(1)),
    "half": case("NonMaxSuppressionV3", f16(BOXES), f16(SCORES), ALL, f16(0.3), f16(0)),
    "padded": case(
        "NonMaxSuppressionV4", BOXES, SCORES, i32(20), ZERO, f32(1.5), pad_to_max_output_size=True
    ),
    "hard_with_scores": case("NonMaxSuppressionV5", BOXES, SCORES, i32(20), HALF, ZERO, ZERO),
    "soft_ignores_iou": case("NonMaxSuppressionV5", BOXES, SCORES, i32(40), ZERO, HALF, f32(0.1)),
    "soft_sigma_of_nan": case("NonMaxSuppressionV5", BOXES, SCORES, ALL, HALF, ZERO, f32(nan)),
    "soft_negative_scores": case("NonMaxSuppressionV5", BOXES[:20], SCORES[:20], ALL, HALF, f32(-9), HALF),
    "negative_sigma": case("NonMaxSuppressionV5", BOXES, SCORES, ALL, HALF, ZERO, f32(-1)),
    "asymmetric": case("NonMaxSuppressionWithOverlaps", noise(20, 20), noise(20), ALL, f32(1), f32(-1)),
    "overlaps_not_square": case("NonMaxSuppressionWithOverlaps", noise(3, 4), noise(3), ALL, HALF, ZERO),
    "combined_shared_boxes": combined(1, 4, 15),
    "combined_own_boxes": combined(3, 50, 60, clip_boxes=False),
    "combined_pad_per_class": combined(1, 2, 15, pad_per_class=True),
    "combined_two_boxes_for_three_classes": combined(2, 4, 15),
    "combined_total_zero": combined(1, 4, 0),
}
