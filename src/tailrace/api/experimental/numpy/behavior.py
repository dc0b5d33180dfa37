"""Make tensors behave as NumPy's arrays do.

Turning this on replaces their operators and adds methods, so until then it costs nothing.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.api.experimental.numpy import elementwise, products, reductions, selection, shaping
from tailrace.api.experimental.numpy.promotion import asarray, common_dtype, settings
from tailrace.api.math.elementwise import cast
from tailrace.api.wrapping import check_choice
from tailrace.core import dtypes, operators
from tailrace.core.errors import UnimplementedError
from tailrace.core.tensor import Operand, Tensor, define_operators

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_PROMOTED = (Operand, int, float, complex, list, tuple, np.ndarray, np.generic)


def _promoting(strict: Callable[[Any, Any], Any]) -> Callable[[Operand, Any], Any]:
    def operator(x: Operand, y: Any) -> Any:
        is_alike = type(y) is Tensor and x.dtype is y.dtype
        if is_alike or x.dtype is dtypes.string or not isinstance(y, _PROMOTED):
            return strict(x, y)
        # Our own formulas, such as gradients, count on a plain value taking the tensor's dtype.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("tailrace."):
            return strict(x, y)
        dtype = common_dtype(x, y)
        return strict(asarray(x, dtype), asarray(y, dtype))

    return operator


def _reshape(x: Tensor, *newshape: Any, order: str = "C") -> Tensor:
    return shaping.reshape(x, newshape[0] if len(newshape) == 1 else newshape, order)


_TENSOR_METHODS = {
    "__getitem__": selection.get_item,
    "__pos__": elementwise.positive,
    "T": property(shaping.transpose),
    "data": property(asarray),
    "size": property(lambda x: shaping.size(x) if x.shape.is_fully_defined() else None),
    "astype": cast,
    "clip": elementwise.clip,
    "flatten": shaping.flatten,
    "max": reductions.amax,
    "mean": reductions.mean,
    "min": reductions.amin,
    "ravel": shaping.ravel,
    "reshape": _reshape,
    "tolist": lambda x: np.asarray(x).tolist(),
    "transpose": shaping.transpose,
}


def experimental_enable_numpy_behavior(
    prefer_float32: bool = False, dtype_conversion_mode: str = "legacy"
) -> None:
    """For the whole process, give tensors NumPy's promotion, its indexing, and methods such as `reshape`.

    With `prefer_float32`, a Python float counts as a float32. The mode "off" leaves promotion out.
    """
    check_choice("dtype_conversion_mode", dtype_conversion_mode, ("off", "legacy", "safe", "all"))
    if dtype_conversion_mode in ("safe", "all"):
        cause = f"the mode {dtype_conversion_mode!r} is not supported, since it needs weakly typed tensors"
        raise UnimplementedError(cause, fix="use 'legacy', which promotes as NumPy does")
    settings.prefer_float32 = bool(prefer_float32)
    settings.operators_promote = dtype_conversion_mode == "legacy"
    methods = operators.methods()
    if settings.operators_promote:
        for name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_COMPARISONS):
            methods[name] = _promoting(methods[name])
        methods |= {"matmul": products.matmul, "rmatmul": lambda y, x: products.matmul(x, y)}
    define_operators(methods)
    for name, method in _TENSOR_METHODS.items():
        setattr(Tensor, name, method)
