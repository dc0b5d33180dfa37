"""A tensor's shape, and its elements in another arrangement."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import (
    as_index,
    as_shape,
    as_tensor,
    as_value_error,
    axis_of,
    check_choice,
    from_op,
    lengths_of,
    or_ragged,
    reshaped,
    static_value,
)
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, Tensor, stands_for_tensor

bitcast = from_op("Bitcast", "input", "type")
guarantee_const = from_op("GuaranteeConst", "input")
identity_n = from_op("IdentityN", "input")
roll = from_op("Roll", "input, shift, axis")
shape_n = from_op("ShapeN", "input", "out_type=int32")
space_to_batch = from_op("SpaceToBatchND", "input, block_shape, paddings")
batch_to_space = from_op("BatchToSpaceND", "input, block_shape, crops")
fingerprint = from_op("Fingerprint", "data, method='farmhash64'", doc="Eight bytes for each row.")


def shape(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The shape as a tensor, which in a graph also has the lengths that `x.shape` lacks."""
    dtype = dtypes.int32 if out_type is None else dtypes.as_dtype(out_type)
    if (dense_shape := getattr(input, "dense_shape", None)) is not None:
        return converted(as_tensor(dense_shape), dtype)
    return raw.Shape(input, out_type=dtype, name=name)


def size(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    if isinstance(input, RaggedTensor):
        return size(input.flat_values, out_type, name)
    if hasattr(input, "dense_shape"):
        return raw.Prod(shape(input, out_type), 0, name=name)
    return raw.Size(input, out_type=out_type, name=name)


def rank(input: Any, name: str | None = None) -> Tensor:
    if isinstance(input, RaggedTensor):
        return raw.Rank(input.flat_values, name=name) + input.ragged_rank
    return raw.Size(shape(input), name=name) if hasattr(input, "dense_shape") else raw.Rank(input, name=name)


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    return raw.BroadcastArgs(as_index(shape_x), as_index(shape_y))


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    with as_value_error("broadcast_static_shape"):
        return TensorShape(shapes.broadcast(TensorShape(shape_x).lengths, TensorShape(shape_y).lengths))


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """The tensor, checked when the graph runs, and known to have this shape while it is built."""
    return raw.EnsureShape(x, shape=TensorShape(shape), name=name)


def identity(input: Any, name: str | None = None) -> Any:
    if isinstance(input, nest.Composite):
        return nest.map_leaves(lambda x: None if x is None else raw.Identity(x, name=name), input)
    return raw.Identity(input, name=name)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """One length may be -1, for whatever is left."""
    return raw.Reshape(tensor, as_shape(shape), name=name)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return raw.BroadcastTo(input, as_index(shape), name=name)


@or_ragged
def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    return raw.ExpandDims(input, as_index(axis), name=name)


@or_ragged
def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    axes = () if axis is None else tuple(np.ravel(axis).tolist())
    return raw.Squeeze(input, squeeze_dims=axes, name=name)


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = "transpose") -> Tensor:
    """By default the axes are reversed."""
    a = as_tensor(a)
    if perm is None:
        perm = raw.Range(raw.Rank(a) - 1, -1, -1) if a.ndim is None else range(a.ndim)[::-1]
    op = raw.ConjugateTranspose if conjugate and a.dtype.is_complex else raw.Transpose
    return op(a, as_index(perm), name=name)


@or_ragged
def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    return raw.ReverseV2(tensor, as_index(axis), name=name)


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
) -> Tensor:
    return raw.ReverseSequence(input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis, name=name)


@or_ragged
def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    return raw.Tile(input, as_index(multiples), name=name)


def _holds_tensors(value: Any) -> bool:
    return any(isinstance(leaf, Operand) for leaf in nest.flatten(value, expand_composites=False)[0])


def _alike(values: Sequence[Any]) -> list[Any]:
    """Plain values take the type of the tensors beside them, or else of the first that is not empty."""
    parts = [as_index(x) if isinstance(x, TensorShape) else x for x in values]
    if all(isinstance(x, Operand) for x in parts):
        return parts
    filled = (x for x in parts if not isinstance(x, list | tuple) or x)
    dtype = as_tensor(
        next(chain(filter(stands_for_tensor, parts), filter(_holds_tensors, parts), filled), [])
    ).dtype
    return [x if isinstance(x, Operand) else convert_to_tensor(x, dtype) for x in parts]


