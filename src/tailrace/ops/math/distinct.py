"""Number values in the order of their first appearance."""

import os

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.routines import MASK64, U64, Int64s, multiply_high, routine
from tailrace.core.strings import Packed, Strings
from tailrace.ops.text.hash_functions import farm_all, hashed

_ODD = 0x9E3779B97F4A7C15
_MOST_PROBES = 32  # for each key, on average
QUIET_NAN = 0x7FF8 << 48


class Crowded(Exception):
    """The keys collide as if chosen to. Another seed will scatter them."""


def table_size(keys: int) -> int:
    return 2 * keys + 1


@routine
def number_keys(keys: Int64s, seed: U64, table: Int64s, numbers: Int64s, firsts: Int64s) -> int:
    """Gives how many differ. The table starts as zeros, and holds the position of a key plus one."""
    count, probes_left = 0, _MOST_PROBES * len(keys)
    for at, key in enumerate(keys):
        mixed = (key + seed) * _ODD & MASK64
        slot: int = multiply_high((mixed ^ mixed >> 32) * _ODD & MASK64, len(table))
        while (held := table[slot]) and keys[held - 1] != key:
            slot = (slot or len(table)) - 1
            if (probes_left := probes_left - 1) < 0:
                raise Crowded
        if held:
            numbers[at] = numbers[held - 1]
        else:
            table[slot], numbers[at], firsts[count] = at + 1, count, at
            count += 1
    return count


@routine
def _are_repeats(numbers: Int64s, firsts: Int64s, x: Packed) -> bool:
    """Whether each string equals the first with its number."""
    offsets, data = x
    for at, number in enumerate(numbers):
        first = firsts[number]
        if data[offsets[at] : offsets[at + 1]] != data[offsets[first] : offsets[first + 1]]:
            return False
    return True


def first_seen(x: Array | Strings) -> tuple[Array, Array]:
    """Gives each number's first position, and the vector numbered.

    Zeros of either sign are one value, and every NaN is a new one.
    """
    if isinstance(x, Strings):
        if x.should_bypass(farm_all):
            return first_seen(x.objects())
        firsts, numbers = first_seen(hashed(farm_all, x, 0))
        # Strings can be made to share a hash.
        return (firsts, numbers) if _are_repeats(numbers, firsts, x.packed()) else first_seen(x.objects())
    if x.dtype.hasobject:
        seen: dict[bytes, int] = {}
        origins = np.fromiter(map(seen.setdefault, x.tolist(), range(len(x))), np.int64, len(x))
        firsts, numbers = np.fromiter(seen.values(), np.int64, len(seen)), np.empty(len(x), np.int64)
        numbers[firsts] = np.arange(len(firsts))
        return firsts, numbers[origins]
    keys, seed = _keys(x), 0
    numbers, firsts = np.empty(len(x), np.int64), np.empty(len(x), np.int64)
    while True:
        try:
            count = number_keys(keys, seed, np.zeros(table_size(len(x)), np.int64), numbers, firsts)
        except Crowded:
            seed = int.from_bytes(os.urandom(8))
        else:
            return firsts[:count], numbers


def _keys(x: Array) -> Array:
    """Integers that are equal where the values are."""
    if x.dtype.kind in "iub":
        return x.astype(np.int64, copy=False)
    wide = x.astype(np.float64) + 0.0
    (nans,) = np.isnan(wide).nonzero()
    (keys := wide.view(np.int64))[nans] = nans | QUIET_NAN
    return keys
