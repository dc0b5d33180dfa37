"""What sessions and contexts have in common: a config, and a list of devices."""

from typing import Any

from tailrace.capi.boundary import Calls, Pointer, export, exported
from tailrace.capi.values import bytes_at, item_at
from tailrace.core import protos
from tailrace.runtime.devices.device import Device

_FULL_TRACE = 3


def parse_config(proto: Pointer, length: int) -> protos.ConfigProto:
    return protos.parse(protos.ConfigProto, bytes_at(proto, length), "the config")


@exported
def TF_CreateConfig(enable_xla: bool, allow_growth: bool, cpu_count: int) -> bytes:
    config = protos.ConfigProto(device_count={"CPU": cpu_count}, gpu_options={"allow_growth": allow_growth})
    return config.SerializeToString()


@exported
def TF_CreateRunOptions(enable_full_trace: bool) -> bytes:
    return protos.RunOptions(trace_level=_FULL_TRACE * enable_full_trace).SerializeToString()


class DeviceList(list[Device]):
    pass


Calls(DeviceList).deleter("TF_DeleteDeviceList")


@exported
def TF_DeviceListCount(listed: DeviceList) -> int:
    return len(listed)


def _export_field(name: str, attribute: str, gives: type) -> None:
    def read(listed: DeviceList, index: int) -> Any:
        return getattr(item_at(listed, index, "device"), attribute)

    export(name, read, [DeviceList, int, gives])


_export_field("TF_DeviceListName", "name", str)
_export_field("TF_DeviceListType", "device_type", str)
_export_field("TF_DeviceListMemoryBytes", "memory_bytes", int)
_export_field("TF_DeviceListIncarnation", "incarnation", int)
