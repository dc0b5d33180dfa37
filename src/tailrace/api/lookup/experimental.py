"""`tr.lookup.experimental`."""

from tailrace.api.lookup.tables import DenseHashTable, MutableHashTable

__all__ = ["DenseHashTable", "MutableHashTable"]
