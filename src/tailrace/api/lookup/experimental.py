"""`tr.lookup.experimental`."""

from tailrace.api.lookup.tables import MutableHashTable

__all__ = ["MutableHashTable"]
