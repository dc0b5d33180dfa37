"""Python's built-in functions, as converted code gets them: they also take tensors and datasets."""

import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from tailrace.api.arrays import creation
from tailrace.api.autograph.staging.iterables import Counted, has_rows, is_stream, rows_of
from tailrace.api.autograph.staging.values import is_staged
from tailrace.api.autograph.syntax import RUNTIME
from tailrace.api.control.flow import while_loop
from tailrace.api.control.tensor_array import TensorArray
from tailrace.api.math import elementwise, ordering
from tailrace.api.values import inspection
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import length_of
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import UnimplementedError, invalid
from tailrace.core.scope import current
from tailrace.core.shapes import TensorShape, subshape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import trace

_PLAIN = frozenset({int, float, str, list, tuple, dict})


def _is_dataset(value: Any) -> bool:
    return is_stream(value) and hasattr(type(value), "cardinality")


def _has_unknown_length(value: Any) -> bool:
    """If its length is known, Python can go over its rows."""
    return has_rows(value) and TensorShape(value.shape)[:1].lengths in (None, (None,))


def _number(dtype: DType, x: Any, base: int = 10) -> Any:
    if not is_staged(x):
        return NotImplemented
    if base != 10:
        raise UnimplementedError(f"int of a tensor takes base 10, not {base}").also(NotImplementedError)
    x = convert_to_tensor(x)
    return raw.StringToNumber(x, out_type=dtype) if x.dtype is dtypes.string else elementwise.cast(x, dtype)


def _abs(x: Any) -> Any:
    return x.map(elementwise.abs) if _is_dataset(x) else NotImplemented


def _len(x: Any) -> Any:
    if isinstance(x, TensorArray):
        return x.size()
    if _is_dataset(x):
        count = x.cardinality()
        raw.Assert(count >= 0, ["len needs a dataset whose length is known and finite"])
        return count
    if isinstance(x, RaggedTensor):
        return length_of(x.row_splits, 0) - 1
    if not is_staged(x):
        return NotImplemented
    if (x := convert_to_tensor(x)).dims == ():
        raise invalid("a scalar tensor has no length").also(TypeError)
    return length_of(x, 0)


def _range(start: Any, limit: Any = None, step: Any = 1, /) -> Any:
    if not any(map(is_staged, (start, limit, step))):
        return NotImplemented
    start, limit, step = creation.range_bounds(start, limit, step, None)
    # Where Python's range is empty, the op would fail.
    return raw.Range(
        start, raw.SelectV2(step > 0, raw.Maximum(start, limit), raw.Minimum(start, limit)), step
    )


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if _is_dataset(iterable):
        return iterable.enumerate(start)
    if is_stream(iterable):
        cause = "enumerate cannot count an iterator or a distributed dataset while a graph is built"
        raise UnimplementedError(cause, fix="count in a variable of the loop").also(NotImplementedError)
    if not _has_unknown_length(iterable):
        return NotImplemented
    rows = rows_of(iterable)
    return Counted(rows.limit, lambda k: (k + start, rows.item(k)))


def _zip(*iterables: Any, strict: bool = False) -> Any:
    if iterables and all(map(_is_dataset, iterables)) and not strict:
        return iterables[0].zip(iterables)
    if strict or not (all(map(has_rows, iterables)) and any(map(_has_unknown_length, iterables))):
        return NotImplemented
    parts = list(map(rows_of, iterables))
    limit = reduce(raw.Minimum, (converted(convert_to_tensor(x.limit), dtypes.int32) for x in parts))
    return Counted(limit, lambda k: tuple(x.item(k) for x in parts))


def _map(function: Any, *iterables: Any, **options: Any) -> Any:
    if options or not (iterables and all(map(_is_dataset, iterables))):
        return NotImplemented
    return iterables[0].zip(iterables).map(function)


def _filter(function: Any, iterable: Any) -> Any:
    return iterable.filter(function) if _is_dataset(iterable) else NotImplemented


def _fold(start: bool, combine: Callable[..., Any], iterable: Any) -> Any:
    return iterable.reduce(start, lambda a, b: combine(a, b)) if _is_dataset(iterable) else NotImplemented


def _extreme(op: Callable[..., Tensor], *values: Any, **options: Any) -> Any:
    """Of several scalars."""
    tensors = [x for x in values if is_staged(x)]
    if options or len(values) < 2 or not tensors or any(TensorShape(x.shape).rank for x in tensors):
        return NotImplemented
    return reduce(op, (convert_to_tensor(x, tensors[0].dtype) for x in values))


def _sorted(values: Any, *, key: Any = None, reverse: bool = False) -> Any:
    if not is_staged(values):
        return NotImplemented
    keys = values = convert_to_tensor(values)
    if key is not None:
        rows = rows_of(values)
        (sample,) = trace("key", key, [Static(values.dtype, subshape(values.dims, 1))]).function.results
        results = TensorArray(sample.dtype, rows.limit)
        _, results = while_loop(
            lambda k, _: k < rows.limit,
            lambda k, keys: (k + 1, keys.write(k, key(rows.item(k)))),
            (0, results),
        )
        keys = results.stack()
    if keys.ndim not in (1, None):
        raise invalid(f"sorted needs one number for each item, but got shape {keys.shape}")
    order = ordering.argsort(keys, direction="DESCENDING" if reverse else "ASCENDING", stable=True)
    return raw.GatherV2(values, order, 0)


def _print(*values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False) -> Any:
    if not any(map(is_staged, values)):
        return NotImplemented
    return inspection.print(*values, sep=sep, end=end, output_stream=file or sys.stdout, summarize=-1)


def _vars(*target: Any) -> dict[str, Any]:
    """The caller's variables are given without the converter's own."""
    if target:
        return vars(*target)
    return {name: x for name, x in sys._getframe(1).f_locals.items() if not name.startswith(RUNTIME)}


def _either(overload: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    is_plain = current().graph is None or not args or all(type(x) in _PLAIN for x in args)
    if is_plain or (result := overload(*args, **kwargs)) is NotImplemented:
        return original(*args, **kwargs)
    return result


def replacements(stages_print: bool) -> dict[int, Callable[..., Any]]:
    overloads: dict[Any, Callable[..., Any]] = {
        abs: _abs,
        all: partial(_fold, True, raw.LogicalAnd),
        any: partial(_fold, False, raw.LogicalOr),
        enumerate: _enumerate,
        filter: _filter,
        float: partial(_number, dtypes.float32),
        int: partial(_number, dtypes.int32),
        len: _len,
        map: _map,
        max: partial(_extreme, raw.Maximum),
        min: partial(_extreme, raw.Minimum),
        range: _range,
        sorted: _sorted,
        zip: _zip,
        **({print: _print} if stages_print else {}),
    }
    staged = {id(original): partial(_either, overload, original) for original, overload in overloads.items()}
    return {**staged, id(locals): _vars, id(vars): _vars}


def assertion(is_enabled: bool, test: Any, message: Callable[[], Any] = lambda: "assertion failed") -> Any:
    """What Python's `assert` is then to test."""
    if not (is_enabled and is_staged(test)):
        return test
    data = message()
    raw.Assert(test, data if isinstance(data, list) else [data])
    return True
