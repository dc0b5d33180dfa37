"""The geometry of a window that slides over the spatial axes, for convolution and pooling.

Attributes list every axis in the order of `data_format`. A Window lists the spatial axes only.
Kernels compute with the channels last, whatever the format.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from operator import mul
from typing import Any, TypeVar

from numpy.lib.stride_tricks import as_strided

from tailrace.core import shapes
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.shapes import Dim, Dims, Shape, show
from tailrace.core.sizes import maximum, surely_below

_Entry = TypeVar("_Entry")
_GEOMETRY = ("ksize", "strides", "dilations", "rates", "padding", "explicit_paddings", "data_format")


@dataclass(frozen=True)
class Window:
    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    output: tuple[int, ...]

    @property
    def all_pads(self) -> tuple[tuple[int, int], ...]:
        """The padding of every axis of a channels-last tensor."""
        return ((0, 0), *self.pads, (0, 0))

    def reach(self, axis: int, offset: int) -> slice:
        """What one offset within the window meets along a padded spatial axis, as the window slides."""
        start, stride = offset * self.dilations[axis], self.strides[axis]
        return slice(start, start + self.output[axis] * stride, stride)

    def taps(self) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
        """Each position within the window, and the part of a padded channels-last tensor that it meets."""
        for tap in product(*map(range, self.size)):
            yield tap, (slice(None), *(self.reach(axis, offset) for axis, offset in enumerate(tap)))

    def patches(self, padded: Array) -> Array:
        """A view of a padded channels-last tensor with the axes batch, places, window, channels."""
        batch, *spatial, channel = padded.strides
        steps = (batch, *map(mul, spatial, self.strides), *map(mul, spatial, self.dilations), channel)
        shape = (len(padded), *self.output, *self.size, padded.shape[-1])
        return as_strided(padded, shape, steps, writeable=False)

    def meetings(self, x: Array) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...], tuple[slice, ...]]]:
        """Each position within the window that meets the unpadded x, and the parts of the output and of x."""
        for sides in product(*(self.overlaps(axis, n) for axis, n in enumerate(x.shape[1:-1]))):
            tap, places, met = zip(*sides, strict=True)
            yield tap, (slice(None), *places), (slice(None), *met)

    def overlaps(self, axis: int, length: int) -> Iterator[tuple[int, slice, slice]]:
        """Each offset in turn, the places where it misses the padding, and what it meets there."""
        stride, dilation, (before, _) = self.strides[axis], self.dilations[axis], self.pads[axis]
        # However large the window, only these offsets can meet the input.
        earliest = max(0, (before - (self.output[axis] - 1) * stride) // dilation)
        for offset in range(earliest, min(self.size[axis], (before + length) // dilation + 1)):
            shift = offset * dilation - before
            first, stop = max(0, -(shift // stride)), min(self.output[axis], -((shift - length) // stride))
            if first < stop:
                met = slice(first * stride + shift, (stop - 1) * stride + shift + 1, stride)
                yield offset, slice(first, stop), met


def geometry(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an op's attributes that place its window, which its backward ops take too."""
    return {name: attrs[name] for name in _GEOMETRY if name in attrs}


def channels_first(data_format: str) -> bool:
    if data_format == "NCHW_VECT_C":
        raise UnimplementedError(
            "the layout NCHW_VECT_C is not supported", fix="export the model with NHWC or NCHW"
        )
    return data_format.startswith("NC")


def split_axes(entries: Sequence[_Entry], data_format: str) -> tuple[_Entry, tuple[_Entry, ...], _Entry]:
    """The entries for the batch, the spatial axes and the channels."""
    if channels_first(data_format):
        return entries[0], tuple(entries[2:]), entries[1]
    return entries[0], tuple(entries[1:-1]), entries[-1]


def join_axes(batch: Dim, spatial: Sequence[Dim], channels: Dim, data_format: str) -> Dims:
    return (batch, channels, *spatial) if channels_first(data_format) else (batch, *spatial, channels)


