"""Values for a signature's inputs, where only their shapes matter."""

import numpy as np

from tailrace.api.values.composite import Spec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import invalid


def made_up(key: str, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Floats are between 0 and 1, and the same on every run. Integers are 1, and strings are empty."""
    try:
        if dtype.is_floating:
            return np.random.default_rng(0).random(shape, np.float32).astype(dtype.numpy, copy=False)
        return np.full(shape, b"" if dtype is dtypes.string else int(not dtype.is_bool), dtype.numpy)
    except (ValueError, MemoryError) as error:
        raise invalid(
            f"cannot make input {key!r} of shape {shapes.show(shape)}: {error}", fix="use smaller lengths"
        ) from None


def made_up_for(key: str, spec: Spec, length: int) -> Array:
    """A batch of one, whose other unknown lengths are this one."""
    if not isinstance(spec, TensorSpec) or (dims := spec.shape.dims) is None:
        raise invalid(f"input {key!r} is not a dense tensor of known rank")
    shape = tuple((length if axis else 1) if n is None else n for axis, n in enumerate(dims))
    return made_up(key, spec.dtype, shape)
