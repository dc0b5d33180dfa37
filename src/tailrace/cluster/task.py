"""A context on another task, as those who use it see it: tensors, functions and ops by number and name.

Requests are answered in full before they return, so errors come from the op that caused them. Only what is
released is told later, with the next request or within a moment.
"""

import itertools
import secrets
import time
import weakref
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

from tailrace.cluster import wire
from tailrace.cluster.rpc import CLOCK, EAGER, NATIVE, Peer
from tailrace.core import protos
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InternalError, InvalidArgumentError
from tailrace.core.process.locks import new_lock
from tailrace.core.protos.cluster import CloseContextRequest, EnqueueRequest, EnqueueResponse, Transfer
from tailrace.core.tensor import Tensor
from tailrace.graph.nodes import Function
from tailrace.graph.proto.exporter import Exporter
from tailrace.graph.proto.messages import function_references
from tailrace.ops.random.streams import restart_count

RETURN_VALUES = -1  # As an operation's id.
_FIRST_SHORT_ID = 1 << 30

# A worker that runs a function for a client numbers tensors in the same contexts as that client.
new_id = itertools.count((1 << 40) + secrets.randbits(61)).__next__


class Ref:
    """A tensor that a task holds. Unless it is borrowed, that frees the tensor when this is dropped."""

    __slots__ = ("_released", "op_id", "slot")

    def __init__(self, op_id: int, slot: int, released: "deque[Any] | None" = None) -> None:
        self.op_id, self.slot, self._released = op_id, slot, released

    def __del__(self) -> None:
        if self._released is not None:
            self._released.append((self.op_id, self.slot))


class Task:
    def __init__(self, peer: Peer, context_id: int, keep_alive_secs: float = 0) -> None:
        """With `keep_alive_secs`, it tells the task in time that the context is still wanted."""
        self.peer, self.context_id = peer, context_id
        self.view_id = 0  # The number of updates, as the task counts them.
        self.why_gone: str | None = None
        self.released: deque[tuple[int, int] | str] = deque()  # Tensors, and the names of functions.
        self._registered: weakref.WeakKeyDictionary[Function, str] = weakref.WeakKeyDictionary()
        self._registering = new_lock()
        self._keep_alive_secs, self._last_kept = keep_alive_secs, time.monotonic()
        self._was_used = False
        self._held: Counter[int] = Counter()  # For TensorFlow's worker, the outputs under each id in use.
        self._numbering = new_lock()
        CLOCK.add(self._tick)

    def new_op_id(self) -> int:
        """TensorFlow's worker keeps only 32 bits, and its own client counts from 1."""
        op_id = new_id()
        while not self.peer.is_native and (op_id := _FIRST_SHORT_ID + op_id % _FIRST_SHORT_ID) in self._held:
            op_id = new_id()
        return op_id

    def hold(self, op_id: int, slot: int) -> Ref:
        if not self.peer.is_native:
            with self._numbering:
                self._held[op_id] += 1
        return Ref(op_id, slot, self.released)

    def _let_go(self, op_id: int) -> None:
        with self._numbering:
            self._held[op_id] -= 1
            if not self._held[op_id]:
                del self._held[op_id]

    def check_present(self) -> None:
        if self.why_gone:
            raise InvalidArgumentError(
                f"the tensor or variable was on {self.peer.name}, {self.why_gone}",
                fix="make it again, or restore it from a checkpoint",
            )

    def request(self) -> EnqueueRequest:
        """It starts with what has been released."""
        request = EnqueueRequest(context_id=self.context_id, reseedings=restart_count())
        self._was_used = True
        while self.released:
            try:
                released = self.released.popleft()
            except IndexError:
                break
            if isinstance(released, str):
                request.queue.add().remove_function.function_name = released
            else:
                handle = request.queue.add().handle_to_decref
                handle.op_id, handle.output_num = released
                if not self.peer.is_native:
                    self._let_go(released[0])
        return request

    def enqueue(self, request: EnqueueRequest) -> Any:
        """Gives the response to its last item."""
        self.check_present()
        if self.peer.is_native:
            data = self.peer.exchange(request.SerializeToString())
        else:  # On a stream TensorFlow would answer before it has run an op that has no outputs.
            data = self.peer.call(EAGER + "Enqueue", request)
        responses = protos.parse(EnqueueResponse, data, "the worker's answer").queue_response
        if not responses:
            raise InternalError(f"{self.peer.name} gave an empty answer")
        return responses[-1]

    def put(self, array: Array, dtype: DType, device: str) -> Ref:
        self.check_present()
        op_id = self.new_op_id()
        if self.peer.is_native:
            transfer = Transfer(context_id=self.context_id, handle={"op_id": op_id, "device": device})
            self.peer.upload(NATIVE + "Put", wire.chunks(transfer, array, dtype))
        else:
            sending = (request := self.request()).queue.add().send_tensor
            sending.op_id, sending.device_name = op_id, device
            wire.write(sending.tensors.add(), array, dtype)
            self.enqueue(request)
        return self.hold(op_id, 0)

    def get(self, ref: Ref, dtype: DType, device: str) -> Tensor:
        self.check_present()
        handle = {"op_id": ref.op_id, "output_num": ref.slot, "device": device, "op_device": device}
        if self.peer.is_native:
            with self.peer.download(
                NATIVE + "Get", Transfer(context_id=self.context_id, handle=handle)
            ) as got:
                return wire.assemble(protos.parse(Transfer, next(got), "the worker's answer"), got)
        operation = (request := self.request()).queue.add().operation
        operation.id, operation.name, operation.device = RETURN_VALUES, "Identity", device
        operation.attrs["T"].type = dtype.as_datatype_enum
        operation.op_inputs.add(remote_handle=handle | {"dtype": dtype.as_datatype_enum})
        return wire.read(self.enqueue(request).tensor[0])

    def name_of(self, function: Function) -> str:
        """It is registered there, with all that it calls, for as long as it lives here."""
        if (name := self._registered.get(function)) is None:
            with self._registering:
                name = self._registered.get(function) or self._register(function)
        return name

    def _register(self, function: Function) -> str:
        definitions, request = _export(function), self.request()
        for definition in reversed(definitions):
            request.queue.add().register_function.function_def.CopyFrom(definition)
        self.enqueue(request)
        names = [definition.signature.name for definition in definitions]
        weakref.finalize(function, self.released.extend, names).atexit = False
        return self._registered.setdefault(function, names[0])

    def _tick(self) -> None:
        if self.why_gone:
            return self.released.clear()
        if self.released and not self._was_used:
            self.peer.post(EAGER + "Enqueue", self.request())
        self._was_used = False
        if 0 < self._keep_alive_secs / 4 < time.monotonic() - self._last_kept:
            self._last_kept = time.monotonic()
            self.peer.post(EAGER + "KeepAlive", CloseContextRequest(context_id=self.context_id))
        return None


def _export(function: Function) -> Sequence[protos.FunctionDef]:
    """The function first. Each gets a name of its own, since two models' functions may share one."""
    exporter = Exporter(lambda _, node_def: node_def.ClearField("device"))  # It has been placed already.
    exporter.add_function(function)
    suffix = f"_{new_id():x}"
    for definition in exporter.definitions.values():
        definition.signature.name += suffix
        for node_def in definition.node_def:
            node_def.op += suffix * (node_def.op in exporter.definitions)
            for reference in function_references(node_def):
                reference.name += suffix * (reference.name in exporter.definitions)
    return list(exporter.definitions.values())
