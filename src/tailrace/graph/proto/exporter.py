"""Write graphs and functions as messages that TensorFlow can import, run and differentiate.

    exporter = Exporter(annotate=lambda node, node_def: ...)
    name = exporter.add_function(function)  # Its own name, unless another function has that.
    graph_def = exporter.graph_def(graph)   # With every function that was added or reached.

Imported nodes and functions are written as they came, but for new names. Attributes whose names
start with _ are Python objects here, and are never written: a node's `hints` are.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tailrace.core import dtypes, protos
from tailrace.core.attrs import Attr
from tailrace.core.errors import OpError
from tailrace.core.opdef import Attrs, Effect, OpRole
from tailrace.core.shapes import Shape
from tailrace.formats.tensors import encode_shape
from tailrace.graph.names import Names, as_argument_name, as_node_name
from tailrace.graph.nodes import Function, Node, Output
from tailrace.graph.proto import loop_counters
from tailrace.graph.proto.library import GRAPH_DEF_VERSION, FunctionLibrary
from tailrace.graph.proto.messages import encode_attr, encode_node_attr, function_references, new_node_def

# Is given each node and its finished NodeDef, which it may change. It may add functions to the exporter.
Annotate: TypeAlias = Callable[[Node, protos.NodeDef], None]
# How a function is used: by a loop that gains counters as its "cond" or "body", or by one that has them.
_Role: TypeAlias = Literal["plain", "cond", "body", "counted body"]
_MIN_CONSUMER_OF_FUNCTIONS = 12


def export_graph(nodes: Iterable[Node], functions: Iterable[Function] = ()) -> protos.GraphDef:
    """The library holds the functions, and all that they or the nodes reach. `Exporter` tells their names."""
    exporter = Exporter()
    for function in functions:
        exporter.add_function(function)
    return exporter.graph_def(nodes)


class Exporter:
    def __init__(self, annotate: Annotate | None = None, *, strip_defaults: bool = True) -> None:
        """Without attributes that are at their defaults, a TensorFlow from before them can read the file."""
        self.definitions: dict[str, protos.FunctionDef] = {}  # By name. The caller may change them.
        self._annotate, self._strip_defaults = annotate, strip_defaults
        self._names: dict[tuple[Function, _Role], str] = {}
        self._taken = Names()
        self._pending: deque[tuple[Function, _Role]] = deque()
        self._gradients: dict[str, str] = {}
        self._registered_gradients: dict[str, str] = {}

    def add_function(self, function: Function) -> str:
        """Put it in the library, once, with all that it reaches. Gives the name that it has there."""
        return self._add(function, "plain")

    def _add(self, function: Function, role: _Role) -> str:
        if (key := (function, role)) not in self._names:
            self._names[key] = self._taken.claim(function.name or "function")
            self._pending.append(key)
            if len(self._pending) == 1:  # Otherwise this loop is running already, further up the stack.
                while self._pending:
                    self._define(*self._pending[0])
                    self._pending.popleft()
        return self._names[key]

    def library(self) -> protos.FunctionDefLibrary:
        return self._fill(protos.FunctionDefLibrary())

    def _fill(self, library: protos.FunctionDefLibrary) -> protos.FunctionDefLibrary:
        for definition in self.definitions.values():
            library.function.add().CopyFrom(definition)
        for name, gradient in self._gradients.items():
            library.gradient.add(function_name=name, gradient_func=gradient)
        for op_type, gradient in self._registered_gradients.items():
            library.registered_gradients.add(registered_op_type=op_type, gradient_func=gradient)
        return library

    def graph_def(self, nodes: Iterable[Node], *, add_shapes: bool = False) -> protos.GraphDef:
        """The nodes keep their names. Shapes that a reader could not infer are written in any case."""
        graph_def, nodes = protos.GraphDef(), list(nodes)
        body = NodeDefWriter(graph_def.node, Names(node.name for node in nodes), in_function=False)
        body.names = {node: node.name for node in nodes}
        self.write(nodes, body, add_shapes)
        graph_def.versions.producer = GRAPH_DEF_VERSION
        if self.definitions:
            self._fill(graph_def.library)
            graph_def.versions.min_consumer = _MIN_CONSUMER_OF_FUNCTIONS
        return graph_def

    def _define(self, function: Function, role: _Role) -> None:
        name = self._names[function, role]
        try:
            if function.definition is not None:
                definition = self._as_it_came(function)
                if role == "plain" and (gradient := function.gradient):
                    self._gradients[name] = self.add_function(gradient)
            else:
                definition = self._function_def(function, is_loop_body=role.endswith("body"))
        except OpError as error:
            raise error.at(f"function {function.name!r}") from None
        definition.signature.name = name
        if role in ("cond", "body"):
            loop_counters.add_counters(definition, is_body=role == "body")
        self.definitions[name] = definition

    def _as_it_came(self, function: Function) -> protos.FunctionDef:
        definition = protos.FunctionDef()
        definition.CopyFrom(function.definition)
        for node_def in definition.node_def:
            self._rename_functions(node_def, function.library)
            if self._annotate and not definition.signature.attr:
                self._annotate(function.graph.nodes[node_def.name], node_def)
            self._carry_gradient(node_def, function.library)
        return definition

    def _rename_functions(self, node_def: protos.NodeDef, library: FunctionLibrary) -> None:
        if callee := library.functions.get(node_def.op):
            node_def.op = self.add_function(callee)
        for reference in function_references(node_def):
            if callee := library.functions.get(reference.name):
                reference.name = self.add_function(callee)

    def _carry_gradient(self, node_def: protos.NodeDef, library: FunctionLibrary) -> None:
        if "_gradient_op_type" in node_def.attr:
            op_type = node_def.attr["_gradient_op_type"].s.decode(errors="replace")
            if gradient := library.functions.get(library.registered_gradients.get(op_type, "")):
                self._registered_gradients[op_type] = self.add_function(gradient)

    def _function_def(self, function: Function, is_loop_body: bool) -> protos.FunctionDef:
        definition = protos.FunctionDef()
        signature, body = definition.signature, NodeDefWriter(definition.node_def, Names(), in_function=True)
        for position, param in enumerate(function.params):
            _describe(signature.input_arg.add(name=body.add_parameter(param)), param)
            hints = definition.arg_attr[position].attr
            hints["_output_shapes"].CopyFrom(encode_attr("list(shape)", [param.static.shape]))
            hints["_user_specified_name"].s = param.node.name.encode(errors="surrogateescape")
        shapes = [param.static.shape for param in function.params]
        definition.attr["_input_shapes"].CopyFrom(encode_attr("list(shape)", shapes))
        self.write(function.nodes, body, add_shapes=True)
        for position, result in enumerate(function.results):
            # TensorFlow takes a parameter that a body gives, wherever it does, to be the same on every turn.
            is_invariant = is_loop_body and function.params[position] == result
            name = body.taken.claim("output")
            _describe(signature.output_arg.add(name=name), result)
            definition.ret[name] = body.tensor(result) if is_invariant else body.add_identity(result)
        # Once TensorFlow has inlined a call, what follows it waits only for these, so reads are among them.
        reads = (node for node in function.nodes if node.effect is Effect.READS and node.inputs)
        for node in dict.fromkeys([*function.targets, *reads]):
            signature.control_output.append(name := body.names[node])
            definition.control_ret[name] = name
        signature.is_stateful = function.effect is not Effect.NONE
        return definition

    def write(self, nodes: Sequence[Node], body: "NodeDefWriter", add_shapes: bool) -> None:
        """Add a NodeDef for each node."""
        for node in nodes:
            body.enrol(node)
        for node in nodes:
            try:
                self._write_node(node, body, add_shapes)
            except OpError as error:
                raise error.at(node.place) from None

    def _write_node(self, node: Node, body: "NodeDefWriter", add_shapes: bool) -> None:
        inputs = [*map(body.tensor, node.inputs), *dict.fromkeys(map(body.control, node.control_inputs))]
        if gains_counters := node in body.counted:
            inputs[:0] = body.add_counters(node)
        node_def = body.node_defs.add()
        if node.as_saved is not None:
            node_def.CopyFrom(node.as_saved)
            self._rename_functions(node_def, node.library)
        else:
            node_def.op = node.op_name
            self._write_attrs(node, node_def, gains_counters)
            add_shapes = add_shapes or bool(node.functions)
        node_def.name, node_def.input[:] = body.names[node], inputs
        node_def.device = node.device or node_def.device
        for name, hint in node.hints.items():
            node_def.attr[name].CopyFrom(hint)
        if _is_grouped_convolution(node):  # TensorFlow would fuse it with a bias, into an op without groups.
            node_def.attr["_grappler_do_not_remove"].b = True
        if (add_shapes or node.promised_shapes) and not node.is_stub and node.dtypes:
            shapes = [()] * (loop_counters.COUNT * gains_counters) + _shapes(node)
            node_def.attr["_output_shapes"].CopyFrom(encode_attr("list(shape)", shapes))
        if self._annotate:
            self._annotate(node, node_def)
        if node.library is not None:
            self._carry_gradient(node_def, node.library)

    def _write_attrs(self, node: Node, node_def: protos.NodeDef, gains_counters: bool) -> None:
        attrs: Attrs = node.attrs
        roles: dict[str, _Role] = {}
        if node.role in (OpRole.IF, OpRole.CASE, OpRole.WHILE):
            attrs = {**attrs, "output_shapes": tuple(_shapes(node))}
            node_def.attr["_lower_using_switch_merge"].b = node.role is not OpRole.CASE
            roles = {"cond": "cond", "body": "body"} if gains_counters else {"body": "counted body"}
        if gains_counters:
            attrs = loop_counters.counted_attrs(attrs)
        for name, text in node.op.saved_hints(attrs).items():
            node_def.attr[name].CopyFrom(encode_attr("string", text))
        for name, attr in node.op.attrs.items():
            value = attrs.get(name, attr.default)
            if attr.kind == "func":
                value = self._add(value, roles.get(name, "plain"))
            elif attr.kind == "list(func)":
                value = list(map(self.add_function, value))
            elif self._strip_defaults and _is_default(attr, value):
                continue
            encoded = encode_node_attr(node, name) if attr.kind == "tensor" else encode_attr(attr.kind, value)
            node_def.attr[name].CopyFrom(encoded)


class NodeDefWriter:
    """The NodeDefs of one graph or function, and what its nodes and tensors are called there."""

    def __init__(self, node_defs: Any, taken: Names, *, in_function: bool) -> None:
        self.node_defs, self.taken, self._in_function = node_defs, taken, in_function
        self.names: dict[Node, str] = {}
        self.counted: set[Node] = set()  # Loops that gain counters, whose outputs therefore move.
        self._params: dict[Output, str] = {}

    def add_parameter(self, x: Output) -> str:
        name = self._params[x] = self.taken.claim(as_argument_name(x.node.name))
        self.names.setdefault(x.node, name)
        return name

    def enrol(self, node: Node) -> None:
        if self._in_function:
            self.names[node] = self.taken.claim(as_node_name(node.name))
        if node.role is OpRole.WHILE and node.as_saved is None and not loop_counters.has_counters(node):
            self.counted.add(node)
            if not self._in_function:
                self.names[node] = self.taken.claim(f"{node.name}/loop")

    def control(self, node: Node) -> str:
        return f"^{self.names.get(node, node.name)}"

    def tensor(self, x: Output) -> str:
        if x in self._params:
            return self._params[x]
        node, slot = x.node, x.slot + loop_counters.COUNT * (x.node in self.counted)
        name = self.names.get(node, node.name)
        if not self._in_function:
            return f"{name}:{slot}" if slot else name
        arguments = node.output_names
        argument = arguments[min(slot, len(arguments) - 1)]
        return f"{name}:{argument}:{slot - arguments.index(argument)}"

    def add_identity(self, x: Output) -> str:
        name = self.taken.claim("Identity")
        self.node_defs.append(new_node_def("Identity", name, self.tensor(x), T=x.value_dtype))
        return f"{name}:output:0"

    def add_counters(self, loop: Node) -> list[str]:
        """Gives their first values. In a graph, the loop's name still gives the tensors that it did."""
        starts = []
        for stem, value in loop_counters.STARTS.items():
            name = self.taken.claim(f"{self.names[loop]}/{stem}")
            self.node_defs.append(loop_counters.integer_node(name, value))
            starts.append(f"{name}:output:0" if self._in_function else name)
        if not self._in_function:
            outputs = map(self.tensor, loop.outputs)
            self.node_defs.append(new_node_def("IdentityN", loop.name, *outputs, T=loop.dtypes))
        return starts


def _shapes(node: Node) -> list[Shape]:
    return [(x.static.content or x.static).shape if x.is_reference else x.static.shape for x in node.outputs]


def _is_grouped_convolution(node: Node) -> bool:
    if node.op_name != "Conv2D" or node.attrs["data_format"] != "NHWC":
        return False
    image, filters = (x.static.shape or () for x in node.inputs)
    return len(image) == len(filters) == 4 and None not in (image[3], filters[2]) and image[3] != filters[2]


def _is_default(attr: Attr, value: Any) -> bool:
    if attr.kind == "float" and isinstance(attr.default, float):
        with np.errstate(over="ignore"):
            return bool(np.float32(value) == np.float32(attr.default))
    return "tensor" not in attr.kind and value == attr.default


def _describe(argument: Any, x: Output) -> None:
    argument.type = x.value_dtype.as_datatype_enum
    if (content := x.static.content) and x.value_dtype is dtypes.resource:
        argument.handle_data.add(dtype=content.dtype.as_datatype_enum, shape=encode_shape(content.shape))
