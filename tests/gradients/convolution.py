"""Convolutions, patches and dilation."""

from tests.ops.patches import IMAGE, dilation, patches, volume
from tests.ops.window_gradients import EXPLICIT, SAME, SOLID, VALID
from tests.support.cases import case, i32, noise
from tests.support.gradient_cases import row


def trio(name, ops, x, weights, y, attrs):
    """A convolution and its two backward ops, given the three shapes."""
    sizes, (x, weights, dy) = (i32(x), i32(weights)), (noise(*shape) for shape in (x, weights, y))
    return {
        name: case(ops[0], x, weights, **attrs),
        f"{name}_to_input": case(ops[1], sizes[0], weights, dy, **attrs),
        f"{name}_to_filter": case(ops[2], x, sizes[1], dy, **attrs),
    }


PLANAR, DEPTHWISE = (
    [op, f"{op}BackpropInput", f"{op}BackpropFilter"] for op in ("Conv2D", "DepthwiseConv2dNative")
)
CUBIC = "Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"
X = noise(1, 4, 5, 2, dtype="float64")

CASES = {
    **trio("planar", PLANAR, (2, 5, 6, 2), (3, 2, 2, 3), (2, 2, 3, 3), EXPLICIT),
    **trio("depthwise", DEPTHWISE, (1, 5, 4, 2), (3, 2, 2, 2), (1, 3, 2, 4), SAME),
    **trio("cubic", CUBIC, (1, 3, 2, 3, 2), (2, 1, 2, 2, 2), (1, 2, 2, 2, 2), SOLID),
    "many_channels": case("Conv2D", noise(1, 3, 3, 5), noise(2, 2, 5, 2), **SAME),
    "no_images": case("Conv2D", noise(0, 3, 3, 1), noise(2, 2, 1, 2), **VALID),
    # TensorFlow has the gradients of these only on a GPU.
    "dilated_groups": row(
        case("Conv2D", X, noise(2, 2, 1, 4, dtype="float64"), dilations=[1, 2, 3, 1], **VALID), tensorflow=0
    ),
    "channels_first": row(
        case("Conv2D", X, noise(2, 2, 4, 1, dtype="float64"), data_format="NCHW", **VALID), tensorflow=0
    ),
    "patches_overlap_and_pad": patches(IMAGE, (2, 3), strides=(1, 2)),
    "patches_with_rates": patches(IMAGE[:1], (2, 2), rates=(2, 3), padding="VALID"),
    "volume_patches": volume((2, 3, 2), (2, 2, 3), "SAME"),
    "volume_patches_centred": volume((2, 1, 1), (1, 3, 4), "SAME"),
    "dilation": dilation(IMAGE, noise(3, 2, 2), strides=(2, 1), rates=(1, 2)),
}
