"""Part of a function, cut out as a function of its own."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from tailrace.core.opdef import Effect
from tailrace.graph.build.tracing import function_name
from tailrace.graph.nodes import Function, Node, Output, placeholder


class CutOut(NamedTuple):
    function: Function
    inputs: list[Output]  # The tensors of the whole that its parameters stand for, and its results.
    outputs: list[Output]


def is_plain_constant(node: Node) -> bool:
    """Whether it can be repeated wherever it is used."""
    if node.op_name != "Const" or node.control_inputs:
        return False
    return node.attrs["dtype"].name not in ("resource", "variant")


def cut_out(name: str, nodes: Sequence[Node], wanted: Container[Output]) -> CutOut:
    """The nodes are in order. It gives those of their outputs that are wanted, and has all their effects."""
    copies: dict[Node, Node] = {}
    params: dict[Output, Output] = {}

    def copied(x: Output) -> Output:
        if x.node not in copies and is_plain_constant(x.node):
            copies[x.node] = x.node.blank_copy()
        if x.node in copies:
            return Output(copies[x.node], x.slot)
        if x not in params:
            params[x] = placeholder(f"input_{len(params)}", x.dtype)
        return params[x]

    for node in nodes:
        copy = node.blank_copy()
        copy.inputs = list(map(copied, node.inputs))
        copy.control_inputs = [copies[other] for other in node.control_inputs if other in copies]
        copies[node] = copy
    outputs = [x for node in nodes for x in node.outputs if x in wanted]
    targets = [copies[node] for node in nodes if node.effect is Effect.WRITES]
    function = Function(function_name(name), list(params.values()), list(map(copied, outputs)), targets)
    return CutOut(function, list(params), outputs)
