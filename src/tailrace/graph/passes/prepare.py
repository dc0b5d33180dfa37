"""Cut out what a call needs and flatten it into a function that is ready to run.

In a prepared function, calls are inlined, pass-through ops are gone, dtypes are checked, and TF1
references are read by explicit nodes. Its only control edges keep effects in order, so any order
that respects the edges is correct. The functions of its loops and branches are prepared too.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tailrace.core import dtypes, registry
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, OpError, ResourceExhaustedError, UnimplementedError
from tailrace.core.opdef import Attrs, Effect, OpRole
from tailrace.graph.effects import EffectOrder
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder
from tailrace.graph.passes.copying import rewire
from tailrace.graph.passes.reachability import fully_fed, needed, reachable
from tailrace.graph.passes.rewrites import REWRITES

MAX_NODES = 1_000_000
MAX_NESTING = 50

_STEERING_GRADIENTS = {"IdentityN", "StopGradient", "PreventGradient"}


def prepare(
    name: str,
    feeds: Mapping[Output, DType],
    fetches: Sequence[Output],
    targets: Sequence[Node] = (),
    *,
    for_replay: bool = False,
) -> Function:
    """`for_replay` resolves only TF1's frames and references, and keeps all that matters to a gradient."""
    return _Flattener(_Shared(for_replay)).function(name, feeds, fetches, targets)


def inlined_size(function: Function) -> int:
    """Its nodes once calls are inlined. Raises if that is too many, or if it calls itself."""
    shared = _Shared(for_replay=False)
    shared.check_room(size := shared.inlined_size(function))
    return size


def _has_v1(function: Function) -> bool:
    if _has_v1 not in function.derived:
        nodes = reachable(function.roots, dict.fromkeys(function.params))
        function.derived[_has_v1] = any(
            node.role is OpRole.V1_CONTROL or node.op_name == "RefIdentity" for node in nodes
        )
    return function.derived[_has_v1]


def without_v1(function: Function) -> Function:
    """The function itself, or one that has no TF1 frames or references in it or its functions."""
    if not _has_v1(function):
        return function
    if without_v1 not in function.derived:
        function.derived[without_v1] = _Flattener(_Shared(for_replay=True))._prepare_functions(function)
    return function.derived[without_v1]


class _Shared:
    """What one preparation keeps across the functions that it meets."""

    def __init__(self, for_replay: bool) -> None:
        self.for_replay = for_replay
        self.prepared: dict[Function, Function] = {}
        self.active: list[Function] = []
        self.nodes = 0
        self._sizes: dict[Function, int] = {}

    def enter(self, function: Function) -> None:
        if function in self.active:
            raise UnimplementedError(f"function {function.name!r} calls itself; recursion is not supported")
        if len(self.active) >= MAX_NESTING:
            raise ResourceExhaustedError(f"functions are nested more than {MAX_NESTING} deep")
        self.active.append(function)

    def check_room(self, nodes: int) -> None:
        if self.nodes + nodes > MAX_NODES:
            raise ResourceExhaustedError(f"the graph has more than {MAX_NODES} nodes once calls are inlined")

    def inlined_size(self, function: Function) -> int:
        """Counted before any copying, since a few small functions can multiply without bound."""
        if function not in self._sizes:
            self.enter(function)
            nodes = needed(function.roots, {}, allow_cycles=True)
            calls = (node.attrs["f"] for node in nodes if node.role is OpRole.CALL)
            self._sizes[function] = len(nodes) + sum(map(self.inlined_size, calls))
            self.active.pop()
        return self._sizes[function]


