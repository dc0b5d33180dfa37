"""Sparse tensors as three serialized tensors each."""

from typing import Any

from tailrace.api.values.composite import SparseTensor
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def _parts(x: Any) -> tuple[Tensor, Tensor, Tensor]:
    if not hasattr(x, "dense_shape"):
        raise invalid(f"expected a SparseTensor, but got a {type(x).__name__}", also=TypeError)
    return x.indices, x.values, x.dense_shape


def serialize_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Tensor:
    """A vector of its indices, its values and its shape."""
    return raw.SerializeSparse(*_parts(sp_input), out_type=out_type, name=name)


def serialize_many_sparse(sp_input: Any, out_type: Any = dtypes.string, name: str | None = None) -> Tensor:
    """Such a vector for each index of the first axis."""
    return raw.SerializeManySparse(*_parts(sp_input), out_type=out_type, name=name)


def deserialize_many_sparse(
    serialized_sparse: Any, dtype: Any, rank: int | None = None, name: str | None = None
) -> SparseTensor:
    """Stack the sparse tensors that the rows hold. `rank` is that of the result, for a graph to know."""
    indices, values, shape = raw.DeserializeManySparse(serialized_sparse, dtype=dtype, name=name)
    indices.set_shape([None, rank])
    shape.set_shape([rank])
    return SparseTensor(indices, values, shape)
