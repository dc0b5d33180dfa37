"""What sessions and contexts have in common: a config, and a list of devices."""

import ctypes
import sys
from collections.abc import Iterable
from contextlib import suppress

from tailrace.capi.boundary import Pointer, export_deleter, exported
from tailrace.capi.values import bytes_at, item_at
from tailrace.core import protos
from tailrace.core.errors import FailedPreconditionError
from tailrace.runtime.devices import Device

_FULL_TRACE = 3
_BLAS_SETTERS = ("scipy_openblas_set_num_threads64_", "openblas_set_num_threads", "MKL_Set_Num_Threads")


def parse_config(proto: Pointer, length: int) -> protos.ConfigProto:
    return protos.parse(protos.ConfigProto, bytes_at(proto, length), "the config")


def limit_threads(config: protos.ConfigProto) -> None:
    """For the process. A C client has no other way to reach NumPy's BLAS, which interpreted ops use."""
    if (count := config.intra_op_parallelism_threads) <= 0:
        return
    from tailrace.compiler.cpu import pool

    try:
        pool.request_threads(count)
    except FailedPreconditionError:  # As in TensorFlow, the pool is made once.
        return
    with suppress(OSError, KeyError):
        numpy = ctypes.CDLL(sys.modules["numpy._core._multiarray_umath"].__file__)
        for name in _BLAS_SETTERS:
            if hasattr(numpy, name):
                getattr(numpy, name)(min(count, pool.MAX_THREADS))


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
