"""Backward ops and variable updates in native code, against the interpreter."""

import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.cpu.tiles import selection
from tailrace.core import eager_execution
from tailrace.core.dispatch import raw
from tailrace.core.process import memory
from tailrace.runtime.jit import regions, tiering
from tailrace.runtime.jit.compilation_planner import CompilationPlanner
from tailrace.runtime.jit.profile import profile
from tests.support.cases import assert_close, i32, noise
from tests.support.graphs import Runner, assert_compiles


def gradients_of(forward, seed=1):
    def body(*inputs):
        with tr.GradientTape() as tape:
            tape.watch(inputs)
            y = forward(*inputs)
        return [g for g in tape.gradient(y, inputs, noise(*y.dims, seed=seed)) if g is not None]

    return body


def with_shapes(body, inputs):
    def shaped(*tensors):
        for tensor, x in zip(tensors, inputs, strict=True):
            tensor.set_shape(x.shape)
        return body(*tensors)

    return shaped


def assert_gradients_compile(forward, *inputs):
    return assert_compiles(with_shapes(gradients_of(forward), inputs), *inputs)


def random_window(rng, rank):
    size, strides = ([rng.randint(1, most) for _ in range(rank)] for most in (4, 3))
    return size, [1, *strides, 1], rng.choice(["SAME", "VALID"])


@pytest.mark.parametrize("seed", range(4))
def test_convolution_gradients(machine, seed):
    rng = random.Random(f"{machine} {seed}")
    size, strides, padding = random_window(rng, 2)
    dilations = [1, rng.choice([1, 1, 2]), rng.choice([1, 1, 3]), 1]
    groups, depth, outputs = rng.choice([1, 1, 2]), rng.choice([1, 3, 17]), rng.choice([1, 5, 20])
    x = noise(rng.randint(1, 3), rng.randint(7, 12), rng.randint(10, 19), groups * depth)
    options = {"strides": strides, "padding": padding, "dilations": dilations}
    if seed % 2:
        filters = noise(*size, groups * depth, rng.choice([1, 2]))
        options["strides"] = [1, strides[1], strides[1], 1]
        assert_gradients_compile(lambda x, w: raw.DepthwiseConv2dNative(x, w, **options), x, filters)
    else:
        assert_gradients_compile(
            lambda x, w: raw.Conv2D(x, w, **options), x, noise(*size, depth, groups * outputs)
        )


