"""Depthwise convolution: a strip of neighbouring outputs in registers, a vector of channels at a time.

Each input vector is loaded once for all the outputs of the strip that use it. Groups that are
narrower than a vector go the same way, with each of their channels in turn spread over their lanes.
"""

import itertools
import math

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.tiles.base import Epilogue, Rows, RowTile
from tailrace.compiler.ir.index import ZERO, Var, extents_of, flatten, indices_of
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm import instructions
from tailrace.compiler.llvm.builder import Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import View
from tailrace.compiler.lowering.windows import tap_source
from tailrace.core.sizes import ceil_div, is_multiple, is_symbolic, typical
from tailrace.ops.nn.windows import Window

MOST_TERMS_IN_A_ROW = 40
_WIDEST_STRIP, _STRIP_OF_A_VARYING_LINE = 8, 6
_UNITS_FOR_A_THREAD = 8


class Depthwise(RowTile):
    """Its rows are whole lines of pixels."""

    may_repeat = True

    def __init__(self, b: Builder, image: View, filters: View, window: Window) -> None:
        """The image is [batch, *space, channels] and the filters are [*window, group, channels].

        The image may have a narrower type, and is then widened as it is read.
        """
        self.window, self.dtype = window, filters.dtype
        self.image = b.stored(b.zero_padded(image, window.all_pads))
        self.filters = b.stored(filters)
        self.operands = [buffer for view in (self.image, self.filters) if (buffer := view.buffer)]
        self.shape = (image.shape[0], *window.output, image.shape[-1])
        self.flops = 2 * typical(math.prod(self.shape)) * math.prod(filters.shape[:-1])

    def __str__(self) -> str:
        return f"depthwise {'x'.join(map(str, self.window.size))} to {'x'.join(map(str, self.shape))}"

    def rows(self, kernel: Kernel) -> Rows:
        batch, *place, channel = indices_of(kernel.vars)
        source = tap_source(self.window, place, [Var(size).index for size in self.window.size])
        return Rows(kernel.vars[:-2], [self.image.at([batch, *source, channel])])

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        has_few_rows = typical(math.prod(self.shape[:-2])) < _UNITS_FOR_A_THREAD * e.threads
        return self.emit_rows(e, out, kernel, e.begin, e.end, has_few_rows)

    def emit_rows(
        self, e: Emitter, out: Buffer, kernel: Kernel, start: Value, stop: Value, by_strips: bool = False
    ) -> Workload:
        """With `by_strips`, the range counts strips in place of rows, provided that none overlap."""
        length = self.shape[-2]
        if not is_symbolic(length):
            width = ceil_div(length, ceil_div(length, _WIDEST_STRIP))
            return self._emit_strips(e, out, kernel, (start, stop), width, by_strips)
        with e.code.when(e.code.integer(length) < _STRIP_OF_A_VARYING_LINE), e.scope():
            self._emit_strips(e, out, kernel, (start, stop), 1, False)
        with e.code.when(e.code.integer(length) >= _STRIP_OF_A_VARYING_LINE), e.scope():
            return self._emit_strips(e, out, kernel, (start, stop), _STRIP_OF_A_VARYING_LINE, False)

    def _emit_strips(
        self, e: Emitter, out: Buffer, kernel: Kernel, units: tuple[Value, Value], width: int, by_strips: bool
    ) -> Workload:
        """Strips are equally wide, so the last overlaps the one before it."""
        code, w, dtype = e.code, self.window, self.dtype
        image, filters = self.operands
        batch, *rows, across, _ = kernel.vars
        most = 2 if e.target.has_masks and is_multiple(self.shape[-1], 2 * e.target.lanes(dtype)) else 1
        epilogue = Epilogue(e, out, kernel, dtype, Epilogue.side_by_side(e.target, kernel, dtype, most))
        lanes = epilogue.lanes
        vector = type_of(dtype, lanes.width)
        strip = Var(ceil_div(across.extent, width))
        left, taps = Var(across.extent), [Var(size) for size in w.size[:-1]]
        channel = lanes.vector.index * lanes.width
        above = [
            o.index * s + t.index * d for o, t, s, d in zip(rows, taps, w.strides, w.dilations, strict=False)
        ]
        sums = code.stack(type_of(dtype), max(width * lanes.width, 2))

        group = self.filters.shape[-2]

        def pixel(x: int, mask: Value | None) -> Value:
            at = flatten([batch.index, *above, left.index * w.strides[-1] + x, channel], self.image.shape)
            stored = code.load(type_of(image.dtype, lanes.width), e.address(image, at), mask)
            return instructions.cast(code, stored, image.dtype, dtype)

        def weight(tap: int, member: int, mask: Value | None) -> Value:
            at = flatten([*indices_of(taps), ZERO + tap, ZERO + member, channel], self.filters.shape)
            return code.load(vector, e.address(filters, at), mask)

        # Each pixel's outputs and taps. Taking the pixels in turn keeps only one in a register.
        readers: dict[int, list[tuple[int, int]]] = {}
        for output, tap in itertools.product(range(width), range(w.size[-1])):
            readers.setdefault(output * w.strides[-1] + tap * w.dilations[-1], []).append((output, tap))

        def accumulate(mask: Value | None) -> None:
            totals = [Variable(code.constant(vector, 0)) for _ in range(width)]
            with code.loop(0, math.prod(w.size[:-1])) as tap_row, e.scope(e.digits(tap_row, taps)):
                for member in range(group):
                    order = [lane - lane % group + member for lane in range(lanes.width)]
                    weights = [weight(tap, member, mask) for tap in range(w.size[-1])]
                    for x, uses in sorted(readers.items()):
                        value = pixel(x, mask) if group == 1 else code.shuffled(pixel(x, mask), order)
                        for k, tap in uses:
                            totals[k].set(code.fma(value, weights[tap], totals[k].get()))
            for k, total in enumerate(totals):
                code.store_at(total.get(), sums, k * lanes.width)

        unit_vars = [batch, *rows] + ([strip] if by_strips and is_multiple(across.extent, width) else [])
        with code.loop(*units) as unit, e.scope(place := e.digits(unit, unit_vars)):
            with code.loop(0, 1 if strip in unit_vars else strip.extent) as s:
                first = (place.get(strip, s) * width).at_most(across.extent - width)
                with e.scope({left: first}), code.loop(0, lanes.vector.extent) as v:
                    e.across(lanes, v, accumulate)
                    with code.loop(0, width) as k:
                        epilogue.store_row({across: first + k}, code.offset(sums, vector, k * lanes.width), v)
        return Workload(math.prod(extents_of(unit_vars)), self.flops // lanes.width // 2 + epilogue.cycles)
