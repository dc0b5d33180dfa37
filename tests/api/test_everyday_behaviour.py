"""What recorded programs cannot show: state between calls, sparse gradients, compilation and files."""

import importlib
import inspect
import itertools
import pickle
import pkgutil
import sys
from operator import attrgetter

import numpy as np
import pytest

import tailrace as tr
from tailrace import api
from tailrace.core import eager_execution
from tailrace.runtime.jit.profile import profile
from tests.support.cases import assert_close, noise
from tests.support.namespaces import NAMESPACES, public_names


@pytest.fixture(autouse=True)
def no_global_seed():
    yield
    tr.random.set_seed(None)


def test_set_seed_restarts_eager_and_traced_streams():
    traced = tr.function(lambda: tr.random.uniform([]))

    def draws():
        tr.random.set_seed(3)
        return [
            float(f())
            for f in 3 * [traced, lambda: tr.random.uniform([], seed=1), lambda: tr.random.normal([])]
        ]

    first = draws()
    assert len(set(first)) == 9
    assert draws() == first


def test_seeded_eager_calls_leave_no_streams_behind():
    tr.random.set_seed(3)
    before = len(eager_execution.default_context.resources)
    for _ in range(20):
        tr.nn.dropout([1.0], 0.5)
    assert len(eager_execution.default_context.resources) == before


def test_a_generator_goes_on_from_a_checkpoint(tmp_path):
    generator, other = tr.random.Generator.from_seed(1), tr.random.Generator.from_seed(2)
    generator.normal([5])
    tr.train.Checkpoint(generator=other).read(
        tr.train.Checkpoint(generator=generator).write(tmp_path / "state")
    )
    assert_close(other.normal([3]).numpy(), generator.normal([3]).numpy())


def test_gradients_of_lookups_stay_sparse_through_clipping():
    table = tr.Variable(noise(50, 2))
    with tr.GradientTape() as tape:
        loss = tr.reduce_sum(tr.nn.embedding_lookup(table, [4, 7]) + tr.gather(table, [1, 2]))
    (clipped,), norm = tr.clip_by_global_norm(tape.gradient(loss, [table]), 1.0)
    assert isinstance(clipped, tr.IndexedSlices)
    assert sorted(clipped.indices.numpy()) == [1, 2, 4, 7]
    assert (float(norm), float(tr.norm(clipped.values))) == pytest.approx((8**0.5, 1))


def recurrence(x):
    def step(k, state, outputs):
        state = tr.tanh(state + x[k])
        return k + 1, state, outputs.write(k, state)

    start = 0, tr.zeros_like(x[0]), tr.TensorArray(x.dtype, tr.shape(x)[0])
    return tr.while_loop(lambda k, *_: k < tr.shape(x)[0], step, start)[2].stack()


def attention(x):
    mean, variance = tr.nn.moments(x, -1, keepdims=True)
    x = tr.nn.gelu(tr.nn.batch_normalization(x, mean, variance, None, None, 1e-5))
    mask = tr.sequence_mask([2, 3, 4], 4)[:, None]
    weights = tr.nn.softmax(tr.where(mask, tr.einsum("bid,bjd->bij", x, x), -1e9), 1)
    y = tr.repeat(tr.tensordot(weights @ x, tr.eye(5), 1), 2, -1)
    return tr.nn.sigmoid_cross_entropy_with_logits(tr.ones_like(y), tr.clip_by_norm(y, 1.0))


@pytest.mark.parametrize(
    "program",
    [recurrence, attention, lambda x: tr.scan(tr.add, x), lambda x: tr.map_fn(tr.reduce_logsumexp, x)],
)
def test_compiles_whole(monkeypatch, program):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    x, traced = tr.constant(noise(3, 4, 5)), tr.function(program)
    assert_close(traced(x).numpy(), program(x).numpy())
    concrete = traced.get_concrete_function(x)
    assert concrete.structured_outputs.shape == program(x).shape
    assert not profile(concrete.closure.executable, lambda: traced(x), 1).interpreted


