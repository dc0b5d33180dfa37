"""`tr.experimental.dlpack`."""

from tailrace.core.interop.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
