"""Ragged tensors joined, rearranged and selected from. Each function also takes the dense values inside."""

from collections.abc import Sequence
from typing import Any

from tailrace.api.arrays import selection, shaping
from tailrace.api.debugging import assert_equal
from tailrace.api.ragged.creation import constant
from tailrace.api.ragged.partitions import (
    as_ragged_or_tensor,
    check_same_rows,
    count_rows,
    from_uniform_row_length,
    positions_in_rows,
    rank,
    splits_of,
    take,
    wide,
    with_levels,
)
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_tensor, axis_of, static_value
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.tensor import Operand


def as_operand(value: Any, dtype: Any = None) -> Any:
    """Nested lists become a ragged tensor only if they are no dense one."""
    if isinstance(value, RaggedTensor):
        return value
    try:
        return convert_to_tensor(value, dtype_hint=dtype)
    except InvalidArgumentError:
        return constant(value, dtype)


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Any:
    if not isinstance(x := input, RaggedTensor):
        return raw.ExpandDims(x, axis, name=name)
    axis = axis_of(axis, rank(x) + 1, "expand_dims")
    if axis > 1:
        return x.with_values(expand_dims(x.values, axis - 1, name))
    width, count = (1, count_rows(x)) if axis else (count_rows(x), 1)
    return from_uniform_row_length(x, width, count, validate=False)


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Any:
    if axis is None:
        raise invalid("squeeze needs the axes of a ragged tensor")
    axes = {axis_of(k, rank(input), "squeeze") for k in (axis if isinstance(axis, list | tuple) else [axis])}
    for k in sorted(axes, reverse=True):
        input = _squeezed(input, k)
    return input


def _squeezed(x: Any, axis: int) -> Any:
    if not isinstance(x, RaggedTensor):
        return raw.Squeeze(x, squeeze_dims=[axis])
    if axis > 1:
        return x.with_values(_squeezed(x.values, axis - 1))
    assert_equal(x.row_lengths(axis), 1, "only an axis of length 1 can be squeezed")
    return x.values


def merge_dims(x: Any, outer_axis: int, inner_axis: int) -> Any:
    """These two axes, and those between, as one."""
    outer, inner = (axis_of(axis, rank(x), "merge_dims") for axis in (outer_axis, inner_axis))
    if outer > inner:
        raise invalid(f"outer_axis is {outer_axis}, which comes after inner_axis, {inner_axis}")
    if outer == inner:
        return x
    if not isinstance(x, RaggedTensor):
        sizes = raw.Shape(x)
        merged = raw.Prod(sizes[outer : inner + 1], 0, keep_dims=True)
        return raw.Reshape(x, raw.ConcatV2([sizes[:outer], merged, sizes[inner + 1 :]], 0))
    if outer != 1:
        values = merge_dims(x.values, max(outer - 1, 0), inner - 1)
        return x.with_values(values) if outer else values
    rows = with_levels(x.values, 1)
    joined = RaggedTensor.of_rows(rows.values, raw.GatherV2(rows.row_splits, x.row_splits, 0))
    return merge_dims(joined, 1, inner - 1)


def _alike(values: Sequence[Any]) -> list[Any]:
    if not values:
        raise invalid("there are no tensors to join")
    dtype = next((x.dtype for x in values if isinstance(x, Operand | RaggedTensor)), None)
    parts = [as_operand(x, dtype) for x in values]
    if len(ranks := set(map(rank, parts))) > 1:
        raise invalid(f"the tensors must have one rank, but have the ranks {sorted(ranks)}")
    return parts


def concat(values: Any, axis: Any, name: str | None = None) -> Any:
    parts = _alike(values if isinstance(values, list | tuple) else [values])
    axis = axis_of(axis, rank(parts[0]), "concat")
    if not any(isinstance(x, RaggedTensor) for x in parts):
        return shaping.concat(parts, axis, name)
    parts = [with_levels(x, 1) for x in parts]
    if axis > 1:
        for x in parts[1:]:
            check_same_rows(parts[0], x)
        return parts[0].with_values(concat([x.values for x in parts], axis - 1, name))
    lengths = shaping.concat([wide(x.row_lengths()) for x in parts], 0)
    widths = {x.widths[0] for x in parts}
    width = widths.pop() if len(widths) == 1 and not axis else None
    rows = RaggedTensor.of_rows(concat([x.values for x in parts], 0, name), splits_of(lengths), width)
    if not axis:
        return rows
    count = count_rows(parts[0])
    assert_equal(list(map(count_rows, parts)), count, "the tensors differ in their numbers of rows")
    order = raw.Range(0, count, 1)[:, None] + wide(list(range(len(parts)))) * count
    rows = take(rows, raw.Reshape(order, [-1]))
    return RaggedTensor.of_rows(rows.values, rows.row_splits[:: len(parts)])


def stack(values: Any, axis: int = 0, name: str | None = None) -> Any:
    """Tensors of one rank, but of any lengths."""
    parts = _alike(values if isinstance(values, list | tuple) else [values])
    axis = axis_of(axis, (inner := rank(parts[0])) + 1, "stack")
    if inner <= 1 and axis == inner:  # Nothing can be ragged.
        return raw.Pack(parts, axis=axis, name=name)
    levels = min(max(getattr(x, "ragged_rank", 1) for x in parts), inner - 1)
    parts = [with_levels(expand_dims(with_levels(x, levels), axis), 1) for x in parts]
    return concat(parts, axis, name)


