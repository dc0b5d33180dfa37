"""Depthwise convolution: a strip of neighbouring outputs in registers, a vector of channels at a time.

Each input vector is loaded once for all the outputs of the strip that use it. The strip then moves down
a few lines, so that most of what it needs next is in the first-level cache. Groups that are
narrower than a vector go the same way, with each of their channels in turn spread over their lanes.

The image has no padding in memory. A tap that falls outside it multiplies a zero all the same, which
matters if the weight is not finite.
"""

import itertools
import math
from functools import partial, reduce
from operator import and_

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.vectorize import Lanes
from tailrace.compiler.cpu.codegen.work_split import even_block, part_of
from tailrace.compiler.cpu.tiles.base import Rows, RowTile, store_result
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, Var, flatten, indices_of
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.compiler.llvm import instructions
from tailrace.compiler.llvm.builder import BIT, Int, Value, Variable, type_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.lowering.windows import tap_source
from tailrace.core.sizes import ceil_div, is_symbolic, surely_below, typical
from tailrace.ops.nn.windows import Window

MOST_TERMS_IN_A_ROW = 40
_WIDEST_STRIP, _STRIP_OF_A_VARYING_LINE = 8, 7
_HIGHEST_BAND, _LOWEST_BAND = 16, 6  # lines
_VECTORS_AHEAD = 2
_CYCLES_TO_START = 300  # before which no weights have been fetched
_LONGEST_UNROLLED = 40  # operations of an epilogue. A longer one is a loop, which takes the sums from memory.
_INTERLEAVED = 4


