"""The session of a graph that a user builds: it has devices, takes partial runs, and can be closed."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from tailrace.core import dtypes, protos
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import CancelledError, InvalidArgumentError, OpError
from tailrace.core.opdef import Effect
from tailrace.core.process import thread_limit
from tailrace.core.shapes import Shape
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Function, Node, Output
from tailrace.graph.passes.reachability import needed, under_v1_control
from tailrace.runtime.devices.context import Context
from tailrace.runtime.devices.device import Device
from tailrace.runtime.sessions.session import Session

if TYPE_CHECKING:
    from tailrace.runtime.sessions.partial_run import PartialRun


class GraphSession(Session):
    def __init__(self, graph: Graph, config: Any = None, *, check_shapes: bool = True) -> None:
        """`config` is a ConfigProto or its bytes. Without `check_shapes`, a feed may have any shape."""
        super().__init__(graph)
        data = config.SerializeToString() if hasattr(config, "SerializeToString") else config or b""
        if not isinstance(data, bytes):
            raise InvalidArgumentError(f"config must be a ConfigProto, not {config!r}").also(TypeError)
        self.config = protos.parse(protos.ConfigProto, data, "the config")
        cpus = self.config.device_count.get("CPU", 1)
        self._placer = Context(cpus, soft_placement=self.config.allow_soft_placement)
        self._check_shapes = check_shapes
        thread_limit.request_if_open(self.config.intra_op_parallelism_threads)
        self.is_closed = False

    @property
    def devices(self) -> list[Device]:
        return self._placer.devices

    def close(self) -> None:
        """Free its variables and code. Runs that have begun go on to their end."""
        self.is_closed, self._calls = True, {}
        self.context = type(self.context)()

    def check_open(self) -> None:
        if self.is_closed:
            raise CancelledError("the session is closed").also(RuntimeError)

    def run(
        self, fetches: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        self.check_open()
        return super().run(fetches, feeds, targets)

    def partial_run(
        self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str] = ()
    ) -> "PartialRun":
        """Declare a run whose feeds and fetches then come in steps."""
        from tailrace.runtime.sessions.partial_run import PartialRun

        return PartialRun(self, feeds, fetches, targets)

    def feed_shape(self, tensor: Output) -> Shape:
        is_known = self._check_shapes and not tensor.node.is_stub
        return self.graph.symbol(tensor).dims if is_known else None

    def function(
        self, feeds: Mapping[Output, DType], fetches: Sequence[Output], targets: Sequence[Node]
    ) -> Function:
        self.check_open()
        nodes = needed([*(x.node for x in fetches if x not in feeds), *targets], feeds, allow_cycles=True)
        self._check_devices(nodes)
        if all(node.effect is not Effect.WRITES for node in nodes):
            return super().function(feeds, fetches, targets)
        # Where no edge orders them, a read that was built before an update sees the value before it.
        free = set(nodes) - under_v1_control(nodes)
        in_program_order = [node for node in list(self.graph.nodes.values()) if node in free]
        first = Node("", "Const", (), {"value": np.array(False), "dtype": dtypes.bool_}, in_program_order)
        function = super().function(feeds, [Output(first, 0), *fetches], targets)
        return Function(function.name, function.params, function.results[1:], function.targets)

    def _device_of(self, node: Node) -> Device:
        try:
            return self._placer.select(node.device)
        except OpError as error:
            if self.config.allow_soft_placement:
                return self.devices[0]
            error.fix = f"{error.fix}, or set allow_soft_placement in the config"
            raise error.at(node.place) from None

    def _check_devices(self, nodes: Sequence[Node]) -> None:
        """The CPUs share their memory and threads, so it only remains to see that each request can be met."""
        groups: defaultdict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            for name in node.colocation:
                groups[name].append(node)
            if node.device or self.config.log_device_placement:
                device = self._device_of(node)
                if self.config.log_device_placement:
                    print(f"{node.name}: ({node.op_name}): {device.name}", file=sys.stderr)
        for name, members in () if self.config.allow_soft_placement else groups.items():
            placed = [x for x in (self.graph.nodes.get(name), *members) if x and x.device]
            specs = [DeviceSpec.from_string(node.device) for node in placed]
            merged = reduce(DeviceSpec.make_merged_spec, reversed(specs), DeviceSpec())
            for node, spec in zip(placed, specs, strict=True):
                if not spec.matches(merged):
                    raise InvalidArgumentError(
                        f"it asks for {node.device!r}, but must be with {name!r}, on {merged.to_string()!r}",
                        fix="drop one of the requests, or set allow_soft_placement in the config",
                    ).at(node.place)
