"""`tr.debugging`. A check that is sure to run and to fail does so while its graph is built."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tailrace.api.control.graph_scopes import runnable
from tailrace.api.control.op_watchers import disable_check_numerics as disable_check_numerics
from tailrace.api.control.op_watchers import enable_check_numerics as enable_check_numerics
from tailrace.api.control.op_watchers import get_log_device_placement as get_log_device_placement
from tailrace.api.control.op_watchers import set_log_device_placement as set_log_device_placement
from tailrace.api.math.reductions import reduce_all, reduce_any
from tailrace.api.values import RaggedValue, ragged_functions
from tailrace.api.values.composite import RaggedTensor, SparseTensor
from tailrace.api.wrapping import as_index, as_tensor, from_op, length_of
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import raw
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.naming import name_functions
from tailrace.core.nest import Composite
from tailrace.core.scope import PLAIN, current, entered
from tailrace.core.tensor import Operand, Tensor

__all__ = [
    *("Assert", "assert_all_finite", "assert_equal", "assert_greater", "assert_greater_equal"),
    *("assert_integer", "assert_less", "assert_less_equal", "assert_near", "assert_negative"),
    *("assert_non_negative", "assert_non_positive", "assert_none_equal", "assert_positive", "assert_rank"),
    *("assert_rank_at_least", "assert_rank_in", "assert_same_float_dtype", "assert_scalar", "assert_shapes"),
    *("assert_type", "check_numerics", "is_numeric_tensor", "assert_proper_iterable"),
    *(
        "disable_check_numerics",
        "enable_check_numerics",
        "get_log_device_placement",
        "set_log_device_placement",
    ),
    *("disable_traceback_filtering", "enable_traceback_filtering", "is_traceback_filtering_enabled"),
]

_MOST_SHOWN = 2**31 - 1
_filters_tracebacks = True

check_numerics = from_op("CheckNumerics", "tensor", "message")
assert_all_finite = from_op("CheckNumerics", "x", "message")


@runnable
def Assert(
    condition: Any, data: Sequence[Any], summarize: int | None = None, name: str | None = None
) -> None:
    """Fail unless the condition holds, and show `summarize` elements of each of the data, or all for -1."""
    shown = 3 if summarize is None else _MOST_SHOWN if summarize < 0 else summarize
    raw.Assert(condition, list(data) or [""], summarize=shown, name=name)


def _require(holds: Tensor, data: list[Any], message: Any, summarize: int | None, name: str | None) -> None:
    verdict = reduce_all(holds)
    known = verdict.static.value
    if known:
        return
    tensors = [as_tensor(x) for x in ([] if message is None else [message]) + data]
    values = [Tensor(value, x.dtype) for x in tensors if (value := x.static.value) is not None]
    graph = current().graph
    if known is not None and len(values) == len(tensors) and not (graph and graph.may_be_skipped):
        with entered(PLAIN):
            Assert(False, values, summarize)
    Assert(verdict, tensors, summarize, name)


def _paired(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Of ragged tensors, the values that line up."""
    if not (isinstance(x, RaggedValue) or isinstance(y, RaggedValue)):
        return operators.operands(x, y)
    return ragged_functions.get()["paired_values"](x, y)


def _comparison(op_name: str, symbol: str) -> Callable[..., Any]:
    @runnable
    def check(
        x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
    ) -> None:
        """For every pair of elements, after broadcasting."""
        x, y = _paired(x, y)
        data = [f"Condition x {symbol} y did not hold.", "x =", x, "y =", y]
        _require(getattr(raw, op_name)(x, y), data, message, summarize, name)

    return check


def _sign(op_name: str, symbol: str) -> Callable[..., Any]:
    @runnable
    def check(x: Any, message: Any = None, summarize: int | None = None, name: str | None = None) -> None:
        """For every element."""
        x = as_tensor(x)
        data = [f"Condition x {symbol} 0 did not hold.", "x =", x]
        _require(getattr(raw, op_name)(x, 0), data, message, summarize, name)

    return check


_ORDERS = (("Less", "<"), ("LessEqual", "<="), ("Greater", ">"), ("GreaterEqual", ">="))
assert_less, assert_less_equal, assert_greater, assert_greater_equal = (_comparison(*x) for x in _ORDERS)
assert_negative, assert_non_positive, assert_positive, assert_non_negative = (_sign(*x) for x in _ORDERS)
assert_equal = _comparison("Equal", "==")


@runnable
def assert_none_equal(
    x: Any, y: Any, summarize: int | None = None, message: Any = None, name: str | None = None
) -> None:
    _comparison("NotEqual", "!=")(x, y, message, summarize, name)


@runnable
def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> None:
    """|x - y| < atol + rtol * |y|. Both are ten times the type's epsilon by default."""
    x, y = _paired(x, y)
    usual = 10 * float(np.spacing(x.dtype.real_dtype.scalar(1)))
    rtol, atol = (usual if tolerance is None else tolerance for tolerance in (rtol, atol))
    data = ["x and y are not equal to tolerance: rtol =", rtol, "atol =", atol, "x =", x, "y =", y]
    _require(abs(x - y) < atol + rtol * abs(y), data, message, summarize, name)


def _prefixed(message: Any, cause: str, also: type[Exception]) -> InvalidArgumentError:
    return invalid(f"{message}: {cause}" if isinstance(message, str) and message else cause, also=also)


