"""Join the arguments of several requests along their first axis, make one call, and split its results."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import FailedPreconditionError, ResourceExhaustedError
from tailrace.serving import metrics
from tailrace.serving.settings import Batching

_Run = Callable[[Sequence[Array]], Sequence[Array]]


def count_rows(arguments: Sequence[Array]) -> int:
    """Their common first length, or 0 if they have none or one is empty."""
    rows = len(arguments[0]) if arguments and arguments[0].ndim else 0
    for x in arguments:
        if not (x.ndim and x.size and len(x) == rows):
            return 0
    return rows


def most_rows_in_a_call(batching: Batching) -> int:
    splits_at = batching.max_execution_batch_size if batching.enable_large_batch_splitting else None
    return splits_at or batching.max_batch_size


def run_together(
    run: _Run, requests: Sequence[Sequence[Array]], batching: Batching | None, most_bytes: int
) -> list[Sequence[Array]]:
    """The results of each request. All have rows, and the same dtypes and ranks."""
    columns: Sequence[Sequence[Array]] = list(zip(*requests, strict=True))
    if batching and batching.pad_variable_length_inputs:
        columns = [_widened(column, most_bytes // len(columns)) for column in columns]
    joined = [np.concatenate(column) if len(column) > 1 else column[0] for column in columns]
    rows = len(joined[0])
    most, allowed = (most_rows_in_a_call(batching), batching.allowed_batch_sizes) if batching else (rows, ())
    if rows <= most:
        outputs = _run_padded(run, joined, allowed, is_shared=len(requests) > 1)
    else:
        parts = [_run_padded(run, [x[k : k + most] for x in joined], allowed) for k in range(0, rows, most)]
        outputs = list(map(_rejoined, zip(*parts, strict=True)))
    if len(requests) == 1:
        return [outputs]
    results: list[Sequence[Array]] = []
    end = 0
    for arguments in requests:
        start, end = end, end + len(arguments[0])
        results.append([x[start:end] for x in outputs])
    return results


def _widened(arrays: Sequence[Array], most_bytes: int) -> list[Array]:
    """As in TF Serving, each is filled out with its own first element."""
    widest = tuple(map(max, zip(*(x.shape[1:] for x in arrays), strict=True)))
    if len(arrays) > 1 and sum(map(len, arrays)) * math.prod(widest) * arrays[0].itemsize > most_bytes:
        raise ResourceExhaustedError("the batch would be too large once its inputs were padded")
    widened = list(arrays)
    for k, x in enumerate(arrays):
        if x.shape[1:] != widest:
            widened[k] = np.broadcast_to(x.flat[:1], (len(x), *widest)).copy()
            widened[k][tuple(map(slice, x.shape))] = x
    return widened


def _run_padded(
    run: _Run, arguments: Sequence[Array], allowed: Sequence[int], is_shared: bool = True
) -> Sequence[Array]:
    """Copies of a real row fill the batch up to an allowed size."""
    rows = len(arguments[0])
    size = allowed[k] if (k := bisect_left(allowed, rows)) < len(allowed) else rows
    if size > rows:
        arguments = [np.concatenate([x, x[-1:].repeat(size - rows, 0)]) for x in arguments]
    metrics.record_batch(rows, size - rows if size in allowed else None)
    outputs = run(arguments)
    if size == rows and not is_shared:
        return outputs
    for x in outputs:
        if not x.ndim or len(x) != size:
            raise FailedPreconditionError(
                "Batched output tensor's 0th dimension does not equal the sum of the 0th dimension sizes "
                "of the input tensors"
                if x.ndim
                else "Batched output tensor has 0 dimensions",
                fix="serve this model without --enable_batching",
            )
    return [x[:rows] for x in outputs] if size > rows else outputs


def _rejoined(parts: Sequence[Array]) -> Array:
    if len({x.shape[1:] for x in parts}) > 1:
        raise FailedPreconditionError(
            "the parts of a request gave outputs of different shapes",
            fix="serve this model without enable_large_batch_splitting",
        )
    return np.concatenate(parts)
