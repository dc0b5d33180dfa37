"""The time of day."""

import time

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.opdef import Effect
from tailrace.core.registry import op
from tailrace.ops.common.shape_functions import scalar_shape


@op("-> ts: float64")
class Timestamp:
    """Seconds since 1970."""

    effect = Effect.WRITES  # So that it keeps its place among the other effects.
    shape = scalar_shape

    @staticmethod
    def compute() -> Array:
        return np.array(time.time())
