"""Cut a function into the regions that are compiled, and an outer function that calls them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tailrace.compiler.lowering.rules import Gain, gain_of, obstacle
from tailrace.core import dtypes, shapes
from tailrace.core.eager_execution import evaluate
from tailrace.core.errors import OpError
from tailrace.core.opdef import Attrs, Effect
from tailrace.core.static import MAX_FOLDED_SIZE, Static
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder
from tailrace.graph.passes.copying import rewire
from tailrace.runtime.jit.tier_assignment import TierAssignment, assign_tiers, is_source, is_whole

_FEWEST_NODES = 3  # Fewer are interpreted faster than a native call is made, unless they are heavy.


@dataclass
class Piece:
    function: Function
    fixed: list[int]  # Parameters that hold shape arithmetic, whose values the code may assume.


@dataclass
class Partition:
    outer: Function  # It calls each piece through a node of its own.
    pieces: dict[Node, Piece]
    interpreted: dict[Node, str]  # with the reason


def partition(whole: Piece, refused: Mapping[Node, str]) -> Partition:
    """`refused` are nodes that turned out not to compile."""
    function = whole.function if refused else _with_constants_folded(whole.function)
    return _Splitter(function, assign_tiers(function, whole.fixed, refused)).split()


def _with_constants_folded(function: Function) -> Function:
    """Compute once what the interpreter would on every call, such as weights stored as halves."""
    moved: dict[Output, Output] = {}
    for node in function.nodes:
        inputs = [moved.get(x, x).node for x in node.inputs]
        if not inputs or any(x.op_name != "Const" for x in inputs) or node.effect or node.functions:
            continue
        values = [x.attrs["value"] for x in inputs]
        given = sum(value.size for value in values)
        most = max(
            given if obstacle(node) else 0, MAX_FOLDED_SIZE
        )  # Native code does large work on weights once.
        if given > most or dtypes.variant in node.dtypes or node.op.is_plugin:
            continue
        with suppress(OpError):  # The interpreter will raise it.
            statics = [Static.of(value, x.dtypes[0]) for value, x in zip(values, inputs, strict=True)]
            if any((shapes.size(x.shape) or 0) > most for x in node.op.infer(node.attrs, statics)):
                continue
            results = evaluate(node.op, node.attrs, values)
            for x, value in zip(node.outputs, results, strict=True):
                moved[x] = Output(Node(node.name, "Const", (), {"value": value, "dtype": x.dtype}), 0)
    return rewire(function, moved, {}) if moved else function


class _Splitter:
    def __init__(self, function: Function, tiers: TierAssignment) -> None:
        self.function, self.floating = function, tiers.floating
        self.derived, self.reasons = tiers.shape_arithmetic, tiers.interpreted
        self.copies: dict[Output, Output] = {}
        self.order: list[Node] = []
        phases = tiers.phases
        self.members: defaultdict[int, list[Node]] = defaultdict(list)
        for node, phase in phases.items():
            self.members[phase].append(node)
        # What another phase, or the caller, reads. Floating results go with the first phase.
        uses = ((x, phases[node]) for node in phases for x in node.inputs if x.node in phases)
        self.exported = {x for x, phase in uses if phases[x.node] != phase}
        if returned := [x.node for x in function.results if x.node in self.floating]:
            self.members[0] += returned

    def split(self) -> Partition:
        pieces = {}
        for phase, own in sorted(self.members.items()):
            nodes = in_order(own, lambda node: (x.node for x in node.inputs if x.node in self.floating))
            is_worthwhile = len(self.members) == 1 or len(nodes) >= _FEWEST_NODES or any(map(_is_heavy, own))
            if phase % 2 == 0 and is_worthwhile:
                piece = self._piece(nodes, set(own))
                pieces[self.order[-1]] = piece
                continue
            for node in nodes:
                self.reasons.setdefault(node, "too little native work lies beside it")
                self._append(node.name, node.op_name, node.inputs, node.attrs, node.outputs)
        function = self.function
        results = [self.copies.get(x, x) for x in function.results]
        return Partition(
            Function(function.name, function.params, results, self.order[-1:]), pieces, self.reasons
        )

    def _append(
        self, name: str, op_name: str, inputs: Sequence[Output], attrs: Attrs, replaces: Sequence[Output]
    ) -> None:
        node = Node(name, op_name, [self.copies.get(x, x) for x in inputs], attrs, self.order[-1:])
        self.order.append(node)
        self.copies.update(zip(replaces, node.outputs, strict=True))

    def _piece(self, nodes: Sequence[Node], own: set[Node]) -> Piece:
        inside = set(nodes)
        read = dict.fromkeys(
            x for node in nodes for x in node.inputs if x.node not in inside and not is_source(x.node)
        )
        # With the function's parameters first and in order, a piece that is all of it can stand in for it.
        given = list(dict.fromkeys([*(x for x in self.function.params if x in read), *read]))
        returned = (x for x in self.function.results if x.node in own)
        gives = list(
            dict.fromkeys([*returned, *(x for node in nodes for x in node.outputs if x in self.exported)])
        )
        params = {x: placeholder(x.name, x.dtype) for x in given}
        copies: dict[Node, Node] = {}

        def copied(x: Output) -> Output:
            return params.get(x) or Output(copies.get(x.node, x.node), x.slot)

        for node in nodes:
            after = [copies[other] for other in node.control_inputs if other in copies]
            copies[node] = Node(node.name, node.op_name, list(map(copied, node.inputs)), node.attrs, after)
        checks = [copies[node] for node in nodes if node.effect is Effect.WRITES]
        piece = Function(self.function.name, list(params.values()), list(map(copied, gives)), checks)
        attrs = {"f": piece, "Tin": tuple(x.dtype for x in given), "Tout": tuple(x.dtype for x in gives)}
        self._append(piece.name, "PartitionedCall", given, attrs, gives)
        return Piece(piece, [k for k, x in enumerate(given) if x in self.derived and is_whole(x)])


def _is_heavy(node: Node) -> bool:
    return bool(node.functions) or gain_of(node) is Gain.ALWAYS
