"""What sessions and contexts have in common: a config, and a list of devices."""

from collections.abc import Iterable

from tailrace.capi.boundary import Pointer, export_deleter, exported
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


class DeviceList:
    def __init__(self, devices: Iterable[Device]) -> None:
        self.devices = list(devices)

    def at(self, index: int) -> Device:
        return item_at(self.devices, index, "device")


export_deleter("TF_DeleteDeviceList", DeviceList)


@exported
def TF_DeviceListCount(listed: DeviceList) -> int:
    return len(listed.devices)


@exported
def TF_DeviceListName(listed: DeviceList, index: int) -> str:
    return listed.at(index).name


@exported
def TF_DeviceListType(listed: DeviceList, index: int) -> str:
    return listed.at(index).device_type


@exported
def TF_DeviceListMemoryBytes(listed: DeviceList, index: int) -> int:
    return listed.at(index).memory_bytes


@exported
def TF_DeviceListIncarnation(listed: DeviceList, index: int) -> int:
    return listed.at(index).incarnation
