"""A device of another task, and its tensors."""

import weakref
from collections.abc import Sequence
from typing import Any

from tailrace.cluster import wire
from tailrace.cluster.spec import task_of
from tailrace.cluster.task import Ref, Task, new_id
from tailrace.core import dtypes
from tailrace.core.bound_op import BoundOp
from tailrace.core.caches import BoundedCache
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InternalError, OpError, UnimplementedError
from tailrace.core.protos.cluster import DeviceAttributes, Operation
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Tensor
from tailrace.graph.nodes import Function
from tailrace.graph.proto.messages import encode_attr, encode_constant
from tailrace.runtime.devices.device import Device, ForeignDevice, ForeignTensor, Placer
from tailrace.runtime.devices.multi_device import devices_named_by, function_of_op, run_spanning

# As a resource's shared name, it asks for a new one that is freed with its last handle.
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
_MOST_TEMPLATES = 1024


class Remote:
    """A remote tensor's payload: a reference to it, its value, or both.

    A small value is known here from the start, and is sent along with each op that takes it.
    """

    __slots__ = ("ref", "value")

    def __init__(self, ref: Ref | None, value: Array | None = None) -> None:
        self.ref, self.value = ref, value


class RemoteTensor(ForeignTensor):
    __slots__ = ()
    owner: "RemoteDevice"
    payload: Remote

    def __repr__(self) -> str:
        if self.dtype is dtypes.resource or self.owner.task.why_gone:
            return self._summary(f"device={self.device!r}")
        return Tensor.__repr__(self)

    def __str__(self) -> str:
        return repr(self) if self.dtype is dtypes.resource else Tensor.__str__(self)


