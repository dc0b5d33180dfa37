"""`tr.eager`: what TensorFlow offers only in C, as classes, context managers and exceptions."""

from tailrace.core.foreign_memory import wrap_memory
from tailrace.runtime.cancellation import CancellationManager
from tailrace.runtime.context import Context
from tailrace.runtime.custom import CustomDevice, DeviceOp, LoggingDevice
from tailrace.runtime.devices import Device
from tailrace.runtime.dispatcher import active, device_policy
from tailrace.runtime.executor import Executor
from tailrace.runtime.handles import TensorHandle
from tailrace.runtime.op_builder import AttrBuilder, Op
from tailrace.runtime.packed import pack_tensors
from tailrace.runtime.parallel import ParallelDevice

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
