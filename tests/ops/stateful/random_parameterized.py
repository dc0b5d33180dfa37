from tests.support.cases import case, f32, f64, i32, i64

SEEDS = {"seed": 5, "seed2": 11}
TRUE = i64([[0, 3], [3, 6]])
WEIGHTS = (4.0, 0.0, 1.0, 9.0, 2.5, 2.5, 30.0)


def sampler(name, unique=True, count=4, classes=7, **attrs):
    return case(
        f"{name}CandidateSampler",
        TRUE,
        num_true=2,
        num_sampled=count,
        unique=unique,
        range_max=classes,
        **attrs,
        **SEEDS,
    )


CASES = {
    "gamma": case("RandomGamma", i32([4, 2]), f32([0.3, 1, 6]), **SEEDS),
    "poisson": case("RandomPoissonV2", i32([5]), f64([[2], [40]]), **SEEDS),
    "poisson_of_integers": case("RandomPoissonV2", i64([]), i32([2, 40]), **SEEDS),
    "binomial": case("StatefulRandomBinomial", i64([1, 2, 3]), i64(1), i32([5, 2]), f32([4, 90]), f32(0.4)),
    **{
        f"{name}_{unique}": sampler(name, unique)
        for name in ("Uniform", "LogUniform", "LearnedUnigram")
        for unique in (False, True)
    },
    "every_class_takes_many_draws": sampler("LogUniform", count=60, classes=60),
    "unfair_words_are_passed_over": sampler("Uniform", count=20, classes=3 * 2**61),
    "weights": sampler("FixedUnigram", False, 40, unigrams=WEIGHTS, distortion=0.75),
    "weights_of_a_shard": sampler(
        "FixedUnigram", unigrams=WEIGHTS * 2, classes=8, num_reserved_ids=3, num_shards=2, shard=1
    ),
    "too_few_weights": sampler("FixedUnigram", unigrams=WEIGHTS, classes=9),
    "too_few_classes": sampler("Uniform", count=8),
    "true_class_out_of_range": sampler("Uniform", classes=5),
}
