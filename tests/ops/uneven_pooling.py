from tests.support.cases import case, f32, i32, i64, noise

IMAGES, RATIOS = noise(2, 11, 7, 2), (1.0, 1.44, 2.3, 1.0)
SEEDED = {"deterministic": True, "seed": 4, "seed2": 9}
SEQUENCES = i64([0, 2, 3]), i64([0, 1, 4])

CASES = {
    **{
        f"{kind}_{regular}_{overlapping}": case(
            f"Fractional{kind}Pool",
            IMAGES,
            pooling_ratio=RATIOS,
            pseudo_random=regular,
            overlapping=overlapping,
            **SEEDED,
        )
        for kind in ("Max", "Avg")
        for regular in (False, True)
        for overlapping in (False, True)
    },
    "integer_mean_truncates": case(
        "FractionalAvgPool", noise(1, 5, 5, 1, dtype="int32"), pooling_ratio=RATIOS, **SEEDED
    ),
    "whole_ratios_need_no_seed": case(
        "FractionalMaxPool", noise(1, 4, 6, 1), pooling_ratio=(1.0, 2.0, 3.0, 1.0)
    ),
    "ratio_leaves_nothing": case("FractionalMaxPool", noise(1, 4, 2, 1), pooling_ratio=RATIOS),
    "first_maximum_wins": case(
        "FractionalMaxPoolGrad",
        noise(1, 3, 4, 1) * 0,
        noise(1, 2, 2, 1) * 0,
        noise(1, 2, 2, 1),
        *SEQUENCES,
        overlapping=True,
    ),
    "shares_of_a_mean": case("FractionalAvgPoolGrad", i64([1, 3, 4, 2]), noise(1, 2, 2, 2), *SEQUENCES),
    "isotonic": case("IsotonicRegression", noise(3, 2, 9)),
    "isotonic_ties_stay_apart": case("IsotonicRegression", i32([1, 1, 2, 0, 0, -1]), output_dtype="float64"),
    "isotonic_of_nothing": case("IsotonicRegression", f32([[], []])),
}
