from tests.support.cases import case, i32, i64, noise

CASES = {
    "reshape": case("Reshape", noise(2, 3), i32([3, -1])),
    "reshape_empty": case("Reshape", noise(0, 3), i64([3, 0, 1])),
    "expand_last": case("ExpandDims", noise(2, 3), i32(-1)),
    "squeeze_all": case("Squeeze", noise(1, 3, 1)),
    "transpose_cycle": case("Transpose", noise(2, 3, 4), i64([1, 2, 0])),
    "transpose_scalar": case("Transpose", noise(), i32([])),
    "broadcast": case("BroadcastTo", noise(3, 1), i32([2, 3, 4])),
    "broadcast_to_nothing": case("BroadcastTo", noise(1, 2), i64([0, 2])),
}