def tile(input: Any, multiples: Any, name: str | None = None) -> Any:
    if not isinstance(x := input, RaggedTensor):
        return raw.Tile(x, multiples, name=name)
    counts = raw.EnsureShape(wide(multiples), shape=(rank(x),))
    values = tile(x.values, raw.ConcatV2([wide([1]), counts[2:]], 0), name)
    copies = take(x.with_values(values), shaping.repeat(raw.Range(0, count_rows(x), 1), counts[1]))
    longer = RaggedTensor.of_rows(copies.values, splits_of(wide(x.row_lengths()) * counts[1]))
    return take(longer, raw.Tile(raw.Range(0, count_rows(x), 1), counts[:1]))


def reverse(tensor: RaggedTensor, axis: Any, name: str | None = None) -> Any:
    if (axes := static_value(axis)) is None:
        raise invalid("the axes of a ragged tensor to reverse must be constants")
    flipped = {axis_of(k, rank(tensor), "reverse") for k in axes}
    return tensor[tuple(slice(None, None, -1 if k in flipped else None) for k in range(rank(tensor)))]


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Any:
    params, indices = params if isinstance(params, Operand) else as_operand(params), as_operand(indices)
    if not isinstance(params, RaggedTensor) and not isinstance(indices, RaggedTensor):
        return selection.gather(params, indices, None, axis, batch_dims, name)
    batch_dims += rank(indices) if batch_dims < 0 else 0
    axis = axis_of(batch_dims if axis is None else axis, rank(params), "gather")
    if axis > batch_dims:
        return _gather_along(with_levels(params, 1), indices, axis, batch_dims)
    if batch_dims:
        return _gather_in_rows(with_levels(as_ragged_or_tensor(params), 1), indices, batch_dims)
    if rank(indices) > 1:
        indices = indices if isinstance(indices, RaggedTensor) else with_levels(indices, rank(indices) - 1)
        found = indices.with_values(gather(params, indices.values, name=name))
        return _all_ragged(found) if isinstance(params, RaggedTensor) else found
    return _all_ragged(take(params, indices)) if rank(indices) else take(params, indices[None]).values


def _all_ragged(x: Any) -> Any:
    """As in TensorFlow, rows that were picked from a ragged tensor are not known to be of one length."""
    return RaggedTensor(x.flat_values, x.nested_row_splits) if isinstance(x, RaggedTensor) else x


def _gather_along(params: RaggedTensor, indices: Any, axis: int, batch_dims: int) -> Any:
    """Along an axis that comes later than the first after the batch's."""
    if batch_dims > 1:
        check_same_rows(params, indices := with_levels(indices, 1))
        indices, batch_dims = indices.values, batch_dims - 1
    elif batch_dims:
        assert_equal(count_rows(params), count_rows(indices), "params and indices differ in their rows")
        indices = take(indices, params.value_rowids())
    elif axis == 1:
        indices = take(expand_dims(indices, 0), raw.Fill([count_rows(params)], 0))
        found = _gather_in_rows(params, indices, 1)
        if params.ragged_rank > 1 or isinstance(indices, RaggedTensor) or not isinstance(found, RaggedTensor):
            return found
        return raw.Reshape(
            found.flat_values, raw.ConcatV2([raw.Shape(indices), raw.Shape(params.values)[1:]], 0)
        )
    return params.with_values(gather(params.values, indices, None, axis - 1, batch_dims))


def _gather_in_rows(params: RaggedTensor, indices: Any, batch_dims: int) -> Any:
    if rank(indices) == 1:
        return _gather_in_rows(params, indices[:, None], batch_dims).values
    indices = with_levels(indices, 1 if batch_dims > 1 else rank(indices) - 1)
    if batch_dims > 1:
        check_same_rows(params, indices)
        return indices.with_values(gather(params.values, indices.values, batch_dims=batch_dims - 1))
    assert_equal(count_rows(params), count_rows(indices), "params and indices differ in their rows")
    rows = merge_dims(indices, 1, -1).value_rowids()
    return indices.with_flat_values(take(params.values, positions_in_rows(params, rows, indices.flat_values)))


def boolean_mask(data: Any, mask: Any, name: str | None = None) -> Any:
    """Unlike the plain function, it keeps the mask's axes, of which the last becomes ragged."""
    data, mask = as_operand(data), as_operand(mask, dtypes.bool_)
    if not 0 < rank(mask) <= rank(data):
        raise invalid(f"a mask of rank {rank(mask)} does not suit data of rank {rank(data)}")
    if rank(mask) == 1:
        assert_equal(count_rows(data), count_rows(mask), "the data and the mask differ in length")
        return _all_ragged(take(data, raw.Where(convert_to_tensor(mask, dtypes.bool_))[:, 0]))
    data, mask = with_levels(data, 1), with_levels(mask, 1)
    check_same_rows(data, mask)
    kept = boolean_mask(data.values, mask.values, name)
    if rank(mask) > 2:
        return data.with_values(kept)
    before = splits_of(converted(as_tensor(mask.values), data.row_splits.dtype))
    return RaggedTensor.of_rows(kept, take(before, data.row_splits))
