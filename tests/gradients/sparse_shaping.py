from tests.support.cases import case, f32, i64, noise
from tests.support.gradient_cases import row

SHAPE = i64([3, 4])
A = i64([[0, 1], [0, 3], [2, 0], [2, 1]]), noise(4), SHAPE


CASES = {
    "to_dense": case("SparseToDense", A[0], SHAPE, A[1], f32(2)),
    "reorder": case("SparseReorder", A[0][[2, 0, 3, 1]], *A[1:]),
    "slice": case("SparseSlice", *A, i64([0, 1]), i64([3, 2])),
    "concat_gives_none": case("SparseConcat", [A[0]] * 2, [A[1]] * 2, [SHAPE] * 2, concat_dim=0),
    "fill_rows": case("SparseFillEmptyRows", *A, f32(2)),
    "fill_ragged_rows": case("RaggedFillEmptyRows", i64([3, 0, 0]), noise(3), i64(4), f32(2)),
    # TensorFlow cannot differentiate these.
    "unfill": row(case("SparseFillEmptyRowsGrad", i64([3, 0]), noise(4)), tensorflow=0),
    "unfill_ragged": row(case("RaggedFillEmptyRowsGrad", i64([1]), noise(3)), tensorflow=0),
}
