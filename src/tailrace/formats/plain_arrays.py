"""Arrays for .npy and .npz files."""

import numpy as np

from tailrace.core import errors
from tailrace.core.dtypes import Array


def storable(name: str, array: Array) -> Array:
    """In a form that NumPy reads back without pickles or other libraries."""
    if array.dtype.isbuiltin == 2:  # bfloat16 and the like
        return array.astype(np.float32)
    if not array.dtype.hasobject:
        return array
    if not all(isinstance(item, bytes) and not item.endswith(b"\0") for item in array.flat):
        raise errors.InvalidArgumentError(
            f"NumPy's formats cannot hold output {name!r} exactly", fix="use .json, or .jsonl for scores"
        )
    return array.astype(bytes)
