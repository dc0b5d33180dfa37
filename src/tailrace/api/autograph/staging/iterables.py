"""The things over which a `for` becomes a loop of the graph."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tailrace.api.autograph.staging.values import is_staged
from tailrace.api.control.tensor_array import TensorArray
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import length_of
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import SymbolicTensor


@dataclass(frozen=True)
class Counted:
    """Has an item for each number of a range."""

    limit: Any
    item: Callable[[Tensor], Any]
    start: Any = 0
    step: Any = 1

    def includes(self, number: Tensor) -> Tensor:
        if isinstance(self.step, int):
            return number < self.limit if self.step > 0 else number > self.limit
        return raw.SelectV2(self.step > 0, number < self.limit, (self.step < 0) & (number > self.limit))

    def __iter__(self) -> Iterator[Any]:
        raise invalid("only a `for` statement can go over tensors of unknown length", also=TypeError)


def has_rows(value: Any) -> bool:
    return is_staged(value) or (isinstance(value, RaggedTensor) and current().graph is not None)


def rows_of(value: Any) -> Counted:
    if isinstance(value, RaggedTensor):
        return Counted(length_of(value.row_splits, 0) - 1, value.__getitem__)
    x = convert_to_tensor(value)
    if x.dims == ():
        raise invalid("a scalar tensor cannot be iterated over", "use range(n)").also(TypeError)
    # The gradient of a list has one row for each turn, where that of a slice would have them all.
    return Counted(length_of(x, 0), TensorArray(x.dtype, 0).unstack(x).read)


def counted(value: Any) -> Counted | None:
    """The numbers of an integer `range` are counted, and never stored."""
    if isinstance(value, SymbolicTensor) and value.output.node.op_name == "Range" and value.dtype.is_integer:
        start, limit, step = value.op.inputs
        return Counted(limit, lambda number: number, start, step.static.integer() or step)
    return value if isinstance(value, Counted) else rows_of(value) if has_rows(value) else None


def is_stream(value: Any) -> bool:
    """A dataset or its iterator, distributed or not: `iter` gives something with `get_next_as_optional`."""
    kind = type(value)
    return hasattr(kind, "element_spec") and hasattr(kind, "__iter__") and current().graph is not None
