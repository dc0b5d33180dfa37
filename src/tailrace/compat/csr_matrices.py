"""Sparse matrices, or batches of them, as Keras uses them to multiply two sparse tensors.

TensorFlow keeps such a matrix in a variant tensor. Here it stays a list of entries, and the product is made
of ordinary ops, so it has a gradient and can be saved.
"""

from typing import Any, NamedTuple

from tailrace.api.arrays.shaping import repeat
from tailrace.api.math.elementwise import conj
from tailrace.api.math.ordering import argsort, searchsorted, sort
from tailrace.api.wrapping import as_tensor
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


class SparseMatrix(NamedTuple):
    indices: Tensor
    values: Tensor
    dense_shape: Tensor


def sparse_tensor_to_csr_sparse_matrix(
    indices: Any, values: Any, dense_shape: Any, name: str | None = None
) -> SparseMatrix:
    indices, dense_shape = (convert_to_tensor(x, dtypes.int64) for x in (indices, dense_shape))
    if dense_shape.dims not in ((2,), (3,)):
        raise invalid(f"a sparse matrix has rank 2 or 3, but its dense_shape has shape {dense_shape.shape}")
    is_inside = raw.All((indices >= 0) & (indices < dense_shape), [0, 1])
    raw.Assert(is_inside, ["a sparse matrix has an entry outside its shape:", dense_shape])
    return SparseMatrix(indices, as_tensor(values), dense_shape)


def csr_sparse_matrix_to_sparse_tensor(
    sparse_matrix: SparseMatrix, type: Any, name: str | None = None
) -> SparseMatrix:
    return sparse_matrix._replace(values=convert_to_tensor(sparse_matrix.values, type))


def _operand(x: SparseMatrix, dtype: Any, transpose: bool, adjoint: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Its indices, values and shape, with a batch axis even if it has none."""
    if transpose and adjoint:
        raise invalid("an operand cannot be both transposed and adjoint")
    missing = [3 - len(x.dense_shape), 0]
    indices, shape = raw.Pad(x.indices, [[0, 0], missing]), raw.PadV2(x.dense_shape, [missing], 1)
    if transpose or adjoint:
        indices, shape = raw.GatherV2(indices, [0, 2, 1], 1), raw.GatherV2(shape, [0, 2, 1], 0)
    values = convert_to_tensor(x.values, dtype)
    return indices, conj(values) if adjoint else values, shape


def _repeated(indices: Tensor, values: Tensor, copies: Tensor) -> tuple[Tensor, Tensor]:
    """The entries of a batch of one matrix, as those of a batch of its copies."""
    batches = repeat(raw.Range(0, copies, 1), raw.Size(values))
    return raw.Tile(indices, [copies, 1]) + batches[:, None] * [1, 0, 0], raw.Tile(values, [copies])


def sparse_matrix_sparse_mat_mul(
    a: SparseMatrix,
    b: SparseMatrix,
    type: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> SparseMatrix:
    """The entries are in row-major order, and one whose terms cancel is kept."""
    rank = max(len(a.dense_shape), len(b.dense_shape))
    a_indices, a_values, a_shape = _operand(a, type, transpose_a, adjoint_a)
    b_indices, b_values, b_shape = _operand(b, type, transpose_b, adjoint_b)
    batch = raw.BroadcastArgs(a_shape[:1], b_shape[:1])[0]
    rows, inner, columns = a_shape[1], a_shape[2], b_shape[2]
    raw.Assert(raw.Equal(inner, b_shape[1]), ["the sparse matrices cannot be multiplied:", a_shape, b_shape])
    a_indices, a_values = _repeated(a_indices, a_values, batch // raw.Maximum(a_shape[0], 1))
    b_indices, b_values = _repeated(b_indices, b_values, batch // raw.Maximum(b_shape[0], 1))

    # Each entry of a meets the entries of one row of b, which are a run once they are sorted.
    b_rows, wanted = b_indices[:, 0] * inner + b_indices[:, 1], a_indices[:, 0] * inner + a_indices[:, 2]
    order = argsort(b_rows)
    starts, ends = (searchsorted(raw.GatherV2(b_rows, order, 0), wanted, side) for side in ("left", "right"))
    of_a = repeat(raw.Range(0, raw.Size(wanted), 1), ends - starts)
    of_b = raw.GatherV2(order, raw.RaggedRange(starts, ends, 1)[1], 0)

    a_rows = a_indices[:, 0] * rows + a_indices[:, 1]
    places = raw.GatherV2(a_rows, of_a, 0) * columns + raw.GatherV2(b_indices[:, 2], of_b, 0)
    filled = sort(raw.Unique(places)[0])
    terms = raw.GatherV2(a_values, of_a, 0) * raw.GatherV2(b_values, of_b, 0)
    values = raw.UnsortedSegmentSum(terms, searchsorted(filled, places), raw.Size(filled), name=name)
    row = filled // columns
    indices = raw.Pack([row // rows, row % rows, filled % columns][-rank:], axis=1)
    return SparseMatrix(indices, values, raw.Pack([batch, rows, columns][-rank:]))
