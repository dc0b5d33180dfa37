"""Tensors as parsed JSON values, by TF Serving's rules, with the start of each of its messages.

A tensor is a value in nested lists. Bytes that are not UTF-8 text are written {"b64": "..."}, and a complex
number is a pair. Nothing is coerced: true is not a number, and 1.0 is not an integer.

A parser may give a regular list of numbers as an int64 or float64 array, at any depth.
"""

import base64
import binascii
import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError

MOST_DIMENSIONS = 32
LISTS = frozenset({list, np.ndarray})

_LONGEST_EXCERPT = 256
_NUMBERS, _INTEGERS, _BOOLEANS, _TEXTS, _OBJECTS = {int, float}, {int}, {bool}, {str}, {dict}
_TYPE_NAMES = {type(None): "Null", dict: "Object", str: "String", int: "Number", float: "Number"}
_DTYPE_NAMES = {"float16": "half", "float32": "float", "float64": "double"}
_REGULAR = "make the lists at each depth equally long"


def to_array(value: Any, dtype: DType, b64decode: Callable[..., bytes] = base64.b64decode) -> Array:
    """`b64decode` may be a quicker library's."""
    if dtype.is_complex:
        pairs = to_array(value, dtype.real_dtype)
        if pairs.shape[-1:] != (2,):
            raise _type_error(value, dtype, "write each complex number as [real, imaginary]")
        return pairs.view(dtype.numpy)[..., 0]
    if not dtype.size and dtype is not dtypes.string:
        raise UnimplementedError(f"Conversion of JSON Value: {excerpt(value)} to type: {dtype.name}")
    shape: list[int] = []
    items, kinds = [value], {type(value)}
    while items and type(items[0]) in LISTS:
        if len(shape) == MOST_DIMENSIONS:
            raise InvalidArgumentError(f"the lists are nested more than {MOST_DIMENSIONS} deep")
        if np.ndarray in kinds:
            if (stacked := _stack(items, dtype)) is not None:
                return stacked.reshape(*shape, *stacked.shape[1:]) if shape else stacked[0]
            items = [item.tolist() if type(item) is np.ndarray else item for item in items]
        shape.append(len(items[0]))
        if len(items) == 1:
            items = items[0]
        elif kinds <= LISTS and len(set(map(len, items))) == 1:
            items = list(chain.from_iterable(items))
        else:
            raise _ragged_error(items, len(shape) - 1)
        kinds = set(map(type, items))
    if not LISTS.isdisjoint(kinds):
        raise InvalidArgumentError(
            f"Encountered list at unexpected level: {len(shape)} expected < {len(shape)}", fix=_REGULAR
        )
    if dtype is dtypes.string:
        return np.fromiter(_strings(items, kinds, b64decode), object, len(items)).reshape(shape)
    return _vector(items, kinds, dtype).reshape(shape)


def _stack(items: list[Any], dtype: DType) -> Array | None:
    """None if they need a closer look."""
    first, target = items[0], dtype.numpy
    for item in items:
        if type(item) is not np.ndarray or item.shape != first.shape:
            return None
        if not dtype.is_floating:
            if target.kind not in "iu" or item.dtype.kind != "i":
                return None
            if not np.iinfo(target).min <= int(item.min()) <= int(item.max()) <= np.iinfo(target).max:
                return None
    with np.errstate(over="ignore"):
        if dtype.is_floating:  # Through float64, as for a Python integer.
            items = [item.astype(np.float64, copy=False) for item in items]
        return np.stack(items, dtype=target, casting="unsafe")


def _vector(items: list[Any], kinds: set[Any], dtype: DType) -> Array:
    allowed = _NUMBERS if dtype.is_floating else _BOOLEANS if dtype.is_bool else _INTEGERS
    if not kinds <= allowed:
        wrong = [item for item in items if type(item) not in allowed]
        # Among the floats of an array from the parser, the whole ones may have been integers.
        raise _type_error(next((x for x in wrong if type(x) is not float or x % 1), wrong[0]), dtype)
    try:
        if not dtype.is_floating:
            return np.array(items, dtype.numpy)
        with np.errstate(over="ignore"):
            return np.array(items, np.float64).astype(dtype.numpy, copy=False)
    except OverflowError:
        limits: Any = np.finfo(np.float64) if dtype.is_floating else np.iinfo(dtype.numpy)
        least, most = int(limits.min), int(limits.max)
        outside = next(item for item in items if type(item) is int and not least <= item <= most)
        raise _type_error(outside, dtype, f"keep values in {limits.min}..{limits.max}") from None


