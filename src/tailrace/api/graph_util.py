"""`tr.graph_util`: importing GraphDefs, and cutting and freezing them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.api.v1.default_graph import get_default_graph
from tailrace.api.wrapping import refuse
from tailrace.core import dtypes, protos, registry
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError, invalid, listing
from tailrace.core.opdef import OpRole
from tailrace.core.scope import current
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.node_scopes import settings_of
from tailrace.graph.proto.merging import ImportOptions, import_graph, own_copy, split_name
from tailrace.graph.proto.messages import encode_attr, encode_constant

__all__ = ["convert_variables_to_constants", "extract_sub_graph", "import_graph_def", "remove_training_nodes"]


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Add its nodes to the default graph, under `name/` or else `import/`.

    `input_map` gives tensors to read instead of the named ones. The result has the tensors and
    operations that `return_elements` names. As in TensorFlow, `name` has no effect in eager code.
    """
    if isinstance(return_elements, str) or not all(isinstance(x, str) for x in return_elements or ()):
        raise invalid("return_elements must be a list of names", also=TypeError)
    refuse(producer_op_list=producer_op_list)
    graph, wanted = get_default_graph(), list(return_elements or ())
    scope = None if current().graph is None else "import" if name is None else name
    try:
        with graph.as_default(), graph.name_scope(scope) as prefix:
            options = _mappings(graph, input_map or {})
            options.default_device = graph.scope().device
        options.prefix = prefix
        options.control_dependencies = list(map(graph.operation, settings_of(graph).control_inputs))
        options.return_tensors = [x for x in wanted if ":" in x]
        options.return_operations = [x for x in wanted if ":" not in x]
        results = import_graph(graph, graph_def, options)
    except InvalidArgumentError as error:
        raise error.also(ValueError) from None
    tensors, operations = iter(results.tensors), iter(results.operations)
    return None if return_elements is None else [next(tensors if ":" in x else operations) for x in wanted]


def _mappings(graph: Graph, input_map: Mapping[str, Any]) -> ImportOptions:
    options = ImportOptions(uniquify_names=True, refuse_unused_mappings=True)
    for key, value in input_map.items():
        if not isinstance(key, str):
            raise invalid(f"the keys of input_map must be names, not {key!r}", also=TypeError)
        if key.startswith("^"):
            options.control_map[key] = value
        else:
            options.input_map[key] = graph.symbol(graph.adopt(convert_to_tensor(value)))
    return options


def _source(name: str) -> str:
    return split_name(name.removeprefix("^"))[0]


def extract_sub_graph(graph_def: Any, dest_nodes: Sequence[str]) -> protos.GraphDef:
    """These nodes and all that they need."""
    if isinstance(dest_nodes, str):
        raise invalid("dest_nodes must be a list of names", also=TypeError)
    graph_def = own_copy(graph_def)
    by_name = {node.name: node for node in graph_def.node}
    kept, pending = set(), list(dest_nodes)
    while pending:
        if (name := pending.pop()) not in by_name:
            raise InvalidArgumentError(f"the graph has no node named {name!r}").also(
                AssertionError, ValueError
            )
        if name not in kept:
            kept.add(name)
            pending += map(_source, by_name[name].input)
    nodes = [node for node in graph_def.node if node.name in kept]
    library = graph_def.library if graph_def.HasField("library") else None
    return protos.GraphDef(node=nodes, library=library, versions=graph_def.versions)


def remove_training_nodes(input_graph: Any, protected_nodes: Iterable[str] | None = None) -> protos.GraphDef:
    """Without the Identity and CheckNumerics nodes that no control edge or colocation needs."""
    graph_def, kept = own_copy(input_graph), set(protected_nodes or ())
    for node in graph_def.node:
        if awaited := [name[1:] for name in node.input if name.startswith("^")]:
            kept.update([node.name, *awaited])
        if "_class" in node.attr:
            kept.update(entry.decode().removeprefix("loc:@") for entry in node.attr["_class"].list.s)
    passed_on = {
        node.name: node.input[0]
        for node in graph_def.node
        if node.op in ("Identity", "CheckNumerics") and node.input and node.name not in kept
    }
    nodes = [node for node in graph_def.node if node.name not in passed_on]
    for node in nodes:
        for k in range(len(node.input)):
            for _ in passed_on:  # No chain is longer, unless it is a cycle.
                if (source := _source(node.input[k])) not in passed_on:
                    break
                node.input[k] = passed_on[source]
    return protos.GraphDef(node=nodes, library=graph_def.library, versions=graph_def.versions)


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Sequence[str],
    variable_names_whitelist: Iterable[str] | None = None,
    variable_names_blacklist: Iterable[str] | None = None,
) -> protos.GraphDef:
    """What the outputs need, with the values that the variables have in the session in their place."""
    graph_def = extract_sub_graph(input_graph_def, output_node_names)
    chosen = {node.name for node in graph_def.node if registry.role_of(node.op) is OpRole.VARIABLE}
    chosen -= set(variable_names_blacklist or ())
    if variable_names_whitelist is not None:
        chosen &= set(variable_names_whitelist)
    nodes = [node for node in graph_def.node if node.name in chosen]
    handles = {node.name for node in nodes if node.op == "VarHandleOp"}
    for node, value in zip(nodes, sess.run([f"{node.name}:0" for node in nodes]), strict=True):
        dtype = dtypes.from_enum(node.attr["dtype"].type)
        array = value.read() if node.name in handles else np.asarray(value, dtype.numpy)
        constant = protos.AttrValue(tensor=encode_constant(array, dtype))
        _become(node, "Const", dtype=node.attr["dtype"], value=constant)
    for node in list(graph_def.node):
        passes_handle = "T" in node.attr and node.attr["T"].type == dtypes.resource.as_datatype_enum
        taken = chosen if passes_handle else handles
        if used := [name for name in node.input if name[:1] != "^" and _source(name) in taken]:
            try:
                _read_constant(node, graph_def, used)
            except OpError as error:
                raise error.at(f"node {node.name!r} (op {node.op})") from None
    return graph_def


def _become(node: protos.NodeDef, op: str, **attrs: protos.AttrValue) -> None:
    node.CopyFrom(protos.NodeDef(name=node.name, op=op, input=node.input, attr=attrs))


def _read_constant(node: protos.NodeDef, graph_def: protos.GraphDef, variables: Sequence[str]) -> None:
    """Turn a node that takes a variable's handle into one that takes its value."""
    attrs = node.attr
    if node.op == "ReadVariableOp":
        _become(node, "Identity", T=attrs["dtype"])
    elif node.op == "ResourceGatherNd":
        _become(node, "GatherNd", Tparams=attrs["dtype"], Tindices=attrs["Tindices"])
    elif node.op == "ResourceGather":
        batch_dims, int32 = encode_attr("int", attrs["batch_dims"].i), encode_attr("type", dtypes.int32)
        axis = encode_attr("tensor", np.array(batch_dims.i, np.int32))
        graph_def.node.add(name=f"{node.name}/axis", op="Const", attr={"dtype": int32, "value": axis})
        node.input.insert(2, f"{node.name}/axis")
        types = {"Tparams": attrs["dtype"], "Tindices": attrs["Tindices"], "Taxis": int32}
        _become(node, "GatherV2", **types, batch_dims=batch_dims)
    else:
        raise UnimplementedError(
            f"it takes the variable {listing(variables)} itself, which therefore cannot become a constant",
            fix="read the variable outside branches, loops and calls, or put it in variable_names_blacklist",
        )
