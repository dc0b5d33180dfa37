"""What lowering rules build with: it turns views into buffers, kernels and blocks.

Each new buffer goes in the outermost block in which its operands are ready. That one rule moves
work on weights out of calls and invariant work out of loops.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index, Var, flatten, indices_of, position
from tailrace.compiler.ir.kernels import (
    Block,
    Buffer,
    Check,
    Kernel,
    Loop,
    Measure,
    Require,
    Role,
    Statement,
    When,
    Write,
)
from tailrace.compiler.ir.narrow_types import narrow_types
from tailrace.compiler.lowering.views import Element, View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import Array, DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import (
    Size,
    Space,
    Span,
    Unknown,
    assume,
    is_symbolic,
    length_of,
    measured_in,
    minimum,
    positive_part,
    span,
    surely_below,
)
from tailrace.ops.nn.windows import Window


class Tiles(Protocol):
    """What a back end has tiles for. Where a method gives None, plain loops are used instead."""

    def contract(
        self, b: "Builder", axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr
    ) -> View | None:
        """The sum of x * y over the depth variables. Only y depends on the last axis."""

    def convolve(self, b: "Builder", image: View, filters: View, window: Window) -> View | None:
        """A channels-last convolution, by some better means than a contraction."""

    def filter_gradient(self, b: "Builder", image: View, dy: View, window: Window) -> View | None:
        """Likewise for the gradient of its filters, where there is one group."""

    def scan(self, b: "Builder", x: View, combiner: str, *, exclusive: bool, reverse: bool) -> View:
        """Running totals along the middle one of three axes, which has more than one element."""

    def top_k(self, b: "Builder", x: View, count: int) -> View:
        """The int32 positions of each row's largest, in order, with ties to the earlier.

        A NaN ranks above every number, unless the tile leaves such a call to the interpreter.
        """


class Builder:
    def __init__(self, tiles: Tiles, space: Space) -> None:
        self.tiles, self._space = tiles, space
        self._measured_in: dict[Unknown, Block] = {}
        self.prepare = Block(0)
        self.call = self.block = Block(1)
        self._floor = self.call  # Nothing leaves a branch, or it would run when the branch does not.
        self.label = ""
        self.counters: set[Buffer | None] = set()  # loop variables that step through the whole numbers
        self.streams: dict[object, View] = {}  # the position of each random op's, which changes in place
        self._padded: dict[object, list[tuple[Sequence[tuple[int, int]], View]]] = {}
        self._interiors: dict[object, tuple[View, Sequence[tuple[int, int]]]] = {}  # of what zeros surround

    def buffer(self, dtype: DType, size: int, role: Role, block: Block | None = None) -> Buffer:
        return Buffer(self.label, dtype, size, role, block or self.block)

    def emit(self, statement: Statement) -> None:
        self.block.statements.append(statement)

    @contextmanager
    def loop(self, state: Sequence[View]) -> Iterator[None]:
        """Repeat what is emitted inside, which changes the state, until an ExitUnless."""
        outer, self.block = self.block, Block(self.block.depth + 1)
        buffers = [view.buffer for view in state if view.buffer]
        for buffer in buffers:
            buffer.block = self.block
        yield
        outer.statements.append(Loop(self.block))
        self.block = outer
        for buffer in buffers:
            buffer.block = outer

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        flag, outer, floor = self.flag(condition), self.block, self._floor
        self.block = self._floor = Block(outer.depth + 1)
        yield
        outer.statements.append(When(flag, self.block))
        self.block, self._floor = outer, floor

    def measure(self, length: Any, value: Expr) -> None:
        """From here on, a length that was made for this purpose has the value of the integer."""
        for unknown in measured_in(length) - self._measured_in.keys():
            source = self.snapshot(View.holding(expr.cast(value, dtypes.int64))).buffer
            assert source is not None
            self.emit(Measure(source, length))
            self._measured_in[unknown] = self.block

    def measured(self, value: Expr, typically: int) -> Any:
        """The integer as a Size, for a length that is in no result's shape."""
        self.measure(length := self._space.measured(max(typically, 1)), value)
        return length

    def _blocks_of(self, lengths: Iterable[Any]) -> list[Block]:
        """Those in which what the lengths depend on is measured."""
        return [self._measured_in[unknown] for unknown in measured_in(*lengths)]

    @contextmanager
    def guarded(self, guards: Iterable[Size]) -> Iterator[None]:
        """These guards, and those made inside, need hold only if the call gets this far.

        Some are left to the enclosing block, since work that relies on them may be hoisted to there.
        """
        block, at = self.block, len(self.block.statements)

        def is_local(guard: Size) -> bool:
            blocks = [self._measured_in.get(unknown, block) for unknown in measured_in(guard)]
            return bool(blocks) and (block is self._floor or any(x.depth >= block.depth for x in blocks))

        with self._space.withdrawing_guards(is_local) as local:
            self._space.guards |= dict.fromkeys(guards)
            yield
        if local:
            block.statements.insert(at, Check(local))

    def constant(self, value: Array) -> View:
        bits = value.view(f"u{value.itemsize}")
        if not value.size or (bits == bits.flat[0]).all():
            return View.full(value.shape, value.flat[0] if value.size else 0, dtypes.from_numpy(value.dtype))
        return View.of(self.literal(value), value.shape)

    def literal(self, value: Array) -> Buffer:
        dtype, data = dtypes.from_numpy(value.dtype), np.ascontiguousarray(value)
        return Buffer(self.label, dtype, data.size, Role.LITERAL, self.prepare, data)

    def lengths(self, entries: Sequence[Any]) -> Buffer:
        """An int64 literal, whose entries may be Sizes."""
        if not is_symbolic(*entries):
            return self.literal(np.array(entries, np.int64))
        block = max([self.call, *self._blocks_of(entries)], key=lambda block: block.depth)
        return Buffer(self.label, dtypes.int64, len(entries), Role.LITERAL, block, sizes=list(entries))

    def is_invariant(self, value: Expr) -> bool:
        """Whether work on the value would be done once for many runs of the current block."""
        return all(x.data[0].block.depth < self.block.depth for x in scalar.walk(value) if x.op == "load")

    def is_weight(self, value: Expr) -> bool:
        """Whether work on the value would be done once for many calls."""
        return all(x.data[0].block is self.prepare for x in scalar.walk(value) if x.op == "load")

    def follows_the_turns(self, value: Expr) -> bool:
        """Whether it depends on the innermost loop only through a counter, and work may leave that loop."""
        changing = {x.data[0] for x in scalar.walk(value) if x.op == "load" and x.data[0].block is self.block}
        return bool(changing) and changing <= self.counters and self._floor is not self.block

    def kernel(
        self, view: View, shape: Sequence[int] | None = None, into: Sequence[Span] | None = None
    ) -> Kernel:
        """A kernel that stores the view, perhaps into part of a tensor of a larger shape."""
        variables = tuple(map(Var, view.shape))
        indices = indices_of(variables)
        address = position(variables)
        if shape is not None and into is not None:
            address = flatten([k * r.step + r.start for k, r in zip(indices, into, strict=True)], shape)
        return Kernel(variables, address, view.at(indices), (self.label,))

    def define(self, dtype: DType, shape: Sequence[int], kernels: list[Kernel]) -> View:
        """The tensor that the kernels fill."""
        out = self._hoisted(dtype, shape, Role.TEMPORARY, kernels)
        out.narrow_types = frozenset.intersection(*(narrow_types(kernel.value) for kernel in kernels))
        return View.of(out, shape)

    def _hoisted(self, dtype: DType, shape: Sequence[int], role: Role, kernels: list[Kernel]) -> Buffer:
        """A buffer that the kernels write as soon as their operands are ready."""
        blocks = [buffer.block for kernel in kernels for buffer in kernel.reads]
        if self._measured_in:
            blocks += self._blocks_of([*shape, *(size for kernel in kernels for size in kernel.sizes)])
        block = max(blocks, key=lambda block: block.depth, default=self.prepare)
        is_per_call = block.depth > 0 or any(kernel.is_symbolic for kernel in kernels)
        if is_per_call and block.depth < self._floor.depth:
            block = self._floor
        out = self.buffer(dtype, math.prod(shape), role, block)
        block.statements.append(Write(out, kernels))
        return out

    def compute(self, dtype: DType, shape: Sequence[int], element: Element) -> View:
        if 0 in shape:
            return View.full(shape, 0, dtype)
        return self.define(dtype, shape, [self.kernel(View(dtype, tuple(shape), element))])

    def stored(self, view: View) -> View:
        """The same tensor, laid out in order in a buffer."""
        if view.buffer or not view.size:
            return view
        kernel = self.kernel(view)
        if kernel.value.op == "load" and kernel.value.data[1] == kernel.address:
            source = kernel.value.data[0]
            if source.size == view.size and source.role is not Role.STATE:  # It lies so already.
                return View.of(source, view.shape)
        return self.define(view.dtype, view.shape, [kernel])

    def in_memory(self, view: View) -> Buffer:
        """The buffer of a tensor that has elements, for a tile to read."""
        buffer = self.stored(view).buffer
        assert buffer is not None
        return buffer

    def tabulate(self, value: Expr, variables: Sequence[Var]) -> Expr:
        """The value as a load from a buffer that holds it for every setting of its variables."""
        used = tuple(var for var in variables if var in scalar.free(value))
        kernel = Kernel(used, position(used), value, (self.label,))
        return self.define(value.dtype, [var.extent for var in used], [kernel]).at(indices_of(used))

    def assemble(self, shape: Sequence[int], pieces: Sequence[tuple[Sequence[Span], View]]) -> View:
        """A tensor made of views that between them cover it once."""
        filled = [(into, view) for into, view in pieces if view.size]
        if len(filled) <= 1:
            return filled[0][1] if filled else View.full(shape, 0, pieces[0][1].dtype)
        return self.define(
            filled[0][1].dtype, shape, [self.kernel(view, shape, into) for into, view in filled]
        )

    def pad(self, view: View, pads: Sequence[tuple[int, int]], fill: View | None = None) -> View:
        """Surround the view with a scalar, zero by default. A negative amount crops."""
        added = [(positive_part(a), positive_part(z)) for a, z in pads]
        sides = zip(pads, added, view.shape, strict=True)
        view = view.slice([span(c - a, n + z - y) for (a, z), (c, y), n in sides])
        fill = fill or View.full((), 0, view.dtype)
        inner = [span(a, a + n) for (a, _), n in zip(added, view.shape, strict=True)]
        shape = [r.stop + z for r, (_, z) in zip(inner, added, strict=True)]
        pieces = [(inner, view)]
        for axis, kept in enumerate(inner):
            for side in (span(kept.start), span(kept.stop, shape[axis])):
                into = [*inner[:axis], side, *map(span, shape[axis + 1 :])]
                pieces.append((into, fill.broadcast([length_of(r) for r in into])))
        padded = self.assemble(shape, pieces[::-1])  # The interior comes last, to be freshest in the cache.
        stays = view.buffer and view.buffer.role is not Role.STATE
        if stays and padded.buffer and fill.item() is expr.constant(0, view.dtype):
            self._interiors[padded.buffer, padded.shape] = view, added
        return padded

    def unpadded(self, image: View, w: Window) -> tuple[View, Window]:
        """If `pad` has put zeros around the image, its interior, and a window with those as padding."""
        interior, added = self._interiors.get((image.buffer, image.shape), (None, ()))
        if interior is None or any(n != 0 for n in (*added[0], *added[-1])):
            return image, w
        pads = ((a + c, z + y) for (a, z), (c, y) in zip(w.pads, added[1:-1], strict=True))
        return interior, replace(w, pads=tuple(pads))

    def zero_padded(self, view: View, pads: Sequence[tuple[int, int]]) -> View:
        """A view that loads from the padded tensor. A copy with margins at least as wide may serve again."""
        copies = self._padded.setdefault((view.buffer or view, view.shape), [])
        for widths, copy in copies:
            sides = [(a - c, z - y) for (a, z), (c, y) in zip(widths, pads, strict=True)]
            if all(surely_below(-1, spare) for side in sides for spare in side):
                return copy.slice([span(a, n - z) for (a, z), n in zip(sides, copy.shape, strict=True)])
        copy = self.stored(self.pad(view, pads))
        if self.block is self.call and not (view.buffer and view.buffer.role is Role.STATE):
            copies.append((pads, copy))
        return copy

    def store(self, out: Buffer, view: View) -> None:
        if view.size:
            self.emit(Write(out, [self.kernel(view)]))

    def partly_filled(self, dtype: DType, size: int, kernel: Kernel) -> Buffer:
        """A buffer of which the kernel writes all that will matter."""
        return self._hoisted(dtype, [size], Role.STATE, [kernel])

    def overwrite(self, state: View, view: View) -> None:
        assert state.buffer is not None
        self.store(state.buffer, view)

    def snapshot(self, view: View) -> View:
        """A copy made here and now, which later writes to state cannot change."""
        out = self.buffer(view.dtype, view.size, Role.STATE)
        self.store(out, view)
        return View.of(out, view.shape)

    def flag(self, condition: Expr) -> Buffer:
        out = self.buffer(dtypes.bool_, 1, Role.STATE)
        self.store(out, View.holding(condition))
        return out

    def require(self, shape: Sequence[int], holds: Element) -> None:
        """Leave the call to the interpreter unless the condition holds at every index."""
        everywhere = View(dtypes.bool_, tuple(shape), holds).reshape([math.prod(shape)])
        condition = scalar.reduce("and", dtypes.bool_, everywhere.size, lambda k: everywhere.at([k]))
        if not (condition.op == "const" and condition.value):
            self.emit(Require(self.flag(condition)))

    def require_that(self, condition: Expr) -> None:
        self.require((), lambda _: condition)

    def require_below(self, indices: View, limit: int) -> None:
        def in_range(i: Sequence[Index]) -> Expr:
            value = indices.at(i)
            if value.op == "const" and not is_symbolic(limit):
                return expr.constant(0 <= value.value < limit, dtypes.bool_)
            value = expr.cast(value, dtypes.int64)
            return (value >= 0) & (value < limit)

        if is_symbolic(limit):  # A clamped index needs some element to land on.
            assume(limit - minimum(indices.size, 1))
        self.require(indices.shape, in_range)
