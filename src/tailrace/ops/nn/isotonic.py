"""The nearest sequence that never rises, by pooling adjacent violators."""

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, REAL
from tailrace.core.dispatch import converted, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.registry import op
from tailrace.core.routines import Float64s, Int32s, Int64s, routine
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import Grads, integers, shape_of
from tailrace.ops.common.shape_arithmetic import as_scalar, count_to, length_of, size_of


@routine
def _pool(values: Float64s, segments: Int32s, totals: Float64s, counts: Int64s) -> None:
    """In place. `totals` and `counts` are as long as a row, and hold a stack of its segments."""
    width = len(totals)
    for row in range(len(values) // width):
        at, depth = row * width, 0
        for value in values[at : at + width]:
            total, count = value, 1
            while depth > 0 and totals[depth - 1] / counts[depth - 1] < total / count:
                depth -= 1
                total, count = total + totals[depth], count + counts[depth]
            totals[depth], counts[depth] = total, count
            depth += 1
        for segment in range(depth):
            for _ in range(counts[segment]):
                values[at], segments[at] = totals[segment] / counts[segment], segment
                at += 1


@op("input: T -> output: output_dtype, segments: int32", T=REAL, output_dtype=FLOATS.default(dtypes.float32))
class IsotonicRegression:
    """Along the last axis. The elements of a segment share their mean."""

    @staticmethod
    def shape(x: Array | Static) -> tuple[Shape, Shape]:
        return shapes.with_rank_at_least(x.shape, 1), x.shape

    @staticmethod
    def compute(x: Array, *, output_dtype: DType) -> tuple[Array, Array]:
        IsotonicRegression.shape(x)
        values, segments = x.astype(np.float64, order="C"), np.empty(x.shape, np.int32)
        if x.size:
            _pool(values, segments, np.empty(x.shape[-1]), np.empty(x.shape[-1], np.int64))
        return values.astype(output_dtype.numpy), segments

    @staticmethod
    def grad(dys: tuple[Tensor, None], x: Tensor, *, result: tuple[Tensor, Tensor]) -> Grads:
        dy, size = dys[0], as_scalar(size_of(x))
        positions = raw.Reshape(count_to(size), shape_of(x))
        ids = positions - positions % as_scalar(length_of(x, -1)) + result[1]
        totals, counts = (
            raw.GatherV2(raw.UnsortedSegmentSum(y, ids, size), ids, integers(0))
            for y in (dy, raw.OnesLike(dy))
        )
        return converted(totals / counts, x.dtype)
