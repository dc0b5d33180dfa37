"""Turn what a caller passes into an array of the wanted dtype, without losing information silently.

Floats may be rounded to a narrower float type. A conversion to an integer or bool type must be
exact. Text becomes UTF-8 bytes.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError

_WIDE_INTEGERS = (dtypes.int64, dtypes.uint64)


def to_array(value: Any, dtype: DType | None = None) -> Array:
    """The result may share memory with the value."""
    if dtype in (dtypes.resource, dtypes.variant) and not hasattr(value, "__array__"):
        raise InvalidArgumentError(f"a {type(value).__name__} cannot be converted to {dtype}")
    try:
        array = np.asarray(value, object if dtype is dtypes.string else None)
        if array.dtype.kind in "SU" and not hasattr(value, "dtype"):
            array = np.asarray(value, object)  # Fixed-width strings drop trailing NUL bytes.
        elif dtype in _WIDE_INTEGERS and array.dtype.kind == "f" and not hasattr(value, "dtype"):
            array = np.asarray(value, object)  # NumPy has rounded any integers above 2**53.
    except ValueError as error:
        raise InvalidArgumentError(
            f"the value is not a rectangular array ({error})", fix="make all rows the same length"
        ) from None
    dtype = dtype or _default_dtype(value, array)
    if dtype is dtypes.string:
        return _to_strings(array)
    return array if array.dtype == dtype.numpy else _to_numbers(array, dtype)


def cast_if_numpy(value: Any, dtype: DType | None) -> Any:
    """For `constant` and the arguments of ops, TensorFlow truncates and wraps NumPy's own real numbers."""
    if (
        dtype is None
        or not (dtype.is_integer or dtype.is_bool)
        or not isinstance(value, np.ndarray | np.generic)
    ):
        return value
    if value.dtype == dtype.numpy or value.dtype.kind not in "biuf":
        return value
    with np.errstate(all="ignore"):
        return value.astype(dtype.numpy)


def joined_if_numpy(value: Any) -> Any:
    """In a graph, a list of NumPy's integers keeps their dtype. Only int64 scalars count as Python's."""
    first = _first_item(value)
    if first is value or not isinstance(first, np.ndarray | np.integer) or isinstance(first, np.int64):
        return value
    with suppress(ValueError):  # Converting it says what is wrong.
        if first.dtype.kind in "iu" and (joined := np.asarray(value)).dtype.kind in "iu":
            return joined
    return value


def _first_item(value: Any) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def _default_dtype(value: Any, array: Array) -> DType:
    """An array keeps its dtype. In a list, the first item sets the width of floats, and integers narrow."""
    dtype = dtypes.from_numpy(array.dtype)
    if hasattr(value, "dtype") or hasattr(value, "__array__"):
        return dtype
    own = getattr(_first_item(value), "dtype", None)
    if own is dtype or (own is not None and not array.size):
        return dtype
    if dtype.is_integer:
        return dtypes.int32 if np.array_equal(array, array.astype(np.int32)) else dtype
    if dtype.is_floating and isinstance(own, np.dtype) and dtypes.from_numpy(own).is_floating:
        return dtypes.from_numpy(own)
    return dtypes.float32 if dtype is dtypes.float64 else dtype


def _to_strings(array: Array) -> Array:
    items = array.ravel().tolist()
    if set(map(type, items)) <= {bytes}:
        return array.astype(object, copy=False)
    strings = np.empty(len(items), object)
    strings[:] = [_to_bytes(item) for item in items]
    return strings.reshape(array.shape)


def _to_bytes(item: Any) -> bytes:
    if isinstance(item, bytes | bytearray):
        return bytes(item)
    if not isinstance(item, str):
        raise InvalidArgumentError(f"expected text or bytes, but got a value of type {type(item).__name__}")
    try:
        return item.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"the text cannot be encoded as UTF-8: {error}") from None


def _to_numbers(array: Array, dtype: DType) -> Array:
    if (
        array.dtype.kind in "SUTMm"
        or array.dtype.fields
        or (array.dtype.kind == "c" and not dtype.is_complex)
    ):
        raise InvalidArgumentError(f"expected {dtype} values, but got {dtypes.from_numpy(array.dtype)}")
    if array.dtype.kind == "O":
        for item in array.flat:
            if not isinstance(item, int | float | np.number | np.bool_):
                raise InvalidArgumentError(f"expected {dtype} values, but got a {type(item).__name__}")
    with np.errstate(all="ignore"):
        try:
            converted = array.astype(dtype.numpy)
        except (OverflowError, ValueError) as error:
            raise InvalidArgumentError(f"a value does not fit in {dtype}: {error}") from None
        if not (dtype.is_floating or dtype.is_complex) and (lost := converted != array).any():
            raise InvalidArgumentError(
                f"the value {array[lost].flat[0]} cannot be held exactly in {dtype}",
                fix="round or clip the values yourself if that is what you want",
            )
    return converted
