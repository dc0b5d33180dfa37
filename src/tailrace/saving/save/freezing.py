"""Frozen graphs: a function as a GraphDef, with constants in the place of its variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.api.state.asset import AssetPath
from tailrace.core import dtypes, nest, protos, registry
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.opdef import OpRole
from tailrace.core.resources import VariableState
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.names import Names, as_node_name
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder
from tailrace.graph.proto.exporter import export_graph
from tailrace.saving.load.model import Model
from tailrace.saving.save import serving

Held = Sequence[VariableState | None]  # For each of some tensors, the variable whose handle it is.


def freeze(function: Any) -> protos.GraphDef:
    """A model's default signature, a signature, a concrete function, or a function with an input signature.

    The placeholders and the last nodes are named as the inputs and outputs of a signature would be.
    """
    concrete = serving.wrapped(
        "frozen", function._loaded_from.default_signature if isinstance(function, Model) else function
    )
    closure, inputs = concrete.closure, serving.keywords(concrete)
    constants = list(map(_constant, closure.captures))
    held = [x._array.item() if x.dtype is dtypes.resource else None for x in closure.captures]
    fed = [
        placeholder(name, x.dtype, x.shape.dims)
        for name, x in zip(inputs, concrete.pattern.specs, strict=True)
    ]
    results, targets, _ = _copy(closure.function, [*fed, *constants], [*[None] * len(fed), *held])
    outputs = [
        Node("_".join(map(str, path)), "Identity", [x], {"T": x.dtype}, targets)
        for path, x in zip(closure.structure.paths(), results, strict=True)
    ]
    ends = [*(x.node for x in fed), *outputs]
    nodes, names = in_order(ends), Names()
    for node in dict.fromkeys([*ends, *nodes]):
        node.name = names.claim(as_node_name(node.name))
    return export_graph(nodes)


def _constant(x: Tensor) -> Output:
    state = x._array.item() if x.dtype is dtypes.resource else None
    if isinstance(x, AssetPath) or not isinstance(state, VariableState | None):
        raise UnimplementedError(
            "the function uses a table or an asset, which a frozen graph cannot hold",
            fix="write a SavedModel with saved_model.save",
        )
    value, dtype = (state.read(), state.dtype) if state else (np.asarray(x), x.dtype)
    return _node(state.name if state else "Const", "Const", [], value=value, dtype=dtype)


def _node(name: str, op_name: str, inputs: Sequence[Output], /, **attrs: Any) -> Output:
    return Output(Node(name, op_name, inputs, registry.lookup(op_name).bind(attrs)), 0)


def _copy(
    function: Function, arguments: Sequence[Output], held: Held
) -> tuple[list[Output], list[Node], Held]:
    """Its results and targets, given values where it expects handles, and which results would be handles."""
    copies = dict(zip(function.params, arguments, strict=True))
    variables = dict(zip(function.params, held, strict=True))
    nodes = {param.node: x.node for param, x in copies.items()}
    for node in function.nodes:
        inputs, states = [copies[x] for x in node.inputs], [variables.get(x) for x in node.inputs]
        try:
            copy, given = (
                _on_values(node, inputs, states) if any(states) else (_like(node, inputs, node.attrs), ())
            )
        except OpError as error:
            raise error.at(node.place) from None
        nodes[node], copy.control_inputs = copy, [nodes[other] for other in node.control_inputs]
        copies.update(zip(node.outputs, copy.outputs, strict=True))
        variables.update(zip(node.outputs, given, strict=False))
        pairs = zip(node.outputs, copy.dtypes, strict=True)
        copy.statics = [
            _static(state) if (state := variables.get(x)) else Static(dtype, x.static.shape)
            for x, dtype in pairs
        ]
    results = function.results
    return (
        [copies[x] for x in results],
        [nodes[x] for x in function.targets],
        [variables.get(x) for x in results],
    )


def _static(state: VariableState) -> Static:
    return Static(state.dtype, state.read().shape)


def _like(node: Node, inputs: Sequence[Output], attrs: Any) -> Node:
    return Node(node.name, node.op_name, inputs, attrs)


def _on_values(node: Node, inputs: list[Output], held: Held) -> tuple[Node, Held]:
    """A node that takes values where this one takes handles, and which of its outputs stand for handles."""
    op_name, attrs, types = node.op_name, node.attrs, tuple(x.dtype for x in inputs)
    if op_name in ("Identity", "IdentityN"):
        return _like(node, inputs, {"T": types if op_name == "IdentityN" else types[0]}), held
    if op_name == "ReadVariableOp":
        return _node(node.name, "Identity", inputs, T=types[0]).node, ()
    if op_name == "VariableShape":
        return _node(node.name, "Shape", inputs, T=types[0], out_type=attrs["out_type"]).node, ()
    if op_name == "ResourceGatherNd":
        return _node(node.name, "GatherNd", inputs, Tparams=types[0], Tindices=types[1]).node, ()
    if op_name == "ResourceGather" and attrs["batch_dims"] >= 0:
        axis = _node(
            f"{node.name}/axis",
            "Const",
            [],
            value=np.array(attrs["batch_dims"], np.int32),
            dtype=dtypes.int32,
        )
        settings = {
            "Tparams": types[0],
            "Tindices": types[1],
            "Taxis": axis.dtype,
            "batch_dims": attrs["batch_dims"],
        }
        return _node(node.name, "GatherV2", [*inputs, axis], **settings).node, ()
    if registry.role_of(op_name) in (OpRole.CALL, OpRole.IF, OpRole.CASE, OpRole.WHILE):
        return _with_functions_on_values(node, inputs, held)
    name = next(state.name for state in held if state)
    raise InvalidArgumentError(
        f"it changes the variable {name!r}, which therefore cannot become a constant",
        fix="freeze a function that only reads its variables, such as one traced with training=False",
    )


def _with_functions_on_values(node: Node, inputs: list[Output], held: Held) -> tuple[Node, Held]:
    first = int(node.role in (OpRole.IF, OpRole.CASE))  # Their first input chooses the branch.
    frozen, gives = {}, {}
    for function in node.functions:
        params = [
            placeholder(param.node.name, x.dtype)
            for param, x in zip(function.params, inputs[first:], strict=True)
        ]
        for new, param, state in zip(params, function.params, held[first:], strict=True):
            new.node.statics = [_static(state) if state else param.static]
        results, targets, gives[function] = _copy(function, params, held[first:])
        frozen[function] = Function(function.name, params, results, targets)
    attrs = {
        key: nest.map_leaves(lambda x: frozen[x], value) if "func" in node.op.attrs[key].kind else value
        for key, value in node.attrs.items()
        if key in node.op.attrs
    }
    last = node.attrs["body"] if node.role is OpRole.WHILE else node.functions[-1]
    takes = tuple(x.dtype for x in inputs[first:])
    types = (
        {"T": takes}
        if node.role is OpRole.WHILE
        else {"Tin": takes, "Tout": tuple(x.dtype for x in frozen[last].results)}
    )
    return _like(node, inputs, attrs | types), gives[last]
