"""The custom gradients that a SavedModel holds.

Each is a function of the gradients of a node's outputs. Its captures are objects of the model, or
tensors of the function that holds the node, or of one that calls it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.autodiff.backprop import Gradients, dense
from tailrace.core import nest
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import OpRole
from tailrace.core.tensor import Tensor
from tailrace.graph.build.replay import inline
from tailrace.graph.nodes import Function, Output
from tailrace.ops.common.gradients import or_zeros
from tailrace.saving import structures
from tailrace.saving.load.loaded_graph import LoadedGraph


def apply(
    loaded: LoadedGraph, name: str, holder: str, dys: Gradients, outputs: Sequence[Tensor]
) -> list[Any]:
    """What the gradient function `name` gives for a node of the function `holder`."""
    saved, body = loaded.concrete_function(name)
    arguments = or_zeros(list(map(dense, dys)), outputs)
    arguments += [_capture(loaded, number, holder) for number in saved.bound_inputs]
    leaves, structure = nest.flatten(structures.expanded(structures.decode(saved.output_signature)))
    if (len(arguments), sum(isinstance(x, TensorSpec) for x in leaves)) != (
        len(body.params),
        len(body.results),
    ):
        raise InvalidArgumentError(f"the saved gradient {name!r} does not suit its node")
    results = iter(inline(body, arguments))
    found = structure.fill(next(results) if isinstance(leaf, TensorSpec) else None for leaf in leaves)
    return nest.flatten(found, expand_composites=False)[0]


def _capture(loaded: LoadedGraph, number: int, holder: str) -> Tensor:
    """A tensor of the holder's graph is replaced by its value in the call that is being differentiated."""
    node = loaded.saved_object(number)
    if not node.HasField("captured_tensor"):
        return loaded.reviver.tensor(number)
    name, function = node.captured_tensor.name, loaded.function(holder)
    outer = loaded.function(node.captured_tensor.concrete_function)
    passed = (x for inner, x in _passed_inward(outer, outer.graph.tensor(name)) if inner is function)
    # A holder that the tensor does not reach is a copy of the named function, such as its forward half.
    return function.graph.symbol(next(passed, None) or function.graph.tensor(name))


def _passed_inward(function: Function, x: Output) -> Iterator[tuple[Function, Output]]:
    """The tensor, and each parameter that it becomes in the functions that it is passed to."""
    waiting, seen = [(function, x)], {x}
    while waiting:
        function, x = waiting.pop()
        yield function, x
        for node in function.graph:
            if x not in node.inputs:
                continue
            arguments = node.inputs[1:] if node.role in (OpRole.IF, OpRole.CASE) else node.inputs
            if node.op_name == "Identity":
                found = [(function, Output(node, 0))]
            else:
                found = [
                    (callee, param)
                    for callee in node.functions
                    for argument, param in zip(arguments, callee.params, strict=False)
                    if argument == x
                ]
            waiting += [entry for entry in found if entry[1] not in seen]
            seen.update(entry[1] for entry in found)
