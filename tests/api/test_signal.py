"""What TensorFlow has no CPU kernels for, and so no recording."""

import numpy as np
import pytest

import tailrace as tr
from tests.support.cases import assert_close, noise


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize(("lengths", "axes"), [(None, None), ([5, 2], [2, 0]), (None, [-2]), ([2, 7], None)])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_transforms_along_any_axes_are_numpys(name, lengths, axes, norm):
    x = noise(3, 4, 6, dtype="float64")
    x = x if name == "rfftn" else x + 1j * x[::-1]
    want = getattr(np.fft, name)(x, lengths, axes or (lengths and [-2, -1]), norm)
    assert_close(getattr(tr.signal, f"{name}d")(tr.constant(x), lengths, axes, norm).numpy(), want)


def test_framing_needs_no_rank():
    def both_ways(x):
        frames = tr.signal.frame(x, 4, 3, pad_end=True, pad_value=9, axis=-2)
        return frames, tr.signal.inverse_stft(tr.signal.stft(x, 3, 2, pad_end=True), 3, 2)

    x = noise(2, 5, 7)
    traced = tr.function(both_ways, input_signature=[tr.TensorSpec(None)])
    for got, want in zip(traced(x), both_ways(x), strict=True):
        assert_close(got.numpy(), want.numpy())
