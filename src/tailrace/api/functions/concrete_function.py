"""One trace of a function, for arguments of one pattern."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any

from tailrace.api.functions.arguments import Pattern, conform
from tailrace.api.functions.calls import CallCache, GraphCallable
from tailrace.api.state.variable import Variable
from tailrace.api.values.composite import spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import nest
from tailrace.core.tensor import Tensor, VariableHandle
from tailrace.graph.build.tracing import Closure

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def split_arguments(signature: Signature, by_name: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """As the args and kwargs of a call."""
    bound = signature.bind_partial()
    bound.arguments.update((name, by_name[name]) for name in signature.parameters if name in by_name)
    return bound.args, bound.kwargs


def variables_behind(tensors: Iterable[Tensor]) -> list[Variable]:
    """Those whose handles are among the tensors. One that was dropped is made again around its state."""
    return [
        variable
        if (variable := x.variable()) is not None
        else Variable.of_state(x._array.item(), x.trainable)
        for x in tensors
        if isinstance(x, VariableHandle)
    ]


class ConcreteFunction(GraphCallable):
    """Call it as the function is called. Arguments that are not tensors may be left out."""

    def __init__(self, closure: Closure, signature: Signature, pattern: Pattern) -> None:
        """The closure's parameters are the pattern's tensors, in order."""
        self.closure, self.signature, self.pattern = closure, signature, pattern
        closure.is_called_by_user, self._call_cache = True, CallCache()

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.closure.function.name

    @property
    def graph(self) -> Any:
        return self.closure.function.graph

    @cached_property
    def _specs(self) -> list[TensorSpec]:
        params = self.closure.function.params
        pairs = zip(self.pattern.specs, params, strict=False)
        return [TensorSpec(spec.shape, spec.dtype, spec.name or param.node.name) for spec, param in pairs]

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        by_name = nest.map_leaves(spec_of, self.pattern.fill(self._specs), expand_composites=False)
        return split_arguments(self.signature, by_name)

    @property
    def structured_outputs(self) -> Any:
        specs = [TensorSpec(x.static.shape, x.dtype) for x in self.closure.function.results]
        return nest.map_leaves(spec_of, self.closure.pack(specs), expand_composites=False)

    @property
    def output_dtypes(self) -> Any:
        return nest.map_leaves(lambda spec: getattr(spec, "dtype", None), self.structured_outputs)

    @property
    def output_shapes(self) -> Any:
        return nest.map_leaves(lambda spec: getattr(spec, "shape", None), self.structured_outputs)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.graph.symbol(x) for x in self.closure.function.params]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.graph.symbol(x) for x in self.closure.function.results]

    @property
    def captured_inputs(self) -> list[Tensor]:
        return list(self.closure.captures)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variables_behind(self.closure.captures))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Closure, list[Tensor]]:
        tensors = self.tensors_of(args, kwargs)
        if len(tensors) != len(self._specs) or not all(isinstance(x, Tensor) for x in tensors):
            raise TypeError(f"{self.name} was given a TensorSpec, where it needs a value")
        return self.closure, tensors

    def tensors_of(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        """The closure's arguments for such a call. The tensors may also be given by their own names."""
        specs = self._specs
        names = [str(spec.name) for spec in specs]
        if not args and set(kwargs) == set(names) and not set(kwargs) <= set(self.signature.parameters):
            return [conform(name, kwargs[name], spec) for name, spec in zip(names, specs, strict=True)]
        expected = self.pattern.fill(specs)
        given = self.signature.bind_partial(*args, **kwargs).arguments
        arguments = {}
        for name, wanted in expected.items():
            parameter = self.signature.parameters[name]
            if name in given:
                arguments[name] = conform(name, given[name], wanted)
            elif not any(isinstance(leaf, TensorSpec) for leaf in nest.flatten(wanted)[0]):
                arguments[name] = wanted
            elif parameter.default is Parameter.empty or parameter.kind in _VARIADIC:
                raise TypeError(f"{self.name} needs a value for {name!r}")
            else:
                arguments[name] = conform(name, parameter.default, wanted)
        return [leaf for leaf in nest.flatten(arguments)[0] if isinstance(leaf, Tensor)]

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        args, kwargs = self.structured_input_signature
        shown = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        return f"{self.name}({', '.join(shown)})" + (f" -> {self.structured_outputs!r}" if verbose else "")

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.pretty_printed_signature(verbose=False)}>"
