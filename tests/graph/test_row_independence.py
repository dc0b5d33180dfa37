"""Wherever rows are proved independent, a merged call gives what the separate calls give.

TAILRACE_TEST_SEEDS asks for more random graphs.
"""

import os
import random

import numpy as np
import pytest

import tailrace as tr
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Function, Node, placeholder
from tailrace.graph.passes.row_independence import proof, why_rows_mix
from tests.support.graphs import session_of

SEEDS = int(os.environ.get("TAILRACE_TEST_SEEDS", "40"))
raw = tr.raw_ops


def weights(*shape):
    return tr.constant(np.sin(np.arange(1, 1 + np.prod(shape))).reshape(shape), tr.float32)


def size(x, axis=0):
    return tr.shape(x)[axis]


def ids(x, count=3):
    return tr.cast(tr.abs(x), tr.int64) % count


def words(x):
    """A text of up to three words for each element."""
    return tr.gather(["", "a", "b c", "c a b"], ids(x, 4))


def records(x):
    """A tf.Example for each element, whose feature "k" has up to three numbers."""
    examples = [tr.train.Example() for _ in range(4)]
    for count, example in enumerate(examples[1:], 1):
        example.features.feature["k"].int64_list.value.extend(range(count, 0, -1))
    return tr.gather([example.SerializeToString() for example in examples], ids(x, 4))


def parsed(x, feature):
    return tr.io.parse_example(records(x), {"k": feature})["k"]


def positive(x):
    """The positive elements, as a sparse tensor."""
    where = tr.where(x > 0)
    return tr.SparseTensor(where, tr.gather_nd(x, where), tr.shape(x, tr.int64))


def embedded(x):
    entries = positive(x)
    entries = entries.with_values(ids(entries.values))
    return tr.nn.safe_embedding_lookup_sparse(weights(3, 2), entries)


def by_row(reduce, x, *count):
    entries = positive(x)
    return reduce(entries.values, entries.indices[:, 0], *count)


def counted(rows, bins):
    bins, no_weights = tr.cast(bins, tr.int64), tr.zeros([0])
    return raw.RaggedBincount(
        splits=tr.cast(rows.row_splits, tr.int64), values=rows.values, size=bins, weights=no_weights
    )


def by_entry(x, change):
    """Each row's sum of what becomes of its positive elements, of which a request may have none."""
    entries = positive(x)
    changed = change(entries.values[:, None] * weights(1, 2))
    return tr.math.unsorted_segment_sum(changed, entries.indices[:, 0], size(x))


def through_unique(x, change):
    found, positions = tr.unique(ids(tr.reshape(x, [-1])))
    return tr.reshape(tr.gather(change(tr.cast(found, tr.float32), positions), positions), tr.shape(x))


def checked(x, check):
    with tr.control_dependencies([check]):
        return tr.identity(x)


def recurrent(x, cell, axis=1):
    """The states of a loop along an axis."""
    steps = tr.transpose(x, [axis, *(k for k in range(x.shape.rank) if k != axis)])
    states = tr.scan(cell, steps, tr.zeros(tr.shape(steps)[1:]))
    return tr.transpose(states, [1, 0, *range(2, x.shape.rank)])


def repeated(x, goes_on, change):
    return tr.while_loop(lambda k, x: (k < 3) & goes_on(x), lambda k, x: (k + 1, change(x)), (0, x))[1]


def normalized(x, layout, averages=0):
    scale, running = tr.ones([size(x, layout.index("C"))]), tr.ones([averages])
    settings = {"data_format": layout, "exponential_avg_factor": 0.5 if averages else 1.0}
    return raw.FusedBatchNormV3(x=x, scale=scale, offset=scale, mean=running, variance=running, **settings)[0]


def dilated(x, change, blocks=(2, 2)):
    pieces = tr.space_to_batch(x, blocks[:1], [[0, -size(x, 1) % blocks[0]]])
    return tr.batch_to_space(change(pieces), blocks[1:], [[0, 0]])


def traced(expression):
    """A function of `x`, whose shape is [?, 3], and of `t`, whose shape is [?, ?, 2]."""
    graph = Graph()
    with graph.as_default():
        x, t = (raw.Placeholder(dtype=tr.float32, shape=shape) for shape in ([None, 3], [None, None, 2]))
        result = tr.identity(eval(expression, {**globals(), "x": x, "t": t}))
    return session_of(graph, "never").prepare([x.name, t.name], [result.name])


def reason(executable):
    return why_rows_mix(executable.function, [spec.shape for spec in executable.specs])


def outcome(executable, arguments):
    try:
        return executable.call(arguments)[0]
    except tr.errors.OpError:
        return None


