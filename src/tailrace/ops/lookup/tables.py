"""The three kinds of lookup table. Each is a dict from Python keys to values; they differ in their rules."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import repeat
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
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.text import hash_functions
from tailrace.ops.text.string_arrays import items


class Table:
    """A table that can change at any time. Its users hold `lock`."""

    author: int | None = None

    def __init__(
        self, name: str, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...] = ()
    ) -> None:
        self.name, self.key_dtype, self.value_dtype = name, key_dtype, value_dtype
        self.key_shape: tuple[int, ...] = ()
        self.value_shape = value_shape
        self.entries: dict[Any, Any] = {}
        self.lock = new_lock()

    def check_dtypes(self, keys: DType, values: DType | None = None) -> None:
        if keys is not self.key_dtype or (values or self.value_dtype) is not self.value_dtype:
            raise InvalidArgumentError(
                f"table {self.name!r} maps {self.key_dtype} to {self.value_dtype}, "
                f"but is used to map {keys} to {values or self.value_dtype}"
            )

    def find(self, keys: Array, default: Array) -> Array:
        shape = self._values_shape(keys)
        fallbacks: Iterable[Any]
        if default.shape == self.value_shape:
            fallbacks = repeat(default.tolist())
        elif default.shape == shape:
            fallbacks = self._fallbacks(default)
        else:
            raise InvalidArgumentError(
                f"the default value must have shape {shapes.show(self.value_shape)} or {shapes.show(shape)}, "
                f"but has {shapes.show(default.shape)}"
            )
        return self._as_values(map(self.entries.get, self._keys(keys), fallbacks)).reshape(shape)

    def insert(self, keys: Array, values: Array) -> None:
        pairs = self._pairs(keys, values)
        self._before_changing(keys)
        self.entries.update(pairs)

    @undo.all_or_nothing
    def remove(self, keys: Array) -> None:
        self._values_shape(keys)
        self._before_changing(keys)
        for key in self._keys(keys):
            self.entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        """Replace the contents with what `export` gave."""
        entries = dict(self._pairs(keys, values))
        undo.before_replacing(self, self.entries)
        self.entries = entries

    def revert(self, original: Callable[[Any], Any]) -> None:
        self.entries = original(self.entries)

    def _before_changing(self, keys: Array) -> None:
        def save() -> undo.Patch:
            named = self._keys(keys)
            return partial(_put_back, named, list(map(self.entries.get, named)))

        undo.before_patching(self, self.entries, keys.size, len(self.entries), save)

    def export(self) -> tuple[Array, Array]:
        values = self._as_values(self.entries.values()).reshape(len(self.entries), *self.value_shape)
        return np.fromiter(self.entries, self.key_dtype.numpy), values

    def _keys(self, keys: Array) -> list[Any]:
        return items(keys)

    def _values(self, values: Array) -> list[Any]:
        if not self.value_shape:
            return items(values)
        return values.reshape(math.prod(values.shape[:-1]), values.shape[-1]).tolist()

    def _fallbacks(self, default: Array) -> Iterable[Any]:
        """The default for each key, given a tensor of the result's shape."""
        return self._values(default)

    def _as_values(self, values: Iterable[Any]) -> Array:
        dtype = self.value_dtype.numpy
        return np.array(list(values), dtype) if self.value_shape else np.fromiter(values, dtype)

    def _values_shape(self, keys: Array) -> tuple[int, ...]:
        outer = keys.ndim - len(self.key_shape)
        if outer < 0 or keys.shape[outer:] != self.key_shape:
            raise InvalidArgumentError(
                f"the keys must have shape [..., {self.key_shape[0]}], but have {shapes.show(keys.shape)}"
            )
        return keys.shape[:outer] + self.value_shape

    def _pairs(self, keys: Array, values: Array) -> Iterable[tuple[Any, Any]]:
        shapes.merge(
            values.shape, self._values_shape(keys), "the actual and the expected shape of the values"
        )
        return zip(self._keys(keys), self._values(values), strict=True)


def _put_back(keys: Sequence[Any], values: Sequence[Any], entries: dict[Any, Any]) -> None:
    for key, value in zip(keys, values, strict=True):
        if value is None:
            entries.pop(key, None)
        else:
            entries[key] = value


