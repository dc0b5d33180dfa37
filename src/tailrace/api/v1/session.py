"""TF1's `Session`: structures of tensors, operations, variables and names, run on a `GraphSession`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np

from tailrace.api.v1.default_graph import get_default_graph
from tailrace.api.v1.session_values import fed_parts, value_of
from tailrace.core import dtypes, nest, protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.process.with_blocks import WithBlock, block
from tailrace.core.scope import PLAIN, entered
from tailrace.core.tensor import Operand
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation, SymbolicTensor, default_session
from tailrace.runtime.sessions.graph_session import GraphSession
from tailrace.runtime.sessions.partial_run import PartialRun


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str
    memory_limit_bytes: int
    incarnation: int


class _Fetches:
    """What to ask the runtime for, and how to put its answers into the structure that was given."""

    def __init__(self, graph: Graph, fetches: Any) -> None:
        leaves, self._structure = nest.flatten(fetches, expand_composites=False)
        self.tensors: list[str] = []
        self.targets: list[str] = []
        self._graph = graph
        self._takers = list(map(self._add, leaves))

    def _add(self, leaf: Any) -> Callable[[Iterator[Array]], Any]:
        if isinstance(leaf, nest.Composite):
            takers = [_nothing if part is None else self._add(part) for part in nest.flatten(leaf)[0]]
            return lambda results: value_of(leaf, [take(results) for take in takers])
        element = self._graph.as_graph_element(leaf)
        if isinstance(element, Operation):
            self.targets.append(element.name)
            return _nothing
        self.tensors.append(element.name)
        return _next_value

    def pack(self, results: Sequence[Array]) -> Any:
        rest = iter(results)
        return self._structure.fill([take(rest) for take in self._takers])


def _nothing(results: Iterator[Array]) -> None:
    return None


def _next_value(results: Iterator[Array]) -> Any:
    return value if (value := next(results)).ndim else value[()]


class Session(WithBlock["Session"]):
    """Runs parts of a graph, and holds the values of its variables. Inside `with`, both are the defaults."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        """Without a config, soft placement is on."""
        if target:
            raise UnimplementedError(
                f"a session runs in this process, not at {target!r}", fix="leave target out"
            )
        if graph is not None and not isinstance(graph, Graph):
            raise InvalidArgumentError(f"graph must be a Graph, not a {type(graph).__name__}").also(TypeError)
        self.graph = get_default_graph() if graph is None else graph
        config = protos.ConfigProto(allow_soft_placement=True) if config is None else config
        self._session = GraphSession(self.graph, config)
        self._plans: dict[Any, _Fetches] = {}
        self._feedable: dict[Any, SymbolicTensor] = {}

    @property
    def graph_def(self) -> protos.GraphDef:
        return self.graph.as_graph_def()

    def list_devices(self) -> list[DeviceAttributes]:
        devices = self._session.devices
        return [DeviceAttributes(x.name, x.device_type, x.memory_bytes, x.incarnation) for x in devices]

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Any = None,
        run_metadata: Any = None,
    ) -> Any:
        """The values of the fetches, in their structure. An operation is run, and gives None."""
        if options is not None or run_metadata is not None:
            raise UnimplementedError("options and run_metadata are not supported", fix="leave them out")
        self._session.check_open()
        plan, feeds = self._plan(fetches), self._feeds(feed_dict)
        if not plan.tensors and not plan.targets:
            return plan.pack(())
        return plan.pack(self._session.run(plan.tensors, feeds, plan.targets))

    def _plan(self, fetches: Any) -> _Fetches:
        """Those for one element or a list of them are kept, since they are asked for again and again."""
        items = fetches if type(fetches) in (list, tuple) else (fetches,)
        if not all(type(x) is str or getattr(x, "graph", None) is self.graph for x in items):
            return _Fetches(self.graph, fetches)
        key = type(fetches), *[x if type(x) is str else (x.name, type(x)) for x in items]
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= 1024:
                self._plans.clear()
            plan = self._plans[key] = _Fetches(self.graph, fetches)
        return plan

    def _feeds(self, feed_dict: Mapping[Any, Any] | None) -> dict[str, Any]:
        feeds = {}
        for key, value in (feed_dict or {}).items():
            for part, entry in fed_parts(key, value):
                tensor = self._feedable.get(part)
                if tensor is None:
                    tensor = self._feedable[part] = self._tensor_to_feed(part)
                if (name := tensor.name) in feeds:
                    raise InvalidArgumentError(f"{name!r} is fed twice").also(ValueError)
                feeds[name] = _as_fed(entry, tensor)
        return feeds

    def _tensor_to_feed(self, key: Any) -> SymbolicTensor:
        try:
            return self.graph.as_graph_element(key, allow_operation=False)
        except OpError as error:
            raise error.also(TypeError).at("a key of feed_dict") from None

    def make_callable(self, fetches: Any, feed_list: Sequence[Any] | None = None) -> Callable[..., Any]:
        """A function that takes a value for each of `feed_list`."""
        keys = [x if isinstance(x, nest.Composite) else self._tensor_to_feed(x) for x in feed_list or ()]
        self._plan(fetches)
        return lambda *values: self.run(fetches, dict(zip(keys, values, strict=True)))

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> PartialRun:
        """The handle for `partial_run`, which may then feed and fetch each of these once."""
        plan, keys = self._plan(fetches), [x for x in nest.flatten(feeds)[0] if x is not None]
        return self._session.partial_run(
            [self._tensor_to_feed(x).name for x in keys], plan.tensors, plan.targets
        )

    def partial_run(
        self, handle: PartialRun, fetches: Any, feed_dict: Mapping[Any, Any] | None = None
    ) -> Any:
        if not isinstance(handle, PartialRun):
            raise InvalidArgumentError("the handle must come from partial_run_setup").also(TypeError)
        plan = self._plan(fetches)
        return plan.pack(handle.run(plan.tensors, self._feeds(feed_dict), plan.targets))

    def close(self) -> None:
        self._session.close()

    @block
    def as_default(self) -> Iterator[Self]:
        """Inside this block, `tensor.eval()` and `operation.run()` use it."""
        token = default_session.set(self)
        try:
            yield self
        finally:
            default_session.reset(token)

    def _inside(self) -> Iterator[Self]:
        with self.graph.as_default(), self.as_default():
            try:
                yield self
            finally:
                self.close()


class InteractiveSession(Session):
    """It is the default session until it is closed, and a graph that it is given is the default graph."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None) -> None:
        super().__init__(target, graph, config)
        self._defaults = ExitStack()
        self._defaults.enter_context(self.as_default())
        if graph is not None:
            self._defaults.enter_context(graph.as_default())

    def close(self) -> None:
        super().close()
        self._defaults.close()


def _as_fed(value: Any, tensor: SymbolicTensor) -> Any:
    """Numbers are cast to the tensor's dtype, as NumPy casts them."""
    if type(value) is np.ndarray and value.dtype is tensor.dtype.numpy:
        return value
    if isinstance(value, SymbolicTensor):
        raise InvalidArgumentError(f"the value for {tensor.name!r} is a graph's tensor, not data").also(
            TypeError
        )
    if isinstance(value, Operand):
        with entered(PLAIN):
            return np.asarray(value)
    is_inexact = getattr(value, "dtype", None) is not None and getattr(value.dtype, "kind", "") in tuple(
        "fiu"
    )
    if (is_inexact or type(value) is float) and (tensor.dtype.is_integer or tensor.dtype is dtypes.bool_):
        with np.errstate(all="ignore"):
            return np.asarray(value).astype(tensor.dtype.numpy)
    return value
