"""Switch and Merge to If, in a graph with no cycles.

A tensor's condition is the set of predicates, each with a side, under which it has a value. A node with any
is predicated, and a Merge with none ends a conditional. Each branch is a copy of the predicated nodes behind
it, in which the Switch nodes on one predicate pass their data and the Merge nodes lose their dead inputs.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeAlias

from tailrace.core import dtypes
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect, OpRole
from tailrace.graph.nodes import Function, Node, Output, constant, dependencies, in_order, new_node, original
from tailrace.graph.passes.copying import rewire
from tailrace.graph.passes.reachability import components
from tailrace.graph.passes.v1.outlining import Boundary, identity
from tailrace.ops.control.v1_frames import MERGE, SWITCH

Condition: TypeAlias = frozenset[tuple[Output, bool]]
_ALWAYS: Condition = frozenset()


def replace_conditionals(function: Function) -> Function:
    if not any(node.role is OpRole.V1_CONTROL for node in function.nodes):
        return function
    function = _Conditions(function).with_unconditional_ends()
    conditions = _Conditions(function)
    # Successive conditionals may share a node, as after optimisation or where one is the gradient of
    # the other. Then each gets a copy, or, if it must run only once, the first hands it to the second.
    for share_work in (True, False):
        merged = conditions.replace(share_work)
        with suppress(InvalidArgumentError):
            in_order(merged.roots)
            return merged
    return _Conditions(conditions.with_effects_handed_on()).replace(share_work=False)


def _predicate(switch: Node) -> Output:
    return original(switch.inputs[1])


def _ignores_dead_controls(node: Node) -> bool:
    return node.op_name in (*MERGE, "ControlTrigger")


def _has_effect(node: Node) -> bool:
    """Unlike `Node.effect`, this allows for functions that still hold the cycles of TF1 loops."""

    def parts(other: Node) -> list[Node]:
        roots = [root for function in other.functions for root in function.roots]
        return roots if other is node else roots + dependencies(other)

    return any(
        part.is_stub
        or (part.op.effect is not Effect.NONE and part.role not in (OpRole.V1_CONTROL, OpRole.PLACEHOLDER))
        for part in in_order([node], parts, allow_cycles=True)
    )


def _merge(name: str, inputs: list[Output], after: Iterable[Node] = ()) -> Node:
    return new_node(name, "Merge", inputs, after, T=inputs[0].value_dtype, N=len(inputs))


class _Conditions:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.of_node: dict[Node, Condition] = {}
        self.nodes = in_order(function.roots)
        for node in self.nodes:
            if node.op_name in MERGE:
                self.of_node[node] = frozenset.intersection(*map(self.of, node.inputs))
            else:
                controls = (
                    () if _ignores_dead_controls(node) else map(self.of_node.__getitem__, node.control_inputs)
                )
                self.of_node[node] = _ALWAYS.union(*map(self.of, node.inputs), *controls)

    def of(self, x: Output) -> Condition:
        condition = self.of_node[x.node]
        return condition | {(_predicate(x.node), x.slot == 1)} if x.node.op_name in SWITCH else condition

    def with_unconditional_ends(self) -> Function:
        """Put a Merge after each predicated tensor that is fetched, and each node that may be skipped."""

        def optional(node: Node) -> Node:
            if not self.of_node[node]:
                return node
            return _merge(node.name, [constant(node.name, 0, after=[node]), constant(node.name, 0)])

        moved: dict[Output, Output] = {}
        stand_ins: dict[Node, Node | None] = {}
        for node in self.nodes:
            after = list(map(optional, node.control_inputs)) if _ignores_dead_controls(node) else []
            if node.op_name == "ControlTrigger":
                stand_ins[node] = new_node(node.name, "NoOp", (), after)
            elif after:
                stand_ins[node] = merge = _merge(node.name, list(node.inputs), after)
                moved.update(zip(node.outputs, merge.outputs, strict=True))
        old = self.function
        results = [
            Output(_merge(x.node.name, [x, self._dead(x)]), 0) if self.of(x) else x for x in old.results
        ]
        return rewire(
            Function(old.name, old.params, results, list(map(optional, old.targets))), moved, stand_ins
        )

    def with_effects_handed_on(self) -> Function:
        """What follows from an effect leaves its branch by a Merge and enters later ones by a Switch."""
        binding = self._binding(share_work=False)
        stages: dict[Node, int] = {}  # How many conditionals must end first.
        copies: dict[Node, Node] = {}
        handed: dict[Output, Output] = {}
        signals: dict[Node, Node] = {}

        def tensor(x: Output, is_later: bool) -> Output:
            return handed[x] if is_later and x in handed else Output(copies[x.node], x.slot)

        def copy(node: Node, stage: int) -> Node:
            new = node.copy([tensor(x, stages[x.node] < stage) for x in node.inputs])
            new.control_inputs = [
                signals.get(other, copies[other]) if stages[other] < stage else copies[other]
                for other in node.control_inputs
            ]
            return new

        def hand_on(x: Output, condition: Condition) -> Output:
            name, dtype = x.node.name, x.value_dtype
            filler = new_node(name, "FakeParam", (), dtype=dtype, shape=None)
            x = Output(_merge(name, [x, *filler.outputs]), 0)
            for predicate, side in sorted(condition, key=lambda term: (len(self.of(term[0])), term[0].name)):
                x = Output(new_node(name, "Switch", [x, tensor(predicate, True)], T=dtype), int(side))
            return x

        for node in self.nodes:
            stage = stages[node] = max(
                (stages[other] + self._ends_a_conditional(other) for other in dependencies(node)), default=0
            )
            copies[node] = copy(node, stage) if dependencies(node) else node
            if node not in binding:
                continue
            if node.op_name in (*SWITCH, "Identity"):  # Copies keep references and predicates recognisable.
                signals[node] = copy(node, stage + 1)
                handed.update(zip(node.outputs, signals[node].outputs, strict=True))
            else:
                condition = self.of_node[node]
                handed |= {x: hand_on(tensor(x, False), condition) for x in node.outputs}
                done = constant(node.name, 0, after=[copies[node]])
                signals[node] = identity(node.name, hand_on(done, condition)).node
        old = self.function
        results = [tensor(x, False) for x in old.results]
        return Function(old.name, old.params, results, [copies[node] for node in old.targets])

    def _ends_a_conditional(self, node: Node) -> bool:
        return node.op_name in MERGE and not self.of_node[node]

    def _dead(self, x: Output) -> Output:
        return Output(new_node(x.node.name, "_DeadTensor", (), T=x.value_dtype, tensor=x.name), 0)

    def _is_inside(self, node: Node) -> bool:
        return bool(self.of_node[node]) or node.op_name in (*SWITCH, "_DeadTensor")

    def _interior(self, merges: list[Node]) -> list[Node]:
        return in_order(merges, lambda node: filter(self._is_inside, dependencies(node)))

    def replace(self, share_work: bool) -> Function:
        moved: dict[Output, Output] = {}
        groups: defaultdict[tuple[Output, Node], list[Node]] = defaultdict(list)
        leaders = self._leaders(share_work)
        for node in self.nodes:
            if not self._ends_a_conditional(node):
                continue
            if condition := self.of(node.inputs[0]):
                outermost = (p for p, _ in condition if not self.of(p))
                groups[min(outermost, key=lambda p: p.name), leaders.get(node, node)].append(node)
            else:
                moved |= self._first_of(node, list(enumerate(node.inputs)))
        used = {*self.function.results, *(x for node in self.nodes for x in node.inputs)}
        for (predicate, _), merges in groups.items():
            results = [x for merge in merges for x in merge.outputs if x.slot == 0 or x in used]
            moved.update(zip(results, self._conditional(predicate, merges, results).outputs, strict=True))
        stand_ins: dict[Node, Node | None] = {
            old.node: new.node for old, new in moved.items() if old.slot == 0
        }
        for node in self.nodes:
            # A Switch is reached from here only by a control edge, which either side satisfies.
            if node.op_name in SWITCH:
                stand_ins[node] = new_node(node.name, "NoOp", (), dependencies(node))
        return rewire(self.function, moved, stand_ins)

    def _leaders(self, share_work: bool) -> dict[Node, Node]:
        """Merge nodes have the same leader if they share a node that should not be copied for each."""
        binding = self._binding(share_work)
        links = ((node, other) for node in self.nodes for other in dependencies(node) if other in binding)
        return {node: group[0] for group in components(links) for node in group}

    def _binding(self, share_work: bool) -> set[Node]:
        """The predicated nodes that should not be copied."""
        binding: set[Node] = set()
        for node in filter(self.of_node.__getitem__, self.nodes):
            computes = share_work and node.op_name not in ("Const", "Identity", *SWITCH)
            if computes or not binding.isdisjoint(dependencies(node)) or _has_effect(node):
                binding.add(node)
        return binding

    def _first_of(self, merge: Node, live: list[tuple[int, Output]]) -> dict[Output, Output]:
        """A Merge of those inputs that may have a value, and the number of the one that does."""
        value, number = merge.outputs
        if len(live) == 1 or not self.of(live[0][1]):
            k, x = live[0]
            chosen = identity(merge.name, x, merge.control_inputs)
            return {value: chosen, number: constant(merge.name, k, after=[chosen.node])}
        numbers = [constant(merge.name, k, after=[identity(merge.name, x).node]) for k, x in live]
        return {
            value: Output(_merge(merge.name, [x for _, x in live], merge.control_inputs), 0),
            number: Output(_merge(merge.name, numbers), 0),
        }

    def _conditional(self, predicate: Output, merges: list[Node], results: list[Output]) -> Node:
        members = self._interior(merges)
        boundary = Boundary(members, self._is_inside)

        def branch(side: bool) -> Function:
            moved: dict[Output, Output] = {}
            for node in members:
                if node.op_name in SWITCH and _predicate(node) == predicate:
                    after = [*node.control_inputs, identity(node.name, node.inputs[1]).node]
                    moved[Output(node, int(side))] = identity(node.name, node.inputs[0], after)
                elif node.op_name in MERGE:
                    live = [
                        (k, x) for k, x in enumerate(node.inputs) if (predicate, not side) not in self.of(x)
                    ]
                    if not live:
                        moved |= {x: self._dead(x) for x in node.outputs}
                    elif len(live) < len(node.inputs):
                        moved |= self._first_of(node, live)
            stand_ins = {old.node: new.node for old, new in reversed(moved.items())}
            given = [identity(x.node.name, x) for x in results]
            return boundary.function(f"{merges[0].name}/{side}".lower(), [], given, moved, stand_ins)

        return new_node(
            merges[0].name,
            "If",
            [predicate, *boundary.captures],
            boundary.controls,
            Tcond=dtypes.bool_,
            Tin=boundary.types,
            Tout=[x.value_dtype for x in results],
            then_branch=branch(True),
            else_branch=branch(False),
        )