class StaticTable(Table):
    """A table that is filled once. It is never empty after that."""

    def find(self, keys: Array, default: Array) -> Array:
        if not self.entries:
            raise FailedPreconditionError(
                f"table {self.name!r} is not initialized", fix="run the model's table initializer first"
            )
        return super().find(keys, default)

    def insert(self, keys: Array, values: Array) -> None:
        raise UnimplementedError(f"table {self.name!r} cannot be changed", fix="use a mutable hash table")

    def remove(self, keys: Array) -> None:
        self.insert(keys, keys)

    def load(self, keys: Array, values: Array) -> None:
        entries = dict(self._pairs(keys, values))
        if not entries:
            raise InvalidArgumentError(f"table {self.name!r} cannot be initialized with no keys")
        if self.entries:
            if keys.size != len(self.entries):  # TensorFlow compares no more than this.
                raise FailedPreconditionError(f"table {self.name!r} was already initialized with other data")
            return
        for key, value in self._pairs(keys, values) if len(entries) < keys.size else ():
            if entries[key] != value:
                raise FailedPreconditionError(f"key {key!r} has two values, {value!r} and {entries[key]!r}")
        self.entries = entries

    def export(self) -> tuple[Array, Array]:
        if not self.entries:
            raise AbortedError(f"table {self.name!r} is not initialized")
        return super().export()

    def _fallbacks(self, default: Array) -> Iterable[Any]:
        return repeat(default.item(0)) if default.size else ()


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
        self._reserved = {self._split(key)[0] for key in (empty, deleted) if key is not None}
        self._buckets = _checked_buckets(buckets)

    def insert(self, keys: Array, values: Array) -> None:
        pairs = list(self._pairs(keys, values))
        self._make_room(len(self.entries) + len(pairs))
        self._before_changing(keys)
        self.entries.update(pairs)

    def revert(self, original: Callable[[Any], Any]) -> None:
        super().revert(original)
        self._make_room(len(self.entries))

    def _make_room(self, count: int) -> None:
        while count > self._buckets * self._max_load:
            self._buckets *= 2

    def load(self, keys: Array, values: Array) -> None:
        buckets = _checked_buckets(len(keys) if keys.ndim else 0)
        expected = (buckets, self._empty.size), (buckets, math.prod(self.value_shape))
        if keys.size != math.prod(expected[0]) or values.shape != expected[1]:
            raise InvalidArgumentError(
                f"the buckets must have shapes {' and '.join(map(shapes.show, expected))}, "
                f"but have {shapes.show(keys.shape)} and {shapes.show(values.shape)}"
            )
        pairs = zip(self._split(keys), self._values(values), strict=True)
        entries = {key: value for key, value in pairs if key not in self._reserved}
        undo.before_replacing(self, self.entries)
        self.entries, self._buckets = entries, buckets

    def export(self) -> tuple[Array, Array]:
        keys = np.full((self._buckets, self._empty.size), self._empty, self._empty.dtype)
        values = zeros((self._buckets, math.prod(self.value_shape)), self.value_dtype.numpy)
        if self.entries:
            places = self._places()
            keys[places] = np.array(list(self.entries), keys.dtype).reshape(len(places), -1)
            values[places] = self._as_values(self.entries.values()).reshape(len(places), values.shape[1])
        return keys, values

    def _places(self) -> list[int]:
        """Each entry's bucket, by quadratic probing. A key resumes where the last of its hash stopped."""
        taken: dict[int, None] = {}
        probes: dict[int, int] = {}
        for key in self.entries:
            home = self._hash(key) % self._buckets
            step = probes.get(home, 0)
            while (place := (home + step * (step + 1) // 2) % self._buckets) in taken:
                step += 1
            taken[place], probes[home] = None, step
        return list(taken)

    def _hash(self, key: Any) -> int:
        parts = key if self.key_shape else (key,)
        if self.key_dtype is dtypes.string:
            parts = [hash_functions.hash_one(hash_functions.murmur, part) for part in parts]
        if len(parts) == 1:
            return parts[0]
        return reduce(
            lambda a, b: (a ^ b + 0x9E3779B97F4A7800 + (a << 10) + (a >> 4)) & hash_functions.MASK, parts, 0
        )

    def _split(self, keys: Array) -> list[Any]:
        return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist())) if self.key_shape else items(keys)

    def _keys(self, keys: Array) -> list[Any]:
        if keys.size != self._empty.size * (len(keys) if keys.ndim else 1):
            raise InvalidArgumentError(
                f"a dense table takes one key per row, not shape {shapes.show(keys.shape)}"
            )
        found = self._split(keys)
        if not self._reserved.isdisjoint(found):
            raise InvalidArgumentError(
                f"the empty_key and deleted_key of table {self.name!r} cannot be used as keys"
            )
        return found

    def _fallbacks(self, default: Array) -> Iterable[Any]:
        return repeat(*self._values(default)[:1]) if default.size else ()


def _checked_buckets(count: int) -> int:
    if count < 4 or count & count - 1:
        raise InvalidArgumentError(f"the number of buckets must be a power of 2 from 4 up, but is {count}")
    return count
