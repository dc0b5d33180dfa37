"""Rounding passes gradients straight through, so the numerical checker has nothing to say."""

from tests.support.cases import case, f32, i32, noise
from tests.support.gradient_cases import row

X, RANGE, RANGES = noise(3, 2), (f32(-1), f32(0.8)), (f32([-1, -0.3]), f32([0.8, 1.5]))

ROUNDINGS = {
    "fixed": case("FakeQuantWithMinMaxArgs", X, min=-1.0, max=0.8, num_bits=3),
    "variable": case("FakeQuantWithMinMaxVars", X, *RANGE, num_bits=2, narrow_range=True),
    "per_channel": case("FakeQuantWithMinMaxVarsPerChannel", X, *RANGES),
    "v2": case("QuantizeAndDequantizeV2", X, *RANGE, range_given=True),
    "v3": case("QuantizeAndDequantizeV3", X, *RANGE, i32(4)),
    "v4": case("QuantizeAndDequantizeV4", X, *RANGES, axis=1),
}
CASES = {name: row(rounding, numerical=0) for name, rounding in ROUNDINGS.items()} | {
    # TensorFlow's gradient of this op fails.
    "v4_backward": row(case("QuantizeAndDequantizeV4Grad", -X, X, *RANGE), wrt=(0,), tensorflow=0),
}
