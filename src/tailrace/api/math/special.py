"""`tr.math.special`. These need SciPy."""

from tailrace.api.math.elementwise import bessel_i0 as bessel_i0
from tailrace.api.math.elementwise import bessel_i0e as bessel_i0e
from tailrace.api.math.elementwise import bessel_i1 as bessel_i1
from tailrace.api.math.elementwise import bessel_i1e as bessel_i1e
from tailrace.api.wrapping import from_op
from tailrace.core.naming import name_functions

__all__ = [
    *(
        "bessel_i0",
        "bessel_i0e",
        "bessel_i1",
        "bessel_i1e",
        "bessel_j0",
        "bessel_j1",
        "bessel_k0",
        "bessel_k0e",
    ),
    *("bessel_k1", "bessel_k1e", "bessel_y0", "bessel_y1", "dawsn", "expint", "fresnel_cos", "fresnel_sin"),
    "spence",
]

bessel_j0, bessel_j1, bessel_y0, bessel_y1 = (from_op(f"Bessel{k}") for k in ("J0", "J1", "Y0", "Y1"))
bessel_k0, bessel_k0e, bessel_k1, bessel_k1e = (from_op(f"BesselK{k}") for k in ("0", "0e", "1", "1e"))
dawsn, expint, fresnel_cos, fresnel_sin, spence = map(
    from_op, ("Dawsn", "Expint", "FresnelCos", "FresnelSin", "Spence")
)

name_functions(__name__)
