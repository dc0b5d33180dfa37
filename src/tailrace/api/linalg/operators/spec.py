"""The type of a linear operator, by which it passes into and out of functions and loops."""

from collections.abc import Mapping
from typing import Any, Self

from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec
from tailrace.api.wrapping import as_tensor
from tailrace.core import nest
from tailrace.core.errors import invalid
from tailrace.core.tensor import Operand


def _spec_of(part: Any) -> Any:
    return part._type_spec if isinstance(part, nest.Composite) else TensorSpec(part.shape, part.dtype)


def _as_component(part: Any) -> Any:
    """Tensors and operators, alone or in lists, stay. Variables are read, and numbers become a tensor."""
    leaves, structure = nest.flatten(part, False)
    if not all(isinstance(x, Operand | nest.Composite) for x in leaves):
        return as_tensor(part)
    return structure.fill(x if isinstance(x, nest.Composite) else as_tensor(x) for x in leaves)


class LinearOperatorSpec(TypeSpec):
    """An operator's class, the specs of its arguments that hold tensors, and its other arguments."""

    def __init__(self, kind: type, specs: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        self._kind, self._specs, self._settings = kind, specs, settings

    @classmethod
    def from_operator(cls, operator: Any) -> Self:
        given, fields = operator.parameters, operator._composite_tensor_fields
        if not given:
            raise invalid(
                f"{operator.name} does not know its arguments, and so cannot be taken apart",
                "pass `parameters` to LinearOperator.__init__, or let the function close over the operator",
                also=TypeError,
            )
        given |= {name: hint for name, hint in operator._hints().items() if name in given}
        specs = {
            name: nest.map_leaves(_spec_of, _as_component(x), expand_composites=False)
            for name, x in given.items()
            if x is not None and (name in fields or isinstance(x, Operand))
        }
        return cls(type(operator), specs, {name: x for name, x in given.items() if name not in specs})

    @property
    def value_type(self) -> type:
        return self._kind

    def _serialize(self) -> tuple[Any, ...]:
        return self._kind, self._specs, self._settings

    @property
    def _component_specs(self) -> Mapping[str, Any]:
        return self._specs

    def _to_components(self, value: Any) -> dict[str, Any]:
        return {name: _as_component(value.parameters[name]) for name in self._specs}

    def _from_components(self, components: Mapping[str, Any]) -> Any:
        return self._kind(**self._settings, **components)
