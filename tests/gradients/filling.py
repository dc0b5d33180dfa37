from tests.support.cases import case, f32, f64, i32, i64, noise

CASES = {
    "fill": case("Fill", i32([2, 3]), f32(1.5)),
    "fill_nothing": case("Fill", i64([0, 3]), f64(1.5)),
    "zeros_like": case("ZerosLike", noise(2)),
    "ones_like": case("OnesLike", noise(2)),
    "range": case("Range", f32(0), f32(2.5), f32(1)),
    "one_hot": case("OneHot", i32([1, 0]), i32(3), f32(2), f32(-1)),
    "band": case("MatrixBandPart", noise(2, 3, 4), i64(1), i64(0)),
}
