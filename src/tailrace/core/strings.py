"""A string tensor in packed form: all its bytes end to end, and the offset of each string, as in Arrow.

Only the kernels of ops that declare `takes_packed` see this form. Everything else gets an object array of
`bytes`. Each form is made from the other when it is first wanted, and kept, so a string that is only passed
along, such as an image file, is never copied.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.providers import Provided
from tailrace.core.routines import Bools, Bytes, Int64s, Routine, append, routine

Packed: TypeAlias = tuple[Int64s, Bytes]  # the offsets and the data

# Strings longer than this on average are cheaper to share as objects than to copy.
_LONGEST_COPIED = 256
_LONGEST_COPIED_TWICE = 4096  # Slicing `bytes` is quicker than slicing an array, but needs a copy first.
_FEWEST_FOR_SPLIT = _FEWEST_FOR_A_BYPASS = 256

# Whether a large call should do without a routine, given whether its strings are objects already.
Bypass: TypeAlias = Callable[[Routine[..., Any], bool], bool]
bypass = Provided[Bypass]()


class Strings:
    """Immutable. String k, in row-major order, is `data[offsets[k] : offsets[k + 1]]`.

    `offsets` is a contiguous int64 vector that starts at 0. `data` is a contiguous uint8 vector, which may
    be read-only and may go on past the last string.
    """

    __slots__ = ("_objects", "_packed", "_positions", "shape", "size")
    _objects: Array | None
    _packed: Packed | None
    _positions: Array

    def __init__(self, offsets: Array, data: Array, shape: tuple[int, ...] | None = None) -> None:
        """Without a shape it is a vector."""
        self.size = size = len(offsets) - 1
        self.shape = (size,) if shape is None else shape
        self._packed, self._objects = (offsets, data), None

    @classmethod
    def of(cls, objects: Array) -> "Strings":
        """It borrows the object array, and costs nothing until the packed form is read."""
        self = cls.__new__(cls)
        self.size, self.shape = objects.size, objects.shape
        self._packed, self._objects = None, objects
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def has_objects(self) -> bool:
        return self._objects is not None

    @property
    def nbytes(self) -> int:
        """The length of all the strings together."""
        return self.packed()[0].item(-1)

    def packed(self) -> Packed:
        if self._packed is None:
            self._packed = _pack(self.objects())
        return self._packed

    def objects(self) -> Array:
        if self._objects is None:
            self._objects = _unpack(*self.packed()).reshape(self.shape)
        return self._objects

    def should_bypass(self, loop: Routine[..., Any]) -> bool:
        """For an op that one of Python's built-ins can do on the objects, while its routine has no code."""
        if self.size < _FEWEST_FOR_A_BYPASS or loop.is_compiled or not bypass.is_provided:
            return False
        return bypass.get()(loop, self.has_objects)

    def item(self) -> bytes:
        return self.objects().item()

    def reshape(self, shape: Sequence[int]) -> "Strings":
        return self._viewed_as(self._layout().reshape(shape))

    def squeeze(self, axes: tuple[int, ...] | None) -> "Strings":
        return self._viewed_as(self._layout().squeeze(axes))

    def _layout(self) -> Array:
        """An array of this shape, on which NumPy can check and work out another."""
        return np.empty(self.shape, "V0") if self._objects is None else self._objects

    def _viewed_as(self, layout: Array) -> "Strings":
        view = Strings.__new__(Strings)
        view.size, view.shape = self.size, layout.shape
        view._packed, view._objects = self._packed, layout if layout.dtype.hasobject else None
        return view

    def positions(self) -> Array:
        """Each string's flat position. They are kept, so that slicing off each row in turn is linear."""
        try:
            return self._positions
        except AttributeError:
            self._positions = np.arange(self.size).reshape(self.shape)
            return self._positions

    def take(self, positions: Array) -> "Strings":
        """The strings at these flat positions, which must be in range, in the positions' shape."""
        if self._packed is None or self.nbytes > _LONGEST_COPIED * self.size:
            return Strings.of(self.objects().take(positions.ravel()).reshape(positions.shape))
        offsets = np.empty(positions.size + 1, np.int64)
        data = np.empty(measure_taken(positions, self._packed, offsets), np.uint8)
        copy_taken(positions, self._packed, data)
        return Strings(offsets, data, positions.shape)

    def equal(self, other: "Strings") -> Array:
        """Element by element. The two broadcast."""
        if self._packed is None and other._objects is not None:
            return np.equal(self.objects(), other.objects())
        shape = self.shape if not other.shape else np.broadcast_shapes(self.shape, other.shape)
        a, b = (x if x.size == 1 else x.broadcast_to(shape) for x in (self, other))
        compare_all(result := np.empty(shape, np.bool_), a.packed(), b.packed())
        return result

    def broadcast_to(self, shape: tuple[int, ...]) -> "Strings":
        return self if shape == self.shape else self.take(np.broadcast_to(self.positions(), shape))

    def __repr__(self) -> str:
        return f"Strings({self.objects()!r})"


