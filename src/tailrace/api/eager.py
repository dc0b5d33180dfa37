"""`tr.eager`: what TensorFlow offers only in C, as classes, context managers and exceptions."""

from tailrace.core.interop.foreign_memory import wrap_memory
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
