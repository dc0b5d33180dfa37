"""The tables. A checkpoint holds a mutable one's entries; a static one is filled anew by its initializer."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.api.control.graph_scopes import last_operation, runnable
from tailrace.api.lookup.initializers import TableInitializer
from tailrace.api.state.trackable import StoredState, Trackable, TrackableResource
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.values.composite import RaggedTensor, SparseTensor
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import init_scope, lifted
from tailrace.graph.names import as_node_name


def _on_values(function: Callable[[Tensor], Tensor], keys: Any, dtype: DType) -> Any:
    """Sparse and ragged keys give results of the same layout."""
    if isinstance(keys, SparseTensor | RaggedTensor):
        return keys.with_values(_on_values(function, keys.values, dtype))
    return function(convert_to_tensor(keys, dtype))


class HashTable(TrackableResource):
    def __init__(self, key_dtype: Any, value_dtype: Any, default_value: Any, name: str) -> None:
        self.key_dtype, self.value_dtype = dtypes.as_dtype(key_dtype), dtypes.as_dtype(value_dtype)
        self.default_value = lifted(convert_to_tensor(default_value, self.value_dtype))
        self.name = name
        with init_scope():
            self.resource_handle = self._create_resource()
            self._initialize()

    def _key_axes(self) -> int:
        return 0

    def _find(self, keys: Tensor, default: Tensor, name: str | None) -> Tensor:
        found: Tensor = raw.LookupTableFindV2(self.resource_handle, keys, default, name=name)
        outer = shapes.subshape(keys.dims, 0, -self._key_axes() or None)
        found.set_shape(shapes.concatenate(outer, self.default_value.dims))
        return found

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value of each key, or the default."""
        return _on_values(lambda x: self._find(x, self.default_value, name), keys, self.key_dtype)

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)

    def size(self, name: str | None = None) -> Tensor:
        return raw.LookupTableSizeV2(self.resource_handle, name=name)

    def export(self, name: str | None = None) -> tuple[Tensor, Tensor]:
        """All the keys, and their values."""
        handle = self.resource_handle
        return raw.LookupTableExportV2(handle, Tkeys=self.key_dtype, Tvalues=self.value_dtype, name=name)


