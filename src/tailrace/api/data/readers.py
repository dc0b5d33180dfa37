"""Datasets of the records in files. `buffer_size` is a hint, and changes nothing."""

import os
from collections.abc import Callable
from typing import Any

from tailrace.api.control.graph_scopes import last_operation
from tailrace.api.data.dataset import DatasetV2, checked, made_by
from tailrace.api.io.features import csv_defaults
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.wrapping import reshaped
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import Operation
from tailrace.ops.data.datasets import AUTOTUNE

_TEXT = TensorSpec((), dtypes.string)
_BUFFER_BYTES = 256 << 10  # As TensorFlow writes it in a graph.


def _without_paths(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_without_paths, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _names(filenames: Any) -> Tensor:
    try:
        return reshaped(convert_to_tensor(_without_paths(filenames), dtypes.string), [-1])
    except InvalidArgumentError as error:
        raise error.also(TypeError).at("filenames") from None


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _require_strings(dataset: Any, what: str) -> None:
    spec = checked(dataset, what).element_spec
    if not (isinstance(spec, TensorSpec) and _TEXT.is_compatible_with(spec)):
        raise invalid(f"{what} must give string scalars, but gives {spec!r}", also=TypeError)


class _FileDataset(DatasetV2):
    def __init__(self, filenames: Any, read: Callable[[Tensor], DatasetV2], num_parallel_reads: Any) -> None:
        """`filenames` may be a dataset. With `num_parallel_reads`, so many files give a record in turn."""
        if isinstance(filenames, DatasetV2):
            _require_strings(filenames, "filenames")
        if num_parallel_reads is None:
            records = (
                filenames.flat_map(read) if isinstance(filenames, DatasetV2) else read(_names(filenames))
            )
        else:
            names = (
                filenames if isinstance(filenames, DatasetV2) else self.from_tensor_slices(_names(filenames))
            )
            is_automatic = isinstance(num_parallel_reads, int) and num_parallel_reads == AUTOTUNE
            cycle = None if is_automatic else num_parallel_reads
            records = names.interleave(read, cycle, 1, num_parallel_reads)
        super().__init__(records._variant_tensor, _TEXT)


def _reader(op_name: str, name: str | None, *settings: Any) -> Callable[[Tensor], DatasetV2]:
    return lambda filenames: made_by(op_name, _TEXT, filenames, *settings, name=name)


class TFRecordDataset(_FileDataset):
    """The records of TFRecord files, whose checksums are verified."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        read = _reader("TFRecordDataset", name, _or(compression_type, ""), _or(buffer_size, _BUFFER_BYTES))
        super().__init__(filenames, read, num_parallel_reads)


class TextLineDataset(_FileDataset):
    """The lines of text files, without their ends."""

    def __init__(
        self,
        filenames: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        read = _reader("TextLineDataset", name, _or(compression_type, ""), _or(buffer_size, _BUFFER_BYTES))
        super().__init__(filenames, read, num_parallel_reads)


class FixedLengthRecordDataset(_FileDataset):
    """The records of one length that lie between each file's header and its footer."""

    def __init__(
        self,
        filenames: Any,
        record_bytes: Any,
        header_bytes: Any = None,
        footer_bytes: Any = None,
        buffer_size: Any = None,
        compression_type: Any = None,
        num_parallel_reads: Any = None,
        name: str | None = None,
    ) -> None:
        sizes = _or(header_bytes, 0), record_bytes, _or(footer_bytes, 0), _or(buffer_size, _BUFFER_BYTES)
        read = _reader("FixedLengthRecordDatasetV2", name, *sizes, _or(compression_type, ""))
        super().__init__(filenames, read, num_parallel_reads)


class CsvDataset(DatasetV2):
    """A tuple of scalars for each record. A column that is required has an empty default, or a dtype."""

    def __init__(
        self,
        filenames: Any,
        record_defaults: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        header: Any = False,
        field_delim: Any = ",",
        use_quote_delim: Any = True,
        na_value: Any = "",
        select_cols: Any = None,
        exclude_cols: Any = None,
    ) -> None:
        defaults = csv_defaults(record_defaults)
        spec = tuple(TensorSpec((), x.dtype) for x in defaults)
        files = _names(filenames), _or(compression_type, ""), _or(buffer_size, _BUFFER_BYTES)
        dialect = header, field_delim, use_quote_delim, na_value
        columns = _or(select_cols, []), defaults, _or(exclude_cols, [])
        super().__init__(made_by("CSVDatasetV2", spec, *files, *dialect, *columns)._variant_tensor, spec)


class TFRecordWriter:
    """Writes a whole dataset of strings to a TFRecord file."""

    def __init__(self, filename: Any, compression_type: Any = None) -> None:
        self._settings = _without_paths(filename), _or(compression_type, "")

    def write(self, dataset: DatasetV2) -> Operation | None:
        _require_strings(dataset, "dataset")
        raw.DatasetToTFRecord(dataset._variant_tensor, *self._settings)
        return last_operation()
