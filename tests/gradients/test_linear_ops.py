"""Gradients of linear programs, against the forward ops alone.

These are the cases that a table row cannot hold: several ops, or inputs for which TensorFlow's own
gradient fails or is wrong.
"""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.support.cases import i32, i64, noise

NESTED = [i64([0, 2, 2, 3]), i64([0, 1, 3, 5])]
BAND = i32([-1, 1])
ENTRIES = i64([[0, 1], [0, 3], [2, 0]])


def repacked(nested, batched, input_rank, change=lambda rows: rows, more_axes=0):
    def program(x):
        rows = change(raw.RaggedTensorToVariant(nested, x, batched_input=batched))
        return raw.RaggedTensorFromVariant(
            rows, input_ragged_rank=input_rank, output_ragged_rank=len(nested) + more_axes, Tvalues=x.dtype
        )[-1]

    return program


def through_optional(x):
    optional = raw.OptionalFromValue([x, i32(1), 2 * x])
    types = [x.dtype, tr.int32, x.dtype]
    first, second = (
        raw.OptionalGetValue(optional, output_types=types, output_shapes=[None] * 3) for _ in "12"
    )
    return first[0] + second[2]


def unfilled(x):
    of_values, of_default = raw.SparseFillEmptyRowsGrad(i64([3, 0]), x)
    return of_values + of_default


def random_gather(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 4, rng.integers(1, 5)).tolist()
    axis = int(rng.integers(len(shape)))
    batch_dims = int(rng.integers(axis + 1))
    indices = rng.integers(shape[axis], size=(*shape[:batch_dims], *rng.integers(0, 3, rng.integers(3))))
    axis -= len(shape) * int(rng.integers(2))
    if batch_dims < indices.ndim and rng.integers(2):
        batch_dims -= indices.ndim
    return lambda x: raw.GatherV2(x, indices, axis, batch_dims=batch_dims), shape


PROGRAMS = {
    "transpose_from_the_end": (lambda x: raw.Transpose(x, [-1, 0, -2]), (2, 3, 2)),
    "concat_int64_axis": (lambda x: raw.ConcatV2([x, x[:, :1]], i64(-1)), (2, 3)),
    "one_part_of_a_split": (lambda x: raw.Split(1, x, num_split=3)[1], (2, 3)),
    "one_part_of_an_unpack": (lambda x: raw.Unpack(x, num=3, axis=1)[2], (2, 3)),
    "one_partition": (lambda x: raw.DynamicPartition(x, [1, 0, 1], num_partitions=2)[1], (3, 2)),
    "fill_from_a_vector": (lambda x: raw.Fill([2, 2], x), (1,)),
    "gather_int16": (lambda x: raw.GatherV2(x, np.int16([2, 2]), 0), (3, 2)),
    "slice_int16": (lambda x: raw.StridedSlice(x, *np.int16([[1], [3], [1]])), (3,)),
    "gather_a_lone_point": (lambda x: raw.GatherNd(x, [1, 0]), (3, 2)),
    "gather_no_coordinates": (lambda x: raw.GatherNd(x, i32([[], []])), (3,)),
    "gather_ignores_a_row": (lambda x: raw.GatherNd(x, [[7], [1]], bad_indices_policy="IGNORE"), (3, 2)),
    "scatter_ignores_a_row": (lambda x: raw.ScatterNd([[7], [1]], x, [3], bad_indices_policy="IGNORE"), (2,)),
    "scatter_at_row_numbers": (lambda x: raw.ScatterNdNonAliasingAdd(x, [1, 1], x), (2, 2)),
    "slice_update_with_more_axes": (
        lambda x: raw.TensorStridedSliceUpdate(x[0], [1], [2], [1], x[:, 1:]),
        (1, 2),
    ),
    "no_segments": (lambda x: raw.UnsortedSegmentSum(x, [-1, -1], 0), (2, 2)),
    "lookup_backward": (lambda x: raw.SparseSegmentMeanGrad(x, [3, 0, 3], [1, 0, 1], 4), (2, 2)),
    "lookup_backward_sparse": (lambda x: raw.SparseSegmentSqrtNGradV2(x, [3, 0, 3], [1, 0, 1], 4)[0], (2, 2)),
    "band_built_left": (lambda x: raw.MatrixDiagV2(x, BAND, -1, -1, 0), (3, 3)),
    "band_read_left": (lambda x: raw.MatrixDiagPartV2(x, BAND, 0), (3, 3)),
    "band_replaced_left": (lambda x: raw.MatrixSetDiagV2(x, x, BAND), (3, 3)),
    "dense_from_one_value": (lambda x: raw.SparseToDense([0, 2], [4], x[0], x[1]), (2,)),
    "sparse_sum_names_an_axis_twice": (lambda x: raw.SparseReduceSum(ENTRIES, x, [3, 4], [1, -1]), (3,)),
    "unfill": (unfilled, (4,)),
    "optional_read_twice": (through_optional, (2,)),
    "ragged_whole": (repacked(NESTED, False, 2), (5, 2)),
    "ragged_rows": (repacked(NESTED, True, -1), (5, 2)),
    "ragged_rows_of_a_matrix": (repacked([], True, 0), (3, 2)),
    "ragged_rows_in_two_axes": (repacked(NESTED, True, 1, lambda rows: raw.Reshape(rows, [1, 3]), 1), (5, 2)),
    **{f"random_gather_{seed}": random_gather(seed) for seed in range(25)},
}


