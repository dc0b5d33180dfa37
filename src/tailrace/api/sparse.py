"""`tr.sparse`: the basics. A sparse tensor is its indices, its values and its dense shape."""

from typing import Any

from tailrace.api.arrays.creation import zeros
from tailrace.api.composite import SparseTensor
from tailrace.api.wrapping import as_index, as_tensor, converted, invalid
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.tensor import Tensor

__all__ = [
    *(
        "SparseTensor",
        "add",
        "concat",
        "fill_empty_rows",
        "from_dense",
        "reduce_max",
        "reduce_sum",
        "reorder",
    ),
    *("reshape", "retain", "slice", "softmax", "sparse_dense_matmul", "to_dense", "transpose"),
]


def _parts(x: Any) -> tuple[Tensor, ...]:
    if not isinstance(x, SparseTensor):
        raise invalid(f"expected a SparseTensor, not a {type(x).__name__}", also=TypeError)
    return tuple(map(as_tensor, x.__tf_flatten__()[1]))


def _wide(value: Any) -> Tensor:
    return converted(as_index(value), dtypes.int64)


def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    x = as_tensor(tensor)
    indices = raw.Where(raw.NotEqual(x, zeros([], x.dtype)))
    return SparseTensor(indices, raw.GatherNd(x, indices, name=name), raw.Shape(x, out_type=dtypes.int64))


def to_dense(
    sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    indices, values, sizes = _parts(sp_input)
    default = zeros([], values.dtype) if default_value is None else default_value
    return raw.SparseToDense(indices, sizes, values, default, validate_indices=validate_indices, name=name)


def reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    """Into row-major order, which most ops need."""
    parts = _parts(sp_input)
    return SparseTensor._make([*raw.SparseReorder(*parts, name=name), parts[2]])


def reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    indices, values, sizes = _parts(sp_input)
    indices, sizes = raw.SparseReshape(indices, sizes, _wide(shape), name=name)
    return SparseTensor(indices, values, sizes)


def transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> SparseTensor:
    indices, values, sizes = _parts(sp_input)
    perm = raw.Range(raw.Size(sizes) - 1, -1, -1) if perm is None else perm
    return reorder(SparseTensor(raw.GatherV2(indices, perm, 1), values, raw.GatherV2(sizes, perm, 0)), name)


def slice(sp_input: Any, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    return SparseTensor(*raw.SparseSlice(*_parts(sp_input), _wide(start), _wide(size), name=name))


def retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    """Only the values that the mask marks."""
    indices, values, sizes = _parts(sp_input)
    mask = convert_to_tensor(to_retain, dtypes.bool_)
    return SparseTensor(indices[mask], values[mask], sizes)


def concat(
    axis: int, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: str | None = None
) -> SparseTensor:
    indices, values, sizes = zip(*map(_parts, sp_inputs), strict=True)
    if expand_nonconcat_dims:
        rank, widest = raw.Size(sizes[0]), raw.Max(sizes, 0)
        sizes = tuple(raw.SelectV2(raw.Equal(raw.Range(0, rank, 1), axis % rank), x, widest) for x in sizes)
    return SparseTensor(*raw.SparseConcat(indices, values, sizes, concat_dim=axis, name=name))


def fill_empty_rows(
    sp_input: Any, default_value: Any, name: str | None = None
) -> tuple[SparseTensor, Tensor]:
    """With the default at the start of each empty row, and which rows those are."""
    parts = _parts(sp_input)
    indices, values, was_empty, _ = raw.SparseFillEmptyRows(*parts, default_value, name=name)
    return SparseTensor(indices, values, parts[2]), was_empty


def add(a: Any, b: Any, threshold: Any = 0) -> Any:
    """Sparse if both are. Sums smaller than the threshold are then left out."""
    if isinstance(a, SparseTensor) and isinstance(b, SparseTensor):
        parts = _parts(a)
        least = convert_to_tensor(threshold, parts[1].dtype.real_dtype)
        return SparseTensor(*raw.SparseAdd(*parts, *_parts(b), least))
    sparse, dense = (b, a) if isinstance(b, SparseTensor) else (a, b)
    return raw.SparseTensorDenseAdd(*_parts(sparse), dense)


def _reduction(op_name: str) -> Any:
    def reduce(
        sp_input: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        output_is_sparse: bool = False,
        name: str | None = None,
    ) -> Any:
        """Only the values that are there take part."""
        parts = _parts(sp_input)
        axes = raw.Range(0, raw.Size(parts[2]), 1) if axis is None else as_index(axis)
        op = getattr(raw, f"{op_name}Sparse" if output_is_sparse else op_name)
        result = op(*parts, axes, keep_dims=bool(keepdims), name=name)
        return SparseTensor(*result) if output_is_sparse else result

    return reduce


reduce_sum, reduce_max = map(_reduction, ("SparseReduceSum", "SparseReduceMax"))


def softmax(sp_input: Any, name: str | None = None) -> SparseTensor:
    indices, _, sizes = parts = _parts(sp_input)
    return SparseTensor(indices, raw.SparseSoftmax(*parts, name=name), sizes)


def sparse_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """Either may be the sparse one."""
    if not isinstance(b, SparseTensor):
        return raw.SparseTensorDenseMatMul(
            *_parts(sp_a), b, adjoint_a=adjoint_a, adjoint_b=adjoint_b, name=name
        )
    product = raw.SparseTensorDenseMatMul(*_parts(b), sp_a, adjoint_a=not adjoint_b, adjoint_b=not adjoint_a)
    return raw.ConjugateTranspose(product, [1, 0], name=name)
