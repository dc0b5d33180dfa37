"""Whole models whose signatures leave lengths open: one program answers every call after the first."""

import itertools
from functools import partial
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.runtime.jit.compilation_planner import CompilationPlanner
from tests.support.cases import noise
from tests.support.graphs import fenced_memory
from tests.support.tiers import interpreted_nodes, native_answers

SHAPES = [(2, 21, 16), (1, 13, 20), (3, 8, 9), (1, 30, 31), (2, 15, 10), (1, 12, 12), (1, 11, 23)]


def programs_added():
    return mock.patch.object(CompilationPlanner, "_add", autospec=True, side_effect=CompilationPlanner._add)


def convolve(x, size=3, stride=1, padding="SAME"):
    return tr.tanh(tr.nn.conv2d(x, 0.2 * noise(size, size, 4, 4), stride, padding))


def with_gradient(model):
    def run(x):
        with tr.GradientTape() as tape:
            tape.watch(x)
            loss = tr.reduce_sum(tr.sin(y := model(x)))
        return y, tape.gradient(loss, x)

    return run


@with_gradient
def strides_of_either_parity(x):
    y = tr.nn.depthwise_conv2d(convolve(x, 3, 2), noise(3, 3, 4, 1), [1, 2, 2, 1], "SAME")
    return y + tr.reduce_mean(tr.nn.avg_pool2d(convolve(x, 4, 3), 3, 2, "SAME"), [1, 2], keepdims=True)


@with_gradient
def skip_connections(x):
    small, size = tr.nn.max_pool2d(x, 2, 2, "SAME"), tr.shape(x)[1:3]
    return tr.concat([x, *(tr.image.resize(small, size, method) for method in ("bilinear", "nearest"))], 2)


def dilation_through_the_batch(x):
    pads, crops = tr.required_space_to_batch_paddings(tr.shape(x)[1:3], [2, 3], [[2, 2], [3, 3]])
    return [tr.batch_to_space(convolve(tr.space_to_batch(x, [2, 3], pads), padding="VALID"), [2, 3], crops)]


def letterbox(x):
    return [convolve(tr.image.resize_with_pad(x, 16, 16))]


def frames(x):
    y = abs(tr.signal.stft(tr.reshape(x, [tr.shape(x)[0], -1]), 40, 16, 64, pad_end=True))
    count = tr.shape(y)[1]
    return [tr.gather(y, tr.range(count - 1, -1, -1), axis=1) + tr.range(tr.cast(count, y.dtype))[:, None]]


def graph_network(x):
    rows = tr.reshape(x, [-1, 4])
    count = tr.shape(rows, tr.int64)[0] - 1
    edges = tr.stack([tr.range(count) // 3, tr.range(count)], 1)
    mixed = tr.sparse.sparse_dense_matmul(tr.SparseTensor(edges, rows[1:, 0], [count, count]), rows[:-1])
    graphs = tr.searchsorted(tr.constant([5, 5, 90], tr.int64), edges[:, 1], "right")
    return [tr.math.segment_max(mixed, graphs)]


@pytest.mark.parametrize(
    "model",
    [
        strides_of_either_parity,
        skip_connections,
        dilation_through_the_batch,
        letterbox,
        frames,
        graph_network,
    ],
    ids=["strides", "skips", "dilation", "letterbox", "frames", "graph"],
)
def test_one_program_serves_a_loaded_function(model, monkeypatch, tmp_path):
    root, calls = tr.Module(), [noise(*shape, 4) for shape in SHAPES]
    monkeypatch.setenv("TAILRACE_JIT", "never")
    root.run = tr.function(model, input_signature=[tr.TensorSpec([None, None, None, 4])])
    wanted = list(map(root.run, calls))
    tr.saved_model.save(root, tmp_path)
    monkeypatch.setenv("TAILRACE_JIT", "blocking")
    with interpreted_nodes() as nodes, programs_added() as added, fenced_memory():
        run = tr.saved_model.load(tmp_path).run
        run(calls[0])
        nodes.clear()
        for x, want in zip(calls[1:], wanted[1:], strict=True):
            for a, b in zip(run(x), want, strict=True):
                np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max(), strict=True)
    assert not nodes and added.call_count == 1


def test_a_second_program_takes_every_branch_on_lengths(monkeypatch):
    def halve_twice(x):
        for axis in (0, 1, 0, 1):
            pads = [[0, 1 - axis], [0, axis]]
            x = tr.cond(tr.shape(x)[axis] % 2 == 1, partial(tr.pad, x, pads), partial(tr.identity, x))
            x = x[:, ::2] - x[:, 1::2] if axis else x[::2] - x[1::2]
        return x

    calls = [noise(*shape) for shape in itertools.product(range(8, 12), repeat=2)]
    monkeypatch.setenv("TAILRACE_JIT", "never")
    wanted = list(map(halve_twice, map(tr.constant, calls)))
    monkeypatch.setenv("TAILRACE_JIT", "blocking")
    run = tr.function(halve_twice, input_signature=[tr.TensorSpec([None, None])])
    with native_answers() as answers, programs_added() as added:
        for x, want in zip(calls, wanted, strict=True):
            tr.warm_up(run, x)
            answers.clear()
            np.testing.assert_array_equal(run(x), want, strict=True)
            assert answers == [True]
    assert added.call_count == 2


def test_a_region_whose_code_declines_every_call_is_cut(monkeypatch):
    """A measured length cannot be -1."""

    def flatten(x):
        y = tr.tanh(x @ noise(32, 32))
        return tr.reshape(y, [tr.cast(tr.sign(x[0, 0]), tr.int32), 16])

    monkeypatch.setenv("TAILRACE_JIT", "blocking")
    run = tr.function(flatten, input_signature=[tr.TensorSpec([None, 32])])
    with native_answers() as answers:
        for seed in range(24):
            x = -abs(noise(5, 32, seed=seed))
            np.testing.assert_allclose(run(x), np.tanh(x @ noise(32, 32)).reshape(-1, 16), atol=1e-5)
    assert answers