@pytest.mark.parametrize(
    "program",
    [
        lambda x: tr.reduce_logsumexp(x) + tr.reduce_mean(x, -1),
        lambda x: tr.transpose(tr.sort(x, 0)),
        lambda x: tr.nn.softmax(tr.linalg.matrix_transpose(x), 1),
        lambda x: tr.nn.softmax_cross_entropy_with_logits(tr.nn.softmax(x, 0), x, 0),
        lambda x: tr.nn.sparse_softmax_cross_entropy_with_logits(tr.argmax(x, -1), x),
        lambda x: tr.math.unsorted_segment_mean(x, [1, 1, 0], 3),
        lambda x: tr.map_fn(tr.nn.l2_normalize, tr.matmul(x, x, transpose_a=True)),
        lambda x: tr.nn.avg_pool1d(tr.nn.conv1d(x, tr.ones([2, 5, 1]), 1, "SAME"), 2, 1, "VALID"),
    ],
)
def test_an_unknown_rank_changes_nothing(program):
    x = tr.constant(noise(3, 4, 5))
    traced = tr.function(program, input_signature=[tr.TensorSpec(None)])
    assert_close(traced(x).numpy(), program(x).numpy())


def test_channels_first_is_channels_last_transposed():
    x, kernel = noise(2, 5, 6, 3), noise(2, 2, 3, 3)
    first = x.transpose(0, 3, 1, 2)
    pairs = [
        (tr.nn.conv2d(first, kernel, [1, 1, 2, 1], "SAME", "NCHW"), tr.nn.conv2d(x, kernel, [2, 1], "SAME")),
        (tr.nn.max_pool(first, [1, 1, 3, 2], 1, "VALID", "NCHW"), tr.nn.max_pool(x, [3, 2], 1, "VALID")),
        (
            tr.nn.conv2d_transpose(first, kernel, [2, 3, 10, 12], 2, data_format="NCHW"),
            tr.nn.conv2d_transpose(x, kernel, [2, 10, 12, 3], 2),
        ),
    ]
    for got, want in pairs:
        assert_close(got.numpy().transpose(0, 2, 3, 1), want.numpy())


def test_einsum_of_many_operands_agrees_with_numpy():
    random = np.random.default_rng(0)
    lengths = dict(zip("abcde", (2, 3, 4, 1, 2), strict=True))
    for _ in range(60):
        terms = [
            "".join(random.choice(list(lengths), random.integers(4))) for _ in range(random.integers(1, 6))
        ]
        output = "".join(x for x in random.permutation(sorted(set("".join(terms)))) if random.random() < 0.4)
        operands = [random.normal(size=[lengths[x] for x in term]) for term in terms]
        equation = f"{','.join(terms)}->{output}"
        assert_close(np.asarray(tr.einsum(equation, *operands)), np.asarray(np.einsum(equation, *operands)))


def test_traced_prints_and_checks_run_on_every_call(capsys):
    @tr.function
    def report(x):
        tr.print("x is", x, output_stream=sys.stdout)
        tr.debugging.assert_positive(x, "a count")

    report(tr.constant(1))
    with pytest.raises(tr.errors.InvalidArgumentError, match="a count"):
        report(tr.constant(-2))
    assert capsys.readouterr().out == "x is 1\nx is -2\n"


def test_files_round_trip(tmp_path):
    path = str(tmp_path / "new" / "data")
    tr.io.write_file(path, b"\0text")
    assert tr.io.read_file(path).numpy() == b"\0text"


def test_what_is_not_implemented_is_refused():
    with pytest.raises(tr.errors.UnimplementedError, match="layout"):
        tr.zeros([1], layout="sharded")
    with pytest.raises(tr.errors.UnimplementedError, match="ThreeFry"):
        tr.random.stateless_normal([1], [1, 2], alg="threefry")
    with pytest.raises(TypeError, match="dense tensor, not a RaggedTensor"):
        tr.math.cumprod(tr.ragged.range([2]))


