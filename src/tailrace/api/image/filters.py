"""What is computed from each pixel's neighbours."""

from typing import Any

import numpy as np

from tailrace.api.debugging import assert_greater_equal
from tailrace.api.image.color import convert_image_dtype
from tailrace.api.math.reductions import reduce_mean
from tailrace.api.wrapping import as_tensor, length_of, lengths_of, reshaped
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor

_SOBEL = np.outer([-1, 0, 1], [1, 2, 1])


def _batch(image: Any) -> Tensor:
    if (x := as_tensor(image)).ndim != 4:
        raise invalid(f"expected a batch of images, of rank 4, but the shape is {x.shape}")
    return x


def _filtered(x: Tensor, kernels: Tensor) -> Tensor:
    """Each channel by each of the kernels, which are [height, width, count]."""
    filters = raw.Tile(kernels[:, :, None], [1, 1, length_of(x, -1), 1])
    return raw.DepthwiseConv2dNative(x, filters, strides=[1, 1, 1, 1], padding="VALID")


def image_gradients(image: Any) -> tuple[Tensor, Tensor]:
    """The steps to the next pixel down and across, with zeros at the far edge."""
    x = _batch(image)
    down, across = x[:, 1:] - x[:, :-1], x[:, :, 1:] - x[:, :, :-1]
    return raw.Pad(down, [[0, 0], [0, 1], [0, 0], [0, 0]]), raw.Pad(across, [[0, 0], [0, 0], [0, 1], [0, 0]])


def sobel_edges(image: Any) -> Tensor:
    """With a new last axis for down and across."""
    x = _batch(image)
    padded = raw.MirrorPad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT")
    edges = _filtered(padded, convert_to_tensor(np.stack([_SOBEL, _SOBEL.T], -1), x.dtype))
    return reshaped(edges, [*lengths_of(x, "sobel_edges"), 2])


def ssim(
    img1: Any,
    img2: Any,
    max_val: Any,
    filter_size: int = 11,
    filter_sigma: Any = 1.5,
    k1: Any = 0.01,
    k2: Any = 0.03,
    return_index_map: bool = False,
) -> Tensor:
    """The structural similarity of each pair of images (Wang and others, 2004)."""
    luminance, structure = _similarities(*_in_floats(img1, img2, max_val), filter_size, filter_sigma, k1, k2)
    return reduce_mean(luminance * structure, -1 if return_index_map else (-3, -2, -1))


def ssim_multiscale(
    img1: Any,
    img2: Any,
    max_val: Any,
    power_factors: Any = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333),
    filter_size: int = 11,
    filter_sigma: Any = 1.5,
    k1: Any = 0.01,
    k2: Any = 0.03,
) -> Tensor:
    """`ssim` at a scale for each power factor, each half the last (Wang and others, 2003)."""
    a, b, peak = _in_floats(img1, img2, max_val)
    scores = []
    for scale in range(len(power_factors)):
        a, b = (_halved(a), _halved(b)) if scale else (a, b)
        luminance, structure = _similarities(a, b, peak, filter_size, filter_sigma, k1, k2)
        is_coarsest = scale == len(power_factors) - 1
        scores.append(raw.Relu(reduce_mean(luminance * structure if is_coarsest else structure, (-3, -2))))
    return reduce_mean(raw.Prod(raw.Pack(scores, axis=-1) ** power_factors, -1), -1)


def _halved(x: Tensor) -> Tensor:
    *outer, height, width, channels = lengths_of(x, "ssim_multiscale")
    window = [1, 2, 2, 1]
    y = raw.AvgPool(reshaped(x, [-1, height, width, channels]), ksize=window, strides=window, padding="SAME")
    return reshaped(y, [*outer, (height + 1) // 2, (width + 1) // 2, channels])


def _in_floats(img1: Any, img2: Any, max_val: Any) -> tuple[Tensor, Tensor, Tensor]:
    a, b = operators.operands(img1, img2)
    a, b, peak = (
        convert_image_dtype(x, dtypes.float32) for x in (a, b, converted(as_tensor(max_val), a.dtype))
    )
    return a, b, peak


def _similarities(
    a: Tensor, b: Tensor, peak: Tensor, filter_size: int, filter_sigma: Any, k1: Any, k2: Any
) -> tuple[Tensor, Tensor]:
    """Around each pixel, that of luminance, and that of contrast and structure."""
    a.shape[-3:].assert_is_compatible_with(b.shape[-3:])
    assert_greater_equal(raw.Shape(a)[-3:-1], filter_size, "the images must be no smaller than the filter")
    offsets = converted(raw.Range(0, filter_size, 1), dtypes.float32) - (filter_size - 1) / 2
    bell = raw.Softmax(-0.5 * raw.Square(offsets / filter_sigma))

    def mean(x: Tensor) -> Tensor:
        *outer, height, width, channels = lengths_of(x, "ssim")
        y = _filtered(reshaped(x, [-1, height, width, channels]), (bell[:, None] * bell)[..., None])
        return reshaped(y, [*outer, height - filter_size + 1, width - filter_size + 1, channels])

    mean_a, mean_b, c1, c2 = mean(a), mean(b), raw.Square(k1 * peak), raw.Square(k2 * peak)
    product, squares = 2 * mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
    structure = (2 * mean(a * b) - product + c2) / (mean(a * a + b * b) - squares + c2)
    return (product + c1) / (squares + c1), structure
