"""How two arrays, structures or messages differ, in words. Each function gives None if they do not."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import Message

from tailrace.api.values.composite import RaggedTensor
from tailrace.core import protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import invalid

_MOST_SHOWN = 10

# Takes two arrays of one shape, and marks the elements that agree.
Agree = Callable[[Array, Array], Array]


def as_comparable(value: Any) -> Array:
    """Text becomes bytes, and narrow floats become ones that NumPy can compute with."""
    array = np.asarray(value)
    if array.dtype.kind in "US" or array.dtype == object:
        encoded = np.frompyfunc(lambda x: x.encode() if isinstance(x, str) else x, 1, 1)
        return np.asarray(encoded(array.astype(object)), object)
    is_narrow = array.dtype.type.__module__ == "ml_dtypes"
    return array.astype(np.float32) if is_narrow else array


def equal(a: Array, b: Array) -> Array:
    """NaN equals NaN."""
    return (a == b) | ((a != a) & (b != b))


def within(rtol: float, atol: float) -> Agree:
    return lambda a, b: np.isclose(a, b, rtol, atol, equal_nan=True)


def array_difference(a: Any, b: Any, agree: Agree) -> str | None:
    a, b = as_comparable(a), as_comparable(b)
    if a.shape != b.shape:
        return f"Shape mismatch: expected {a.shape}, got {b.shape}."
    return failures(np.asarray(agree(a, b)), "differ", first=a, second=b)


def failures(is_good: Array, fault: str, /, **arrays: Array) -> str | None:
    """Says where `is_good` is false, and what the arrays hold there."""
    if not (places := np.argwhere(~is_good)).shape[0]:
        return None
    lines = [
        f"  at {place.tolist()}: " + ", ".join(f"{name} {x[tuple(place)]}" for name, x in arrays.items())
        for place in places[:_MOST_SHOWN]
    ]
    return "\n".join([f"{len(places)} of {is_good.size} elements {fault}:", *lines])


def structure_difference(a: Any, b: Any, agree: Agree, path: str = "") -> str | None:
    """Mappings, named tuples and dataclasses are matched by key, and lists of unlike items by position."""
    a, b = _by_key(a), _by_key(b)
    where = f"At {path}: " if path else ""
    if isinstance(a, Mapping) != isinstance(b, Mapping):
        raise invalid(f"{where}a {type(a).__name__} cannot be compared with a {type(b).__name__}")
    if isinstance(a, Mapping):
        if set(a) != set(b):
            return f"{where}the keys {list(a)} and {list(b)} differ."
        pairs = [(key, a[key], b[key]) for key in a]
    elif _is_irregular(a) or _is_irregular(b):
        if len(a) != len(b):
            raise invalid(f"{where}the lengths {len(a)} and {len(b)} differ")
        pairs = list(zip(range(len(a)), a, b, strict=True))
    else:
        return (found := array_difference(a, b, agree)) and where + found
    return next(
        filter(None, (structure_difference(x, y, agree, f"{path}[{k!r}]") for k, x, y in pairs)), None
    )


def _by_key(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return value._asdict()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.to_list() if isinstance(value, RaggedTensor) else value


def _is_irregular(value: Any) -> bool:
    """Whether it is a list that cannot be one array."""
    if not isinstance(value, list | tuple):
        return False
    if any(isinstance(_by_key(item), Mapping) or _is_irregular(item) for item in value):
        return True
    return len({np.shape(_by_key(item)) for item in value}) > 1


def message_differences(a: Any, b: Any, relative_tolerance: float, path: str = "") -> Iterator[str]:
    """Takes messages, or the values of their fields."""
    if isinstance(a, Message):
        a, b = ({field.name: value for field, value in x.ListFields()} for x in (a, b))
    elif not isinstance(a, Mapping | str | bytes | int | float):
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if isinstance(a, Mapping):
        for key in sorted({*a, *b}):
            if key in a and key in b:
                yield from message_differences(a[key], b[key], relative_tolerance, f"{path}/{key}")
            else:
                yield f"{path}/{key} is only in the {'first' if key in a else 'second'}"
    elif a != b and not (
        isinstance(a, float) and (math.isclose(a, b, rel_tol=relative_tolerance) or (a != a and b != b))
    ):
        yield f"{path} is {a!r} in the first and {b!r} in the second"


def assert_equal_graph_def(expected: protos.GraphDef, actual: protos.GraphDef) -> None:
    """The same nodes, in any order. Versions and private attributes may differ."""

    def nodes(graph: protos.GraphDef) -> dict[str, Any]:
        if not isinstance(graph, protos.GraphDef):
            raise invalid(f"expected a GraphDef, not a {type(graph).__name__}", also=TypeError)
        return {
            node.name: {
                "op": node.op,
                "device": node.device,
                "inputs": [x for x in node.input if not x.startswith("^")],
                "control inputs": sorted(x for x in node.input if x.startswith("^")),
                "attr": {name: value for name, value in node.attr.items() if not name.startswith("_")},
            }
            for node in graph.node
        }

    if found := next(message_differences(nodes(expected), nodes(actual), 0), None):
        raise AssertionError(f"The graphs differ: {found}")
