from tests.support.cases import case, i32, i64, noise

CASES = {
    "slice_to_the_end": case("Slice", noise(3, 4), i64([1, 1]), i64([-1, 2])),
    "slice_nothing": case("Slice", noise(3), i32([3]), i32([0])),
    "slice_scalar": case("Slice", noise(), i32([]), i32([])),
    "strided_backwards": case("StridedSlice", noise(5), i32([-1]), i32([0]), i32([-2]), end_mask=1),
    "strided_masks": case(
        "StridedSlice",
        noise(2, 3, 4),
        i64([0, 0, 1]),
        i64([0, 0, 2]),
        i64([1, 1, 1]),
        new_axis_mask=1,
        ellipsis_mask=2,
        shrink_axis_mask=4,
    ),
    "split_last": case("Split", i32(-1), noise(2, 6), num_split=3),
    "split_in_one": case("Split", i32(0), noise(2), num_split=1),
    "split_unevenly": case("SplitV", noise(5, 2), i64([1, -1, 0]), i32(0), num_split=3),
    "unpack_last": case("Unpack", noise(2, 3), num=3, axis=-1),
    "reverse": case("ReverseV2", noise(2, 3, 2), i32([0, -2])),
}
