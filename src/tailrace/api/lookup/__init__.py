"""`tr.lookup`: tables from keys to values."""

from tailrace.api.lookup import experimental as experimental
from tailrace.api.lookup.initializers import KeyValueTensorInitializer as KeyValueTensorInitializer
from tailrace.api.lookup.initializers import TextFileIndex as TextFileIndex
from tailrace.api.lookup.initializers import TextFileInitializer as TextFileInitializer
from tailrace.api.lookup.tables import StaticHashTable as StaticHashTable
from tailrace.api.lookup.tables import StaticVocabularyTable as StaticVocabularyTable
