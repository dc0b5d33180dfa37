import numpy as np
from numpy import inf, nan

from tests.support.cases import case, f32, f64, i32, noise
from tests.support.edges import edge_pairs, edge_values

UNARY = ["BesselI0", "BesselI0e", "BesselI1", "BesselI1e", "Digamma", "Lgamma", "Erfinv", "Ndtri"]
BINARY = ["Igamma", "Igammac", "Polygamma", "Zeta", "NextAfter"]
EDGES = f64([nan, -1, 0, 0.5, 1, 3])
SCAN = "CumulativeLogsumexp"

CASES = {
    **{f"{op}_special_values": case(op, edge_values("float64")) for op in UNARY},
    **{f"{op}_stays_single": case(op, abs(noise(5)) / 2) for op in UNARY},
    **{f"{op}_stays_half": case(op, noise(3, dtype="float16")) for op in UNARY[:6]},
    **{f"{op}_special_values": case(op, *edge_pairs("float64")) for op in BINARY},
    **{f"{op}_stays_single": case(op, f32([[2], [3]]), abs(noise(3))) for op in BINARY},
    "gamma_slope_domain": case("IgammaGradA", EDGES[:, None], EDGES),
    "gamma_slope_tails": case(
        "IgammaGradA", f64([[1e-3], [0.4], [7], [300]]), f64([1e-8, 0.1, 6, 40, 310, 1e4])
    ),
    "gamma_slope_stays_single": case("IgammaGradA", f32([[2], [3]]), abs(noise(3))),
    "betainc_domain": case("Betainc", *(x.copy() for x in np.meshgrid(EDGES, EDGES, EDGES))),
    "betainc_takes_scalars": case("Betainc", f32(2), abs(noise(3)), f32(0.3)),
    "betainc_does_not_broadcast": case("Betainc", f32([2]), abs(noise(3)), f32(0.3)),
    **{f"bits_of_{t}": case("PopulationCount", edge_values(t)) for t in ("int8", "int64", "uint16")},
    **{
        f"scan_exclusive_{exclusive}_reverse_{reverse}": case(
            SCAN, noise(2, 3) * 300, i32(-1), exclusive=exclusive, reverse=reverse
        )
        for exclusive in (False, True)
        for reverse in (False, True)
    },
    "scan_special_values": case(SCAN, f32([[-inf, -inf, 1], [1, inf, 2]]), i32(1)),
    "scan_of_nothing": case(SCAN, noise(0, 2), i32(0), exclusive=True),
    "scan_stays_bfloat16": case(SCAN, noise(3, dtype="bfloat16"), i32(0)),
    "scan_axis_out_of_range": case(SCAN, noise(3), i32(1)),
}