def merges(executable, shapes, lengths, seed):
    """Whether requests with these numbers of rows get the same together as alone."""
    numbers = np.random.default_rng(seed)
    requests = [
        [numbers.integers(-3, 4, (n, *shape)).astype(np.float32) for shape in shapes] for n in lengths
    ]
    if is_poisoned := seed % 3 == 2:  # A sum or a maximum that rows shared would spread these.
        for x in requests[0]:
            x[...] = numbers.choice([np.nan, np.inf, -np.inf, 0], x.shape)
    alone = [outcome(executable, request) for request in requests]
    together = outcome(executable, [*map(np.concatenate, zip(*requests, strict=True))])
    if together is None or any(part is None for part in alone):
        return together is None and any(part is None for part in alone)
    if [part.shape for part in alone] != [(n, *together.shape[1:]) for n in lengths]:
        return False
    if len(together) != sum(lengths) or together.dtype == object:
        return np.array_equal(together, np.concatenate(alone))
    start = lengths[0] if is_poisoned else 0  # What becomes of an infinity itself may depend on the kernel.
    return np.allclose(together[start:], np.concatenate(alone)[start:], rtol=1e-3, atol=1e-3, equal_nan=True)


BATCHES = [(1, 1), (1, 2), (3, 1, 2), (2, 2), (3, 3)]
INDEPENDENT = [
    "tr.nn.softmax(tr.nn.bias_add(x @ weights(3, 2), weights(2))) * weights(1, 2)",
    "tr.reshape(tr.reshape(t, [-1, 2]) @ weights(2, 3), [size(t), size(t, 1), 3])",
    "tr.transpose(weights(2, 3) @ tr.transpose(x))",
    "tr.einsum('...ic,...jc->...ij', t, t) + tr.cast(tr.range(size(t, 1)), tr.float32)",
    "tr.concat([x, tr.tile(weights(1, 2), [size(x), 1]), tr.zeros([size(t), 1])], 1)",
    "tr.nn.max_pool2d(tr.nn.conv2d(t[:, None], weights(1, 2, 2, 3), 1, 'SAME'), 2, 1, 'SAME')",
    "dilated(t, lambda pieces: tr.cumsum(pieces, 1))",
    "tr.reshape(normalized(tr.reshape(x, [1, -1, 3, 1]), 'NCHW'), [-1, 3])",
    "tr.gather(x, tr.argsort(x), batch_dims=1)",
    "tr.gather(x, tr.range(size(x)))",
    "embedded(x)",
    "through_unique(x, lambda found, _: found * 2)",
    "by_entry(x, tr.nn.softmax)",
    # An index that is out of range must not land in a neighbour's row.
    "tr.gather(x, tr.cast(x[:, :1], tr.int32), batch_dims=1)",
    "tr.one_hot(tr.cast(x, tr.int32), 2)",
    "counted(parsed(x[:, 0], tr.io.RaggedFeature(tr.int64)), 2)",
    "tr.compat.v1.sparse_to_dense(tr.where(x > 0), [tr.cast(size(x), tr.int64), 2], 1, 0, False)",
    "by_row(tr.math.unsorted_segment_sum, x, size(x))",
    "tr.strings.split(words(x[:, 0])).to_tensor(shape=[None, 2])",
    "parsed(x[:, 0], tr.io.RaggedFeature(tr.int64)).to_tensor(shape=[None, 2])",
    "tr.sparse.to_dense(tr.sparse.cross([words(x[:, :1]), words(x)]))",
    "checked(x, tr.debugging.assert_less(x, 3.0))",
    "tr.function(lambda x: checked(x, tr.debugging.assert_less(x, 3.0)))(x)",
    "checked(x, tr.Assert((tr.reduce_max(ids(x, 4)) < 3) & (tr.reduce_min(ids(x)) >= 0), [x]))",
    "tr.math.bincount(tr.cast(ids(x), tr.int32), minlength=3, maxlength=3, axis=-1)",
    "counted(parsed(x[:, 0], tr.io.RaggedFeature(tr.int64)), 4)",
    "tr.strings.ngrams(tr.strings.split(words(x[:, 0])), 2).to_tensor(shape=[None, 2])",
    "tr.reverse_sequence(t, ids(x[:, 0], 4), 1)",
    "tr.image.combined_non_max_suppression(tr.tile(t, [1, 1, 2])[:, :, None], t, 2, 3).nmsed_boxes",
    "tr.nn.conv2d_transpose(t[:, None], weights(1, 2, 3, 2), [size(t), 1, size(t, 1), 3], 1)",
    "tr.reshape(tr.searchsorted(weights(1, 2), tr.reshape(x, [1, -1])), tr.shape(x))",
    "recurrent(t, lambda state, step: tr.tanh(state @ weights(2, 2) + step))",
    "tr.map_fn(lambda row: row[tr.argmax(row)] - tr.reduce_mean(row), x)",
    "tr.cond(size(t, 1) > 1, lambda: x, lambda: -x)",
]
MIXED = {
    "x - tr.reduce_mean(x, 0)": "Mean",
    "tr.transpose(tr.nn.softmax(tr.transpose(x)))": "Softmax",
    "tr.cumsum(x)": "Cumsum",
    "x[::-1]": "StridedSlice",
    "x[:2]": "StridedSlice",
    "x @ tr.transpose(x)": "MatMul",
    "x + x[:, 0]": "AddV2",
    "x * weights(3, 3)": "Mul",
    "tr.concat([x, weights(1, 2)], 1)": "ConcatV2",
    "tr.squeeze(x[:, :1])": "Squeeze",
    "tr.ensure_shape(x, [1, 3])": "EnsureShape",
    "tr.reshape(tr.reshape(x, [3, -1]), [-1, 3]) + tr.transpose(tr.reshape(x, [3, -1]))": "Reshape",
    "tr.reshape(tr.reshape(x, [-1, 2]), [-1, 3])": "Reshape",
    "x / tr.cast(size(x), tr.float32)": "Cast",
    "tr.range(size(x))": "Range",
    "tr.tile(weights(2), [size(x)])": "Tile",
    "tr.gather(x, ids(x[:, 0], 2))": "GatherV2",
    "normalized(t[:, None], 'NHWC')": "FusedBatchNormV3",
    "tr.reshape(normalized(tr.reshape(x, [1, -1, 3, 1]), 'NCHW', 2), [-1, 3])": "FusedBatchNormV3",
    "tr.quantization.quantize_and_dequantize_v2(x, 0.0, 0.0)": "QuantizeAndDequantizeV4",
    "x + tr.cast(tr.minimum(size(x), 2), tr.float32)": "Cast",
    "dilated(t, tr.abs, (2, 1))": "BatchToSpaceND",
    "x + tr.random.uniform([])": "RandomUniform",
    "tr.sparse.to_dense(parsed(x[:, 0], tr.io.VarLenFeature(tr.int64)))": "SparseToDense",
    "tr.strings.split(words(x[:, 0])).to_tensor()": "RaggedTensorToTensor",
    "by_row(tr.math.segment_sum, x[:, :1])": "SegmentSum",
    "through_unique(x, lambda u, at: tr.math.unsorted_segment_sum(at, at, tr.size(u)))": "UnsortedSegmentSum",
    "checked(x, tr.Assert(tr.reduce_any(x[:, 0] > 0), [x]))": "Any",
    "checked(x, tr.Assert(size(x) < 3, [x]))": "Less",
    "checked(x, tr.Assert(tr.reduce_min(ids(x[:, 0])) < 1, [x]))": "Less",
    "tr.cond(tr.reduce_all(x > -3), lambda: x, lambda: -x)": "If",
    "repeated(x, lambda x: tr.reduce_all(x < 3), lambda x: x + 1)": "While",
    "tr.map_fn(lambda row: row + tr.reduce_sum(x), x)": "While",
    "tr.scan(lambda total, row: total + row, x, tr.zeros([3]))": "While",
    "tr.map_fn(lambda row: row[row > 0], x[:, :1])": "TensorListStack",
}


