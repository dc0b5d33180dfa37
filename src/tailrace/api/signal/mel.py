"""Spectra on the mel scale of pitch."""

import math
from typing import Any

from tailrace.api.arrays.creation import linspace
from tailrace.api.wrapping import as_tensor, length_of
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Triangular filters, evenly spaced on HTK's mel scale, as columns."""
    nyquist = raw.Cast(sample_rate, DstT=dtype) / 2
    highest = math.inf if nyquist.static.value is None else float(nyquist.static.value)
    if not 0 <= lower_edge_hertz < upper_edge_hertz <= highest:
        raise invalid("the edges must be 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2")

    def mel(hertz: Any) -> Tensor:
        return 1127.0 * raw.Log(1.0 + convert_to_tensor(hertz, dtype) / 700.0)

    bins = mel(linspace(raw.ZerosLike(nyquist), nyquist, num_spectrogram_bins))[:, None]
    edges = linspace(mel(lower_edge_hertz), mel(upper_edge_hertz), num_mel_bins + 2)
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    return raw.Maximum(
        raw.Minimum((bins - low) / (middle - low), (high - bins) / (high - middle)), 0, name=name
    )


def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: str | None = None) -> Tensor:
    """The cosine transform of type II, scaled as HTK does."""
    x = as_tensor(log_mel_spectrograms)
    positions = converted(raw.Range(0, length := length_of(x, -1), 1), dtypes.float64)
    count = raw.Cast(length, DstT=dtypes.float64)
    basis = raw.Cos((positions[:, None] + 0.5) * positions * math.pi / count) * raw.Sqrt(2 / count)
    return raw.Einsum([x, converted(basis, x.dtype)], equation="...n,nk->...k", name=name)
