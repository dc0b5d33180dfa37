import numpy as np

from tests.support.cases import case, f64, i32

NAMES = [f"Bessel{k}" for k in ("J0", "J1", "Y0", "Y1", "K0", "K0e", "K1", "K1e")]
NAMES += ["Dawsn", "Expint", "FresnelCos", "FresnelSin", "Spence"]

CASES = {
    **{name: case(name, f64([1e-5, 0.3, 1, 2.5, 7, 40])) for name in NAMES},
    **{f"{name}_at_the_edges": case(name, f64([0, -1.5, np.nan, np.inf, 1.5])) for name in NAMES},
    "sobol": case("SobolSample", i32(60), i32(9), i32(1000), dtype="float64"),
    "sobol_of_no_dimensions": case("SobolSample", i32(0), i32(9), i32(0)),
}
