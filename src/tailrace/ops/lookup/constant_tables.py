"""A lookup in a table that can never change again, as an op on the table's arrays, which can compile."""

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import INDEX
from tailrace.core.dtypes import Array
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.lookup.hash_map import Index, Keys, find_in


@op(
    "keys: T, slots: int64, is_live: bool, offsets: int64, data: uint8, header: int64 -> entries: int64",
    T=INDEX | dtypes.string,
)
class _FindEntries:
    """Each key's entry, counted from 1, or 0 if it has none."""

    is_listed = False
    takes_packed = True

    @staticmethod
    def shape(keys: Static, *_: Static) -> Shape:
        return keys.shape

    @staticmethod
    def compute(keys: Keys, *index: Array) -> Array:
        entries, _ = find_in(Index(*index), keys)
        return np.add(entries, 1, out=entries).reshape(keys.shape)
