"""Random numbers from a stream that each call advances."""

from collections.abc import Callable
from typing import Any

from tailrace.api.random.seeds import draw
from tailrace.api.wrapping import as_shape
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor


def _is(value: Any, number: int) -> bool:
    return isinstance(value, int | float) and value == number


def scaled(unit: Tensor, offset: Any, scale: Any) -> Tensor:
    if not _is(scale, 1):
        unit = unit * convert_to_tensor(scale, unit.dtype)
    return unit if _is(offset, 0) else unit + convert_to_tensor(offset, unit.dtype)


def stretched(unit: Tensor, minval: Any, maxval: Any) -> Tensor:
    """From [0, 1) to [minval, maxval)."""
    if _is(minval, 0):
        return scaled(unit, 0, 1 if maxval is None else maxval)
    low = convert_to_tensor(minval, unit.dtype)
    return scaled(unit, low, convert_to_tensor(1 if maxval is None else maxval, unit.dtype) - low)


def _named(result: Tensor, name: str | None) -> Tensor:
    """A session may fetch it by name, and must then get it scaled."""
    return raw.Identity(result, name=name) if name and current().graph else result


def _bell(op_name: str) -> Callable[..., Tensor]:
    def sample(
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        seed: int | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A truncated normal is drawn again where it is more than two deviations from the mean."""
        return _named(scaled(draw(op_name, as_shape(shape), seed=seed, dtype=dtype), mean, stddev), name)

    return sample


normal, truncated_normal = map(_bell, ("RandomStandardNormal", "TruncatedNormal"))


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """From minval up to, but without, maxval, which for floats is 1 by default."""
    dtype, sizes = dtypes.as_dtype(dtype), as_shape(shape)
    if not dtype.is_integer:
        return _named(stretched(draw("RandomUniform", sizes, seed=seed, dtype=dtype), minval, maxval), name)
    if maxval is None:
        raise invalid(f"random numbers of type {dtype} need a maxval")
    bounds = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return draw("RandomUniformInt", sizes, *bounds, seed=seed, name=name)


def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """Along the first axis."""
    x = convert_to_tensor(value)
    if not (x.dtype.is_floating and x.ndim):
        return draw("RandomShuffle", x, seed=seed, name=name)
    # The same order, in a form that has a gradient.
    return raw.GatherV2(x, draw("RandomShuffle", raw.Range(0, raw.Shape(x)[0], 1), seed=seed), 0, name=name)


def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """For each row of logits, so many numbers of classes."""
    return draw("Multinomial", logits, num_samples, seed=seed, output_dtype=dtype, name=name)


name_functions(__name__)
