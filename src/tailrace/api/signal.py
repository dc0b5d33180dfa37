"""`tr.signal`: Fourier transforms, windows and spectrograms, along the last axes."""

import math
from collections.abc import Callable
from typing import Any

from tailrace.api.arrays.creation import linspace
from tailrace.api.math.elementwise import imag, real
from tailrace.api.wrapping import (
    as_index,
    as_tensor,
    axis_of,
    from_op,
    length_of,
    lengths_of,
    moved_axis,
    rank_of,
    refuse,
    reshaped,
    static_value,
)
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

__all__ = [
    *("fft", "fft2d", "fft3d", "fftshift", "frame", "hamming_window", "hann_window", "ifft", "ifft2d"),
    *("ifft3d", "ifftshift", "inverse_stft", "irfft", "irfft2d", "irfft3d", "linear_to_mel_weight_matrix"),
    *("mfccs_from_log_mel_spectrograms", "overlap_and_add", "rfft", "rfft2d", "rfft3d", "stft"),
    *("dct", "idct", "inverse_stft_window_fn"),
]

_SUFFIXES = {1: "", 2: "2D", 3: "3D"}

fft, fft2d, fft3d = (from_op(f"FFT{suffix}", "input") for suffix in _SUFFIXES.values())
ifft, ifft2d, ifft3d = (from_op(f"IFFT{suffix}", "input") for suffix in _SUFFIXES.values())


def _at_least(x: Tensor, lengths: Tensor, count: int) -> Tensor:
    """With zeros after, where one of the last `count` axes is shorter."""
    missing = raw.Maximum(lengths - as_index([length_of(x, axis) for axis in range(-count, 0)]), 0)
    if (known := missing.static.value) is not None and not known.any():
        return x
    return raw.Pad(x, raw.Pad(missing[:, None], [[rank_of(x, "a transform") - count, 0], [1, 0]]))


