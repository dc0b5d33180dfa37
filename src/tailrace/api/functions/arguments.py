"""The arguments of a traced function: which of them are tensors, and what a trace assumes of the rest."""

import inspect
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailrace.api.values.composite import CompositeSpec, as_parts, spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.tensor import Tensor


class Same:
    """An argument that must be this very object, such as a variable or a model. It is not kept alive."""

    def __init__(self, target: Any) -> None:
        self._id = id(target)
        try:
            self.get: Any = weakref.ref(target)
        except TypeError:
            self.get = lambda: target

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self.get() is other.get() is not None


@dataclass(frozen=True)
class Equal:
    """An argument that must have this value. The mark tells 1 from 1.0 and True, and 0.0 from -0.0."""

    mark: Any
    value: Any = field(compare=False)

    def get(self) -> Any:
        return self.value


Leaf = TensorSpec | Same | Equal


def is_tensor_like(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray | np.generic)


def describe(value: Any) -> Leaf:
    if isinstance(value, TensorSpec):
        return value
    if isinstance(value, Tensor):
        return TensorSpec(value.dims, value.dtype)
    if isinstance(value, float | complex):
        return Equal((type(value), repr(value)), value)
    if inspect.getattr_static(value, "__eq__") is object.__eq__ and value is not None:
        return Same(value)
    try:
        hash(value)
    except TypeError:
        return Same(value)
    return Equal((type(value), value), value)


def covers(general: shapes.Shape, particular: shapes.Shape) -> bool:
    return shapes.relax(general, particular) == general


@dataclass(frozen=True)
class Pattern:
    """What a call's arguments are like. The structure is that of a dict from parameter names to values."""

    structure: nest.Structure
    leaves: tuple[Leaf, ...]

    @property
    def specs(self) -> list[TensorSpec]:
        return [leaf for leaf in self.leaves if isinstance(leaf, TensorSpec)]

    @property
    def is_dead(self) -> bool:
        return any(isinstance(leaf, Same) and leaf.get() is None for leaf in self.leaves)

    def differs_only_in_shapes(self, other: "Pattern") -> bool:
        return self.structure == other.structure and all(
            isinstance(b, TensorSpec) and a.dtype is b.dtype if isinstance(a, TensorSpec) else a == b
            for a, b in zip(self.leaves, other.leaves, strict=True)
        )

    def covers(self, other: "Pattern") -> bool:
        pairs = zip(self.specs, other.specs, strict=True)
        return self.differs_only_in_shapes(other) and all(
            covers(a.shape.dims, b.shape.dims) for a, b in pairs
        )

    def relaxed(self, other: "Pattern") -> "Pattern":
        leaves = (
            TensorSpec(shapes.relax(a.shape.dims, b.shape.dims), a.dtype, a.name)
            if isinstance(a, TensorSpec) and isinstance(b, TensorSpec)
            else a
            for a, b in zip(self.leaves, other.leaves, strict=True)
        )
        return Pattern(self.structure, tuple(leaves))

    def fill(self, tensors: Sequence[Any]) -> dict[str, Any]:
        """The arguments by name, with these in the places of the tensors."""
        rest = iter(tensors)
        return self.structure.fill(next(rest) if isinstance(x, TensorSpec) else x.get() for x in self.leaves)

    def names(self) -> list[str]:
        """One for each tensor: its spec's, or else its parameter's."""
        pairs = zip(self.leaves, self.structure.paths(), strict=True)
        return [leaf.name or str(path[0]) for leaf, path in pairs if isinstance(leaf, TensorSpec)]


def pattern_of(arguments: dict[str, Any]) -> tuple[Pattern, list[Tensor]]:
    """The pattern, and the tensors among the arguments. Arrays count as tensors."""
    leaves, structure = nest.flatten(arguments, expand_composites=False)
    described = leaves = [convert_to_tensor(leaf) if is_tensor_like(leaf) else leaf for leaf in leaves]
    if any(isinstance(leaf, nest.Composite | TypeSpec) and type(leaf) is not TensorSpec for leaf in leaves):
        # One trace serves sparse and ragged tensors with any number of values.
        described, structure = nest.flatten(structure.fill(as_parts(spec_of(leaf)) for leaf in leaves))
        leaves = nest.flatten(leaves)[0]
    return Pattern(structure, tuple(map(describe, described))), [x for x in leaves if isinstance(x, Tensor)]


def conform(name: str, value: Any, expected: Any) -> Any:
    """The value with tensors where `expected` has specs. Elsewhere it must be what is expected."""
    try:
        return _conform(value, expected)
    except OpError as error:
        raise error.also(TypeError, ValueError).at(f"argument {name!r}") from None


def _conform(value: Any, expected: Any) -> Any:
    if isinstance(expected := spec_of(expected), CompositeSpec):
        return expected.join(list(map(_conform, expected.split(as_parts(value)), expected.components)))
    if isinstance(expected, TensorSpec):
        value = getattr(value, "handle", value) if expected.dtype is dtypes.resource else value
        given = value if isinstance(value, TensorSpec) else convert_to_tensor(value, expected.dtype)
        if given.dtype is not expected.dtype or not shapes.compatible(expected.shape.dims, given.shape.dims):
            raise InvalidArgumentError(
                f"it is {given.dtype}{shapes.show(given.shape.dims)}, "
                f"but must be {expected.dtype}{shapes.show(expected.shape.dims)}"
            )
        return given
    if isinstance(expected, TypeSpec):
        if not expected.is_compatible_with(spec_of(value)):
            raise InvalidArgumentError(f"it is {spec_of(value)!r}, but must fit {expected!r}")
        return as_parts(value)
    if not nest.is_nested(expected):
        are_numbers = isinstance(value, int | float) and isinstance(expected, int | float)
        if describe(value) != describe(expected) and not (are_numbers and value == expected):
            raise InvalidArgumentError(f"it is {value!r}, but the function was traced for {expected!r}")
        return value
    wanted, outline = nest.open_one_level(expected)
    parts, actual = nest.open_one_level(value)
    # A loaded function knows a named tuple only by its fields.
    if not hasattr(expected, "_fields") or getattr(value, "_fields", None) != expected._fields:
        nest.check_same(actual, outline, "the value and what the function takes")
    return outline.fill(map(_conform, parts, wanted))
