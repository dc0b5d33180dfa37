"""Values that have a part for each replica, and the way between them and one replica's view."""

from collections.abc import Sequence
from typing import Any, Self

from tailrace.api.values.composite import spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec
from tailrace.core import nest
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import invalid
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Operand, Tensor


class DistributedValues:
    """One value for each replica. `Strategy.run` hands each replica its own."""

    _values: tuple[Any, ...]

    @property
    def values(self) -> tuple[Any, ...]:
        return self._values

    def __repr__(self) -> str:
        parts = ",\n".join(f"  {k}: {value!r}" for k, value in enumerate(self._values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"


class PerReplica(DistributedValues, nest.Composite):
    """Its parts may differ, so it is no tensor: reduce or gather it."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = tuple(values)

    @property
    def _type_spec(self) -> "PerReplicaSpec":
        """It has none if a part is a Python value."""
        specs = [TensorSpec(x.dims, x.dtype) if isinstance(x, Tensor) else spec_of(x) for x in self._values]
        if not all(isinstance(spec, TypeSpec) for spec in specs):
            raise AttributeError("_type_spec")
        return PerReplicaSpec(*specs)

    def __tf_flatten__(self) -> tuple[None, tuple[Any, ...]]:
        return None, self._values

    @classmethod
    def __tf_unflatten__(cls, metadata: None, components: Sequence[Any]) -> Self:
        return cls(components)


class PerReplicaSpec(TypeSpec):
    value_type = PerReplica

    def __init__(self, *value_specs: TypeSpec) -> None:
        self._value_specs = value_specs

    def _serialize(self) -> tuple[TypeSpec, ...]:
        return self._value_specs

    @property
    def _component_specs(self) -> tuple[TypeSpec, ...]:
        return self._value_specs

    def _to_components(self, value: PerReplica) -> tuple[Any, ...]:
        return value.values

    def _from_components(self, components: Sequence[Any]) -> PerReplica:
        return PerReplica(components)

    def _rebuilt(self, components: Sequence[Any]) -> PerReplica:
        return PerReplica(components)


class Mirrored(PerReplica, Operand):
    """Its parts are equal, so it can stand for any of them."""

    def as_tensor(self) -> Tensor:
        return convert_to_tensor(self._values[0])

    @property
    def dims(self) -> Shape:
        return self._values[0].dims

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._values[0], name)


def select_replica(replica: int, structure: Any) -> Any:
    """The structure as that replica sees it. Distributed variables stay, since they know who is asking."""
    leaves, outline = nest.flatten(structure, expand_composites=False)
    if not any(isinstance(leaf, PerReplica) for leaf in leaves):
        return structure
    return outline.fill(leaf.values[replica] if isinstance(leaf, PerReplica) else leaf for leaf in leaves)


def regroup(
    structures: Sequence[Any], kind: type[PerReplica] = PerReplica, always_wraps: bool = False
) -> Any:
    """One structure from one for each replica. What is the very same object in all of them stays single."""
    first = structures[0]
    if not nest.is_nested(first, expand_composites=False):
        if always_wraps:
            return kind(structures)
        if all(other is first for other in structures):
            return first
        whole = container_of(first)
        return (
            whole
            if whole is not first and all(container_of(x) is whole for x in structures)
            else kind(structures)
        )
    parts, outlines = zip(*map(nest.open_one_level, structures), strict=True)
    if any(outline != outlines[0] for outline in outlines):
        raise invalid(f"the replicas gave different structures: {', '.join(map(str, outlines))}")
    return outlines[0].fill(regroup(group, kind, always_wraps) for group in zip(*parts, strict=True))


def container_of(value: Any) -> Any:
    """The distributed variable of which this is a part, or else the value itself."""
    reference = getattr(value, "_distributed_container", None)
    return value if reference is None or (whole := reference()) is None else whole


def is_replica_copy(variable: Any) -> bool:
    """Whether it is a part of a distributed variable, other than the first."""
    return (whole := container_of(variable)) is not variable and whole.values[0] is not variable


def local_results(structure: Any) -> tuple[Any, ...]:
    """The structure as each replica sees it, or alone if nothing in it is distributed."""
    leaves, outline = nest.flatten(structure, expand_composites=False)
    count = max((len(x.values) for x in leaves if isinstance(x, DistributedValues)), default=0)
    return tuple(
        outline.fill(x.values[k] if isinstance(x, DistributedValues) else x for x in leaves)
        for k in range(count)
    ) or (structure,)
