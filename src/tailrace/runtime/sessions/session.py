"""Run any part of a graph, by the names of the tensors to feed and fetch."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tailrace.core import dtypes, registry, shapes
from tailrace.core.convert import to_array
from tailrace.core.dtypes import Array, DType
from tailrace.core.eager_execution import quiet
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError, listing
from tailrace.core.kernel_errors import out_of_memory
from tailrace.core.opdef import OpRole
from tailrace.core.paths.file_policy import with_fed_strings
from tailrace.core.process.locks import ThreadFlag, new_lock
from tailrace.core.scope import PLAIN, current, in_turn
from tailrace.core.shapes import Shape
from tailrace.core.tensor import FreshArrays
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import SUPPLY_THE_OP, Function, Node, Output
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import lacking_after_discovery, reachable
from tailrace.runtime.jit.executable import Executable, GraphContext
from tailrace.runtime.jit.shortcut import Shortcut

if TYPE_CHECKING:
    from tailrace.graph.passes.init_op import InitOp

_MOST_CALLS_KEPT = 256


class UnfedError(InvalidArgumentError):
    def __init__(self, nodes: Sequence[str]) -> None:
        super().__init__(f"no value is given for the placeholder {listing(nodes)}", fix="feed it")
        self.nodes = nodes


class Feed:
    """A tensor that the caller supplies, and what it must be."""

    def __init__(self, label: str, dtype: DType, shape: Shape) -> None:
        self.label, self.dtype, self.shape = label, dtype, shape
        self._numpy = None if dtype is dtypes.string else dtype.numpy
        self._accepted: tuple[int, ...] | None = None

    def accept(self, value: Any) -> Array:
        if type(value) is np.ndarray and value.dtype is self._numpy and value.shape == self._accepted:
            return value
        try:
            array = to_array(value, self.dtype)
            if not shapes.compatible(self.shape, array.shape):
                lacks_batch = self.shape and shapes.compatible(self.shape, (1, *array.shape))
                raise InvalidArgumentError(
                    f"its shape is {shapes.show(array.shape)}, but must be {shapes.show(self.shape)}",
                    fix="add a leading batch axis, as x[None] does" if lacks_batch else None,
                )
        except OpError as error:
            raise error.also(ValueError).at(f"input {self.label!r}") from None
        self._accepted = array.shape
        return array


class Call:
    """One choice of feeds, fetches and targets, ready to run."""

    def __init__(self, feeds: Sequence[Feed], executable: Executable) -> None:
        self.feeds, self.executable = feeds, executable
        self._strings = [k for k, feed in enumerate(feeds) if feed.dtype is dtypes.string]
        self.shortcut: Shortcut | None = None  # for calls like the last, given the values by their labels

    def __call__(self, values: Iterable[Any]) -> list[Array]:
        """The results are the caller's own: they share no memory with inputs, constants or variables."""
        try:
            results = self.shared(values)
            return results if type(results) is FreshArrays else [x.copy() for x in results]
        except MemoryError as error:
            raise out_of_memory(error) from None

    def shared(self, values: Iterable[Any]) -> list[Array]:
        """For a caller that copies the results itself, unless they are FreshArrays."""
        arguments = list(map(Feed.accept, self.feeds, values))
        run = self.executable.run if current() is PLAIN else partial(in_turn, self.executable.run)
        results = with_fed_strings(run, arguments, self._strings) if self._strings else run(*arguments)
        if type(results) is FreshArrays and (split := self.executable.split) and split.whole:
            self.shortcut = split.whole.shortcut([feed.label for feed in self.feeds], arguments)
        return results


class Session:
    """A graph with its variables. Any number of threads may run it, and the graph may grow meanwhile."""

    def __init__(self, graph: Graph, mode: str | None = None) -> None:
        self.graph = graph
        self.context = GraphContext(mode)
        self.unfinished_setup: InitOp | None = None  # if its init op needs ops that tailrace lacks
        self._postponed: list[tuple[Collection[str], Callable[[], object]]] = []
        self._setup_lock, self._resuming = new_lock(), ThreadFlag()
        self._calls: dict[tuple[tuple[str, ...], ...], Call] = {}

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

    def run(
        self, fetches: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        feeds = feeds or {}
        key = tuple(sorted(feeds)), tuple(fetches), tuple(targets)
        call = self._calls.get(key)
        if call is None:
            call = self.prepare(*key)
            if len(self._calls) >= _MOST_CALLS_KEPT:
                self._calls.clear()
            self._calls[key] = call
        if call.shortcut and current() is PLAIN and (results := call.shortcut.run(feeds)) is not None:
            return results
        return call(map(feeds.__getitem__, key[0]))

    def prepare(
        self,
        feeds: Sequence[str],
        fetches: Sequence[str],
        targets: Sequence[str] = (),
        labels: Sequence[str] = (),
        once: bool = False,
    ) -> Call:
        """`labels` name the feeds in messages. What will run only `once` is never compiled."""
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
        function = self.function(types, fetched, roots)
        if unfed := [node.name for node in function.nodes if node.role is OpRole.PLACEHOLDER]:
            raise UnfedError(unfed)
        checks = [
            Feed(label, types[x], self.feed_shape(x)) for label, x in zip(labels or feeds, fed, strict=True)
        ]
        if registry.optimizers:
            from tailrace.runtime.optimizing import optimized

            function = optimized(function, [x.shape for x in checks], [x.node.name for x in fetched])
        return Call(checks, executable_for(function, self.context, "never" if once else None))

    def refuse_lacking(self, roots: Sequence[Node], fed: Mapping[Output, Any]) -> None:
        """Raise if they need a missing op, or something that one should have set up."""
        setup = self.unfinished_setup
        refuse_stubs(
            (setup.lacking_for(reachable(roots, fed)) if setup else []) + lacking_after_discovery(roots, fed)
        )

    def function(
        self, feeds: Mapping[Output, DType], fetches: Sequence[Output], targets: Sequence[Node]
    ) -> Function:
        return prepare("graph", feeds, fetches, targets)

    def feed_shape(self, tensor: Output) -> Shape:
        return declared_shape(tensor)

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


def executable_for(function: Function, context: GraphContext, mode: str | None = None) -> Executable:
    """For a prepared function that is a whole run, rather than part of a loop or branch."""
    if registry.has_plugin_ops and any(node.op.is_plugin for node in reachable(function.roots, {})):
        from tailrace.runtime.jit.steps import SteppedExecutable

        return SteppedExecutable(function, context, mode)
    return Executable(function, context, mode)


def declared_shape(tensor: Output) -> Shape:
    return tensor.node.attrs["shape"] if tensor.node.role is OpRole.PLACEHOLDER else None


def refuse_stubs(nodes: Sequence[Node]) -> None:
    if nodes:
        first = {node.op_name: node.name for node in reversed(nodes)}
        ops = ", ".join(f"{op} (node {name!r})" for op, name in sorted(first.items()))
        raise UnimplementedError(
            f"the model needs ops that tailrace lacks: {ops}{registry.broken_plugins()}",
            fix=f"{SUPPLY_THE_OP}; or feed the tensors that these ops produce",
        )
