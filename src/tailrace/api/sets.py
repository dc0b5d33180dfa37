"""`tr.sets`: the values along the last axis as a set. Results are sparse and sorted."""

from typing import Any

from tailrace.api.values.sparse_tensor import SparseTensor
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor

__all__ = ["difference", "intersection", "size", "union"]


def _combined(a: Any, b: Any, operation: str, validate_indices: bool) -> SparseTensor:
    if isinstance(a, SparseTensor) and not isinstance(b, SparseTensor):
        a, b, operation = b, a, {"a-b": "b-a", "b-a": "a-b"}.get(operation, operation)
    kinds = ["Sparse" if isinstance(x, SparseTensor) else "Dense" for x in (a, b)]
    inputs = [
        part for x in (a, b) for part in (x.__tf_flatten__()[1] if isinstance(x, SparseTensor) else [x])
    ]
    op = getattr(raw, f"{'To'.join(kinds)}SetOperation")
    return SparseTensor(*op(*inputs, set_operation=operation, validate_indices=validate_indices))


def intersection(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    return _combined(a, b, "intersection", validate_indices)


def union(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    return _combined(a, b, "union", validate_indices)


def difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> SparseTensor:
    return _combined(a, b, "a-b" if aminusb else "b-a", validate_indices)


def size(a: Any, validate_indices: bool = True) -> Tensor:
    if not isinstance(a, SparseTensor):
        raise invalid(f"expected a SparseTensor, not a {type(a).__name__}", also=TypeError)
    return raw.SetSize(a.indices, a.values, a.dense_shape, validate_indices=validate_indices)
