"""Chains of kernels as pipelines, which must give exactly what the separate steps give."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.cpu import chains
from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.target import TARGETS
from tailrace.compiler.cpu.tiles.micro_kernels import paired
from tailrace.compiler.cpu.tiles.row_pipeline import Cut
from tailrace.core.dispatch import raw
from tests.compiler.test_every_length import assert_serves
from tests.support.cases import noise
from tests.support.graphs import run_natively
from tests.support.targets import compile_for, use_target


def convolve(x, size, channels, outputs, stride=1, padding="SAME"):
    filters = noise(size, size, channels, outputs) / (size * channels**0.5)
    return raw.Conv2D(x, filters, strides=[1, stride, stride, 1], padding=padding)


def depthwise(x, size, channels, stride=1, padding="SAME", dilation=1):
    attrs = {"strides": [1, stride, stride, 1], "dilations": [1, dilation, dilation, 1], "padding": padding}
    return raw.DepthwiseConv2dNative(x, noise(size, size, channels, 1) / size, **attrs)


def bottleneck(**how):
    def body(x):
        expanded = raw.Relu6(convolve(x, 1, 40, 72))
        return convolve(raw.Relu6(depthwise(expanded, channels=72, **how)), 1, 72, 21)

    return body


def padded_convolutions(x):
    return convolve(raw.Relu(convolve(x, 1, 40, 33)), 3, 33, 35, stride=2)


def pooled(x):
    window = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
    return depthwise(raw.MaxPool(convolve(x, 3, 40, 24, stride=2), **window), 3, 24)


def two_branches(x):
    return convolve(depthwise(x, 3, 40), 1, 40, 21) * convolve(x, 1, 40, 21)


def normed(x):
    hidden = raw.Softmax(depthwise(x, 7, 40))
    return x + convolve(raw.Tanh(convolve(hidden, 1, 40, 64)), 1, 64, 40)


def residual_within(x):
    """Two kernels read the expansion, so it stays in memory."""
    expanded = convolve(x, 1, 40, 48)
    return expanded + convolve(depthwise(expanded, 3, 48), 1, 48, 48)


def reversed_lines(x):
    return convolve(convolve(depthwise(x, 3, 40), 1, 40, 48)[:, ::-1], 1, 48, 21)


# With the steps that each has as a pipeline.
BODIES = {
    "halo": (bottleneck(size=3), 1),
    "strided": (bottleneck(size=5, stride=2), 1),
    "lines_skipped": (bottleneck(size=2, stride=3), 1),
    "dilated_without_padding": (bottleneck(size=3, padding="VALID", dilation=2), 1),
    "padded_convolutions": (padded_convolutions, 1),
    "pooled": (pooled, 1),
    "two_branches": (two_branches, 1),
    "normed": (normed, 1),
    "residual_within": (residual_within, 2),
    "reversed_lines": (reversed_lines, 2),
}


@pytest.fixture
def pipeline_with(monkeypatch, tmp_path):
    """From the moment it is called, every chain is as long as can be, with blocks of so many units."""
    monkeypatch.setenv("TAILRACE_THREADS", "3")
    monkeypatch.setattr(loader, "CYCLES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(chains, "_LEAST_BYTES", 0)

    def start(block_units):
        def estimate(links, *_):
            cut = Cut(links[-1].reader.rows.height, block_units, 0)
            return block_units and chains._Chain(links, cut, len(links) ** 2)

        monkeypatch.setattr(chains, "_estimate", estimate)
        monkeypatch.setenv("TAILRACE_CACHE_DIR", str(tmp_path / f"blocks of {block_units}"))

    return start


@pytest.mark.parametrize(
    ("target", "precision", "block_units"),
    [
        ("zen5", "float32", 1),
        pytest.param("avx2", "fast", 5, marks=pytest.mark.other_machine),
        pytest.param("sse2", "float32", 29, marks=pytest.mark.other_machine),
    ],
)
@pytest.mark.parametrize("name", BODIES)
def test_stages_give_what_separate_steps_do(monkeypatch, pipeline_with, name, target, precision, block_units):
    use_target(monkeypatch, target)
    monkeypatch.setenv("TAILRACE_PRECISION", precision)
    monkeypatch.setattr(paired, "_WORTH_PAIRING", np.inf)
    (body, steps), x = BODIES[name], noise(2, 23, 13, 40)
    x[1, 7, 5, 3] = 1e4  # The guards send the whole strip that it is in through plain sums.
    pipeline_with(0)
    (want,), _ = run_natively(body, x)
    pipeline_with(block_units)
    (got,), found = run_natively(body, x)
    assert len(found.kernels) == steps
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", ["halo", "strided", "pooled"])
def test_a_pipeline_serves_images_of_any_size(pipeline_with, name):
    pipeline_with(2)
    calls = [(1, 1, 1), (2, 2, 9), (3, 7, 3), (1, 8, 12), (2, 31, 30)]
    program = assert_serves(BODIES[name][0], [3, 37, 41], [40], calls)
    assert any("pipeline" in step.detail and "depthwise" in step.detail for step in program.call)


def block_of_mobilenet(size, threads):
    def body(x):
        expanded = tr.nn.relu6(convolve(x, 1, 16, 96))
        return convolve(tr.nn.relu6(depthwise(expanded, 3, 96)), 1, 96, 16)

    program = compile_for(TARGETS["avx512"], body, [noise(1, *size, 16)], threads=threads)
    return program, [step for step in program.call if step.symbol]


def test_large_tensors_between_layers_take_only_a_few_lines_of_memory():
    program, (step,) = block_of_mobilenet((600, 100), threads=2)
    assert program.arena_bytes == 0 and program.scratch_bytes < 600 * 100 * 96 * 4 / 20 and step.units > 600


def test_many_threads_do_not_repeat_the_halos_of_a_few_lines():
    _, steps = block_of_mobilenet((28, 200), threads=16)
    assert not any(step.detail.count("product") == 2 for step in steps)
    assert min(step.units for step in steps) >= 16
