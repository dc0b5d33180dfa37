"""Where a static table gets its entries."""

from typing import Any

from tailrace.api.state.asset import Asset
from tailrace.api.state.trackable import Trackable
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.graph.build.tracing import lifted


class TableInitializer(Trackable):
    key_dtype: DType
    value_dtype: DType

    def initialize(self, table: Any) -> None:
        raise NotImplementedError


class KeyValueTensorInitializer(TableInitializer):
    def __init__(
        self, keys: Any, values: Any, key_dtype: Any = None, value_dtype: Any = None, name: str | None = None
    ) -> None:
        self._keys = lifted(convert_to_tensor(keys, key_dtype))
        self._values = lifted(convert_to_tensor(values, value_dtype))
        self.key_dtype, self.value_dtype = self._keys.dtype, self._values.dtype

    def initialize(self, table: Any) -> None:
        raw.LookupTableImportV2(table.resource_handle, self._keys, self._values)


class TextFileIndex:
    """In place of a column's number."""

    WHOLE_LINE = -2
    LINE_NUMBER = -1


class TextFileInitializer(TableInitializer):
    """An entry for each line of a file, which a SavedModel keeps a copy of."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        self.key_dtype, self.value_dtype = dtypes.as_dtype(key_dtype), dtypes.as_dtype(value_dtype)
        _check_column("key", key_index, self.key_dtype)
        _check_column("value", value_index, self.value_dtype)
        if vocab_size is not None and vocab_size <= 0:
            raise invalid(f"vocab_size must be positive, but is {vocab_size}")
        self._filename = filename if isinstance(filename, Asset) else Asset(filename)
        self._columns = key_index, value_index
        self._vocab_size, self._delimiter, self._offset = vocab_size, delimiter, value_index_offset

    def initialize(self, table: Any) -> None:
        path = self._filename.as_tensor()
        if (graph := current().graph) is not None and not graph.building_function:
            graph.add_to_collection(GraphKeys.ASSET_FILEPATHS, path := graph.symbol(graph.adopt(path)))
        raw.InitializeTableFromTextFileV2(
            table.resource_handle,
            path,
            key_index=self._columns[0],
            value_index=self._columns[1],
            vocab_size=self._vocab_size,
            delimiter=self._delimiter,
            offset=self._offset,
        )


def _check_column(role: str, index: int, dtype: DType) -> None:
    if index < TextFileIndex.WHOLE_LINE:
        cause = f"{role}_index must be a column's number or a TextFileIndex, but is {index}"
    elif index == TextFileIndex.LINE_NUMBER and dtype is not dtypes.int64:
        cause = f"line numbers are int64, but {role}_dtype is {dtype}"
    elif index == TextFileIndex.WHOLE_LINE and not (dtype.is_integer or dtype is dtypes.string):
        cause = f"whole lines are strings or integers, but {role}_dtype is {dtype}"
    else:
        return
    raise invalid(cause)
