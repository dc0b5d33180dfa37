"""A hash map in flat arrays, which finds and adds whole tensors of keys at once.

Entries are numbered in the order of their arrival. Slots, probed linearly, hold a tag of two words and an
entry's number. An integer, or a string of up to 15 bytes, is its own tag, so finding it reads only the slots.
A longer string's tag is its hash. Hashes are keyed by a secret that whoever chose the keys cannot know, so no
choice of keys can make probes long.

A removed entry is only marked. The map is rebuilt once most of its entries are like that.
"""

import hashlib
import os
from itertools import repeat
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
    inlined,
    load64,
    multiply_high,
    prefetch,
    routine,
    u64,
)
from tailrace.core.strings import Packed, Strings, unpacked

Keys: TypeAlias = Array | Strings

_FEWEST_ENTRIES = 4
_FREE = -1
_SLOT_WORDS = 3
_WORDS_FETCHED_FOR_A_KEY = (
    48  # Fetching so many in order takes less time than one probe that misses the cache.
)
_LONGEST_TAG = 15  # in bytes. The last byte of a tag is the length.
_HASHED = -1  # The second word of the tag of a longer string.
_LOW_BYTES = tuple(
    (1 << 8 * min(max(count - 8, 0), 8)) - 1 for count in range(24)
)  # Masks of `count - 8` bytes.
_NO_BYTES = np.empty(0, np.uint8)


class Index(NamedTuple):
    slots: Int64s  # There are twice as many as there is room for entries.
    is_live: Bools  # for each entry
    offsets: Int64s  # Each entry's key, with `data`. Integer keys lie here themselves, from position 1.
    data: Bytes
    header: Int64s  # The count of entries, removed ones included, and the two words of the secret.


def _fold(a: U64, b: U64) -> U64:
    return multiply_high(a, b) ^ a * b & MASK64


def _hash(text: Bytes, secret: U64, multiplier: U64) -> U64:
    size, state = len(text), multiplier
    for at in range(0, size - 16, 16):
        state = _fold(load64(text, at) ^ secret, load64(text, at + 8) ^ state)
    return u64(_fold(load64(text, size - 16) ^ secret, load64(text, size - 8) ^ state) + size)


def _short_tag(data: Bytes, start: int, size: int) -> tuple[int, int]:
    if start + 16 <= len(data):  # No branch depends on the length, which is hard to predict.
        return (
            i64(load64(data, start) & _LOW_BYTES[size + 8]),
            i64(load64(data, start + 8) & _LOW_BYTES[size] | size << 56),
        )
    low, high = 0, size << 56
    for k in range(min(size, 8)):
        low = i64(low | data[start + k] << 8 * k)
    for k in range(8, size):
        high |= data[start + k] << 8 * (k - 8)
    return low, high


@inlined
def _probe(keys: Packed, has_strings: bool, k: int, index: Index) -> tuple[int, int, int]:
    """The slot that has key k, or else the free one where it belongs, and the key's tag.

    Integer keys come as the offsets, with no data.
    """
    offsets, data = keys
    slots, secret, multiplier = index.slots, u64(index.header[1]), u64(index.header[2] | 1)
    start = offsets[k]
    low, high, size = start, 0, offsets[k + 1] - start if has_strings else 0
    if size > _LONGEST_TAG:
        low, high = i64(_hash(data[start : start + size], secret, multiplier)), _HASHED
    elif has_strings:
        low, high = _short_tag(data, start, size)
    code = _fold(_fold(u64(low) ^ secret, u64(high) ^ multiplier), multiplier)
    at = i64((code & 2 * len(index.is_live) - 1) * _SLOT_WORDS)
    while slots[at + 2] != _FREE:
        if slots[at] == low and slots[at + 1] == high:
            entry = slots[at + 2]
            if high != _HASHED or (
                data[start : start + size] == index.data[index.offsets[entry] : index.offsets[entry + 1]]
            ):
                break
        at = at + _SLOT_WORDS if at + _SLOT_WORDS < len(slots) else 0
    return at, low, high


@routine
def find_entries(keys: Packed, has_strings: bool, index: Index, entries: Int64s) -> int:
    """Returns how many are missing. Their entries are -1."""
    if len(index.slots) <= _WORDS_FETCHED_FOR_A_KEY * len(entries):
        prefetch(index.slots)
    # With a constant, each copy of the loop has only what its kind of key needs.
    return _find(keys, True, index, entries) if has_strings else _find(keys, False, index, entries)


@inlined
def _find(keys: Packed, has_strings: bool, index: Index, entries: Int64s) -> int:
    missing, held = 0, index.offsets[1 : index.header[0] + 1]
    for k in range(len(entries)):
        # Integer keys often count up from the first, as those of an inverse vocabulary do.
        entry = i64(keys[0][k] - index.offsets[1])
        if has_strings or not (0 <= entry < len(held) and held[entry] == keys[0][k]):
            at, _, _ = _probe(keys, has_strings, k, index)
            entry = index.slots[at + 2]
        if entry == _FREE or not index.is_live[entry]:
            entry, missing = _FREE, missing + 1
        entries[k] = entry
    return missing


