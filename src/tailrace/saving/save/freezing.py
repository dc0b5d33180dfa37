"""Frozen graphs: a function as a GraphDef, with constants in the place of its variables."""

from collections.abc import Sequence
from typing import Any

from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.wrapped_function import WrappedFunction, wrap_function
from tailrace.api.graph_util import import_graph_def
from tailrace.api.state.asset import AssetPath
from tailrace.core import dtypes, protos
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, invalid
from tailrace.core.opdef import OpRole
from tailrace.core.resources import VariableState
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.names import Names, as_node_name
from tailrace.graph.nodes import (
    Node,
    Output,
    constant,
    in_order,
    new_node,
    placeholder,
    placeholder_like,
)
from tailrace.graph.passes.driver import Pass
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
    outputs = ["_".join(map(str, path)) for path in concrete.closure.structure.paths()]
    return _frozen(concrete, concrete.keywords, outputs)


def convert_variables_to_constants_v2(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> WrappedFunction:
    """A concrete function or signature as one without variables, which takes and gives its tensors flat.

    Branches and loops stay functions, and calls are inlined, whatever the two hints say.
    """
    if (concrete := serving.one_trace(func)) is None:
        raise invalid(f"{func!r} is not a concrete function", fix="pass the result of get_concrete_function")
    order, inputs = concrete.pattern.call_order(concrete.signature), [*map(as_node_name, concrete.keywords)]
    outputs = [f"Identity_{k}" if k else "Identity" for k in range(len(concrete.closure.function.results))]
    graph_def = _frozen(concrete, inputs, outputs)
    whole = wrap_function(lambda: import_graph_def(graph_def, name=""), [])
    return whole.prune([f"{inputs[k]}:0" for k in order], [f"{name}:0" for name in outputs])


def _frozen(
    concrete: ConcreteFunction, inputs: Sequence[str], output_names: Sequence[str]
) -> protos.GraphDef:
    closure = concrete.closure
    fed = [
        placeholder(name, x.dtype, x.shape.lengths)
        for name, x in zip(inputs, concrete.pattern.specs, strict=True)
    ]
    arguments = [*fed, *map(_constant, closure.captures)]
    held = [*[None] * len(fed), *map(_held_by, closure.captures)]
    frozen = _Freezer(arguments, held).run(closure.function, arguments)
    outputs = [
        new_node(name, "Identity", [x], frozen.targets, T=x.dtype)
        for name, x in zip(output_names, frozen.results, strict=True)
    ]
    ends = [*(x.node for x in fed), *outputs]
    nodes, names = in_order(ends), Names()
    for node in dict.fromkeys([*ends, *nodes]):
        node.name = names.claim(as_node_name(node.name))
    return export_graph(nodes)


def _held_by(x: Tensor) -> Any:
    return x._array.item() if x.dtype is dtypes.resource else None


def _constant(x: Tensor) -> Output:
    state = _held_by(x)
    if isinstance(x, AssetPath) or not isinstance(state, VariableState | None):
        raise UnimplementedError(
            "the function uses a table or an asset, which a frozen graph cannot hold",
            fix="write a SavedModel with saved_model.save",
        )
    return constant(state.name, state.read(), state.dtype) if state else constant("Const", x, x.dtype)


class _Freezer(Pass):
    """Copies a function that is given values where it expects handles. All control edges are kept."""

    def __init__(self, arguments: Sequence[Output], held: Held) -> None:
        super().__init__()
        self.held = dict(zip(arguments, held, strict=True))
        self._copies: dict[Node, Node] = {}

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        if any(held := list(map(self.held.get, node.inputs))):
            node, given = _on_values(node, held)
            self.held.update(zip(node.outputs, given, strict=False))
        self._copies[original], node.device = node, ""
        node.control_inputs = [self._copies[x] for x in original.control_inputs if x in self._copies]
        node.statics = [
            _static(state) if (state := self.held.get(y)) else Static(y.dtype, x.static.shape)
            for x, y in zip(original.outputs, node.outputs, strict=True)
        ]
        return self.add(node)


def _static(state: VariableState) -> Static:
    return Static(state.dtype, state.read().shape)


def _on_values(node: Node, held: Held) -> tuple[Node, Held]:
    """A node that takes values where this one takes handles, and which of its outputs stand for handles."""
    name, op_name, inputs, attrs = node.name, node.op_name, node.inputs, node.attrs
    types = tuple(x.dtype for x in inputs)
    if op_name == "IdentityN":
        return new_node(name, op_name, inputs, T=types), held
    if op_name in ("Identity", "ReadVariableOp"):
        return new_node(name, "Identity", inputs, T=types[0]), held if op_name == "Identity" else ()
    if op_name == "VariableShape":
        return new_node(name, "Shape", inputs, T=types[0], out_type=attrs["out_type"]), ()
    if op_name == "ResourceGatherNd":
        return new_node(name, "GatherNd", inputs, Tparams=types[0], Tindices=types[1]), ()
    if op_name == "ResourceGather" and (batch_dims := attrs["batch_dims"]) >= 0:
        axis = constant(f"{name}/axis", batch_dims)
        settings = {"Tparams": types[0], "Tindices": types[1], "Taxis": axis.dtype, "batch_dims": batch_dims}
        return new_node(name, "GatherV2", [*inputs, axis], **settings), ()
    if node.role in (OpRole.CALL, OpRole.IF, OpRole.CASE, OpRole.WHILE):
        return _with_functions_on_values(node, held)
    changed = next(state.name for state in held if state)
    raise InvalidArgumentError(
        f"it changes the variable {changed!r}, which therefore cannot become a constant",
        fix="freeze a function that only reads its variables, such as one traced with training=False",
    )


def _with_functions_on_values(node: Node, held: Held) -> tuple[Node, Held]:
    first = int(node.role in (OpRole.IF, OpRole.CASE))  # Their first input chooses the branch.
    last = node.attrs["body"] if node.role is OpRole.WHILE else node.functions[-1]
    frozen, gives = {}, {}
    for function in node.functions:
        params = [
            placeholder_like(param.node.name, _static(state) if state else param.static)
            for param, state in zip(function.params, held[first:], strict=True)
        ]
        freezer = _Freezer(params, held[first:])
        frozen[function] = freezer.run(function, params)
        gives[function] = list(map(freezer.held.get, frozen[function].results))
    node.replace_functions(frozen)
    takes, results = (tuple(x.dtype for x in part) for part in (node.inputs[first:], frozen[last].results))
    types = {"T": takes} if node.role is OpRole.WHILE else {"Tin": takes, "Tout": results}
    node.set_attrs({**node.attrs, **types})
    return node, gives[last]
