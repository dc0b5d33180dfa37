from tests.support.cases import array, case, f32, i32
from tests.support.gradient_cases import row

SEED, ALPHA = i32([1, 2]), f32([0.4, 1, 7])
KEY = array([7], "uint64"), array([1, 5], "uint64"), i32(1)

# A variate jumps when a proposal's fate changes, so differences say nothing.
CASES = {
    name: row(entry, numerical=0, tensorflow=1)
    for name, entry in {
        "gamma_by_seed": case("StatelessRandomGammaV2", i32([2, 3]), SEED, ALPHA),
        "gamma_by_key": case("StatelessRandomGammaV3", i32([2, 3]), *KEY, ALPHA),
        "truncated": case(
            "StatelessParameterizedTruncatedNormal", i32([2, 3]), SEED, f32(0.5), ALPHA, f32([-1]), ALPHA + 1
        ),
    }.items()
}