def _strings(items: list[Any], kinds: set[Any], b64decode: Callable[..., bytes]) -> list[bytes]:
    with suppress(KeyError, TypeError, ValueError):  # What is unusual or wrong is taken one at a time.
        if kinds == _TEXTS:
            return list(map(str.encode, items))
        if kinds == _OBJECTS and sum(map(len, items)) == len(items):
            return [b64decode(item["b64"], None, True) for item in items]
    return list(map(to_bytes, items))


def to_bytes(value: Any) -> bytes:
    """Of a string or a base64 object. U+DC80 to U+DCFF stand for stray bytes, as they do in Python."""
    if type(value) is str:
        try:
            return value.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise InvalidArgumentError(
                f"JSON Value: {excerpt(value)} has half of a surrogate pair",
                fix='write binary data as {"b64": "..."}',
            ) from None
    if type(value) is not dict:
        raise _type_error(value, dtypes.string)
    if not is_base64(value):
        raise InvalidArgumentError(
            f"JSON Value: {excerpt(value)} not formatted correctly for base64 data",
            fix='write {"b64": "..."}, with no other key',
        )
    return decode_base64(value["b64"])


def is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def decode_base64(text: str) -> bytes:
    """It may be broken into lines, and lack its padding."""
    try:
        digits = text.encode("ascii").translate(None, b" \t\n\r\v\f")
        padding = b"" if digits.endswith(b"=") else b"=" * (-len(digits) % 4)
        return binascii.a2b_base64(digits + padding, strict_mode=True)
    except ValueError:
        raise InvalidArgumentError(
            f"Unable to base64 decode {excerpt(text)}", fix="use the standard alphabet, which has + and /"
        ) from None


def is_bytes_name(name: str) -> bool:
    """Whether all the strings of an output are written in base64, even those that are text."""
    return name.endswith("_bytes")


def to_python(array: Array, as_base64: bool = False) -> Any:
    """Nested lists of what a JSON library can write."""
    if not array.dtype.hasobject:
        return (to_pairs(array) if array.dtype.kind == "c" else array).tolist()
    items = [_from_bytes(item, as_base64) for item in array.ravel().tolist()]
    return items if array.ndim == 1 else np.fromiter(items, object, len(items)).reshape(array.shape).tolist()


def to_pairs(array: Array) -> Array:
    return np.stack([array.real, array.imag], axis=-1)


def _from_bytes(item: Any, as_base64: bool) -> Any:
    if not isinstance(item, bytes):
        raise InvalidArgumentError("a handle or a list cannot be written as JSON")
    if not as_base64:
        try:
            return item.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": binascii.b2a_base64(item, newline=False).decode()}


def cpp_name(dtype: DType) -> str:
    """As TF Serving's messages have it."""
    return _DTYPE_NAMES.get(dtype.name, dtype.name)


def type_name(value: Any) -> str:
    return str(value) if type(value) is bool else _TYPE_NAMES.get(type(value), "Array")


def excerpt(value: Any) -> str:
    """The start of its JSON, at a cost that does not depend on its size."""
    text = ""
    for piece in _pieces(value):
        if len(text := text + piece) > _LONGEST_EXCERPT:
            return text[:_LONGEST_EXCERPT] + "..."
    return text


def _pieces(value: Any) -> Iterator[str]:
    if type(value) is not dict and type(value) not in LISTS:
        if isinstance(value, np.generic):
            value = value.item()
        yield json.dumps(value[:_LONGEST_EXCERPT] if type(value) is str else value)
        return
    is_object = type(value) is dict
    yield "{" if is_object else "["
    for index, item in enumerate(value):
        yield ", " if index else ""
        if is_object:
            yield from _pieces(item)
            yield ": "
        yield from _pieces(value[item] if is_object else item)
    yield "}" if is_object else "]"


def _type_error(value: Any, dtype: DType, fix: str | None = None) -> InvalidArgumentError:
    if type(value) is float and dtype.is_integer and math.isfinite(value):
        fix = "write an integer, with no point or exponent"
    name = cpp_name(dtype)
    return InvalidArgumentError(
        f"JSON Value: {excerpt(value)} Type: {type_name(value)} is not of expected type: {name}", fix=fix
    )


def _ragged_error(items: list[Any], level: int) -> InvalidArgumentError:
    size = len(items[0])
    odd = next(item for item in items if type(item) not in LISTS or len(item) != size)
    if type(odd) in LISTS:
        cause = f"Encountered list at unexpected size: {len(odd)} at level: {level} expected size: {size}"
    else:
        cause = f"JSON Value: {excerpt(odd)} found at incorrect level: {level + 1} in the JSON DOM"
    return InvalidArgumentError(cause, fix=_REGULAR)
