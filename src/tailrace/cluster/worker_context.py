"""One client's context on a worker: its tensors and functions, and its view of the other tasks."""

import threading
import time
from collections.abc import Hashable, Sequence
from typing import Any

from tailrace.cluster import spec, wire
from tailrace.cluster.operations import Operations
from tailrace.cluster.remote import Remote, RemoteDevice, RemoteTensor
from tailrace.cluster.rendezvous import RECV_OPS, SEND_OPS, Edge
from tailrace.cluster.rpc import NATIVE_DEVICE, WORKER, Peer
from tailrace.cluster.security import Address
from tailrace.cluster.task import RETURN_VALUES, Ref, Task, new_id
from tailrace.cluster.worker import Worker
from tailrace.core import dtypes, protos
from tailrace.core.cancellation import check_cancelled
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import (
    AbortedError,
    InvalidArgumentError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tailrace.core.process.locks import new_lock
from tailrace.core.protos import cluster as messages
from tailrace.core.tensor import Tensor
from tailrace.ops.random.streams import restart_streams_of
from tailrace.runtime.devices.context import Context
from tailrace.runtime.devices.device import CpuDevice, Device

_MOST_DEVICES = 1 << 14
_SECONDS_TO_CATCH_UP = 2.0
_SECONDS_OF_QUIET = 0.002


class _Resources(dict[Hashable, Any]):
    """Those that have a name are in the worker's own table. The rest, such as random streams, are private."""

    def __init__(self, shared: dict[Hashable, Any]) -> None:
        self._shared = shared

    def _table(self, key: Any) -> Any:
        is_named = (
            isinstance(key, tuple) and isinstance(key[0], type) and isinstance(key[-1], str) and len(key) == 3
        )
        return self._shared if is_named else super()

    def get(self, key: Hashable, default: Any = None, /) -> Any:
        return self._table(key).get(key, default)

    def setdefault(self, key: Hashable, default: Any = None, /) -> Any:
        return self._table(key).setdefault(key, default)


class WorkerContext:
    def __init__(self, worker: Worker, request: messages.CreateContextRequest) -> None:
        server_def = spec.parse_server_def(request.server_def)
        self.worker, self.id, self.view_id = worker, request.context_id, request.context_view_id
        self.keep_alive_secs, self.last_used = request.keep_alive_secs, time.monotonic()
        self.name = spec.own_task(server_def)
        self.is_cancelled = False
        self.tensors: dict[tuple[int, int], Tensor] = {}
        self.context = Context(len(worker.incarnations), soft_placement=True)
        self.context.move_to_task(server_def.job_name, server_def.task_index)
        self.cpus = {x.name: x for x in self.context.devices if isinstance(x, CpuDevice)}
        for cpu, incarnation, shared in zip(
            self.cpus.values(), worker.incarnations, worker.shared, strict=True
        ):
            cpu.incarnation, cpu.state.files = incarnation, worker.files
            if not server_def.default_session_config.isolate_session_state:
                cpu.state.resources = _Resources(shared)
        self.operations = Operations(worker, self.context, self.cpus, self.device, self.meet)
        self.steps = {_signed(self.id)}  # Those that may have left tensors at the rendezvous.
        self.busy: set[int] = set()  # The threads that are in a request,
        self.streaming: set[int] = set()  # those among them that work on one from TensorFlow's stream,
        self.receiving: set[int] = set()  # or wait for a tensor.
        self.last_streamed, self._reseedings = 0.0, 0
        self._addresses: dict[str, str] = {}
        self._attributes: dict[str, list[messages.DeviceAttributes]] = {}
        self._peers: dict[str, Task] = {}
        self._changing = new_lock()
        self.update(server_def, request.cluster_device_attributes)

    def update(self, server_def: Any, devices: Sequence[messages.DeviceAttributes]) -> None:
        """Peers are dialled only when a function needs them."""
        if len(devices) > _MOST_DEVICES:
            raise ResourceExhaustedError(f"a cluster can have {_MOST_DEVICES} devices, not {len(devices)}")
        addresses, attributes = spec.addresses(server_def), dict[str, Any]()
        for device in devices:
            if (name := spec.task_of(device.name)) != self.name and name in addresses:
                attributes.setdefault(name, []).append(device)
        with self._changing:
            for name in list(self._peers):
                has_moved = addresses.get(name) != self._addresses[name]
                if has_moved or attributes.get(name) != self._attributes[name]:
                    self._forget(name)
            self._addresses, self._attributes = addresses, attributes

    def _forget(self, name: str) -> None:
        task = self._peers.pop(name)
        task.why_gone = "which has since left the cluster"
        for device in self.context.devices:
            if isinstance(device, RemoteDevice) and device.task is task:
                self.context.remove_device(device)
        task.peer.close()

    def peer(self, name: str) -> Task:
        with self._changing:
            if name not in self._peers:
                if name not in self._attributes or self.is_cancelled:
                    raise InvalidArgumentError(f"{self.name} knows of no task {name}")
                address, devices = Address.parse(self._addresses[name]), self._attributes[name]
                if not (address.is_loopback or self.worker.is_open):
                    raise PermissionDeniedError(
                        f"{self.name} keeps to loopback, so it does not call {name} at {address}",
                        fix="start it with TLS, or as insecure",
                    )
                task = self._peers[name] = Task(Peer(name, address, self.worker.dialing), self.id)
                task.peer.is_native = devices[0].physical_device_desc == NATIVE_DEVICE
                for device in devices:
                    self.context.add_device(RemoteDevice(device, task, self.name))
            return self._peers[name]

    def meet(self, requested: Sequence[str]) -> None:
        """Add the devices of the tasks that these whole or partial names may mean."""
        for name, place in zip(requested, map(DeviceSpec.from_string, requested), strict=True):
            if place.job is None and place.task is not None:
                name = f"{self.name}{name}"
            elif place.job is None:
                continue
            if spec.task_of(name) in self._attributes:
                self.peer(spec.task_of(name))

    def close(self) -> None:
        self.is_cancelled = True
        with self._changing:
            for name in list(self._peers):
                self._forget(name)
        for step in list(self.steps):
            self.worker.rendezvous.clear(step)
        self.tensors.clear()
        self.operations.clear()
        self.context.close()

    def device(self, name: str) -> Device:
        if (device := self.cpus.get(name) or self.context.select(name)).name not in self.cpus:
            raise InvalidArgumentError(f"{name} is not a device of {self.name}")
        return device

    def handle_all(self, request: messages.EnqueueRequest, response: Any, inline: bool) -> None:
        if request.reseedings > self._reseedings:
            self._reseedings = request.reseedings
            for cpu in self.cpus.values():
                restart_streams_of(cpu.state)
        for item in request.queue:
            self._handle(item, response.queue_response.add(), inline)

    def _handle(self, item: messages.QueueItem, response: Any, inline: bool) -> None:
        """With `inline`, small outputs are sent back and not kept."""
        match kind := item.WhichOneof("item"):
            case "operation":
                self._run(item.operation, response, inline)
            case "handle_to_decref":
                self.tensors.pop((item.handle_to_decref.op_id, item.handle_to_decref.output_num), None)
            case "send_tensor":
                for slot, proto in enumerate(item.send_tensor.tensors):
                    self.keep(item.send_tensor.op_id, slot, self._read(proto), item.send_tensor.device_name)
            case "register_function":
                self.worker.memory.admit(16 * item.ByteSize())
                self.operations.register(item.register_function)
            case "remove_function":
                self.operations.remove(item.remove_function.function_name)
            case "cleanup_function":
                self.worker.rendezvous.clear(item.cleanup_function.step_id)
                self.steps.discard(item.cleanup_function.step_id)
            case "send_packed_handle":
                self._pack(item.send_packed_handle)
            case "sync_remote_executor_for_stream":
                pass  # Every item has finished before the next starts.
            case _:
                raise UnimplementedError(f"the request has an item of an unknown kind ({kind})")

    def keep(self, op_id: int, slot: int, tensor: Tensor, device: str) -> None:
        self.tensors[op_id, slot] = self.device(device).copy_in(tensor)

    def _read(self, proto: protos.TensorProto) -> Tensor:
        tensor = wire.read(proto)
        self.worker.memory.admit(tensor._array.nbytes)
        return tensor

    def _pack(self, request: Any) -> None:
        from tailrace.runtime.devices.packed import pack_tensors

        members = [
            self.find(x.remote_handle)
            if x.HasField("remote_handle")
            else self.device("").copy_in(self._read(x.local_handle.tensor))
            for x in request.handles
        ]
        self.tensors[request.op_id, 0] = pack_tensors(members)

    def find(self, handle: messages.RemoteTensorHandle) -> Tensor:
        """One of another task is borrowed."""
        if (tensor := self.tensors.get((handle.op_id, handle.output_num))) is not None:
            return tensor
        if handle.device and (task := spec.task_of(handle.device)) != self.name:
            self.peer(task)
            owner: Any = self.context.find(handle.device)
            return RemoteTensor(
                owner, Remote(Ref(handle.op_id, handle.output_num)), dtypes.from_enum(handle.dtype)
            )
        raise InvalidArgumentError(
            f"{self.name} holds no output {handle.output_num} of operation {handle.op_id}",
            fix="it was released, or its op failed",
        )

    def _inputs(self, operation: messages.Operation) -> list[Tensor]:
        return [
            self._read(x.tensor) if x.HasField("tensor") else self.find(x.remote_handle)
            for x in operation.op_inputs
        ]

    def _run(self, operation: messages.Operation, response: Any, inline: bool) -> None:
        op_id, name, inputs = operation.id, operation.name, self._inputs(operation)
        outputs: Sequence[Tensor] = []
        if name in SEND_OPS and len(inputs) == 1:
            self.worker.memory.admit()
            self.worker.rendezvous.send(_signed(self.id), Edge.of(operation.attrs).key(), inputs[0])
        elif name in RECV_OPS:
            edge = Edge.of(operation.attrs)
            if (received := self.receive(_signed(self.id), edge, edge.key())) is None:
                raise InvalidArgumentError(f"the tensor {edge.name!r} has no value")
            outputs = [self.device(operation.device).copy_in(received)]
        else:
            outputs = self.operations.run(operation, inputs)
        self._answer(op_id, range(len(outputs)), outputs, response, inline)

    def run_component(self, request: messages.RunComponentFunctionRequest, response: Any) -> None:
        self._catch_up()
        operation, inputs = request.operation, self._inputs(request.operation)
        self.steps.add(step := operation.func_step_id)
        outputs = self.operations.run_component(operation, inputs, _StepTransport(self, step))
        if len(request.output_num) != len(outputs):
            raise InvalidArgumentError(
                f"the function has {len(outputs)} outputs, not {len(request.output_num)}"
            )
        self._answer(operation.id, request.output_num, outputs, response, inline=False)

    def _catch_up(self) -> None:
        """TensorFlow starts a function without waiting for the assignments on its stream.

        Work in progress is waited for however long it takes, unless it awaits a tensor, which may be ours.
        """
        patience = _SECONDS_TO_CATCH_UP
        time.sleep(0)
        while self.streaming or time.monotonic() - self.last_streamed < _SECONDS_OF_QUIET:
            check_cancelled()
            if patience < 0:
                return
            start = time.monotonic()
            time.sleep(_SECONDS_OF_QUIET / 4)
            if self.streaming <= self.receiving:
                patience -= time.monotonic() - start

    def _answer(
        self, op_id: int, slots: Sequence[int], outputs: Sequence[Tensor], response: Any, inline: bool
    ) -> None:
        for slot, x in zip(slots, outputs, strict=True):
            array, shape = x._array, response.shape.add()
            value = response.tensor.add() if inline or op_id == RETURN_VALUES else None
            if op_id == RETURN_VALUES or (inline and wire.is_small(array, x.dtype)):
                wire.write(value, array, x.dtype)
            else:
                check_cancelled()  # Or nobody would release it.
                wire.write_shape(shape, array.shape)
                self.worker.memory.note(array.nbytes)
                self.tensors[op_id, slot] = x

    def receive(self, step: int, edge: Edge, key: str) -> Tensor | None:
        try:
            self.receiving.add(threading.get_ident())
            if (task := spec.task_of(edge.source)) == self.name:
                return self.worker.rendezvous.receive(step, key)
            request = messages.RecvTensorRequest(step_id=step, rendezvous_key=key, request_id=new_id())
            data = self.peer(task).peer.call(WORKER + "RecvTensor", request)
            response = protos.parse(messages.RecvTensorResponse, data, f"the answer of {task}")
            return None if response.is_dead else self._read(response.tensor)
        finally:
            self.receiving.discard(threading.get_ident())


class _StepTransport:
    def __init__(self, client: WorkerContext, step: int) -> None:
        self._client, self._step = client, step

    def send(self, key: str, value: Tensor | None) -> None:
        worker = self._client.worker
        worker.memory.admit(0 if value is None else value._array.nbytes)
        worker.rendezvous.send(self._step, key, value)

    def receive(self, edge: Edge, key: str) -> Tensor | None:
        return self._client.receive(self._step, edge, key)


def _signed(number: int) -> int:
    return number - (number >> 63 << 64)


def missing_context() -> AbortedError:
    return AbortedError(
        "the worker does not know this client: it has restarted, or the context has expired or was cleared",
        fix="connect again, or update the server def",
    )
