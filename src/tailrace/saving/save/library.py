"""The functions of a SavedModel that is being written, with what each takes, gives and captures."""

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tailrace.api.functions.arguments import split_arguments
from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.state.variable import Variable
from tailrace.api.values.composite import spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.autodiff.linearized import gradient_static
from tailrace.core import nest, protos, registry
from tailrace.core.errors import OpError, UnimplementedError
from tailrace.core.opdef import OpRole
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.replay import Replay
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import Closure, Trace, trace
from tailrace.graph.names import Names
from tailrace.graph.nodes import Function, Node
from tailrace.graph.proto.exporter import Exporter
from tailrace.graph.proto.importer import ImportedNode
from tailrace.saving import structures
from tailrace.saving.load.functions import LoadedConcreteFunction, with_reordered_params
from tailrace.saving.load.resources import is_table


class CapturedTensor(NamedTuple):
    """A tensor of a saved function, which the gradient of one of its nodes uses."""

    function: str
    name: str


class _Renumbered(Names):
    """A trace's number depends on all that the process has traced, yet one model should give one file."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = itertools.count(1)

    def claim(self, wanted: str) -> str:
        numbered = re.fullmatch(r"(__inference_.*_)[0-9]+", wanted)
        return super().claim(f"{numbered[1]}{next(self._numbers)}" if numbered else wanted)


class SavedLibrary(Exporter):
    def __init__(
        self, objects: protos.SavedObjectGraph, number_of: Callable[[Any], int], with_gradients: bool
    ) -> None:
        """`number_of` takes what a function captures: an object, an eager tensor or a CapturedTensor."""
        super().__init__(self._annotate_node)
        self._taken = _Renumbered()
        self._objects, self._number_of, self._with_gradients = objects, number_of, with_gradients
        self._saved: dict[ConcreteFunction, str] = {}
        self._written: dict[Node, protos.NodeDef] = {}  # of the function that is being defined
        self._custom: list[tuple[str, Function, Node, dict[Node, protos.NodeDef]]] = []
        self._tables: dict[Hashable, int] = {}

    def add_concrete(self, concrete: ConcreteFunction) -> str:
        """Gives its name in the library."""
        if concrete not in self._saved:
            if isinstance(concrete, LoadedConcreteFunction):
                function, saved = concrete.body, concrete.saved
                takes, gives = saved.canonicalized_input_signature, saved.output_signature
                captures = list(map(concrete.loaded.reviver.get, saved.bound_inputs))
            else:
                function, arguments, captures = _as_saved(concrete)
                takes, gives = structures.encode(arguments), structures.encode(concrete.output_specs)
            self._saved[concrete] = self._describe(function, takes, gives, captures)
        return self._saved[concrete]

    def names_of(self, concrete: ConcreteFunction) -> set[str]:
        """What it is written as, whether it is an object's or only other functions call it."""
        called = {name for (x, _), name in self._names.items() if x is concrete.closure.function}
        return called | {self._saved[concrete]} if concrete in self._saved else called

    def _describe(self, function: Function, takes: Any, gives: Any, captures: Sequence[Any]) -> str:
        numbers = list(map(self._number_of, captures))
        described = protos.SavedConcreteFunction(
            bound_inputs=numbers, canonicalized_input_signature=takes, output_signature=gives
        )
        self._objects.concrete_functions[name := self.add_function(function)].CopyFrom(described)
        return name

    def _define(self, function: Function, role: Any) -> None:
        self._written = {}
        super()._define(function, role)
        for node, node_def in self._written.items():
            is_imported = isinstance(node, ImportedNode)
            is_custom = "_gradient_op_type" in node_def.attr if is_imported else "_gradient" in node.attrs
            if is_custom and node.role is not OpRole.CALL and not node.is_stub:
                self._custom.append((self._names[function, role], function, node, self._written))

    def _annotate_node(self, node: Node, node_def: protos.NodeDef) -> None:
        self._written[node] = node_def
        node_def.device = ""
        if is_table(node):  # Two loads of one model name their tables alike.
            owner = node.attrs.get("_context"), node.attrs.get("shared_name") or node.attrs.get("_node", node)
            node_def.attr["shared_name"].s = b"table_%d" % self._tables.setdefault(owner, len(self._tables))
            if node.op_name == "HashTableV2":  # Or TensorFlow's loader gives each node a table of its own.
                node_def.attr["use_node_name_sharing"].b = True

    def _carry_gradient(self, node_def: protos.NodeDef, library: Any) -> None:
        """Loaded gradients are traced again like the others, since what they capture is numbered anew."""

    def add_gradients(self) -> None:
        for serial, (holder, function, node, written) in enumerate(self._custom):  # It grows meanwhile.
            op_type = f"CustomGradient-{serial}"
            written[node].attr["_gradient_op_type"].s = op_type.encode()
            try:
                if self._with_gradients and (closure := _gradient(function, node)):
                    self._registered_gradients[op_type] = self._add_gradient(
                        closure, holder, function, written
                    )
            except OpError as error:
                error.fix = error.fix or "save with options=SaveOptions(experimental_custom_gradients=False)"
                raise error.at(f"the custom gradient of {node.place}").at(
                    f"function {function.name!r}"
                ) from None

    def _add_gradient(
        self, closure: Closure, holder: str, function: Function, written: dict[Node, Any]
    ) -> str:
        arguments = self.definitions[holder].signature.input_arg
        params = dict(
            zip(reversed(function.params), reversed(arguments), strict=False)
        )  # Counters come first.
        captured = function.graph.captures if isinstance(function.graph, Trace) else {}

        def saved_as(x: Any) -> Any:
            if not isinstance(x, SymbolicTensor):
                return x
            output = captured[id(x)][1] if id(x) in captured else x.output
            if output in params:
                return CapturedTensor(holder, f"{params[output].name}:0")
            if (node_def := written.get(output.node)) is None:
                raise UnimplementedError(
                    f"it uses {x.name!r}, which is outside the branch or loop that holds it"
                )
            counters = (
                len(node_def.attr["T"].list.type) - len(output.node.dtypes)
                if registry.role_of(node_def.op) is OpRole.WHILE
                else 0
            )
            return CapturedTensor(holder, f"{node_def.name}:{output.slot + counters}")

        declared = closure.function.params[: len(closure.function.params) - len(closure.captures)]
        dys = [TensorSpec(x.static.shape, x.dtype, f"result_grads_{k}") for k, x in enumerate(declared)]
        gives = closure.pack([TensorSpec(x.static.shape, x.dtype) for x in closure.function.results])
        # TensorFlow's gradient functions take the op first.
        takes = structures.encode(((None, *dys), {}))
        return self._describe(
            closure.function, takes, structures.encode(gives), list(map(saved_as, closure.captures))
        )


