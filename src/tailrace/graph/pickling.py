"""Send a prepared function to another process, as a flat list: a long chain is too deep for `pickle`."""

import pickle
from collections.abc import Sequence
from typing import Any

from tailrace.graph.nodes import Function, Node, Output, placeholder


class Portable:
    """It unpickles as a function that computes the same, with its nodes in the same order."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.function
        numbers = {node: k for k, node in enumerate([*(x.node for x in function.params), *function.nodes])}

        def edges(
            tensors: Sequence[Output], nodes: Sequence[Node]
        ) -> tuple[list[tuple[int, int]], list[int]]:
            return [(numbers[x.node], x.slot) for x in tensors], [numbers[node] for node in nodes]

        if any(node.op.is_plugin for node in function.nodes):
            raise pickle.PicklingError("only this process has its plugins")
        params = [(x.node.name, x.dtype) for x in function.params]
        nodes = [
            (node.name, node.op_name, _attrs_of(node), edges(node.inputs, node.control_inputs))
            for node in function.nodes
        ]
        return _rebuilt, (function.name, params, nodes, edges(function.results, function.targets))


def _attrs_of(node: Node) -> dict[str, Any]:
    """Without the private ones, which name objects of this process."""
    attrs = {name: value for name, value in node.attrs.items() if name[0] != "_"}
    return {name: _portable(value) for name, value in attrs.items()} if node.functions else attrs


def _portable(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_portable, value))
    return Portable(value) if isinstance(value, Function) else value


def _rebuilt(name: str, params: Sequence[Any], nodes: Sequence[Any], ends: Any) -> Function:
    given = [placeholder(*param) for param in params]
    made = [x.node for x in given]

    def edges(tensors: Sequence[tuple[int, int]], numbers: Sequence[int]) -> tuple[list[Output], list[Node]]:
        return [Output(made[k], slot) for k, slot in tensors], [made[k] for k in numbers]

    for node_name, op_name, attrs, needs in nodes:
        inputs, after = edges(*needs)
        made.append(Node(node_name, op_name, inputs, attrs, after))
    return Function(name, given, *edges(*ends))
