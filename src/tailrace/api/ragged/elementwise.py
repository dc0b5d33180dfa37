"""Functions of each element of ragged tensors, which broadcast against each other and against dense ones."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tailrace.api.ragged.arrays import as_operand, expand_dims
from tailrace.api.ragged.partitions import check_same_rows, count_rows, rank, take, with_levels
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_tensor, static_value
from tailrace.core import nest, operators
from tailrace.core.dispatch import raw
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.tensor import Tensor


def map_flat_values(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Apply `op` with each ragged argument replaced by its values. They must all have the same rows."""
    leaves, structure = nest.flatten((args, kwargs), expand_composites=False)
    ragged = [x for x in leaves if isinstance(x, RaggedTensor)]
    if not ragged:
        return op(*args, **kwargs)
    for other in ragged[1:]:
        if other.ragged_rank != ragged[0].ragged_rank:
            raise invalid("the ragged arguments differ in their numbers of ragged axes")
        for pair in zip(ragged[0].nested_row_splits, other.nested_row_splits, strict=True):
            check_same_rows(*(RaggedTensor(None, [splits]) for splits in pair))
    args, kwargs = structure.fill(x.flat_values if isinstance(x, RaggedTensor) else x for x in leaves)
    values = op(*args, **kwargs)
    values = values if isinstance(values, RaggedTensor) else as_tensor(values)
    values.shape[:1].assert_is_compatible_with(ragged[0].flat_values.shape[:1])
    return ragged[0].with_flat_values(values)


def broadcast(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply a dense function to the values that line up."""
    if not any(isinstance(x, RaggedTensor) for x in operands):
        return function(*operands)
    dtype = [x for x in operands if isinstance(x, RaggedTensor)][-1].dtype
    parts = [as_operand(x, dtype) if isinstance(x, list | tuple) else x for x in operands]
    most = max(map(rank, parts))
    # A dense operand of lower rank lines up with the values as it is.
    rows = {
        k: _with_rank(as_operand(x, dtype), most)
        for k, x in enumerate(parts)
        if isinstance(x, RaggedTensor) or rank(x) >= most - 1
    }
    if len({id(x.row_splits) for x in rows.values()}) > 1:
        count = reduce(raw.BroadcastArgs, (count_rows(x)[None] for x in rows.values()))[0]
        rows = {k: _with_count(x, count) for k, x in rows.items()}
    model = min(rows.values(), key=lambda x: (x.widths[0] == 1, x.widths[0] is not None))
    for k, x in rows.items():
        if x.widths[0] == 1 != model.widths[0]:
            parts[k] = take(x.values, model.value_rowids())
        else:
            check_same_rows(model, x)
            parts[k] = x.values
    return model.with_values(broadcast(function, *parts))


def paired_values(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Dense tensors that broadcast against each other as these do."""
    found: list[tuple[Tensor, Tensor]] = []
    broadcast(lambda a, b: found.append(operators.operands(a, b)), x, y)
    return found[0]


def _with_rank(x: Any, wanted: int) -> RaggedTensor:
    for _ in range(wanted - rank(x)):
        x = expand_dims(x, 0)
    return with_levels(x, 1)


def _with_count(x: RaggedTensor, count: Tensor) -> RaggedTensor:
    if (rows := x.shape.length(0)) is not None and rows == static_value(count):
        return x
    return take(x, raw.Minimum(raw.Range(0, count, 1), count_rows(x) - 1))


def apply_operator(name: str, operands: Sequence[Any]) -> Any:
    if name not in ("__eq__", "__ne__"):
        return broadcast(getattr(Tensor, name), *operands)
    if operands[1] is None:
        return name == "__ne__"
    try:
        return broadcast(getattr(Tensor, name), *operands)
    except InvalidArgumentError:  # Tensors whose shapes do not fit each other are simply unequal.
        return name == "__ne__"
