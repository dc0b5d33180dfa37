"""The arguments of a traced function: which of them are tensors, and what a trace assumes of the rest."""

import inspect
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from tailrace.api.functions.trace_type import TraceType
from tailrace.api.values.composite import CompositeSpec, as_parts, spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.tensor import Tensor, stands_for_tensor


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


@dataclass(frozen=True)
class Typed:
    """An argument whose class has `__tf_tracing_type__`."""

    trace_type: TraceType

    def get(self) -> Any:
        return self.trace_type.placeholder_value(None)


Leaf = TensorSpec | Same | Equal | Typed


def is_tensor_like(value: Any) -> bool:
    """Also whatever gives an array, such as a DataFrame, unless it is a variable or the like."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return True
    return hasattr(type(value), "__array__") and not (stands_for_tensor(value) or nest.is_nested(value))


def _as_tensor(value: Any) -> Tensor:
    return convert_to_tensor(value if hasattr(value, "dtype") else np.asarray(value))


def _typed(value: Any) -> Typed:
    trace_type = value.__tf_tracing_type__(None)
    if not isinstance(trace_type, TraceType) or trace_type.to_tensors(value):
        raise UnimplementedError(
            f"the tracing type of a {type(value).__name__} must be a TraceType that holds no tensors",
            fix="to pass tensors inside an object, give it __tf_flatten__ and __tf_unflatten__",
        ).also(TypeError)
    return Typed(trace_type)


def describe(value: Any) -> Leaf:
    if isinstance(value, TensorSpec):
        return value
    if isinstance(value, Tensor):
        return TensorSpec(value.dims, value.dtype)
    if hasattr(type(value), "__tf_tracing_type__") and not stands_for_tensor(value):
        return _typed(value)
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


def _leaf_covers(general: Leaf, particular: Leaf) -> bool:
    if isinstance(general, TensorSpec) and isinstance(particular, TensorSpec):
        return general.dtype is particular.dtype and covers(general.shape.lengths, particular.shape.lengths)
    if isinstance(general, Typed) and isinstance(particular, Typed):
        return particular.trace_type.is_subtype_of(general.trace_type)
    return general == particular


def _relaxed_leaf(a: Leaf, b: Leaf) -> Leaf | None:
    if isinstance(a, TensorSpec) and isinstance(b, TensorSpec):
        return (
            TensorSpec(shapes.relax(a.shape.lengths, b.shape.lengths), a.dtype, a.name)
            if a.dtype is b.dtype
            else None
        )
    if isinstance(a, Typed) and isinstance(b, Typed):
        common = a.trace_type.most_specific_common_supertype([b.trace_type])
        return None if common is None else Typed(common)
    return a if a == b else None


def split_arguments(signature: Signature, by_name: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """As the args and kwargs of a call."""
    bound = signature.bind_partial()
    bound.arguments.update((name, by_name[name]) for name in signature.parameters if name in by_name)
    return bound.args, bound.kwargs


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

    def covers(self, other: "Pattern") -> bool:
        return self.structure == other.structure and all(map(_leaf_covers, self.leaves, other.leaves))

    def relaxed(self, other: "Pattern") -> "Pattern":
        """One that also covers the other, if there is one."""
        if self.structure != other.structure:
            return self
        leaves = tuple(x for x in map(_relaxed_leaf, self.leaves, other.leaves) if x is not None)
        return Pattern(self.structure, leaves) if len(leaves) == len(self.leaves) else self

    def fill(self, tensors: Sequence[Any]) -> dict[str, Any]:
        """The arguments by name, with these in the places of the tensors."""
        rest = iter(tensors)
        return self.structure.fill(next(rest) if isinstance(x, TensorSpec) else x.get() for x in self.leaves)

    def call_order(self, signature: Signature) -> list[int]:
        """The positions of its tensors, in the order in which a call passes them."""
        marks = [TensorSpec(None) for _ in self.specs]
        positions = {id(mark): k for k, mark in enumerate(marks)}
        leaves = nest.flatten(split_arguments(signature, self.fill(marks)))[0]
        return [positions[id(leaf)] for leaf in leaves if id(leaf) in positions]

    def paths(self, signature: Signature) -> list[list[Any]]:
        """For each tensor, the name of its argument and the steps from there."""
        found = []
        for leaf, (name, *steps) in zip(self.leaves, self.structure.paths(), strict=True):
            kind = signature.parameters[name].kind
            if kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL):
                name = steps.pop(0) if kind is Parameter.VAR_KEYWORD else f"{name}_{steps.pop(0)}"
            found += [[name, *steps]] * isinstance(leaf, TensorSpec)
        return found

    def keywords(self, signature: Signature) -> list[str]:
        """A different name for each tensor: its spec's, or else its argument's."""
        names = [spec.name or path[0] for spec, path in zip(self.specs, self.paths(signature), strict=True)]
        counts = dict.fromkeys(names, 0)
        for position in self.call_order(signature) if len(counts) < len(names) else ():
            name = stem = names[position]
            while counts[stem] and name in counts:
                name = f"{stem}_{counts[stem]}"
                counts[stem] += name in counts
            names[position], counts[name], counts[stem] = name, counts.get(name, 0), counts[stem] + 1
        return names


def pattern_of(arguments: dict[str, Any]) -> tuple[Pattern, list[Tensor]]:
    """The pattern, and the tensors among the arguments. Arrays count as tensors."""
    leaves, structure = nest.flatten(arguments, expand_composites=False)
    described = leaves = [_as_tensor(leaf) if is_tensor_like(leaf) else leaf for leaf in leaves]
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
        if given.dtype is not expected.dtype or not shapes.compatible(
            expected.shape.lengths, given.shape.lengths
        ):
            raise InvalidArgumentError(
                f"it is {given.dtype}{shapes.show(given.shape.lengths)}, "
                f"but must be {expected.dtype}{shapes.show(expected.shape.lengths)}"
            )
        return given
    if isinstance(expected, TypeSpec):
        if not expected.is_compatible_with(spec_of(value)):
            raise InvalidArgumentError(f"it is {spec_of(value)!r}, but must fit {expected!r}")
        return as_parts(value)
    if not nest.is_nested(expected):
        are_numbers = isinstance(value, int | float) and isinstance(expected, int | float)
        if not _leaf_covers(describe(expected), describe(value)) and not (are_numbers and value == expected):
            raise InvalidArgumentError(f"it is {value!r}, but the function was traced for {expected!r}")
        return value
    wanted, outline = nest.open_one_level(expected)
    parts, actual = nest.open_one_level(value)
    # A loaded function knows a named tuple only by its fields.
    if not hasattr(expected, "_fields") or getattr(value, "_fields", None) != expected._fields:
        nest.check_same(actual, outline, "the value and what the function takes")
    return outline.fill(map(_conform, parts, wanted))
