"""`tr.device` and `tr.executing_eagerly`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from tailrace.core.device_spec import DeviceSpec, merge_names
from tailrace.core.errors import UnimplementedError
from tailrace.core.process.with_blocks import WithBlock
from tailrace.core.scope import current, switch
from tailrace.runtime.devices.context import choose


class LogicalDevice(NamedTuple):
    name: str
    device_type: str


class _DeviceBlock(WithBlock[None]):
    def __init__(self, name: str | None) -> None:
        self._name = name

    def _inside(self) -> Iterator[None]:
        outer = current()
        choose("" if self._name is None else merge_names(outer.device, self._name))
        inner = current()
        try:
            yield
        finally:
            if current() is inner:
                switch(outer)
            else:  # A tape may have ended inside the block.
                choose(outer.device)


def device(device_name: Any) -> AbstractContextManager[None]:
    """Ops inside this block run on the device, or in a graph are marked with it.

    What the name leaves out comes from the enclosing block. None forgets the enclosing blocks.
    """
    if callable(device_name):
        raise UnimplementedError("a device is chosen by name, not by a function").also(RuntimeError)
    if isinstance(device_name, DeviceSpec):
        device_name = device_name.to_string()
    elif isinstance(device_name, LogicalDevice):
        device_name = device_name.name
    if device_name is not None and not isinstance(device_name, str):
        DeviceSpec.from_string(device_name)  # It explains what is wrong.
    return _DeviceBlock(None if device_name is None else merge_names("", device_name))


def executing_eagerly() -> bool:
    """False while a graph is being built or a function traced."""
    return current().graph is None
