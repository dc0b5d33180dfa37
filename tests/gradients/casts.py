from tests.support.cases import c64, case, f64, noise
from tests.support.gradient_cases import complex_noise, row

Z = complex_noise(2, 3)

CASES = {
    "widen": case("Cast", noise(3), DstT="float64"),
    "to_half": row(case("Cast", noise(3), DstT="float16"), numerical=0),
    "to_complex": case("Cast", noise(3), DstT="complex128"),
    "from_complex": case("Cast", Z, DstT="float64"),
    "complex_broadcasts": case("Complex", noise(2, 1, dtype="float64"), f64([1, 2, 3]), Tout="complex128"),
    **{op: case(op, Z, Tout="float64") for op in ("ComplexAbs", "Real", "Imag", "Angle")},
    "single_precision": case("ComplexAbs", c64([3 + 4j, -1j])),
    "magnitude_at_zero": row(case("ComplexAbs", c64([0, 1j])), numerical=0),
    "conjugate": case("Conj", Z),
}