@pytest.mark.parametrize("expression", INDEPENDENT)
def test_is_proved(expression):
    executable = traced(expression)
    assert reason(executable) is None
    assert all(merges(executable, [(3,), (3, 2)], lengths, seed) for seed, lengths in enumerate(BATCHES))


@pytest.mark.parametrize("expression", MIXED)
def test_the_node_that_mixes_rows_is_named(expression):
    executable = traced(expression)
    assert f"{MIXED[expression]})" in reason(executable)
    assert not all(merges(executable, [(3,), (3, 2)], BATCHES[seed % 5], seed) for seed in range(40))


@pytest.mark.parametrize("shape", [None, (), (1, 3)])
def test_each_input_needs_an_open_first_axis(shape):
    x = placeholder("x", tr.float32)
    assert why_rows_mix(Function("f", [x], [x]), [shape]).startswith("input 'x' has")


@pytest.mark.parametrize("op_name", ["NoSuchOp", "Transpose", "While"])
def test_a_malformed_node_is_a_reason(op_name):
    x = placeholder("x", tr.float32)
    function = Function("f", [x], [x], [Node("odd", op_name, [x], {})])
    assert why_rows_mix(function, [(None,)]).startswith("node 'odd'")


def test_the_work_is_bounded(monkeypatch):
    monkeypatch.setattr(proof, "MAX_VISITS", 10)
    assert "too large" in reason(traced("embedded(x)"))