class _Flattener:
    def __init__(self, shared: _Shared) -> None:
        self._shared = shared
        self._references: dict[Output, DType] = {}
        self._effects = EffectOrder()
        self._constants: set[Node] = set()  # Computed from constants alone.
        self._emitted: dict[object, Node] = {}  # by rewrites

    def function(
        self, name: str, feeds: Mapping[Output, DType], fetches: Sequence[Output], targets: Sequence[Node]
    ) -> Function:
        params = {x: placeholder(x.name, dtype) for x, dtype in feeds.items()}
        copies = zip(fetches, self._copy(params, fetches, targets, ""), strict=True)
        results = [copy if x in params else self._read(copy) for x, copy in copies]
        return Function(name, list(params.values()), results, self._effects.last_write)

    def _copy(
        self, given: Mapping[Output, Output], fetches: Sequence[Output], targets: Sequence[Node], scope: str
    ) -> list[Output]:
        names = {node.op_name for node in needed(_roots(given, fetches, targets), given, allow_cycles=True)}
        is_whole_graph = not self._shared.active
        # Only as a list does a TensorArray have a gradient.
        wants_lists = self._shared.for_replay and is_whole_graph and "TensorArrayV3" in names
        if wants_lists or OpRole.V1_CONTROL in map(registry.role_of, names):
            function = _structured(given, fetches, targets, is_whole_graph=is_whole_graph)
            given = dict(zip(function.params, given.values(), strict=True))
            fetches, targets = function.results, function.targets
        copies: dict[Node, Sequence[Output]] = {}

        def copied(x: Output) -> Output:
            if x in given:
                return given[x]
            return Output(copies[x.node][0].node, x.slot) if x.node.is_stub else copies[x.node][x.slot]

        nodes = needed(_roots(given, fetches, targets), given)
        self._shared.check_room(len(nodes))
        self._shared.nodes += len(nodes)
        for node in nodes:
            inputs, attrs = [copied(x) for x in node.inputs], node.attrs
            try:
                copies[node] = self._copy_node(node, inputs, attrs, scope + node.name)
            except OpError as error:
                raise error.at(node.place) from None
        return [copied(x) for x in fetches]

    def _copy_node(self, node: Node, inputs: list[Output], attrs: Attrs, name: str) -> Sequence[Output]:
        if node.is_stub:
            return [Output(self._add(name, node.op_name, inputs, attrs), 0)]
        # In TF1 an Identity shares its variable's memory, so what follows it sees later updates.
        if node.op_name == "Identity" and len(inputs) == 1 and self._references.get(inputs[0]) is attrs["T"]:
            return inputs
        expected = node.op.input_arguments(attrs, len(inputs))
        inputs = [
            x if argument.is_reference or dtype is dtypes.resource else self._read(x)
            for x, (argument, dtype) in zip(inputs, expected, strict=True)
        ]
        if not any(x.node.is_stub for x in inputs):
            node.op.check_inputs(attrs, [x.dtype for x in inputs])
        if not inputs and not node.functions:
            node.op.infer(attrs, [])  # Its attributes are all that there is to check.
        if node.op_name == "RefIdentity":
            self._references[inputs[0]] = attrs["T"]
        forwards = node.role is OpRole.IDENTITY or node.op_name == "PlaceholderWithDefault"
        steers_gradients = node.op_name in _STEERING_GRADIENTS or "_gradient" in attrs
        if forwards and not (self._shared.for_replay and steers_gradients):
            return inputs
        if node.op_name == "NoOp":
            return ()
        rewrite = None if self._shared.for_replay else REWRITES.get(node.op_name)
        if rewrite and (replacement := rewrite(partial(self._emit, name), inputs, attrs, self._constants)):
            return [replacement]
        check_signatures(node)
        if node.role is OpRole.CALL and not self._shared.for_replay:
            return self._inline(attrs["f"], inputs, f"{name}/" if name else "")
        if "node" in node.op.kernel_wants:
            attrs = {"_node": node.origin, **attrs}
        if node.functions:
            attrs = {key: self._prepare_functions(value) for key, value in attrs.items()}
        outputs = self._add(name, node.op_name, inputs, attrs).outputs
        for k, argument in enumerate(node.op.outputs):
            if argument.is_reference:
                if inputs and node.op.inputs[0].is_reference:  # A variable keeps its one handle.
                    outputs[k] = inputs[0]
                self._references[outputs[k]] = argument.dtypes(attrs)[0]
        if node.role is OpRole.WHILE:  # What a loop leaves alone need not wait for it.
            body = attrs["body"]
            return [inputs[k] if body.results[k] == body.params[k] else x for k, x in enumerate(outputs)]
        return outputs

    def _emit(self, name: str, op_name: str, /, *inputs: Output, named: str = "", **attrs: Any) -> Output:
        key = (op_name, inputs, *attrs.items()) if inputs else object()
        if key not in self._emitted:
            self._emitted[key] = self._add(
                named or name, op_name, inputs, registry.lookup(op_name).bind(attrs)
            )
        return Output(self._emitted[key], 0)

    def _inline(self, callee: Function, arguments: Sequence[Output], scope: str) -> list[Output]:
        self._shared.check_room(self._shared.inlined_size(callee))
        self._shared.enter(callee)
        results = self._copy(
            dict(zip(callee.params, arguments, strict=True)), callee.results, callee.targets, scope
        )
        self._shared.active.pop()
        return results

    def _prepare_functions(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._prepare_functions, value))
        shared = self._shared
        if not isinstance(value, Function) or (shared.for_replay and not _has_v1(value)):
            return value
        if value not in shared.prepared:
            shared.enter(value)
            feeds = {param: param.dtype for param in value.params}
            shared.prepared[value] = _Flattener(shared).function(
                value.name, feeds, value.results, value.targets
            )
            shared.active.pop()
        return shared.prepared[value]

    def _read(self, x: Output) -> Output:
        if x not in self._references:
            return x
        return Output(self._add(x.node.name, "ReadVariableOp", [x], {"dtype": self._references[x]}), 0)

    def _add(self, name: str, op_name: str, inputs: Sequence[Output], attrs: Attrs) -> Node:
        node = Node(name, op_name, inputs, attrs)
        self._effects.append(node)
        is_constant = op_name == "Const" or (inputs and all(x.node in self._constants for x in inputs))
        if is_constant and node.effect is Effect.NONE:
            self._constants.add(node)
        return node


