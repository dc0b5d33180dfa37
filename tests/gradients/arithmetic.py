import numpy as np

from tests.support.cases import bf16, case, f16, f32, noise
from tests.support.gradient_cases import complex_noise, row

X, Y = noise(2, 1, 3), noise(4, 1, seed=1)
POSITIVE = abs(X) + 0.5
Z, W = complex_noise(2, 3), complex_noise(3, seed=1)
ZEROS = f32([0, 0, 2, -1]), f32([0, 3, 0, 2])

BINARY = (
    "Add",
    "AddV2",
    "Sub",
    "Mul",
    "Div",
    "RealDiv",
    "DivNoNan",
    "MulNoNan",
    "Xdivy",
    "SquaredDifference",
)
UNARY = ("Neg", "Abs", "Sign", "Square", "Reciprocal", "Inv")

CASES = {
    **{f"{op}_broadcasts": case(op, X, Y) for op in (*BINARY, "Maximum", "Minimum", "FloorMod")},
    **{f"{op}_broadcasts": case(op, Y, POSITIVE) for op in ("Xlogy", "Xlog1py")},
    **{op: case(op, X) for op in UNARY},
    **{op: case(op, POSITIVE) for op in ("Sqrt", "Rsqrt")},
    **{f"{op}_complex": case(op, Z, W) for op in ("Mul", "RealDiv", "DivNoNan", "Pow")},
    **{f"{op}_complex": case(op, Z) for op in ("Square", "Reciprocal", "Sqrt", "Rsqrt")},
    # TensorFlow leaves out a conjugate in these.
    **{
        f"{op}_complex": row(case(op, Z, W), tensorflow=0)
        for op in ("MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "SquaredDifference")
    },
    **{
        f"{op}_zeros": row(case(op, *ZEROS), numerical=0, tensorflow=1)
        for op in ("DivNoNan", "RealDiv", "Xdivy", "Xlogy", "Xlog1py", "Pow")
    },
    **{
        f"{op}_at_zero": row(case(op, f32([0, 4])), numerical=0, tensorflow=1)
        for op in ("Abs", "Sqrt", "Rsqrt")
    },
    **{
        f"{op}_tie_and_nan": row(case(op, f32([1, np.nan, 2]), f32([1, 0, np.nan])), numerical=0)
        for op in ("Maximum", "Minimum")
    },
    "mul_no_nan_hides_infinity": row(
        case("MulNoNan", f32([np.inf, 1]), f32([0, 2])), wrt=(0,), numerical=0, tensorflow=1
    ),
    "scalar_and_matrix": case("Sub", f32(2), noise(2, 3)),
    "same_shapes": case("Mul", noise(2, 3), noise(2, 3, seed=1)),
    "empty_broadcast": case("Mul", noise(0, 3), noise(1, 3)),
    "half": case("Mul", f16([[1.5, -2], [3, 0.25]]), f16([0.5, 3])),
    "bfloat16": case("RealDiv", bf16([1.5, -2]), bf16(3)),
    "power": case("Pow", POSITIVE, Y),
    "square_as_a_power": row(case("Pow", X, f32(2)), wrt=(0,)),
    "power_of_a_negative_base": row(case("Pow", f32([-2, 3]), f32(3)), numerical=0),
    "add_n": case("AddN", [noise(2, 3, seed=k) for k in range(3)]),
    "clip_by_scalars": case("ClipByValue", X, f32(-1), f32(0.5)),
    "clip_by_tensors": case("ClipByValue", noise(6), noise(6, seed=1) / 4 - 0.5, noise(6, seed=2) / 4 + 0.5),
    "clip_at_the_bounds": row(case("ClipByValue", f32([0, 1, np.nan]), f32(0), f32(1)), numerical=0),
    "floor_has_none": case("Floor", X),
}
