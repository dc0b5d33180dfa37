"""`tr.data`: input pipelines."""

from tailrace.api.data import experimental
from tailrace.api.data.dataset import DatasetSpec
from tailrace.api.data.dataset import DatasetV2 as Dataset
from tailrace.api.data.iterator import Iterator, IteratorSpec, NumpyIterator
from tailrace.api.data.options import Options, ThreadingOptions
from tailrace.api.data.readers import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from tailrace.ops.data.datasets import AUTOTUNE
from tailrace.ops.data.datasets import INFINITE as INFINITE_CARDINALITY
from tailrace.ops.data.datasets import UNKNOWN as UNKNOWN_CARDINALITY

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Dataset",
    "DatasetSpec",
    "FixedLengthRecordDataset",
    "Iterator",
    "IteratorSpec",
    "NumpyIterator",
    "Options",
    "TFRecordDataset",
    "TextLineDataset",
    "ThreadingOptions",
    "experimental",
]