@routine
def _add(keys: Packed, has_strings: bool, index: Index, entries: Int64s) -> int:
    """There must be room for all. Returns how many were not there before."""
    offsets, data = keys
    added = 0
    for k in range(len(entries)):
        at, low, high = _probe(keys, has_strings, k, index)
        entry = index.slots[at + 2]
        if entry == _FREE:
            entry = index.header[0]
            index.offsets[entry + 1] = (
                copy(index.data, index.offsets[entry], data, offsets[k], offsets[k + 1])
                if has_strings
                else low
            )
            index.header[0] = entry + 1
            index.slots[at], index.slots[at + 1], index.slots[at + 2] = low, high, entry
        added += not index.is_live[entry]
        index.is_live[entry] = True
        entries[k] = entry
    return added


def _flat(keys: Keys) -> tuple[Packed, bool]:
    if isinstance(keys, Strings):
        return keys.packed(), True
    return (keys.astype(np.int64, copy=False), _NO_BYTES), False


def find_in(index: Index, keys: Keys) -> tuple[Array, int]:
    """Each key's entry, or -1, and how many are missing."""
    entries = np.empty(keys.size, np.int64)
    return entries, find_entries(*_flat(keys), index, entries)


class HashMap:
    """From strings or integers to the rows of `values`. Keys are read as flat, whatever their shape."""

    def __init__(self, keys: Keys, values: Array, is_final: bool = False) -> None:
        """Where a key is given twice, here or to `update`, its last value counts.

        If no more keys are to come, the secret is their digest, so that equal maps have equal arrays.
        """
        self._has_strings = isinstance(keys, Strings)
        self._start(keys, values, 0, 0, _digest(keys) if is_final else None)

    def _start(
        self, keys: Keys, values: Array, more_entries: int, more_bytes: int, secret: bytes | None = None
    ) -> None:
        room = 1 << (max(keys.size + more_entries, _FEWEST_ENTRIES) - 1).bit_length()
        index = Index(
            np.full(2 * room * _SLOT_WORDS, _FREE, np.int64),
            np.zeros(room, np.bool_),
            np.zeros(room + 1, np.int64),
            np.zeros(_bytes_in(keys) + more_bytes, np.uint8),
            np.frombuffer(bytearray(8) + (secret or os.urandom(16)), np.int64),
        )
        rows = np.zeros((room, *values.shape[1:]), values.dtype)
        # Nothing changes until all is ready, so that an interrupt leaves the map as it was.
        self._size, self.index, self.values = _put(keys, values, index, rows), index, rows

    def __len__(self) -> int:
        return self._size

    def find(self, keys: Keys) -> tuple[Array, int]:
        """Each key's row of `values`, or -1, and how many are missing."""
        if isinstance(keys, Strings) and keys.size >= len(self) and keys.should_bypass(find_entries):
            (live,) = self.index.is_live.nonzero()
            known = dict(zip(unpacked(self.items()[0]).tolist(), live.tolist(), strict=True))
            rows = np.fromiter(map(known.get, keys.objects().flat, repeat(_FREE)), np.int64, keys.size)
            return rows, int(np.count_nonzero(rows == _FREE))
        return find_in(self.index, keys)

    def update(self, keys: Keys, values: Array) -> None:
        index, size = self.index, _bytes_in(keys)
        count = index.header.item(0)
        used = index.offsets.item(count) if self._has_strings else 0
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
        if 4 * self._size < self.index.header.item(0):
            self._start(*self.items(), 0, 0)

    def items(self) -> tuple[Keys, Array]:
        """Copies of the keys and of their values."""
        index = self.index
        (live,) = index.is_live.nonzero()
        if not self._has_strings:
            return index.offsets[1:][live], self.values[live]
        return Strings(index.offsets[: index.header.item(0) + 1], index.data).take(live), self.values[live]

    def copy(self) -> "HashMap":
        return HashMap(*self.items())

    def __reduce__(self) -> tuple[Any, ...]:
        return HashMap, self.items()


def _bytes_in(keys: Keys) -> int:
    return keys.nbytes if isinstance(keys, Strings) else 0


def _digest(keys: Keys) -> bytes:
    (offsets, data), _ = _flat(keys)
    digest = hashlib.sha256(np.ascontiguousarray(offsets).data)
    digest.update(data[: _bytes_in(keys)].data)
    return digest.digest()[:16]


def _put(keys: Keys, values: Array, index: Index, rows: Array) -> int:
    entries = np.empty(keys.size, np.int64)
    added = _add(*_flat(keys), index, entries)
    rows[entries] = values
    return added
