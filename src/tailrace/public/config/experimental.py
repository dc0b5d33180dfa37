"""`tr.config.experimental`."""

from typing import Any

from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import invalid
from tailrace.core.process import determinism
from tailrace.public.config.devices import LogicalDeviceConfiguration as VirtualDeviceConfiguration
from tailrace.public.config.devices import (
    PhysicalDevice,
    check_physical,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_visible_devices,
)
from tailrace.public.config.devices import (
    get_logical_device_configuration as get_virtual_device_configuration,
)
from tailrace.public.config.devices import (
    set_logical_device_configuration as set_virtual_device_configuration,
)
from tailrace.runtime.devices.context import Executor, active, checked_policy, choose

__all__ = [
    "VirtualDeviceConfiguration",
    "enable_op_determinism",
    "enable_tensor_float_32_execution",
    "get_device_details",
    "get_device_policy",
    "get_memory_growth",
    "get_memory_info",
    "get_memory_usage",
    "get_synchronous_execution",
    "get_virtual_device_configuration",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "reset_memory_stats",
    "set_device_policy",
    "set_memory_growth",
    "set_synchronous_execution",
    "set_virtual_device_configuration",
    "set_visible_devices",
    "tensor_float_32_execution_enabled",
]

_allows_tensor_float_32 = True


def enable_op_determinism() -> None:
    """From now on, the same calls give the same bits on every run. Random ops must have seeds.

    Each function is compiled when it is first called, so that timing does not decide which code answers.
    """
    determinism.is_enabled = True


def get_device_policy() -> str:
    return active().policy


def set_device_policy(device_policy: str | None) -> None:
    """For the calling thread: 'explicit', 'warn', 'silent' or 'silent_for_int32'. None means 'silent'."""
    policy = checked_policy("silent" if device_policy is None else device_policy)
    if policy != active().policy:
        choose(chosen_policy=None if policy == active().context.device_policy else policy)


def get_synchronous_execution() -> bool:
    return not active().executor.is_async


def set_synchronous_execution(enable: bool | None) -> None:
    """For the calling thread. False queues its ops; a change first waits for those that are queued."""
    dispatcher, is_async = active(), not (enable or enable is None)
    if is_async != dispatcher.executor.is_async:
        dispatcher.executor.wait()
        choose(
            chosen_executor=None if is_async == dispatcher.context.executor.is_async else Executor(is_async)
        )


def enable_tensor_float_32_execution(enabled: bool) -> None:
    """It concerns only GPUs."""
    global _allows_tensor_float_32
    _allows_tensor_float_32 = bool(enabled)


def tensor_float_32_execution_enabled() -> bool:
    return _allows_tensor_float_32


def get_device_details(device: PhysicalDevice) -> dict[str, Any]:
    """Only a GPU has any."""
    check_physical(device)
    return {}


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """As in TensorFlow, it is an error for the CPU."""
    check_physical(device)
    raise invalid("memory growth is a setting of GPUs", fix="set it for each of list_physical_devices('GPU')")


def get_memory_growth(device: PhysicalDevice) -> bool:
    check_physical(device)
    raise invalid("memory growth is a setting of GPUs", also=KeyError)


def get_memory_info(device: str) -> dict[str, int]:
    """As in TensorFlow, a CPU's allocations are not counted."""
    wanted = DeviceSpec.from_string(device)
    if not any(wanted.matches(x.spec) for x in active().context.devices):
        raise invalid(f"there is no device {device!r}", fix="use one from list_logical_devices()")
    return {"current": 0, "peak": 0}


def get_memory_usage(device: str) -> int:
    return get_memory_info(device)["current"]


def reset_memory_stats(device: str) -> None:
    get_memory_info(device)