def _require_shape(holds: Tensor, x: Tensor, wanted: str, message: Any, name: str | None) -> None:
    if (known := holds.static.value) is None:
        _require(holds, [f"the tensor must have {wanted}, but its shape is", raw.Shape(x)], message, -1, name)
    elif not known:
        raise _prefixed(message, f"the tensor must have {wanted}, but its shape is {x.shape}", ValueError)


def _rank(x: Tensor) -> Tensor:
    return raw.Rank(x) if x.ndim is None else as_index(x.ndim)


@runnable
def assert_rank(x: Any, rank: Any, message: Any = None, name: str | None = None) -> None:
    x = as_tensor(x)
    _require_shape(raw.Equal(_rank(x), rank), x, f"rank {rank}", message, name)


@runnable
def assert_rank_at_least(x: Any, rank: Any, message: Any = None, name: str | None = None) -> None:
    x = as_tensor(x)
    _require_shape(_rank(x) >= rank, x, f"rank {rank} or more", message, name)


@runnable
def assert_rank_in(x: Any, ranks: Iterable[Any], message: Any = None, name: str | None = None) -> None:
    x, ranks = as_tensor(x), list(ranks)
    _require_shape(reduce_any(raw.Equal(_rank(x), ranks)), x, f"one of the ranks {ranks}", message, name)


@runnable
def assert_scalar(tensor: Any, message: Any = None, name: str | None = None) -> None:
    assert_rank(tensor, 0, message, name)


@runnable
def assert_shapes(
    shapes: Any, data: Any = None, summarize: int | None = None, message: Any = None, name: str | None = None
) -> None:
    """Check pairs like `(x, ("N", 3))`. A name is one length throughout, None or "." any length, and a
    leading ... or "*" any outer axes. `data`, if given, is shown when a running graph fails the check."""
    lengths: dict[Any, Any] = {}
    for value, entries in shapes.items() if isinstance(shapes, dict) else shapes:
        if entries is None:
            continue
        x, entries = as_tensor(value), list(entries)
        wanted = f"the shape {entries}"
        if is_open := bool(entries) and _is_marker(entries[0], ..., "*"):
            entries = entries[1:]
        if any(_is_marker(entry, ..., "*") for entry in entries):
            raise invalid(f"in {wanted}, only the first entry may stand for several axes")
        if not is_open and len(entries) <= 1:  # A scalar and a vector of one count as each other.
            assert_rank_in(x, (0, 1), message, name)
            x, entries = raw.Reshape(x, [-1]), entries or [1]
        (assert_rank_at_least if is_open else assert_rank)(x, len(entries), message, name)
        for axis, entry in enumerate(entries, -len(entries)):
            if _is_marker(entry, None, "."):
                continue
            actual = length_of(x, axis)
            is_number = isinstance(entry, int | np.integer | Operand) or str(entry).isdecimal()
            expected = lengths.setdefault(entry, actual) if not is_number else entry
            holds = raw.Equal(actual, int(expected) if isinstance(expected, str | np.integer) else expected)
            if data is not None and holds.static.value is None:
                Assert(holds, data, summarize, name)
            _require_shape(holds, x, f"{wanted}, where {entry!r} is {expected}", message, name)


def _is_marker(entry: Any, symbol: Any, text: str) -> bool:
    return entry is symbol or (isinstance(entry, str) and entry == text)


def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: str | None = None) -> None:
    if (
        actual := (tensor if isinstance(tensor, SparseTensor | RaggedTensor) else as_tensor(tensor)).dtype
    ) is not (wanted := dtypes.as_dtype(tf_type)):
        raise _prefixed(message, f"the tensor must be {wanted}, but is {actual}", TypeError)


def assert_integer(x: Any, message: Any = None, name: str | None = None) -> None:
    if not (actual := as_tensor(x).dtype).is_integer:
        raise _prefixed(message, f"the tensor must be of an integer type, but is {actual}", TypeError)


def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> dtypes.DType:
    """Gives that type, or float32 if nothing says."""
    found = {x.dtype for x in tensors or () if x is not None} | ({dtypes.as_dtype(dtype)} if dtype else set())
    if len(found) > 1 or not all(x.is_floating for x in found):
        raise invalid(f"expected one float type, but got {', '.join(sorted(map(str, found)))}")
    return found.pop() if found else dtypes.float32


def is_numeric_tensor(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric


def assert_proper_iterable(values: Any) -> None:
    """Tensors, arrays and text can be iterated over, but are given by mistake where a list is meant."""
    if isinstance(values, Operand | np.ndarray | str | bytes | Composite) or not hasattr(values, "__iter__"):
        raise invalid(f"expected a list or the like, but got a {type(values).__name__}", also=TypeError)


def timestamp(name: str | None = None) -> Tensor:
    """Seconds since 1970, as float64."""
    return raw.Timestamp(name=name)


def is_traceback_filtering_enabled() -> bool:
    """Libraries such as Keras ask this before hiding their own frames. tailrace hides none."""
    return _filters_tracebacks


def enable_traceback_filtering() -> None:
    global _filters_tracebacks
    _filters_tracebacks = True


def disable_traceback_filtering() -> None:
    global _filters_tracebacks
    _filters_tracebacks = False


name_functions(__name__)
