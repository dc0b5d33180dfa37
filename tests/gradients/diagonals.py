from tests.support.cases import c64, case, f32, i32, noise

BAND, ZERO = i32([-1, 2]), f32(0)

CASES = {
    "diag": case("Diag", noise(2, 2)),
    "diag_part": case("DiagPart", noise(3, 3)),
    "build": case("MatrixDiag", noise(2, 3)),
    "build_above": case("MatrixDiagV2", noise(2), i32(1), i32(-1), i32(4), f32(7)),
    "build_band": case("MatrixDiagV3", noise(4, 3), BAND, i32(3), i32(4), f32(7), align="LEFT_RIGHT"),
    "part_not_square": case("MatrixDiagPart", noise(2, 2, 3)),
    "part_below": case("MatrixDiagPartV2", noise(4, 2), i32(-1), ZERO),
    "part_band": case("MatrixDiagPartV3", noise(2, 3, 4), BAND, f32(7)),
    "replace": case("MatrixSetDiag", noise(3, 2), noise(2)),
    "replace_above": case("MatrixSetDiagV2", noise(3, 3), noise(2), i32(1)),
    "replace_band": case("MatrixSetDiagV3", noise(3, 4), noise(4, 3), BAND, align="RIGHT_RIGHT"),
    "conjugate_transpose": case(
        "ConjugateTranspose", c64(noise(2, 1, 3) + 1j * noise(2, 1, 3, seed=1)), i32([2, 0, 1])
    ),
}
