"""A number that is the same, in any process, for datasets that were made alike."""

from collections.abc import Iterator, Mapping
from functools import partial
from hashlib import blake2b
from itertools import count
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.registry import op
from tailrace.core.resources import VariableState
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.data.datasets import Dataset, dataset_in
from tailrace.ops.lists.variants import Optional, Ragged
from tailrace.ops.lookup.tables import Table
from tailrace.ops.sparse.serialization import SparsePart

_IRRELEVANT = ("metadata", "shared_name", "debug_name")
_callback_numbers: WeakKeyDictionary[object, int] = WeakKeyDictionary()
_numbers = count(1)


def fingerprint(*values: Any) -> int:
    """It covers the ops, their functions and their inputs.

    Python code cannot be compared. As in TensorFlow each use of it has a number, which differs from the
    others in the process, and is the same when the program runs again.
    """
    digest = blake2b(digest_size=8)
    waiting = [*values]
    while waiting:  # Concatenations may be nested too deeply to recurse into.
        if isinstance(value := waiting.pop(), np.ndarray) and not value.dtype.hasobject:
            waiting.append(f"{value.dtype}{value.shape}")
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif (parts := _parts(value)) is None:
            digest.update(repr(value).encode() + b";")
        else:
            waiting += *parts, len(parts)
    return int.from_bytes(digest.digest())


def _parts(value: Any) -> list[Any] | None:
    """None for a value whose `repr` says all."""
    match value:
        case None | int() | float() | str() | bytes():
            return None
        case list() | tuple():
            return [*value]
        case Mapping():
            return [
                item for item in sorted(value.items()) if item[0][0] != "_" and item[0] not in _IRRELEVANT
            ]
        case np.ndarray():
            return [value.shape, *value.flat]
        case Dataset():
            return [*value.ingredients()]
        case VariableState():
            return [value.value]
        case Table():
            with value.lock:
                return [*value.export()]
        case Ragged() | SparsePart() | Optional():
            return [*vars(value).values()]
    if hasattr(value, "params"):
        return [*_structure(value)]
    if isinstance(value, FunctionType | partial):
        return ["Python", _callback_numbers.get(value) or _callback_numbers.setdefault(value, next(_numbers))]
    return [getattr(value, "name", type(value).__name__)]


def _structure(function: Any) -> Iterator[Any]:
    numbers = {node: k for k, node in enumerate([*(x.node for x in function.params), *function.nodes])}
    for node in function.nodes:
        yield (
            node.op_name,
            node.attrs,
            node.attrs.get("_callback"),
            [(numbers[x.node], x.slot) for x in node.inputs],
        )
    yield [(numbers[x.node], x.slot) for x in function.results]


@op("input_dataset: variant -> fingerprint: uint64")
class DatasetFingerprint:
    shape = scalar_shape

    @staticmethod
    def compute(dataset: Array) -> Array:
        return np.array(fingerprint(dataset_in(dataset)), np.uint64)
