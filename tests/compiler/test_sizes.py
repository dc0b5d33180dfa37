"""One program for many shapes: the algebra of Sizes, and programs against the interpreter."""

import operator
import random
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.cpu.runtime import loader, pool
from tailrace.compiler.cpu.runtime.python_entry import runtime_code
from tailrace.compiler.cpu.target import host_target
from tailrace.compiler.ir.program import Program
from tailrace.compiler.ir.size_table import SizeTableBuilder
from tailrace.compiler.lowering.rules import RULES
from tailrace.core import dispatch, registry, sizes
from tailrace.core.errors import OpError
from tailrace.runtime.jit import tiering
from tailrace.runtime.jit.compilation_planner import CompilationPlanner
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tests.support.cases import noise, read_table, recorded_outcome, table_names
from tests.support.graphs import Runner, fenced_copy, fenced_memory
from tests.support.tiers import constant_arguments

OPERATIONS = [
    *[operator.add, operator.sub, operator.mul] * 2,
    *(operator.floordiv, operator.mod, sizes.ceil_div, sizes.maximum, sizes.minimum, max, min),
]


def calculation(rng, lengths):
    """Every value on the way, and what is claimed of pairs of them."""
    values, claims = [*lengths, 1, 2, 3, 16], []
    for _ in range(8):
        operation, a, b = rng.choice(OPERATIONS), rng.choice(values), rng.choice(values)
        if operation not in (operator.floordiv, operator.mod, sizes.ceil_div) or b > 0:
            values.append(operation(a, b))
            claims.append((a, b))
    key = slice(*(rng.choice([None, *values]) for _ in "ab"), rng.choice([1, 2, -1, -3]))
    taken = sizes.sliced(lengths[0], key)
    count = sizes.length_of(taken)
    return [*values, count, count * taken.start], claims


def evaluator(space, values):
    """From a call's lengths to what each of the values is then, or to False if the call is refused."""
    code = runtime_code(target := host_target())
    program = Program(
        [], [], [("bool", values)], [], [], 0, 0, [], b"", target=target.name, runtime_code=code
    )
    program.resolve_sizes(SizeTableBuilder(space))
    pool.pool_for(program)
    with mock.patch.object(loader.jit, "Library"):  # It has no kernels.
        loaded = loader.LoadedProgram(Program.from_bytes(program.to_bytes()))

    def evaluate(lengths):
        frame = loader._Frame(loaded, [])
        return frame.lay_out(tuple(lengths)) and dict(zip(values, frame.outputs[0][0], strict=True)).get

    return evaluate


def test_an_overflow_refuses_the_call():
    space = sizes.Space()
    m, n = space.given(0, 5), space.given(1, 7)
    evaluate = evaluator(space, [m * n + m])
    assert evaluate([1 << 31, 1 << 31])(m * n + m) == (1 << 62) + (1 << 31)
    for lengths in ([1 << 32, 1 << 32], [1 << 62, 1], [1 << 63, 1], [0, 1], [1]):
        assert not evaluate(lengths)


def test_a_guard_against_overflow_lets_calls_through():
    space = sizes.Space()
    m, n = space.given(0, 5), space.given(1, 7)
    assert -(2**63) <= m - n - 1 < 2**63
    assert evaluator(space, [m - n])([9, 2])(m - n) == 7


def test_whatever_meets_the_guards_computes_as_ints_do():
    served = 0
    for seed in range(400):
        rng, space = random.Random(seed), sizes.Space()
        values, claims = calculation(
            random.Random(seed), [space.given(k, rng.randint(1, 40)) for k in range(2)]
        )
        evaluate = evaluator(space, [*values, *(x for pair in claims for x in pair)])
        for lengths in ([rng.randint(1, 40) for _ in range(2)] for _ in range(10)):
            if value := evaluate(lengths):
                served += 1
                assert list(map(value, values)) == calculation(random.Random(seed), lengths)[0]
                for a, b in claims:
                    assert value(a) < value(b) or not sizes.surely_below(a, b)
                    assert not value(b) or value(a) % value(b) == 0 or not sizes.is_multiple(a, b)
    assert served > 1500


