from tests.ops.rarer_special_functions import NAMES
from tests.support.cases import case, f64
from tests.support.gradient_cases import row

CASES = {
    **{name: case(name, f64([0.3, 1.2, 4])) for name in NAMES},
    "j1_at_zero": row(case("BesselJ1", f64([0])), numerical=1, tensorflow=1),
    "spence_at_one": row(case("Spence", f64([1])), numerical=1, tensorflow=1),
}
