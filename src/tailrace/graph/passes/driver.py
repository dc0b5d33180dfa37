"""The driver of graph passes. It copies a function node by node, and rules say what replaces a node.

    rewrite = RuleSet()

    @rewrite("Square")
    def square_as_product(node: Node) -> Output | None:
        return draft("Mul", node.inputs[0], node.inputs[0], T=node.attrs["T"])

    function = Pass(rewrite).run(function, function.params)

A rule sees a node whose inputs are rewritten already. It changes nothing, and gives a tensor for each of
the node's outputs, or a function to inline, or None to leave the node. The new nodes get the name and
device of the one that they replace, and go through the rules in turn.

The copy has only the nodes that its results and effects need. Its control edges keep effects in the order
that the original's gave them, and there are no others. The original must have no cycles.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tailrace.core import registry
from tailrace.core.errors import InternalError, listing
from tailrace.core.opdef import Effect, OpRole
from tailrace.graph.effects import EffectOrder
from tailrace.graph.nodes import Function, Node, Output, in_order, interpret


class Inlined(NamedTuple):
    function: Function
    arguments: Sequence[Output]


Replacement: TypeAlias = Output | Sequence[Output] | Inlined
Rewrite: TypeAlias = Callable[[Node], Replacement | None]
_Rewrite = TypeVar("_Rewrite", bound=Rewrite)


class RuleSet:
    """Rewrites by op. They are tried in the order in which they were added."""

    def __init__(self) -> None:
        self._rules: list[tuple[Sequence[str | OpRole], Rewrite]] = []
        self._by_op: dict[str, list[Rewrite]] = {}

    def __call__(self, *ops: str | OpRole) -> Callable[[_Rewrite], _Rewrite]:
        """A decorator that adds a rule for the ops with these names or roles. Given none, it is for all."""

        def add(rule: _Rewrite) -> _Rewrite:
            self._rules.append((ops, rule))
            self._by_op.clear()
            return rule

        return add

    def matching(self, node: Node) -> list[Rewrite]:
        if (found := self._by_op.get(name := node.op_name)) is None:
            found = [rule for ops, rule in self._rules if not ops or name in ops or node.role in ops]
            self._by_op[name] = found
        return found


class _Draft(Node):
    """A node that a rule proposes."""


def draft(op_name: str, /, *inputs: Output, named: str = "", **attrs: Any) -> Output:
    """The first output of a new node, for a rule to return or to build on."""
    hints = {name: value for name, value in attrs.items() if name.startswith("_")}
    return Output(_Draft(named, op_name, inputs, registry.lookup(op_name).bind(attrs) | hints), 0)


class _Copies(dict[Output, Output]):
    """It also has each output of a stub, though nobody knows how many those are."""

    stubs: dict[Node, Node]

    def __missing__(self, x: Output) -> Output:
        return Output(self.stubs[x.node], x.slot)


class Pass:
    """A pass that needs more than rules overrides `visit`, `nested` or `add`, which a node meets in turn."""

    def __init__(self, rules: RuleSet | None = None) -> None:
        self._rules = rules or RuleSet()
        self._effects = EffectOrder()
        self._drafted: dict[Hashable, Sequence[Output]] = {}

    def run(self, function: Function, arguments: Sequence[Output]) -> Function:
        """A copy whose parameters are `arguments`."""
        self._effects = EffectOrder()
        results = self.walk(function, arguments, "")
        return Function(function.name, arguments, results, self._effects.last_write)

    def walk(self, function: Function, arguments: Sequence[Output], scope: str) -> list[Output]:
        """Copy the function's nodes, with `scope` before their names. Gives its results."""
        given = dict(zip(function.params, arguments, strict=True))
        return self.copy(function.nodes, given, function.results, scope)

    def inline(self, function: Function, arguments: Sequence[Output], scope: str) -> list[Output]:
        return self.walk(function, arguments, scope)

    def copy(
        self, nodes: Iterable[Node], given: Mapping[Output, Output], results: Sequence[Output], scope: str
    ) -> list[Output]:
        copies = _Copies(given)
        copies.stubs = {}

        def step(node: Node, inputs: list[Output]) -> Sequence[Output]:
            copy = node.copy(inputs)
            copy.name, copy.device = scope + node.name, node.device
            if not node.is_stub:
                return self.visit(node, copy)
            copies.stubs[node] = copy
            self._effects.append(copy)
            return ()

        interpret(nodes, copies, step)
        return [copies[x] for x in results]

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        """What stands for the original's outputs. `node` is its copy, which may still be changed."""
        return self.rewritten(node)

    def rewritten(self, node: Node) -> Sequence[Output]:
        for rule in self._rules.matching(node):
            if isinstance(replacement := rule(node), Inlined):
                return self.inline(*replacement, f"{node.name}/" if node.name else "")
            if replacement is not None:
                return self._adopt([replacement] if isinstance(replacement, Output) else replacement, node)
        if node.op.takes_functions:
            effects = self._effects
            copies = {function: self.nested(node, function) for function in node.functions}
            self._effects = effects
            node.replace_functions(copies)
        return self.add(node)

    def nested(self, node: Node, function: Function) -> Function:
        """What the node calls in the place of this function of its own."""
        return self.run(function, function.params)

    def add(self, node: Node) -> list[Output]:
        """Put in the copy a node that no rule has replaced."""
        self._effects.append(node)
        if node.inputs:
            node.is_constant = node.effect is Effect.NONE and all(x.node.is_constant for x in node.inputs)
        else:
            node.is_constant = node.op_name == "Const"
        return node.outputs

    def _adopt(self, outputs: Sequence[Output], replaced: Node) -> Sequence[Output]:
        """Add the drafts behind these tensors. Equal ones are added once, even for different nodes."""
        if not (drafts := _drafts_among(outputs)):
            return outputs
        added: dict[Node, Sequence[Output]] = {}

        def adopted(x: Output) -> Output:
            return added[x.node][x.slot] if x.node in added else x

        for proposed in in_order(drafts, lambda node: _drafts_among(node.inputs)):
            node = proposed.copy(inputs := tuple(map(adopted, proposed.inputs)))
            node.name, node.device = node.name or replaced.name, replaced.device
            key = (
                (node.op_name, node.device, inputs, *node.attrs.items())
                if inputs and not node.effect
                else node
            )
            if key not in self._drafted:
                self._drafted[key] = self.rewritten(node)
            added[proposed] = self._drafted[key]
        if (types := tuple(x.value_dtype for x in outputs)) != tuple(x.value_dtype for x in replaced.outputs):
            raise InternalError(f"a rewrite has changed its results to {listing(types)}").at(replaced.place)
        return list(map(adopted, outputs))


def _drafts_among(tensors: Sequence[Output]) -> list[Node]:
    return [x.node for x in tensors if type(x.node) is _Draft]