def test_set_seed_waits_for_queued_ops():
    def draws():
        tr.random.set_seed(1)
        first = [tr.random.uniform([2000], seed=2) for _ in range(20)]
        tr.random.set_seed(1)
        return [*first, tr.random.uniform([2000], seed=2)]

    try:
        want = draws()
        with tr.eager.Executor().as_default():
            got = draws()
    finally:
        tr.random.set_seed(None)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "check",
    [
        lambda x: tr.Assert(x[0] > 0, [x]),
        tr.debugging.assert_positive,
        lambda x: tr.debugging.assert_near(x, 1.0),
        lambda x: tr.debugging.assert_none_equal(x, -1.0),
        lambda x: tr.debugging.assert_shapes([(x, (1,))]),
    ],
)
def test_a_session_runs_a_check(check):
    with tr.Graph().as_default(), tr.compat.v1.Session() as session:
        x = tr.compat.v1.placeholder(tr.float32, [None])
        operation = check(x)
        session.run([operation, tr.debugging.assert_rank(x, 1)], {x: [1]})
        with pytest.raises(tr.errors.InvalidArgumentError):
            session.run(operation, {x: [-1, -1]})


def test_a_session_runs_a_print(capfd):
    with tr.Graph().as_default(), tr.compat.v1.Session() as session:
        operation = tr.print("x is", tr.constant([1, 2]))
        assert not capfd.readouterr().err
        session.run(operation)
    assert capfd.readouterr().err == "x is [1 2]\n"


def test_io_has_gfile(tmp_path):
    assert tr.io.gfile.isdir(tmp_path)


def test_saturate_cast_of_64_bit_integers():
    """TensorFlow's own limits overflow for these types."""
    for source, target in itertools.product(
        (tr.float32, tr.float64, tr.int64, tr.uint64), (tr.int64, tr.uint64)
    ):
        values = [source.min, 5, source.max]
        got = tr.saturate_cast(tr.constant(values, source), target).numpy().tolist()
        assert got[:2] == [max(int(source.min), target.min), 5]
        assert 0 <= min(int(source.max), target.max) - got[2] <= (2**40 if source.is_floating else 0)


def test_public_functions_are_pickled_by_name():
    paths = [
        *NAMESPACES,
        "lookup",
        "io.gfile",
        "config",
        "graphs",
        "plugins",
        "raw_ops",
        "compat.v1",
    ]
    namespaces = [tr, tr.compat.v1.ragged, tr.compat.v1.nn, *(attrgetter(path)(tr) for path in paths)]
    values = [getattr(space, name) for space in namespaces for name in public_names(space)]
    values += [tr.compat.v1.reduce_sum, tr.compat.v1.nn.softmax, tr.compat.v1.assert_equal]
    functions = list(filter(inspect.isfunction, values))
    assert len(functions) > 1000 and pickle.loads(pickle.dumps(functions)) == functions


def test_no_module_of_the_api_forgets_to_name_the_functions_that_factories_made():
    found = [x.name for x in pkgutil.walk_packages(api.__path__, "tailrace.api.")]
    unnamed = [
        f"{module}.{name}"
        for module in [*found, "tailrace.compat.v1", "tailrace.core.expr"]
        for name, value in vars(importlib.import_module(module)).items()
        if inspect.isfunction(value) and "<" in value.__qualname__ and not name.startswith("_")
    ]
    assert not unnamed, "end these modules with name_functions(__name__)"


def test_large_integers_are_not_rounded_on_the_way_in():
    assert tr.constant([1, 2**63 + 1], tr.uint64).numpy().tolist() == [1, 2**63 + 1]
    assert tr.constant([1.0, 2**53 + 1], tr.int64).numpy().tolist() == [1, 2**53 + 1]
