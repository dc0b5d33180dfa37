"""A graph with its collections, to and from a MetaGraphDef."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from tailrace.api.graph_util import import_graph_def
from tailrace.api.io.graphs import write_graph
from tailrace.api.state.variable import GraphVariable
from tailrace.api.v1 import variable_defs
from tailrace.api.v1.default_graph import get_default_graph
from tailrace.api.v1.graph_keys import VARIABLE_COLLECTIONS, GraphKeys
from tailrace.api.wrapping import refuse
from tailrace.core import protos, registry
from tailrace.core.attrs import REQUIRED
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from tailrace.core.scope import current
from tailrace.formats import files
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation, SymbolicTensor
from tailrace.graph.proto.merging import own_copy
from tailrace.graph.proto.messages import encode_attr

_HOLDING_VARIABLES = VARIABLE_COLLECTIONS | {GraphKeys.GLOBAL_STEP}
# They describe nodes by name, inside messages that tailrace does not open.
_OPAQUE = (GraphKeys.COND_CONTEXT, GraphKeys.WHILE_CONTEXT, GraphKeys.QUEUE_RUNNERS, GraphKeys.SAVERS)


def _require_graph(verb: str) -> None:
    if current().graph is None:
        raise FailedPreconditionError(
            f"a meta graph cannot be {verb} in eager code",
            fix="call disable_eager_execution() first, or use `with Graph().as_default():`",
        ).also(RuntimeError)


def export_meta_graph(
    filename: files.PathLike | None = None,
    meta_info_def: Any = None,
    graph_def: Any = None,
    saver_def: Any = None,
    collection_list: Iterable[str] | None = None,
    as_text: bool = False,
    graph: Graph | None = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    save_debug_info: bool = False,
) -> protos.MetaGraphDef:
    """With a `filename`, it is also written there."""
    refuse(export_scope=export_scope, save_debug_info=save_debug_info)
    if graph is None:
        _require_graph("exported")
        graph = get_default_graph()
    graph_def = graph.as_graph_def() if graph_def is None else graph_def
    meta_graph = protos.MetaGraphDef(meta_info_def=meta_info_def, graph_def=graph_def, saver_def=saver_def)
    meta_graph.meta_info_def.stripped_default_attrs = strip_default_attrs
    for node in meta_graph.graph_def.node:
        if clear_devices:
            node.ClearField("device")
        if node.op == "VariableV2" and node.attr["shared_name"].s == node.name.encode():
            node.attr["shared_name"].s = b""  # So that each import of the graph has variables of its own.
        if strip_default_attrs:
            _strip_defaults(node)
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        if not (clear_extraneous_savers and key == GraphKeys.SAVERS):
            _export_collection(meta_graph, key, graph.get_collection(key))
    if filename:
        write_graph(meta_graph, *os.path.split(os.fsdecode(filename)), as_text=as_text)
    return meta_graph


def _strip_defaults(node: protos.NodeDef) -> None:
    for name, attr in op.attrs.items() if (op := registry.find(node.op)) else ():
        has_default = attr.default is not REQUIRED and attr.default is not None
        if has_default and name in node.attr and node.attr[name] == encode_attr(attr.kind, attr.default):
            del node.attr[name]


def _encoded(key: str, item: Any) -> tuple[str | None, Any]:
    """The field of a CollectionDef that takes the item, and the item as that holds it."""
    if isinstance(item, GraphVariable) and key in _HOLDING_VARIABLES:
        return "bytes_list", variable_defs.to_proto(item).SerializeToString()
    if isinstance(item, GraphVariable | SymbolicTensor | Operation):
        return "node_list", item.name
    if hasattr(item, "as_saver_def"):
        return "bytes_list", item.as_saver_def().SerializeToString()
    if isinstance(item, str | bytes):
        return "bytes_list", item.encode() if isinstance(item, str) else item
    if isinstance(item, Real):
        return "int64_list" if isinstance(item, Integral) else "float_list", item
    return "any_list" if hasattr(item, "type_url") else None, item


def _export_collection(meta_graph: protos.MetaGraphDef, key: str, items: Sequence[Any]) -> None:
    encoded = [_encoded(key, item) for item in items]
    if len(kinds := {kind for kind, _ in encoded}) == 1 and (kind := kinds.pop()):
        getattr(meta_graph.collection_def[key], kind).value.extend(value for _, value in encoded)
    elif items:
        logging.getLogger("tailrace").warning("The collection %r is left out of the meta graph.", key)


def read_meta_graph(path: files.PathLike) -> protos.MetaGraphDef:
    """In either format."""
    try:
        data = files.read_bytes(files.as_path(path))
    except NotFoundError as error:
        raise error.also(OSError) from None
    try:
        return protos.parse(protos.MetaGraphDef, data, os.fsdecode(path))
    except InvalidArgumentError as error:
        try:
            return protos.parse_text_into(protos.MetaGraphDef(), data, os.fsdecode(path))
        except InvalidArgumentError:
            raise error.also(OSError) from None


def import_into_default_graph(
    meta_graph: protos.MetaGraphDef,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Mapping[str, Any] | None = None,
) -> str:
    """Gives the prefix that its names have gained."""
    _require_graph("imported")
    graph, graph_def = get_default_graph(), meta_graph.graph_def
    if clear_devices:
        graph_def = own_copy(graph_def)
        for node in graph_def.node:
            node.ClearField("device")
    with graph.name_scope(import_scope) as prefix:
        import_graph_def(graph_def, input_map, name=prefix)
    variables: dict[str, GraphVariable] = {}

    def variable(data: bytes) -> GraphVariable:
        proto = protos.parse(protos.VariableDef, data, "a variable of the meta graph")
        if proto.variable_name not in variables:
            variables[proto.variable_name] = variable_defs.from_proto(graph, proto, prefix)
        return variables[proto.variable_name]

    for key, collection in sorted(meta_graph.collection_def.items()):
        if (kind := collection.WhichOneof("kind")) is None or (prefix and key in _OPAQUE):
            continue
        items = list(getattr(collection, kind).value)
        if kind == "node_list":
            items = [graph.as_graph_element(prefix + name) for name in items]
        elif kind == "bytes_list" and key in _HOLDING_VARIABLES:
            items = list(map(variable, items))
        graph.get_collection_ref(key).extend(items)
    for item in graph.get_collection(GraphKeys.TRAINABLE_VARIABLES):  # Old files say so only here.
        if isinstance(item, GraphVariable):
            item.trainable = True
    return prefix
