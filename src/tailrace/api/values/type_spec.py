"""`tr.TypeSpec`: what is known of a value before it exists.

A subclass gives TensorFlow's five members: `value_type`, `_serialize`, `_component_specs`, `_to_components`
and `_from_components`. Comparing, hashing and relaxing specs all derive from `_serialize`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tailrace.core import nest
from tailrace.core.errors import invalid
from tailrace.core.shapes import TensorShape

REGISTERED: dict[str, type["TypeSpec"]] = {}  # Those that a SavedModel can name.


class TypeSpec:
    @property
    def value_type(self) -> type:
        raise NotImplementedError(f"{type(self).__name__}.value_type")

    def _serialize(self) -> Any:
        """The constructor's arguments: specs, shapes, dtypes and plain values, which may be nested."""
        raise NotImplementedError(f"{type(self).__name__}._serialize")

    @classmethod
    def _deserialize(cls, serialization: Any) -> Self:
        return cls(*serialization)

    @property
    def _component_specs(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__}._component_specs")

    def _to_components(self, value: Any) -> Any:
        """Tensors and composites, in the structure of `_component_specs`."""
        raise NotImplementedError(f"{type(self).__name__}._to_components")

    def _from_components(self, components: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__}._from_components")

    def _rebuilt(self, components: Any) -> Any:
        """Users' code is never given specs in the place of tensors."""
        if any(isinstance(leaf, TypeSpec) for leaf in nest.flatten(components)[0]):
            return Described(self, components)
        return self._from_components(components)

    def _relates(self, other: Any, holds: Callable[[Any, Any], bool]) -> bool:
        pairs = _aligned([self._serialize(), other._serialize()]) if type(other) is type(self) else None
        return pairs is not None and all(
            holds(a, b) if isinstance(a, TypeSpec | TensorShape) else _key(a) == _key(b) for a, b in pairs
        )

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether one value could fit both."""
        other = getattr(spec_or_value, "_type_spec", spec_or_value)
        return self._relates(other, lambda a, b: a.is_compatible_with(b))

    def is_subtype_of(self, other: Any) -> bool:
        return self._relates(other, lambda a, b: a.is_subtype_of(b))

    def most_specific_common_supertype(self, others: Sequence[Any]) -> "TypeSpec | None":
        if any(type(other) is not type(self) for other in others):
            return None
        if (groups := _aligned([spec._serialize() for spec in (self, *others)])) is None:
            return None
        relaxed = []
        for first, *rest in groups:
            if isinstance(first, TypeSpec | TensorShape):
                if (first := first.most_specific_common_supertype(rest)) is None:
                    return None
            elif any(_key(first) != _key(other) for other in rest):
                return None
            relaxed.append(first)
        return self._deserialize(nest.flatten(self._serialize(), False)[1].fill(relaxed))

    def most_specific_compatible_type(self, other: Any) -> "TypeSpec":
        if (common := self.most_specific_common_supertype([other])) is None:
            raise invalid(f"no spec covers both {self!r} and {other!r}")
        return common

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and _key(self._serialize()) == _key(other._serialize())

    def __hash__(self) -> int:
        return hash(_key(self._serialize()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}{tuple(self._serialize())!r}"


class Described(nest.Composite):
    """It stands for a value of the spec's type whose tensors are only specs so far."""

    def __init__(self, spec: TypeSpec, components: Any) -> None:
        self._type_spec, self._components = spec, components

    def __tf_flatten__(self) -> tuple[TypeSpec, tuple[Any]]:
        return self._type_spec, (self._components,)


def _aligned(serializations: Sequence[Any]) -> list[tuple[Any, ...]] | None:
    """The leaves that correspond, or None if the structures differ or a shape meets something else."""
    leaves, structures = zip(*(nest.flatten(x, False) for x in serializations), strict=True)
    if not all(nest.are_same(structures[0], other) for other in structures[1:]):
        return None
    groups = list(zip(*leaves, strict=True))
    return None if any(len({isinstance(x, TensorShape) for x in group}) > 1 for group in groups) else groups


def _key(value: Any) -> Hashable:
    if isinstance(value, TensorShape):
        return TensorShape, value.lengths
    if isinstance(value, np.ndarray):
        return np.ndarray, value.shape, _key(value.tolist())
    if isinstance(value, Mapping):
        return Mapping, frozenset((name, _key(item)) for name, item in value.items())
    return tuple(map(_key, value)) if isinstance(value, list | tuple) else value


def register(name: str) -> Callable[[Any], Any]:
    """A decorator that lets a spec's class be saved, under a name such as "project.Spec"."""

    def decorate(kind: type[TypeSpec]) -> type[TypeSpec]:
        REGISTERED[name] = kind
        return kind

    return decorate


def registered_name(cls: type[TypeSpec]) -> str:
    for name, kind in REGISTERED.items():
        if kind is cls:
            return name
    raise invalid(f"{cls.__qualname__} has not been registered", fix="give an extension type a `__name__`")


def registered_as(name: str) -> type[TypeSpec]:
    if name not in REGISTERED:
        raise invalid(f"No TypeSpec has been registered as {name!r}", fix="import the module that defines it")
    return REGISTERED[name]
