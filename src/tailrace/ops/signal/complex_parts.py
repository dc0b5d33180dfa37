"""Ops on complex tensors that are held as their parts. Only `graph/passes/complex_parts.py` makes them.

Each names the op that it stands for, whose kernel it runs, so that the interpreter's answers stay the same.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.expr import Expr, call, equal, maximum, minimum, select
from tailrace.core.opdef import Attrs, Kernel, OpDef
from tailrace.core.registry import lookup, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.math.casts import join_parts

_OPERANDS = {"Mul": 2, "Div": 2, "RealDiv": 2, "DivNoNan": 2, "Exp": 1, "Square": 1, "Conj": 1, "Complex": 1}


def _check(is_right: bool, function: str) -> None:
    if not is_right:
        raise InvalidArgumentError(f"these inputs and outputs are not the parts of those of {function!r}")


@op("parts: N*float32 -> real: float32, imag: float32", N=Attr("int"), function=Attr("string"))
class _InParts:
    """Elementwise arithmetic, or "Complex", which only broadcasts its two parts."""

    is_listed = False

    @staticmethod
    def shape(parts: Sequence[Static], *, function: str) -> tuple[Shape, Shape]:
        _check(len(parts) == 2 * _OPERANDS.get(function, -1), function)
        shape = reduce(shapes.broadcast, [x.shape for x in parts])
        return shape, shape

    @staticmethod
    def kernel(function: str, N: int) -> Kernel:
        _check(2 * _OPERANDS.get(function, -1) == N, function)
        if function == "Complex":
            return lambda parts: np.broadcast_arrays(*parts)
        whole = lookup(function)
        compute = whole.instantiate(whole.bind({"T": dtypes.complex64}))

        def in_parts(parts: Sequence[Array]) -> tuple[Array, Array]:
            result = compute(*map(join_parts, parts[::2], parts[1::2]))
            return result.real, result.imag

        return in_parts


def _transform(attrs: Attrs) -> OpDef:
    function = attrs["function"]
    counts = {"FFT": (2, 0, 2), "IFFT": (2, 0, 2), "RFFT": (1, 1, 2), "IRFFT": (2, 1, 1)}
    kind = function.removesuffix("2D").removesuffix("3D")
    _check(counts.get(kind) == (attrs["N"], attrs["L"], attrs["M"]), function)
    return lookup(function)


@op(
    "parts: N*float32, fft_length: L*int32 -> results: M*float32",
    function=Attr("string"),
    N=Attr("int"),
    L=Attr("int"),
    M=Attr("int"),
)
class _Fourier:
    """Any of the Fourier transforms."""

    is_listed = False

    @staticmethod
    def shape(parts: Sequence[Static], fft_length: Sequence[Static], *, attrs: Attrs) -> list[Shape]:
        whole = _transform(attrs)
        dtype = dtypes.complex64 if len(parts) == 2 else dtypes.float32
        x = Static(dtype, shapes.merge(parts[0].shape, parts[-1].shape))
        return [whole.infer(whole.bind({}), [x, *fft_length])[0].shape] * attrs["M"]

    @staticmethod
    def kernel(N: int, M: int, attrs: Attrs) -> Kernel:
        whole = _transform(attrs)
        compute = whole.instantiate(whole.bind({}))

        def in_parts(parts: Sequence[Array], fft_length: Sequence[Array]) -> list[Array]:
            result = compute(join_parts(*parts) if N == 2 else parts[0], *fft_length)
            return [result.real, result.imag] if M == 2 else [result]

        return in_parts


@op("real: float32, imag: float32 -> y: float32")
class _Magnitude:
    """ComplexAbs."""

    is_listed = False

    @staticmethod
    def shape(real: Static, imag: Static) -> Shape:
        return shapes.merge(real.shape, imag.shape)

    @staticmethod
    def compute(real: Array, imag: Array) -> Array:
        return np.abs(join_parts(real, imag))  # Far quicker than hypot.

    @staticmethod
    def expr(real: Expr, imag: Expr) -> Expr:
        """The squares themselves could overflow."""
        larger, smaller = maximum(abs(real), abs(imag)), minimum(abs(real), abs(imag))
        ratio = select(smaller < larger, smaller / larger, 1)
        is_infinite = equal(abs(real), np.inf) | equal(abs(imag), np.inf)  # even beside NaN
        return select(is_infinite, np.inf, larger * call("sqrt", 1 + ratio * ratio))
