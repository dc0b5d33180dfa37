"""What tests ask about the machine and the build."""

import platform

from tailrace.core.scope import wait_for_queue
from tailrace.public.config.devices import list_logical_devices

_CPU_TARGETS = {"x86": ("x86_64", "amd64"), "aarch64": ("aarch64", "arm64")}


def gpu_device_name() -> str:
    """That of the first GPU, which only a plugin can supply, or else the empty string."""
    return next((device.name for device in list_logical_devices("GPU")), "")


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: object = None) -> bool:
    """A plugin's GPU does not count as CUDA's."""
    return bool(gpu_device_name()) and not cuda_only and min_cuda_compute_capability is None


def is_built_with_cuda() -> bool:
    return False


is_built_with_rocm = is_built_with_gpu_support = is_built_with_cuda


def is_built_with_xla() -> bool:
    """True, since what callers want to know is whether `jit_compile=True` works."""
    return True


def is_cpu_target_available(target: str) -> bool:
    """Code is generated only for the machine that runs it."""
    return platform.machine().lower() in _CPU_TARGETS.get(target, ())


def sync_devices() -> None:
    """Wait for the ops that have been queued."""
    wait_for_queue()
