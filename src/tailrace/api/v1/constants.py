"""TF1's `constant`."""

import math
from typing import Any

import numpy as np

from tailrace.api.arrays import constants
from tailrace.core.errors import invalid
from tailrace.core.scope import PLAIN, entered
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor


def constant(
    value: Any, dtype: Any = None, shape: Any = None, name: str | None = "Const", verify_shape: bool = False
) -> Tensor:
    """If there are too few values for the shape, the last is repeated."""
    if shape is None:
        return constants.constant(value, dtype, name=name)
    with entered(PLAIN):
        given = constants.constant(value, dtype)
    lengths: list[Any] = TensorShape(shape).as_list()
    values = np.asarray(given)
    if verify_shape and list(values.shape) != lengths:
        raise invalid(f"the value has shape {list(values.shape)}, not {lengths}", also=TypeError)
    if values.size > (count := math.prod(lengths)) and values.size > 1:
        raise invalid(f"{values.size} values are too many for the shape {lengths}")
    if 1 < values.size < count:
        values = np.pad(values.ravel(), (0, count - values.size), "edge")
    return constants.constant(values, given.dtype, lengths, name)
