"""The options of saving and loading. Those that tailrace lacks are refused as soon as they are set."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.api.wrapping import refuse
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import UnimplementedError


def _require_local(io_device: str | None) -> None:
    if DeviceSpec.from_string(io_device or "").job not in (None, "localhost"):
        cause = f"files are read and written by this process, not on {io_device!r}"
        raise UnimplementedError(cause, fix="leave experimental_io_device out")


@dataclass
class CheckpointOptions:
    """A write is complete when it returns, whatever `enable_async` allows."""

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    experimental_write_callbacks: Sequence[Callable[..., object]] | None = None
    enable_async: bool = False
    experimental_skip_slot_variables: bool = False
    experimental_sharding_callback: Any = None

    def __post_init__(self) -> None:
        _require_local(self.experimental_io_device)
        refuse(
            experimental_skip_slot_variables=self.experimental_skip_slot_variables,
            experimental_sharding_callback=self.experimental_sharding_callback,
        )

    def report_written(self, prefix: str) -> None:
        """A callback takes the prefix, or nothing."""
        for callback in self.experimental_write_callbacks or ():
            callback(*[prefix][: len(inspect.signature(callback).parameters)])


@dataclass
class LoadOptions:
    """A variable that the checkpoint lacks fails only when it is read, as `allow_partial_checkpoint` asks."""

    allow_partial_checkpoint: bool = False
    experimental_io_device: str | None = None
    experimental_skip_checkpoint: bool = False
    experimental_variable_policy: Any = None
    experimental_load_function_aliases: bool = False

    def __post_init__(self) -> None:
        _require_local(self.experimental_io_device)
        refuse(**{name: value for name, value in vars(self).items() if name not in _IMPLEMENTED})


@dataclass
class SaveOptions:
    namespace_whitelist: Any = None
    save_debug_info: bool = False
    function_aliases: Any = None
    experimental_debug_stripper: bool = False
    experimental_io_device: str | None = None
    experimental_variable_policy: Any = None
    experimental_custom_gradients: bool = True  # Without them, differentiating such a node is an error.
    experimental_image_format: bool = False
    experimental_skip_saver: bool = False
    experimental_sharding_callback: Any = None
    extra_tags: Any = None

    def __post_init__(self) -> None:
        _require_local(self.experimental_io_device)
        refuse(**{name: value or None for name, value in vars(self).items() if name not in _IMPLEMENTED})


_IMPLEMENTED = (
    *("allow_partial_checkpoint", "experimental_custom_gradients", "experimental_io_device"),
    *("experimental_load_function_aliases", "extra_tags", "function_aliases"),
)
