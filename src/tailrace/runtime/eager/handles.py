"""A reference to a tensor that can be queried, copied and released, as TensorFlow's C API has it."""

import math
from typing import Any

from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.tensor import Operand, Tensor
from tailrace.runtime.devices.context import Context, active, dispatching
from tailrace.runtime.devices.pending import PendingTensor

_MOST_ELEMENTS_SHOWN = 10
_LONGEST_VALUE_SHOWN = 200


class TensorHandle(Operand):
    """Ops take it in place of its tensor. Once it is released, or if it is made from None, any use fails."""

    __slots__ = ("_tensor",)

    def __init__(self, value: Any) -> None:
        self._tensor = None if value is None else convert_to_tensor(value)

    def as_tensor(self) -> Tensor:
        if (tensor := self._tensor) is None:
            raise InvalidArgumentError("the handle is null or has been released")
        return tensor

    def release(self) -> None:
        self._tensor = None

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.as_tensor().dtype

    @property
    def dims(self) -> tuple[int, ...]:
        """A length is -1 if the tensor has no one value for it, as on a parallel device."""
        if (dims := self.as_tensor().dims) is None:
            raise UnimplementedError("the tensor's rank is not known")
        return tuple(-1 if length is None else length for length in dims)

    @property
    def dims_on_device(self) -> tuple[int, ...]:
        """With any padding that the device adds. A CPU adds none."""
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def num_elements(self) -> int:
        """-1 if a length is."""
        return -1 if -1 in (dims := self.dims) else math.prod(dims)

    def dim(self, index: int) -> int:
        if not 0 <= index < self.rank:
            raise InvalidArgumentError(f"a tensor of rank {self.rank} has no dimension {index}")
        return self.dims[index]

    @property
    def device(self) -> str:
        """The one that ran its op."""
        return self.as_tensor().device

    @property
    def backing_device(self) -> str:
        """The one that holds its bytes."""
        return self.as_tensor().backing_device

    @property
    def device_type(self) -> str | None:
        return DeviceSpec.from_string(self.device).device_type

    @property
    def device_index(self) -> int | None:
        return DeviceSpec.from_string(self.device).device_index

    @property
    def is_ready(self) -> bool:
        """False while its op is queued or running."""
        tensor = self.as_tensor()
        return not isinstance(tensor, PendingTensor) or tensor.is_ready

    def error(self) -> OpError | None:
        """Wait for its op, and give that op's error if it failed."""
        if isinstance(tensor := self.as_tensor(), PendingTensor):
            try:
                tensor.result()
            except OpError as error:
                return error
        return None

    def copy(self) -> "TensorHandle":
        """Another handle to the same memory, which is released separately."""
        return TensorHandle(self.as_tensor())

    def copy_to(self, device: str, context: Context | None = None) -> "TensorHandle":
        """The device must exist, even with soft placement."""
        context, tensor = context or active().context, self.as_tensor()
        if (destination := context.find(device)).is_custom:
            source = tensor.settled()
            return TensorHandle(source if destination.holds(source) else context.move(source, destination))
        with dispatching(destination.name, chosen_context=context):
            return TensorHandle(raw.Identity(tensor))

    def resolve(self) -> Tensor:
        """Wait for the value, and give it as a plain tensor, which depends on no context."""
        return Tensor(self.as_tensor()._array, self.dtype)

    def __repr__(self) -> str:
        if self._tensor is None:
            return "TensorHandle(None)"
        if not self.is_ready:
            return f"TensorHandle(<pending>, dtype={self.dtype})"
        if error := self.error():
            return f"TensorHandle(<{type(error).__name__}>, dtype={self.dtype})"
        if (owner := self._tensor.settled().owner) and owner.is_custom:
            return f"TensorHandle({self._tensor})"
        elements = self._tensor._array.flat[:_MOST_ELEMENTS_SHOWN]
        value = " ".join(map(str, elements))
        is_cut = len(value) > _LONGEST_VALUE_SHOWN or len(elements) < self.num_elements
        value = value[:_LONGEST_VALUE_SHOWN] + " ..." * is_cut
        return f"TensorHandle({f'[{value}]' if self.rank else value}, shape={self.dims}, dtype={self.dtype})"
