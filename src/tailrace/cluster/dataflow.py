"""Run one task's part of a function that TensorFlow has divided, with `_Send` and `_Recv` at its edges.

Such a part cannot be put in one order, since its receipts may wait for its sends, and its branches and
loops come as Switch and Merge with parts on other tasks. So it runs as dataflow: a unit starts once its
inputs have come, in each iteration of each loop. Ordinary nodes that follow from the same receipts and
control nodes are ready together, and are one unit, which is compiled like any function.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from enum import Enum
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tailrace.cluster.rendezvous import RECV_OPS, SEND_OPS, Edge
from tailrace.core import dtypes
from tailrace.core.bound_op import BoundOp
from tailrace.core.cancellation import check_cancelled, run_cancellably, running
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import OpRole
from tailrace.core.process.threads import POOL
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import call_op, function_name
from tailrace.graph.nodes import Function, Node, Output, dependencies, in_order
from tailrace.graph.passes.copying import cut_out, is_plain_constant
from tailrace.ops.control.functional import chosen_branch, truth
from tailrace.ops.control.v1_frames import ENTER, EXIT, MERGE, NEXT_ITERATION, SWITCH, SWITCH_N
from tailrace.ops.text.hash_functions import murmur

_CONTROL = -1  # As a slot.
_DONE: Any = object()  # What a control edge carries.
_SECONDS_BETWEEN_CHECKS = 0.25


class _Dead(Enum):
    UNTAKEN = 1  # The other output of a Switch that ran. A loop's Exit ignores it, and waits.
    SKIPPED = 2  # The output of a node that did not run.


class Transport(Protocol):
    def send(self, key: str, value: Tensor | None) -> None: ...

    def receive(self, edge: Edge, key: str) -> Tensor | None: ...


class _Unit:
    def __init__(self, node: Node, inputs: Sequence[Output], after: Sequence[Node]) -> None:
        self.node, self.data_count = node, len(inputs)
        self.inputs = [*inputs, *(Output(other, _CONTROL) for other in dict.fromkeys(after))]
        self.outputs: Sequence[Output] = ()
        self.members: Sequence[Node] = (node,)
        self.call: BoundOp | None = None
        # In a loop's iteration, a Merge gets either the first value or the previous iteration's.
        is_loop = node.op_name in MERGE and any(x.node.op_name in NEXT_ITERATION for x in inputs)
        self.expected = len(self.inputs) - is_loop * (len(inputs) - 1)


class _Iteration(NamedTuple):
    frame: "_Frame"
    number: int


class _Frame:
    """One run of a loop, or of the function itself."""

    def __init__(self, name: str, parent: _Iteration | None) -> None:
        self.parent, self.iterations = parent, 1
        self.constants: list[tuple[_Unit, Any]] = []
        # It is part of each key, so it must be the number that TensorFlow gives the frame.
        named = murmur(name.encode())
        self.id: int = _mix(parent.frame.id, _mix(parent.number, named)) if parent else 0


def _mix(a: int, b: int) -> int:
    return (a ^ (b + 0x9E3779B97F4A7800 + (a << 10) + (a >> 4))) % (1 << 64)


def has_transfers(function: Function) -> bool:
    return any(node.op_name in (*SEND_OPS, *RECV_OPS) for node in function.graph)


class Dataflow:
    def __init__(self, function: Function) -> None:
        self.function = function
        params = {x.node for x in function.params}
        nodes = [node for node in function.graph if node not in params]
        for node in nodes:
            if node.op_name in RECV_OPS:
                node.dtypes = (dtypes.from_enum(node.as_saved.attr["tensor_type"].type),)
            elif node.op_name in SEND_OPS:
                node.dtypes = ()
        special = [node for node in nodes if _is_special(node)]
        self.units = [_Unit(node, node.inputs, node.control_inputs) for node in special]
        for unit in self.units:
            unit.outputs = unit.node.outputs
        self._add_ordinary([node for node in nodes if not _is_special(node)], nodes)
        self.readers: defaultdict[Output, list[tuple[_Unit, int]]] = defaultdict(list)
        for unit in self.units:
            for position, x in enumerate(unit.inputs):
                self.readers[x].append((unit, position))
        for unit in self.units:
            unit.members = [node for node in unit.members if Output(node, _CONTROL) in self.readers]

    def _add_ordinary(self, ordinary: list[Node], nodes: list[Node]) -> None:
        bits: dict[Output, int] = {}
        sources: dict[Node, int] = {}  # The special outputs that each follows from, as a set of bits.
        groups: defaultdict[int, list[Node]] = defaultdict(list)
        is_ordinary = set(ordinary).__contains__
        for node in in_order(ordinary, lambda node: filter(is_ordinary, dependencies(node))):
            found = 0
            for x in (*node.inputs, *(Output(other, _CONTROL) for other in node.control_inputs)):
                is_special = _is_special(x.node)
                found |= bits.setdefault(x, 1 << len(bits)) if is_special else sources.get(x.node, 0)
            sources[node] = found
            groups[found].append(node)
        wanted = set(self.function.results)
        for node in nodes:
            if node in sources:
                crossing = (x for x in node.inputs if sources.get(x.node) != sources[node])
                wanted.update(x for x in crossing if not is_plain_constant(x.node))
            else:
                wanted.update(node.inputs)
        for members in groups.values():
            outputs = [x for node in members for x in node.outputs if x in wanted]
            part = cut_out(function_name(self.function.name), members, outputs)
            self.units.append(unit := _Unit(members[0], part.inputs, part.after))
            unit.outputs, unit.members = part.outputs, members
            unit.call = call_op(part.function) if part.outputs or part.function.targets else None

    def run(self, arguments: Sequence[Tensor], execute: "_Execute", transport: Transport) -> list[Tensor]:
        return _Run(self, execute, transport).results(arguments)


_Execute: TypeAlias = Callable[[BoundOp, Sequence[Tensor], None], Sequence[Tensor]]


class _Run:
    def __init__(self, flow: Dataflow, execute: _Execute, transport: Transport) -> None:
        self._flow, self._execute, self._transport = flow, execute, transport
        self._root = _Iteration(_Frame("", None), 0)
        self._frames: dict[tuple[_Iteration, str], _Frame] = {}
        self._arrived: dict[tuple[_Unit, _Iteration], dict[int, Any]] = {}
        self._merged: set[tuple[_Unit, _Iteration]] = set()
        self._ready: deque[tuple[_Unit, _Iteration, dict[int, Any]]] = deque()
        self._receiving: dict[Future[Any], tuple[_Unit, _Iteration]] = {}
        self._received: SimpleQueue[Future[Any]] = SimpleQueue()
        self._results: dict[Output, Any] = dict.fromkeys(flow.function.results, _Dead.SKIPPED)
        self.is_cancelled = False

    def results(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        function = self._flow.function
        self._ready.extend((unit, self._root, {}) for unit in self._flow.units if not unit.inputs)
        for param, x in zip(function.params, arguments, strict=True):
            self._deliver(param, x, self._root)
            self._deliver(Output(param.node, _CONTROL), _DONE, self._root)
        try:
            while self._ready or self._receiving:
                check_cancelled()
                if self._ready and self._received.empty():
                    self._fire(*self._ready.popleft())
                else:
                    self._take_receipt()
        finally:
            self.is_cancelled = True
        if missing := [x.name for x, value in self._results.items() if isinstance(value, _Dead)]:
            raise InvalidArgumentError(f"function {function.name!r} has no value for {missing[0]!r}")
        return [self._results[x] for x in function.results]

    def _take_receipt(self) -> None:
        try:
            future = self._received.get(timeout=_SECONDS_BETWEEN_CHECKS)
        except Empty:
            return
        (unit, iteration), value = self._receiving.pop(future), future.result()
        self._finish(unit, iteration, None if value is None else [value])

    def _deliver(self, x: Output, value: Any, iteration: _Iteration) -> None:
        if iteration is self._root and x in self._results:
            self._results[x] = value
        for unit, position in self._flow.readers.get(x, ()):
            (arrived := self._arrived.setdefault(key := (unit, iteration), {}))[position] = value
            if is_complete := len(arrived) == unit.expected:
                del self._arrived[key]
            if unit.node.op_name not in MERGE:
                if is_complete:
                    self._ready.append((unit, iteration, arrived))
                continue
            # A Merge goes on with its first live input, though the other branch may be far behind.
            has_controls = all(k in arrived for k in range(unit.data_count, len(unit.inputs)))
            is_live = any(isinstance(y, Tensor) for y in arrived.values())
            if key not in self._merged and (is_complete or (has_controls and is_live)):
                self._merged.add(key)
                self._ready.append((unit, iteration, dict(arrived)))
            if is_complete:
                self._merged.discard(key)

    def _finish(self, unit: _Unit, iteration: _Iteration, outputs: Sequence[Any] | None) -> None:
        """Without outputs, it did not run."""
        for k, x in enumerate(unit.outputs):
            self._deliver(x, _Dead.SKIPPED if outputs is None else outputs[k], iteration)
        for node in unit.members:
            self._deliver(Output(node, _CONTROL), _Dead.SKIPPED if outputs is None else _DONE, iteration)

    def _fire(self, unit: _Unit, iteration: _Iteration, arrived: dict[int, Any]) -> None:
        node, name = unit.node, unit.node.op_name
        is_dead = any(isinstance(x, _Dead) for x in arrived.values())
        if name in MERGE:
            live = [(x, _index(k)) for k, x in arrived.items() if isinstance(x, Tensor)]
            return self._finish(unit, iteration, live[0] if live else None)
        data = [arrived[k] for k in range(unit.data_count)]
        outputs = None if is_dead else data
        if name in (*SEND_OPS, *RECV_OPS):  # These run even when dead, since the other end waits.
            edge = Edge.of(node.as_saved.attr)
            key = edge.key(iteration.frame.id, iteration.number)
            if name in RECV_OPS:
                future = POOL.submit(
                    run_cancellably, (*running.sources, self), self._transport.receive, edge, key
                )
                self._receiving[future] = unit, iteration
                return future.add_done_callback(self._received.put)
            self._transport.send(key, None if is_dead else data[0])
        elif name in ENTER:
            return self._enter(unit, iteration, outputs)
        elif name in (*EXIT, *NEXT_ITERATION):
            if iteration.frame.parent is None:
                raise InvalidArgumentError("it is not in a loop").at(node.place)
            if data[0] is _Dead.UNTAKEN or (is_dead and name in NEXT_ITERATION):
                return None
            iteration = iteration.frame.parent if name in EXIT else self._next(iteration)
        elif name == "ControlTrigger":
            outputs = []
        elif is_dead:
            pass
        elif name in (*SWITCH, SWITCH_N):
            count, choice = len(unit.outputs), data[1]._array
            taken = int(truth(choice)) if name in SWITCH else chosen_branch(int(choice), count)
            outputs = [data[0] if k == taken else _Dead.UNTAKEN for k in range(count)]
        elif unit.call:
            outputs = list(self._execute(unit.call, data, None))
        return self._finish(unit, iteration, outputs)

    def _enter(self, unit: _Unit, iteration: _Iteration, outputs: Sequence[Any] | None) -> None:
        attrs = unit.node.attrs
        if (frame := self._frames.get(key := (iteration, attrs["frame_name"]))) is None:
            frame = self._frames[key] = _Frame(attrs["frame_name"], iteration)
        if attrs["is_constant"]:
            frame.constants.append((unit, outputs))
        for number in range(frame.iterations if attrs["is_constant"] else 1):
            self._finish(unit, _Iteration(frame, number), outputs)

    def _next(self, iteration: _Iteration) -> _Iteration:
        frame, following = iteration.frame, iteration._replace(number=iteration.number + 1)
        if following.number == frame.iterations:
            frame.iterations += 1
            for unit, outputs in frame.constants:
                self._finish(unit, following, outputs)
        return following


def _index(number: int) -> Tensor:
    return Tensor(np.array(number, np.int32), dtypes.int32)


def _is_special(node: Node) -> bool:
    return node.role is OpRole.V1_CONTROL or node.op_name in (*SEND_OPS, *RECV_OPS)
