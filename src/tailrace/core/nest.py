"""Nested containers as a flat list of leaves and a structure to put others into.

As in TensorFlow, containers are sequences other than text, mappings, their views, and instances of
`attrs` classes. A mapping's leaves come in the order of its sorted keys. Another class joins in by
TensorFlow's protocol: `__tf_flatten__` gives (metadata, components), and the class method
`__tf_unflatten__` takes them.
"""

from collections import defaultdict
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MappingView,
    MutableMapping,
    Sequence,
)
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast

from tailrace.core.errors import InvalidArgumentError, invalid

MAX_DEPTH = 100


class Composite:
    """One value made of tensors. It follows the protocol, but is a leaf unless composites are expanded.

    A subclass either overrides the protocol's two methods, or has a `_type_spec` that takes it apart.
    """

    __slots__ = ()
    _type_spec: Any

    def __tf_flatten__(self) -> tuple[Any, tuple[Any, ...]]:
        spec = self._type_spec
        return spec, (spec._to_components(self),)

    @classmethod
    def __tf_unflatten__(cls, spec: Any, components: tuple[Any, ...], /) -> Any:
        return spec._rebuilt(*components)

    def consumers(self) -> list[Any]:
        """The operations of a graph that read any of its tensors."""
        return list(dict.fromkeys(op for x in flatten(self)[0] if x is not None for op in x.consumers()))

    def apply_op(self, op_name: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        """Asked when an op has refused it as an input. It may give the op's result after all."""
        return NotImplemented


@dataclass(frozen=True, slots=True)
class Structure:
    """Equal for two values that differ only in their leaves."""

    kind: Any = None  # None for a leaf
    metadata: Any = None  # of a dict, its sorted keys
    children: tuple["Structure", ...] = ()
    # Takes the children's values and gives a container like the original.
    build: Callable[[list[Any]], Any] | None = field(default=None, compare=False)

    def fill(self, leaves: Iterable[Any]) -> Any:
        return self._fill(iter(leaves))

    def _fill(self, leaves: Iterator[Any]) -> Any:
        return self.build([child._fill(leaves) for child in self.children]) if self.build else next(leaves)

    def paths(self) -> Iterator[tuple[Any, ...]]:
        """The keys, field names and positions that lead to each leaf."""
        if self.kind is None:
            yield ()
        steps = (
            self.metadata if self.kind is dict else getattr(self.kind, "_fields", range(len(self.children)))
        )
        for step, child in zip(steps, self.children, strict=True):
            yield from ((step, *rest) for rest in child.paths())

    def __str__(self) -> str:
        parts = list(map(str, self.children))
        if self.kind is dict:
            return (
                f"{{{', '.join(f'{key!r}: {part}' for key, part in zip(self.metadata, parts, strict=True))}}}"
            )
        return f"{self.kind.__name__}({', '.join(parts)})" if self.kind else "."


LEAF = Structure()


def is_nested(value: Any, expand_composites: bool = True) -> bool:
    if isinstance(value, Composite):
        return expand_composites
    return _is_container(cast(Hashable, type(value)))


@lru_cache(1024)
def _is_container(kind: type) -> bool:
    if issubclass(kind, str | bytes):
        return False
    is_collection = issubclass(kind, Sequence | Mapping | MappingView)
    return is_collection or hasattr(kind, "__tf_flatten__") or hasattr(kind, "__attrs_attrs__")


def flatten(value: Any, expand_composites: bool = True) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(part: Any, depth: int) -> Structure:
        if not is_nested(part, expand_composites):
            leaves.append(part)
            return LEAF
        if depth > MAX_DEPTH:
            raise InvalidArgumentError(
                f"a structure is nested more than {MAX_DEPTH} deep, or contains itself"
            )
        kind, metadata, children, build = _open(part)
        return Structure(kind, metadata, tuple([visit(child, depth + 1) for child in children]), build)

    return leaves, visit(value, 1)


def open_one_level(value: Any) -> tuple[Sequence[Any], Structure]:
    """The value's children, as if they were leaves."""
    if not is_nested(value):
        return [value], LEAF
    kind, metadata, children, build = _open(value)
    return children, Structure(kind, metadata, (LEAF,) * len(children), build)


def _open(value: Any) -> tuple[Any, Any, Sequence[Any], Callable[[list[Any]], Any]]:
    kind = type(value)
    if hasattr(kind, "__tf_flatten__"):
        metadata, components = value.__tf_flatten__()
        return kind, metadata, components, lambda parts: kind.__tf_unflatten__(metadata, tuple(parts))
    if kind is list or kind is tuple:
        return kind, None, value, kind
    if isinstance(value, Mapping):
        return _open_mapping(value)
    if hasattr(kind, "__attrs_attrs__"):
        return kind, None, [getattr(value, x.name) for x in kind.__attrs_attrs__], lambda parts: kind(*parts)
    if isinstance(value, MappingView | range):  # Neither can be made from its items.
        return kind, None, list(cast(Iterable[Any], value)), list
    return kind, None, value, (lambda parts: kind(*parts)) if hasattr(kind, "_fields") else kind


def _open_mapping(value: Mapping[Any, Any]) -> tuple[Any, Any, Sequence[Any], Callable[[list[Any]], Any]]:
    order = list(value)
    try:
        keys = tuple(sorted(order))
    except TypeError:
        raise invalid(f"a dict's keys must be sortable, but are {order}", also=TypeError) from None
    container: Any = type(value) if isinstance(value, MutableMapping) else dict
    leading = [value.default_factory] if isinstance(value, defaultdict) else []

    def build(parts: list[Any]) -> Any:
        items = dict.fromkeys(order)
        for k, key in enumerate(keys):
            items[key] = parts[k]
        if container is dict:
            return items
        try:
            return container(*leading, items)
        except TypeError:  # Its class takes no items.
            rebuilt = container()
            rebuilt.update(items)
            return rebuilt

    return dict, keys, [value[key] for key in keys], build


def same_metadata(a: Structure, b: Structure) -> bool:
    """Type specs need only have a common supertype."""
    relax = getattr(a.metadata, "most_specific_common_supertype", None)
    return bool(a.metadata == b.metadata) or (relax is not None and relax([b.metadata]) is not None)


def are_same(a: Structure, b: Structure) -> bool:
    """Lists and plain tuples count as the same."""
    is_alike = (a.kind is b.kind and same_metadata(a, b)) or {a.kind, b.kind} == {list, tuple}
    return is_alike and len(a.children) == len(b.children) and all(map(are_same, a.children, b.children))


def check_same(a: Structure, b: Structure, what: str) -> None:
    if not are_same(a, b):
        error = InvalidArgumentError(f"{what} must have the same structure, but are {a} and {b}")
        raise error.also(ValueError, TypeError)


def map_leaves(function: Callable[[Any], Any], value: Any, expand_composites: bool = True) -> Any:
    leaves, structure = flatten(value, expand_composites)
    return structure.fill(map(function, leaves))
