"""A hash map in flat arrays, which finds and adds whole tensors of keys at once.

Entries are numbered in the order of their arrival. Slots, probed linearly, hold a tag and an entry's number.
An integer key is its own tag, so finding it touches one cache line. A string's tag is its hash. Hashes are
keyed by a random secret, so no choice of keys, by a model or by a request, can make probes long.

A removed entry is only marked. The map is rebuilt once most of its entries are like that.
"""

import os
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.routines import (
    MASK64,
    U64,
    Bools,
    Bytes,
    Int64s,
    copy,
    i64,
    load32,
    load64,
    multiply_high,
    routine,
    u64,
)
from tailrace.core.strings import Packed, Strings

Keys: TypeAlias = Array | Strings

_FEWEST_ENTRIES = 4
_FREE = -1
_NO_BYTES = np.empty(0, np.uint8)


class Index(NamedTuple):
    slots: Int64s  # Pairs of a tag and an entry. There are twice as many as there is room for entries.
    is_live: Bools  # for each entry
    offsets: Int64s  # Each entry's key, with `data`. Integer keys lie here themselves, from position 1.
    data: Bytes
    count: Int64s  # One number: the entries so far, removed ones included.
    has_strings: bool
    secret: U64
    multiplier: U64


def _fold(a: U64, b: U64) -> U64:
    return multiply_high(a, b) ^ a * b & MASK64


def _hash(text: Bytes, index: Index) -> int:
    size, state = len(text), index.multiplier
    a, b = u64(0), u64(0)
    if size >= 8:
        for at in range(0, size - 16, 16):
            state = _fold(load64(text, at) ^ index.secret, load64(text, at + 8) ^ state)
        a, b = load64(text, max(size - 16, 0)), load64(text, size - 8)
    elif size >= 4:
        a, b = u64(load32(text, 0)), u64(load32(text, size - 4))
    elif size:
        a = u64(text[0] | text[size >> 1] << 8 | text[size - 1] << 16)
    return i64(_fold(a ^ index.secret, b ^ state) + size)


def _tag(keys: Packed, k: int, index: Index) -> int:
    """Integer keys come as the offsets, with no data."""
    offsets, data = keys
    return _hash(data[offsets[k] : offsets[k + 1]], index) if index.has_strings else offsets[k]


def _home(tag: int, index: Index) -> int:
    return (
        i64(_fold(_fold(u64(tag) ^ index.secret, index.multiplier), index.multiplier)) & len(index.slots) - 2
    )


def _probe(keys: Packed, k: int, tag: int, index: Index) -> int:
    """The slot that has the key, or else the free one where it belongs."""
    offsets, data = keys
    slots, at = index.slots, _home(tag, index)
    while slots[at + 1] != _FREE:
        if slots[at] == tag:
            if not index.has_strings:
                break
            entry = slots[at + 1]
            if (
                data[offsets[k] : offsets[k + 1]]
                == index.data[index.offsets[entry] : index.offsets[entry + 1]]
            ):
                break
        at = at + 2 & len(slots) - 1
    return at


@routine
def _find(keys: Packed, index: Index, entries: Int64s) -> int:
    """Returns how many are missing. Their entries are -1."""
    missing = 0
    for k in range(len(entries)):  # With this done first, the cache misses of many probes overlap.
        entries[k] = _tag(keys, k, index)
    for k in range(len(entries)):
        entry = index.slots[_probe(keys, k, entries[k], index) + 1]
        entries[k] = entry if entry != _FREE and index.is_live[entry] else _FREE
        missing += entries[k] == _FREE
    return missing


@routine
def _add(keys: Packed, index: Index, entries: Int64s) -> int:
    """There must be room for all. Returns how many were not there before."""
    offsets, data = keys
    added = 0
    for k in range(len(entries)):
        entries[k] = _tag(keys, k, index)
    for k in range(len(entries)):
        tag = entries[k]
        at = _probe(keys, k, tag, index)
        entry = index.slots[at + 1]
        if entry == _FREE:
            entry = index.count[0]
            index.offsets[entry + 1] = (
                copy(index.data, index.offsets[entry], data, offsets[k], offsets[k + 1])
                if index.has_strings
                else tag
            )
            index.count[0] = entry + 1
            index.slots[at], index.slots[at + 1] = tag, entry
        added += not index.is_live[entry]
        index.is_live[entry] = True
        entries[k] = entry
    return added


def _flat(keys: Keys) -> Packed:
    return keys.packed() if isinstance(keys, Strings) else (keys.astype(np.int64, copy=False), _NO_BYTES)


class HashMap:
    """From strings or integers to the rows of `values`. Keys are read as flat, whatever their shape."""

    def __init__(self, keys: Keys, values: Array) -> None:
        """Where a key is given twice, here or to `update`, its last value counts."""
        self._start(keys, values, 0, 0)

    def _start(self, keys: Keys, values: Array, more_entries: int, more_bytes: int) -> None:
        room = 1 << (max(keys.size + more_entries, _FEWEST_ENTRIES) - 1).bit_length()
        secret, multiplier = np.frombuffer(os.urandom(16), np.uint64).tolist()
        index = Index(
            np.full(4 * room, _FREE, np.int64),
            np.zeros(room, np.bool_),
            np.zeros(room + 1, np.int64),
            np.empty(_bytes_in(keys) + more_bytes, np.uint8),
            np.zeros(1, np.int64),
            isinstance(keys, Strings),
            secret,
            multiplier | 1,
        )
        rows = np.zeros((room, *values.shape[1:]), values.dtype)
        # Nothing changes until all is ready, so that an interrupt leaves the map as it was.
        self._size, self.index, self.values = _put(keys, values, index, rows), index, rows

    def __len__(self) -> int:
        return self._size

    def find(self, keys: Keys) -> tuple[Array, int]:
        """Each key's row of `values`, or -1, and how many are missing."""
        entries = np.empty(keys.size, np.int64)
        return entries, _find(_flat(keys), self.index, entries)

    def update(self, keys: Keys, values: Array) -> None:
        index, size = self.index, _bytes_in(keys)
        count = index.count.item()
        used = index.offsets.item(count) if index.has_strings else 0
        if count + keys.size > len(index.is_live):
            self._start(*self.items(), keys.size + len(self) // 2, size + used)
        elif used + size > len(index.data):
            self.index = index._replace(
                data=np.concatenate([index.data[:used], np.empty(used + size, np.uint8)])
            )
        self._size += _put(keys, values, self.index, self.values)

    def remove(self, keys: Keys) -> None:
        entries = np.unique(self.find(keys)[0])
        entries = entries[entries != _FREE]
        self.index.is_live[entries] = False
        self._size -= len(entries)
        if 4 * self._size < self.index.count.item():
            self._start(*self.items(), 0, 0)

    def items(self) -> tuple[Keys, Array]:
        """Copies of the keys and of their values."""
        index = self.index
        (live,) = index.is_live.nonzero()
        if not index.has_strings:
            return index.offsets[1:][live], self.values[live]
        return Strings(index.offsets[: index.count.item() + 1], index.data).take(live), self.values[live]

    def copy(self) -> "HashMap":
        return HashMap(*self.items())

    def __reduce__(self) -> tuple[Any, ...]:
        return HashMap, self.items()


def _bytes_in(keys: Keys) -> int:
    return keys.nbytes if isinstance(keys, Strings) else 0


def _put(keys: Keys, values: Array, index: Index, rows: Array) -> int:
    entries = np.empty(keys.size, np.int64)
    added = _add(_flat(keys), index, entries)
    rows[entries] = values
    return added
