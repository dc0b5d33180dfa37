"""Run any part of a graph, by the names of the tensors to feed and fetch."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tailrace.core import dtypes, registry
from tailrace.core.caches import BoundedCache
from tailrace.core.dtypes import Array, DType
from tailrace.core.eager_execution import quiet
from tailrace.core.errors import CancelledError, InvalidArgumentError, listing
from tailrace.core.opdef import Effect, OpRole, reordered
from tailrace.core.process.collector import pausing_collections
from tailrace.core.process.locks import ThreadFlag, new_lock
from tailrace.core.shapes import Shape
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Function, Node, Output, refuse_stubs
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import lacking_after_discovery, needed, reachable, under_v1_control
from tailrace.runtime.jit.executable import (
    ARRAYS,
    ArgumentSpec,
    Executable,
    declared_shape,
    with_graph_optimizers,
)
from tailrace.runtime.jit.tiered_function import GraphContext
from tailrace.runtime.jit.tiering import TieringPolicy

if TYPE_CHECKING:
    from tailrace.graph.passes.init_op import InitOp
    from tailrace.runtime.devices.device import Device
    from tailrace.runtime.sessions.partial_run import PartialRun
    from tailrace.runtime.sessions.placement import SessionPlacer

_MOST_CALLS_KEPT = 512

Call = Callable[[Collection[Any]], list[Array]]  # takes a value for each feed


class UnfedError(InvalidArgumentError):
    def __init__(self, nodes: Sequence[str]) -> None:
        super().__init__(f"no value is given for the placeholder {listing(nodes)}", fix="feed it")
        self.nodes = nodes


class Session:
    """A graph with its variables. Any number of threads may run it, and the graph may grow meanwhile."""

    def __init__(
        self, graph: Graph, config: Any = None, *, check_shapes: bool = True, is_loaded: bool = False
    ) -> None:
        """`config` is a ConfigProto or its bytes. Without `check_shapes`, a feed may have any shape.

        A graph that `is_loaded` runs as it was saved: devices are ignored, and only edges order its effects.
        """
        self.graph, self.context, self.convention = graph, GraphContext(), ARRAYS
        self.is_closed = False
        self.unfinished_setup: InitOp | None = None  # if its init op needs ops that tailrace lacks
        self._config, self._check_shapes, self._is_loaded = config, check_shapes, is_loaded
        self._postponed: list[tuple[Collection[str], Callable[[], object]]] = []
        self._setup_lock, self._resuming = new_lock(), ThreadFlag()
        self._calls = BoundedCache[Hashable, Call](_MOST_CALLS_KEPT)
        if not is_loaded:
            _ = self._placer  # A bad config is refused now.

    @cached_property
    def _placer(self) -> "SessionPlacer":
        from tailrace.runtime.sessions.placement import SessionPlacer

        return SessionPlacer(self._config)

    @property
    def config(self) -> Any:
        return self._placer.config

    @property
    def devices(self) -> list["Device"]:
        return self._placer.devices

    def run(
        self, fetches: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        feeds = feeds or {}
        call = self._calls.get((*feeds, None, *fetches, None, *targets))
        if call is None or self.is_closed:
            call = self.call_for([*feeds], fetches, targets)
        return call(feeds.values())

    def call_for(self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]) -> Call:
        """All orders of the same feeds share one executable."""
        self.check_open()
        if call := self._calls.get(key := (*feeds, None, *fetches, None, *targets)):
            return call
        order = sorted(range(len(feeds)), key=feeds.__getitem__)
        if (in_order := [feeds[k] for k in order]) == list(feeds):
            return self._calls.put(key, self.prepare(feeds, fetches, targets).call)
        return self._calls.put(key, reordered(self.call_for(in_order, fetches, targets), order, len(order)))

    def partial_run(
        self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str] = ()
    ) -> "PartialRun":
        """Declare a run whose feeds and fetches then come in steps."""
        from tailrace.runtime.sessions.partial_run import PartialRun

        whole = self.prepare(feeds, fetches, targets)  # Whatever is wrong with it shows now.
        return PartialRun(self, whole.specs, fetches, targets)

    def close(self) -> None:
        """Free its variables and code. Runs that have begun go on to their end."""
        self.is_closed, self.context = True, GraphContext()
        self._calls = BoundedCache(_MOST_CALLS_KEPT)

    def check_open(self) -> None:
        if self.is_closed:
            raise CancelledError("the session is closed").also(RuntimeError)

    @pausing_collections
    def prepare(
        self,
        feeds: Sequence[str],
        fetches: Sequence[str],
        targets: Sequence[str] = (),
        labels: Sequence[str] = (),
        policy: TieringPolicy | None = None,
    ) -> Executable:
        """`labels` name the feeds in messages."""
        self.check_open()
        if not fetches and not targets:
            raise InvalidArgumentError(
                "there is nothing to run", fix="name a tensor to fetch or a node to run"
            )
        self.resume_setup()
        fed, fetched = ([self.graph.tensor(name) for name in names] for names in (feeds, fetches))
        roots = [self.graph.node(name) for name in targets]
        if repeated := [x.name for x, count in Counter(fed).items() if count > 1]:
            raise InvalidArgumentError(f"{listing(repeated)} is fed twice")
        given = dict.fromkeys(fed)
        ends = [*(x.node for x in fetched if x not in given), *roots]
        self.refuse_lacking(ends, given)
        for name in (*feeds, *fetches):  # A stub's outputs could not be counted.
            self.graph.tensor(name)
        types = {x: self.feed_type(x) for x in fed}
        first = [] if self._is_loaded else self._place_and_order(needed(ends, types, allow_cycles=True))
        function = prepare("graph", types, [*first, *fetched], roots)
        if first:
            function = Function(function.name, function.params, function.results[1:], function.targets)
        if unfed := [node.name for node in function.nodes if node.role is OpRole.PLACEHOLDER]:
            raise UnfedError(unfed)
        named = zip(labels or feeds, fed, strict=True)
        specs = [ArgumentSpec(label, types[x], self._feed_shape(x)) for label, x in named]
        function = with_graph_optimizers(function, [x.shape for x in specs], [x.node.name for x in fetched])
        return Executable(function, self.context, specs, self.convention, policy)

    def _place_and_order(self, nodes: Sequence[Node]) -> list[Output]:
        """Perhaps a tensor to fetch first, so that a read that was built before an update runs before it."""
        self._placer.check(self.graph, nodes)
        if all(node.effect is not Effect.WRITES for node in nodes):
            return []
        free = set(nodes) - under_v1_control(nodes)
        in_program_order = [node for node in list(self.graph.nodes.values()) if node in free]
        return Node(
            "", "Const", (), {"value": np.array(False), "dtype": dtypes.bool_}, in_program_order
        ).outputs

    def _feed_shape(self, tensor: Output) -> Shape:
        if self._is_loaded:
            return declared_shape(tensor)
        return self.graph.symbol(tensor).dims if self._check_shapes and not tensor.node.is_stub else None

    def feed_type(self, tensor: Output) -> DType:
        """An op that tailrace lacks can still be fed, since its consumers say what type they expect."""
        if not tensor.node.is_stub:
            return tensor.value_dtype
        for consumer in self.graph:
            if not consumer.is_stub and tensor in consumer.inputs:
                return consumer.op.input_arguments(consumer.attrs, len(consumer.inputs))[
                    consumer.inputs.index(tensor)
                ][1]
        raise InvalidArgumentError(
            f"the type of {tensor.name!r} is unknown, since nothing that can run reads it"
        )

    def refuse_lacking(self, roots: Sequence[Node], fed: Mapping[Output, Any]) -> None:
        """Raise if they need a missing op, or something that one should have set up."""
        setup = self.unfinished_setup
        refuse_stubs(
            (setup.lacking_for(reachable(roots, fed)) if setup else []) + lacking_after_discovery(roots, fed)
        )

    def postpone(self, op_names: Collection[str], set_up: Callable[[], object]) -> None:
        """Do this before the first call after one of these ops has been registered."""
        self._postponed.append((op_names, set_up))

    def resume_setup(self) -> None:
        """What fails stays to be done, so no call sees a model that is half set up."""
        if not self._postponed:
            return
        registry.discover()
        with self._setup_lock:
            if self._resuming.is_set:
                return
            self._resuming.is_set = True
            try:
                for entry in [x for x in self._postponed if any(map(registry.find, x[0]))]:
                    quiet().run(entry[1])
                    self._postponed.remove(entry)
            finally:
                self._resuming.is_set = False
