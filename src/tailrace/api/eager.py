"""`tr.eager`: what TensorFlow offers only in C, as classes, context managers and exceptions."""

from collections.abc import Callable
from typing import Any

from tailrace.core.interop.foreign_memory import borrow
from tailrace.core.tensor import Tensor
from tailrace.runtime.devices.cancellation import CancellationManager
from tailrace.runtime.devices.context import Context, Executor, active, device_policy
from tailrace.runtime.devices.custom import CustomDevice, DeviceOp, LoggingDevice
from tailrace.runtime.devices.device import Device
from tailrace.runtime.devices.packed import pack_tensors
from tailrace.runtime.devices.parallel import ParallelDevice
from tailrace.runtime.eager.handles import TensorHandle
from tailrace.runtime.eager.op_builder import AttrBuilder, Op

__all__ = [
    "AttrBuilder",
    "CancellationManager",
    "Context",
    "CustomDevice",
    "Device",
    "DeviceOp",
    "Executor",
    "LoggingDevice",
    "Op",
    "ParallelDevice",
    "TensorHandle",
    "current_context",
    "current_executor",
    "device_policy",
    "pack_tensors",
    "wrap_memory",
]


def current_context() -> Context:
    """The one in which the calling thread's ops run."""
    return active().context


def current_executor() -> Executor:
    return active().executor


def wrap_memory(memory: Any, dtype: Any, shape: Any, release: Callable[[], object] | None = None) -> Tensor:
    """A tensor on the start of a contiguous buffer, without a copy unless the buffer is misaligned.

    The owner must not write to it until `release` is called. That happens exactly once: when the last
    tensor or array that uses the memory is gone, or at once if this call fails.
    """
    return Tensor(*borrow(memory, dtype, shape, release))
