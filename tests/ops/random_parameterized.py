import numpy as np

from tests.support.cases import array, case, f16, f32, f64, i32, i64

SEED, NAN, INF = i64([3, -4]), np.nan, np.inf
KEY = array([7], "uint64"), array([2**64 - 300, 5], "uint64"), i32(1)
ALPHAS = [0.05, 0.7, 1, 1.01, 2.5, 400]
RATES = [0, 0.2, 9.9, 10, 35, 1e6]
# The first five take normal, uniform, uniform, exponential and mirrored exponential proposals.
LOWS, HIGHS = [-3, -0.5, 2, 3, -INF, -9, 0], [1, 1, 2.2, INF, -4, -2, INF]


def truncated(shape, dtype, *parameters):
    return case(
        "StatelessParameterizedTruncatedNormal", i32(shape), SEED, *(array(x, dtype) for x in parameters)
    )


def shuffled(index, seed, last, dtype="int32", **attrs):
    return case("RandomIndexShuffle", array(index, dtype), i64(seed), array(last, dtype), **attrs)


CASES = {
    "gamma": case("StatelessRandomGammaV2", i32([150, 6]), SEED, f64(ALPHAS)),
    "gamma_by_key": case("StatelessRandomGammaV3", i32([5, 2, 3]), *KEY, f32(ALPHAS).reshape(2, 3)),
    "gamma_half": case("StatelessRandomGammaV2", i64([4]), SEED, f16(2)),
    "gamma_outside_its_domain": case("StatelessRandomGammaV2", i32([4]), SEED, f32([INF, -1, 0, NAN])),
    "gamma_of_nothing": case("StatelessRandomGammaV2", i32([2, 0]), SEED, f32(1)),
    "gamma_does_not_broadcast": case("StatelessRandomGammaV2", i32([2, 3]), SEED, f32([1])),
    "gamma_slope": case(
        "RandomGammaGrad", f32(ALPHAS), f32([[1e-20, 0.1, 1, 9, 0, 380], [2, 3, 0.01, 1, 20, 450]])
    ),
    "poisson": case("StatelessRandomPoisson", i32([200, 6]), SEED, f32(RATES), dtype="int32"),
    "poisson_of_integers": case("StatelessRandomPoisson", i32([3, 2]), SEED, i64([3, 30]), dtype="float64"),
    "poisson_redraws_overflows": case("StatelessRandomPoisson", i32([9]), SEED, f32(65500), dtype="float16"),
    "poisson_outside_its_domain": case(
        "StatelessRandomPoisson", i32([2]), SEED, f32([INF, -1]), dtype="float32"
    ),
    "binomial": case(
        "StatelessRandomBinomial",
        i32([60, 4, 6]),
        SEED,
        f32([[0], [7], [25], [5000]]),
        f32([0, 0.1, 0.5, 0.55, 0.999, 1]),
        dtype="int32",
    ),
    "binomial_of_nan": case(
        "StatelessRandomBinomial", i32([3]), SEED, f64([3, 0, -1]), f64([NAN, NAN, 0.9]), dtype="float32"
    ),
    "binomial_shapes_differ": case("StatelessRandomBinomial", i32([3]), SEED, f32([1, 2]), f32([1, 1, 1])),
    # So few that TensorFlow uses one thread.
    **{
        f"truncated_{dtype}_{k}": truncated([4, 2], dtype, 0.25, 1.5, *bounds)
        for dtype in ("float32", "float64")
        for k, bounds in enumerate(zip(LOWS, HIGHS, strict=True))
    },
    "truncated_sets_start_new_blocks": truncated([3, 7], "float32", 0, [1], LOWS, HIGHS),
    "truncated_without_bounds": truncated([3], "float32", 0, 1, -INF, INF),
    "truncated_without_spread": truncated([3], "float32", 0, 0, -1, 1),
    "index_shuffle": shuffled(range(0, 9000, 700), [1, -2, 2**40 + 3], 9000),
    "index_shuffle_by_rows": shuffled(5, [[1, 2, 3], [4, 5, 6]], [2**20, 2**40 + 1], "int64", rounds=24),
    "index_shuffle_of_64_bits": shuffled(2**63 + 5, [1, 2, 3], 2**64 - 1, "uint64"),
    "index_beyond_the_last": shuffled(4, [1, 2, 3], 3),
    "every_candidate": case("AllCandidateSampler", i64([[0], [2]]), num_true=1, num_sampled=3, unique=True),
    "accidental_hits": case(
        "ComputeAccidentalHits", i64([[1, 2], [7, 1], [0, 9]]), i64([1, 9, 4, 1]), num_true=2
    ),
    "no_candidates_to_hit": case("ComputeAccidentalHits", i64([[1]]), i64([]), num_true=1),
}
