"""Cut a function into the regions that are compiled, and an outer function that calls them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tailrace.compiler.lowering.rules import Gain, gain_of, obstacle
from tailrace.core import dtypes, shapes
from tailrace.core.eager_execution import evaluate
from tailrace.core.errors import OpError
from tailrace.core.opdef import Attrs
from tailrace.core.process.collector import pausing_collections
from tailrace.core.static import MAX_FOLDED_SIZE, Static
from tailrace.graph.nodes import Function, Node, Output, in_order
from tailrace.graph.passes.copying import cut_out
from tailrace.graph.passes.driver import Pass, RuleSet, draft
from tailrace.runtime.jit.tier_assignment import TierAssignment, assign_tiers, is_integral, is_source

_FEWEST_NODES = 3  # Fewer are interpreted faster than a native call is made, unless they are heavy.

rewrite = RuleSet()


@dataclass
class Piece:
    function: Function
    fixed: list[int]  # Parameters that hold shape arithmetic, whose values the code may assume.


@dataclass
class Partition:
    outer: Function  # It calls each piece through a node of its own.
    pieces: dict[Node, Piece]
    interpreted: dict[Node, str]  # with the reason


@pausing_collections
def partition(whole: Piece, refused: Mapping[Node, str]) -> Partition:
    """`refused` are nodes that turned out not to compile."""
    function = whole.function
    if not refused and any(map(_reads_only_constants, function.nodes)):
        function = _Folding(rewrite).run(function, function.params)
    return _Splitter(function, assign_tiers(function, whole.fixed, refused)).split()


def _reads_only_constants(node: Node) -> bool:
    return bool(node.inputs) and all(x.node.op_name == "Const" for x in node.inputs)


@rewrite()
def fold_constants(node: Node) -> list[Output] | None:
    """Compute once what the interpreter would on every call, such as weights stored as halves."""
    if not _reads_only_constants(node) or node.effect or node.functions:
        return None
    values = [x.node.attrs["value"] for x in node.inputs]
    given = sum(value.size for value in values)
    # Native code does large work on weights once.
    most = max(given if obstacle(node) else 0, MAX_FOLDED_SIZE)
    if given > most or dtypes.variant in node.dtypes or node.op.is_plugin:
        return None
    with suppress(OpError):  # The interpreter will raise it.
        statics = [Static.of(value, x.dtype) for value, x in zip(values, node.inputs, strict=True)]
        if all((shapes.size(x.shape) or 0) <= most for x in node.op.infer(node.attrs, statics)):
            results = zip(evaluate(node.op, node.attrs, values), node.dtypes, strict=True)
            return [draft("Const", value=value, dtype=dtype) for value, dtype in results]
    return None


class _Folding(Pass):
    def nested(self, node: Node, function: Function) -> Function:
        return function  # It gets its turn if it is ever partitioned itself.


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
        returned = (x for x in self.function.results if x.node in own)
        gives = list(
            dict.fromkeys([*returned, *(x for node in nodes for x in node.outputs if x in self.exported)])
        )
        # With the function's parameters first and in order, a piece that is all of it can stand in for it.
        piece, given, _, _ = cut_out(self.function.name, nodes, gives, is_source, self.function.params)
        attrs = {"f": piece, "Tin": tuple(x.dtype for x in given), "Tout": tuple(x.dtype for x in gives)}
        self._append(piece.name, "PartitionedCall", given, attrs, gives)
        return Piece(piece, [k for k, x in enumerate(given) if x in self.derived and is_integral(x)])


def _is_heavy(node: Node) -> bool:
    return bool(node.functions) or gain_of(node) is Gain.ALWAYS