def test_gradients_in_three_dimensions_and_with_channels_first(machine):
    options = {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
    assert_gradients_compile(
        lambda x, w: raw.Conv3D(x, w, **options), noise(2, 5, 4, 6, 3), noise(2, 3, 3, 3, 4)
    )
    options = {"strides": [1, 1, 2, 1], "padding": "SAME", "data_format": "NCHW"}
    assert_gradients_compile(lambda x, w: raw.Conv2D(x, w, **options), noise(2, 3, 7, 6), noise(3, 2, 3, 5))


@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
@pytest.mark.parametrize("seed", range(3))
def test_pooling_gradients_with_ties(machine, op, seed):
    rng = random.Random(f"{machine} {op} {seed}")
    size, strides, padding = random_window(rng, 2)
    size[1] += rng.choice([0, 3])
    strides = [1, *size, 1] if seed == 2 else strides
    x = noise(2, rng.randint(4, 9), rng.randint(7, 11), rng.choice([1, 19])).round()
    assert_gradients_compile(
        lambda x: getattr(raw, op)(x, ksize=[1, *size, 1], strides=strides, padding=padding), x
    )


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_max_pool_gradient_at_special_values(bad):
    x = noise(1, 4, 4, 2)
    x[0, :2, :2], x[0, 3, 3] = bad, bad
    options = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    body = with_shapes(gradients_of(lambda x: raw.MaxPool(x, **options)), [x])
    np.testing.assert_array_equal(*(Runner(body, [x], mode)(x)[0] for mode in ("always", "never")))


@pytest.mark.parametrize("is_training", [False, True])
def test_batch_norm_gradient(machine, is_training):
    def normalize(x, scale, offset):
        moments = noise(19, seed=2), abs(noise(19, seed=3))
        return raw.FusedBatchNormV3(
            x, scale, offset, *moments, is_training=is_training, exponential_avg_factor=0.1
        )[0]

    assert_gradients_compile(normalize, noise(3, 5, 4, 19), noise(19), noise(19, seed=1))


@pytest.mark.parametrize(
    "key", [np.s_[1:4], np.s_[:, ::-2], np.s_[2, None, ..., 1:], np.s_[-1, 3, 0], np.s_[3:1]]
)
def test_slice_gradient(key):
    assert_gradients_compile(lambda x: x[key], noise(5, 7, 3))


def test_slice_gradient_at_a_computed_index():
    x = noise(5, 7)

    def body(x, k):
        x.set_shape([5, 7])
        k.set_shape([])
        return gradients_of(lambda x: x[k, 1:])(x)

    assert_compiles(body, x, i32(-2))


@pytest.mark.parametrize(("m", "k", "n"), [(9, 96, 32), (20, 7 * 13, 5), (3, 101, 17)])
def test_a_long_sum_in_parts(machine, monkeypatch, m, k, n):
    monkeypatch.setattr(selection, "_CACHE_BYTES_PER_TERM", 1 << 16)
    assert_compiles(lambda x, y: raw.MatMul(x, y, transpose_a=True), noise(k, m), noise(k, n))


@pytest.mark.parametrize(
    ("shape", "order"), [((33, 130), (1, 0)), ((16, 16), (1, 0)), ((3, 17, 5, 19), (0, 3, 2, 1))]
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_transposes_by_squares(machine, shape, order, dtype):
    x, y = noise(*shape, dtype=dtype), noise(*shape, dtype=dtype, seed=1).transpose(order)
    assert_compiles(lambda x, y: (raw.Transpose(x, order), raw.Transpose(x + x, order) * y), x, y)


def outcome_by_mode(monkeypatch, make):
    """`make` gives a function and its variables. Three calls' results, and the variables afterwards."""
    outcomes = []
    for mode in ("always", "never"):
        monkeypatch.setenv("TAILRACE_JIT", mode)
        step, variables = make()
        outcomes.append([np.asarray(x) for x in (*(step() for _ in range(3)), *variables)])
        if mode == "always":
            found = profile(
                step.get_concrete_function().closure.executable,
                step,
                1,
            )
    for got, want in zip(*outcomes, strict=True):
        assert_close(got, want)
    return found


def test_a_training_step_is_one_program(monkeypatch):
    def make():
        weights = [tr.Variable(noise(3, 3, 2, 8)), tr.Variable(noise(8)), tr.Variable(0.1 * noise(72, 4))]
        slots = [tr.Variable(np.zeros(w.dims, np.float32)) for w in weights for _ in "mv"]

        @tr.function
        def step():
            with tr.GradientTape() as tape:
                y = raw.Conv2D(noise(5, 6, 6, 2), weights[0], strides=[1] * 4, padding="SAME")
                y = raw.Relu(raw.BiasAdd(y, weights[1]))
                y = raw.MaxPool(y, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
                logits = raw.Reshape(y, [5, -1]) @ weights[2]
                loss = raw.Mean(raw.SparseSoftmaxCrossEntropyWithLogits(logits, i32([0, 1, 2, 3, 0]))[0], 0)
            for w, m, v, g in zip(
                weights, slots[::2], slots[1::2], tape.gradient(loss, weights), strict=True
            ):
                raw.ResourceApplyAdam(w, m, v, 0.9, 0.99, 0.01, 0.9, 0.99, 1e-3, g)
            return loss

        return step, weights + slots

    found = outcome_by_mode(monkeypatch, make)
    assert len(found.programs) == 1 and not found.interpreted


def test_reads_see_the_writes_before_them_and_no_others(monkeypatch):
    def make():
        v, w = tr.Variable(noise(4, 3)), tr.Variable(noise(4, 3, seed=1))

        @tr.function
        def step():
            before = v.read_value()
            v.assign(w)
            w.assign(before * 2)
            looped = tr.while_loop(lambda k, t: k < 3, lambda k, t: (k + 1, t + v.sparse_read(k)), [0, w[0]])[
                1
            ]
            tr.cond(tr.constant(True), lambda: v.assign_add(w), lambda: v.assign_sub(w))
            return before + v + looped

        return step, [v, w]

    assert not outcome_by_mode(monkeypatch, make).interpreted


def test_writes_in_a_loop_and_a_branch(monkeypatch):
    def make():
        v = tr.Variable(noise(3))

        def turn(k):
            tr.cond(v[0] > 0, lambda: v.assign_sub(v * 0.5 + 1), lambda: v.assign_add(abs(v) + 1))
            return k + 1

        return tr.function(
            lambda: raw.Cast(tr.while_loop(lambda k: k < 3, turn, [0])[0], DstT="float32") * v
        ), [v]

    assert not outcome_by_mode(monkeypatch, make).interpreted


def test_one_variable_behind_two_handles(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")

    @tr.function
    def step(first, second):
        raw.AssignAddVariableOp(first, 1.0)
        return raw.ReadVariableOp(second, dtype="float32") * 2

    v, w = tr.Variable(1.0), tr.Variable(10.0)
    assert [float(step(a.handle, b.handle)) for a, b in [(v, w), (v, v), (w, v)]] == [20, 6, 6]


def test_a_failed_check_leaves_the_writes_before_it(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    early, late = tr.Variable(0), tr.Variable(0)

    @tr.function
    def step(x):
        early.assign_add(1)
        raw.Assert(x > 0, ["negative"])
        late.assign_add(1)

    step(tr.constant(1))
    with pytest.raises(tr.errors.InvalidArgumentError, match="negative"):
        step(tr.constant(-1))
    assert (int(early), int(late)) == (2, 1)


def test_concurrent_updates_are_not_lost(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    dense, rows = tr.Variable(np.zeros(20000, np.int32)), tr.Variable(np.zeros((4, 5000), np.int32))
    add = tr.function(lambda: dense.assign_add(raw.OnesLike(dense), read_value=False))

    def work(_):
        add()
        rows.scatter_add(tr.IndexedSlices(np.ones((1, 5000), np.int32), [2]))
        return len(np.unique(rows.sparse_read(2)))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(work, range(400))) == {1}
    assert (dense.numpy() == 400).all() and (rows.numpy()[2] == 400).all()


def test_a_scatter_works_in_place_but_changes_no_earlier_read():
    v, change = tr.Variable(np.zeros((3, 2), np.float32)), tr.IndexedSlices([[1.0, 1.0]], [1])
    for read in (v.read_value, lambda: v[1], lambda: np.asarray(v)):
        earlier, total = read(), v.numpy().sum()
        v.scatter_add(change)
        assert np.sum(earlier) == total
    del earlier
    address = v.state.read().ctypes.data
    v.scatter_add(change)
    assert v.state.read().ctypes.data == address and v.numpy().sum() == 8


def test_large_eager_ops_are_compiled_once_that_pays(monkeypatch):
    monkeypatch.setattr(tiering, "_COMPILE_SECONDS_PER_NODE", 0.0)
    compiled = []
    compile_region = CompilationPlanner.compile
    monkeypatch.setattr(
        CompilationPlanner, "compile", lambda *args, **how: compiled.append(1) or compile_region(*args, **how)
    )
    x = noise(3, 5, math.ceil(eager_execution.LARGE / 15) + 1)
    for _ in range(3):
        assert_close(
            raw.LeakyRelu(tr.constant(x), alpha=0.375).numpy(), np.where(x > 0, x, x * np.float32(0.375))
        )
    assert len(compiled) == 1
    with pytest.raises(tr.errors.InvalidArgumentError, match="op AddV2"):
        tr.constant(np.zeros(1 << 17)) + tr.constant(np.zeros(3))


def test_eager_steps_keep_their_values_and_errors_as_their_ops_are_compiled(monkeypatch):
    monkeypatch.setattr(tiering, "_COMPILE_SECONDS_PER_NODE", 0.0)
    value, change = (noise(257, 259, seed=seed).astype(np.float64) for seed in (1, 2))
    variable, logits, labels = tr.Variable(value), noise(37, 11).astype(np.float64), np.arange(37) % 11
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(37), labels]
    for _ in range(4):
        before = variable.value()
        variable.assign_sub(change).assign_add(2 * change)
        np.testing.assert_array_equal(before.numpy(), value)
        np.testing.assert_array_equal(variable.numpy(), value := value - change + 2 * change)
        with pytest.raises(tr.errors.InvalidArgumentError, match="shapes of the variable and of the update"):
            raw.AssignSubVariableOp(variable.handle, change[:1])
        assert_close(tr.nn.sparse_softmax_cross_entropy_with_logits(labels, logits).numpy(), losses)
        with pytest.raises(tr.errors.InvalidArgumentError, match=r"labels\[10\] is 11"):
            tr.nn.sparse_softmax_cross_entropy_with_logits(labels + 1, logits)


def test_an_eager_op_is_compiled_although_most_of_its_calls_are_not_timed(monkeypatch):
    ticks, decisions, compiled = itertools.count(), [], []
    monkeypatch.setattr(regions, "time", SimpleNamespace(perf_counter=lambda: next(ticks) * 2e-5))

    def counted(method, calls):
        def call(planner, *args, **how):
            calls.extend(node for node in planner._nodes if node.attrs.get("alpha") == 0.4375)
            return method(planner, *args, **how)

        return call

    for name, calls in (("note_lack_of_code", decisions), ("compile", compiled)):
        monkeypatch.setattr(CompilationPlanner, name, counted(getattr(CompilationPlanner, name), calls))
    x = noise(7, eager_execution.LARGE // 7 + 2)
    for _ in range(600):
        assert_close(raw.LeakyRelu(x, alpha=0.4375).numpy(), np.where(x > 0, x, x * np.float32(0.4375)))
    assert len(compiled) == 1
    assert len(decisions) < 60


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    shape, dtype = (7, memory.RECYCLED_FROM // 16), np.dtype(np.float32)
    first = memory.recycled(shape, dtype)
    address, part = first.ctypes.data, first[2].view(np.int32)[::2]
    del first
    second = memory.recycled(shape, dtype)
    assert not np.shares_memory(second, part)
    del part
    assert memory.recycled(shape, dtype).ctypes.data == address