class RemoteDevice(ForeignDevice):
    def __init__(self, attributes: DeviceAttributes, task: Task, own_task: str) -> None:
        super().__init__(attributes.name)
        self.incarnation, self.memory_bytes = attributes.incarnation, attributes.memory_limit
        self.attributes, self.task = attributes, task
        self._here = DeviceSpec.from_string(own_task)
        self._templates = BoundedCache[BoundOp, bytes](_MOST_TEMPLATES)
        self._mirrors: dict[int, tuple[Any, RemoteTensor]] = {}  # Copies of other devices' large tensors.

    def attracts(self, bound: BoundOp, inputs: Sequence[Tensor]) -> bool:
        return False

    def claims(self, bound: BoundOp) -> bool:
        names = devices_named_by(bound)
        return bool(names) and not all(map(self._is_here, names))

    def _is_here(self, name: str) -> bool:
        return DeviceSpec.from_string(name).replace(device_type=None, device_index=None).matches(self._here)

    def run(
        self, context: Placer, bound: BoundOp, inputs: Sequence[Tensor], name: str | None, requested: str
    ) -> Sequence[Tensor]:
        if bound.op.takes_functions:
            for x in inputs:
                if isinstance(x, RemoteTensor):
                    x.owner.task.check_present()
            return run_spanning(context, function_of_op(bound), inputs, context.select(requested))
        is_bound_to_host = "_callback" in bound.attrs or "_context" in bound.attrs
        if is_bound_to_host or any(x.dtype is dtypes.resource and x.owner is None for x in inputs):
            return context.select("").run(context, bound, inputs, name, "")
        return super().run(context, bound, inputs, name, requested)

    def execute(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
        if bound.op.takes_functions:
            return self._call(function_of_op(bound), inputs, bound.dtypes)
        if (template := self._templates.get(bound)) is None:
            template = self._template(bound)
            if len(template) <= wire.SMALL and "shared_name" not in bound.attrs:
                self._templates.put(bound, template)
        return self._enqueue(template, inputs, bound.dtypes)

    def _template(self, bound: BoundOp) -> bytes:
        """The operation without its id and inputs."""
        op, attrs = bound.op, bound.attrs
        operation = Operation(name=op.name, device=self.name)
        for name, attr in op.attrs.items():
            if attr.kind == "tensor":
                operation.attrs[name].tensor.CopyFrom(encode_constant(attrs[name], attrs.get("dtype")))
            elif attrs[name] != attr.default:
                operation.attrs[name].CopyFrom(encode_attr(attr.kind, attrs[name]))
        for name, text in op.saved_hints(attrs).items():
            operation.attrs[name].s = text.encode()
        if op.name == "VarHandleOp" and not attrs["shared_name"]:
            operation.attrs["shared_name"].s = ANONYMOUS.encode()
        elif attrs.get("shared_name") == "" and not self.task.peer.is_native:
            # TensorFlow would give the same table every time.
            operation.attrs["shared_name"].s = f"tailrace_{new_id():x}".encode()
        return operation.SerializeToString()

    def _call(self, function: Function, inputs: Sequence[Tensor], types: Sequence[DType]) -> list[Tensor]:
        operation = Operation(name=self.task.name_of(function), device=self.name, is_function=True)
        return self._enqueue(operation.SerializeToString(), inputs, types)

    def _enqueue(self, template: bytes, inputs: Sequence[Any], types: Sequence[DType]) -> list[Tensor]:
        task = self.task
        operation = (request := task.request()).queue.add().operation
        operation.MergeFromString(template)
        operation.id = op_id = task.new_op_id()
        for x in inputs:
            if (ref := x.payload.ref) is None:
                wire.write(operation.op_inputs.add().tensor, x.payload.value, x.dtype)
            else:
                handle = operation.op_inputs.add().remote_handle
                handle.op_id, handle.output_num, handle.dtype = ref.op_id, ref.slot, x.dtype.as_datatype_enum
                handle.device = handle.op_device = x.owner.name
        response = task.enqueue(request)
        values, shapes, outputs = response.tensor, response.shape, list[Tensor]()
        if len(shapes) != len(types):
            raise InternalError(
                f"{self.name} gave {len(shapes)} outputs of {operation.name}, not {len(types)}"
            )
        for k, dtype in enumerate(types):
            if values and (value := values[k]).dtype:
                array = wire.read(value)._array
                outputs.append(RemoteTensor(self, Remote(None, array), dtype, array.shape))
            else:
                dims = tuple([dim.size for dim in shapes[k].dim])
                outputs.append(RemoteTensor(self, Remote(task.hold(op_id, k)), dtype, dims))
        return outputs

    def copy_in(self, tensor: Tensor) -> Tensor:
        array, dtype = tensor._array, tensor.dtype
        if wire.is_small(array, dtype):
            return RemoteTensor(self, Remote(None, array), dtype, array.shape)
        return RemoteTensor(self, Remote(self.task.put(array, dtype, self.name)), dtype, array.shape)

    def copy_out(self, tensor: Tensor) -> Tensor:
        if tensor.owner is None:  # Every plain tensor has the name of a task that a cluster may have too.
            return tensor
        self.task.check_present()
        remote: Any = tensor.payload  # type: ignore[attr-defined]
        if remote.value is None:
            remote.value = self.task.get(remote.ref, tensor.dtype, self.name)._array
        return Tensor(remote.value, tensor.dtype)

    def dims_of(self, tensor: ForeignTensor) -> Shape:
        return () if tensor.dtype is dtypes.resource else super().dims_of(tensor)

    def receive(self, tensor: Tensor, source: Device | None) -> Tensor:
        if mirror := self._mirrors.get(key := id(tensor)):
            return mirror[1]
        copy: Any
        if isinstance(tensor, RemoteTensor) and tensor.payload.ref is not None:
            copy = self._pull(tensor)
        else:
            copy = super().receive(tensor, source)
        if copy.payload.ref is not None:
            mirrors = self._mirrors
            mirrors[key] = weakref.ref(tensor, lambda _: mirrors.pop(key, None)), copy
        return copy

    def _pull(self, tensor: RemoteTensor) -> Tensor:
        """Have this device's task fetch it from the other, with no detour through this process."""
        source, dtype = tensor.owner, tensor.dtype
        source.task.check_present()
        if dtype is dtypes.resource:
            raise UnimplementedError(f"a resource on {source.name} cannot be copied to {self.name}")
        if source.task.context_id != self.task.context_id:
            return self.copy_in(source.copy_out(tensor))
        if self.task.peer.is_native or source.task is self.task:
            identity = Operation(name="Identity", device=self.name, attrs={"T": encode_attr("type", dtype)})
            return self._enqueue(identity.SerializeToString(), [tensor], [dtype])[0]
        incarnation = int.from_bytes(source.incarnation.to_bytes(8), signed=True)
        edge = {
            "tensor_name": encode_attr("string", f"copy_{new_id()}"),
            "send_device": encode_attr("string", source.name),
            "send_device_incarnation": encode_attr("int", incarnation),
            "recv_device": encode_attr("string", self.name),
        }
        send = Operation(name="_Send", device=source.name, attrs=edge | {"T": encode_attr("type", dtype)})
        receive = Operation(
            name="_Recv", device=self.name, attrs=edge | {"tensor_type": encode_attr("type", dtype)}
        )
        try:
            source._enqueue(send.SerializeToString(), [tensor], [])
            return self._enqueue(receive.SerializeToString(), [], [dtype])[0]
        except OpError as error:
            raise error.at(f"the copy from {task_of(source.name)} to {task_of(self.name)}") from None

    def close(self) -> None:
        self._mirrors.clear()