def _real_transforms(count: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def forward(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        """The input is cut or padded to `fft_length`."""
        x = convert_to_tensor(input_tensor, dtype_hint=dtypes.float32)
        lengths = as_index([length_of(x, k) for k in range(-count, 0)] if fft_length is None else fft_length)
        dtype = dtypes.complex128 if x.dtype is dtypes.float64 else dtypes.complex64
        op = getattr(raw, f"RFFT{_SUFFIXES[count]}")
        return op(_at_least(x, lengths, count), lengths, Tcomplex=dtype, name=name)

    def inverse(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        """By default the result's last length is even."""
        x = convert_to_tensor(input_tensor, dtype_hint=dtypes.complex64)
        usual = [*(length_of(x, k) for k in range(-count, -1)), raw.Maximum(2 * (length_of(x, -1) - 1), 0)]
        lengths = as_index(usual if fft_length is None else fft_length)
        x = _at_least(x, raw.ConcatV2([lengths[:-1], lengths[-1:] // 2 + 1], 0), count)
        return getattr(raw, f"IRFFT{_SUFFIXES[count]}")(x, lengths, Treal=x.dtype.real_dtype, name=name)

    return forward, inverse


(rfft, irfft), (rfft2d, irfft2d), (rfft3d, irfft3d) = map(_real_transforms, _SUFFIXES)


def _shift(sign: int) -> Callable[..., Tensor]:
    def shifted(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
        """Move the zero frequency to the middle of the axes, by default all, or back."""
        x = as_tensor(x)
        axes = range(rank_of(x, "fftshift")) if axes is None else [axes] if isinstance(axes, int) else axes
        return raw.Roll(
            x, as_index([sign * (length_of(x, axis) // 2) for axis in axes]), as_index(axes), name=name
        )

    return shifted


fftshift, ifftshift = _shift(1), _shift(-1)


def _raised_cosine(mean: float) -> Callable[..., Tensor]:
    def window(
        window_length: Any, periodic: bool = True, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        """As in TensorFlow, one of odd length is symmetric even if `periodic`."""
        if not (dtype := dtypes.as_dtype(dtype)).is_floating:
            raise invalid(f"a window holds floats, not {dtype}")
        length = converted(as_index(window_length), dtypes.int32)
        period = converted(length - (length % 2 if periodic else 1), dtype)
        angles = raw.DivNoNan(2 * math.pi * converted(raw.Range(0, length, 1), dtype), period)
        return raw.SelectV2(raw.Equal(length, 1), 1, mean - (1 - mean) * raw.Cos(angles), name=name)

    return window


hann_window, hamming_window = _raised_cosine(0.5), _raised_cosine(0.54)


def _frame_positions(count: Any, length: Any, step: Any) -> Tensor:
    return raw.Range(0, count, 1)[:, None] * step + raw.Range(0, length, 1)


def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """The axis becomes two: the frames, and the positions in each."""
    x = as_tensor(signal)
    axis = axis_of(axis, rank := rank_of(x, "frame"), "frame")
    total = length_of(x, axis)
    count = -(-total // frame_step) if pad_end else raw.Maximum(1 + (total - frame_length) // frame_step, 0)
    if pad_end:
        extra = raw.Maximum(frame_length + frame_step * (count - 1) - total, 0)
        x = raw.PadV2(x, [[0, extra if k == axis else 0] for k in range(rank)], pad_value)
    return raw.GatherV2(x, _frame_positions(count, frame_length, frame_step), axis, name=name)


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """The sum of frames that start `frame_step` apart."""
    x = as_tensor(signal)
    x.shape.with_rank_at_least(2)
    *outer, count, length = lengths_of(x, "overlap_and_add")
    positions = reshaped(_frame_positions(count, length, frame_step), [-1])
    samples = moved_axis(reshaped(x, [*outer, count * length]), -1, 0)
    total = raw.UnsortedSegmentSum(samples, positions, length + frame_step * (count - 1), name=name)
    return moved_axis(total, 0, -1)


def _transform_length(frame_length: Any, fft_length: Any) -> Any:
    """By default the next power of two."""
    if fft_length is not None:
        return fft_length
    if (known := static_value(frame_length)) is not None:
        return 1 << (known - 1).bit_length()
    powers = convert_to_tensor([1 << k for k in range(31)])
    return powers[raw.Sum(converted(powers < frame_length, dtypes.int32), 0)]


def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Callable[..., Tensor] | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    frames = frame(signals, frame_length, frame_step, pad_end)
    frames = frames if window_fn is None else frames * window_fn(frame_length, dtype=frames.dtype)
    return rfft(frames, [_transform_length(frame_length, fft_length)], name)


def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Callable[..., Tensor] | None = hann_window,
    name: str | None = None,
) -> Tensor:
    frames = irfft(stfts, [_transform_length(frame_length, fft_length)])
    frames = _at_least(frames, as_index([frame_length]), 1)[..., :frame_length]
    frames = frames if window_fn is None else frames * window_fn(frame_length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step, name)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Callable[..., Tensor] = hann_window, name: str | None = None
) -> Callable[..., Tensor]:
    """The window with which `inverse_stft` undoes `stft`."""

    def window(frame_length: Any, dtype: Any) -> Tensor:
        forward = forward_window_fn(frame_length, dtype=dtype)
        phases = raw.Range(0, frame_length, 1) % frame_step
        return forward / raw.GatherV2(
            raw.UnsortedSegmentSum(forward * forward, phases, frame_step), phases, 0
        )

    return window


def dct(
    input: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The cosine transform of the last axis, cut or padded to `n`, scaled as SciPy's."""
    if type not in (1, 2, 3, 4) or norm not in (None, "ortho") or (norm and type == 1) or (n or 1) < 0:
        raise invalid("type must be 1 to 4, n positive, and norm None or, unless type is 1, 'ortho'")
    refuse(axis=axis != -1)
    x = as_tensor(input) if n is None else _at_least(as_tensor(input), as_index([n]), 1)[..., :n]
    if type == 1:
        return real(rfft(raw.ConcatV2([x, x[..., -2:0:-1]], -1)), name)
    length = length_of(x, -1)
    k, count = converted(raw.Range(0, length, 1), x.dtype), raw.Cast(length, DstT=x.dtype)
    # Each type is a part of a longer Fourier transform, whose input is shifted by half a sample or not.
    first = raw.SelectV2(raw.Equal(k, 0), 0.5 ** (0.5 if norm else 1) + 0 * k, 1)
    x = x * first if type == 3 else x
    spectrum = rfft(x, [2 * length])[..., :length] if type == 2 else rfft(x, [4 * length])[..., 1::2]
    shift = (k if type == 2 else k + 0.5) * (0 if type == 3 else math.pi / 2 / count)
    y = 2 * (real(spectrum) * raw.Cos(shift) + imag(spectrum) * raw.Sin(shift))
    return raw.Mul(y, raw.Rsqrt(2 * count) * (first if type == 2 else 1), name=name) if norm else y


def idct(
    input: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Without `norm`, it undoes `dct` only up to a factor."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm, name)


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


name_functions(__name__)
