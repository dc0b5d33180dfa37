"""`tr.config`: devices, threads, and how ops and functions execute."""

from typing import TYPE_CHECKING

from tailrace.api.control.device_scopes import LogicalDevice
from tailrace.api.functions.function import Function
from tailrace.core.errors import invalid
from tailrace.core.lazy_names import lazy_names
from tailrace.core.process import memory_budget
from tailrace.public.config import experimental, optimizer, threading
from tailrace.public.config.devices import (
    LogicalDeviceConfiguration,
    PhysicalDevice,
    get_logical_device_configuration,
    get_soft_device_placement,
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_logical_device_configuration,
    set_soft_device_placement,
    set_visible_devices,
)

if TYPE_CHECKING:  # They need gRPC.
    from tailrace.cluster.connect import experimental_connect_to_cluster as experimental_connect_to_cluster
    from tailrace.cluster.connect import experimental_connect_to_host as experimental_connect_to_host
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)

__all__ = [
    "LogicalDevice",
    "LogicalDeviceConfiguration",
    "PhysicalDevice",
    "experimental",
    "experimental_functions_run_eagerly",
    "experimental_run_functions_eagerly",
    "functions_run_eagerly",
    "get_logical_device_configuration",
    "get_memory_budget",
    "get_soft_device_placement",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "optimizer",
    "run_functions_eagerly",
    "set_logical_device_configuration",
    "set_memory_budget",
    "set_soft_device_placement",
    "set_visible_devices",
    "threading",
]


def run_functions_eagerly(run_eagerly: bool) -> None:
    """For debugging: every `function` calls its Python code instead of a trace."""
    Function.runs_eagerly = bool(run_eagerly)


def functions_run_eagerly() -> bool:
    return Function.runs_eagerly


def set_memory_budget(size: int | str | None) -> None:
    """Limit the memory that is kept between calls to make them quicker. Weights do not count.

    `size` is a number of bytes, or text such as "512M". None restores the default.
    """
    nbytes = memory_budget.parse_size(str(size))
    if nbytes is None and size is not None:
        raise invalid(f"{size!r} is not a size", fix="give a number of bytes, or text such as '512M'")
    memory_budget.request(nbytes)


def get_memory_budget() -> int:
    """In bytes."""
    return memory_budget.limit()


experimental_run_functions_eagerly = run_functions_eagerly
experimental_functions_run_eagerly = functions_run_eagerly
