from tests.support.cases import array, case, f16, f32, i32, i64, noise, strings
from tests.support.image_samples import WEBP

IMAGES, COLORS = noise(2, 7, 9, 3), noise(2, 4)
BOXES = noise(2, 12, 4) / 2 + f32([0.2, 0.2, 0.8, 0.8])
OBJECTS, NONE = f32([[[0.1, 0.2, 0.5, 0.9], [0.7, 0.7, 0.8, 0.8]]]), noise(1, 0, 4)
PIXELS = array(noise(9, 11, 3) * 60 + 128, "uint8")


def glimpse(op, centered, normalized, size=(3, 4)):
    offsets = noise(6, 2) * (1 if normalized else 5)
    attrs = {"centered": centered, "normalized": normalized, "uniform_noise": False, "noise": "zero"}
    return case(op, noise(6, 5, 7, 2), i32(size), offsets, **attrs)


def crop(seed, size=(240, 333, 3), boxes=OBJECTS, covered=0.5, **attrs):
    return case(
        "StatelessSampleDistortedBoundingBox", i32(size), boxes, f32(covered), i64([seed, 2]), **attrs
    )


CASES = {
    "own_colors_take_turns": case("DrawBoundingBoxes", IMAGES, BOXES),
    "grey_boxes_are_white": case("DrawBoundingBoxes", f16(IMAGES[..., :1]), BOXES),
    "given_colors": case("DrawBoundingBoxesV2", IMAGES, BOXES, COLORS),
    "no_colors": case("DrawBoundingBoxesV2", noise(2, 7, 9, 4), BOXES, COLORS[:0]),
    "colors_too_short": case("DrawBoundingBoxesV2", IMAGES, BOXES, COLORS[:, :2]),
    "two_channels": case("DrawBoundingBoxes", IMAGES[..., :2], BOXES),
    **{
        f"{op}_{centered}_{normalized}": glimpse(op, centered, normalized)
        for op in ("ExtractGlimpse", "ExtractGlimpseV2")
        for centered in (False, True)
        for normalized in (False, True)
    },
    "glimpse_larger_than_the_image": glimpse("ExtractGlimpseV2", True, True, (9, 9)),
    "offsets_for_too_few": case("ExtractGlimpseV2", IMAGES, i32([2, 2]), noise(1, 2)),
    **{f"crop_{seed}": crop(seed) for seed in range(4)},
    **{f"crop_of_narrow_image_{seed}": crop(seed, (64, 9, 1), covered=0.1) for seed in range(3)},
    "crop_gives_up": crop(1, covered=1, area_range=[0.001, 0.002], max_attempts=3),
    "crop_without_objects": crop(1, boxes=NONE, use_image_if_no_bounding_boxes=True),
    "crop_needs_objects": crop(1, boxes=NONE),
    "object_outside_the_image": crop(1, boxes=OBJECTS * 2),
    "area_above_one": crop(1, area_range=[0.5, 2.0]),
    **{f"webp_{name}": case("DecodeWebP", strings(data)) for name, data in WEBP.items()},
    "quality_as_input": case("EncodeJpegVariableQuality", PIXELS, i32(40)),
    "quality_too_high": case("EncodeJpegVariableQuality", PIXELS, i32(101)),
}
