from tests.support.cases import case, f32, i32, i64, noise

VALUES, NO_WEIGHTS = i32([[3, 1, 3], [0, 9, 9]]), i64([])
INDICES, SHAPE = i64([[0, 1], [2, 0], [2, 2]]), i64([4, 3])


def count(kind, *inputs, binary_output=False, **attrs):
    return case(f"{kind}CountSparseOutput", *inputs, binary_output=binary_output, **attrs)


CASES = {
    "by_rows": count("Dense", VALUES, NO_WEIGHTS),
    "weighted_vector": count("Dense", VALUES.ravel(), noise(6), minlength=12),
    "maxlength_cuts_and_pads": count("Dense", VALUES, noise(2, 3), maxlength=5),
    "binary": count("Dense", VALUES, f32([]), binary_output=True),
    "nothing_has_one_bin": count("Dense", i32([]), NO_WEIGHTS),
    "negative": count("Dense", -VALUES, NO_WEIGHTS),
    "rank_3": count("Dense", VALUES[None], NO_WEIGHTS),
    "weights_differ": count("Dense", VALUES, noise(3, 2)),
    "sparse_rows": count("Sparse", INDICES, i64([5, 2, 2]), SHAPE, noise(3)),
    "sparse_vector": count("Sparse", INDICES[:, 1:], i64([5, 2, 2]), SHAPE[1:], NO_WEIGHTS),
    "sparse_index_outside": count("Sparse", INDICES + 2, i64([5, 2, 2]), SHAPE, NO_WEIGHTS),
    "ragged_with_empty_row": count("Ragged", i64([0, 2, 2, 6]), VALUES.ravel(), NO_WEIGHTS),
    "ragged_splits_too_short": count("Ragged", i64([0, 2]), VALUES.ravel(), NO_WEIGHTS),
}
