"""The gradients of convolution, pooling and normalization."""

import numpy as np
from numpy import inf, nan

from tests.support.cases import case, f32, i32, i64, noise

SAME = {"strides": [1, 2, 2, 1], "padding": "SAME"}
VALID = {"strides": [1, 1, 1, 1], "padding": "VALID"}
EXPLICIT = {"strides": [1, 2, 2, 1], "padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 1, 0, 0]}
SOLID = {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
POOL, POOL_3D = {"ksize": [1, 3, 2, 1]}, {"ksize": [1, 2, 2, 3, 1]}
PLACES = {"same": (SAME, (3, 3)), "valid": (VALID, (3, 5)), "explicit": (EXPLICIT, (2, 3))}
DEPTHWISE = "DepthwiseConv2dNativeBackprop"

TIED = np.round(noise(2, 5, 6, 2))
SPECIAL = f32([[nan, 1, 2, nan, -inf, -inf], [3, 0, 1, 0, -inf, -inf]]).reshape(1, 2, 6, 1)
HALVING = {"ksize": [1, 2, 2, 1], **SAME}
DY = noise(2, 3, 3, 2)
ARGMAX = i64(np.arange(36).reshape(DY.shape) // 2)


def to_filter(op, x, sizes, dy, dtype="float32", **attrs):
    return case(op, noise(*x, dtype=dtype), i32(sizes), noise(*dy, dtype=dtype, seed=1), **attrs)


def batch_norm(op, *shape, channels=3, dtype="float32", **attrs):
    images = (noise(*shape, dtype=dtype, seed=seed) for seed in (0, 1))
    vectors = [noise(channels), noise(channels, seed=1), abs(noise(channels, seed=2)) + 0.5]
    return case(op, *images, *vectors, *[f32(0)] * op.endswith("V3"), **attrs)


CASES = {
    **{
        f"filter_{name}": to_filter(
            "Conv2DBackpropFilter", (2, 5, 6, 3), (3, 2, 3, 4), (2, *size, 4), **attrs
        )
        for name, (attrs, size) in PLACES.items()
    },
    "filter_in_double": to_filter(
        "Conv2DBackpropFilter", (1, 3, 3, 1), (2, 2, 1, 2), (1, 2, 2, 2), "float64", **VALID
    ),
    "filter_of_no_images": to_filter(
        "Conv2DBackpropFilter", (0, 3, 3, 1), (2, 2, 1, 2), (0, 2, 2, 2), **VALID
    ),
    "filter_checks_dy": to_filter("Conv2DBackpropFilter", (1, 3, 3, 1), (2, 2, 1, 2), (1, 3, 3, 2), **VALID),
    "filter_3d": to_filter(
        "Conv3DBackpropFilterV2", (2, 3, 4, 5, 2), (2, 3, 2, 2, 3), (2, 2, 4, 3, 3), **SOLID
    ),
    **{
        f"depthwise_{which}_{name}_{c}_times_{m}": case(
            DEPTHWISE + which, *inputs, noise(2, *size, c * m), **attrs
        )
        for name, (attrs, size) in PLACES.items()
        for c, m in ((2, 2), (5, 1), (5, 2))
        for which, inputs in [
            ("Filter", (noise(2, 5, 6, c), i32([3, 2, c, m]))),
            ("Input", (i32([2, 5, 6, c]), noise(3, 2, c, m))),
        ]
    },
    **{
        f"max_first_of_ties_{name}": case("MaxPoolGrad", TIED, *[noise(2, *size, 2)] * 2, **POOL, **attrs)
        for name, (attrs, size) in PLACES.items()
    },
    "max_special_values": case("MaxPoolGrad", SPECIAL, *[noise(1, 1, 3, 1)] * 2, **HALVING),
    "max_of_integers": case("MaxPoolGrad", i32(TIED), i32(DY), i32(DY * 9), **POOL, **SAME),
    "max_checks_dy": case("MaxPoolGrad", TIED, DY, DY[:1], **POOL, **SAME),
    "max_v2": case("MaxPoolGradV2", TIED, DY, DY, i32([1, 3, 2, 1]), i32([1, 2, 2, 1]), padding="SAME"),
    "max_3d_all_ties": case(
        "MaxPool3DGrad",
        np.sign(noise(1, 3, 4, 5, 2)),
        np.ones((1, 2, 4, 3, 2), "f"),
        noise(1, 2, 4, 3, 2),
        **POOL_3D,
        **SOLID,
    ),
    "max_second_takes_first_of_ties": case(
        "MaxPoolGradGrad", TIED, np.round(DY), noise(2, 5, 6, 2, seed=1), **POOL, **SAME
    ),
    "max_second_v2": case(
        "MaxPoolGradGradV2",
        TIED,
        np.round(DY),
        noise(2, 5, 6, 2, seed=1),
        i32([1, 3, 2, 1]),
        i32([1, 2, 2, 1]),
        padding="SAME",
    ),
    "max_second_checks_grad": case("MaxPoolGradGrad", TIED, DY, DY, **POOL, **SAME),
    "max_second_3d": case(
        "MaxPool3DGradGrad",
        np.sign(noise(1, 3, 4, 5, 2)),
        np.ones((1, 2, 4, 3, 2), "f"),
        noise(1, 3, 4, 5, 2, seed=1),
        **POOL_3D,
        **SOLID,
    ),
    "argmax_within_image": case("MaxPoolWithArgmax", TIED, **POOL, **SAME),
    "argmax_within_batch": case("MaxPoolWithArgmax", TIED, **POOL, **VALID, include_batch_in_index=True),
    "argmax_special_values": case("MaxPoolWithArgmax", SPECIAL, **HALVING),
    "argmax_window_beyond_input": case("MaxPoolWithArgmax", TIED, ksize=[1, 99, 8, 1], **SAME),
    "argmax_stays_bfloat16": case("MaxPoolWithArgmax", noise(1, 2, 4, 1, dtype="bfloat16"), **HALVING),
    **{
        f"argmax_gradient_adds_up_{batch}": case(
            "MaxPoolGradWithArgmax", TIED, DY, ARGMAX, **POOL, **SAME, include_batch_in_index=batch
        )
        for batch in (False, True)
    },
    "average_skips_padding": case("AvgPoolGrad", i32(TIED.shape), DY, **POOL, **SAME),
    "average_overlaps": case("AvgPoolGrad", i32(TIED.shape), noise(2, 3, 5, 2), **POOL, **VALID),
    "average_leaves_gaps": case("AvgPoolGrad", i32(TIED.shape), DY, ksize=[1, 1, 1, 1], **SAME),
    "average_3d": case("AvgPool3DGrad", i32([1, 3, 4, 5, 2]), noise(1, 2, 4, 3, 2), **POOL_3D, **SOLID),
    **{
        f"{op}_training_{training}": batch_norm(op, 2, 2, 4, 3, is_training=training, epsilon=0.1)
        for op in ("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
        for training in (True, False)
    },
    "batch_norm_channels_first": batch_norm("FusedBatchNormGradV3", 2, 3, 4, 2, data_format="NCHW"),
    "batch_norm_3d": batch_norm("FusedBatchNormGradV3", 2, 1, 2, 2, 3, data_format="NDHWC"),
    "batch_norm_many_rows": batch_norm("FusedBatchNormGradV3", 1, 13, 11, 1, channels=1),
    "batch_norm_half": batch_norm("FusedBatchNormGradV2", 2, 2, 2, 3, dtype="float16"),
    "batch_norm_no_images": batch_norm("FusedBatchNormGradV3", 0, 2, 2, 3, compared=3),
    "batch_norm_does_not_broadcast": batch_norm("FusedBatchNormGradV3", 2, 2, 2, 3, channels=1),
    "lrn": case(
        "LRNGrad",
        *(noise(1, 2, 2, 6, seed=s) for s in range(3)),
        depth_radius=2,
        bias=2.0,
        alpha=0.3,
        beta=0.75,
    ),
    "lrn_radius_beyond_depth": case("LRNGrad", *(noise(1, 1, 2, 3, seed=s) for s in range(3))),
    "lrn_does_not_broadcast": case("LRNGrad", noise(1, 1, 1, 3), noise(1, 1, 2, 3), noise(1, 1, 2, 3)),
}
