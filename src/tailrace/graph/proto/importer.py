"""Nodes and functions from a GraphDef.

Importing only records names. A node's attributes and inputs, and a function's body, are decoded
when a call first reaches them, so the training half of a saved graph costs nothing and cannot
fail a load. Saved device names are ignored.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from tailrace.core import dtypes, protos, registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.caches import cached_property
from tailrace.core.errors import (
    InvalidArgumentError,
    NotFoundError,
    OpError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tailrace.core.opdef import LABEL, Attrs, Effect, OpDef
from tailrace.core.resources import KernelContext
from tailrace.formats.tensors import decode_shape, decode_tensor
from tailrace.graph.build.graph import Graph
from tailrace.graph.gradient_overrides import overridden
from tailrace.graph.nodes import Function, Node, Output, placeholder
from tailrace.graph.proto.library import GRAPH_DEF_VERSION, FunctionLibrary

# Up to this GraphDef version, the shape [] on these ops meant "unknown".
_LAST_VERSION_WITHOUT_SCALAR_SHAPES = 21
_OPS_WITH_AMBIGUOUS_SHAPES = ("Placeholder", "Variable")
_MOST_INSTANCES = 1024  # A template that calls itself could go on making new ones.

# Applies the function with this name, as the gradient of a node in the function with that name, to the
# gradients of the node's outputs and to the outputs themselves. Only a SavedModel says what it captures.
SavedGradient = Callable[[str, str, Sequence[Any], Sequence[Any]], Sequence[Any]]


def import_graph_def(
    graph: Graph,
    graph_def: Any,
    context: KernelContext | None = None,
    saved_gradient: SavedGradient | None = None,
) -> Mapping[str, Function]:
    """Add the nodes of a GraphDef, which may refer to nodes that the graph has already. Gives its functions.

    With a context, the nodes use its resources and its file policy, wherever they are later copied to.
    """
    check_version(graph_def)
    library = ImportedLibrary(graph_def, context)
    library.saved_gradient = saved_gradient
    graph.insert([ImportedNode(node_def, library, graph.node, graph.tensor) for node_def in graph_def.node])
    return library.functions


def check_version(graph_def: Any) -> None:
    if (needs := graph_def.versions.min_consumer) > GRAPH_DEF_VERSION:
        raise InvalidArgumentError(
            f"the graph needs a reader of version {needs}, and this is version {GRAPH_DEF_VERSION}",
            fix="upgrade tailrace",
        )


class ImportedLibrary(FunctionLibrary):
    """The functions of a GraphDef, and what else it takes to decode the attributes of its nodes."""

    functions: dict[str, "ImportedFunction"]
    saved_gradient: SavedGradient | None = None

    def __init__(self, graph_def: Any = None, context: KernelContext | None = None) -> None:
        """With no GraphDef, it is empty and of the present version."""
        if graph_def is None:
            graph_def = protos.GraphDef(versions={"producer": GRAPH_DEF_VERSION})
        self.producer, self.context, listed = graph_def.versions.producer, context, graph_def.library
        self.functions = {f.signature.name: ImportedFunction(f, self) for f in listed.function}
        self.gradients = {x.function_name: x.gradient_func for x in listed.gradient}
        self.registered_gradients = {
            x.registered_op_type: x.gradient_func for x in listed.registered_gradients
        }

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """For NodeDefs that are added to the graph, and may call its functions."""
        graph.library.merge(library := cls())
        return library

    def function(self, reference: Any) -> Function:
        if reference.name not in self.functions:
            raise NotFoundError(f"the graph's library has no function named {reference.name!r}")
        return self.functions[reference.name].given(reference.attr)

    def decode(self, attr: Any) -> Any:
        decoders: dict[str, Callable[[Any], Any]] = {
            "type": dtypes.from_enum,
            "shape": decode_shape,
            "tensor": decode_tensor,
            "func": self.function,
        }
        kind = attr.WhichOneof("value")
        if kind == "placeholder":
            raise UnimplementedError(
                f"its attribute is the parameter {attr.placeholder!r}, which has no value"
            )
        if kind is None:
            return ()
        if kind != "list":
            return decoders[kind](getattr(attr, kind)) if kind in decoders else getattr(attr, kind)
        for field, items in attr.list.ListFields():
            return tuple(map(decoders[field.name], items) if field.name in decoders else items)
        return ()


def keeps_models_context(op: OpDef) -> bool:
    """Whether a loaded node uses its model's resources and file policy, whoever calls it.

    A call, a branch or a loop only runs other nodes, and does that in its caller's context.
    """
    return "context" in op.kernel_wants and not (op.takes_functions and op.role)


class ImportedNode(Node):
    is_as_saved = True

    def __init__(
        self,
        node_def: Any,
        library: ImportedLibrary,
        find_node: Callable[[str], Node],
        find_tensor: Callable[[str], Output],
        scope: str = "",
    ) -> None:
        self.name, self._scope = node_def.name, scope
        self.definition, self.library = node_def, library
        self._find_node, self._find_tensor = find_node, find_tensor
        # Older graphs call a function by using its name as the op.
        self.callee = library.functions.get(node_def.op)
        # BatchFunction pools the rows of concurrent calls for throughput; here each call runs alone.
        self._is_batched = node_def.op == "BatchFunction" and not self.callee
        self.op_name = "StatefulPartitionedCall" if self.callee or self._is_batched else node_def.op

    @cached_property
    def is_stub(self) -> bool:
        return _is_lacking(self.op_name, self, ImportedNode._gain_op)

    @property
    def shown_op(self) -> str:
        return self.op_name  # An error in its attributes must not need them.

    def _gain_op(self) -> None:
        for name in ("is_stub", "attrs", "dtypes", "functions", "effect", "_slots"):
            vars(self).pop(name, None)

    @cached_property
    def attrs(self) -> Attrs:  # type: ignore[override]
        try:
            return self._decode_attrs()
        except NotFoundError as error:
            raise InvalidArgumentError(error.cause).at(self.place) from None
        except OpError as error:
            raise error.at(self.place) from None

    @property
    def as_saved(self) -> Any:
        return self.definition if self.is_as_saved else None

    @property
    def output_names(self) -> list[str]:
        if self.is_as_saved and self.callee:
            return [argument.name for argument in self.callee.definition.signature.output_arg]
        return ["out_tensors"] if self.is_as_saved and self._is_batched else super().output_names

    def extend(self, op_name: str, attrs: Attrs, more_inputs: Sequence[Output]) -> None:
        super().extend(op_name, attrs, more_inputs)
        self.is_as_saved = False

    def _decode_attrs(self) -> Attrs:
        if self.callee:
            return self.op.bind(self.callee.given(self.definition.attr).call_attrs())
        saved = self.definition.attr
        if self._is_batched:
            given = {name: self.library.decode(saved[name]) for name in ("f", "Tout") if name in saved}
            types = [*saved["Tin"].list.type, *saved["Tcaptured"].list.type]
            return self.op.bind(given | {"Tin": tuple(map(dtypes.from_enum, types))})
        if self.is_stub:
            return {name: self.library.decode(saved[name]) for name in saved if _names_functions(saved[name])}
        names = (name for name in saved if name[:1] != "_" or (name == LABEL and self.op.is_plugin))
        attrs = self.op.bind({name: self.library.decode(saved[name]) for name in names})
        if self.op_name == "Const" and dtypes.from_enum(saved["value"].tensor.dtype) is not attrs["dtype"]:
            raise InvalidArgumentError(f"its value is not of type {attrs['dtype']}, as its attribute says")
        old = self.library.producer <= _LAST_VERSION_WITHOUT_SCALAR_SHAPES
        if old and self.op_name in _OPS_WITH_AMBIGUOUS_SHAPES and attrs["shape"] == ():
            attrs["shape"] = None
        if attrs.get("shared_name") == "":
            # A resource outlives the call that first runs its node.
            attrs["shared_name"] = (
                self.name if attrs.get("use_node_name_sharing", True) else self._scope + self.name
            )
        if self.library.context and keeps_models_context(self.op):
            attrs["_context"] = self.library.context
        if "_gradient_op_type" in saved and not self.op.takes_functions:
            attrs["_gradient"] = self._custom_gradient
        return attrs

    def _custom_gradient(self, dys: Sequence[Any], inputs: Any, outputs: Sequence[Any]) -> Sequence[Any]:
        op_type = self.definition.attr["_gradient_op_type"].s.decode(errors="replace")
        if (name := self.library.registered_gradients.get(op_type)) and self.library.saved_gradient:
            return self.library.saved_gradient(name, self._scope.removesuffix(":"), dys, outputs)
        try:
            return overridden(op_type, BoundOp(self.op, self.attrs), dys, inputs, outputs)
        except OpError as error:
            raise error.at(self.place) from None

    @cached_property
    def inputs(self) -> Sequence[Output]:  # type: ignore[override]
        return [self._find(self._find_tensor, name) for name in self.definition.input if name[:1] != "^"]

    @cached_property
    def control_inputs(self) -> Sequence[Node]:  # type: ignore[override]
        return [self._find(self._find_node, name[1:]) for name in self.definition.input if name[:1] == "^"]

    def _find(self, find: Callable[[str], Any], name: str) -> Any:
        try:
            return find(name)
        except OpError as error:
            if error.places:
                raise
            raise InvalidArgumentError(f"its input is missing: {error.cause}").at(self.place) from None


def _is_lacking(op_name: str, holder: Any, refresh: Callable[[Any], object]) -> bool:
    """Also the ops that are not listed: those that our own rewrites make trust their inputs."""
    if registry.is_missing(op_name, holder, refresh):
        return True
    op = registry.lookup(op_name)
    return not (op.is_listed or op.is_plugin)


def _names_functions(attr: Any) -> bool:
    return attr.HasField("func") or len(attr.list.func) > 0


class ImportedFunction(Function):
    def __init__(self, function_def: Any, library: ImportedLibrary) -> None:
        self.name = function_def.signature.name
        self.definition, self.library = function_def, library

    def given(self, attrs: Any) -> "ImportedFunction":
        """With these AttrValues in the place of its attribute parameters, if it has any."""
        if not self.definition.signature.attr:
            return self
        from tailrace.graph.proto.templates import instantiated, parameter_values

        values = parameter_values(self.definition, attrs)
        instances = self.derived.setdefault(instantiated, {})
        key = tuple(value.SerializeToString(deterministic=True) for value in values.values())
        if key not in instances:
            if len(instances) >= _MOST_INSTANCES:
                raise ResourceExhaustedError(f"function {self.name!r} has over {_MOST_INSTANCES} instances")
            instances[key] = ImportedFunction(instantiated(self.definition, values), self.library)
        return instances[key]

    def call_attrs(self) -> Attrs:
        signature = self.definition.signature
        return {"f": self, "Tin": self._types(signature.input_arg), "Tout": self._types(signature.output_arg)}

    def _types(self, arguments: Any) -> list[dtypes.DType]:
        if any(not argument.type or argument.number_attr for argument in arguments):
            raise UnimplementedError(f"function {self.name!r} takes or gives a list, which is not supported")
        return [dtypes.from_enum(argument.type) for argument in arguments]

    @cached_property
    def params(self) -> Sequence[Output]:  # type: ignore[override]
        arguments = self.definition.signature.input_arg
        return [
            placeholder(a.name, dtype) for a, dtype in zip(arguments, self._types(arguments), strict=True)
        ]

    @cached_property
    def graph(self) -> Graph:
        body = Graph()
        nodes = [
            ImportedNode(n, self.library, body.node, self._tensor, f"{self.name}:")
            for n in self.definition.node_def
        ]
        body.insert([*(param.node for param in self.params), *nodes])
        return body

    def _tensor(self, name: str) -> Output:
        """In a function a tensor is 'parameter' or 'node:output_name:position'."""
        node_name, _, rest = name.partition(":")
        output_name, _, position = rest.rpartition(":")
        node = self.graph.node(node_name)
        if not output_name:
            return Output(node, 0)
        if position.isdecimal() and len(position) < 10:
            if node.is_stub and _is_lacking(node.op_name, self, ImportedFunction._forget_edges):
                return Output(node, int(position))
            for slot, found in enumerate(node.output_names):
                if found == output_name:
                    return self.graph.tensor(f"{node_name}:{slot + int(position)}")
        raise InvalidArgumentError(f"function {self.name!r} has no tensor {name!r}")

    def _forget_edges(self) -> None:
        """A stub has gained its op, so only now is it known which output each name stands for."""
        for node in self.graph:
            if node.as_saved is not None:
                vars(node).pop("inputs", None)
        for name in ("results", "targets", "nodes", "effect"):
            vars(self).pop(name, None)
        for function in self.library.functions.values():
            vars(function).pop("derived", None)

    @cached_property
    def results(self) -> Sequence[Output]:  # type: ignore[override]
        returned = self.definition.ret
        return [
            self._tensor(returned.get(argument.name, "")) for argument in self.definition.signature.output_arg
        ]

    @cached_property
    def targets(self) -> Sequence[Node]:  # type: ignore[override]
        if listed := sorted(self.definition.control_ret.values()):
            return [self.graph.node(name) for name in listed]
        # Functions from before control outputs existed run every op that has an effect.
        return [n for n in self.graph if (op := registry.find(n.op_name)) and op.effect is Effect.WRITES]
