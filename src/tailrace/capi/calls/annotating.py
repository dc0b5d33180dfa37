"""What bindings change in a finished node: its attributes, and what its handles are known to hold."""

from dataclasses import replace

from tailrace.capi.boundary import NULL, Pointer, exported
from tailrace.capi.held_graphs import Endpoint, HeldGraph
from tailrace.capi.values import bytes_at, new_buffer
from tailrace.core import dtypes, protos
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.static import Static
from tailrace.formats.tensors import decode_shape, encode_shape
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation
from tailrace.graph.nodes import Node
from tailrace.graph.passes.prepare import check_signatures
from tailrace.graph.passes.reachability import downstream
from tailrace.graph.proto.importer import ImportedLibrary
from tailrace.graph.proto.inferred_nodes import InferredNode
from tailrace.runtime.eager.op_attrs import parse_attr


@exported
def TF_SetAttr(held: HeldGraph, operation: Operation, name: str, serialized: bytes) -> None:
    value = parse_attr(serialized, name)
    with held.lock:
        node = held.graph.as_graph_element(operation).node
        if not name.startswith("_"):
            _change(held.graph, node, name, value)
        elif node.as_saved is None:
            node.hints = {**node.hints, name: value}
        if node.as_saved is not None:
            node.as_saved.attr[name].CopyFrom(value)


def _change(graph: Graph, node: Node, name: str, value: protos.AttrValue) -> None:
    """On an error the node is as it was."""
    try:
        declared = {key: x for key, x in node.attrs.items() if not key.startswith("_")}
        attrs = {**node.attrs, **node.op.bind(declared | {name: ImportedLibrary.of(graph).decode(value)})}
        changed = Node(node.name, node.op_name, node.inputs, attrs)
        if changed.dtypes != node.op.output_dtypes(node.attrs):
            raise InvalidArgumentError(f"attribute {name!r} would change the types of its outputs")
        check_signatures(changed)
    except OpError as error:
        raise error.at(node.place) from None
    node.set_attrs(attrs)
    for later in downstream(list(graph), lambda x: x is node):
        if isinstance(later, InferredNode):  # It infers them again.
            vars(later).pop("statics", None)
        else:
            later.statics = [x.without_value() for x in later.statics]


@exported
def TF_GetHandleShapeAndType(held: HeldGraph, output: Endpoint) -> Pointer:
    with held.lock:
        x = held.tensor(output).output
        if x in held.handle_data:
            return new_buffer(held.handle_data[x])
        if (content := x.static.content) is None:
            return NULL
        keys = [Static(x.node.attrs["key_dtype"], ())] if "key_dtype" in x.node.attrs else []
    entries = [{"shape": encode_shape(y.shape), "dtype": y.dtype.as_datatype_enum} for y in (*keys, content)]
    return new_buffer(protos.HandleData(is_set=True, shape_and_type=entries))


@exported
def TF_SetHandleShapeAndType(held: HeldGraph, output: Endpoint, proto: Pointer, length: int) -> None:
    data = protos.parse(protos.HandleData, bytes_at(proto, length), "the handle's data")
    data.is_set, entries = True, data.shape_and_type[-1:]  # A table's values come after its keys.
    content = next(
        (Static(dtypes.from_enum(y.dtype), decode_shape(y.shape)) for y in entries if y.dtype), None
    )
    with held.lock:
        node, slot = x = held.tensor(output).output
        held.handle_data[x] = data
        if x.dtype in (dtypes.resource, dtypes.variant):
            known = replace(x.static, content=content)
            node.statics = [known if k == slot else static for k, static in enumerate(node.statics)]