@pytest.fixture
def generalizing(monkeypatch):
    """Two shapes are enough, and no program is for one shape only. Gives a list of the calls so served."""
    monkeypatch.setattr(tiering, "_FEWEST_SHAPES", 2)
    monkeypatch.setattr(tiering, "_SHARE_BEFORE_GENERALIZING", 0)
    monkeypatch.setattr(tiering, "_MOST_GENERALIZATIONS", 1)
    monkeypatch.setattr(tiering, "_SMALL_JOB", -1)
    for decision in ("should_specialize", "should_take_open_lengths"):
        monkeypatch.setattr(tiering.TieringPolicy, decision, lambda *_, **__: False)
    served, run, compile_region = [], CompiledRegion.run, CompilationPlanner.compile

    def spy(code, arguments, times=None, lengths=()):
        served.extend([results] if (results := run(code, arguments, times, lengths)) and lengths else [])
        return results

    def through_bytes(*arguments, **options):
        return Program.from_bytes(compile_region(*arguments, **options).to_bytes())

    monkeypatch.setattr(CompiledRegion, "run", spy)
    monkeypatch.setattr(CompilationPlanner, "compile", through_bytes)
    with fenced_memory():
        yield served


def outcome(run, inputs):
    try:
        return [np.asarray(x) for x in run(*map(fenced_copy, inputs))]
    except OpError as error:
        return str(error)


def assert_agree(body, calls):
    compiled, interpreted = (Runner(body, calls[0], mode) for mode in ("auto", "never"))
    for inputs in calls:
        got, want = outcome(compiled, inputs), outcome(interpreted, inputs)
        if isinstance(want, str) or isinstance(got, str):
            assert isinstance(want, str) and isinstance(got, str)
            continue
        for a, b in zip(got, want, strict=True):
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            if b.dtype == object:
                np.testing.assert_array_equal(a, b)
                continue
            scale = np.abs(b[np.isfinite(b)].astype(float)).max(initial=1)
            np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * scale * (b.dtype.kind == "f"))


def attention(x):
    batch, length = tr.shape(x)[0], tr.shape(x)[1]
    x = x + tr.gather(noise(200, 24), tr.range(length)) + tr.constant(noise(1, 200, 24))[:, :length]
    q, k, v = (
        tr.transpose(
            tr.reshape(tr.reshape(x, [-1, 24]) @ (0.2 * noise(24, 24, seed=s)), [batch, length, 3, 8]),
            [0, 2, 1, 3],
        )
        for s in range(3)
    )
    causal = tr.linalg.band_part(tr.ones([length, length]), -1, 0)
    scores = tr.nn.softmax(tr.matmul(q, k, transpose_b=True) + (causal - 1) * 1e9)
    y = tr.reshape(tr.transpose(scores @ v, [0, 2, 1, 3]), [batch, length, -1])
    return y, tr.reduce_mean(y, 1) / tr.cast(length, tr.float32), tr.shape(y) * 2


def recurrence(x):
    def turn(t, state, outputs):
        state = tr.tanh(inputs.read(t) @ noise(24, 24) * 0.2 + state)
        return t + 1, state, outputs.write(t, state)

    x.set_shape([None, None, 24])
    steps = tr.shape(x)[1]
    inputs = tr.TensorArray(tr.float32, steps).unstack(tr.transpose(x, [1, 0, 2]))
    state = 0, tr.zeros([tr.shape(x)[0], 24]), tr.TensorArray(tr.float32, steps)
    return tr.while_loop(lambda t, *_: t < steps, turn, state)[2].stack()[::-1]


def images(x):
    x = tr.tile(x[:, :, None], [1, 1, 9, 1])
    x = tr.nn.relu(tr.raw_ops.Conv2D(x, 0.1 * noise(3, 3, 24, 32), strides=[1] * 4, padding="SAME"))
    x = tr.raw_ops.DepthwiseConv2dNative(x, noise(3, 3, 32, 1), strides=[1, 2, 2, 1], padding="SAME")
    x = tr.raw_ops.MaxPool(x, ksize=[1, 3, 3, 1], strides=[1, 1, 2, 1], padding="SAME")
    return tr.raw_ops.Conv2D(
        tr.transpose(x, [0, 2, 1, 3]), noise(2, 3, 32, 5), strides=[1] * 4, padding="SAME"
    )


def joins(x):
    left, right = tr.split(x, 2, -1)
    y = tr.pad(tr.concat([left, right[:, 1:], x[:, -1:, :12]], 1), [[0, 1], [2, 0], [0, 0]])
    return y, tr.argmax(y, 1), tr.reduce_max(y), tr.reduce_sum(tr.tile(x, [1, 9, 1]))


def training(x):
    x.set_shape([None, None, 24])
    weights = [tr.constant(noise(24, 10)), tr.constant(noise(10))]
    with tr.GradientTape() as tape:
        tape.watch([x, weights])
        hidden = tr.tanh(x @ weights[0] + weights[1])
        loss = tr.reduce_mean(tr.square(hidden * tr.reduce_mean(x, -1, keepdims=True))[:, 0])
    return tape.gradient(loss, [x, *weights])


