"""The devices of a session, and whether each node can be where it asks to be."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tailrace.core import protos
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.process import thread_limit
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Node
from tailrace.runtime.devices.context import Context
from tailrace.runtime.devices.device import Device


class SessionPlacer:
    def __init__(self, config: Any) -> None:
        """`config` is a ConfigProto, its bytes or None."""
        data = config.SerializeToString() if hasattr(config, "SerializeToString") else config or b""
        if not isinstance(data, bytes):
            raise InvalidArgumentError(f"config must be a ConfigProto, not {config!r}").also(TypeError)
        self.config = protos.parse(protos.ConfigProto, data, "the config")
        cpus = self.config.device_count.get("CPU", 1)
        self._context = Context(cpus, soft_placement=self.config.allow_soft_placement)
        thread_limit.request_if_open(self.config.intra_op_parallelism_threads)

    @property
    def devices(self) -> list[Device]:
        return self._context.devices

    def _device_of(self, node: Node) -> Device:
        try:
            return self._context.select(node.device)
        except OpError as error:
            if self.config.allow_soft_placement:
                return self.devices[0]
            error.fix = f"{error.fix}, or set allow_soft_placement in the config"
            raise error.at(node.place) from None

    def check(self, graph: Graph, nodes: Sequence[Node]) -> None:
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
            placed = [x for x in (graph.nodes.get(name), *members) if x and x.device]
            specs = [DeviceSpec.from_string(node.device) for node in placed]
            merged = reduce(DeviceSpec.make_merged_spec, reversed(specs), DeviceSpec())
            for node, spec in zip(placed, specs, strict=True):
                if not spec.matches(merged):
                    raise InvalidArgumentError(
                        f"it asks for {node.device!r}, but must be with {name!r}, on {merged.to_string()!r}",
                        fix="drop one of the requests, or set allow_soft_placement in the config",
                    ).at(node.place)
