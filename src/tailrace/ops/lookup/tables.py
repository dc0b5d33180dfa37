"""The three kinds of lookup table. Each is a hash map; they differ in their rules.

Keys and values are arrays, or `Strings`. Saving also passes object arrays, and `export` gives those.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes, undo
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    AbortedError,
    FailedPreconditionError,
    InvalidArgumentError,
    UnimplementedError,
)
from tailrace.core.process.locks import new_lock
from tailrace.core.routines import MASK64
from tailrace.core.strings import Strings, unpacked
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.lookup.hash_map import HashMap, Keys
from tailrace.ops.text.hash_functions import hashed, murmur_all, rows_as_strings
from tailrace.ops.text.string_arrays import items, vector_of


class Table:
    """A table that can change at any time. Its users hold `lock`."""

    author: int | None = None

    def __init__(
        self, name: str, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...] = ()
    ) -> None:
        self.name, self.key_dtype, self.value_dtype = name, key_dtype, value_dtype
        self.key_shape: tuple[int, ...] = ()
        self.value_shape = value_shape
        self.entries = self._no_entries()
        self.lock = new_lock()

    def _no_entries(self) -> HashMap:
        keys = self._encoded(np.empty((0, *self.key_shape), self.key_dtype.numpy))
        return HashMap(keys, np.empty((0, *self.value_shape), self.value_dtype.numpy))

    def check_dtypes(self, keys: DType, values: DType | None = None) -> None:
        if keys is not self.key_dtype or (values or self.value_dtype) is not self.value_dtype:
            raise InvalidArgumentError(
                f"table {self.name!r} maps {self.key_dtype} to {self.value_dtype}, "
                f"but is used to map {keys} to {values or self.value_dtype}"
            )

    def find(self, keys: Keys, default: Keys) -> Keys:
        shape = self._values_shape(keys)
        if default.shape not in (self.value_shape, shape):
            raise InvalidArgumentError(
                f"the default value must have shape {shapes.show(self.value_shape)} or {shapes.show(shape)}, "
                f"but has {shapes.show(default.shape)}"
            )
        return self._values_at(*self.entries.find(self._keys(keys)), default, shape)

    def _values_at(self, rows: Array, missing: int, default: Keys, shape: tuple[int, ...]) -> Keys:
        found = self.entries.values.take(rows, 0)
        if missing:
            is_missing, fallbacks = rows < 0, unpacked(default)
            if default.shape != self.value_shape:
                fallbacks = self._fallbacks(fallbacks.reshape(found.shape), is_missing)
            found[is_missing] = fallbacks
        return _as_value(found.reshape(shape))

    @undo.all_or_nothing
    def insert(self, keys: Keys, values: Keys) -> None:
        keys, values = self._pairs(keys, values)
        self._make_room(len(self.entries) + keys.size)
        self._before_changing(keys)
        self.entries.update(keys, values)

    @undo.all_or_nothing
    def remove(self, keys: Keys) -> None:
        self._values_shape(keys)
        self._before_changing(keys := self._keys(keys))
        self.entries.remove(keys)

    def load(self, keys: Keys, values: Keys) -> None:
        """Replace the contents with what `export` gave."""
        entries = HashMap(*self._pairs(keys, values))
        undo.before_replacing(self, self.entries)
        self.entries = entries

    def revert(self, original: Callable[[Any], Any]) -> None:
        self.entries = original(self.entries)
        self._make_room(len(self.entries))

    def _make_room(self, count: int) -> None:
        """Only a dense table has a size that shows."""

    def _before_changing(self, keys: Keys) -> None:
        def save() -> undo.Patch:
            rows, _ = self.entries.find(keys)
            (absent,), (present,) = (rows < 0).nonzero(), (rows >= 0).nonzero()
            return partial(
                _put_back, keys.take(absent), keys.take(present), self.entries.values[rows[present]]
            )

        undo.before_patching(self, self.entries, keys.size, len(self.entries), save)

    def export(self) -> tuple[Array, Array]:
        keys, values = self.entries.items()
        return unpacked(keys).astype(self.key_dtype.numpy, copy=False), values

    def _encoded(self, keys: Keys) -> Keys:
        """One string or integer for each key."""
        return _as_value(keys)

    def _keys(self, keys: Keys) -> Keys:
        return _as_value(keys)

    def _fallbacks(self, default: Array, is_missing: Array) -> Array:
        """What the missing keys get, given a default for each key."""
        return default[is_missing]

    def _values_shape(self, keys: Keys) -> tuple[int, ...]:
        outer = keys.ndim - len(self.key_shape)
        if outer < 0 or keys.shape[outer:] != self.key_shape:
            raise InvalidArgumentError(
                f"the keys must have shape [..., {self.key_shape[0]}], but have {shapes.show(keys.shape)}"
            )
        return keys.shape[:outer] + self.value_shape

    def _pairs(self, keys: Keys, values: Keys) -> tuple[Keys, Array]:
        shapes.merge(
            values.shape, self._values_shape(keys), "the actual and the expected shape of the values"
        )
        keys = self._keys(keys)
        return keys, unpacked(values).reshape(keys.size, *self.value_shape)


def _as_value(x: Keys) -> Keys:
    return Strings.of(x) if isinstance(x, np.ndarray) and x.dtype.hasobject else x


def _put_back(absent: Keys, present: Keys, values: Array, entries: HashMap) -> None:
    entries.remove(absent)
    entries.update(present, values)


class StaticTable(Table):
    """A table that is filled once. It is never empty after that."""

    _texts: tuple[HashMap, bytes, Strings] | None = None  # The entries' values, packed, and then a default.

    def find(self, keys: Keys, default: Keys) -> Keys:
        if not self.entries:
            raise FailedPreconditionError(
                f"table {self.name!r} is not initialized", fix="run the model's table initializer first"
            )
        return super().find(keys, default)

    def _values_at(self, rows: Array, missing: int, default: Keys, shape: tuple[int, ...]) -> Keys:
        """Many strings are quicker to copy than to count references to."""
        count = len(entries := self.entries)
        if self.value_dtype is not dtypes.string or default.shape or len(rows) < count:
            return super()._values_at(rows, missing, default, shape)
        if self._texts is None or self._texts[:2] != (entries, default.item()):
            texts = Strings.of(vector_of([*entries.values[:count], default.item()]))
            self._texts = entries, default.item(), Strings(*texts.packed())
        if missing:
            rows[rows < 0] = count
        return self._texts[2].take(rows.reshape(shape))

    def insert(self, keys: Keys, values: Keys) -> None:
        raise UnimplementedError(f"table {self.name!r} cannot be changed", fix="use a mutable hash table")

    def remove(self, keys: Keys) -> None:
        self.insert(keys, keys)

    def load(self, keys: Keys, values: Keys) -> None:
        keys, values = self._pairs(keys, values)
        if not keys.size:
            raise InvalidArgumentError(f"table {self.name!r} cannot be initialized with no keys")
        if self.entries:
            if keys.size != len(self.entries):  # TensorFlow compares no more than this.
                raise FailedPreconditionError(f"table {self.name!r} was already initialized with other data")
            return
        entries = HashMap(keys, values, is_final=True)
        if len(entries) < keys.size:
            kept = entries.values[entries.find(keys)[0]]
            for k in (kept != values).nonzero()[0][:1]:
                key, first, last = (x.item(k) for x in (unpacked(keys), values, kept))
                raise FailedPreconditionError(f"key {key!r} has two values, {first!r} and {last!r}")
        self.entries = entries

    def export(self) -> tuple[Array, Array]:
        if not self.entries:
            raise AbortedError(f"table {self.name!r} is not initialized")
        return super().export()

    def _fallbacks(self, default: Array, is_missing: Array) -> Array:
        return default[:1]


class DenseTable(Table):
    """A table that TensorFlow keeps as arrays of buckets, which are also what it saves and restores.

    Only `export` lays the buckets out, so that TensorFlow finds each key where it looks for it.
    """

    def configure(self, empty: Array, deleted: Array | None, buckets: int, max_load: float) -> None:
        shapes.with_rank_at_most(empty.shape, 1, "empty_key")
        if deleted is not None:
            shapes.merge(empty.shape, deleted.shape, "the shapes of empty_key and deleted_key")
        if not empty.size or (deleted is not None and items(empty) == items(deleted)):
            raise InvalidArgumentError("empty_key must have elements, and differ from deleted_key")
        self.key_shape, self._empty, self._max_load = empty.shape, empty.copy(), max_load
        reserved = self._encoded(np.stack([key for key in (empty, deleted) if key is not None]))
        self._reserved = HashMap(reserved, np.zeros(reserved.size))
        self._buckets, self.entries = _checked_buckets(buckets), self._no_entries()

    def _make_room(self, count: int) -> None:
        while count > self._buckets * self._max_load:
            self._buckets *= 2

    def load(self, keys: Keys, values: Keys) -> None:
        buckets = _checked_buckets(keys.shape[0] if keys.ndim else 0)
        expected = (buckets, self._empty.size), (buckets, math.prod(self.value_shape))
        if keys.size != math.prod(expected[0]) or values.shape != expected[1]:
            raise InvalidArgumentError(
                f"the buckets must have shapes {' and '.join(map(shapes.show, expected))}, "
                f"but have {shapes.show(keys.shape)} and {shapes.show(values.shape)}"
            )
        keys = self._encoded(keys)
        (used,) = (self._reserved.find(keys)[0] < 0).nonzero()
        entries = HashMap(keys.take(used), unpacked(values)[used].reshape(len(used), *self.value_shape))
        undo.before_replacing(self, self.entries)
        self.entries, self._buckets = entries, buckets

    def export(self) -> tuple[Array, Array]:
        keys = np.full((self._buckets, self._empty.size), self._empty, self._empty.dtype)
        values = zeros((self._buckets, math.prod(self.value_shape)), self.value_dtype.numpy)
        if self.entries:
            encoded, found = self.entries.items()
            places = self._places(rows := self._decoded(encoded))
            keys[places], values[places] = rows, found.reshape(len(places), values.shape[1])
        return keys, values

    def _places(self, keys: Array) -> list[int]:
        """Each key's bucket, by quadratic probing. A key resumes where the last of its hash stopped."""
        if self.key_dtype is dtypes.string:
            keys = hashed(murmur_all, Strings.of(keys), 0).view(np.uint64)
        taken: dict[int, None] = {}
        probes: dict[int, int] = {}
        for parts in keys.tolist():
            home = (parts[0] if len(parts) == 1 else reduce(_combine_hashes, parts, 0)) % self._buckets
            step = probes.get(home, 0)
            while (place := (home + step * (step + 1) // 2) % self._buckets) in taken:
                step += 1
            taken[place], probes[home] = None, step
        return list(taken)

    def _encoded(self, keys: Keys) -> Keys:
        """A key of several integers becomes their bytes, and one of several strings their hex digits."""
        if math.prod(self.key_shape) == 1:
            return _as_value(keys)
        rows = unpacked(keys).reshape(-1, *self.key_shape)
        if self.key_dtype is not dtypes.string:
            return rows_as_strings(rows)
        return Strings.of(vector_of(",".join(map(bytes.hex, row)).encode() for row in rows.tolist()))

    def _decoded(self, keys: Keys) -> Array:
        """A row for each key."""
        flat = unpacked(keys)
        if self._empty.size > 1 and self.key_dtype is dtypes.string:
            flat = vector_of(map(bytes.fromhex, b",".join(flat).decode().split(",")))
        elif self._empty.size > 1:
            flat = np.frombuffer(b"".join(flat), self.key_dtype.numpy)
        return flat.reshape(keys.size, self._empty.size)

    def _keys(self, keys: Keys) -> Keys:
        if keys.size != self._empty.size * (keys.shape[0] if keys.ndim else 1):
            raise InvalidArgumentError(
                f"a dense table takes one key per row, not shape {shapes.show(keys.shape)}"
            )
        keys = self._encoded(keys)
        if self._reserved.find(keys)[1] < keys.size:
            raise InvalidArgumentError(
                f"the empty_key and deleted_key of table {self.name!r} cannot be used as keys"
            )
        return keys

    def _fallbacks(self, default: Array, is_missing: Array) -> Array:
        return default[:1]


def _combine_hashes(a: int, b: int) -> int:
    return (a ^ b + 0x9E3779B97F4A7800 + (a << 10) + (a >> 4)) & MASK64


def _checked_buckets(count: int) -> int:
    if count < 4 or count & count - 1:
        raise InvalidArgumentError(f"the number of buckets must be a power of 2 from 4 up, but is {count}")
    return count
