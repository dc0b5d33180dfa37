"""A device is an object that executes ops, and copies tensors in and out.

A tensor names its device, and a context finds the device by that name. A plain Tensor is on the host,
which is also the first CPU.

A foreign device is one whose tensors hold no local array: a remote, custom or parallel one. To make one,
subclass ForeignDevice, give out ForeignTensors, and call `add_device` on a context, which may be the default.

- A ForeignTensor holds any payload, and its device as `owner`. Its shape is asked for when first needed, and
  its value, as by `numpy()`, comes from `copy_out`. The payload's own `__del__` can free what it stands for.
- An op reaches the device if it is placed there, if it takes a resource that is there, or if it is not
  placed and the device `attracts` it by an input. That holds outside any `device` block too.
- So do calls, branches and loops. A call's inputs include its captures, such as the handles of variables.
  A device may also `claim` one whose nodes ask for it.
- `run` gets the op with its inputs wherever they are. By default it has the device `receive` each, which
  is the hook for copies between two foreign devices, and then calls `execute`.
- A variable that is made on the device uses only ops, and the device sees the handle that it gave out.
  Tapes are above all this, and need only that each output is a new tensor.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from tailrace.core.bound_op import BoundOp
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dtypes import Array, DType
from tailrace.core.eager_execution import EagerContext, run_eagerly
from tailrace.core.opdef import Effect
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import DEFAULT_DEVICE, Tensor
from tailrace.ops.control.collective_groups import Exchange, acting_as, default_exchange

_UNASKED: Any = object()


class Placer(Protocol):
    """What a device may ask of the context that gives it an op."""

    soft_placement: bool

    @property
    def devices(self) -> list["Device"]: ...
    def select(self, name: str) -> "Device": ...
    def place(self, requested: str, bound: BoundOp, inputs: Sequence[Tensor]) -> "Device": ...
    def move(self, tensor: Tensor, destination: "Device") -> Tensor: ...


class Device(ABC):
    memory_bytes = 0
    is_custom = False  # If so, it is not listed, and no device policy applies to its inputs.

    def __init__(self, name: str) -> None:
        self.name, self.spec = name, DeviceSpec.from_string(name)
        # Tells it from an earlier device of the same name.
        self.incarnation = int.from_bytes(os.urandom(8)) | 1

    @property
    def device_type(self) -> str:
        return self.spec.device_type or ""

    def holds(self, tensor: Tensor) -> bool:
        return tensor.owner is None and tensor.device == self.name

    def run(
        self, context: Placer, bound: BoundOp, inputs: Sequence[Tensor], name: str | None, requested: str
    ) -> Sequence[Tensor]:
        """Run an op whose inputs are ready, but anywhere. `requested` is empty if it was not placed."""
        return self.execute(bound, [x if self.holds(x) else context.move(x, self) for x in inputs], name)

    def receive(self, tensor: Tensor, source: "Device | None") -> Tensor:
        """Another device's tensor, on this one. Without a source, it is in the host's memory."""
        return self.copy_in(source.copy_out(tensor) if source else Tensor(tensor._array, tensor.dtype))

    def literal(self, tensor: Tensor) -> Tensor:
        """A constant that is made inside its `device` block."""
        return self.copy_in(tensor)

    @abstractmethod
    def execute(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
        """Run an op whose inputs are ready, and on this device."""

    @abstractmethod
    def copy_in(self, tensor: Tensor) -> Tensor:
        """A plain tensor's value, on this device."""

    @abstractmethod
    def copy_out(self, tensor: Tensor) -> Tensor:
        """The value of one of this device's tensors, as a plain tensor."""

    @abstractmethod
    def close(self) -> None:
        """Called once, when it is removed or its context closes."""

    def __repr__(self) -> str:
        return f"<device {self.name}>"


