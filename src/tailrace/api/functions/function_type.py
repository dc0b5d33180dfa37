"""A function's signature, with what a trace takes for each parameter and what it gives."""

import inspect
import keyword
from collections.abc import Mapping
from typing import Any

from tailrace.api.values.composite import as_parts
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec
from tailrace.core import nest


def _shown(constraint: Any) -> str:
    if isinstance(constraint, TypeSpec):
        return repr(constraint)
    if isinstance(constraint, Mapping):
        return f"Dict[{', '.join(f'[{key!r}, {_shown(x)}]' for key, x in constraint.items())}]"
    if isinstance(constraint, list | tuple):
        return f"{'List' if isinstance(constraint, list) else 'Tuple'}[{', '.join(map(_shown, constraint))}]"
    return f"Literal[{constraint!r}]"


def _tensor_specs(constraints: Any) -> list[TensorSpec]:
    leaves = nest.flatten(nest.map_leaves(as_parts, constraints))[0]
    return [leaf for leaf in leaves if isinstance(leaf, TensorSpec)]


class Parameter(inspect.Parameter):
    """`type_constraint` has specs where the argument has tensors, and is None if any argument will do."""

    __slots__ = ()

    @property
    def type_constraint(self) -> Any:
        return None if self.annotation is self.empty else self.annotation

    @property
    def optional(self) -> bool:
        return self.default is not self.empty

    def __str__(self) -> str:
        return (
            super().__str__() if self.annotation is self.empty else f"{self.name}: {_shown(self.annotation)}"
        )


class FunctionType(inspect.Signature):
    captures: Mapping[int, TensorSpec] = {}  # By the identity of each captured tensor.

    @classmethod
    def of(
        cls, signature: inspect.Signature, arguments: Mapping[str, Any], output: Any = inspect.Signature.empty
    ) -> "FunctionType":
        """Variadic parameters become one for each argument that they take, as do those of a trace."""
        parameters: list[Parameter] = []
        for name, x in signature.parameters.items():
            if name not in arguments:
                parameters.append(Parameter(name, x.kind, default=x.default))
            elif x.kind is x.VAR_POSITIONAL:
                more = [
                    Parameter(f"{name}_{k}", x.KEYWORD_ONLY, annotation=y)
                    for k, y in enumerate(arguments[name])
                ]
                parameters = [y.replace(kind=x.POSITIONAL_ONLY) for y in (*parameters, *more)]
            elif x.kind is x.VAR_KEYWORD:
                given = sorted(arguments[name].items())
                parameters += (Parameter(_identifier(key), x.KEYWORD_ONLY, annotation=y) for key, y in given)
            else:
                parameters.append(Parameter(name, x.kind, annotation=arguments[name]))
        return cls(parameters, return_annotation=output, __validate_parameters__=False)

    @property
    def output(self) -> Any:
        return None if self.return_annotation is self.empty else self.return_annotation

    @property
    def flat_inputs(self) -> list[TensorSpec]:
        return _tensor_specs([x.annotation for x in self.parameters.values()])

    @property
    def flat_outputs(self) -> list[TensorSpec]:
        return _tensor_specs(self.output)

    @property
    def flat_captures(self) -> list[TensorSpec]:
        return list(self.captures.values())

    def __str__(self) -> str:
        takes = inspect.Signature(list(self.parameters.values()), __validate_parameters__=False)
        return str(takes) + ("" if self.return_annotation is self.empty else f" -> {_shown(self.output)}")

    def __repr__(self) -> str:
        takes = [
            f"{x.name} ({x.kind.name}): {None if x.annotation is x.empty else _shown(x.annotation)}"
            for x in self.parameters.values()
        ]
        sections = {
            "Input Parameters": takes,
            "Output Type": ["None" if self.output is None else _shown(self.output)],
            "Captures": [f"{key}: {spec!r}" for key, spec in self.captures.items()] or ["None"],
        }
        return "\n".join("\n  ".join([f"{title}:", *lines]) for title, lines in sections.items())


def _identifier(key: str) -> str:
    name = "".join(x if x.isalnum() else "_" for x in key)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"arg_{name}"
