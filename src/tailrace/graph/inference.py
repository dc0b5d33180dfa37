"""Shape inference for one node of a graph, with the small constants that shapes depend on.

An op's shape function sees only what is known about its inputs. So that it knows more, small
results of pure ops on constants are computed, and partly known vectors such as [?, 10] are
carried through the ops that only move their entries.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array
from tailrace.core.eager_execution import evaluate
from tailrace.core.errors import OpError
from tailrace.core.opdef import Attrs, Effect, OpDef
from tailrace.core.sizes import is_symbolic
from tailrace.core.static import MAX_FOLDED_SIZE, Static


class Deferred(IntEnum):
    """The errors that wait until a node runs, since it may never. Each level includes those before it."""

    KERNEL_ERRORS = 1  # met while folding constants
    BAD_VALUES = 2  # an index, a size or an empty axis, which is what a condition usually guards against
    BAD_SHAPES = 3


def infer_or_defer(op: OpDef, attrs: Attrs, inputs: Sequence[Static], deferred: Deferred) -> list[Static]:
    """If an error is deferred, the outputs are inferred from as much of the inputs as gives none."""
    try:
        return infer_outputs(op, attrs, inputs)
    except OpError:
        for vaguer in _vaguer(inputs, deferred):
            with suppress(OpError):
                return op.infer(attrs, vaguer)
        raise


def _vaguer(inputs: Sequence[Static], deferred: Deferred) -> Iterator[Sequence[Static]]:
    yield inputs
    if deferred >= Deferred.BAD_VALUES:
        yield (inputs := [_without_empty_axes(x) for x in inputs])
        yield (inputs := [x.without_value() for x in inputs])
    if deferred >= Deferred.BAD_SHAPES:
        yield [Static(x.dtype, shapes.unknown(x.rank), content=x.content) for x in inputs]
        yield [Static(x.dtype) for x in inputs]


def _without_empty_axes(x: Static) -> Static:
    if x.value is not None and x.rank == 1 and x.dtype.is_integer:  # It may be a list of no axes.
        return x
    shape = x.shape and tuple(None if type(length) is int and not length else length for length in x.shape)
    return x if shape == x.shape else replace(x.without_value(), shape=shape)


def infer_outputs(op: OpDef, attrs: Attrs, inputs: Sequence[Static]) -> list[Static]:
    outputs = op.infer(attrs, inputs)
    if not _may_fold(op, inputs, outputs):
        return outputs
    if any(x.partial and is_symbolic(*x.partial) for x in inputs):
        from tailrace.graph.size_arithmetic import fold_sizes

        return fold_sizes(op, attrs, inputs, outputs) or outputs
    values = [x.value for x in inputs if x.value is not None]
    if len(values) == len(inputs):
        results = evaluate(op, attrs, values)
        return [Static.of(result, output.dtype) for result, output in zip(results, outputs, strict=True)]
    return _move_entries(op, attrs, inputs, outputs) or outputs


def _may_fold(op: OpDef, inputs: Sequence[Static], outputs: Sequence[Static]) -> bool:
    if op.effect is not Effect.NONE or all(x.is_settled for x in outputs):
        return False
    if op.name == "PlaceholderWithDefault" or op.takes_functions or op.is_plugin:
        return False
    for tensor in (*inputs, *outputs):
        size = shapes.size(tensor.shape)
        if (
            size is None
            or is_symbolic(size)
            or size > MAX_FOLDED_SIZE
            or tensor.dtype in (dtypes.resource, dtypes.variant)
        ):
            return False
    return True


def _move_entries(
    op: OpDef, attrs: Attrs, inputs: Sequence[Static], outputs: Sequence[Static]
) -> list[Static]:
    """Run with two different stand-ins for the unknown entries: what comes out the same is known."""
    if not op.moves or not any(x.partial or x.value is not None for x in inputs):
        return []
    if not all(x.dtype.is_integer and x.rank in (0, 1) for x in outputs):
        return []
    trials: tuple[list[Array], list[Array]] = [], []
    for x, (argument, _) in zip(inputs, op.input_arguments(attrs, len(inputs)), strict=True):
        entries = x.entries()
        if (
            entries is None
            or not shapes.is_known(x.shape)
            or (None in entries and argument.name not in op.moves)
        ):
            return []
        for stand_in, values in enumerate(trials):
            filled = [stand_in if entry is None else entry for entry in entries]
            values.append(np.array(filled, x.dtype.numpy).reshape(x.shape))
    moved = []
    for output, *results in zip(outputs, *(evaluate(op, attrs, values) for values in trials), strict=True):
        pairs = zip(*(result.ravel().tolist() for result in results), strict=True)
        moved.append(
            Static.of_entries(output.dtype, results[0].shape, tuple(a if a == b else None for a, b in pairs))
        )
    return moved
