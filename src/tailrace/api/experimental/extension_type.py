"""`tr.experimental.extension_type`."""

from tailrace.api.extension_types.classes import as_dict

__all__ = ["as_dict"]
