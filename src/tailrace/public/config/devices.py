"""The machine's one CPU device, and the logical devices that it is split into."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.api.control.device_scopes import LogicalDevice
from tailrace.core.errors import FailedPreconditionError, invalid
from tailrace.runtime.devices.context import DEFAULT_CONTEXT, active


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    """On a CPU, every field must be None."""

    memory_limit: float | None = None
    experimental_priority: int | None = None
    experimental_device_ordinal: int | None = None


_CPU = PhysicalDevice("/physical_device:CPU:0", "CPU")
_configurations: dict[PhysicalDevice, list[LogicalDeviceConfiguration]] = {}


def check_physical(device: Any) -> None:
    if device != _CPU:
        raise invalid(f"{device!r} is not a physical device", fix="use one from list_physical_devices()")


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return [_CPU] if device_type in (None, "CPU") else []


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    return list_physical_devices(device_type)


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """The CPU cannot be hidden, and there is nothing else to hide."""
    devices = devices if isinstance(devices, list) else [devices]
    for device in devices:
        check_physical(device)
        if device_type not in (None, device.device_type):
            raise invalid(f"{device.name} is not a {device_type} device")
    if not devices and device_type in (None, "CPU"):
        raise invalid(
            "the CPU cannot be hidden",
            fix="to hide only GPUs, call set_visible_devices([], 'GPU')",
            also=RuntimeError,
        )


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    specs = [device.spec for device in active().context.devices if device_type in (None, device.device_type)]
    return [
        LogicalDevice(
            (
                spec.replace(job=None, replica=None, task=None) if spec.job == "localhost" else spec
            ).to_string(),
            str(spec.device_type),
        )
        for spec in specs
    ]


def get_logical_device_configuration(device: PhysicalDevice) -> list[LogicalDeviceConfiguration] | None:
    check_physical(device)
    return list(_configurations[device]) if device in _configurations else None


def set_logical_device_configuration(
    device: PhysicalDevice, logical_devices: Sequence[LogicalDeviceConfiguration]
) -> None:
    """Split the CPU into one logical device for each entry, before any is listed or used by name."""
    check_physical(device)
    wanted = list(logical_devices)
    if any(entry != LogicalDeviceConfiguration() for entry in wanted):
        raise invalid(
            "a logical CPU has no memory limit, priority or ordinal", fix="pass LogicalDeviceConfiguration()"
        )
    if wanted != _configurations.get(device):
        if DEFAULT_CONTEXT.is_in_use:
            raise FailedPreconditionError(
                "the logical devices cannot change once they have been listed or used",
                fix="configure them first, or make a tr.eager.Context",
            ).also(RuntimeError)
        DEFAULT_CONTEXT.set_cpu_count(len(wanted))
        _configurations[device] = wanted


def forget_logical_devices() -> None:
    """Go back to one CPU, which may be split anew. Tensors and variables on the others are lost."""
    DEFAULT_CONTEXT.wait()
    DEFAULT_CONTEXT.set_cpu_count(1)
    DEFAULT_CONTEXT.is_in_use = False
    _configurations.clear()


def get_soft_device_placement() -> bool:
    return active().context.soft_placement


def set_soft_device_placement(enabled: bool) -> None:
    """If on, as it is at first, an op that asks for a device which its task lacks runs on the first CPU."""
    active().context.soft_placement = bool(enabled)
