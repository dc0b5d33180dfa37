from tests.support.cases import case, i32, noise
from tests.support.gradient_cases import complex_noise

DY, X = noise(2, 3), noise(2, 3, seed=1)
OF_FEATURES = ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign")
OF_RESULTS = ("Sigmoid", "Tanh", "Reciprocal", "Sqrt", "Rsqrt")

CASES = {
    **{op: case(f"{op}Grad", DY, X) for op in OF_FEATURES},
    **{op: case(f"{op}Grad", X, DY) for op in OF_RESULTS},
    **{f"{op}_complex": case(f"{op}Grad", complex_noise(3), complex_noise(3, seed=1)) for op in OF_RESULTS},
    "bias_last": case("BiasAddGrad", noise(2, 3, 4)),
    "bias_first": case("BiasAddGrad", noise(2, 3, 2, 4), data_format="NCHW"),
    "mirror": case("MirrorPadGrad", noise(4, 5), i32([[1, 0], [1, 1]]), mode="REFLECT"),
    "slice": case(
        "StridedSliceGrad",
        i32([3, 4]),
        i32([1, 0]),
        i32([2, 0]),
        i32([1, 2]),
        noise(2),
        end_mask=2,
        shrink_axis_mask=1,
    ),
}
