"""One trace of a function, for arguments of one pattern."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any

from tailrace.api.functions.arguments import Pattern, conform, split_arguments
from tailrace.api.functions.calls import CallCache, GraphCallable
from tailrace.api.functions.function_graph import FunctionGraph
from tailrace.api.functions.function_type import FunctionType
from tailrace.api.state.variable import Variable
from tailrace.api.values.composite import spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import nest, protos
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor, VariableHandle
from tailrace.graph.build.tracing import Closure

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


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

    attributes: Mapping[str, Any] = {}  # Those of its FunctionDef.

    def __init__(self, closure: Closure, signature: Signature, pattern: Pattern) -> None:
        """The closure's parameters are the pattern's tensors, in order."""
        self.closure, self.signature, self.pattern = closure, signature, pattern
        closure.is_called_by_user, self._call_cache = True, CallCache()

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.closure.function.name

    @cached_property
    def graph(self) -> FunctionGraph:
        graph = FunctionGraph(self.closure, self.pattern.call_order(self.signature))
        graph.structured_input_signature, graph.variables = self.structured_input_signature, self.variables
        return graph

    @cached_property
    def keywords(self) -> list[str]:
        """By which it takes its tensors flat, in the pattern's order."""
        return self.pattern.keywords(self.signature)

    def _described(self, specs: Sequence[TensorSpec]) -> dict[str, Any]:
        return nest.map_leaves(spec_of, self.pattern.fill(specs), expand_composites=False)

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        pairs = zip(self.pattern.specs, self.pattern.paths(self.signature), strict=True)
        named = [TensorSpec(x.shape, x.dtype, x.name or "_".join(map(str, path))) for x, path in pairs]
        return split_arguments(self.signature, self._described(named))

    @property
    def output_specs(self) -> Any:
        """What it gives, with specs in the place of tensors."""
        specs = [TensorSpec(x.static.shape, x.dtype) for x in self.closure.function.results]
        return nest.map_leaves(spec_of, self.closure.pack(specs), expand_composites=False)

    @property
    def structured_outputs(self) -> Any:
        return self.graph.structured_outputs

    @property
    def output_dtypes(self) -> Any:
        return nest.map_leaves(lambda spec: getattr(spec, "dtype", None), self.output_specs)

    @property
    def output_shapes(self) -> Any:
        return nest.map_leaves(lambda spec: getattr(spec, "shape", TensorShape(None)), self.output_specs)

    @property
    def inputs(self) -> list[Tensor]:
        return list(self.graph.inputs)

    @property
    def outputs(self) -> list[Tensor]:
        return list(self.graph.outputs)

    @property
    def function_type(self) -> FunctionType:
        found = FunctionType.of(self.signature, self._described(self.pattern.specs), self.output_specs)
        found.captures = {id(x): TensorSpec.from_tensor(x) for x in self.closure.captures}
        return found

    @property
    def function_def(self) -> protos.FunctionDef:
        from tailrace.graph.proto.exporter import Exporter
        from tailrace.graph.proto.messages import encode_attr

        exporter = Exporter(strip_defaults=False)
        definition = exporter.definitions[exporter.add_function(self.graph.function)]
        for name, value in self.attributes.items():
            kind = "string" if isinstance(value, str | bytes) else type(value).__name__
            is_encoded = isinstance(value, protos.AttrValue)
            definition.attr[name].CopyFrom(value if is_encoded else encode_attr(kind, value))
        return definition

    @property
    def captured_inputs(self) -> list[Tensor]:
        return list(self.closure.captures)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variables_behind(self.closure.captures))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    def add_to_graph(self, g: Any = None, overwrite: bool = False) -> None:
        """It has no effect: a graph holds the functions that it calls, and nothing chooses among others."""

    def add_gradient_functions_to_graph(self, g: Any = None) -> None:
        """It has no effect: a gradient is traced when it is needed."""

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Closure, list[Tensor]]:
        tensors = self.tensors_of(args, kwargs)
        if len(tensors) != len(self.pattern.specs) or not all(isinstance(x, Tensor) for x in tensors):
            raise TypeError(f"{self.name} was given a TensorSpec, where it needs a value")
        return self.closure, tensors

    def tensors_of(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        """The closure's arguments for such a call. The tensors may also be given flat."""
        try:
            return self._structured_tensors(args, kwargs)
        except TypeError:
            names, specs = self.keywords, self.pattern.specs
            in_order = [names[k] for k in self.pattern.call_order(self.signature)] if names else []
            # A number may have been meant for a parameter that is not a tensor.
            is_doubtful = len(specs) < len(self.pattern.leaves) and any(
                isinstance(x, int | float | str) for x in args
            )
            if (
                is_doubtful
                or not names
                or len(args) > len(names)
                or set(kwargs) != set(in_order[len(args) :])
            ):
                raise
        given = dict(zip(in_order, args, strict=False)) | kwargs
        return [conform(name, given[name], spec) for name, spec in zip(names, specs, strict=True)]

    def _structured_tensors(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
        expected = self.pattern.fill(self.pattern.specs)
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
        return repr(self.function_type) if verbose else str(self.function_type)

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"

    def __repr__(self) -> str:
        args, kwargs = self.structured_input_signature
        shown = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        return f"<ConcreteFunction {self.name}({', '.join(shown)})>"
