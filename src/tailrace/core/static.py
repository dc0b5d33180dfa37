"""What is known about a tensor before anything runs: the argument of every shape function."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.shapes import Dim, Dims, Shape
from tailrace.core.sizes import is_symbolic

# Larger values are never computed ahead of a call, and are compared by identity.
MAX_FOLDED_SIZE = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    dtype: DType
    shape: Shape = None
    value: Array | None = None
    # The entries of an integer scalar or vector that is only partly known, such as [?, 10], or has Sizes.
    partial: Dims | None = None
    # For a variable's handle, its value; for a tensor list, each of its elements.
    content: "Static | None" = None
    # Of a tensor list: its length, and whether no element has been set yet.
    length: Dim = None
    blank: bool = False

    @classmethod
    def of(cls, value: Array, dtype: DType | None = None) -> "Static":
        """A variable's handle or a list is described by what it holds."""
        if dtype is dtypes.resource or dtype is dtypes.variant:
            describe = None if value.ndim else getattr(value.item(), "static", None)
            if describe:
                return describe()
        return cls(dtype or dtypes.from_numpy(value.dtype), value.shape, value)

    def without_value(self) -> "Static":
        """What holds for any tensor of this type and shape."""
        return Static(self.dtype, self.shape, content=self.content)

    @classmethod
    def of_entries(cls, dtype: DType, shape: tuple[int, ...], entries: Dims) -> "Static":
        """An integer scalar or vector, a constant if all its entries are known."""
        if None in entries or is_symbolic(*entries):
            return cls(dtype, shape, partial=entries)
        return cls(dtype, shape, np.array(entries).astype(dtype.numpy).reshape(shape))

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def entries(self) -> Dims | None:
        """An integer tensor's entries, flattened, or None if not even their count is known."""
        if self.value is not None:
            return tuple(self.value.ravel().tolist())
        if self.partial is not None:
            return self.partial
        count = shapes.size(self.shape)
        return None if count is None or count > 2 * shapes.MAX_RANK else (None,) * count

    @property
    def is_settled(self) -> bool:
        """Whether its value is known, if only in terms of Sizes."""
        return self.value is not None or (self.partial is not None and None not in self.partial)

    def integer(self) -> Dim:
        """The value of an integer tensor with one element."""
        if self.partial is not None and len(self.partial) == 1:
            return self.partial[0]
        return None if self.value is None or self.value.size != 1 else int(self.value.item())

    def relax(self, other: "Static") -> "Static":
        """All that is known about a tensor that is one or the other."""
        if self.key() == other.key():
            return self
        content = None
        if self.content and other.content:
            # A list's first element settles the shape that its creator left open.
            settled = [side.content for side in (self, other) if not side.blank and side.content]
            settles = len(settled) == 1 and shapes.compatible(self.content.shape, other.content.shape)
            content = settled[0] if settles else self.content.relax(other.content)
        length = self.length if self.length == other.length else None
        shape = shapes.relax(self.shape, other.shape)
        return Static(self.dtype, shape, content=content, length=length, blank=self.blank and other.blank)

    def key(self) -> Hashable:
        """Equal for two that say the same."""
        value = self.value
        known = None if value is None else value.tobytes() if value.size <= MAX_FOLDED_SIZE else id(value)
        content = self.content and self.content.key()
        return self.dtype.name, self.shape, known, self.partial, content, self.length, self.blank

    def __str__(self) -> str:
        return f"{self.dtype}{shapes.show(self.shape)}" + (f" of {self.content}" if self.content else "")
