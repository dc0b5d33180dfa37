"""Operators that scale each frequency by its own number."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tailrace.api.arrays.creation import ones
from tailrace.api.debugging import (
    assert_less,
)
from tailrace.api.linalg.matrices import matrix_transpose
from tailrace.api.linalg.operators.base import Hint
from tailrace.api.linalg.operators.diagonal import Scaling, real_hint
from tailrace.api.linalg.operators.structured import held
from tailrace.api.math.elementwise import conj, imag, real
from tailrace.api.math.reductions import reduce_mean
from tailrace.api.signal import fourier
from tailrace.api.wrapping import as_index, length_of, with_last_axes
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor


class _Circulant(Scaling):
    """A circular convolution over one to three axes, given by the Fourier transform of its kernel.

    With a real `input_output_dtype`, the spectrum must be Hermitian.
    """

    block_depth: ClassVar[int]
    spectrum = property(lambda self: self._values())

    def _define_from(self, arguments: dict[str, Any]) -> None:
        spectrum, dtype = held(arguments["spectrum"]), arguments["input_output_dtype"]
        self._define(
            arguments | {"spectrum": spectrum}, dtype, is_self_adjoint=real_hint(spectrum), is_square=True
        )

    @property
    def block_shape(self) -> TensorShape:
        return TensorShape((self.spectrum.dims or (None,) * self.block_depth)[-self.block_depth :])

    def block_shape_tensor(self) -> Tensor:
        return as_index(self._block())

    def _block(self) -> list[Any]:
        return [length_of(self.parameters["spectrum"], axis) for axis in range(-self.block_depth, 0)]

    def _sizes(self) -> tuple[Any, Any]:
        return (math.prod(self._block()),) * 2

    def _complex_spectrum(self) -> Tensor:
        is_double = self.dtype.real_dtype is dtypes.float64
        return converted(self.spectrum, dtypes.complex128 if is_double else dtypes.complex64)

    def _flat(self, x: Tensor) -> Tensor:
        return with_last_axes(x, self.block_depth, [self._length(-1)])

    def _in_dtype(self, x: Tensor) -> Tensor:
        return converted(x if self.dtype.is_complex else real(x), self.dtype)

    def _filtered(self, x: Tensor, combine: Callable[[Tensor, Tensor], Tensor], adjoint: bool) -> Tensor:
        spectrum, forward, inverse = self._complex_spectrum(), *_TRANSFORMS[self.block_depth]
        columns = with_last_axes(converted(matrix_transpose(x), spectrum.dtype), 1, self._block())
        gains = raw.ExpandDims(conj(spectrum) if adjoint else spectrum, -1 - self.block_depth)
        return self._in_dtype(matrix_transpose(self._flat(inverse(combine(forward(columns), gains)))))

    def _apply(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._filtered(x, raw.Mul, adjoint)

    def _apply_inverse(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._filtered(x, raw.RealDiv, adjoint)

    def _eigvals(self) -> Tensor:
        return self._flat(self._complex_spectrum())

    def _diag_part(self) -> Tensor:
        return self._in_dtype(reduce_mean(self._eigvals(), -1, True)) * ones([self._length(-1)], self.dtype)

    def _determinant(self) -> Tensor:
        return self._in_dtype(super()._determinant())

    def _log_abs_determinant(self) -> Tensor:
        return self._in_dtype(super()._log_abs_determinant())

    def _complex_kernel(self) -> Tensor:
        return _TRANSFORMS[self.block_depth][1](self._complex_spectrum())

    def convolution_kernel(self, name: str = "convolution_kernel") -> Tensor:
        return self._in_dtype(self._complex_kernel())

    def assert_hermitian_spectrum(self, name: str = "assert_hermitian_spectrum") -> Any:
        """That is, that the kernel is real."""
        parts = abs(imag(self._complex_kernel()))
        error = converted(self.domain_dimension_tensor(), parts.dtype) * np.finfo(parts.dtype.numpy).eps
        return assert_less(parts, error, f"The spectrum of {self.name} is not Hermitian.")


_TRANSFORMS = {
    1: (fourier.fft, fourier.ifft),
    2: (fourier.fft2d, fourier.ifft2d),
    3: (fourier.fft3d, fourier.ifft3d),
}


class LinearOperatorCirculant(_Circulant):
    _PARTS: ClassVar = {"spectrum": 1}
    block_depth = 1

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant",
    ) -> None:
        self._define_from(locals())


class LinearOperatorCirculant2D(_Circulant):
    _PARTS: ClassVar = {"spectrum": 2}
    block_depth = 2

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant2D",
    ) -> None:
        self._define_from(locals())


class LinearOperatorCirculant3D(_Circulant):
    _PARTS: ClassVar = {"spectrum": 3}
    block_depth = 3

    def __init__(
        self,
        spectrum: Any,
        input_output_dtype: Any = dtypes.complex64,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        name: str = "LinearOperatorCirculant3D",
    ) -> None:
        self._define_from(locals())
