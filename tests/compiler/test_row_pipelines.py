"""Each kind of tile as a stage of a pipeline, which must give what the separate steps give."""

import numpy as np
import pytest

from tailrace.compiler.cpu import generator
from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.tiles import selection, winograd
from tailrace.compiler.cpu.tiles.micro_kernels import paired
from tailrace.compiler.cpu.tiles.row_pipeline import merge_into_pipeline
from tailrace.compiler.cpu.tiles.winograd_transforms import Transform
from tailrace.compiler.ir.kernels import Role, Write
from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import run_natively
from tests.support.targets import use_target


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


def two_convolutions(x):
    return convolve(raw.Relu(convolve(raw.Tanh(convolve(x, 1, 40, 33)), 3, 33, 35)), 3, 35, 21)


def residual(x):
    expanded = convolve(x, 1, 40, 48)
    return raw.AddV2(expanded, convolve(depthwise(expanded, 3, 48), 1, 48, 48))


def pooled(x):
    window = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    return depthwise(raw.MaxPool(convolve(x, 3, 40, 24, stride=2), **window), 3, 24)


def scores(x):
    return raw.MatMul(raw.Reshape(x, [-1, 40]), noise(40, 50) / 6)


def transposed(x):
    """Each row of the second product needs every row of the first."""
    return raw.MatMul(raw.Relu(scores(x)), noise(2 * 23 * 13, 20) / 24, transpose_a=True)


def scans(x):
    down_columns = raw.Cumsum(raw.Reshape(scores(x), [46, 13, 50]), 1)
    return raw.MatMul(raw.Cumsum(raw.Reshape(down_columns, [-1, 50]), 1), noise(50, 20) / 7)


# With the tiles that each must use.
BODIES = {
    "halo": (bottleneck(size=3), ["product", "depthwise"]),
    "strided": (bottleneck(size=5, stride=2), ["product", "depthwise"]),
    "dilated_without_padding": (bottleneck(size=3, padding="VALID", dilation=2), ["product", "depthwise"]),
    "winograd": (two_convolutions, ["product", "norms of pixels", "winograd"]),
    "residual": (residual, ["product", "depthwise"]),
    "pooled": (pooled, ["product", "depthwise"]),
    "softmax": (lambda x: raw.Softmax(scores(x)), ["product"]),
    "transposed": (transposed, ["product"]),
    "scans": (scans, ["product", "running add"]),
    "top_k": (lambda x: raw.TopKV2(raw.Cast(scores(x), DstT="int32"), 3)[1], ["product", "top-k"]),
}


@pytest.fixture(params=["sse2", "zen5"])
def is_paired(request, monkeypatch):
    def plan(target, image, filters, w, is_weight, may_round):
        axes = {0: Transform(4, 3), 1: Transform(2, 3)}
        fits = w.size == (3, 3) and w.strides == (1, 1)
        return winograd.Plan.of(target, axes, image.shape[0], w, filters, is_weight) if fits else None

    monkeypatch.setenv("TAILRACE_THREADS", "3")
    monkeypatch.setattr(loader, "_CYCLES_WORTH_A_THREAD", 1)
    monkeypatch.setattr(paired, "_WORTH_PAIRING", np.inf)
    monkeypatch.setattr(selection, "plan_winograd", plan)
    return use_target(monkeypatch, request.param).has_spare_adders


@pytest.fixture
def pipeline_everything(monkeypatch, tmp_path):
    """From the moment it is called. Gives the tiles that were merged."""

    def start(block_rows):
        merged = []

        def merge(program):
            writes = [s for s in program.call.statements if isinstance(s, Write)]
            merged.extend(str(kernel.tile) for write in writes for kernel in write.kernels)
            assert merge_into_pipeline(program, writes, "pipeline", block_rows)

        monkeypatch.setattr(generator, "pipeline_attention", merge)
        monkeypatch.setenv("TAILRACE_CACHE_DIR", str(tmp_path / f"blocks of {block_rows}"))
        return merged

    return start


@pytest.mark.parametrize("name", BODIES)
def test_stages_give_what_separate_steps_do(is_paired, pipeline_everything, name):
    (body, tiles), x = BODIES[name], noise(2, 23, 13, 40)
    x[1, 7, 5, 3] = 1e4  # The guards send what it touches through plain sums.
    (want,), _ = run_natively(body, x)
    for block_rows in (1, 29):
        merged = pipeline_everything(block_rows)
        (got,), found = run_natively(body, x)
        assert len(found.kernels) == 1 and all(any(tile in text for text in merged) for tile in tiles)
        assert any("paired" in text for text in merged) == is_paired
        if is_paired:  # A strip with an outlier is summed plainly, and strips now start at other rows.
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-2)
        else:
            np.testing.assert_array_equal(got, want)


def test_passed_tensors_take_only_a_few_rows_of_memory(pipeline_everything):
    x, row_bytes = noise(2, 200, 16, 40), 18 * 72 * 4
    pipeline_everything(4 * 16)
    _, found = run_natively(bottleneck(size=3), x)
    (program,) = (native.program for native in found.programs)
    # Four rows of the filter's results, and those with their halo. Between images there is more padding.
    assert program.arena_bytes == 0 and program.scratch_bytes <= (4 + 6) * row_bytes + (16 << 10)


def test_a_tensor_that_is_needed_elsewhere_is_not_passed(monkeypatch):
    answers = []

    def merge(program):
        writes = [s for s in program.call.statements if isinstance(s, Write)]
        assert writes[0].out.role is Role.TEMPORARY
        answers.append(merge_into_pipeline(program, writes[:2], "pipeline", 8))

    def body(x):
        hidden = scores(x)
        return raw.MatMul(hidden, noise(50, 20)), raw.MatMul(hidden, noise(50, 30))

    monkeypatch.setattr(generator, "pipeline_attention", merge)
    run_natively(body, noise(64, 40))
    assert answers == [False]
