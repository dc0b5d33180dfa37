"""Whole pipelines from files to batches of named columns: of CSV files, and of Example records."""

import codecs
import csv
import io
import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from tailrace.api.data.dataset import DatasetV2
from tailrace.api.data.readers import CsvDataset, TFRecordDataset
from tailrace.api.io import gfile
from tailrace.api.io.examples import parse_example
from tailrace.api.io.features import csv_defaults
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import invalid, listing
from tailrace.core.tensor import Tensor
from tailrace.formats import files, streams
from tailrace.ops.data.datasets import AUTOTUNE

# A column has the first of these that holds all of its values.
_INFERRED = (dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64, dtypes.string)


def _lines(path: str, compression: str, encoding: str) -> Iterator[str]:
    begun = ""
    for text in codecs.iterdecode(streams.read_blocks(files.as_path(path), compression), encoding):
        *lines, begun = io.StringIO(begun + text, newline="")
        yield from lines
    yield from filter(None, [begun])


def _rows(path: str, compression: str, encoding: str, **dialect: Any) -> Iterator[list[str]]:
    try:
        yield from csv.reader(_lines(path, compression, encoding), **dialect)
    except (UnicodeError, csv.Error) as error:
        raise invalid(
            f"{path} is not CSV in {encoding}: {error}", "check encoding and compression_type"
        ) from None


def _header_of(paths: Sequence[str], rows: Callable[[str], Iterator[list[str]]]) -> list[str]:
    headers = [next(rows(path), None) for path in paths]
    for path, header in zip(paths, headers, strict=True):
        if header is None:
            raise invalid(f"{path} is empty, so it has no header")
        if header != headers[0]:
            raise invalid(f"{path} has the columns {header}, but {paths[0]} has {headers[0]}")
    return headers[0] or []


def _kind_of(text: str) -> int:
    """Its place in `_INFERRED`."""
    with suppress(ValueError):
        if -(2**63) <= (whole := int(text)) < 2**63:
            return 0 if -(2**31) <= whole < 2**31 else 1
    with suppress(ValueError):
        if (size := abs(float(text))) < np.inf:
            return 2 if size <= float(np.finfo(np.float32).max) else 3
    return 4


def _inferred_defaults(
    rows: Iterator[tuple[str, int, list[str]]], width: int, selected: Sequence[int], na_value: str
) -> list[Tensor]:
    kinds = dict.fromkeys(selected, -1)  # A column of no values is one of strings.
    for path, number, row in rows:
        if len(row) != width:
            raise invalid(
                f"row {number} of {path} has {len(row)} fields, but {width} are expected",
                "check field_delim, and remove blank lines and any above the header",
            )
        for column in selected:
            if row[column] not in ("", na_value):
                kinds[column] = max(kinds[column], _kind_of(row[column]))
    types = [_INFERRED[kind] for kind in kinds.values()]
    return [convert_to_tensor(["" if dtype is dtypes.string else 0], dtype) for dtype in types]


def _selected(wanted: Any, names: list[str]) -> list[int]:
    if unknown := [x for x in wanted if x not in (names if isinstance(x, str) else range(len(names)))]:
        raise invalid(f"select_columns has {listing(unknown)}, but the columns are {names}")
    numbers = sorted(names.index(x) if isinstance(x, str) else x for x in wanted)
    if len(set(numbers)) < len(numbers):
        raise invalid("select_columns has a column twice")
    return numbers


def _epochs(records: DatasetV2, count: int | None, shuffle: bool, buffer_size: int, seed: Any) -> DatasetV2:
    records = records.shuffle(buffer_size, seed) if shuffle else records
    return records if count == 1 else records.repeat(count)


def _labelled(features: dict[str, Any], label: str | None) -> Any:
    return features if label is None else (features, features.pop(label))


