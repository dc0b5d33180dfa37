"""The value of a TensorList."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.shapes import Shape
from tailrace.core.static import Static

Element: TypeAlias = Array | None  # None until it is set

_CHUNK = 256


@dataclass(slots=True)  # Freezing it would make every step of a loop slower.
class TensorList:
    """An immutable list. It is held in chunks, so that a change copies little of a long one."""

    dtype: DType
    element_shape: Shape
    chunks: tuple[tuple[Element, ...], ...]
    capacity: int | None = None

    @classmethod
    def of(
        cls, dtype: DType, shape: Shape, elements: Sequence[Element], capacity: int | None = None
    ) -> "TensorList":
        chunks = [tuple(elements[i : i + _CHUNK]) for i in range(0, len(elements), _CHUNK)]
        return cls(dtype, shape, tuple(chunks), capacity)

    def static(self) -> Static:
        return Static(dtypes.variant, (), content=Static(self.dtype, self.element_shape), length=len(self))

    def __len__(self) -> int:
        return (len(self.chunks) - 1) * _CHUNK + len(self.chunks[-1]) if self.chunks else 0

    def __iter__(self) -> Iterator[Element]:
        return chain.from_iterable(self.chunks)

    def get(self, index: int) -> Element:
        return self.chunks[index // _CHUNK][index % _CHUNK]

    def set(self, index: int, element: Element) -> "TensorList":
        """Replace an element, or append one if the index is the length."""
        at, offset = divmod(index, _CHUNK)
        chunk = list(self.chunks[at]) if at < len(self.chunks) else []
        chunk[offset : offset + 1] = [element]
        return self._with_chunk(at, tuple(chunk))

    def pop(self) -> "TensorList":
        return self._with_chunk(len(self.chunks) - 1, self.chunks[-1][:-1])

    def resize(self, length: int) -> "TensorList":
        return self.holding([*self, *[None] * (length - len(self))][:length])

    def holding(self, elements: Sequence[Element]) -> "TensorList":
        """A list declared like this one, with other elements."""
        return self.of(self.dtype, self.element_shape, elements, self.capacity)

    def _with_chunk(self, at: int, chunk: tuple[Element, ...]) -> "TensorList":
        chunks = list(self.chunks)
        chunks[at : at + 1] = [chunk] if chunk else []
        return TensorList(self.dtype, self.element_shape, tuple(chunks), self.capacity)
