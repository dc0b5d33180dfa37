"""`tr.experimental.numpy.random`: draws from the stream that `tr.random.set_seed` seeds."""

from typing import Any

import numpy as np

from tailrace.api.experimental.numpy.promotion import as_dtype, asarray
from tailrace.api.random import seeds, stateful
from tailrace.api.wrapping import as_shape
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor

__all__ = ["poisson", "rand", "randint", "randn", "random", "seed", "standard_normal", "uniform"]


def _shape(size: Any) -> Tensor:
    return as_shape(() if size is None else size)


def seed(s: Any) -> None:
    seeds.set_seed(int(s))


def standard_normal(size: Any = None) -> Tensor:
    return stateful.normal(_shape(size), dtype=dtypes.float64)


def randn(*args: Any) -> Tensor:
    return standard_normal(args)


def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Tensor:
    low, high = asarray(low, float), asarray(high, float)
    sizes = raw.BroadcastArgs(raw.Shape(low), raw.Shape(high)) if size is None else size
    return stateful.uniform(sizes, low, high, dtypes.float64)


def random(size: Any = None) -> Tensor:
    return uniform(size=size)


def rand(*size: Any) -> Tensor:
    return uniform(size=size)


def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64) -> Tensor:
    """From `low` up to, but without, `high`; or from 0 up to `low`."""
    if (wanted := as_dtype(dtype)) not in (dtypes.int32, dtypes.int64):
        raise invalid(f"the dtype must be int32 or int64, not {wanted}").at("randint")
    low, high = (0, low) if high is None else (low, high)
    return stateful.uniform(_shape(size), asarray(low, wanted), asarray(high, wanted), wanted)


def poisson(lam: Any = 1.0, size: Any = None) -> Tensor:
    """As in TensorFlow, the shape is `size` followed by the shape of `lam`."""
    return seeds.draw("RandomPoissonV2", _shape(size), lam, seed=None, dtype=dtypes.int64)