class StaticHashTable(HashTable):
    """A table that is filled once. Like every table here, it is freed with its last reference."""

    initializer: Any = None  # In a graph, the operation that fills it.

    def __init__(
        self,
        initializer: TableInitializer,
        default_value: Any,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._initializer = initializer
        super().__init__(initializer.key_dtype, initializer.value_dtype, default_value, name or "hash_table")
        if self.default_value.dims != ():
            raise invalid("the default value must be a scalar")

    def _create_resource(self) -> Tensor:
        return raw.HashTableV2(key_dtype=self.key_dtype, value_dtype=self.value_dtype)

    def _initialize(self) -> None:
        self._initializer.initialize(self)
        if (graph := current().graph) is not None and not graph.building_function:
            self.initializer = last_operation()
            graph.add_to_collection(GraphKeys.TABLE_INITIALIZERS, self.initializer)


class _ChangeableTable(HashTable):
    _is_saved: bool

    def _initialize(self) -> None:
        if self._is_saved and (graph := current().graph) is not None and not graph.building_function:
            graph.add_to_collection(GraphKeys.SAVEABLE_OBJECTS, self)

    @property
    def _node_name(self) -> str:
        """A Saver stores the table under it."""
        return as_node_name(self.name)

    def _exported_shapes(self) -> tuple[Shape, Shape]:
        return (None,), shapes.concatenate((None,), self.default_value.dims)

    @runnable
    def insert(self, keys: Any, values: Any, name: str | None = None) -> None:
        keys, values = convert_to_tensor(keys, self.key_dtype), convert_to_tensor(values, self.value_dtype)
        raw.LookupTableInsertV2(self.resource_handle, keys, values, name=name)

    @runnable
    def remove(self, keys: Any, name: str | None = None) -> None:
        raw.LookupTableRemoveV2(self.resource_handle, convert_to_tensor(keys, self.key_dtype), name=name)

    def _stored_state(self) -> StoredState | None:
        def read() -> list[Array]:
            with init_scope():
                return list(map(np.asarray, self.export()))

        def write(arrays: Sequence[Array]) -> None:
            with init_scope():
                entries = map(Tensor, arrays, (self.key_dtype, self.value_dtype))
                raw.LookupTableImportV2(self.resource_handle, *entries)

        keys, values = self._exported_shapes()
        parts = {"-keys": Static(self.key_dtype, keys), "-values": Static(self.value_dtype, values)}
        return StoredState("table", parts, read, write) if self._is_saved else None


class MutableHashTable(_ChangeableTable):
    """A table that can be changed. Its values are scalars or vectors, like the default."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: str = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        """Without `checkpoint`, its entries are not saved."""
        self._is_saved = checkpoint
        super().__init__(key_dtype, value_dtype, default_value, name)

    def _create_resource(self) -> Tensor:
        types = {"key_dtype": self.key_dtype, "value_dtype": self.value_dtype}
        if shape := self.default_value.dims:
            return raw.MutableHashTableOfTensorsV2(value_shape=shape, **types, name=self._node_name)
        return raw.MutableHashTableV2(**types, name=self._node_name)

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: str | None = None) -> Any:  # type: ignore[override]
        """`dynamic_default_values` is one default for this call, or one for each key."""
        default = self.default_value if dynamic_default_values is None else dynamic_default_values
        default = convert_to_tensor(default, self.value_dtype)
        return _on_values(lambda x: self._find(x, default, name), keys, self.key_dtype)


class DenseHashTable(_ChangeableTable):
    """A table that is exported and saved as TensorFlow's buckets. Its keys are scalars or vectors.

    `empty_key` and `deleted_key` mark buckets, and so cannot be keys.
    """

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        empty_key: Any,
        deleted_key: Any,
        initial_num_buckets: int | None = None,
        name: str = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._is_saved, self._buckets = checkpoint, initial_num_buckets
        self._empty, self._deleted = (
            lifted(convert_to_tensor(x, key_dtype)) for x in (empty_key, deleted_key)
        )
        super().__init__(key_dtype, value_dtype, default_value, name)

    def _create_resource(self) -> Tensor:
        attrs = {"value_shape": self.default_value.dims, "initial_num_buckets": self._buckets}
        return raw.MutableDenseHashTableV2(
            self._empty, self._deleted, value_dtype=self.value_dtype, **attrs, name=self._node_name
        )

    def _key_axes(self) -> int:
        return len(self._empty.shape)

    def _exported_shapes(self) -> tuple[Shape, Shape]:
        return (None, shapes.size(self._empty.dims)), (None, shapes.size(self.default_value.dims))

    insert_or_assign = _ChangeableTable.insert
    erase = _ChangeableTable.remove


class StaticVocabularyTable(Trackable):
    """Ids for a vocabulary. Any other key is hashed to one of `num_oov_buckets` ids that follow those."""

    value_dtype = dtypes.int64

    def __init__(
        self,
        initializer: TableInitializer | None,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets <= 0:
            raise invalid("num_oov_buckets must be positive", fix="use a StaticHashTable")
        self.key_dtype, self.name, self._buckets = dtypes.string, name or "hash_table", num_oov_buckets
        self._table = None
        if initializer is not None:
            keys, values = initializer.key_dtype, initializer.value_dtype
            self.key_dtype = dtypes.as_dtype(lookup_key_dtype or keys)
            is_fitting = (
                self.key_dtype.is_integer if keys is dtypes.int64 else self.key_dtype is dtypes.string
            )
            if not is_fitting or keys not in (dtypes.string, dtypes.int64) or values is not dtypes.int64:
                raise invalid(
                    f"a vocabulary maps string or int64 to int64, but this one maps {keys} to {values} "
                    f"and is to be asked for {self.key_dtype}",
                    also=TypeError,
                )
            self._table = StaticHashTable(initializer, -1)

    def size(self, name: str | None = None) -> Tensor:
        """With the buckets."""
        buckets = convert_to_tensor(self._buckets, dtypes.int64)
        return buckets if self._table is None else self._table.size(name) + buckets

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        def ids(keys: Tensor) -> Tensor:
            text = keys
            if keys.dtype.is_integer:
                text = raw.AsString(keys := raw.Cast(keys, DstT=dtypes.int64))
            bucket: Tensor = raw.StringToHashBucketFast(text, num_buckets=self._buckets)
            if self._table is None:
                return bucket
            known = self._table.lookup(keys, name)
            return raw.SelectV2(raw.NotEqual(known, -1), known, bucket + self._table.size())

        return _on_values(ids, keys, self.key_dtype)

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)
