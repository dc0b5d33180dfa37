"""Discrete Fourier transforms over the last one, two or three axes."""

from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import COMPLEX
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare
from tailrace.core.shapes import Dim, Dims, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import FULL_FLOATS
from tailrace.ops.common.gradients import Grads, integers, number, shape_of
from tailrace.ops.common.shape_arithmetic import as_scalar, count_to, length_of, product

_COMPLEX = {"Tcomplex": COMPLEX.default(dtypes.complex64)}
_BOTH = {"Treal": FULL_FLOATS.default(dtypes.float32), **_COMPLEX}


def _along(x: Array, axes: range, inverse: bool) -> Array:
    for axis in axes:
        x = np.fft.ifft(x, axis=axis) if inverse else np.fft.fft(x, axis=axis)
    return x


def _opposite(name: str) -> Any:
    """The transform the other way, which is this one's adjoint but for a factor."""
    return getattr(raw, name[1:] if name.startswith("I") else f"I{name}")


def _scaled(x: Tensor, factor: Tensor, inverse: bool) -> Tensor:
    return x / converted(factor, x.dtype) if inverse else x * converted(factor, x.dtype)


def _declare_complex(name: str, rank: int, inverse: bool) -> None:
    def shape(x: Array | Static) -> Shape:
        return shapes.with_rank_at_least(x.shape, rank)

    def transform(x: Array) -> Array:
        shape(x)
        return _along(x, range(-rank, 0), inverse) if x.size else x

    def grad(dy: Tensor, x: Tensor) -> Grads:
        return _scaled(_opposite(name)(dy), as_scalar(product(shape_of(dy), -rank)), inverse)

    signature = "input: Tcomplex -> output: Tcomplex"
    declare(name, signature, _COMPLEX, compute=transform, shape=shape, grad=grad)


def _bins(length: Dim) -> Dim:
    """How many frequencies of a real signal are not mirror images of others."""
    return length and length // 2 + 1


def _real_shape(shape: Shape, lengths: Dims | None, rank: int, inverse: bool) -> Shape:
    shapes.with_rank_at_least(shape, rank)
    signal = (None,) * rank if lengths is None else lengths
    if len(signal) != rank:
        raise InvalidArgumentError(f"fft_length must have {rank} entries, but is {show(signal)}")
    operands.check_not_negative(signal, "fft_length")
    if shape is None:
        return None
    spectrum = (*signal[:-1], _bins(signal[-1]))
    needed, result = (spectrum, signal) if inverse else (signal, spectrum)
    if any(have and need and have < need for have, need in zip(shape[-rank:], needed, strict=True)):
        raise InvalidArgumentError(
            f"fft_length {show(signal)} needs inner axes of at least {show(needed)}, "
            f"but the shape is {show(shape)}",
            fix="pad the input with zeros",
        )
    return (*shape[:-rank], *result)


def _multiplicities(spectrum: Tensor, fft_length: Tensor) -> Tensor:
    """2 for each frequency that stands for its mirror image too, and 1 for the others."""
    bins = count_to(length_of(spectrum, -1))
    is_alone = raw.Equal(bins, integers(0)) | raw.Equal(bins + bins, fft_length[-1])
    return raw.SelectV2(is_alone, number(1, spectrum), number(2, spectrum))


def _uncropped(dx: Tensor, x: Tensor) -> Tensor:
    """With zeros for what lay beyond fft_length. An empty input may instead be shorter than that."""
    if dx.dims == x.dims and shapes.is_known(x.dims):
        return dx
    wanted = shape_of(x)
    start, missing = raw.ZerosLike(wanted), raw.Maximum(wanted - shape_of(dx), integers(0))
    return raw.Slice(raw.Pad(dx, raw.Pack([start, missing], axis=1)), start, wanted)


def _declare_real(name: str, rank: int, inverse: bool) -> None:
    outer_axes = range(-rank, -1)

    def shape(x: Static, fft_length: Static) -> Shape:
        return _real_shape(x.shape, operands.vector(fft_length, "fft_length"), rank, inverse)

    def kernel(Treal: DType, Tcomplex: DType) -> Kernel:
        if Tcomplex.size != 2 * Treal.size:
            raise InvalidArgumentError(f"{Treal} and {Tcomplex} must have the same precision")

        def transform(x: Array, fft_length: Array) -> Array:
            lengths = operands.vector(fft_length, "fft_length")
            result: Any = _real_shape(x.shape, lengths, rank, inverse)
            if not x.size or 0 in result:
                return np.zeros(result, (Treal if inverse else Tcomplex).numpy)
            crop: Any = (..., *map(slice, lengths))
            x = x[crop]
            if inverse:
                return np.fft.irfft(_along(x, outer_axes, inverse), lengths[-1])
            return _along(np.fft.rfft(x), outer_axes, inverse)

        return transform

    def grad(dy: Tensor, x: Tensor, fft_length: Tensor) -> Grads:
        if inverse:
            dx = _opposite(name)(dy, fft_length, Tcomplex=x.dtype)
            dx *= _multiplicities(dx, fft_length)
        else:
            dx = _opposite(name)(dy / _multiplicities(dy, fft_length), fft_length, Treal=x.dtype)
        return _uncropped(_scaled(dx, raw.Prod(fft_length, integers(0)), inverse), x)

    source, target = ("Tcomplex", "Treal") if inverse else ("Treal", "Tcomplex")
    signature = f"input: {source}, fft_length: int32 -> output: {target}"
    # TensorFlow has no gradient for three axes.
    declare(name, signature, _BOTH, kernel=kernel, shape=shape, grad=grad if rank < 3 else None)


for _rank, _suffix in enumerate(("", "2D", "3D"), 1):
    for _prefix in ("", "I"):
        _declare_complex(f"{_prefix}FFT{_suffix}", _rank, inverse=bool(_prefix))
        _declare_real(f"{_prefix}RFFT{_suffix}", _rank, inverse=bool(_prefix))
