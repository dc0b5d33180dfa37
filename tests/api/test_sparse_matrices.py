"""The product of two sparse matrices is that of their dense forms."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.compat import csr_matrices


def product(a, b, **flags):
    operands = [csr_matrices.sparse_tensor_to_csr_sparse_matrix(*tr.sparse.from_dense(x)) for x in (a, b)]
    result = csr_matrices.sparse_matrix_sparse_mat_mul(*operands, a.dtype, **flags)
    return tr.sparse.to_dense(
        tr.SparseTensor(*csr_matrices.csr_sparse_matrix_to_sparse_tensor(result, a.dtype))
    )


@pytest.mark.parametrize("run", [product, tr.function(product, autograph=False)], ids=["eager", "traced"])
@pytest.mark.parametrize("batches", [((), ()), ((2,), (2,)), ((1,), (3,)), ((3,), (1,))])
def test_random_products(run, batches):
    rng = np.random.default_rng(0)
    for density in (0, 0.3, 1):
        shapes = [(*batches[0], 3, 4), (*batches[1], 5, 4)]
        a, b = ((rng.normal(size=x) + 1j * rng.normal(size=x)) * (rng.random(x) < density) for x in shapes)
        np.testing.assert_allclose(run(a, b, adjoint_b=True), a @ b.conj().swapaxes(-1, -2), strict=True)


def test_shapes_must_fit():
    with pytest.raises(tr.errors.InvalidArgumentError, match="cannot be multiplied"):
        product(np.ones((2, 3)), np.ones((2, 3)))
