import numpy as np

from tests.support.cases import case, f16, f32, i32, i64, noise
from tests.support.gradient_cases import complex_noise, row

X = noise(2, 3, 4)
ZEROS = f32([[2, 0, 3, 4], [0, 5, 0, 2], [1, 2, 3, 4]])
FLAGS = [
    {"exclusive": exclusive, "reverse": reverse} for exclusive in (False, True) for reverse in (False, True)
]

CASES = {
    **{f"{op}_both_ends": case(op, X, i32([-1, 0])) for op in ("Sum", "Mean", "Max", "Prod")},
    **{f"{op}_middle": case(op, X, i64(1)) for op in ("Sum", "Mean", "Min", "Prod", "EuclideanNorm")},
    **{
        f"{op}_kept": case(op, X, i32([0, 2]), keep_dims=True)
        for op in ("Mean", "Max", "Prod", "EuclideanNorm")
    },
    **{f"{op}_of_all": case(op, X[0], i32([1, 0])) for op in ("Sum", "Max", "Prod")},
    **{f"{op}_of_a_scalar": case(op, f32(3), i32([])) for op in ("Sum", "Mean", "Prod")},
    **{f"{op}_of_nothing": row(case(op, noise(0, 3), i32(0)), numerical=0) for op in ("Mean", "Max", "Prod")},
    "from_the_back": case("Sum", noise(2, 3, 2, 2), i32([-3, -1])),
    "leading": case("Sum", X, i32([0, 1])),
    "no_axes": case("Sum", X[0], i32([])),
    "mean_of_halves": case("Mean", f16([[1, 2, 4]]), i32(1)),
    "ties_share": row(
        case("Max", f32([[1, 3, 3], [2, 2, 2], [np.nan, 1, 0]]), i32(1)), numerical=0, tensorflow=1
    ),
    "product_with_zeros": row(case("Prod", ZEROS, i32(1)), numerical=1),
    "norm_at_zero": row(case("EuclideanNorm", f32([[0, 0], [3, 4]]), i32(1)), numerical=0),
    "l2_loss": case("L2Loss", X[0]),
    **{f"cumsum_{k}": case("Cumsum", X[0], i32(-1), **flags) for k, flags in enumerate(FLAGS)},
    **{
        f"cumprod_zeros_{k}": row(case("Cumprod", ZEROS, i32(1), **flags), numerical=1)
        for k, flags in enumerate(FLAGS)
    },
    "cumprod": case("Cumprod", X[0], i64(0), reverse=True),
    # TensorFlow leaves out a conjugate in these.
    "product_complex": row(case("Prod", complex_noise(2, 3), i32(1)), tensorflow=1),
    "cumprod_complex": row(case("Cumprod", complex_noise(4), i32(0)), tensorflow=0),
    "norm_complex": row(case("EuclideanNorm", complex_noise(2, 3), i32(1)), tensorflow=0),
}
