"""Shape arithmetic on integer tensors, such as shapes and paddings, whose entries are Sizes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.eager_execution import evaluate
from tailrace.core.opdef import Attrs, OpDef
from tailrace.core.sizes import Size, maximum, measured_in, minimum, sample, surely_below
from tailrace.core.static import Static

_LARGEST_FACTOR = 1 << 48  # in a Size, so that what is made of it later still fits in a word


def _is_predictable(gap: Any) -> bool:
    """The sample of a measured length is no reason to expect an outcome."""
    return not isinstance(gap, Size) or (gap.space.predicts_outcomes and not measured_in(gap))


def _less(a: Any, b: Any) -> bool | None:
    if _is_predictable(a - b):
        return a < b
    return True if surely_below(a, b) else False if surely_below(b - 1, a) else None


def _equal(a: Any, b: Any) -> bool | None:
    if _is_predictable(a - b):
        return a <= b <= a
    return False if _less(a, b) or _less(b, a) else None


def _not(outcome: bool | None) -> bool | None:
    return None if outcome is None else not outcome


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": lambda a: maximum(a, -a),
    "FloorDiv": lambda a, b: a // b if b > 0 else None,
    "FloorMod": lambda a, b: a - a // b * b if b > 0 else None,  # `%` would guard that a multiple stays one.
    "Maximum": maximum,
    "Minimum": minimum,
    "Cast": lambda a: a,
    "Less": _less,
    "LessEqual": lambda a, b: _less(a, b + 1),
    "Greater": lambda a, b: _less(b, a),
    "GreaterEqual": lambda a, b: _less(b, a + 1),
    "Equal": _equal,
    "NotEqual": lambda a, b: _not(_equal(a, b)),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "Prod": math.prod,
    "Sum": sum,
    "Max": partial(reduce, maximum),
    "Min": partial(reduce, minimum),
}
# They only move these inputs' entries, but add zeros, and so do not declare that.
_MOVED = {"DynamicStitch": ("data",), "Pad": ("input",)}


def fold_sizes(op: OpDef, attrs: Attrs, inputs: Sequence[Static], outputs: Sequence[Static]) -> list[Static]:
    """The outputs with their entries, or nothing if the op is not such arithmetic."""
    types = (dtypes.int32, dtypes.int64, dtypes.bool_)
    if not all(x.dtype in types and x.rank in (0, 1, 2) for x in (*inputs, *outputs)):
        return []
    if not all(x.is_settled for x in inputs):
        return []
    entries: list[Any] = [x.entries() for x in inputs]
    shape: Any = outputs[0].shape
    if op.name in _ELEMENTWISE and not (op.name == "Cast" and outputs[0].dtype.is_bool):
        operands = (np.broadcast_to(_shaped(x, x.entries(), object), shape).flat for x in inputs)
        results = [tuple(map(_ELEMENTWISE[op.name], *operands))]
    elif op.name in _REDUCTIONS and inputs[1].value is not None and inputs[0].rank != 2:
        results = [(_REDUCTIONS[op.name](entries[0]),) if entries[1] else entries[0]]
    else:
        results = _moved(op, attrs, inputs)
    fitting = [result for result, x in zip(results, outputs, strict=False) if _fits(result, x)]
    if len(fitting) < len(outputs):
        return []
    return [Static.of_entries(x.dtype, x.shape, result) for x, result in zip(outputs, results, strict=True)]  # type: ignore[arg-type]


def _shaped(like: Any, entries: Any, dtype: Any) -> Array:
    return np.array(entries, dtype).reshape(like.shape)


def _fits(entries: Sequence[Any], output: Static) -> bool:
    """Arithmetic that would wrap around is left to run."""
    limit = 1 << (8 * output.dtype.size - 1)
    if None in entries or not all(-limit <= sample(entry) < limit for entry in entries):
        return False
    factors = (k for entry in entries if isinstance(entry, Size) for k in entry.terms.values())
    return all(abs(k) < _LARGEST_FACTOR for k in factors) and all(-limit <= x < limit for x in entries)


def _moved(op: OpDef, attrs: Attrs, inputs: Sequence[Static]) -> list[tuple[Any, ...]]:
    """Run an op that only moves entries on their positions in one table."""
    table: list[Any] = [0]  # An op may leave gaps.
    values = []
    if op.name not in _MOVED and not op.moves:
        return []
    for x, (argument, _) in zip(inputs, op.input_arguments(attrs, len(inputs)), strict=True):
        entries = x.entries() or ()
        if argument.name in _MOVED.get(op.name, op.moves) and op.name != "Cast" and not x.dtype.is_bool:
            values.append(_shaped(x, range(len(table), len(table) + len(entries)), x.dtype.numpy))
            table += entries
        elif x.value is not None:
            values.append(x.value)
        else:
            return []
    return [tuple(table[k] for k in result.ravel().tolist()) for result in evaluate(op, attrs, values)]
