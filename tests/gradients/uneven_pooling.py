from tests.ops.uneven_pooling import RATIOS, SEEDED
from tests.support.cases import case, noise
from tests.support.gradient_cases import row

IMAGES = noise(2, 5, 7, 2, dtype="float64")

CASES = {
    **{
        kind: row(
            case(f"Fractional{kind}Pool", IMAGES, pooling_ratio=RATIOS, overlapping=True, **SEEDED),
            numerical=1,
            tensorflow=1,
        )
        for kind in ("Max", "Avg")
    },
    "isotonic": row(case("IsotonicRegression", IMAGES[0, ..., 0], output_dtype="float64"), tensorflow=1),
}
