"""Where a row has tensorflow=1, TensorFlow has no second derivative."""

import numpy as np

from tests.ops.window_gradients import ARGMAX, DY, EXPLICIT, POOL, POOL_3D, SAME, SOLID, TIED, VALID
from tests.support.cases import case, i32, noise
from tests.support.gradient_cases import row

X, VOLUME = noise(2, 5, 6, 2), noise(1, 3, 4, 5, 1)
WINDOW = i32(POOL["ksize"]), i32(SAME["strides"])
# The maxima of windows that do not overlap, as the backward ops need them.
SQUARES, CUBES = noise(1, 2, 4, 1), noise(1, 2, 2, 4, 1)
OF_SQUARES, OF_CUBES = (
    SQUARES.reshape(1, 1, 2, 2, 2, 1).max((2, 4)),
    CUBES.reshape(1, 1, 1, 4, 2, 2, 1).max((3, 5)),
)
HALVES = [1, 2, 2, 1]
PLANAR, CUBIC = ({"ksize": k, "strides": k, "padding": "VALID"} for k in (HALVES, [1, 2, 2, 2, 1]))


def routed(op, x, y, moved, *window, numerical=2, **attrs):
    """x and y only choose routes, and must stay exactly in step."""
    return row(case(op, x, y, noise(*moved.shape, seed=1), *window, **attrs), wrt=(2,), numerical=numerical)


CASES = {
    "max": case("MaxPool", X, **POOL, **SAME),
    "max_first_of_ties": row(case("MaxPool", TIED, **POOL, **VALID), numerical=0),
    "max_explicit_padding": row(case("MaxPool", X - 3, **POOL, **EXPLICIT), tensorflow=1),
    "max_channels_first": row(
        case("MaxPool", X, ksize=[1, 1, 3, 2], data_format="NCHW", **VALID), tensorflow=0
    ),  # GPU only
    "max_v2": case("MaxPoolV2", X, *WINDOW, padding="SAME"),
    "max_3d": case("MaxPool3D", VOLUME, **POOL_3D, **SOLID),
    "max_3d_ties": row(case("MaxPool3D", np.sign(VOLUME), **POOL_3D, **SOLID), numerical=0),
    "argmax": row(case("MaxPoolWithArgmax", X, **POOL, **SAME), tensorflow=1),
    "argmax_within_batch": row(
        case("MaxPoolWithArgmax", X, **POOL, **SAME, include_batch_in_index=True), tensorflow=1
    ),
    "average": case("AvgPool", X, **POOL, **SAME),
    "average_3d": case("AvgPool3D", VOLUME, **POOL_3D, **SOLID),
    "average_backward": case("AvgPoolGrad", i32(X.shape), DY, **POOL, **SAME),
    "average_backward_3d": case("AvgPool3DGrad", i32(CUBES.shape), OF_CUBES, **CUBIC),
    "max_backward": routed("MaxPoolGrad", SQUARES, OF_SQUARES, OF_SQUARES, **PLANAR),
    "max_backward_v2": routed(
        "MaxPoolGradV2", SQUARES, OF_SQUARES, OF_SQUARES, i32(HALVES), i32(HALVES), padding="VALID"
    ),
    "max_backward_3d": routed("MaxPool3DGrad", CUBES, OF_CUBES, OF_CUBES, **CUBIC),
    "max_second": routed("MaxPoolGradGrad", SQUARES, OF_SQUARES, SQUARES, **PLANAR),
    "max_second_3d": routed(
        "MaxPool3DGradGrad", CUBES, OF_CUBES, CUBES, numerical=0, **CUBIC
    ),  # None in double
    # TensorFlow has no gradients for these.
    "max_second_v2": row(
        case("MaxPoolGradGradV2", SQUARES, OF_SQUARES, -SQUARES, i32(HALVES), i32(HALVES), padding="VALID"),
        wrt=(2,),
        tensorflow=0,
    ),
    **{
        f"argmax_backward_{batch}": row(
            case("MaxPoolGradWithArgmax", X, DY, ARGMAX, **POOL, **SAME, include_batch_in_index=batch),
            tensorflow=0,
        )
        for batch in (False, True)
    },
}