def split_shape(shape: Shape, data_format: str, what: str = "the input") -> tuple[Dim, Dims, Dim]:
    """`split_axes` for a shape, which must have the rank of its format."""
    channels_first(data_format)
    return split_axes(shapes.with_rank(shape, len(data_format), what), data_format)


def to_channels_last(x: Array, data_format: str) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1) if channels_first(data_format) else x


def from_channels_last(x: Array, data_format: str) -> Array:
    return x.transpose(0, -1, *range(1, x.ndim - 1)) if channels_first(data_format) else x


def spatial_steps(
    entries: Sequence[int], what: str, data_format: str, refusal: type[OpError] = UnimplementedError
) -> tuple[int, ...]:
    """The spatial entries of strides, dilations or a pool's size. The other two must be 1."""
    if len(entries) != len(data_format):
        raise InvalidArgumentError(
            f"{what} {show(entries)} must have an entry for each axis of {data_format}"
        )
    batch, spatial, channels = split_axes(entries, data_format)
    if min(spatial) < 1:
        raise InvalidArgumentError(f"{what} must be positive, but is {show(entries)}")
    if batch != 1 or channels != 1:
        raise refusal(f"{what} {show(entries)} must be 1 for the batch and the channels of {data_format}")
    return spatial


def _explicit_pads(flat: Sequence[int], padding: str, data_format: str) -> tuple[tuple[int, int], ...]:
    if padding != "EXPLICIT":
        if flat:
            raise InvalidArgumentError(f"explicit_paddings is {show(flat)}, but the padding is {padding}")
        return ((0, 0),) * (len(data_format) - 2)
    if len(flat) == 2 * len(data_format) and min(flat) >= 0:
        batch, spatial, channels = split_axes(list(zip(flat[::2], flat[1::2], strict=True)), data_format)
        if batch == channels == (0, 0):
            return spatial
    raise InvalidArgumentError(
        f"explicit_paddings {show(flat)} must have two entries for each axis of {data_format}: "
        "none negative, and zero for the batch and the channels"
    )


def _slide(
    length: Dim, size: Dim, stride: int, dilation: int, pads: tuple[int, int] | None
) -> tuple[tuple[int, int] | None, Dim]:
    """The padding and the output length along one axis. Pads of None ask for SAME."""
    if length is None:
        return pads, None
    span = None if size is None else (size - 1) * dilation + 1
    if pads is None:
        output = -(-length // stride)
        if span is None:
            return None, output
        total = (output - 1) * stride + span - length
        if not surely_below(stride - 1, span):  # The windows may end before the input does.
            total = 0 if span == 1 else maximum(total, 0)
        return (total // 2, total - total // 2), output
    if span is None:
        return pads, None
    room = length + sum(pads) - span + stride
    # TensorFlow's division rounds toward zero, so a window that is only a little too large finds no places.
    if room <= -stride:
        raise InvalidArgumentError(
            f"a window that spans {span} does not fit in an axis of length {length} padded by {list(pads)}",
            fix="use a larger input",
        )
    return pads, max(room // stride, 0)


def window(
    input_shape: Shape,
    size: Sequence[Dim],
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
) -> Window:
    """Check an op's attributes and place its window. What depends on an unknown length is None.

    Only `size` leaves out the batch and the channels.
    """
    _, lengths, _ = split_shape(input_shape, data_format)
    steps = spatial_steps(strides, "strides", data_format)
    gaps = (1,) * len(steps) if dilations is None else spatial_steps(dilations, "dilations", data_format)
    given = _explicit_pads(explicit_paddings, padding, data_format)
    slides = [
        _slide(length, extent, step, gap, None if padding == "SAME" else pair)
        for length, extent, step, gap, pair in zip(lengths, size, steps, gaps, given, strict=True)
    ]
    pads, output = zip(*slides, strict=True)
    sizes: Any = tuple(size)
    return Window(sizes, steps, gaps, pads, output)
