"""Ops that take regular parts of a tensor. Their kernels return views."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, Attr
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Dims, Shape, show
from tailrace.core.sizes import length_of, sliced
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, known, or_zeros, shape_of
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.common.shape_arithmetic import as_length, as_scalar

_ALL = slice(None)
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
read_masks = itemgetter(*MASKS)


def _sliced(shape: Shape, begin: Dims, size: Dims) -> Dims:
    dims = operands.one_per_axis(shape, len(begin), "begin")
    operands.one_per_axis(dims, len(size), "size")
    lengths = []
    for axis, (dim, start, length) in enumerate(zip(dims, begin, size, strict=True)):
        if length == -1:
            length = None if dim is None or start is None else dim - start
        least_start, least_length = start or 0, length or 0
        if least_start < 0 or least_length < 0 or (dim is not None and least_start + least_length > dim):
            raise InvalidArgumentError(
                f"a slice of size {show(size)} at {show(begin)} lies outside axis {axis} of {show(dims)}"
            )
        lengths.append(length)
    return tuple(lengths)


@op("input: T, begin: Index, size: Index -> output: T", T=ANY, Index=INDEX)
class Slice:
    """A size of -1 reaches to the end. Unlike StridedSlice, nothing wraps or is clipped."""

    moves = ("input",)

    @staticmethod
    def shape(x: Static, begin: Static, size: Static) -> Shape:
        starts, sizes = operands.vector(begin, "begin"), operands.vector(size, "size")
        for given in (starts, sizes, x.shape):
            if given is not None:
                unknown = (None,) * len(given)
                return _sliced(
                    x.shape, unknown if starts is None else starts, unknown if sizes is None else sizes
                )
        return None

    @staticmethod
    def compute(x: Array, begin: Array, size: Array) -> Array:
        starts = operands.vector(begin, "begin")
        lengths: Any = _sliced(x.shape, starts, operands.vector(size, "size"))
        key: Any = [slice(at, at + length) for at, length in zip(starts, lengths, strict=True)]
        return x[*key, ...]

    @staticmethod
    def grad(dy: Tensor, x: Tensor, begin: Tensor, size: Tensor) -> Grads:
        starts, whole, part = known(begin), x.dims, dy.dims
        if starts and shapes.is_known(whole) and shapes.is_known(part):
            margins = [(at, dim - at - length) for at, dim, length in zip(starts, whole, part, strict=True)]
            return raw.Pad(dy, margins)
        after = shape_of(x, begin.dtype) - shape_of(dy, begin.dtype) - begin
        return raw.Pad(dy, raw.Pack([begin, after], axis=1))


def strided_slice_key(
    begin: Sequence[int], end: Sequence[int], strides: Sequence[int], masks: Sequence[int]
) -> tuple[Any, ...]:
    """The NumPy index that means the same: a term for each entry, in order.

    It holds exactly one Ellipsis, appended if the masks name none, so it always selects a view.
    """
    begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask = masks
    if not len(begin) == len(end) == len(strides):
        raise InvalidArgumentError(
            f"begin {show(begin)}, end {show(end)} and strides {show(strides)} must have the same length"
        )
    if ellipsis_mask & (ellipsis_mask - 1):
        raise InvalidArgumentError(f"ellipsis_mask is {ellipsis_mask:#b}, but a slice can have one ellipsis")
    key: list[Any] = []
    bit = 1
    for start, stop, step in zip(begin, end, strides, strict=True):
        if list in (type(start), type(stop), type(step)):  # type: ignore[comparison-overlap]
            raise InvalidArgumentError("begin, end and strides must be vectors, but one has a higher rank")
        if ellipsis_mask & bit:
            key.append(...)
        elif new_axis_mask & bit:
            key.append(None)
        elif step == 0:
            raise InvalidArgumentError(f"strides cannot be zero, but are {show(strides)}")
        elif not shrink_axis_mask & bit:
            key.append(slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step))
        elif step > 0:
            key.append(start)
        else:
            raise InvalidArgumentError(f"a single index cannot have a negative stride, but has {step}")
        bit <<= 1
    return tuple(key) if 0 < ellipsis_mask < bit else (*key, ...)


def _indexed(shape: Dims, key: tuple[Any, ...], uncertain: set[int]) -> Dims:
    """The shape of `x[key]`. The terms at the `uncertain` positions have made-up bounds."""
    used = sum(term is not None and term is not ... for term in key)
    if used > len(shape):
        raise InvalidArgumentError(f"the slice indexes {used} axes, but the input's shape is {show(shape)}")
    axes = iter(enumerate(shape))
    dims: list[Dim] = []
    for position, term in enumerate(key):
        if term is None:
            dims.append(1)
        elif term is ...:
            dims += [next(axes)[1] for _ in range(len(shape) - used)]
        else:
            axis, dim = next(axes)
            if isinstance(term, slice):
                dims.append(None if dim is None or position in uncertain else length_of(sliced(dim, term)))
            elif dim is not None and not -dim <= term < dim:
                raise InvalidArgumentError(f"index {term} is outside axis {axis} of shape {show(shape)}")
    return tuple(dims)


def masks_of(attrs: Attrs) -> dict[str, int]:
    return {name: attrs[name] for name in MASKS if attrs[name]}


@op(
    "input: T, begin: Index, end: Index, strides: Index -> output: T",
    T=ANY,
    Index=INDEX | dtypes.int16,
    **dict.fromkeys(MASKS, 0),
)
class StridedSlice:
    moves = ("input",)

    @staticmethod
    def shape(x: Static, begin: Static, end: Static, strides: Static, *, attrs: Attrs) -> Shape:
        given = [operands.vector(v, "begin, end and strides each") for v in (begin, end, strides)]
        count = next((len(entries) for entries in given if entries is not None), None)
        if count is None:
            return None
        starts, stops, steps = ((None,) * count if entries is None else entries for entries in given)
        key = strided_slice_key(
            [start or 0 for start in starts],
            [stop or 0 for stop in stops],
            [1 if step is None else step for step in steps],
            read_masks(attrs),
        )
        uncertain = {
            position
            for entries, ignored in ((starts, attrs["begin_mask"]), (stops, attrs["end_mask"]), (steps, 0))
            for position, entry in enumerate(entries)
            if entry is None and not ignored >> position & 1
        }
        return None if x.shape is None else _indexed(x.shape, key, uncertain)

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        masks = read_masks(attrs)
        # An operand that is no vector gives a key that cannot be built.
        return lambda x, begin, end, step: x[
            strided_slice_key(begin.tolist(), end.tolist(), step.tolist(), masks)
        ]

    @staticmethod
    def grad(dy: Tensor, x: Tensor, *bounds: Tensor, attrs: Attrs) -> Grads:
        index = dtypes.int64 if bounds[0].dtype is dtypes.int64 else dtypes.int32
        return raw.StridedSliceGrad(
            shape_of(x, index), *[converted(b, index) for b in bounds], dy, **masks_of(attrs)
        )


@op(
    "shape: Index, begin: Index, end: Index, strides: Index, dy: T -> output: T",
    T=ANY - dtypes.resource - dtypes.variant,
    Index=INDEX,
    **dict.fromkeys(MASKS, 0),
)
class StridedSliceGrad:
    @staticmethod
    def shape(shape: Static, *inputs: Static, attrs: Attrs) -> Shape:
        dims, (*bounds, dy) = operands.counts(shape, "shape"), inputs
        part = StridedSlice.shape(Static(dy.dtype, dims), *bounds, attrs=attrs)
        shapes.merge(dy.shape, part, "the shapes of dy and of the slice")
        return dims

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        view = StridedSlice.kernel(attrs)

        def place(shape: Array, begin: Array, end: Array, strides: Array, dy: Array) -> Array:
            dx = zeros(operands.counts(shape, "shape"), dy.dtype)
            part = view(dx, begin, end, strides)
            if part.shape != dy.shape:
                raise InvalidArgumentError(f"dy has shape {show(dy.shape)}, but the slice {show(part.shape)}")
            part[...] = dy
            return dx

        return place

    @staticmethod
    def grad(dz: Tensor, shape: Tensor, *inputs: Tensor, attrs: Attrs) -> Grads:
        return None, None, None, None, raw.StridedSlice(dz, *inputs[:3], **masks_of(attrs))


def _cut(x: Array, axis: int, lengths: Sequence[Any]) -> list[Array]:
    before = (_ALL,) * axis
    return [x[*before, start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def _even_lengths(dim: Dim, count: int) -> Dims:
    return (operands.divide(dim, count, "the length of the axis to split"),) * count


def _given_lengths(dim: Dim, sizes: Dims, count: int) -> Dims:
    if len(sizes) != count:
        raise InvalidArgumentError(f"size_splits is {show(sizes)}, but num_split is {count}")
    lengths = tuple(None if size == -1 else size for size in sizes)
    if sizes.count(-1) > 1 or any(length and length < 0 for length in lengths):
        raise InvalidArgumentError(f"size_splits {show(sizes)} may have one -1 and no other negative entry")
    if dim is None:
        return lengths
    rest = dim - sum(filter(None, lengths))
    if rest < 0 or (None not in lengths and rest != 0):
        raise InvalidArgumentError(f"size_splits {show(sizes)} do not add up to the axis's length, {dim}")
    return tuple(rest if n is None else n for n in lengths) if lengths.count(None) == 1 else lengths


def _rejoined(dys: Sequence[Tensor | None], parts: Sequence[Tensor], axis: Tensor) -> Tensor:
    filled = or_zeros(dys, parts)
    return raw.ConcatV2(filled, as_scalar(as_length(axis))) if len(filled) > 1 else filled[0]


@op("split_dim: int32, value: T -> output: num_split*T", num_split=Attr("int", minimum=1), T=ANY)
class Split:
    moves = ("value",)

    @staticmethod
    def shape(split_dim: Static, x: Static, *, num_split: int) -> list[Shape]:
        axis = operands.scalar(split_dim, "split_dim")
        if axis is None or x.shape is None:
            return [shapes.unknown(x.rank)] * num_split
        axis = shapes.normalize_axis(axis, len(x.shape))
        return [operands.replace(x.shape, axis, n) for n in _even_lengths(x.shape[axis], num_split)]

    @staticmethod
    def compute(split_dim: Array, x: Array, *, num_split: int) -> list[Array]:
        axis = shapes.normalize_axis(operands.scalar(split_dim, "split_dim"), x.ndim)
        return _cut(x, axis, _even_lengths(x.shape[axis], num_split))

    @staticmethod
    def grad(dys: list[Tensor | None], split_dim: Tensor, x: Tensor, *, result: list[Tensor]) -> Grads:
        return None, _rejoined(dys, result, split_dim)


@op(
    "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split*T",
    num_split=Attr("int", minimum=1),
    T=ANY,
    Tlen=(INDEX | dtypes.int8).default(dtypes.int64),
)
class SplitV:
    """Split into parts of the given lengths, of which one may be -1 for the rest."""

    moves = ("value",)

    @staticmethod
    def shape(x: Static, size_splits: Static, split_dim: Static, *, num_split: int) -> list[Shape]:
        sizes = operands.vector(size_splits, "size_splits")
        axis = operands.scalar(split_dim, "split_dim", any_rank=True)
        if axis is None or x.shape is None:
            return [shapes.unknown(x.rank)] * num_split
        axis = shapes.normalize_axis(axis, len(x.shape))
        lengths = _given_lengths(x.shape[axis], (None,) * num_split if sizes is None else sizes, num_split)
        return [operands.replace(x.shape, axis, n) for n in lengths]

    @staticmethod
    def compute(x: Array, size_splits: Array, split_dim: Array, *, num_split: int) -> list[Array]:
        sizes = operands.vector(size_splits, "size_splits")
        axis = shapes.normalize_axis(split_dim.item(), x.ndim)
        return _cut(x, axis, _given_lengths(x.shape[axis], sizes, num_split))

    @staticmethod
    def grad(
        dys: list[Tensor | None], x: Tensor, sizes: Tensor, split_dim: Tensor, *, result: list[Tensor]
    ) -> Grads:
        return _rejoined(dys, result, split_dim)


def _unpacked_axis(shape: Dims, axis: int, num: int) -> int:
    axis = shapes.normalize_axis(axis, len(shape))
    if shape[axis] not in (num, None):
        raise InvalidArgumentError(f"cannot unpack axis {axis} of shape {show(shape)} into {num} tensors")
    return axis


@op("value: T -> output: num*T", num=Attr("int", minimum=0), T=ANY, axis=0)
class Unpack:
    moves = ("value",)

    @staticmethod
    def shape(x: Static, *, num: int, axis: int) -> list[Shape]:
        if x.shape is None:
            return [None] * num
        return [operands.replace(x.shape, _unpacked_axis(x.shape, axis, num))] * num

    @staticmethod
    def compute(x: Array, *, num: int, axis: int) -> list[Array]:
        before: Any = (_ALL,) * _unpacked_axis(x.shape, axis, num)
        return [x[*before, i, ...] for i in range(num)]

    @staticmethod
    def grad(dys: list[Tensor | None], x: Tensor, *, axis: int) -> Grads:
        given = next(dy for dy in dys if dy is not None)
        zeros = raw.ZerosLike(given) if any(dy is None for dy in dys) else None
        return raw.Pack([zeros if dy is None else dy for dy in dys], axis=axis)