def make_csv_dataset(
    file_pattern: Any,
    batch_size: int,
    column_names: Any = None,
    column_defaults: Any = None,
    label_name: str | None = None,
    select_columns: Any = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: int | None = None,
    num_parallel_reads: int | None = None,
    sloppy: bool = False,
    num_rows_for_inference: int | None = 100,
    compression_type: str | None = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> DatasetV2:
    """Batches of columns by name, with the label apart if one is named. It repeats for ever by default.

    Names come from the header, and types from the first rows, unless they are given. `encoding` is used
    only for those. `sloppy` is a hint, and changes nothing.
    """
    patterns = [file_pattern] if isinstance(file_pattern, str | bytes | os.PathLike) else file_pattern
    if not (paths := sorted(gfile.glob(patterns))):
        raise invalid(f"no files match {file_pattern!r}")
    if len(field_delim) != 1:
        raise invalid(f"field_delim must be one character, but is {field_delim!r}")
    rows = partial(
        _rows,
        compression=streams.checked_compression(compression_type or ""),
        encoding=encoding,
        delimiter=field_delim,
        quoting=csv.QUOTE_MINIMAL if use_quote_delim else csv.QUOTE_NONE,
    )
    if column_names is None and not header:
        raise invalid("without a header, column_names is needed")
    names = _header_of(paths, rows) if column_names is None else list(column_names)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise invalid(f"several columns have the name {listing(repeated)}")
    selected = None if select_columns is None else _selected(select_columns, names)
    columns = range(len(names)) if selected is None else selected
    if column_defaults is None:
        numbered = (islice(((x, *row) for row in enumerate(rows(x), 1)), header, None) for x in paths)
        sample = islice(chain.from_iterable(numbered), num_rows_for_inference)
        column_defaults = _inferred_defaults(sample, len(names), columns, na_value)
    names, defaults = [names[k] for k in columns], csv_defaults(column_defaults)
    if len(defaults) != len(names):
        raise invalid(f"there are {len(defaults)} defaults for the columns {names}")
    if label_name is not None and label_name not in names:
        raise invalid(f"label_name is {label_name!r}, but the columns are {names}")

    def read(path: Tensor) -> DatasetV2:
        dialect = header, field_delim, use_quote_delim, na_value
        records = CsvDataset(path, defaults, compression_type, None, *dialect, selected)
        return records.ignore_errors() if ignore_errors else records

    listed = _epochs(DatasetV2.from_tensor_slices(paths), 1, shuffle, len(paths), shuffle_seed)
    records = _interleaved(listed, read, num_parallel_reads)
    batches = _epochs(records, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed).batch(
        batch_size, drop_remainder=num_epochs is None
    )
    named = batches.map(lambda *values: _labelled(OrderedDict(zip(names, values, strict=True)), label_name))
    return named.prefetch(AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size)


def _interleaved(paths: DatasetV2, read: Callable[[Tensor], DatasetV2], count: int | None) -> DatasetV2:
    return paths.flat_map(read) if count in (None, 1) else paths.interleave(read, count, 1, count)


def parse_example_dataset(
    features: Mapping[str, Any], num_parallel_calls: int = 1, deterministic: bool | None = None
) -> Callable[[DatasetV2], DatasetV2]:
    """A transformation that parses each vector of serialized Examples."""
    if not features:
        raise invalid("there are no features to parse")
    return lambda batches: batches.map(
        lambda x: parse_example(x, features), num_parallel_calls, deterministic
    )


def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: int,
    features: Mapping[str, Any],
    reader: Callable[..., DatasetV2] | None = None,
    label_key: str | None = None,
    reader_args: Sequence[Any] | None = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: int | None = None,
    reader_num_threads: int | None = None,
    parser_num_threads: int | None = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> DatasetV2:
    """Batches of parsed Examples, with the label apart if one is named. It repeats for ever by default.

    `sloppy_ordering` is a hint, and changes nothing.
    """
    if label_key is not None and label_key not in features:
        raise invalid(f"label_key is {label_key!r}, but the features are {list(features)}")
    paths = DatasetV2.list_files(file_pattern, shuffle, shuffle_seed)
    records = _interleaved(
        paths, lambda x: (reader or TFRecordDataset)(x, *reader_args or ()), reader_num_threads
    )
    if isinstance(records.element_spec, tuple):  # Some readers give each record after a key.
        records = records.map(lambda _, record: record)
    batches = _epochs(records, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed).batch(
        batch_size, drop_remainder=drop_final_batch or num_epochs is None
    )
    parsed = batches.map(lambda x: _labelled(parse_example(x, features), label_key), parser_num_threads or 2)
    return parsed.prefetch(AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size)