# Here `x` is the latest tensor, `r` its rank, `a()` one of its axes and `y` any earlier tensor. `n()` is a
# small number, `m()` a length of any sort and `u()` a constant. `inner()` is another step, and `one` chooses.
STEPS = """
x + one(y, u())
tr.add_n([x, one(y, u())])
tr.where(one(y, u()) > 0, x, one(x, y, u()))
raw.Select(condition=one(y, u()) > 0, x=x, y=-x)
tr.clip_by_value(x, one(y, u()), 9.0)
raw.Equal(x=x, y=one(y, u()), incompatible_shape_error=False)
raw.BiasAdd(value=x, bias=one(y, u(1)), data_format=one('NHWC', 'NCHW'))
one(tr.reduce_sum, tr.reduce_max, tr.reduce_mean)(x, one(a(), [a(), a()], [], None), one(True, False))
tr.strings.length(tr.strings.reduce_join(words(x), one(a(), [], None)))
tr.argmax(ids(x), a())
tr.cumsum(x, a())
tr.reverse(x, [a()])
tr.nn.softmax(x)
tr.math.top_k(x, n())[0]
tr.linalg.band_part(x, 0, -1)
tr.reverse_sequence(x, tr.reduce_max(ids(y, 2), one(-1, [], [1, 2])), a() % r, one(0, a() % r))
tr.searchsorted(tr.sort(one(y, u(2))), x)
tr.matmul(*order(x, one(y, u(2), u())), one(True, False), one(True, False))
raw.BatchMatMul(x=x, y=one(y, u(r)), adj_y=one(True, False))
tr.einsum(one('ab,bc->ac', 'ab,ab->a', 'ab,cb->ca', 'aa,a->a'), x, one(y, u()))
tr.einsum(one('...a,...a->...', 'a...,ab->...b', '...,...->...'), x, one(y, u()))
tr.transpose(x, order(*range(r)))
tr.transpose(x, order(*range(r)))
tr.expand_dims(x, one(a(), r))
tr.squeeze(x, one(None, [a()]))
tr.one_hot(ids(x), n(), axis=one(-1, a() % r))
tr.stack([x, one(x, y, u(r))], a())
tr.unstack(x, n(), a())[-1]
tr.concat([x, one(x, y, u(r))], a())
tr.split(x, one(n(), [1, -1]), a())[-1]
tr.pad(x, [one([0, 0], [0, 0], [1, 0], [0, m()]) for _ in range(r)])
tr.slice(x, [one(0, 0, 1) for _ in range(r)], [one(-1, -1, m(), size(x, k)) for k in range(r)])
x[tuple(one(None, ..., 0, slice(None), slice(one(0, 1), one(None, m()), one(1, 1, -1))) for _ in range(n()))]
tr.gather(one(x, u()), one(ids(x, 2), ids(y, 2), [0], tr.range(m())), axis=one(0, 1), batch_dims=one(0, 0, 1))
tr.gather_nd(one(x, u()), one(ids(x, 2), [[0]], tr.where(y > 0)))
tr.reshape(x, order(-1, *[m() for _ in range(n() - 1)]))
tr.reshape(x, [m() for _ in range(n())])
tr.reshape(x, one([-1], [size(x), -1], [1, -1], [-1, size(x, -1)], tr.shape(y)))
tr.fill([m() for _ in range(n())], 1.0) + one(x, 0.0)
tr.tile(one(x, u(r)), [one(1, 1, m()) for _ in range(r)])
tr.broadcast_to(one(x, u()), one(tr.shape(y), [m(), *tr.unstack(tr.shape(x))]))
tr.ensure_shape(x, [one(None, None, n()) for _ in range(r)])
tr.nn.conv1d(x, one(y, weights(n(), n(), 2)), 1, 'SAME')
tr.nn.avg_pool1d(x, 2, 1, 'SAME')
tr.image.resize(x[..., None], [m(), 2])
normalized(tr.expand_dims(x, a()), one('NHWC', 'NCHW'))
dilated(x, inner(), (n(), n()))
embedded(x)
positive(x).values
positive(x).indices[:, one(0, -1)]
tr.sparse.to_dense(tr.sparse.reshape(positive(x), order(-1, m())))
tr.compat.v1.sparse_to_dense(tr.where(x > 0), [tr.cast(m(), tr.int64) for _ in range(r)], 1)
by_row(one(tr.math.segment_sum, tr.math.segment_max), x)
by_row(tr.math.unsorted_segment_sum, x, m())
tr.sparse.fill_empty_rows(positive(x), 5.0)[1]
tr.math.bincount(tr.cast(tr.where(x > 0)[:, 0], tr.int32), minlength=m(), maxlength=one(None, m()))
by_row(tr.RaggedTensor.from_value_rowids, x, m(), None, False).to_tensor(shape=[None, 2])
tr.math.bincount(tr.cast(ids(x), tr.int32), minlength=2, maxlength=one(None, 2, m()), axis=one(None, -1))
tr.strings.ngrams(tr.strings.split(words(x)), 2, pad_values=one(None, '_')).to_tensor(shape=[None, 2]) == ''
counted(parsed(x, tr.io.RaggedFeature(tr.int64)), m())
through_unique(x, lambda found, _: inner()(found))
by_entry(x, inner())
tr.strings.length(tr.strings.split(words(x)).to_tensor(shape=[one(None, m()), one(None, m())]))
parsed(x, tr.io.RaggedFeature(tr.int64)).to_tensor(shape=[None, one(None, n())])
parsed(x, one(tr.io.FixedLenFeature([1], tr.int64, [7]), tr.io.FixedLenSequenceFeature([], tr.int64, True)))
tr.sparse.to_dense(tr.sparse.cross_hashed([ids(x), one(ids(y), positive(ids(y)))], 7))
checked(x, tr.Assert(one(tr.reduce_all, tr.reduce_any)(y > -3) & one(True, m() > 1), [x]))
checked(x, tr.Assert(one(tr.less, tr.greater)(*order(one(tr.reduce_max, tr.reduce_min)(ids(y)), 1)), [x]))
tr.cond(one(m() > 1, tr.reduce_all(y > -3)), lambda: inner()(x), lambda: one(x, y, u()))
repeated(x, lambda x: one(True, True, size(x, a()) < 3), inner())
recurrent(x, lambda state, step: inner()(state) + step, a() % r)
tr.map_fn(inner(), x)
tr.map_fn(lambda row: row + one(u(), y, tr.reduce_sum(y)), x)
""".strip().splitlines()