def concatenate(parts: Sequence[Strings]) -> Strings:
    """All their strings as one vector."""
    if len(parts) == 1:
        return parts[0].reshape((-1,))
    if all(part.has_objects for part in parts):
        return Strings.of(np.concatenate([part.objects() for part in parts], axis=None))
    offsets, chunks, total = [np.zeros(1, np.int64)], [], 0
    for own, data in map(Strings.packed, parts):
        offsets.append(own[1:] + total)
        chunks.append(data[: own[-1]])
        total += len(chunks[-1])
    return Strings(np.concatenate(offsets), np.concatenate(chunks))


def unpacked(value: Any) -> Any:
    """A kernel's input or result, as everything outside the packed ops wants it."""
    return value.objects() if type(value) is Strings else value


def _pack(objects: Array) -> Packed:
    texts = objects.ravel().tolist()
    data, offsets = b"".join(texts), np.zeros(len(texts) + 1, np.int64)
    try:
        offsets[1:] = bytearray(map(len, texts))  # The quickest way, for short strings.
    except ValueError:
        offsets[1:] = np.fromiter(map(len, texts), np.int64, len(texts))
    return np.add.accumulate(offsets, out=offsets), np.frombuffer(data, np.uint8)


def _unpack(offsets: Array, data: Array) -> Array:
    count, data = len(offsets) - 1, data[: offsets[-1]]
    if len(data) > _LONGEST_COPIED_TWICE * count:
        texts = [data[a:b].tobytes() for a, b in pairwise(offsets.tolist())]
    elif count < _FEWEST_FOR_SPLIT or len(data) > _LONGEST_COPIED * count or not data.all():
        whole = data.tobytes()
        texts = [whole[a:b] for a, b in pairwise(offsets.tolist())]
    else:  # With a NUL between the strings, one call makes them all.
        is_text, spaced = np.ones(len(data) + count - 1, np.bool_), np.zeros(len(data) + count - 1, np.uint8)
        is_text[offsets[1:-1] + np.arange(count - 1)] = False
        spaced[is_text] = data
        texts = spaced.tobytes().split(b"\0")
    return np.fromiter(texts, object, count)


@routine
def measure_taken(positions: Int64s, x: Packed, offsets: Int64s) -> int:
    bounds, _ = x
    total = 0
    offsets[0] = 0
    for k, position in enumerate(positions):
        total += bounds[position + 1] - bounds[position]
        offsets[k + 1] = total
    return total


@routine
def copy_taken(positions: Int64s, x: Packed, data: Bytes) -> None:
    bounds, source = x
    at = 0
    for position in positions:
        at = append(data, at, source, bounds[position], bounds[position + 1])


def _element(x: Packed, k: int) -> Bytes:
    """A single string stands for any number."""
    offsets, data = x
    return data[offsets[k] : offsets[k + 1]] if len(offsets) > 2 else data[: offsets[1]]


@routine
def compare_all(result: Bools, a: Packed, b: Packed) -> None:
    for k in range(len(result)):
        result[k] = _element(a, k) == _element(b, k)
