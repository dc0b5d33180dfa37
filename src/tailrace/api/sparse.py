"""`tr.sparse`. A sparse tensor is its indices, its values and its dense shape."""

from typing import Any

from tailrace.api.arrays.creation import zeros
from tailrace.api.arrays.selection import gather
from tailrace.api.debugging import assert_equal, assert_less_equal
from tailrace.api.math.counting import counted
from tailrace.api.values.composite import SparseTensor
from tailrace.api.wrapping import as_index, as_tensor, moved_axis, named_outputs, rank_of
from tailrace.core import dtypes, nest
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Tensor

__all__ = [
    *("SparseTensor", "add", "concat", "expand_dims", "eye", "fill_empty_rows", "from_dense", "map_values"),
    *("maximum", "minimum", "reduce_max", "reduce_sum", "reorder", "reset_shape", "reshape", "retain"),
    *("segment_mean", "segment_sqrt_n", "segment_sum", "slice", "softmax", "sparse_dense_matmul", "split"),
    *("to_dense", "to_indicator", "transpose", "bincount", "cross", "cross_hashed", "mask", "sampled_addmm"),
]

DEFAULT_HASH_KEY = 0xDECAFCAFFE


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
    indices, values = raw.SparseReorder(*parts, name=name)
    return SparseTensor(indices, values, parts[2])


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


