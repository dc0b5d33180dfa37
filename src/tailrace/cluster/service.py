"""A worker's methods: those of TensorFlow's EagerService and WorkerService, and tailrace's own."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from tailrace.cluster import spec, wire
from tailrace.cluster.limits import MemoryLimit
from tailrace.cluster.rpc import CLOCK, EAGER, NATIVE, NATIVE_DEVICE, WORKER, grpc, status_of
from tailrace.cluster.worker import Worker
from tailrace.cluster.worker_context import WorkerContext, missing_context
from tailrace.core import protos
from tailrace.core.cancellation import run_cancellably, running
from tailrace.core.errors import (
    AbortedError,
    CancelledError,
    InternalError,
    InvalidArgumentError,
    OpError,
    ResourceExhaustedError,
)
from tailrace.core.kernel_errors import out_of_memory
from tailrace.core.process.locks import new_lock
from tailrace.core.process.threads import POOL
from tailrace.core.protos import cluster as messages

_MOST_CONTEXTS = 1024


class _ClientCall:
    """What runs for a call stops once its client has gone."""

    def __init__(self, rpc: Any) -> None:
        self.is_cancelled = not rpc.add_callback(self._end)

    def _end(self) -> None:
        self.is_cancelled = True


@contextmanager
def _serving(rpc: Any) -> Iterator[Callable[..., Any]]:
    """Gives what runs a function on the call's behalf. An error becomes the call's status."""
    try:
        yield partial(run_cancellably, (_ClientCall(rpc),))
    except grpc.RpcError:
        raise  # The client has gone.
    except OpError as error:
        rpc.abort(*status_of(error))
    except MemoryError as error:
        rpc.abort(*status_of(out_of_memory(error)))
    except Exception as error:
        rpc.abort(*status_of(InternalError(f"the worker failed on a request: {error!r}")))


def unary(memory: MemoryLimit, kind: Any, method: Callable[[Any], Any]) -> Any:
    """The handler of a method from one message to another, or to None for an empty one."""

    def handle(requests: Iterator[bytes], rpc: Any) -> bytes:
        with _serving(rpc) as run:
            request = protos.parse(kind, next(memory.arriving(requests, rpc), b""), "the request")
            return b"" if (response := run(method, request)) is None else response.SerializeToString()

    # On the wire it is the same as a unary one, but its message can be cut off while it arrives.
    return grpc.stream_unary_rpc_method_handler(handle)


class Service:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.name, self.memory = worker, worker.name, worker.memory
        self.clients: dict[int, WorkerContext] = {}
        self._creating = new_lock()
        CLOCK.add(self._tick)

    def handlers(self) -> dict[str, Any]:
        about, one = messages.CloseContextRequest, partial(unary, self.memory)
        return {
            WORKER + "GetStatus": one(messages.Empty, self._get_status),
            WORKER + "RecvTensor": one(messages.RecvTensorRequest, self._recv_tensor),
            EAGER + "CreateContext": one(messages.CreateContextRequest, self._create_context),
            EAGER + "UpdateContext": one(messages.UpdateContextRequest, self._update_context),
            EAGER + "KeepAlive": one(about, self._keep_alive),
            EAGER + "WaitQueueDone": one(about, self._keep_alive),
            EAGER + "CloseContext": one(about, self._close_context),
            EAGER + "Enqueue": one(messages.EnqueueRequest, self._enqueue),
            EAGER + "RunComponentFunction": one(messages.RunComponentFunctionRequest, self._run_component),
            EAGER + "StreamingEnqueue": grpc.stream_stream_rpc_method_handler(self._stream),
            NATIVE + "Exchange": grpc.stream_stream_rpc_method_handler(self._exchange),
            NATIVE + "Put": grpc.stream_unary_rpc_method_handler(self._put),
            NATIVE + "Get": grpc.stream_stream_rpc_method_handler(self._get),
        }

    def close(self) -> None:
        for context_id in list(self.clients):
            self._drop(context_id)

    def _drop(self, context_id: int) -> None:
        if client := self.clients.pop(context_id, None):
            client.close()

    def _tick(self) -> None:
        self.memory.cut_off_excess()
        now = time.monotonic()
        for client in list(self.clients.values()):
            if not client.busy and 0 < client.keep_alive_secs < now - client.last_used:
                client.last_used = now
                POOL.submit(self._drop, client.id)

    def _client(self, context_id: int) -> WorkerContext:
        if (client := self.clients.get(context_id)) is None:
            raise missing_context()
        client.last_used = time.monotonic()
        return client

    def _within(self, context_id: int, run: Callable[..., None], *arguments: Any) -> None:
        client, outer, thread = self._client(context_id), running.sources, threading.get_ident()
        running.sources = (*outer, client)
        client.busy.add(thread)
        try:
            run(client, *arguments)
        except CancelledError:
            if client.is_cancelled:
                raise missing_context() from None
            raise
        finally:
            running.sources, client.last_used = outer, time.monotonic()
            client.busy.discard(thread)

    def _devices(self, task: str) -> list[dict[str, Any]]:
        same = {
            "device_type": "CPU",
            "memory_limit": self.memory.limit,
            "physical_device_desc": NATIVE_DEVICE,
        }
        return [
            {"name": f"{task}/device:CPU:{k}", "incarnation": incarnation, **same}
            for k, incarnation in enumerate(self.worker.incarnations)
        ]

    def _get_status(self, request: Any) -> Any:
        return messages.GetStatusResponse(device_attributes=self._devices(self.name))

    def _create_context(self, request: Any) -> Any:
        with self._creating:
            if request.clear_existing_contexts:
                self.close()
            self._drop(request.context_id)
            if len(self.clients) >= _MOST_CONTEXTS:
                raise ResourceExhaustedError(
                    f"{self.name} has {_MOST_CONTEXTS} contexts already",
                    fix="close some, or set the server def with clear_existing_contexts",
                )
            self.memory.admit(16 * request.ByteSize())
            client = self.clients[request.context_id] = WorkerContext(self.worker, request)
        return messages.CreateContextResponse(device_attributes=self._devices(client.name))

    def _update_context(self, request: Any) -> Any:
        client = self._client(request.context_id)
        if request.cluster_device_attributes:  # Without them, TensorFlow only counts the update.
            client.update(spec.parse_server_def(request.server_def), request.cluster_device_attributes)
        client.view_id = request.context_view_id
        return messages.GetStatusResponse(device_attributes=self._devices(client.name))

    def _keep_alive(self, request: Any) -> Any:
        return messages.KeepAliveResponse(context_view_id=self._client(request.context_id).view_id)

    def _close_context(self, request: Any) -> None:
        client = self.clients.get(request.context_id)
        if client and request.context_view_id >= client.view_id:  # Or it is meant for a predecessor.
            self._drop(request.context_id)

    def _enqueue(self, request: Any, inline: bool = False) -> Any:
        response = messages.EnqueueResponse()
        self._within(request.context_id, WorkerContext.handle_all, request, response, inline)
        return response

    def _exchanged(self, data: bytes) -> bytes:
        request = protos.parse(messages.EnqueueRequest, data, "the request")
        return self._enqueue(request, inline=True).SerializeToString()

    def _streamed(self, data: bytes) -> Iterator[bytes]:
        """The stream counts as busy until its answer has been taken."""
        request = protos.parse(messages.EnqueueRequest, data, "the request")
        client = self._client(request.context_id)
        client.streaming.add(thread := threading.get_ident())
        try:
            yield self._enqueue(request).SerializeToString()
        finally:
            client.last_streamed = time.monotonic()
            client.streaming.discard(thread)

    def _stream(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        with _serving(rpc) as run:
            for answering in map(self._streamed, self.memory.arriving(requests, rpc)):
                yield run(next, answering)
                next(answering, None)

    def _exchange(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        with _serving(rpc) as run:
            yield from map(partial(run, self._exchanged), self.memory.arriving(requests, rpc))

    def _run_component(self, request: Any) -> Any:
        response = messages.QueueResponse()
        self._within(request.context_id, WorkerContext.run_component, request, response)
        return response

    def _recv_tensor(self, request: Any) -> Any:
        if len(parts := request.rendezvous_key.split(";")) != 5:
            raise InvalidArgumentError(f"{request.rendezvous_key[:200]!r} is not a rendezvous key")
        if parts[1].lstrip("0") not in (f"{incarnation:x}" for incarnation in self.worker.incarnations):
            raise AbortedError(f"the tensor is asked of an earlier {self.name}", fix="update the server def")
        response = messages.RecvTensorResponse()
        if (value := self.worker.rendezvous.receive(request.step_id, request.rendezvous_key)) is None:
            response.is_dead, response.tensor.dtype = True, 1
            response.tensor.tensor_shape.dim.add(size=0)
        else:
            wire.write(response.tensor, value._array, value.dtype)
        return response

    def _put(self, pieces: Iterator[bytes], rpc: Any) -> bytes:
        def put(client: WorkerContext) -> None:
            tensor, handle = wire.assemble(transfer, pieces, self.memory.admit), transfer.handle
            client.keep(handle.op_id, handle.output_num, tensor, handle.device)

        pieces = self.memory.arriving(pieces, rpc)
        with _serving(rpc):
            transfer = protos.parse(messages.Transfer, next(pieces, b""), "the request")
            self._within(transfer.context_id, put)
        return b""

    def _get(self, requests: Iterator[bytes], rpc: Any) -> Iterator[bytes]:
        with _serving(rpc):
            request = protos.parse(
                messages.Transfer, next(self.memory.arriving(requests, rpc), b""), "the request"
            )
            request.handle.ClearField("device")  # So that it is looked for only here.
            tensor = self._client(request.context_id).find(request.handle)
            yield from wire.chunks(messages.Transfer(), tensor._array, tensor.dtype)
