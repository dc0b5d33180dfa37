"""Cut out what a call needs and flatten it into a function that is ready to run.

In a prepared function, calls are inlined, pass-through ops are gone, dtypes are checked, and TF1
references are read by explicit nodes. Its only control edges keep effects in order, so any order
that respects the edges is correct. The functions of its loops and branches are prepared too.
"""

from collections.abc import Mapping, Sequence

from tailrace.core import dtypes, registry
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Function, Node, Output, placeholder
from tailrace.graph.passes.driver import Pass
from tailrace.graph.passes.reachability import needed, reachable
from tailrace.graph.passes.rewrites import rewrite, rewrite_for_replay

MAX_NODES = 1_000_000
MAX_NESTING = 64  # Keras's `associative_scan` nests 51 branches.


def prepare(
    name: str,
    feeds: Mapping[Output, DType],
    fetches: Sequence[Output],
    targets: Sequence[Node] = (),
    *,
    for_replay: bool = False,
) -> Function:
    """`for_replay` resolves only TF1's frames and references, and keeps all that matters to a gradient."""
    params = [placeholder(x.name, dtype) for x, dtype in feeds.items()]
    return _Preparation(for_replay).run(Function(name, list(feeds), fetches, targets), params)


def check_inlinable(function: Function) -> None:
    """Raises if it has too many nodes once calls are inlined, or if it calls itself."""
    limits = _Limits()
    limits.check_room(limits.inlined_size(function))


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
        function.derived[without_v1] = _Preparation(for_replay=True).prepared(function)
    return function.derived[without_v1]


class _Limits:
    """A small file must not make a preparation endless."""

    def __init__(self) -> None:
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


class _Preparation(Pass):
    def __init__(self, for_replay: bool) -> None:
        super().__init__(rewrite_for_replay if for_replay else rewrite)
        self._for_replay, self._limits = for_replay, _Limits()
        self._prepared: dict[Function, Function] = {}
        self._references: dict[Output, DType] = {}  # TF1's, with the dtypes of their values

    def run(self, function: Function, arguments: Sequence[Output]) -> Function:
        prepared, fed = super().run(function, arguments), set(function.params)
        pairs = zip(function.results, prepared.results, strict=True)
        prepared.results = [copy if x in fed else self._read(copy) for x, copy in pairs]
        return prepared

    def walk(self, function: Function, arguments: Sequence[Output], scope: str) -> list[Output]:
        """The parameters of a whole graph are any tensors that are fed."""
        given = dict(zip(function.params, arguments, strict=True))
        roots = [*(x.node for x in function.results if x not in given), *function.targets]
        try:
            nodes = needed(roots, given)
        except InvalidArgumentError:  # The cycles of TF1's loops are no error.
            if not self._needs_structuring(nodes := needed(roots, given, allow_cycles=True)):
                raise
        if self._needs_structuring(nodes):
            from tailrace.graph.passes.v1 import structured

            function = structured(function, arguments, is_whole_graph=not self._limits.active)
            given = dict(zip(function.params, arguments, strict=True))
            nodes = needed([*(x.node for x in function.results), *function.targets], given)
        self._limits.check_room(len(nodes))
        self._limits.nodes += len(nodes)
        return self.copy(nodes, given, function.results, scope)

    def _needs_structuring(self, nodes: Sequence[Node]) -> bool:
        names = {node.op_name for node in nodes}
        # Only as a list does a TensorArray have a gradient.
        wants_lists = self._for_replay and not self._limits.active and "TensorArrayV3" in names
        return wants_lists or OpRole.V1_CONTROL in map(registry.role_of, names)

    def inline(self, function: Function, arguments: Sequence[Output], scope: str) -> list[Output]:
        self._limits.check_room(self._limits.inlined_size(function))
        self._limits.enter(function)
        results = self.walk(function, arguments, scope)
        self._limits.active.pop()
        return results

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        op, attrs, inputs = original.op, node.attrs, node.inputs
        node.device = ""  # A prepared function runs on one device.
        # In TF1 an Identity shares its variable's memory, so what follows it sees later updates.
        if node.op_name == "Identity" and len(inputs) == 1 and self._references.get(inputs[0]) is attrs["T"]:
            return inputs
        expected = op.input_arguments(attrs, len(inputs))
        if self._references:
            node.inputs = inputs = [
                x if argument.is_reference or dtype is dtypes.resource else self._read(x)
                for x, (argument, dtype) in zip(inputs, expected, strict=True)
            ]
        if not any(x.node.is_stub for x in inputs):
            op.check_inputs(attrs, [x.dtype for x in inputs])
        if op.takes_functions:
            check_signatures(node)
        elif not inputs:
            op.infer(attrs, [])  # Its attributes are all that there is to check.
        if node.op_name == "RefIdentity":
            self._references[inputs[0]] = attrs["T"]
        return self.rewritten(node)

    def nested(self, node: Node, function: Function) -> Function:
        return function if self._for_replay and not _has_v1(function) else self.prepared(function)

    def prepared(self, function: Function) -> Function:
        if function not in self._prepared:
            self._limits.enter(function)
            self._prepared[function] = self.run(
                function, [placeholder(x.name, x.dtype) for x in function.params]
            )
            self._limits.active.pop()
        return self._prepared[function]

    def add(self, node: Node) -> list[Output]:
        op, inputs, outputs = node.op, node.inputs, super().add(node)
        for k, argument in enumerate(op.outputs):
            if argument.is_reference:
                if inputs and op.inputs[0].is_reference:  # A variable keeps its one handle.
                    outputs[k] = inputs[0]
                self._references[outputs[k]] = argument.dtypes(node.attrs)[0]
        if op.role is OpRole.WHILE:  # What a loop leaves alone need not wait for it.
            body = node.attrs["body"]
            return [inputs[k] if body.results[k] == body.params[k] else x for k, x in enumerate(outputs)]
        return outputs

    def _read(self, x: Output) -> Output:
        if x not in self._references:
            return x
        return self.add(Node(x.node.name, "ReadVariableOp", [x], {"dtype": self._references[x]}))[0]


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
