from tests.support.cases import case, f32, f64, i32, noise
from tests.support.gradient_cases import row

X = noise(4, dtype="float64")
POSITIVE, FRACTIONS = abs(X) + 0.5, abs(X) / 2.1
BESSEL = ("BesselI0", "BesselI0e", "BesselI1", "BesselI1e")
SCAN = "CumulativeLogsumexp"

CASES = {
    **{op: case(op, X) for op in BESSEL},
    **{f"{op}_at_zero": row(case(op, f32([0, 1])), numerical=0, tensorflow=1) for op in BESSEL},
    **{op: case(op, FRACTIONS) for op in ("Erfinv", "Ndtri")},
    **{op: case(op, POSITIVE) for op in ("Lgamma", "Digamma")},
    **{op: case(op, f64([[0.5], [3]]), POSITIVE) for op in ("Igamma", "Igammac")},
    "igamma_of_x": row(case("Igamma", f64(2.5), POSITIVE), wrt=(1,)),
    "igamma_at_zero": row(case("Igamma", f32([1, 2]), f32(0)), numerical=0, tensorflow=1),
    **{op: row(case(op, f64([[2], [3]]), POSITIVE), numerical=1) for op in ("Polygamma", "Zeta")},
    "betainc": row(case("Betainc", f64(2), POSITIVE, FRACTIONS), numerical=1),
    "betainc_of_a_scalar": row(case("Betainc", POSITIVE, POSITIVE + 1, f64(0.3)), wrt=(2,)),
    "next_after": case("NextAfter", X, f64([[5], [-5]])),
    "scan": case(SCAN, noise(2, 4), i32(1)),
    "scan_large": row(case(SCAN, X * 500, i32(0), reverse=True), tensorflow=1, numerical=1),
    "scan_exclusive": row(case(SCAN, X, i32(-1), exclusive=True), numerical=0, tensorflow=1),
}
