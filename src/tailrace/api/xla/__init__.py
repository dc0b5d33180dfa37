"""`tr.xla`."""

from tailrace.api.xla import experimental

__all__ = ["experimental"]