def _roots(given: Mapping[Output, Output], fetches: Sequence[Output], targets: Sequence[Node]) -> list[Node]:
    return [*(x.node for x in fetches if x not in given), *targets]


def _structured(
    given: Mapping[Output, Output],
    fetches: Sequence[Output],
    targets: Sequence[Node],
    *,
    is_whole_graph: bool,
) -> Function:
    from tailrace.graph.passes import v1

    params = {x: placeholder(x.node.name, copy.dtype) for x, copy in given.items()}
    function = rewire(
        Function("", list(params.values()), fetches, targets), params, dict.fromkeys(fully_fed(given))
    )
    for node in in_order(function.roots, allow_cycles=True):
        try:
            if not node.is_stub:
                node.op.input_arguments(node.attrs, len(node.inputs))
        except OpError as error:
            raise error.at(node.place) from None
    function = v1.structured(function, is_whole_graph=is_whole_graph)
    for node in function.nodes:
        if node.role is OpRole.V1_CONTROL:
            raise InvalidArgumentError("it is not part of a whole loop or conditional").at(node.place)
    return function


def check_signatures(node: Node) -> None:
    """A node's functions must take and give what the node says that they do."""
    attrs = node.attrs
    if node.role is OpRole.WHILE:
        _check_signature(attrs["body"], attrs["T"], attrs["T"])
        _check_signature(
            attrs["cond"], attrs["T"], [x.dtype for x in attrs["cond"].results[:1]] or [dtypes.bool_]
        )
    elif node.op_name == "For":
        _check_signature(attrs["body"], [dtypes.int32, *attrs["T"]], attrs["T"])
    elif node.role in (OpRole.CALL, OpRole.IF, OpRole.CASE):
        for function in node.functions:
            _check_signature(function, attrs["Tin"], attrs["Tout"])


def _check_signature(function: Function, takes: Sequence[DType], gives: Sequence[DType]) -> None:
    for verb, tensors, expected in (("takes", function.params, takes), ("gives", function.results, gives)):
        if len(tensors) != len(expected) or any(
            not x.node.is_stub and x.dtype is not dtype for x, dtype in zip(tensors, expected, strict=True)
        ):
            wanted = ", ".join(map(str, expected))
            raise InvalidArgumentError(
                f"function {function.name!r} is called as if it {verb} ({wanted}), but does not"
            )
