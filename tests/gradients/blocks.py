from tests.support.cases import case, i32, i64, noise

CASES = {
    "space_to_depth": case("SpaceToDepth", noise(1, 2, 4, 2), block_size=2),
    "depth_to_space": case("DepthToSpace", noise(1, 1, 2, 8), block_size=2),
    "space_to_batch": case("SpaceToBatchND", noise(2, 4, 2), i32([3]), i32([[2, 0]])),
    "batch_to_space": case("BatchToSpaceND", noise(6, 2, 1), i64([3, 2]), i32([[1, 2], [0, 0]])),
}