def _gradient(function: Function, node: Node) -> Closure | None:
    """None if it was lost in an earlier save. What the function does not compute, the gradient does."""
    graph = function.graph or Graph()
    kept = [*function.params, *(x for other in function.nodes if not other.is_stub for x in other.outputs)]
    backward = Replay({x: graph.symbol(x) for x in kept}, graph).translating(node.attrs["_gradient"])

    def gradient(*dys: Any) -> list[Any]:
        found = backward(
            list(dys), list(map(graph.symbol, node.inputs)), list(map(graph.symbol, node.outputs))
        )
        return [*found, *[None] * (len(node.inputs) - len(found))]

    try:
        return trace("internal_grad_fn", gradient, [gradient_static(x.static) for x in node.outputs])
    except OpError as error:
        if isinstance(error, LookupError):
            return None
        raise


def _as_saved(concrete: ConcreteFunction) -> tuple[Function, Any, list[Any]]:
    """The function with parameters in the order of its arguments; those arguments; its captures."""
    closure, specs = concrete.closure, [TensorSpec(x.shape, x.dtype, x.name) for x in concrete.pattern.specs]
    arguments = split_arguments(concrete.signature, concrete.pattern.fill(specs))
    leaves = [leaf for leaf in nest.flatten(arguments)[0] if isinstance(leaf, TensorSpec | Variable)]
    variables = [leaf for leaf in leaves if isinstance(leaf, Variable)]
    handles = {id(variable.handle): variable.handle for variable in variables}
    if len(handles) < len(variables):
        raise UnimplementedError("it was traced with one variable for two of its arguments")
    captures = [x for x in closure.captures if id(x) not in handles]
    positions = {id(x): k for k, x in enumerate([*specs, *variables])}
    function = with_reordered_params(
        closure.over([*handles.values(), *captures]), [positions[id(leaf)] for leaf in leaves]
    )

    def described(leaf: Any) -> Any:
        if isinstance(leaf, Variable):
            return structures.VariableSpec(TensorSpec(leaf.state.shape, leaf.dtype), leaf.trainable)
        return spec_of(leaf)

    return function, nest.map_leaves(described, arguments, expand_composites=False), captures
