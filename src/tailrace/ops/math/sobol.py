"""Sobol's sequence, whose points fill a cube more evenly than random ones."""

from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.process import thread_limit
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import FULL_FLOATS

_MOST_DIMENSIONS = 21200
_MOST_POINTS = 2**31 - 2


@op(
    "dim: int32, num_results: int32, skip: int32 -> samples: dtype", dtype=FULL_FLOATS.default(dtypes.float32)
)
class SobolSample:
    """SciPy has the same direction numbers as TensorFlow, Joe and Kuo's. The origin is left out."""

    @staticmethod
    def shape(dim: Array | Static, num_results: Array | Static, skip: Array | Static) -> Shape:
        return operands.positive(num_results, "num_results"), operands.positive(dim, "dim")

    @staticmethod
    def compute(dim: Array, num_results: Array, skip: Array, *, dtype: DType) -> Array:
        shape: Any = SobolSample.shape(dim, num_results, skip)
        (count, dimensions), skipped = shape, operands.count(skip, "skip")
        if dimensions > _MOST_DIMENSIONS or skipped + count > _MOST_POINTS:
            raise InvalidArgumentError(
                f"the limits are {_MOST_DIMENSIONS} dimensions and {_MOST_POINTS} points"
            )
        sequence = thread_limit.scipy_module("stats.qmc").Sobol(dimensions, scramble=False, bits=32, seed=0)
        return np.asarray(sequence.fast_forward(skipped + 1).random(count), dtype.numpy)
