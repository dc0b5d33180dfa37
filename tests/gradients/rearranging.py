from tests.support.cases import bools, case, f32, i32, i64, noise

CASES = {
    "space_to_batch": case("SpaceToBatch", noise(1, 3, 2, 1), i32([[1, 0], [0, 2]]), block_size=2),
    "batch_to_space": case("BatchToSpace", noise(4, 2, 2, 1), i32([[1, 0], [0, 2]]), block_size=2),
    "lin_space": case("LinSpace", f32(0), f32(1), i32(3)),
    "reverse": case("Reverse", noise(2, 3), bools([False, True])),
    "reverse_sequence": case("ReverseSequence", noise(4, 2), i64([3, 0]), seq_dim=0, batch_dim=1),
    "roll": case("Roll", noise(3, 4), i32([1, -5]), i32([0, -1])),
}
