"""From a body to JSON values, with no Python object for each number of a large tensor.

simdjson reads standard JSON. The standard library reads TF Serving's additions to it, which are NaN, Infinity
and strings that are not UTF-8, and finds the place of a mistake.
"""

import json
import threading
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import simdjson

from tailrace.core.errors import InvalidArgumentError
from tailrace.formats.json_tensors import MOST_DIMENSIONS, excerpt

Body: TypeAlias = bytes | bytearray

_BYTES_PER_VALUE = 64  # about what a parsed value takes
_MOST_VALUES = 2**24 - 1  # simdjson cannot count a longer list.
_SMALLEST_FOR_ARRAYS, _FEWEST_BYTES_PER_QUOTE = 4096, 128
_FEWEST_BYTES_PER_STEP = 64  # Many short lists apart are quicker as Python's.
_MOST_KEYS_SEARCHED = 1000
_LARGEST_FOR_KEPT_PARSER = 4 << 20  # A parser keeps buffers in proportion to its largest document.

_kept = threading.local()


class _Irregular(Exception):
    """The document is better taken as Python's lists."""


def parse(body: Body, memory: int, with_arrays: bool = False) -> dict[str, Any]:
    """`memory` bounds the bytes of the result. `with_arrays` lets lists of numbers come as arrays."""
    size = len(body)
    if size > (most := min(memory // _BYTES_PER_VALUE, _MOST_VALUES)) and _weigh(body) > most:
        raise InvalidArgumentError(
            f"the body has more than {most} JSON values", fix="send fewer in each request, or use gRPC"
        )
    try:
        parser = _parser() if size <= _LARGEST_FOR_KEPT_PARSER else simdjson.Parser()
        if with_arrays and size >= max(_SMALLEST_FOR_ARRAYS, _FEWEST_BYTES_PER_QUOTE * _count(body, b'"')):
            document = _with_arrays(parser.parse(body), _count(body, b"["), size // _FEWEST_BYTES_PER_STEP)
        else:
            document = parser.parse(body, True)
    except (ValueError, RuntimeError):
        document = _parse_extended(body)
    if type(document) is not dict:
        raise InvalidArgumentError(f"JSON Value: {excerpt(document)} Is not object")
    return document


def _parser() -> simdjson.Parser:
    if (parser := getattr(_kept, "parser", None)) is None:
        parser = _kept.parser = simdjson.Parser()
    return parser


def _weigh(body: Body) -> int:
    """At least the number of its values. A list or an object counts as several, as it does in memory."""
    return _count(body, b",") + 4 * _count(body, b"[") + 10 * _count(body, b"{")


def _count(body: Body, character: bytes) -> int:
    if len(body) < _SMALLEST_FOR_ARRAYS:
        return body.count(character)
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == character[0]))


def _with_arrays(root: Any, brackets: int, most_steps: int) -> Any:
    """simdjson flattens any nesting, so every list's length is checked here.

    A list could still hide among an array's numbers. None does if each bracket in the text was met as a list.
    """
    lists: list[int] = []
    try:
        document = _convert(root, 0, lists, most_steps)
        if sum(lists) == brackets:
            return document
    except (_Irregular, TypeError, ValueError):
        pass
    if type(root) is simdjson.Array:
        return root.as_list()
    return root.as_dict() if type(root) is simdjson.Object else root


def _convert(node: Any, depth: int, lists: list[int], most_steps: int) -> Any:
    """Each step adds the number of lists that it has met to `lists`."""
    if depth > MOST_DIMENSIONS or len(lists) > most_steps:
        raise _Irregular
    if type(node) is simdjson.Object:
        # Only a lookup leaves a value unconverted. It is a linear search, which stops at the first match.
        if len(node) > _MOST_KEYS_SEARCHED or len(keys := list(node)) != len(set(keys)):
            raise _Irregular
        return {key: _convert(node[key], depth + 1, lists, most_steps) for key in keys}
    if type(node) is not simdjson.Array:
        return node
    shape: list[int] = []
    first: Any = node
    while type(first) is simdjson.Array and len(first):
        shape.append(len(first))
        first = first[0]
    if type(first) not in (int, float):
        lists.append(1)
        return [_convert(item, depth + 1, lists, most_steps) for item in node]
    try:
        numbers = np.frombuffer(node.as_buffer(of_type="i"), np.int64)
    except TypeError:
        numbers = np.frombuffer(node.as_buffer(of_type="d"), np.float64)
    level: Any = [node]
    lists.append(count := 1)
    for axis in range(1, len(shape)):
        level = chain.from_iterable(level)
        if axis < len(shape) - 1:  # The innermost lists are the most, and need not be kept.
            level = list(level)
        if set(map(len, level)) != {shape[axis]}:
            raise _Irregular
        lists.append(count := count * shape[axis - 1])
    return numbers.reshape(shape)


def _parse_extended(body: Body) -> Any:
    if not body or body.isspace():
        raise InvalidArgumentError("JSON Parse error: The document is empty")
    text = body.decode("utf-8-sig", "surrogateescape")
    try:
        # Calls into Python let other threads run meanwhile.
        return json.loads(text, parse_float=lambda word: float(word), parse_int=lambda word: int(word))
    except json.JSONDecodeError as error:
        offset = len(text[: error.pos].encode(errors="surrogateescape"))
        cause = f"{error.msg.removesuffix(' at')} at offset: {offset}"
    except RecursionError:
        cause = "The lists and objects are nested too deeply"
    except ValueError:
        cause = "A number has too many digits"
    raise InvalidArgumentError(f"JSON Parse error: {cause}")
