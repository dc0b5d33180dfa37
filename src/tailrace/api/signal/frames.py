"""Signals cut into overlapping frames, and the transforms of those."""

import math
from collections.abc import Callable
from typing import Any

from tailrace.api.signal.fourier import dct, irfft, resized, rfft
from tailrace.api.signal.windows import hann_window, vorbis_window
from tailrace.api.wrapping import (
    as_tensor,
    axis_of,
    length_of,
    moved_axis,
    reshaped,
    static_value,
    with_last_axes,
)
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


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
    axis = axis if x.ndim is None else axis_of(axis, x.ndim, "frame")
    total = length_of(x, axis)
    count = -(-total // frame_step) if pad_end else raw.Maximum(1 + (total - frame_length) // frame_step, 0)
    if pad_end:
        extra = raw.Maximum(frame_length + frame_step * (count - 1) - total, 0)
        if (rank := x.ndim) is None:
            paddings: Any = raw.OneHot(axis % raw.Rank(x), raw.Rank(x), extra, 0)[:, None] * [0, 1]
        else:
            paddings = [[0, extra if k == axis else 0] for k in range(rank)]
        x = raw.PadV2(x, paddings, pad_value)
    return raw.GatherV2(x, _frame_positions(count, frame_length, frame_step), axis, name=name)


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """The sum of frames that start `frame_step` apart."""
    x = as_tensor(signal)
    x.shape.with_rank_at_least(2)
    count, length = length_of(x, -2), length_of(x, -1)
    positions = reshaped(_frame_positions(count, length, frame_step), [-1])
    samples = moved_axis(with_last_axes(x, 2, [count * length]), -1, 0)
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
    frames = resized(frames, frame_length)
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


def _tapered(frames: Tensor, window_fn: Callable[..., Tensor] | None) -> Tensor:
    """With no window, a flat one whose squares add up to 1 where two frames overlap."""
    return frames * (
        math.sqrt(0.5) if window_fn is None else window_fn(length_of(frames, -1), dtype=frames.dtype)
    )


def mdct(
    signals: Any,
    frame_length: Any,
    window_fn: Callable[..., Tensor] | None = vorbis_window,
    pad_end: bool = False,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The modified cosine transform of frames that overlap by half. Each gives half as many numbers."""
    if (static_value(frame_length) or 0) % 4:
        raise invalid(f"frame_length must be a multiple of 4, but is {frame_length}").at("mdct")
    frames = _tapered(frame(signals, frame_length, frame_length // 2, pad_end), window_fn)
    a, b, c, d = raw.Split(-1, frames, num_split=4)
    return dct(raw.ConcatV2([-c[..., ::-1] - d, a - b[..., ::-1]], -1), 4, norm=norm, name=name)


def inverse_mdct(
    mdcts: Any,
    window_fn: Callable[..., Tensor] | None = vorbis_window,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """It gives the signal back, but for half a frame at each end."""
    x = as_tensor(mdcts)
    step, folded = length_of(x, -1), dct(x, 4, norm=norm)
    late, early = raw.Split(-1, folded if norm else folded / raw.Cast(2 * step, DstT=x.dtype), num_split=2)
    frames = raw.ConcatV2([early, -early[..., ::-1], -late[..., ::-1], -late], -1)
    return overlap_and_add(_tapered(frames, window_fn), step, name)
