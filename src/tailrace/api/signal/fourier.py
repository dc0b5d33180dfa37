"""Fourier and cosine transforms."""

import math
from collections.abc import Callable
from typing import Any

from tailrace.api.math.elementwise import imag, real
from tailrace.api.wrapping import (
    as_index,
    as_tensor,
    check_choice,
    from_op,
    length_of,
    moved_axis,
    rank_of,
    refuse,
    static_value,
)
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of

_SUFFIXES = {1: "", 2: "2D", 3: "3D"}

fft, fft2d, fft3d = (from_op(f"FFT{suffix}", "input") for suffix in _SUFFIXES.values())
ifft, ifft2d, ifft3d = (from_op(f"IFFT{suffix}", "input") for suffix in _SUFFIXES.values())


def _at_least(x: Tensor, lengths: Tensor, count: int) -> Tensor:
    """With zeros after, where one of the last `count` axes is shorter."""
    missing = raw.Maximum(lengths - as_index([length_of(x, axis) for axis in range(-count, 0)]), 0)
    if (known := missing.static.value) is not None and not known.any():
        return x
    return raw.Pad(x, raw.Pad(missing[:, None], [[(x.ndim or raw.Rank(x)) - count, 0], [1, 0]]))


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


def resized(x: Tensor, length: Any) -> Tensor:
    return _at_least(x, as_index([length]), 1)[..., :length]


def _along_axes(is_real: bool, is_inverse: bool) -> Callable[..., Tensor]:
    def transform(
        input_tensor: Any,
        fft_length: Any = None,
        axes: Any = None,
        norm: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """As NumPy's: along constant axes, by default the last, each cut or padded to `fft_length`."""
        check_choice("norm", norm, (None, "backward", "ortho", "forward"))
        x = convert_to_tensor(
            input_tensor, dtype_hint=dtypes.float32 if is_real and not is_inverse else dtypes.complex64
        )
        if axes is None:
            axes = range(-(rank_of(x, "a transform") if fft_length is None else len(as_index(fft_length))), 0)
        if not (axes := static_value(axes)) or not isinstance(axes, list):
            raise invalid("axes must be a constant list of at least one axis").at("a transform")
        if fft_length is None:
            lengths = [length_of(x, axis) for axis in axes]
            lengths[-1] = 2 * (lengths[-1] - 1) if is_real and is_inverse else lengths[-1]
        else:
            lengths = list(raw.Unpack(as_index(fft_length), num=len(axes)))
        # The real signal's axis is the last that is named, and comes first on the way to a spectrum.
        for k in range(len(axes)) if is_inverse else reversed(range(len(axes))):
            x = moved_axis(x, axes[k], -1)
            if is_real and k == len(axes) - 1:
                x = (irfft if is_inverse else rfft)(x, [lengths[k]])
            else:
                x = (ifft if is_inverse else fft)(resized(x, lengths[k]))
            x = moved_axis(x, -1, axes[k])
        if norm in (None, "backward"):
            return x
        scale = raw.Cast(math.prod(lengths), DstT=x.dtype.real_dtype) ** (0.5 if norm == "ortho" else 1)
        return (raw.Mul if is_inverse else raw.RealDiv)(x, converted(scale, x.dtype), name=name)

    return transform


fftnd, ifftnd, rfftnd, irfftnd = (_along_axes(kind, way) for kind in (False, True) for way in (False, True))


def fftnd_op(input: Any, fft_length: Any, axes: Any, name: str | None = None) -> Tensor:
    return fftnd(input, fft_length, axes, name=name)


def ifftnd_op(input: Any, fft_length: Any, axes: Any, name: str | None = None) -> Tensor:
    return ifftnd(input, fft_length, axes, name=name)


def rfftnd_op(
    input: Any, fft_length: Any, axes: Any, Tcomplex: Any = dtypes.complex64, name: str | None = None
) -> Tensor:
    return convert_to_tensor(rfftnd(input, fft_length, axes, name=name), Tcomplex)


def irfftnd_op(
    input: Any, fft_length: Any, axes: Any, Treal: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    return convert_to_tensor(irfftnd(input, fft_length, axes, name=name), Treal)


def _shift(sign: int) -> Callable[..., Tensor]:
    def shifted(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
        """Move the zero frequency to the middle of the axes, by default all, or back."""
        x = as_tensor(x)
        if axes is None:
            return raw.Roll(x, sign * (shape_of(x) // 2), raw.Range(0, raw.Rank(x), 1), name=name)
        axes = [axes] if isinstance(axes, int) else axes
        return raw.Roll(
            x, as_index([sign * (length_of(x, axis) // 2) for axis in axes]), as_index(axes), name=name
        )

    return shifted


fftshift, ifftshift = _shift(1), _shift(-1)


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
    x = as_tensor(input) if n is None else resized(as_tensor(input), n)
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


name_functions(__name__)
