"""However long a sum is, and however its terms lie in memory, it agrees with one in double precision.

The terms have one sign and few distinct values, so that rounding errors add up rather than cancel.
"""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tailrace.ops.common.summation import total
from tests.support.cases import array, f32, i32, i64
from tests.support.graphs import run_natively

LENGTH = 300_007
# Adding one term after another is off by 1e-3 in float32. A half may differ by its last rounding.
BOUNDS = {"float32": 2e-5, "complex64": 2e-5, "float16": 1e-3, "bfloat16": 8e-3}


def terms(rng, shape, dtype="float32"):
    """Small enough for their sum to fit in float16."""
    values = rng.choice([0.1, 0.1001], shape)
    return array(values * (1 + 0.7j) if dtype == "complex64" else values, dtype)


def wide(x):
    return np.asarray(x).astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def assert_accurate(got, want, dtype="float32"):
    got = np.asarray(got)
    assert (got.dtype.name, got.shape) == (dtype, want.shape)
    np.testing.assert_allclose(wide(got), want, rtol=BOUNDS[dtype])


def laid_out(rng, shape, dtype):
    """With the axes in any order in memory, and some of them reversed, strided or broadcast."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, 1, -1, 2, 0], len(shape))
    stored = terms(rng, [shape[axis] * abs(steps[axis]) or 1 for axis in order], dtype)
    x = stored.transpose(order.argsort())[tuple(slice(None, None, step or 1) for step in steps)]
    return np.broadcast_to(x, shape)


def random_problem(seed, dtype):
    rng = np.random.default_rng(seed)
    summed = rng.dirichlet([0.5] * rng.integers(1, 4))
    lengths = [*(LENGTH // 3) ** summed, *rng.choice([1, 2, 3], rng.integers(3))]
    places = rng.permutation(len(lengths))
    shape = [round(lengths[place]) for place in places]
    return laid_out(rng, shape, dtype), tuple(np.flatnonzero(places < len(summed)).tolist())


@pytest.mark.parametrize("dtype", BOUNDS)
def test_reductions_along_any_axes_of_any_layout(dtype):
    for seed in range(40 if dtype == "float32" else 6):
        (x, axes), keep = random_problem(seed, dtype), bool(seed % 2)
        exact, options = wide(x), {"axis": axes, "keepdims": keep}
        for op, want in [
            ("Sum", exact.sum(**options)),
            ("Mean", exact.mean(**options)),
            ("EuclideanNorm", np.sqrt((abs(exact) ** 2).sum(**options))),
        ]:
            assert_accurate(getattr(raw, op)(x, i32(axes), keep_dims=keep), want, dtype)


def test_each_term_is_added_once_and_to_its_own_sum():
    """Whole numbers sum exactly, so that one term out of place shows."""
    rng = np.random.default_rng(0)
    for _ in range(150):
        lengths = [rng.integers(250, 3000), *rng.choice([0, 1, 2, 3, 5, 70], rng.integers(3))]
        stored = rng.integers(-9, 9, rng.permutation(lengths) if np.prod(lengths) < 1e6 else lengths[:2])
        x = stored.astype(np.float32).transpose(rng.permutation(stored.ndim))[:: rng.choice([1, 1, -1, 2])]
        axes = tuple(np.flatnonzero(rng.random(x.ndim) < 0.7).tolist())
        np.testing.assert_array_equal(total(x, axes), x.sum(axes), strict=True)


def _batch_norm(x, layout):
    images = x[:, None, None] if layout == "NHWC" else x[:, :, None, None]
    ones = np.ones(x.shape[1], np.float32)
    mean = raw.FusedBatchNormV3(images, ones, ones, ones, ones, data_format=layout)[1]
    gradients = raw.FusedBatchNormGradV3(
        images, images, ones, 0 * ones, ones, ones, epsilon=0.0, data_format=layout
    )
    return mean, *gradients[1:3]


def _broadcast_gradient(x):
    with tr.GradientTape() as tape:
        tape.watch(bias := tr.zeros(x.shape[1]))
        y = x + bias
    return tape.gradient(y, bias, tr.constant(x))


def _depthwise_gradient(x):
    images = np.tile(x, 5)[:, None, None]
    sizes = i32([1, 1, images.shape[-1], 1])
    found = raw.DepthwiseConv2dNativeBackpropFilter(images, sizes, images, strides=[1] * 4, padding="VALID")
    return found[0, 0, : x.shape[1], 0]


def _pooled(x, width):
    windows = {"ksize": [1, width, 1, 1], "strides": [1] * 4, "padding": "VALID"}
    return raw.AvgPool(x[None, :, None], **windows)[0, 0, 0]


def _sparse_row(x):
    """The first column of x as a sparse matrix of one row."""
    return np.stack([np.zeros(len(x), np.int64), np.arange(len(x))], 1), x[:, 0], i64([1, len(x)])


def sums(x):
    return x.sum(0)


def means(x):
    return x.mean(0)


def squares(x):
    return (x * x).sum(0)


def log_totals(x):
    return np.log(np.exp(x).sum(0))


ROWS, ZEROS = np.arange(LENGTH, dtype=np.int32), np.zeros(LENGTH, np.int32)
# Each sums down the columns of a matrix: in tailrace, and then in NumPy.
SUMS = {
    "bias_gradient": (raw.BiasAddGrad, sums),
    "bias_gradient_channels_first": (lambda x: raw.BiasAddGrad(x[..., None], data_format="NCHW"), sums),
    "broadcast_gradient": (_broadcast_gradient, sums),
    "batch_mean": (lambda x: _batch_norm(x, "NHWC")[0], means),
    "scale_gradient": (lambda x: _batch_norm(x, "NCHW")[1], squares),
    "offset_gradient": (lambda x: _batch_norm(x, "NHWC")[2], sums),
    "depthwise_gradient": (_depthwise_gradient, squares),
    "moments": (lambda x: tr.nn.moments(x, [0])[0], means),
    "softmax": (lambda x: tr.nn.softmax(x, axis=0)[0], lambda x: np.exp(x[0] - log_totals(x))),
    "log_softmax": (lambda x: tr.nn.log_softmax(x, axis=0)[0], lambda x: x[0] - log_totals(x)),
    "log_sum_exp": (lambda x: tr.reduce_logsumexp(x, 0), log_totals),
    "cross_entropy": (
        lambda x: raw.SoftmaxCrossEntropyWithLogits(x.T, x.T)[0],
        lambda x: (x * (log_totals(x) - x)).sum(0),
    ),
    "global_pool": (lambda x: _pooled(x, len(x)), means),
    "wide_pool": (lambda x: _pooled(x, len(x) - 1), lambda x: means(x[:-1])),
    "contrast": (lambda x: raw.AdjustContrastv2(x[:, None], f32(0))[0, 0], means),
    "l2_loss": (lambda x: raw.L2Loss(x[::-1].T), lambda x: squares(x).sum() / 2),
    "segment_sum": (lambda x: raw.SegmentSum(x, ZEROS)[0], sums),
    "segment_mean": (lambda x: raw.SegmentMean(x, ZEROS)[0], means),
    "unsorted_segment_sum": (lambda x: raw.UnsortedSegmentSum(x, ZEROS, i32(2))[0], sums),
    "one_of_many_segments": (
        lambda x: raw.UnsortedSegmentSum(x[:9000], ZEROS[:9000], i32(LENGTH))[0],
        lambda x: sums(x[:9000]),
    ),
    "sparse_segment_mean": (lambda x: raw.SparseSegmentMean(x, ROWS, ZEROS)[0], means),
    "sparse_product": (lambda x: raw.SparseTensorDenseMatMul(*_sparse_row(x), x)[0], lambda x: x[:, 0] @ x),
    "sparse_sum": (lambda x: raw.SparseReduceSum(*_sparse_row(x), i32([1])), lambda x: sums(x)[:1]),
    "weighted_count": (lambda x: raw.Bincount(ZEROS, i32(1), x[:, 0]), lambda x: sums(x)[:1]),
    "einsum_of_one": (lambda x: tr.einsum("ij->j", x), sums),
    "einsum_of_two": (lambda x: tr.einsum("ij,ij->j", x, x), squares),
    "vector_by_matrix": (lambda x: raw.MatMul(x[:, :1], x, transpose_a=True)[0], lambda x: x[:, 0] @ x),
    "matrix_by_matrix": (lambda x: raw.MatMul(x, x, transpose_a=True), lambda x: x.T @ x),
}


@pytest.mark.parametrize("width", [2, 5])
@pytest.mark.parametrize("name", SUMS)
def test_sums_inside_other_ops(name, width, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")
    x, (ours, exact) = terms(np.random.default_rng(width), (LENGTH, width)), SUMS[name]
    assert_accurate(ours(x), exact(wide(x)))


@pytest.mark.parametrize("name", ["bias_gradient", "unsorted_segment_sum", "einsum_of_two"])
def test_compiled_sums_are_as_accurate(name):
    x, (ours, exact) = terms(np.random.default_rng(0), (LENGTH, 5)), SUMS[name]
    (found,), _ = run_natively(ours, x)
    assert_accurate(found, exact(wide(x)))
