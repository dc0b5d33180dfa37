"""TF1's `wrap_function`: trace once, and then call the trace or any part of it."""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.api.functions.calls import CallCache, GraphCallable
from tailrace.api.functions.concrete_function import variables_behind
from tailrace.api.state.variable import Variable
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import nest, shapes
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import OpError, invalid, listing
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import Operation, SymbolicTensor
from tailrace.graph.build.tracing import Closure, Trace, function_name
from tailrace.graph.nodes import Function, placeholder
from tailrace.graph.passes.copying import rewire


class WrappedFunction(GraphCallable):
    def __init__(
        self, graph: Trace, closure: Closure, inputs: Sequence[SymbolicTensor], outputs: Sequence[Tensor]
    ) -> None:
        self.graph, self.closure, self.name = graph, closure, closure.function.name
        self.inputs, self.outputs, self._call_cache = list(inputs), list(outputs), CallCache()

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variables_behind(self.closure.captures))

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Closure, list[Tensor]]:
        """Takes a value for each of its inputs, by position or by the name of its node."""
        values, names = _leaves(args, len(self.inputs)), [x.op.name for x in self.inputs]
        if len(values) > len(names) or set(kwargs) != set(names[len(values) :]):
            raise invalid(f"the function takes one value each for {listing(names)}", also=TypeError)
        values += [kwargs[name] for name in names[len(values) :]]
        return self.closure, [_fitting(value, x) for value, x in zip(values, self.inputs, strict=True)]

    def prune(self, feeds: Any, fetches: Any, name: str | None = None) -> "WrappedFunction":
        """The part of the graph from these tensors to those tensors and operations. Names do too."""
        graph = self.graph
        inputs = [graph.as_graph_element(x, allow_operation=False) for x in nest.flatten(feeds)[0]]
        leaves, structure = nest.flatten(fetches)
        elements = list(map(graph.as_graph_element, leaves))
        outputs = [x for x in elements if not isinstance(x, Operation)]
        fed = {x.output: placeholder(x.op.name, x.dtype, x.dims) for x in inputs}
        if len(fed) != len(inputs):
            raise invalid("a tensor is fed twice")
        params = [*fed.values(), *(inner for _, inner in graph.captures.values())]
        targets = [x.node for x in elements if isinstance(x, Operation)]
        whole = Function(function_name(name or "pruned"), params, [x.output for x in outputs], targets)
        function = rewire(whole, fed, {x.node: None for x in fed if len(x.node.dtypes) == 1})
        captures = [outer for outer, _ in graph.captures.values()]
        closure = Closure(function, captures, structure, [not isinstance(x, Operation) for x in elements])
        return WrappedFunction(graph, closure, inputs, outputs)


def _leaves(args: Sequence[Any], count: int) -> list[Any]:
    """A list is a tensor's value, unless it holds tensors."""
    leaves = nest.flatten(args)[0]
    return leaves if len(leaves) == count and all(hasattr(x, "dtype") for x in leaves) else list(args)


def _fitting(value: Any, param: SymbolicTensor) -> Tensor:
    try:
        tensor = convert_to_tensor(value, param.dtype)
        shapes.merge(param.dims, tensor.dims, "the expected and the given shape")
    except OpError as error:
        raise error.at(f"input {param.name!r}") from None
    return tensor


def wrap_function(
    fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None
) -> WrappedFunction:
    """`signature` has a TensorSpec for each tensor that `fn` takes. Other entries are passed on."""
    graph = Trace(name or "wrapped_function")

    def argument(x: Any) -> Any:
        return (
            graph.parameter(Static(x.dtype, x.shape.lengths), x.name or "arg")
            if isinstance(x, TensorSpec)
            else x
        )

    with graph.as_default():
        returned = fn(*nest.map_leaves(argument, list(signature)))
        closure = graph.finish(nest.map_leaves(lambda x: None if isinstance(x, Operation) else x, returned))
    return WrappedFunction(graph, closure, graph.params, [*map(graph.symbol, closure.function.results)])
