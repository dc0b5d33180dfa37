"""Call a routine from a lowering rule, so that an op's loops are written once for both tiers.

    counts = blank(b, dtypes.int64, rows)
    total = call(b, count_spaces, data, offsets, counts)
    return View.of(counts, [rows])

If the routine raises anything, the interpreter answers the call, and raises the op's own error.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, get_args, get_origin

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.ir.kernels import Buffer, Kernel, Require, Role, Write
from tailrace.compiler.ir.routine_call import Argument, Elements, RoutineCall, Scratch, Share
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.routines import U64, Routine, element_of, fields_of, i64

_SCALARS: dict[Any, DType] = {bool: dtypes.bool_, int: dtypes.int64, U64: dtypes.int64, float: dtypes.float64}


def blank(b: Builder, dtype: DType, size: int) -> Buffer:
    """Memory for routines to write. Make views of it only once they have."""
    b.emit(Write(out := b.buffer(dtype, size, Role.STATE), []))
    return out


def filled(b: Builder, dtype: DType, size: int, value: Any = 0) -> Buffer:
    """Likewise, but it starts with this value everywhere."""
    if not size:
        return blank(b, dtype, size)
    b.store(out := b.buffer(dtype, size, Role.STATE), View.full([size], value, dtype))
    return out


def call(b: Builder, routine: Routine[..., Any], *arguments: Any) -> Any:
    """Gives what the routine returns, with an Expr for each scalar. A U64 is the int64 with its bits.

    For an array, pass a Buffer that it may write, or else a View, which is cast if need be, or a constant.
    A Buffer of another dtype is read and written as its bits.
    For a scalar, pass an Expr, a View of one element, a Size or a number.
    A routine that returns nothing may get a Share. Different ranges must then write different elements.
    """
    *params, returned = routine.function.__annotations__.values()
    given = tuple(_argument(b, x, param, routine) for x, param in zip(arguments, params, strict=True))
    words = count()
    results = blank(b, dtypes.int64, max(len([*_scalars(returned)]), 1))
    flag, tile = b.buffer(dtypes.bool_, 1, Role.STATE), RoutineCall(routine, given, results)
    if tile.share:
        b.store(flag, View.full((), True, dtypes.bool_))
    b.emit(Write(flag, [Kernel((), ZERO, Expr("accumulator", dtypes.bool_, data=ZERO), (b.label,), tile)]))
    b.emit(Require(flag))

    def result(annotation: Any) -> Any:
        if (fields := fields_of(annotation)) is not None:
            return tuple(map(result, fields))
        word = scalar.load(results, ZERO + next(words))
        return (
            expr.cast(word, dtypes.bool_) if annotation is bool else expr.bitcast(word, _SCALARS[annotation])
        )

    return None if returned is None else result(returned)


def _scalars(annotation: Any) -> Iterator[Any]:
    fields = fields_of(annotation)
    yield from [annotation] if fields is None else (x for field in fields for x in _scalars(field))


def _argument(b: Builder, x: Any, annotation: Any, routine: Routine[..., Any]) -> Argument:
    if isinstance(x, Share | Scratch):
        return x
    if (element := element_of(annotation, routine.number)) is not None:
        return _elements(b, x, element)
    if get_origin(annotation) is list:
        return [_argument(b, item, get_args(annotation)[0], routine) for item in x]
    if (fields := fields_of(annotation)) is not None:
        return tuple(_argument(b, part, field, routine) for part, field in zip(x, fields, strict=True))
    if isinstance(x, View):
        x = x.item()
    if isinstance(x, Expr):
        return expr.cast(x, _SCALARS[annotation])
    return expr.constant(i64(x) if annotation == U64 else x, _SCALARS[annotation])


def _elements(b: Builder, x: Any, element: np.dtype[Any]) -> Elements:
    dtype = dtypes.from_numpy(element)
    if isinstance(x, View):
        x = b.in_memory(x.cast(dtype)) if x.size else np.empty(0, element)
    elif isinstance(x, Buffer):
        assert x.dtype.size % dtype.size == 0
        return Elements(x, x.role is Role.STATE, x.dtype.size // dtype.size)
    if not isinstance(x, Buffer):
        x = b.literal(np.asarray(memoryview(x) if isinstance(x, bytes) else x, element))
    return Elements(x, False)
