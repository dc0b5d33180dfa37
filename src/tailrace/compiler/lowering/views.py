"""A tensor during lowering: a shape, and a way to get the expression for any element.

Reshaping, transposing, slicing and broadcasting only change how indices map, so they cost no
kernel. Whoever reads the view reads the original buffer in the right order.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, flatten, unflatten
from tailrace.compiler.ir.kernels import Buffer
from tailrace.core import expr
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import Span, length_of, span

Indices: TypeAlias = Sequence[Index]
Element: TypeAlias = Callable[[Indices], Expr]


@dataclass(frozen=True, eq=False)
class View:
    dtype: DType
    shape: tuple[int, ...]
    at: Element
    buffer: Buffer | None = None  # if the view is this buffer, in order
    layers: int = 0  # how many views lie between it and buffers

    @classmethod
    def of(cls, buffer: Buffer, shape: Sequence[int]) -> "View":
        return cls(buffer.dtype, tuple(shape), lambda i: scalar.load(buffer, flatten(i, shape)), buffer)

    @classmethod
    def full(cls, shape: Sequence[int], value: float, dtype: DType) -> "View":
        return cls.holding(expr.constant(value, dtype), shape)

    @classmethod
    def holding(cls, element: Expr, shape: Sequence[int] = ()) -> "View":
        return cls(element.dtype, tuple(shape), lambda _: element)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def item(self) -> Expr:
        return self.at([ZERO] * self.rank)

    def cast(self, dtype: DType) -> "View":
        if dtype is self.dtype:
            return self
        return View(dtype, self.shape, lambda i: expr.cast(self.at(i), dtype), None, self.layers)

    def remap(self, shape: Sequence[int], source: Callable[[Indices], Indices]) -> "View":
        """The view whose element at i is this one's at source(i)."""
        if 0 in shape or not self.size:
            return View.full(shape, 0, self.dtype)
        return View(self.dtype, tuple(shape), lambda i: self.at(source(i)), None, self.layers + 1)

    def reshape(self, shape: Sequence[int]) -> "View":
        if tuple(shape) == self.shape:
            return self
        if self.buffer:
            return View.of(self.buffer, shape)
        return self.remap(shape, lambda i: unflatten(flatten(i, shape), self.shape))

    def transpose(self, order: Sequence[int]) -> "View":
        shape = [self.shape[axis] for axis in order]
        moved = [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(shape)
        return self.remap(shape, lambda i: [i[order.index(axis)] for axis in range(self.rank)])

    def move_axis(self, source: int, destination: int) -> "View":
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.transpose(order)

    def broadcast(self, shape: Sequence[int]) -> "View":
        if math.prod(shape) == self.size and self.size:
            return self.reshape(shape)
        skipped = len(shape) - self.rank
        return self.remap(
            shape, lambda i: [ZERO if n == 1 else k for k, n in zip(i[skipped:], self.shape, strict=True)]
        )

    def slice(self, ranges: Sequence[Span]) -> "View":
        if all(r == span(n) for r, n in zip(ranges, self.shape, strict=True)):
            return self
        shape = [length_of(r) for r in ranges]
        return self.remap(shape, lambda i: [k * r.step + r.start for k, r in zip(i, ranges, strict=True)])

    def along(self, axis: int, taken: Span) -> "View":
        return self.slice([taken if a == axis else span(n) for a, n in enumerate(self.shape)])

    def take(self, axis: int, index: Index) -> "View":
        """One position of an axis, which is dropped."""
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return self.remap(shape, lambda i: [*i[:axis], index, *i[axis:]])