@or_ragged
def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    parts = _alike(values) if isinstance(values, list | tuple) else [values]
    return (
        raw.Identity(parts[0], name=name)
        if len(parts) == 1
        else raw.ConcatV2(parts, as_index(axis), name=name)
    )


@or_ragged
def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    if axis == 0 and not (isinstance(values, list | tuple) and any(isinstance(x, Operand) for x in values)):
        return as_tensor(values)
    parts = _alike(list(values))
    if parts and (inner := parts[0].ndim) is not None:
        axis = axis_of(axis, inner + 1, "stack")
    return raw.Pack(parts, axis=axis, name=name)


def parallel_stack(values: Any, name: str | None = "parallel_stack") -> Tensor:
    return stack(values, 0, name)


def unstack(value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack") -> list[Tensor]:
    x = as_tensor(value)
    if num is None and x.dims is not None:
        num = x.dims[axis_of(axis, len(x.dims), "unstack")]
    if num is None:
        raise invalid(f"the length of axis {axis} is unknown in shape {x.shape}", "give num").at("unstack")
    return raw.Unpack(x, num=num, axis=axis, name=name)


def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str | None = "split"
) -> list[Tensor]:
    """Into a number of equal parts, or into parts of these lengths, of which one may be -1."""
    sizes = as_index(num_or_size_splits)
    if sizes.dims == ():
        if (count := static_value(sizes)) is None:
            raise invalid("the number of parts must be a constant").at("split")
        return raw.Split(as_index(axis), value, num_split=count, name=name)
    if (count := num or shapes.size(sizes.dims)) is None:
        raise invalid("the number of parts is unknown", "give num").at("split")
    return raw.SplitV(value, sizes, as_index(axis), num_split=count, name=name)


def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: str | None = None
) -> Tensor:
    check_choice("mode", mode := mode.upper(), ("CONSTANT", "REFLECT", "SYMMETRIC"))
    if mode != "CONSTANT":
        return raw.MirrorPad(tensor, paddings, mode=mode, name=name)
    if type(constant_values) is int and not constant_values:
        return raw.Pad(tensor, paddings, name=name)
    return raw.PadV2(as_tensor(tensor), paddings, constant_values, name=name)


def repeat(input: Any, repeats: Any, axis: int | None = None, name: str | None = None) -> Tensor:
    """Each slice along the axis so many times. Without an axis, the tensor is flattened first."""
    x, counts = as_tensor(input), converted(as_index(repeats), dtypes.int32)
    if axis is None or x.dims == ():
        x, axis = reshaped(x, [-1]), axis or 0
    if (counts.ndim or 0) > 1:
        raise invalid(f"repeats must be a scalar or a vector, but has shape {counts.shape}").at("repeat")
    sizes = lengths_of(x, "repeat")
    axis = axis_of(axis, len(sizes), "repeat")
    known = counts.static.value
    if known is not None and (known < 0).any():
        raise invalid(f"repeats must not be negative, but has {known.min()}").at("repeat")
    if shapes.size(counts.dims) == 1:
        count = reshaped(counts, []) if known is None else known.item()
        copies = raw.Tile(
            raw.ExpandDims(x, axis + 1), [1] * (axis + 1) + [count] + [1] * len(sizes[axis + 1 :])
        )
        return reshape(copies, [*sizes[:axis], sizes[axis] * count, *sizes[axis + 1 :]], name)
    with as_value_error("repeat"):
        counts = raw.BroadcastTo(counts, as_index(sizes[axis : axis + 1]))
    if known is not None and isinstance(sizes[axis], int):
        return raw.GatherV2(x, np.repeat(np.arange(sizes[axis]), known), axis, name=name)
    raw.Assert(raw.All(counts >= 0, 0), ["repeats must not be negative:", counts])
    ends, positions = raw.Cumsum(counts, 0), raw.Range(0, raw.Sum(counts, 0), 1)
    return raw.GatherV2(x, raw.UpperBound(ends[None], positions[None])[0], axis, name=name)


def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The paddings that make each length a multiple of its block's, and the crops that undo them."""
    sizes, block = (converted(as_index(x), dtypes.int32) for x in (input_shape, block_shape))
    nothing = raw.ZerosLike(sizes)
    before, after = (nothing, nothing) if base_paddings is None else unstack(base_paddings, 2, 1)
    extra = -(sizes + before + after) % block
    return stack([before, after + extra], 1, name), stack([nothing, extra], 1)


name_functions(__name__)