class Depthwise(RowTile):
    """Its rows are whole lines of pixels."""

    may_repeat = True

    def __init__(self, b: Builder, lanes: int, image: View, filters: View, window: Window) -> None:
        """The image is [batch, *space, channels] and the filters are [*window, group, channels].

        The image may have a narrower type, and is then widened as it is read.
        """
        image, self.window = b.unpadded(image, window)
        self.image, self.filters, self.dtype = b.stored(image), b.stored(filters), filters.dtype
        self.operands = [buffer for view in (self.image, self.filters) if (buffer := view.buffer)]
        self.shape = (image.shape[0], *window.output, image.shape[-1])
        self.flops = 2 * typical(math.prod(self.shape) * math.prod(filters.shape[:-1]))
        self.cycles = self.flops // lanes // 3 + 1

    def __str__(self) -> str:
        return f"depthwise {'x'.join(map(str, self.window.size))} to {'x'.join(map(str, self.shape))}"

    def source(self, place: Indices, tap: Indices) -> list[Index]:
        """The pixel that a tap meets, which may lie outside the image."""
        padded = tap_source(self.window, place, tap)
        return [at - before for at, (before, _) in zip(padded, self.window.pads, strict=True)]

    def rows(self, kernel: Kernel) -> Rows:
        batch, *place, channel = indices_of(kernel.vars)
        *line, _ = self.source(place, [Var(size).index for size in self.window.size])
        pixels = self.image.at([batch, *line, Var(self.image.shape[-2]).index, channel])
        return Rows(kernel.vars[:-2], [pixels], cycles=self.cycles, least=_LOWEST_BAND)

    def emit(self, e: Emitter, out: Buffer, kernel: Kernel) -> Workload:
        """A unit is a band of lines with one vector.

        Threads thus divide the lines, as they do in the layers around, or the channels if lines are few.
        """
        code, strips, lines = e.code, _Strips(e, out, kernel, self), math.prod(self.shape[:-2])
        teams = e.threads if typical(lines) >= _LOWEST_BAND * e.threads else 1
        height = ceil_div(typical(lines), ceil_div(typical(lines), _HIGHEST_BAND * teams) * teams)
        vectors = strips.lanes.vector.extent
        bands = ceil_div(lines, part_of(lines, height, typical(vectors), strips.cycles, e.threads))
        with code.loop(e.begin // vectors, e.end.ceil_div(vectors)) as band:
            channels = (e.begin - band * vectors).at_least(0), (e.end - band * vectors).at_most(vectors)
            strips.emit(*even_block(band, lines, bands), *channels)
        return Workload(bands * vectors, strips.cycles, _CYCLES_TO_START)

    def emit_rows(self, e: Emitter, out: Buffer, kernel: Kernel, start: Value, stop: Value) -> Workload:
        strips, bands = _Strips(e, out, kernel, self), (stop - start).ceil_div(_HIGHEST_BAND)
        with e.code.loop(0, bands) as band:
            top, height = even_block(band, stop - start, bands)
            strips.emit(start + top, height, 0, strips.lanes.vector.extent)
        return Workload(math.prod(self.shape[:-2]), strips.cycles)


class _Strips:
    def __init__(self, e: Emitter, out: Buffer, kernel: Kernel, tile: Depthwise) -> None:
        self._e, self._out, self._tile = e, out, tile
        *self._lines, self._across, channel = kernel.vars
        for buffer in tile.operands:  # An operand points at its first use, and later ones may lie outside it.
            e.address(buffer, ZERO)
        self.lanes = Lanes.of(channel, e.target.lanes(tile.dtype))
        self._kernel, self._vector = self.lanes.split(kernel), type_of(tile.dtype, self.lanes.width)
        self.cycles = tile.cycles + kernel.work // self.lanes.width // 3

    def emit(self, top: Value, height: Value, first_vector: Int, stop_vector: Int) -> None:
        """A band of lines, for these vectors of channels."""
        e, code, length = self._e, self._e.code, self._across.extent

        def in_strips_of(width: int) -> None:
            """Strips are equally wide, so the last overlaps the one before it."""
            left = Var(length - width + 1)

            def descend(mask: Value | None) -> None:
                self._fetch_ahead()
                for load in self._kernel.loads:  # as of a bias. A computed address may need the sums.
                    if not load.data[1].computed:
                        e.hoist(load)
                with e.iterations(top, height, self._lines) as (_, line), e.scope(line):
                    self._store(self._sums(left, width, mask), first)

            with code.loop(0, ceil_div(length, width)) as strip:
                first = (strip * width).at_most(length - width)
                with e.scope({left: first}), code.loop(first_vector, stop_vector) as vector:
                    e.across(self.lanes, vector, descend)

        if not is_symbolic(length):
            in_strips_of(ceil_div(length, ceil_div(length, _WIDEST_STRIP)))
            return
        with code.when(code.integer(length) < _STRIP_OF_A_VARYING_LINE):
            in_strips_of(1)
        with code.when(code.integer(length) >= _STRIP_OF_A_VARYING_LINE):
            in_strips_of(_STRIP_OF_A_VARYING_LINE)

    def _fetch_ahead(self) -> None:
        """The weights for later channels. They are seldom in the cache, and each tap's lie apart."""
        e, filters, lanes = self._e, self._tile.filters, self.lanes
        first = e.address(self._tile.operands[1], (lanes.vector.index + _VECTORS_AHEAD) * lanes.width)
        with e.code.loop(0, math.prod(filters.shape[:-1])) as tap:
            e.code.prefetch(e.code.offset(first, self._vector, tap * filters.shape[-1]))

    def _sums(self, left: Var, width: int, mask: Value | None) -> list[Value]:
        e, code, tile, lanes = self._e, self._e.code, self._tile, self.lanes
        (image, filters), w, group = tile.operands, tile.window, tile.filters.shape[-2]
        (batch, *place), taps = indices_of(self._lines), [Var(size) for size in w.size[:-1]]
        *line, column = tile.source([*place, left.index], [*indices_of(taps), ZERO])
        channel, zero = lanes.vector.index * lanes.width, code.constant(self._vector, 0)
        stored = type_of(image.dtype, lanes.width)
        with code.at_entry():
            code.store(code.constant(stored, 0), zeros := code.stack(type_of(image.dtype), lanes.width + 1))

        def is_inside(at: Index, extent: int) -> Value:
            return code.compare("icmp ult", e.value(scalar.index_value(at)), extent)

        def pixel(x: int) -> Value:
            at, length = column + x, tile.image.shape[-2]
            if surely_below(at.high, 0) or surely_below(length - 1, at.low):
                return zero
            address = e.address(image, flatten([batch, *line, at, channel], tile.image.shape))
            if not (surely_below(-1, at.low) and surely_below(at.high, length)):
                address = code.select(is_inside(at, length), address, zeros)
            return instructions.cast(code, code.load(stored, address, mask), image.dtype, tile.dtype)

        def weights(member: int) -> list[Value]:
            places = ([*indices_of(taps), ZERO + tap, ZERO + member, channel] for tap in range(w.size[-1]))
            addresses = (e.address(filters, flatten(at, tile.filters.shape)) for at in places)
            return [code.load(self._vector, address, mask) for address in addresses]

        # Each pixel's outputs and taps. Taking the pixels in turn keeps only one in a register.
        readers: dict[int, list[tuple[int, int]]] = {}
        for output, tap in itertools.product(range(width), range(w.size[-1])):
            readers.setdefault(output * w.strides[-1] + tap * w.dilations[-1], []).append((output, tap))

        totals = [Variable(zero) for _ in range(width)]
        with code.loop(0, math.prod(w.size[:-1])) as tap_row, e.scope(e.digits(tap_row, taps)):
            exists = reduce(and_, map(is_inside, line, tile.image.shape[1:]), code.constant(BIT, 1))
            for member in range(group):
                order, row = [lane - lane % group + member for lane in range(lanes.width)], weights(member)
                with code.when(exists), e.scope():
                    for x, uses in sorted(readers.items()):
                        value = pixel(x) if group == 1 else code.shuffled(pixel(x), order)
                        for k, tap in uses:
                            totals[k].set(code.fma(value, row[tap], totals[k].get()))
                with code.when(exists.equals(0)):
                    nothing = reduce(lambda total, weight: code.fma(zero, weight, total), row, zero)
                    for total in totals:
                        total.set(total.get() + nothing)
        return [total.get() for total in totals]

    def _store(self, sums: list[Value], first: Value) -> None:
        e, code, kernel = self._e, self._e.code, self._kernel

        def store(k: Int, total: Value) -> None:
            with e.scope({self._across: first + k}):
                store_result(e, self._out, kernel, total)

        if sum(scalar.cost(x) for x in kernel.nodes if self._across in scalar.free(x)) <= _LONGEST_UNROLLED:
            stores = [partial(store, k, total) for k, total in enumerate(sums)]
            for at in range(0, len(stores), _INTERLEAVED):
                code.interleave(stores[at : at + _INTERLEAVED])
            return
        room = code.stack(type_of(self._tile.dtype), len(sums) * self.lanes.width + 1)
        for k, total in enumerate(sums):
            code.store_at(total, room, k * self.lanes.width)
        with code.loop(0, len(sums)) as turn:
            store(turn, code.load_at(self._vector, room, turn * self.lanes.width))