class ForeignDevice(Device):
    comes_first = False  # If so, it gets every op with an input here, wherever that is placed.

    def holds(self, tensor: Tensor) -> bool:
        return tensor.owner is self

    def attracts(self, bound: BoundOp, inputs: Sequence[Tensor]) -> bool:
        """Whether an op that is not placed comes here for an input's sake. If not, that is copied out."""
        return True

    def claims(self, bound: BoundOp) -> bool:
        """Whether an op that takes functions comes here rather than to a CPU, whatever its inputs.

        It is asked on every call, so remember the answer in `function.derived`.
        """
        return False

    def dims_of(self, tensor: "ForeignTensor") -> Shape:
        """The shape of one of its tensors that was made without. It is asked once."""
        return self.copy_out(tensor).dims


class ForeignTensor(Tensor):
    __slots__ = ("_dims", "_original", "known", "owner", "payload")
    owner: ForeignDevice
    _original: Tensor  # Only an alias has it, to put off the payload's release.

    def __init__(self, owner: ForeignDevice, payload: Any, dtype: DType, dims: Shape = _UNASKED) -> None:
        self.owner, self.payload, self.dtype, self._dims = owner, payload, dtype, dims
        self.known: Array | None = None  # The value of an integer constant, which may be needed as an axis.

    @property
    def _array(self) -> Array:  # type: ignore[override]
        return self.owner.copy_out(self)._array

    @property
    def dims(self) -> Shape:
        if self._dims is _UNASKED:
            self._dims = self.owner.dims_of(self)
        return self._dims

    @property
    def static(self) -> Static:
        return Static(self.dtype, self.dims, self.known)

    @property
    def device(self) -> str:
        return self.owner.name

    @property
    def is_in_host_memory(self) -> bool:
        return False


class PlacedTensor(Tensor):
    """A tensor on a CPU other than the first."""

    __slots__ = ("_device",)

    def __init__(self, array: Array, dtype: DType, device: str) -> None:
        self._array, self.dtype, self._device = array, dtype, device

    @property
    def device(self) -> str:
        return self._device


def alias_of(x: Tensor) -> Tensor:
    """Tapes tell tensors apart by their identity, so an output is never an input itself."""
    if not isinstance(x, ForeignTensor):
        return Tensor(x._array, x.dtype) if type(x) is Tensor else PlacedTensor(x._array, x.dtype, x.device)
    alias = type(x)(x.owner, x.payload, x.dtype, x._dims)
    alias._original = getattr(x, "_original", x)
    return alias


class CpuDevice(Device):
    """Each has its own named resources. All share the host's memory, so a copy between them is free."""

    def __init__(
        self, index: int, state: EagerContext | None = None, exchange: Exchange | None = None
    ) -> None:
        super().__init__(DeviceSpec.from_string(DEFAULT_DEVICE).replace(device_index=index).to_string())
        self.state = state or EagerContext()
        self.memory_bytes = _host_memory()
        self._is_first = index == 0
        self._membership = {"exchange": exchange or default_exchange, "cpu": index}

    def execute(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
        if bound.op.effect is Effect.WRITES or bound.op.takes_functions:  # It may be, or hold, a collective.
            with acting_as(**self._membership):
                outputs = run_eagerly(bound, inputs, name, self.state)
        else:
            outputs = run_eagerly(bound, inputs, name, self.state)
        return outputs if self._is_first else list(map(self.copy_in, outputs))

    def move_to_task(self, job: str, task: int) -> None:
        self.spec = self.spec.replace(job=job, task=task)
        self.name = self.spec.to_string()
        self._is_first = self.name == DEFAULT_DEVICE

    def copy_in(self, tensor: Tensor) -> Tensor:
        return tensor if self._is_first else PlacedTensor(tensor._array, tensor.dtype, self.name)

    def copy_out(self, tensor: Tensor) -> Tensor:
        return tensor if type(tensor) is Tensor else Tensor(tensor._array, tensor.dtype)

    def close(self) -> None:
        self.state.resources.clear()


def _host_memory() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return 0
