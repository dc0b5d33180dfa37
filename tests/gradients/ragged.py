from tests.support.cases import case, f32, i32, i64, noise

NESTED = [i64([0, 2, 2, 3]), i64([0, 1, 3, 5])]

CASES = {
    "range": case("RaggedRange", f32([0, 1]), f32([2.5, 1.5]), f32(1)),
    "gather_repeats": case("RaggedGather", NESTED, noise(5, 2), i32([[2, 0], [1, 2]]), OUTPUT_RAGGED_RANK=3),
    "to_sparse": case("RaggedTensorToSparse", NESTED, noise(5, 2)),
    "padded": case(
        "RaggedTensorToTensor", i64(-1), noise(5, 2), noise(2), NESTED, row_partition_types=["ROW_SPLITS"] * 2
    ),
    "cut_by_row_ids": case(
        "RaggedTensorToTensor",
        i64([4, 2]),
        noise(4),
        f32(1),
        [i64(3), i64([0, 0, 0, 2])],
        row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
    ),
}
