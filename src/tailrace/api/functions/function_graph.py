"""The graph of a concrete function, as users inspect and export it."""

from collections.abc import Sequence
from typing import Any

from tailrace.core import registry
from tailrace.core.tensor import Tensor
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.tracing import Closure
from tailrace.graph.nodes import Function, Output


class FunctionGraph(Graph):
    """It shares the trace's nodes. As in TensorFlow, its outputs are named Identity, Identity_1 and so on."""

    building_function = True
    structured_input_signature: Any
    variables: Sequence[Any]

    def __init__(self, closure: Closure, order: Sequence[int]) -> None:
        """`order` has the positions of the closure's parameters, in the order of a call's arguments."""
        super().__init__()
        function, trace = closure.function, closure.function.graph
        params = [*(function.params[k] for k in order), *function.params[len(order) :]]
        self.insert(list(dict.fromkeys([*(x.node for x in params), *(trace or ()), *function.nodes])))
        self.name: str = getattr(trace, "name", function.name)
        for key in trace.collections if trace else ():
            self.get_collection_ref(key).extend(trace.get_collection(key))
        ends = [self.add(registry.lookup("Identity"), [x], {"T": x.dtype}, None) for x in function.results]
        for node in ends:
            node.control_inputs = tuple(function.targets)
        self.function = Function(function.name, params, [Output(node, 0) for node in ends], function.targets)
        self.inputs: list[Tensor] = list(map(self.symbol, params))
        self.outputs: list[Tensor] = list(map(self.symbol, self.function.results))
        self.structured_outputs = closure.pack(self.outputs)
        self.external_captures, self.internal_captures = list(closure.captures), self.inputs[len(order) :]
        self.captures = list(zip(self.external_captures, self.internal_captures, strict=True))

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    def __str__(self) -> str:
        return f"function {self.name!r}"
