from tests.support.cases import case, f32, i32, i64, noise
from tests.support.gradient_cases import complex_noise, row

SHAPE = i64([3, 4])
A = i64([[0, 1], [0, 3], [2, 0], [2, 1]]), noise(4), SHAPE
B = i64([[0, 3], [1, 1]]), noise(2), SHAPE


def product(adjoint_a, adjoint_b):
    b = complex_noise(3 if adjoint_a else 4, 2)
    inputs = A[0], complex_noise(4), SHAPE, b.T if adjoint_b else b
    return case("SparseTensorDenseMatMul", *inputs, adjoint_a=adjoint_a, adjoint_b=adjoint_b)


CASES = {
    # As in TensorFlow, SparseAddGrad ends the chain.
    "add": row(case("SparseAdd", *A, *B, f32(0)), numerical=1),
    "add_dense": case("SparseTensorDenseAdd", *A, noise(3, 4)),
    "multiply_broadcasts": case("SparseDenseCwiseMul", *A, noise(4, seed=1)),
    "divide_broadcasts": case("SparseDenseCwiseDiv", *A, f32([[2], [-1], [3]])),
    "softmax": case("SparseSoftmax", *A),
    "sum_last": case("SparseReduceSum", *A, i32([-1])),
    "sum_all_kept": case("SparseReduceSum", *A, i32([0, 1]), keep_dims=True),
    "product": case("SparseTensorDenseMatMul", *A, noise(4, 2)),
    **{f"product_adjoint_{a}_{b}": product(a, b) for a in (False, True) for b in (False, True)},
    "mostly_zeros": case("SparseMatMul", noise(3, 2), noise(3, 4), transpose_a=True, a_is_sparse=True),
}
