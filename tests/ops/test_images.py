"""What TensorFlow's CPU kernels cannot vouch for, checked against equivalents that they can."""

import tracemalloc

import numpy as np
import pytest

import tailrace.ops  # noqa: F401
from tailrace.core.dispatch import raw
from tailrace.core.errors import UnimplementedError
from tailrace.ops.nn import convolution
from tests.support.cases import assert_close, i32, noise, read_table, recorded_outcome


def run(op, *inputs, **attrs):
    outputs = getattr(raw, op)(*inputs, **attrs)
    return np.asarray(outputs[0] if isinstance(outputs, tuple) else outputs)


def accepted(*tables, where=lambda case: True):
    return [
        pytest.param(case, outcome, id=f"{table}-{name}")
        for table in tables
        for name, case in read_table(table).items()
        if where(case) and not isinstance(outcome := recorded_outcome(table, name), str)
    ]


def channels_second(entries, width=1):
    """Reorder a list that has `width` entries for each axis."""
    return [*entries[:width], *entries[-width:], *entries[width:-width]]


@pytest.mark.parametrize(
    ("case", "expected"),
    accepted("convolution", "pooling", "blocks", where=lambda case: "Batch" not in case.op),
)
def test_channels_first_is_the_transpose(case, expected):
    inputs, attrs = list(case.inputs), dict(case.attrs)
    image = 2 if "Backprop" in case.op else 0
    inputs[image] = np.moveaxis(inputs[image], -1, 1)
    rank = inputs[image].ndim
    inputs = [i32(channels_second(x)).astype(x.dtype) if x.shape == (rank,) else x for x in inputs]
    for name, width in {"ksize": 1, "strides": 1, "dilations": 1, "explicit_paddings": 2}.items():
        if name in attrs:
            attrs[name] = channels_second(attrs[name], width)
    y = run(case.op, *inputs, **attrs, data_format="NCHW" if rank == 4 else "NCDHW")
    assert_close(np.moveaxis(y, 1, -1), expected[0])


def test_vectorized_layout_is_refused():
    with pytest.raises(UnimplementedError, match="NCHW_VECT_C"):
        raw.SpaceToDepth(noise(1, 1, 2, 2, 4), block_size=2, data_format="NCHW_VECT_C")


@pytest.mark.parametrize(
    ("op", "x", "w", "gaps"),
    [
        ("DepthwiseConv2dNative", (1, 7, 8, 2), (3, 2, 2, 2), (2, 3)),
        ("Conv3D", (1, 5, 6, 7, 2), (2, 2, 3, 2, 3), (3, 1, 2)),
    ],
)
def test_dilation_is_a_filter_with_holes(op, x, w, gaps):
    x, w = noise(*x), noise(*w)
    holed = np.zeros([(n - 1) * gap + 1 for n, gap in zip(w.shape, (*gaps, 1, 1), strict=True)], np.float32)
    holed[tuple(slice(None, None, gap) for gap in gaps)] = w
    attrs = {"strides": [1] * x.ndim, "padding": "SAME"}
    assert_close(run(op, x, w, dilations=[1, *gaps, 1], **attrs), run(op, x, holed, **attrs))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("fan_in", [4, 2, 1])
@pytest.mark.parametrize(
    ("forward", "back", "axes"),
    [("Conv2D", "Conv2DBackpropInput", 2), ("Conv3D", "Conv3DBackpropInputV2", 3)],
)
def test_backprop_is_the_adjoint_with_groups_and_dilations(forward, back, axes, fan_in, padding):
    x = noise(2, *(7, 8, 6)[:axes], 4, dtype="float64")
    w = noise(*(3, 2, 2)[:axes], fan_in, 8, dtype="float64")
    attrs = {"strides": [1, *(2, 1, 3)[:axes], 1], "dilations": [1, *(2, 3, 1)[:axes], 1], "padding": padding}
    y = run(forward, x, w, **attrs)
    dy = noise(*y.shape, dtype="float64")
    assert_close(np.vdot(run(back, i32(x.shape), w, dy, **attrs), x), np.vdot(dy, y))


@pytest.mark.parametrize("shape", [(40, 2, 2, 4), (2, 20, 9, 4), (2, 2, 150, 4)])
@pytest.mark.parametrize("fan_in", [4, 2])
def test_blocks_of_patches_cover_the_output(shape, fan_in, monkeypatch):
    inputs, attrs = (noise(*shape), noise(2, 3, fan_in, 6)), {"strides": [1] * 4, "padding": "SAME"}
    whole = run("Conv2D", *inputs, **attrs)
    monkeypatch.setattr(convolution, "_PATCH_BUDGET", 1)
    assert_close(run("Conv2D", *inputs, **attrs), whole)


def test_patches_are_never_all_in_memory():
    x, w = noise(1, 256, 256, 16), noise(7, 7, 16, 4)
    tracemalloc.start()
    try:
        run("Conv2D", x, w, strides=[1] * 4, padding="SAME")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 5 * x.nbytes  # All the patches would take 49 times its size.


@pytest.mark.parametrize(
    ("case", "expected"), accepted("normalization", where=lambda case: case.op != "LRN" and not case.compared)
)
def test_inference_with_the_batch_moments_is_training(case, expected):
    y, _, _, mean, variance, *_ = expected
    outputs = getattr(raw, case.op)(*case.inputs[:3], mean, variance, **case.attrs, is_training=False)
    for got, want in zip(outputs, (y, mean, variance), strict=False):
        assert_close(np.asarray(got), want)