def eye(
    num_rows: Any, num_columns: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> SparseTensor:
    sizes = raw.Pack([_wide(num_rows), _wide(num_rows if num_columns is None else num_columns)])
    diagonal = raw.Range(0, raw.Min(sizes, 0), 1)
    return SparseTensor(raw.Pack([diagonal] * 2, axis=1), raw.Cast(raw.OnesLike(diagonal), DstT=dtype), sizes)


def map_values(op: Any, *args: Any, **kwargs: Any) -> SparseTensor:
    """Apply `op` with each sparse argument replaced by its values. They must all have the same indices."""
    leaves, structure = nest.flatten((args, kwargs), expand_composites=False)
    if not (found := [x for x in leaves if isinstance(x, SparseTensor)]):
        raise invalid("map_values needs a sparse argument")
    for other in found[1:]:
        assert_equal(found[0].indices, other.indices, "the sparse arguments differ in their indices")
    args, kwargs = structure.fill(x.values if isinstance(x, SparseTensor) else x for x in leaves)
    return found[0].with_values(op(*args, **kwargs))


def expand_dims(sp_input: Any, axis: Any = None, name: str | None = None) -> SparseTensor:
    indices, values, sizes = _parts(sp_input)
    at = (-1 if axis is None else axis) % (raw.Size(sizes) + 1)
    indices = raw.ConcatV2([raw.Pad(indices[:, :at], [[0, 0], [0, 1]]), indices[:, at:]], 1, name=name)
    return SparseTensor(indices, values, raw.ConcatV2([sizes[:at], [1], sizes[at:]], 0))


def split(
    sp_input: Any = None, num_split: Any = None, axis: Any = None, name: str | None = None
) -> list[SparseTensor]:
    if num_split is None or axis is None:
        raise invalid("split needs num_split and axis")
    parts = named_outputs("SparseSplit", _wide(axis), *_parts(sp_input), num_split=num_split, name=name)
    return list(map(SparseTensor, *parts))


def _extreme(op_name: str) -> Any:
    def extreme(sp_a: Any, sp_b: Any, name: str | None = None) -> SparseTensor:
        indices, values = getattr(raw, op_name)(*_parts(sp_a), *_parts(sp_b), name=name)
        return SparseTensor(indices, values, sp_a.dense_shape)

    return extreme


maximum, minimum = map(_extreme, ("SparseSparseMaximum", "SparseSparseMinimum"))


def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """With a larger shape, or by default the smallest that holds the values."""
    indices, values, sizes = _parts(sp_input)
    if new_shape is None:
        return SparseTensor(indices, values, raw.Maximum(raw.Max(indices, 0), -1) + 1)
    sizes.shape.assert_is_compatible_with((larger := _wide(new_shape)).shape)
    assert_less_equal(sizes, larger, "the new shape must be no smaller than the old")
    return SparseTensor(indices, values, larger)


def to_indicator(sp_input: Any, vocab_size: Any, name: str | None = None) -> Tensor:
    """Along a last axis of this length, whether that id is among the row's values."""
    indices, ids, sizes = _parts(sp_input)
    marks = raw.ConcatV2([indices[:, :-1], _wide(ids)[:, None]], 1)
    sizes = raw.ConcatV2([sizes[:-1], _wide(vocab_size)[None]], 0)
    return raw.SparseToDense(marks, sizes, True, False, validate_indices=False, name=name)


def _segments(op_name: str) -> Any:
    def combine(
        data: Any,
        indices: Any,
        segment_ids: Any,
        num_segments: Any = None,
        name: str | None = None,
        sparse_gradient: bool = False,
    ) -> Tensor:
        """Combine the rows of the data that `indices` picks, by sorted segments."""
        count = [] if num_segments is None else [num_segments]
        op = getattr(raw, f"{op_name}WithNumSegments" if count else op_name)
        return op(data, indices, segment_ids, *count, sparse_gradient=sparse_gradient, name=name)

    return combine


segment_sum, segment_mean, segment_sqrt_n = (_segments(f"SparseSegment{x}") for x in ("Sum", "Mean", "SqrtN"))


def bincount(
    values: Any,
    weights: Any = None,
    axis: int | None = 0,
    minlength: int | None = None,
    maxlength: int | None = None,
    binary_output: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """How often each number occurs: in all the values, or with axis -1 in each row."""
    kind, parts, terms = counted(values, weights, axis, binary_output)
    op = getattr(raw, f"{kind}CountSparseOutput")
    terms = convert_to_tensor([], parts["values"].dtype) if terms is None else terms
    limits = {"minlength": minlength, "maxlength": maxlength}
    return SparseTensor(*op(*parts.values(), terms, **limits, binary_output=binary_output, name=name))


def feature_values(values: Any) -> Tensor:
    """Strings, or numbers as int64."""
    return x if (x := as_tensor(values)).dtype is dtypes.string else converted(x, dtypes.int64)


def _columns(inputs: Any) -> tuple[list[Tensor], ...]:
    if not isinstance(inputs, list | tuple) or not all(isinstance(x, SparseTensor | Tensor) for x in inputs):
        raise invalid("inputs must be a list of sparse and dense tensors", also=TypeError)
    sparse = [x for x in inputs if isinstance(x, SparseTensor)]
    return (
        [x.indices for x in sparse],
        [feature_values(x.values) for x in sparse],
        [x.dense_shape for x in sparse],
        [feature_values(x) for x in inputs if isinstance(x, Tensor)],
    )


def cross(inputs: Any, name: str | None = None, separator: Any = None) -> SparseTensor:
    """In each row, every way to take one value from each input, sparse ones first, joined by "_X_"."""
    return SparseTensor(
        *raw.SparseCrossV2(*_columns(inputs), "_X_" if separator is None else separator, name=name)
    )


def cross_hashed(
    inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: str | None = None
) -> SparseTensor:
    hashing = {"hashed_output": True, "num_buckets": num_buckets, "hash_key": hash_key or DEFAULT_HASH_KEY}
    types = {"out_type": dtypes.int64, "internal_type": dtypes.int64}
    return SparseTensor(*raw.SparseCross(*_columns(inputs), **hashing, **types, name=name))


def mask(a: IndexedSlices, mask_indices: Any, name: str | None = None) -> IndexedSlices:
    """Without the slices at these indices."""
    indices, kept = raw.ListDiff(a.indices, mask_indices)
    return IndexedSlices(raw.GatherV2(a.values, kept, 0, name=name), indices, a.dense_shape)


def sampled_addmm(
    indices: Any,
    values: Any,
    dense_shape: Any,
    mat1: Any,
    mat2: Any,
    beta: Any = 1.0,
    alpha: Any = 1.0,
    output_type: Any = dtypes.float32,
) -> tuple[Tensor, Tensor, Tensor]:
    """The parts of `alpha * mat1 @ mat2 + beta * sparse`, computed only where the sparse one has values."""
    indices, dense_shape = as_tensor(indices), convert_to_tensor(dense_shape, dtypes.int32)
    values, a, b = (converted(as_tensor(x), dtypes.as_dtype(output_type)) for x in (values, mat1, mat2))
    product_shape = [raw.Shape(a)[-2], raw.Shape(b)[-1]]
    assert_equal(dense_shape, product_shape, "dense_shape must be the shape of the product")
    batch = rank_of(a, "sampled_addmm") - 2
    rows = gather(a, indices[..., 0], batch_dims=batch)
    columns = gather(moved_axis(b, -1, -2), indices[..., 1], batch_dims=batch)
    return indices, alpha * raw.Sum(rows * columns, -1) + beta * values, dense_shape


def edit_distance(
    hypothesis: Any, truth: Any, normalize: bool = True, name: str | None = "edit_distance"
) -> Tensor:
    """Between the sequences along the last axis. `normalize` divides by the true length."""
    return raw.EditDistance(*_parts(hypothesis), *_parts(truth), normalize=normalize, name=name)


name_functions(__name__)
