import numpy as np

from tests.support.cases import case, f32, f64, noise
from tests.support.gradient_cases import complex_noise, row

X = noise(2, 5) * 4
KINKS = f32([0, 6, -20, 100, -100, np.nan])
POINTWISE = ("Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "Sigmoid", "LeakyRelu")

CASES = {
    **{op: case(op, X) for op in POINTWISE},
    **{f"{op}_at_kinks": row(case(op, KINKS), numerical=0, tensorflow=1) for op in POINTWISE},
    "elu_far_below_zero": case("Elu", f32([-20, -30])),
    "slope_above_one": case("LeakyRelu", X, alpha=1.5),
    "sigmoid_complex": case("Sigmoid", complex_noise(3)),
    **{op: case(op, noise(2, 2, 3)) for op in ("Softmax", "LogSoftmax")},
    **{f"{op}_saturated": row(case(op, f64([[45, 0, 1]])), tensorflow=1) for op in ("Softmax", "LogSoftmax")},
    "bias_last": case("BiasAdd", noise(2, 3, 4), noise(4)),
    "bias_first": case("BiasAdd", noise(2, 3, 2, 4), noise(3), data_format="NCHW"),
    "bias_empty": case("BiasAdd", noise(0, 3), noise(3)),
    "bias_v1": case("BiasAddV1", noise(2, 3), noise(3)),
}
