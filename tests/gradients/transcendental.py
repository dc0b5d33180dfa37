from tests.support.cases import case, f32, noise
from tests.support.gradient_cases import complex_noise, row

X, Z = noise(5) / 2.2, complex_noise(4)
ANYWHERE = (
    "Exp",
    "Expm1",
    "Log1p",
    "Sin",
    "Cos",
    "Tan",
    "Asin",
    "Acos",
    "Atan",
    "Sinh",
    "Cosh",
    "Tanh",
    "Asinh",
    "Atanh",
)

CASES = {
    **{op: case(op, X) for op in (*ANYWHERE, "Erf", "Erfc")},
    **{op: case(op, X + 2) for op in ("Log", "Acosh")},
    **{f"{op}_complex": case(op, Z) for op in ("Exp", "Log", "Sin", "Asin", "Tanh", "Asinh", "Acosh")},
    "log_at_its_pole": row(case("Log", f32([0, -0.0, -1])), numerical=0, tensorflow=1),
    "asin_at_its_ends": row(case("Asin", f32([1, -1, 2])), numerical=0, tensorflow=1),
    "atan2_broadcasts": case("Atan2", noise(2, 1), noise(3)),
}
