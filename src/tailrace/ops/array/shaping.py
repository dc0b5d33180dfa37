"""Ops that read a tensor's shape, or present its elements under another one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, NUMBERS, Attr, Types
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel, OpRole
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import (
    Grads,
    integers,
    known,
    reshaped_like,
    unbroadcast,
)
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.shape_arithmetic import as_scalar, size_of


def _lengths(dtype: DType, shape: tuple[int, ...], entries: Dims) -> Static:
    if dtype is dtypes.int32 and any(entry and entry >= 2**31 for entry in entries):
        raise InvalidArgumentError(f"{show(entries)} does not fit in int32", fix="set out_type to int64")
    return Static.of_entries(dtype, shape, entries)


@op("input: T -> output: out_type", T=ANY, out_type=INDEX_32)
class Shape:
    role = OpRole.SHAPE

    @staticmethod
    def shape(x: Static, *, out_type: DType) -> Static:
        return Static(out_type, (None,)) if x.shape is None else _lengths(out_type, (len(x.shape),), x.shape)

    @staticmethod
    def kernel(out_type: DType) -> Kernel:
        dtype = out_type.numpy
        return lambda x: np.array(x.shape, dtype)


@op("input: N*T -> output: N*out_type", N=Attr("int", minimum=1), T=ANY, out_type=INDEX_32)
class ShapeN:
    role = OpRole.SHAPE

    @staticmethod
    def shape(xs: list[Static], *, out_type: DType) -> list[Static]:
        return [Shape.shape(x, out_type=out_type) for x in xs]

    @staticmethod
    def kernel(out_type: DType) -> Kernel:
        shape_of = Shape.kernel(out_type)
        return lambda xs: [shape_of(x) for x in xs]


@op("input: T -> output: out_type", T=ANY, out_type=INDEX_32)
class Size:
    role = OpRole.SHAPE

    @staticmethod
    def shape(x: Static, *, out_type: DType) -> Static:
        return _lengths(out_type, (), (shapes.size(x.shape),))

    @staticmethod
    def kernel(out_type: DType) -> Kernel:
        dtype = out_type.numpy
        return lambda x: np.array(x.size, dtype)


@op("input: T -> output: int32", T=ANY)
class Rank:
    role = OpRole.SHAPE

    @staticmethod
    def shape(x: Static) -> Static:
        return Static.of_entries(dtypes.int32, (), (x.rank,))

    @staticmethod
    def kernel() -> Kernel:
        return lambda x: np.array(x.ndim, np.int32)


def _shaped_back(dy: Tensor, x: Tensor, *_: Tensor) -> Grads:
    dims = x.dims
    if dims is not None and dims.count(None) == 1 and 0 not in dims:  # Then x need not be kept.
        return raw.Reshape(dy, integers([-1 if dim is None else dim for dim in dims]))
    return reshaped_like(dy, x)


def _reshaped(shape: shapes.Shape, sizes: Dims) -> Dims:
    if sizes.count(-1) > 1 or any(size is not None and size < -1 for size in sizes):
        raise InvalidArgumentError(f"the new shape {show(sizes)} may have one -1 and no other negative entry")
    dims = shapes.from_sizes(sizes)
    count = shapes.size(shape)
    if count is None:
        return dims
    given = math.prod(dim for dim in dims if dim)
    if None in dims and 0 not in dims:
        fits = count % given == 0
        missing = count // given if dims.count(None) == 1 else None
    else:
        fits = count == shapes.size(dims)
        # Any length would do for an empty result. TensorFlow leaves out the zeros on both sides.
        deducible = None in dims and shapes.is_known(shape) and None not in sizes
        missing = math.prod(filter(None, shape or ())) // given if deducible else None
    if not fits:
        raise InvalidArgumentError(f"cannot reshape the {count} elements of {show(shape)} to {show(sizes)}")
    return tuple(missing if dim is None else dim for dim in dims)


@op("tensor: T, shape: Tshape -> output: T", T=ANY, Tshape=INDEX_32)
class Reshape:
    moves = ("tensor",)
    takes_packed = True
    grad = _shaped_back

    @staticmethod
    def shape(x: Static, shape: Static) -> shapes.Shape:
        sizes = operands.vector(shape, "the new shape", or_scalar=True)
        return None if sizes is None else _reshaped(x.shape, sizes)

    @staticmethod
    def compute(x: Array, shape: Array) -> Array:
        sizes = operands.vector(shape, "the new shape", or_scalar=True)
        # NumPy reads any negative length as -1, and will not deduce one beside a zero.
        if not x.size or (sizes and min(sizes) < -1):
            return x.reshape(_reshaped(x.shape, sizes))
        return x.reshape(sizes)


@op("input: T, dim: Tdim -> output: T", T=ANY, Tdim=INDEX_32)
class ExpandDims:
    moves = ("input",)
    takes_packed = True
    grad = _shaped_back

    @staticmethod
    def shape(x: Static, dim: Static) -> shapes.Shape:
        axis = operands.scalar(dim, "dim", any_rank=True)
        if x.shape is None:
            return None
        return shapes.unknown(len(x.shape) + 1) if axis is None else operands.insert(x.shape, axis, 1)

    @staticmethod
    def kernel() -> Kernel:
        return lambda x, dim: x.reshape(operands.insert(x.shape, dim.item(), 1))


@op("input: T -> output: T", T=ANY, squeeze_dims=Attr("list(int)", (), minimum=0))
class Squeeze:
    """Drop the named axes of length 1, or all of them if none is named."""

    moves = ("input",)
    takes_packed = True
    grad = _shaped_back

    @staticmethod
    def shape(x: Array | Static, *, squeeze_dims: tuple[int, ...]) -> shapes.Shape:
        if (shape := x.shape) is None:
            return None
        if not squeeze_dims:
            return None if None in shape else tuple(dim for dim in shape if dim != 1)
        dropped = {shapes.normalize_axis(axis, len(shape)) for axis in squeeze_dims}
        for axis in dropped:
            if shape[axis] not in (1, None):
                raise InvalidArgumentError(
                    f"cannot squeeze axis {axis} of {show(shape)}: its length is not 1"
                )
        return tuple(dim for axis, dim in enumerate(shape) if axis not in dropped)

    @staticmethod
    def kernel(squeeze_dims: tuple[int, ...]) -> Kernel:
        if len(squeeze_dims) > 1:  # NumPy refuses an axis that is named twice.
            return lambda x: x.reshape(Squeeze.shape(x, squeeze_dims=squeeze_dims))
        return lambda x: x.squeeze(squeeze_dims or None)


def _check_permutation(axes: Dims, lowest: int) -> None:
    known = [axis for axis in axes if axis is not None]
    in_range = all(lowest <= axis < len(axes) for axis in known)
    if not in_range or len({axis % len(axes) for axis in known}) != len(known):
        raise InvalidArgumentError(f"{show(axes)} is not a permutation of 0..{len(axes) - 1}")


def inverse_permutation(perm: Tensor) -> Tensor:
    """Its axes may count from the end."""
    if (axes := known(perm)) is None:
        return raw.InvertPermutation(perm % as_scalar(size_of(perm), perm.dtype))
    return integers(sorted(range(len(axes)), key=lambda k: axes[k] % len(axes)))


@op("x: T, perm: Tperm -> y: T", T=ANY, Tperm=INDEX_32)
class Transpose:
    moves = ("x",)

    @staticmethod
    def shape(x: Static, perm: Static) -> shapes.Shape:
        axes = operands.vector(perm, "perm")
        if axes is None:
            return shapes.unknown(x.rank)
        dims = operands.one_per_axis(x.shape, len(axes), "perm")
        _check_permutation(axes, lowest=-len(axes))
        return tuple(None if axis is None else dims[axis] for axis in axes)

    @staticmethod
    def kernel() -> Kernel:
        return lambda x, perm: x.transpose(operands.vector(perm, "perm"))

    @staticmethod
    def grad(dy: Tensor, x: Tensor, perm: Tensor) -> Grads:
        return raw.Transpose(dy, inverse_permutation(perm))


@op("x: T, perm: Tperm -> y: T", T=ANY, Tperm=INDEX_32)
class ConjugateTranspose:
    shape = Transpose.shape

    @staticmethod
    def kernel(T: DType) -> Kernel:
        transpose = Transpose.kernel()
        return (lambda x, perm: transpose(x, perm).conj()) if T.is_complex else transpose

    @staticmethod
    def grad(dy: Tensor, x: Tensor, perm: Tensor) -> Grads:
        return raw.ConjugateTranspose(dy, inverse_permutation(perm))


@op("x: T -> y: T", T=INDEX_32)
class InvertPermutation:
    @staticmethod
    def shape(x: Static) -> shapes.Shape:
        _check_permutation(operands.vector(x, "the permutation") or (), lowest=0)
        return x.shape or (None,)

    @staticmethod
    def compute(x: Array) -> Array:
        inverse = np.full(x.size, -1, x.dtype)
        inverse[x] = np.arange(x.size)
        if x.ndim != 1 or (x.size and min(x.min(), inverse.min()) < 0):
            InvertPermutation.shape(Static.of(x))  # Says what is wrong.
        return inverse


@op("input: T, shape: Tidx -> output: T", T=ANY, Tidx=INDEX_32)
class BroadcastTo:
    moves = ("input",)

    @staticmethod
    def shape(x: Static, shape: Static) -> shapes.Shape:
        target = operands.counts(shape, "the new shape")
        if target is None or x.shape is None:
            return target
        fixed = tuple(None if dim == 1 else dim for dim in x.shape)
        fixed = (None,) * (len(target) - len(fixed)) + fixed
        if not shapes.compatible(fixed, target):
            raise InvalidArgumentError(f"cannot broadcast shape {show(x.shape)} to {show(target)}")
        return shapes.merge(fixed, target)

    @staticmethod
    def kernel() -> Kernel:
        return lambda x, shape: np.broadcast_to(x, operands.vector(shape, "the new shape"))

    @staticmethod
    def grad(dy: Tensor, x: Tensor, shape: Tensor) -> Grads:
        return unbroadcast(dy, x)


@op("s0: T, s1: T -> r0: T", T=INDEX_32)
class BroadcastArgs:
    """The shape to which two shapes broadcast."""

    @staticmethod
    def shape(s0: Static, s1: Static, *, T: DType) -> Static:
        dims = shapes.broadcast(operands.vector(s0, "s0"), operands.vector(s1, "s1"))
        return Static(T, (None,)) if dims is None else Static.of_entries(T, (len(dims),), dims)

    @staticmethod
    def kernel(T: DType) -> Kernel:
        return lambda s0, s1: np.array(
            shapes.broadcast(operands.vector(s0, "s0"), operands.vector(s1, "s1")), T.numpy
        )


def _broadcast_axes(s0: Any, s1: Any, dtype: Any) -> tuple[Array, ...]:
    given = operands.vector(s0, "s0"), operands.vector(s1, "s1")
    rank = len(shapes.broadcast(*given) or ())
    if given[0] == given[1]:
        return (np.zeros(0, dtype),) * 2
    aligned = [(1,) * (rank - len(dims)) + dims for dims in given]
    return tuple(np.array([axis for axis, n in enumerate(dims) if n == 1], dtype) for dims in aligned)


@op("s0: T, s1: T -> r0: T, r1: T", T=INDEX_32)
class BroadcastGradientArgs:
    """The axes over which each operand's gradient is summed: those of length 1, unless the shapes match."""

    @staticmethod
    def shape(s0: Static, s1: Static) -> Sequence[shapes.Shape | Static]:
        if s0.is_settled and s1.is_settled:
            return [Static.of(axes) for axes in _broadcast_axes(s0, s1, s0.dtype.numpy)]
        operands.vector(s0, "s0")
        operands.vector(s1, "s1")
        return (None,), (None,)

    @staticmethod
    def kernel() -> Kernel:
        return lambda s0, s1: _broadcast_axes(s0, s1, s0.dtype)


_PLAIN_BYTES = NUMBERS | Types(*(dtype for dtype in dtypes.ALL if dtype.is_quantized))


@op("input: T -> output: type", T=_PLAIN_BYTES, type=_PLAIN_BYTES)
class Bitcast:
    """The same bytes as another type. A change of width adds or consumes a last axis."""

    @staticmethod
    def shape(x: Array | Static, *, T: DType, type: DType) -> shapes.Shape:
        shape, source, target = x.shape, T, type
        if shape is None or source.size == target.size:
            return shape
        if source.size > target.size:
            return (*shape, source.size // target.size)
        parts = target.size // source.size
        if not shapes.compatible(shape[-1:], (parts,)):
            raise InvalidArgumentError(
                f"one {target} takes the bytes of {parts} {source} values, "
                f"so the last axis of {show(shape)} must have length {parts}"
            )
        return shape[:-1]

    @staticmethod
    def kernel(T: DType, type: DType) -> Kernel:
        if T.size == type.size:
            return lambda x: x.view(type.numpy)

        def bitcast(x: Array) -> Array:
            shape = Bitcast.shape(x, T=T, type=type)
            return x.ravel().view(type.numpy).reshape(shape)

        return bitcast
