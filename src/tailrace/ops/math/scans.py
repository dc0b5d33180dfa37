"""Running totals along an axis."""

from collections.abc import Callable

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import FLOATS, NUMBERS, Types
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import widened
from tailrace.ops.common.gradients import Grads, conjugate, integers, number
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.math.reductions import scalar_axis, static_axis


def _cumsum_grad(dy: Tensor, x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    return raw.Cumsum(dy, axis, exclusive=exclusive, reverse=not reverse)


def _cumprod_grad(
    dy: Tensor, x: Tensor, axis: Tensor, *, result: Tensor, exclusive: bool, reverse: bool
) -> Grads:
    """Each product is divided by the element. A zero gets the products in which it is the only one."""
    order = {"exclusive": exclusive, "reverse": reverse}
    is_zero = raw.Equal(x, number(0, x))
    nonzero = raw.SelectV2(is_zero, number(1, x), conjugate(x))
    has_one_zero = raw.Equal(raw.Cumsum(raw.Cast(is_zero, DstT=dtypes.int32), axis, **order), integers(1))
    without_zero = raw.SelectV2(has_one_zero, dy * raw.Cumprod(nonzero, axis, **order), number(0, x))
    at_zeros, elsewhere = (
        _cumsum_grad(terms, x, axis, **order) for terms in (without_zero, dy * conjugate(result))
    )
    return raw.SelectV2(is_zero, at_zeros, elsewhere / nonzero)


def _logsumexp_grad(
    dy: Tensor, x: Tensor, axis: Tensor, *, result: Tensor, exclusive: bool, reverse: bool
) -> Grads:
    """Each exp(x) is weighted by a sum of dy / exp(result), kept as a log for each sign of dy."""

    def of_positive(part: Tensor) -> Tensor:
        is_positive = part > number(0, x)
        logs = raw.Log(raw.SelectV2(is_positive, part, number(1, x))) - result
        terms = raw.SelectV2(is_positive, logs, number(float(x.dtype.min), x))
        return raw.Exp(x + raw.CumulativeLogsumexp(terms, axis, exclusive=exclusive, reverse=not reverse))

    return of_positive(dy) - of_positive(-dy)


def _declare_scan(name: str, types: Types, combine: np.ufunc, grad: Callable[..., Grads]) -> None:
    def shape(x: Static, axis: Static) -> Shape:
        static_axis(x, axis)
        return x.shape

    def kernel(T: DType, exclusive: bool, reverse: bool) -> Kernel:
        direction = -1 if reverse else 1

        def scan(x: Array, axis: Array) -> Array:
            along = scalar_axis(axis, x.ndim)
            result = np.empty(x.shape, x.dtype)
            source, target = (array.swapaxes(0, along)[::direction] for array in (x, result))
            if exclusive:
                target[:1] = combine.identity
                source, target = source[:-1], target[1:]
            combine.accumulate(source, 0, x.dtype, target)
            return result

        return widened(scan, T) if combine is np.logaddexp else scan

    attrs = {"exclusive": False, "reverse": False, "T": types, "Tidx": INDEX_32}
    declare(name, "x: T, axis: Tidx -> out: T", attrs, kernel=kernel, shape=shape, grad=grad)


_declare_scan("Cumsum", NUMBERS, np.add, _cumsum_grad)
_declare_scan("Cumprod", NUMBERS, np.multiply, _cumprod_grad)
_declare_scan("CumulativeLogsumexp", FLOATS, np.logaddexp, _logsumexp_grad)
