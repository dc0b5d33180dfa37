"""What makes a training step quick: few copies, early sums, and embeddings' gradients that stay sparse."""

import random

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler import pipeline
from tailrace.core.dispatch import raw
from tests.compiler.test_training import assert_gradients_compile, with_shapes
from tests.support.cases import i32, noise
from tests.support.graphs import Runner, assert_compiles


def arena_bytes(found):
    (code,) = found.programs
    return code.program.arena_bytes


def details(found):
    return [kernel.step.detail for kernel in found.kernels]


def test_a_result_that_others_read_is_not_copied():
    def step(m, g):
        moment = raw.Tanh(m + g)
        return moment, raw.Exp(moment) * g

    assert len(assert_compiles(step, noise(9, 20), noise(9, 20, seed=1)).kernels) == 2


@pytest.mark.parametrize("kind", ["Sum", "Prod", "Max", "Min"])
def test_segments_that_are_mostly_empty(kind):
    ids = i32([7, -1, 0, 39, 7, 7, -3, 2])
    assert_compiles(lambda x, ids: getattr(raw, f"UnsortedSegment{kind}")(x, ids, 40), noise(8, 3, 5), ids)


def test_empty_segments_are_not_stored_for_a_single_reader():
    def step(table, x, ids):
        return table * 0.9 + raw.UnsortedSegmentSum(x, ids, 2000)

    ids = np.random.default_rng(0).integers(-2, 2000, 300, np.int32) // 50 * 50
    inputs = noise(2000, 16), noise(300, 16), ids
    assert arena_bytes(assert_compiles(step, *inputs)) < inputs[0].nbytes
    with pytest.raises(tr.errors.InvalidArgumentError):
        Runner(step, inputs, "always")(*inputs[:2], ids + 1000)


def test_scatters_of_bools():
    def body(flags, indices):
        marked = raw.ScatterNd(indices, flags, i32([6]))
        return marked, raw.TensorScatterUpdate(marked, indices[:2], raw.LogicalNot(flags[:2]))

    assert_compiles(body, np.array([True, False, False, True, False]), i32([[4], [1], [4], [0], [0]]))


@pytest.mark.parametrize("k", [-1, 0, 2, 9])
def test_in_top_k(k):
    x = noise(40, 7).round()
    x[0, 1], x[1, 2] = np.nan, -np.inf
    targets = np.arange(40, dtype=np.int32) % 9 - 1
    assert_compiles(lambda x, y, k: [raw.InTopKV2(x, y, k), raw.InTopK(x, y, k=3)], x, targets, i32(k))


@pytest.mark.parametrize("seed", range(3))
def test_products_that_read_their_right_operand_in_place(machine, seed):
    rng = random.Random(f"{machine} {seed}")
    m, k, n = rng.choice([2, 5, 13]), rng.choice([3, 40, 1100]), rng.choice([16, 64, 128])

    def body(x, y):
        heads = raw.Einsum([x, raw.Reshape(y, [k, 2, n])], equation="hmk,khn->mhn")
        return heads, raw.MatMul(x[0], y[:, n:]), raw.MatMul(x[1], y[::-1, :n])

    found = assert_compiles(body, noise(2, m, k), noise(k, 2 * n, seed=1))
    assert k > 1000 or m < 13 or "Einsum" not in details(found)


def test_a_transposed_product_is_summed_in_parts():
    found = assert_compiles(lambda x, y: raw.MatMul(x, y, transpose_a=True), noise(4096, 9), noise(4096, 16))
    assert "product 9x4096x16" not in " ".join(details(found))


def test_early_sums_spare_memory(monkeypatch):
    def layers(x, *weights):
        for w in weights:
            x = raw.Tanh(raw.MatMul(x, w))
        return x

    def needed():
        weights = [noise(32, 32, seed=k) / 6 for k in range(5)]
        return arena_bytes(assert_gradients_compile(layers, noise(600, 32), *weights))

    early = needed()
    monkeypatch.setattr(pipeline, "reduce_early", lambda function: None)
    monkeypatch.setenv("TAILRACE_THREADS", "5")  # so that the cache does not answer
    assert early < 0.8 * needed()


def test_readers_repeat_trivial_work():
    def body(x, mean):
        centred = x - mean
        return raw.Tanh(centred), raw.Exp(centred)

    assert "Sub" not in details(assert_compiles(body, noise(30, 20), noise(30, 1)))


@pytest.mark.parametrize("seed", range(6))
def test_loops_whose_variables_and_lists_trade_values(seed):
    """Each new value is some old one, or work on two, so every order of the final copies matters."""
    rng = random.Random(seed)
    picks = [(rng.randrange(5), rng.choice([None, rng.randrange(5)])) for _ in range(5)]

    def turn(i, a, b, c, *lists):
        old = [a, b, c, *(x.read(i) for x in lists)]
        new = [old[j] if k is None else raw.Tanh(old[j] - 0.5 * old[k]) for j, k in picks]
        return i + 1, *new[:3], lists[0].write(i, new[3]), lists[1].write((i + 1) % 4, new[4])

    def body(x):
        lists = [tr.TensorArray(tr.float32, 4, clear_after_read=False).unstack(x * k) for k in (2, 3)]
        _, *state = tr.while_loop(lambda i, *_: i < 4, turn, [0, x[0], x[1], x[2], *lists])
        return *state[:3], *(items.stack() for items in state[3:])

    x = noise(4, 3, 5)
    assert_compiles(with_shapes(body, [x]), x)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_of_a_filter_with_few_outputs(machine, seed):
    rng = random.Random(f"{machine} {seed}")
    settings = {"padding": rng.choice(["SAME", "VALID"]), "dilations": [1, rng.choice([1, 2]), 1, 1]}
    shape = [rng.randint(1, 3), rng.randint(1, 4), rng.choice([16, 21]), rng.randint(1, 4)]

    def forward(x, filters):
        return raw.Conv2D(x, filters, strides=[1, 1, 1, 1], **settings)

    assert_gradients_compile(forward, noise(2, 7, 9, shape[2]), noise(*shape, seed=1))


def test_an_infinite_pixel_spoils_only_the_taps_that_meet_it():
    def body(x, dy):
        return raw.Conv2DBackpropFilter(x, i32([2, 2, 16, 1]), dy, strides=[1, 1, 1, 1], padding="VALID")

    x, dy = noise(1, 4, 4, 16), noise(1, 3, 3, 1)
    x[0, 0, 0, 0] = np.inf
    assert np.isfinite(Runner(body, [x, dy], "always")(x, dy)[0]).sum() == 63


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, "VALID"), (2, 2, "SAME"), (3, 2, "SAME"), (2, 3, "VALID")]
)
def test_the_gradient_of_a_solid_max_pool_goes_to_every_tie(size, stride, padding):
    def forward(x):
        return raw.MaxPool3D(
            x, ksize=[1, size, size, size, 1], strides=[1, *[stride] * 3, 1], padding=padding
        )

    assert_gradients_compile(forward, noise(2, 5, 4, 7, 3).round())