@pytest.mark.parametrize("body", [attention, recurrence, images, joins, training])
def test_one_program_serves_many_shapes(machine, generalizing, body):
    shapes = [(2, 20), (3, 37), (1, 2), (1, 16), (4, 129), (24, 24), (7, 7), (2, 64), (1, 3)]
    assert_agree(body, [[noise(*shape, 24)] for shape in shapes])
    assert len(generalizing) >= (4 if body in (images, joins) else 7)  # These guard against tiny inputs.


def test_a_call_that_breaks_a_guard_gets_the_interpreters_answer(generalizing):
    assert_agree(attention, [[noise(2, length, 24)] for length in (5, 9, 200, 201, 0)])
    assert len(generalizing) == 1


def test_a_sum_that_turns_out_long_is_taken_in_parts(generalizing):
    def gradient(x):
        attrs = {"filter_sizes": [1, 1, 8, 1], "strides": [1] * 4, "padding": "VALID"}
        return tr.raw_ops.DepthwiseConv2dNativeBackpropFilter(input=x, out_backprop=x, **attrs)

    assert_agree(gradient, [[np.full((1, 1, n, 8), 0.1, np.float32)] for n in (21, 37, 40_001)])
    assert len(generalizing) == 1


def test_a_resize_gives_lengths_that_later_ops_see(generalizing):
    def enlarged(x):
        x.set_shape([None, None, None, 8])
        y = tr.image.resize(x, tr.shape(x)[1:3] * 2, "nearest")
        return tr.matmul(y, tr.tanh(y), transpose_b=True)

    assert_agree(enlarged, [[noise(*shape, 8)] for shape in [(2, 3, 4), (3, 5, 7), (4, 5, 7), (2, 6, 6)]])
    assert len(generalizing) == 2


def test_a_transposed_convolution_whose_filters_vary(generalizing):
    def upsample(dy, w):
        return tr.raw_ops.Conv2DBackpropInput(
            input_sizes=[3, 2, 2, 4], filter=w, out_backprop=dy, strides=[1, 2, 2, 1], padding="SAME"
        )

    assert_agree(upsample, [[noise(3, 1, 1, 9), noise(1, size, 4, 9)] for size in (3, 5, 5, 2, 1, 4)])
    assert generalizing


def test_a_squeeze_sees_a_length_of_one(generalizing):
    assert_agree(lambda x: tr.squeeze(tr.exp(x)) * 2, [[noise(n, 1, 3)] for n in (5, 3, 1, 4)])


def native_rows():
    for table in table_names():
        for name, case in read_table(table).items():
            arrays = [x for part in case.inputs for x in (part if isinstance(part, list) else [part])]
            is_native = case.op in RULES and all(
                x.dtype.name in ("float32", "int32", "int64", "bool") for x in arrays
            )
            is_plain = is_native and all(x.size and (abs(x.astype(float)) < 1e4).all() for x in arrays)
            if is_plain and not isinstance(recorded_outcome(table, name), str):
                yield pytest.param(case, id=f"{table}-{name}")


@pytest.mark.parametrize("case", list(native_rows()))
def test_every_rule_at_other_lengths(generalizing, case, request):
    """Some of a row's lengths vary. Whether the op then still fits its inputs or not, both tiers agree."""
    rng, op = random.Random(request.node.name), registry.lookup(case.op)
    constants = constant_arguments(case.op)
    groups = [part if isinstance(part, list) else [part] for part in case.inputs]
    fed = [x for a, group in zip(op.inputs, groups, strict=True) if a.name not in constants for x in group]
    lengths = sorted({n for x in fed for n in x.shape})
    varied = rng.sample(lengths, min(len(lengths), rng.choice([1, 1, 2])))

    def body(*tensors):
        rest = iter(tensors)
        parts = [
            g if a.name in constants else [next(rest) for _ in g]
            for a, g in zip(op.inputs, groups, strict=True)
        ]
        arguments = [part if a.is_list else part[0] for a, part in zip(op.inputs, parts, strict=True)]
        return dispatch.execute(op, arguments, case.attrs)[: case.compared]

    def call(change):
        new = {n: change(n) for n in varied}
        return [np.resize(x, [new.get(n, n) for n in x.shape]) for x in fed]

    changes = [lambda n: n + 2, lambda n: 3 * n, lambda n: 1, lambda n: n, lambda n: n + 17, lambda n: 2]
    if fed and op.outputs:
        assert_agree(body, [call(change) for change in changes])
