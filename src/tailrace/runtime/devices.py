"""A device is an object that executes ops, and copies tensors in and out.

A tensor names its device, and a context finds the device by that name. A plain Tensor is on the host,
which is also the first CPU.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

from tailrace.core.bound import BoundOp
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dtypes import Array, DType
from tailrace.core.eager import EagerContext, run_eagerly
from tailrace.core.tensor import DEFAULT_DEVICE, Tensor


class Device(ABC):
    memory_bytes = 0

    def __init__(self, name: str) -> None:
        self.name, self.spec = name, DeviceSpec.from_string(name)
        # Tells it from an earlier device of the same name.
        self.incarnation = int.from_bytes(os.urandom(8)) | 1

    @property
    def device_type(self) -> str:
        return self.spec.device_type or ""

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
        """Called once, when its context closes."""

    def __repr__(self) -> str:
        return f"<device {self.name}>"


class PlacedTensor(Tensor):
    """A tensor on a CPU other than the first."""

    __slots__ = ("_device",)

    def __init__(self, array: Array, dtype: DType, device: str) -> None:
        self._array, self.dtype, self._device = array, dtype, device

    @property
    def device(self) -> str:
        return self._device


class CpuDevice(Device):
    """Each has its own named resources. All share the host's memory, so a copy between them is free."""

    def __init__(self, index: int, state: EagerContext | None = None) -> None:
        super().__init__(DeviceSpec.from_string(DEFAULT_DEVICE).replace(device_index=index).to_string())
        self.state = state or EagerContext()
        self.memory_bytes = _host_memory()
        self._is_first = index == 0

    def execute(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
        outputs = run_eagerly(bound, inputs, name, self.state)
        return outputs if self._is_first else list(map(self.copy_in, outputs))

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
