"""One run of a graph in several steps, between which the caller sees results and supplies more feeds."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, listing
from tailrace.core.opdef import Effect
from tailrace.core.process.locks import new_lock
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder
from tailrace.graph.passes.copying import rewire
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import needed, under_v1_control
from tailrace.runtime.jit.executable import ArgumentSpec, CallingConvention, Executable
from tailrace.runtime.jit.tiered_function import GraphContext
from tailrace.runtime.jit.tiering import POLICIES

_Item = TypeVar("_Item", Output, Node)


class _Owner(Protocol):
    """The session whose run it is."""

    graph: Graph
    context: GraphContext
    convention: CallingConvention

    def check_open(self) -> None: ...


class PartialRun:
    """Nothing with an effect runs twice. It is finished once all is fed and fetched."""

    def __init__(
        self, session: _Owner, feeds: Sequence[ArgumentSpec], fetches: Sequence[str], targets: Sequence[str]
    ) -> None:
        self._session, graph = session, session.graph
        self._unfed = {graph.tensor(spec.label): spec for spec in feeds}
        self._fed_types = {x: spec.dtype for x, spec in self._unfed.items()}
        self._unfetched = dict.fromkeys(map(graph.tensor, fetches))
        self._targets = dict.fromkeys(map(graph.node, targets))
        self._values: dict[Output, Array] = {}
        self._done: set[Node] = set()
        roots = [*(x.node for x in self._unfetched if x not in self._unfed), *self._targets]
        nodes = needed(roots, self._unfed, allow_cycles=True)
        self._wanted = {*self._unfetched, *(x for node in nodes for x in node.inputs)}
        self._unkept = under_v1_control(nodes)
        self._lock = new_lock()
        self.is_finished = False

    def run(
        self, fetches: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        """Targets that no step has named run in the last. A step that is refused changes nothing."""
        graph, feeds = self._session.graph, feeds or {}
        with self._lock:
            self._session.check_open()
            if self.is_finished:
                raise InvalidArgumentError("the partial run is finished", fix="set up another")
            fed = _pending([*map(graph.tensor, feeds)], self._unfed, "fed")
            fetched = _pending([*map(graph.tensor, fetches)], self._unfetched, "fetched")
            roots = _pending([*map(graph.node, targets)], self._targets, "run")
            pairs = zip(fed, feeds.values(), strict=True)
            convention = self._session.convention
            values = self._values | {x: self._unfed[x].accept(value, convention).copy() for x, value in pairs}
            is_last = len(fed) == len(self._unfed) and len(fetched) == len(self._unfetched)
            roots = list(self._targets) if is_last else roots
            results = self._step(values, fetched, roots)
            self._unfed = {x: feed for x, feed in self._unfed.items() if x not in values}
            for x in fetched:
                del self._unfetched[x]
            for node in roots:
                del self._targets[node]
            self.is_finished, self._values = is_last, {} if is_last else values
            return results

    def _step(self, values: dict[Output, Array], fetched: list[Output], targets: list[Node]) -> list[Array]:
        """Adds to `values` what later steps will need."""
        params = {x: placeholder(x.name, self._fed_types.get(x) or x.value_dtype) for x in values}
        skipped = self._done | {
            x.node for x in values if x.node.is_stub or set(x.node.outputs) <= set(values)
        }
        targets = [node for node in targets if node not in skipped]
        roots = [*(x.node for x in fetched if x not in values), *targets]
        nodes = self._still_needed(values, skipped, roots)
        kept = [x for node in nodes if self._is_kept(node) for x in node.outputs if x in self._wanted]
        kept = [x for x in kept if x not in values]
        step = rewire(Function("", [], [*fetched, *kept], targets), params, dict.fromkeys(skipped))
        function = prepare("graph", {x: x.dtype for x in params.values()}, step.results, step.targets)
        specs = [ArgumentSpec(x.name, param.dtype) for x, param in params.items()]
        self.is_finished = True  # After a failure, nobody knows what has run.
        executable = Executable(function, self._session.context, specs, policy=POLICIES["never"])
        results = executable.call(values.values())
        values.update(zip(kept, results[len(fetched) :], strict=True))
        self._done.update(node for node in nodes if self._is_kept(node) or node.effect is Effect.WRITES)
        return results[: len(fetched)]

    def _still_needed(
        self, values: Mapping[Output, Array], skipped: set[Node], roots: list[Node]
    ) -> list[Node]:
        def needs(node: Node) -> list[Node]:
            sources = [x.node for x in node.inputs if x not in values]
            return [*(x for x in node.control_inputs if x not in skipped), *sources]

        nodes = in_order(roots, needs, allow_cycles=True)
        reached = set(nodes)
        if missing := [x.name for x in self._unfed if x.node in reached and x not in values]:
            raise InvalidArgumentError(f"it is too early: {listing(missing)} must be fed first")
        if again := [node for node in nodes if node in self._done]:
            raise UnimplementedError(
                "it has run in an earlier step, but its results could not be kept",
                fix="in one step, fetch all that depends on effects in TF1 control flow or on references",
            ).at(again[0].place)
        return nodes

    def _is_kept(self, node: Node) -> bool:
        """Handles are the same whenever they are asked for, and a reference must stay one."""
        if node in self._unkept or (not node.inputs and dtypes.resource in node.dtypes):
            return False
        return not any(x.is_reference for x in node.outputs)


def _pending(given: list[_Item], pending: Collection[_Item], verb: str) -> list[_Item]:
    seen: set[_Item] = set()
    for item in given:
        if item not in pending or item in seen:
            raise InvalidArgumentError(
                f"{item.name!r} was not declared to be {verb}, or has been {verb} already"
            )
        seen.add(item)
    return given
