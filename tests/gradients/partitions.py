from tests.support.cases import case, i32, noise

CASES = {
    "one_part_is_empty": case("DynamicPartition", noise(2, 2, 3), i32([[2, 0], [0, 2]]), num_partitions=3),
    "nothing_to_deal": case("DynamicPartition", noise(0, 2), i32([]), num_partitions=2),
    "stitch_overwrites": case(
        "DynamicStitch", [i32([[0, 2]]), i32(2), i32([1, 1])], [noise(1, 2, 2), noise(2), noise(2, 2)]
    ),
    "parallel": case("ParallelDynamicStitch", [i32([2, 0]), i32([1])], [noise(2), noise(1)]),
}
