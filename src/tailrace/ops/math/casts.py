"""Conversion between types, and the parts of complex numbers."""

from collections.abc import Callable

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, COMPLEX, INDEX
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    NotFoundError,
    UnimplementedError,
)
from tailrace.core.expr import HALF_TYPES, Expr, cast, not_equal
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.identities import unchanged
from tailrace.ops.common.elementwise import FULL_FLOATS, INEXACT
from tailrace.ops.common.gradients import Grads, conjugate, number, unbroadcast
from tailrace.ops.common.halves import astype
from tailrace.ops.common.shape_functions import broadcast_shape, same_shape

_FRACTION_BITS = {
    dtypes.complex128: 52,
    dtypes.float64: 52,
    dtypes.complex64: 23,
    dtypes.float32: 23,
    dtypes.float16: 10,
    dtypes.bfloat16: 7,
    dtypes.float8_e4m3fn: 3,
    dtypes.float8_e5m2: 2,
}


def _bits_to_drop(source: DType, target: DType) -> int:
    """How many low bits a truncating cast clears, so that the conversion has nothing to round."""
    if source not in _FRACTION_BITS or target not in _FRACTION_BITS:
        return 0
    if target is dtypes.bfloat16 and source is not dtypes.float32:
        return 0  # TensorFlow rounds these whatever the attribute says.
    return max(_FRACTION_BITS[source] - _FRACTION_BITS[target], 0)


def _clear_low_bits(x: Array, count: int) -> Array:
    if x.dtype.kind == "c":
        return join_parts(_clear_low_bits(x.real, count), _clear_low_bits(x.imag, count))
    cleared = (x.view(f"u{x.itemsize}") >> count << count).view(x.dtype)
    return np.where(np.isnan(x), x, cleared)  # A NaN with only low bits set would become infinite.


@op("x: SrcT -> y: DstT", SrcT=ANY, DstT=ANY, Truncate=False)
class Cast:
    @staticmethod
    def shape(x: Static, *, DstT: DType) -> Shape | Static:
        # Shape vectors often change width on their way to a Reshape or a Fill.
        if x.partial is not None and shapes.is_known(x.shape) and DstT in INDEX.members:
            fits = all(entry is None or abs(entry) < 2**31 for entry in x.partial)
            return Static.of_entries(DstT, x.shape, x.partial) if fits else x.shape
        return x.shape

    @staticmethod
    def kernel(SrcT: DType, DstT: DType, Truncate: bool) -> Kernel:
        if SrcT is DstT:
            return unchanged
        to_float8 = DstT.is_floating and DstT.size == 1
        if not (SrcT.size and DstT.size) or (to_float8 and not SrcT.is_floating):
            fix = "use StringToNumber or AsString" if dtypes.string in (SrcT, DstT) else None
            raise UnimplementedError(f"{SrcT} cannot be cast to {DstT}", fix=fix)
        target = DstT.numpy
        dropped = _bits_to_drop(SrcT, DstT) if Truncate else 0
        real_part = SrcT.is_complex and not DstT.is_complex
        has_float16 = dtypes.float16 in (SrcT, DstT)
        rounds_twice = DstT in HALF_TYPES and SrcT.size >= dtypes.float32.size  # as in TensorFlow

        def convert(x: Array) -> Array:
            x = x.real if real_part else x
            x = _clear_low_bits(x, dropped) if dropped else x
            x = x.astype(np.float32, copy=False) if rounds_twice else x
            return astype(x, target) if has_float16 else x.astype(target)

        return convert

    @staticmethod
    def expr(x: Expr, *, DstT: DType, Truncate: bool) -> Expr | None:
        if Truncate and _bits_to_drop(x.dtype, DstT):
            return None
        return not_equal(x, 0) if DstT.is_bool and not x.dtype.is_bool else cast(x, DstT)

    @staticmethod
    def grad(dy: Tensor, x: Tensor) -> Grads:
        return (
            raw.Cast(dy, DstT=x.dtype) if x.dtype in INEXACT.members and dy.dtype in INEXACT.members else None
        )


def _check_precision(real: DType, whole: DType) -> None:
    if 2 * real.size != whole.size:
        raise NotFoundError(
            f"the parts of {whole} are not {real}", fix="set Tout to the type of the same precision"
        )


def join_parts(real: Array, imag: Array) -> Array:
    # real + 1j * imag would turn an infinite imaginary part into a NaN real one.
    joined = np.empty(np.broadcast_shapes(real.shape, imag.shape), f"c{2 * real.itemsize}")
    joined.real, joined.imag = real, imag
    return joined


_PART = FULL_FLOATS.default(dtypes.float32)
_WHOLE = COMPLEX.default(dtypes.complex64)


@op("real: T, imag: T -> out: Tout", T=_PART, Tout=_WHOLE)
class Complex:
    shape = broadcast_shape

    @staticmethod
    def kernel(T: DType, Tout: DType) -> Kernel:
        _check_precision(T, Tout)
        return join_parts

    @staticmethod
    def grad(dy: Tensor, real: Tensor, imag: Tensor) -> Grads:
        return (
            lambda: unbroadcast(raw.Real(dy, Tout=real.dtype), real),
            lambda: unbroadcast(raw.Imag(dy, Tout=imag.dtype), imag),
        )


def _declare_real_valued(name: str, signature: str, function: Kernel, grad: Callable[..., Grads]) -> None:
    def kernel(T: DType, Tout: DType) -> Kernel:
        _check_precision(Tout, T)
        return function

    declare(name, signature, {"T": _WHOLE, "Tout": _PART}, kernel=kernel, shape=same_shape, grad=grad)


def _real_grad(dy: Tensor, z: Tensor) -> Tensor:
    return raw.Complex(dy, number(0, dy), Tout=z.dtype)


def _imag_grad(dy: Tensor, z: Tensor) -> Tensor:
    return raw.Complex(number(0, dy), dy, Tout=z.dtype)


def _abs_grad(dy: Tensor, z: Tensor, *, result: Tensor) -> Grads:
    return raw.DivNoNan(_real_grad(dy, z) * z, _real_grad(result, z))


_declare_real_valued("ComplexAbs", "x: T -> y: Tout", np.abs, _abs_grad)
_declare_real_valued("Real", "input: T -> output: Tout", np.real, _real_grad)
_declare_real_valued("Imag", "input: T -> output: Tout", np.imag, _imag_grad)
_declare_real_valued(
    "Angle", "input: T -> output: Tout", np.angle, lambda dy, z: _imag_grad(dy, z) / conjugate(z)
)
declare(
    "Conj",
    "input: T -> output: T",
    {"T": _WHOLE},
    compute=np.conj,
    shape=same_shape,
    grad=lambda dy, z: conjugate(dy),
)
