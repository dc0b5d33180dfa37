"""TF1's `Session`: structures of tensors, operations, variables and names, run on the runtime's session."""

import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np

from tailrace.api.v1.default_graph import get_default_graph
from tailrace.api.v1.session_values import fed_parts, value_of
from tailrace.core import dtypes, nest, protos
from tailrace.core.caches import BoundedCache
from tailrace.core.convert import to_array
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError, invalid
from tailrace.core.process.with_blocks import WithBlock, block
from tailrace.core.scope import PLAIN, entered
from tailrace.core.tensor import Operand
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation, SymbolicTensor, default_session
from tailrace.runtime.jit.executable import CallingConvention
from tailrace.runtime.sessions import session as runtime
from tailrace.runtime.sessions.partial_run import PartialRun

_MOST_PLANS_KEPT = 1024

# What takes the values of feed_dict, and what puts the results into the structure of the fetches.
_Plan = tuple[runtime.Call, Callable[[Sequence[Array]], Any]]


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
        self.pack = (
            _only_value if self._structure is nest.LEAF and self._takers == [_next_value] else self._fill
        )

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

    def _fill(self, results: Sequence[Array]) -> Any:
        rest = iter(results)
        return self._structure.fill([take(rest) for take in self._takers])


def _nothing(results: Iterator[Array]) -> None:
    return None


def _next_value(results: Iterator[Array]) -> Any:
    return value if (value := next(results)).ndim else value[()]


def _only_value(results: Sequence[Array]) -> Any:
    return value if (value := results[0]).ndim else value[()]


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
        self._session = runtime.Session(self.graph, config)
        self._session.convention = CallingConvention(_as_fed)
        self._plans = BoundedCache[Hashable, _Plan](_MOST_PLANS_KEPT)  # by the fetches and what is fed

    sess_str = ""  # Its target.

    @property
    def _closed(self) -> bool:
        """Scripts read it, for want of a public name."""
        return self._session.is_closed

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
            return self._run_with_options(fetches, feed_dict, options, run_metadata)
        feeds, kind = feed_dict or {}, type(fetches)
        key: Any = (
            (kind, *fetches, None, *feeds) if kind is list or kind is tuple else (fetches, None, *feeds)
        )
        try:
            plan = self._plans.get(key)
        except TypeError:  # Some fetches, such as a dict, cannot be a key.
            plan = None
        if plan is None or self._session.is_closed:
            items = fetches if kind is list or kind is tuple else (fetches,)
            if any(nest.is_nested(x, expand_composites=False) for x in items):
                leaves, structure = nest.flatten(fetches, expand_composites=False)
                return structure.fill(self.run(leaves, feeds))
            plan = self._plan(fetches, feeds)
            if not any(isinstance(x, nest.Composite) for x in items):
                self._plans.put(key, plan)
        call, pack = plan
        return pack(call(feeds.values()))

    def _run_with_options(self, fetches: Any, feeds: Any, options: Any, run_metadata: Any) -> Any:
        """A trace has one entry for the whole run, since its nodes are fused."""
        options = protos.RunOptions() if options is None else options
        if not hasattr(options, "trace_level"):
            raise invalid(f"options must be RunOptions, not {options!r}", also=TypeError)
        start = time.time()
        result = self.run(fetches, feeds)
        if run_metadata is not None and options.trace_level:
            micros = round((time.time() - start) * 1e6)
            run_metadata.Clear()
            run_metadata.step_stats.dev_stats.add(device=self.list_devices()[0].name).node_stats.add(
                node_name="run",
                timeline_label="run = Session.run()",
                all_start_micros=round(start * 1e6),
                op_end_rel_micros=micros,
                all_end_rel_micros=micros,
            )
        return result

    def _plan(self, fetches: Any, feeds: Mapping[Any, Any]) -> _Plan:
        self._session.check_open()
        wanted, names, keys = _Fetches(self.graph, fetches), list(self._by_name(feeds)), list(feeds)
        if not wanted.tensors and not wanted.targets:
            return lambda _: [], wanted.pack
        call = self._session.call_for(names, wanted.tensors, wanted.targets)

        def call_with_parts(values: Collection[Any]) -> list[Array]:
            return call([x for pair in zip(keys, values, strict=True) for _, x in fed_parts(*pair)])

        has_parts = any(isinstance(x, nest.Composite | tuple) for x in keys)
        return call_with_parts if has_parts else call, wanted.pack

    def _by_name(self, feed_dict: Mapping[Any, Any]) -> dict[str, Any]:
        feeds = {}
        for part, value in (pair for item in feed_dict.items() for pair in fed_parts(*item)):
            if (name := self._tensor_to_feed(part).name) in feeds:
                raise InvalidArgumentError(f"{name!r} is fed twice").also(ValueError)
            feeds[name] = value
        return feeds

    def _tensor_to_feed(self, key: Any) -> SymbolicTensor:
        try:
            return self.graph.as_graph_element(key, allow_operation=False)
        except OpError as error:
            raise error.also(TypeError).at("a key of feed_dict") from None

    def make_callable(self, fetches: Any, feed_list: Sequence[Any] | None = None) -> Callable[..., Any]:
        """A function that takes a value for each of `feed_list`."""
        keys = [x if isinstance(x, nest.Composite) else self._tensor_to_feed(x) for x in feed_list or ()]
        _Fetches(self.graph, fetches)  # A bad one is refused now.
        return lambda *values: self.run(fetches, dict(zip(keys, values, strict=True)))

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> PartialRun:
        """The handle for `partial_run`, which may then feed and fetch each of these once."""
        plan, keys = _Fetches(self.graph, fetches), [x for x in nest.flatten(feeds)[0] if x is not None]
        return self._session.partial_run(
            [self._tensor_to_feed(x).name for x in keys], plan.tensors, plan.targets
        )

    def partial_run(
        self, handle: PartialRun, fetches: Any, feed_dict: Mapping[Any, Any] | None = None
    ) -> Any:
        if not isinstance(handle, PartialRun):
            raise InvalidArgumentError("the handle must come from partial_run_setup").also(TypeError)
        plan = _Fetches(self.graph, fetches)
        return plan.pack(handle.run(plan.tensors, self._by_name(feed_dict or {}), plan.targets))

    def close(self) -> None:
        self._session.close()
        self._plans = BoundedCache(_MOST_PLANS_KEPT)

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


def _as_fed(value: Any, dtype: DType) -> Array:
    """Numbers are cast to the dtype, as NumPy casts them."""
    if isinstance(value, SymbolicTensor):
        raise InvalidArgumentError("its value is a graph's tensor, not data").also(TypeError)
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    is_number = type(value) is float or kind in ("f", "i", "u")
    if isinstance(value, Operand):
        with entered(PLAIN):
            value = np.asarray(value)
    elif is_number and (dtype.is_integer or dtype is dtypes.bool_):
        with np.errstate(all="ignore"):
            value = np.asarray(value).astype(dtype.numpy, copy=False)
    return to_array(value, dtype)


def get_default_session() -> Session | None:
    return default_session.get()