def random_step(choices, x, earlier):
    rank = x.shape.rank or 0

    def one(*options):
        return choices.choice(options)

    def n():
        return choices.randint(1, 3)

    def m():
        length = size(tensor := one(x, x, *earlier), choices.randrange(tensor.shape.rank or 1) * one(0, 1))
        return one(n(), length, length, length, length * n(), length + 1, length // 2, tr.size(x))

    names = {
        "x": x,
        "y": one(x, *earlier),
        "r": rank,
        "one": one,
        "n": n,
        "m": m,
        "a": lambda: choices.randrange(-rank, rank),
        "u": lambda rank=None: weights(*(n() for _ in range(rank or n()))),
        "order": lambda *items: choices.sample(items, len(items)),
        "inner": lambda: lambda x: random_step(choices, x, [x]),
    }
    return tr.cast(eval(choices.choice(STEPS), {**globals(), **names}), tr.float32)


def check_random_graph(seed):
    """Add steps for as long as the proof gets through them. Gives the number of proofs that were checked."""
    choices, graph, proofs = random.Random(seed), Graph(), 0
    shapes = [[choices.randint(1, 3) for _ in range(choices.randint(0, 2))] for _ in range(2)]
    declared = [[None, *(choices.choice([n, n, None]) for n in shape)] for shape in shapes]
    with graph.as_default():
        tensors = [raw.Placeholder(dtype=tr.float32, shape=shape) for shape in declared]
    feeds, session = [x.name for x in tensors], session_of(graph, "never")
    for _ in range(10):
        try:
            with graph.as_default():
                result = random_step(choices, tensors[-1], tensors)
        except (tr.errors.OpError, ValueError, TypeError, LookupError, AttributeError, ZeroDivisionError):
            continue  # The step does not suit this tensor.
        why = reason(executable := session.prepare(feeds, [result.name]))
        if why is None:
            proofs += 1
            assert all(merges(executable, shapes, lengths, seed) for lengths in BATCHES), (seed, result.name)
        runs = outcome(executable, [np.ones((2, *shape), np.float32) for shape in shapes]) is not None
        if runs and (why is None or "gives an output" in why) and result.shape.rank in (1, 2, 3, 4):
            tensors.append(result)
    return proofs


def test_random_graphs():
    assert sum(map(check_random_graph, range(SEEDS))) > SEEDS
