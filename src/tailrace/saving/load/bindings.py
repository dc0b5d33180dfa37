"""Which tensors of a SavedModel's graph are which of its objects.

A model's signatures run its graph, while its functions capture its objects. The file does not link
the two, yet both must see the same variables and tables. So the links are read off the graph: from the
arguments of its calls, and from the key under which its saver writes each value.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tailrace.core import dtypes, protos
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.opdef import OpRole
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Node, Output
from tailrace.graph.passes.prepare import prepare
from tailrace.saving.objects import OBJECT_GRAPH_KEY


class SavedTensor(NamedTuple):
    key: str
    shape_and_slice: str
    value: Output  # of a prepared copy of the graph


def saved_by(graph: Graph, saver: protos.SaverDef) -> list[SavedTensor]:
    """What the graph's own saver would write. No control edge leads from these values to its writes."""
    if not saver.save_tensor_name:
        return []
    found: list[SavedTensor] = []
    for node in prepare("save", {}, [], [graph.tensor(saver.save_tensor_name).node]).nodes:
        node.control_inputs = ()
        if node.op_name in ("Save", "SaveSlices", "SaveV2"):
            values = node.inputs[2 if node.op_name == "Save" else 3 :]
            slices = [""] * len(values) if node.op_name == "Save" else _strings(node, 2, len(values))
            found += map(SavedTensor, _strings(node, 1, len(values)), slices, values)
    return found


def _strings(node: Node, position: int, count: int) -> list[str]:
    x = node.inputs[position] if position < len(node.inputs) else None
    if (
        not x
        or x.node.op_name != "Const"
        or x.dtype is not dtypes.string
        or x.node.attrs["value"].size != count
    ):
        raise InvalidArgumentError("the saver does not say what to save").at(node.place)
    return [text.decode(errors="surrogateescape") for text in x.node.attrs["value"].flat]


def passed_to_calls(graph: Graph, objects: protos.SavedObjectGraph) -> dict[Output, int]:
    """The number of the object that each tensor is, if it is passed to a function as a capture."""
    found: dict[Output, int] = {}
    for node in graph:
        with suppress(OpError):  # A damaged node is reported when something needs it.
            if node.role is OpRole.CALL and (name := node.attrs["f"].name) in objects.concrete_functions:
                numbers = objects.concrete_functions[name].bound_inputs
                found |= zip(reversed(node.inputs), reversed(numbers), strict=False)
    return found


def stored_handles(graph: Graph, meta_graph: protos.MetaGraphDef) -> dict[int, Output]:
    """The handle of each object that the saver writes a value of, as a tensor of a prepared copy."""
    values = {key: value.node for key, _, value in saved_by(graph, meta_graph.saver_def)}
    described = values.get(OBJECT_GRAPH_KEY)
    if not described or described.op_name != "Const" or not isinstance(described.attrs["value"][()], bytes):
        return {}
    stored = protos.parse(protos.TrackableObjectGraph, described.attrs["value"][()], "the object graph")
    found = {}
    for number, node in _matched(meta_graph.object_graph_def.nodes, stored.nodes):
        for key in (x.checkpoint_key + suffix for x in node.attributes for suffix in ("", "-keys")):
            if key in values and values[key].op_name in ("ReadVariableOp", "LookupTableExportV2"):
                found[number] = values[key].inputs[0]
    return found


def _matched(objects: Any, stored: Any) -> Iterator[tuple[int, Any]]:
    """Each saved object's number with its entry in the checkpoint, which old files number differently."""
    numbers: dict[int, int] = {}
    waiting, optimizers = [(0, 0)], []
    while waiting:
        number, other = waiting.pop()
        if number not in numbers and 0 <= number < len(objects) and 0 <= other < len(stored):
            numbers[number] = other
            yield number, stored[other]
            children = {x.local_name: x.node_id for x in stored[other].children}
            waiting += [(x.node_id, children.get(x.local_name, -1)) for x in objects[number].children]
            optimizers += [number] * bool(objects[number].slot_variables)
        while optimizers and not waiting:  # Slots come last, since they are named by their variables.
            number = optimizers.pop()
            slots = {
                (x.original_variable_node_id, x.slot_name): x.slot_variable_node_id
                for x in stored[numbers[number]].slot_variables
            }
            for x in objects[number].slot_variables:
                named = numbers.get(x.original_variable_node_id), x.slot_name
                waiting.append((x.slot_variable_node_id, slots.get(named, -1)))
