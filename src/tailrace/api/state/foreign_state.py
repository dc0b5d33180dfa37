"""The state of a variable on a foreign device, for code such as checkpoints that uses states directly."""

import weakref
from collections.abc import Iterator

from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.process.with_blocks import block
from tailrace.core.resources import VariableState
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import init_scope
from tailrace.runtime.devices.context import dispatching


class ForeignState(VariableState):
    """It holds no value: each use is an op on the handle that the device gave out."""

    def __init__(self, name: str, dtype: DType, shape: Shape, handle: Tensor) -> None:
        super().__init__(name, dtype, shape)
        self.handle = handle
        VariableState.all.remove(weakref.ref(self))  # That is for finding local memory.

    @block
    def _there(self) -> Iterator[None]:
        with init_scope(), dispatching(self.handle.device):
            yield

    def has_value(self) -> bool:
        with self._there():
            return bool(raw.VarIsInitializedOp(self.handle))

    @property
    def value(self) -> Array | None:
        return self.read() if self.has_value() else None

    def read(self) -> Array:
        with self._there():
            return raw.ReadVariableOp(self.handle, dtype=self.dtype)._array

    def write(self, value: Array | None) -> None:
        with self._there():
            if value is None:
                raw.DestroyResourceOp(self.handle)
            else:
                raw.AssignVariableOp(self.handle, self.handle.owner.literal(Tensor(value, self.dtype)))