@pytest.mark.parametrize("known", ["values", "rank", "nothing"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient_is_the_transpose(name, known):
    """GRAD-2: each element's gradient is what the program makes of that element alone."""
    program, shape = PROGRAMS[name]
    x = tr.constant(noise(*shape, dtype="float64"))
    upstream = noise(*program(x).shape, dtype="float64", seed=1)
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    want = np.reshape([np.sum(program(tr.constant(unit)).numpy() * upstream) for unit in units], shape)

    def gradient(x):
        with tr.GradientTape() as tape:
            tape.watch(x)
            y = program(x)
        return tr.convert_to_tensor(tape.gradient(y, x, output_gradients=tr.constant(upstream)))

    spec = tr.TensorSpec([None] * len(shape) if known == "rank" else None, tr.float64)
    run = gradient if known == "values" else tr.function(gradient, input_signature=[spec])
    np.testing.assert_allclose(run(x).numpy(), want, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "lookup",
    [
        lambda table: raw.GatherV2(table, [[1], [3]], 0),
        lambda table: raw.Gather(table, [1, 3]),
        lambda table: raw.GatherNd(table, [[1], [3]]),
        lambda table: raw.SparseSegmentSum(table, [3, 1, 3], [0, 0, 1], sparse_gradient=True),
        lambda table: raw.RaggedGather([i64([0, 1, 2, 3, 4])], table, [1, 3], OUTPUT_RAGGED_RANK=1)[-1],
    ],
)
def test_lookups_give_only_the_rows_that_they_read(lookup):
    table = tr.constant(noise(4, 2))
    with tr.GradientTape() as tape:
        tape.watch(table)
        y = lookup(table)
    gradient = tape.gradient(y, table)
    assert gradient.indices.numpy().tolist() == [1, 3]
    assert (gradient.values.shape, gradient.dense_shape.numpy().tolist()) == ((2, 2), [4, 2])


def test_softmax_gradient_follows_entries_that_are_out_of_order():
    def gradient(order):
        values = tr.constant(noise(3)[order])
        with tr.GradientTape() as tape:
            tape.watch(values)
            y = raw.SparseSoftmax(ENTRIES[order], values, [3, 4])[0]
        return tape.gradient(y, values).numpy()

    np.testing.assert_array_equal(gradient([2, 0, 1]), gradient([0, 1, 2])[[2, 0, 1]])


def test_a_mutable_tensor_array_refuses_to_be_differentiated():
    x = tr.constant(1.0)
    with tr.GradientTape() as tape:
        tape.watch(x)
        handle, flow = raw.TensorArrayV3(1, dtype=tr.float32)
        y = raw.TensorArrayReadV3(handle, 0, raw.TensorArrayWriteV3(handle, 0, x, flow), dtype=tr.float32)
    with pytest.raises(LookupError, match="TensorArrayReadV3 has no gradient"):
        tape.gradient(y, x)
