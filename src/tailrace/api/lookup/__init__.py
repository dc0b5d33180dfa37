"""`tr.lookup`: tables from keys to values."""

from tailrace.api.lookup import experimental
from tailrace.api.lookup.initializers import KeyValueTensorInitializer, TextFileIndex, TextFileInitializer
from tailrace.api.lookup.tables import StaticHashTable, StaticVocabularyTable

__all__ = [
    "KeyValueTensorInitializer",
    "StaticHashTable",
    "StaticVocabularyTable",
    "TextFileIndex",
    "TextFileInitializer",
    "experimental",
]
