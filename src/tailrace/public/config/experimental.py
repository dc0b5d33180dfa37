"""`tr.config.experimental`."""

from tailrace.core.process import determinism
from tailrace.public.config.devices import LogicalDeviceConfiguration as VirtualDeviceConfiguration
from tailrace.public.config.devices import (
    get_logical_device_configuration as get_virtual_device_configuration,
)
from tailrace.public.config.devices import (
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_visible_devices,
)
from tailrace.public.config.devices import (
    set_logical_device_configuration as set_virtual_device_configuration,
)
from tailrace.runtime.devices.context import Executor, active, checked_policy, choose

__all__ = [
    "VirtualDeviceConfiguration",
    "enable_op_determinism",
    "get_device_policy",
    "get_synchronous_execution",
    "get_virtual_device_configuration",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "set_device_policy",
    "set_synchronous_execution",
    "set_virtual_device_configuration",
    "set_visible_devices",
]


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
