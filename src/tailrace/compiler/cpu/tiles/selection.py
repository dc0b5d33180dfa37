"""Choose how the CPU computes each product, convolution, scan and top-k."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.depthwise import MOST_TERMS_IN_A_ROW, Depthwise
from tailrace.compiler.cpu.tiles.few_outputs import convolve_by_taps, taps_as_outputs
from tailrace.compiler.cpu.tiles.gemm import Gemm, Product
from tailrace.compiler.cpu.tiles.micro_kernels import choose_micro_kernel
from tailrace.compiler.cpu.tiles.micro_kernels.dot_products import Words, in_words
from tailrace.compiler.cpu.tiles.micro_kernels.int16 import Int16Kernel
from tailrace.compiler.cpu.tiles.micro_kernels.interface import MicroKernel, ProductShape
from tailrace.compiler.cpu.tiles.micro_kernels.plain import TERMS_IN_A_PART, PlainKernel
from tailrace.compiler.cpu.tiles.scan import Scan
from tailrace.compiler.cpu.tiles.short_products import FEWEST_ROWS, ShortGemm, ShortKernel
from tailrace.compiler.cpu.tiles.sorting import Sort
from tailrace.compiler.cpu.tiles.stencils import stencil
from tailrace.compiler.cpu.tiles.top_k import TopK, keeps_leaders
from tailrace.compiler.cpu.tiles.winograd import Winograd, plan_winograd
from tailrace.compiler.cpu.tiles.winograd_gradient import winograd_filter_gradient
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Var, extents_of, unflatten
from tailrace.compiler.ir.kernels import Role
from tailrace.compiler.ir.narrow_types import narrow_types
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.halves import any_element, narrowed_view
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.scattering import require_numbers
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, is_multiple, is_symbolic, measured_in, typical
from tailrace.ops.nn.windows import Window

_FEW_ROWS = 4
_MANY_ROWS = 840  # a multiple of every micro-kernel's height
_ROWS_THAT_HIDE_READING = 128
_ROWS_THAT_REPAY_PACKING = 192
_WEIGHTS_SHARING_THE_CACHE = 4  # at least, where the rows are few
_PANEL_TYPES = (dtypes.int8, dtypes.uint8, dtypes.float16, dtypes.bfloat16, dtypes.int16)

_SHORT_RUN, _LONG_RUN = 12, 32
_LEAST_VARYING = 16
_CACHE_BYTES_PER_TERM = 1024  # of a sum that is split: a row of a panel, and room for the other operand
_MOST_PARTIAL_RESULTS = 1 << 20
_FEW_COLUMNS, _WEIGHTS_IN_A_PART, _MOST_PARTS = 512, 1 << 14, 16
_COST_OF_A_DOT_PRODUCT = 20  # Its loop and the folding of its lanes, in multiply-adds.


def _count(variables: Sequence[Var]) -> int:
    """How often their loops run. A length that varies is taken not to be small."""
    extents = extents_of(variables)
    return math.prod(max(typical(n), _LEAST_VARYING) if is_symbolic(n) else n for n in extents)


def _for_weights(product: Product, choose: Callable[[ProductShape], MicroKernel]) -> MicroKernel:
    """A weight's panels do not depend on the rows, so all programs can share one packed copy."""
    micro, rows = choose((_MANY_ROWS, product.n, product.k)), product.m
    return micro if is_symbolic(rows) else micro.shortened(ceil_div(rows, ceil_div(rows, micro.rows)))


def _is_packed_for_a_loop_too(b: Builder, weight: Expr) -> bool:
    """As when a prompt is read before the tokens are generated, a few rows at a time."""
    return b.block is b.call and weight.op == "load" and weight.data[0].enters_a_loop


class CpuTiles:
    def __init__(self, target: Target, precision: str) -> None:
        self.target, self.may_round = target, precision == "fast"

    def scan(self, b: Builder, x: View, combiner: str, *, exclusive: bool, reverse: bool) -> View:
        tile = Scan(b.in_memory(x), combiner, exclusive, reverse)
        return tile.result(b, x.dtype, [Var(n) for n in x.shape])

    def top_k(self, b: Builder, x: View, count: int) -> View:
        (rows, length), source = x.shape, b.in_memory(x)
        if keeps_leaders(length, count):
            require_numbers(b, x)
        tile = TopK(source, length) if keeps_leaders(length, count) else Sort(source, length)
        return tile.result(b, dtypes.int32, [Var(rows), Var(count)])

    def contract(
        self, b: Builder, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr
    ) -> View | None:
        deep = [var for var in depth if var.extent != 1]
        if not deep:
            return None
        # With few columns most of a tile's lanes are empty, and vectors do better along the depth.
        run, terms = _count(scalar.consecutive_run(x, deep)[1]), _count(deep)
        lanes, columns = self.target.lanes(x.dtype), _count(axes[-1:])
        steps = terms / run * math.ceil(run / lanes)
        if columns * (2 * steps + _COST_OF_A_DOT_PRODUCT) < terms and columns < lanes:
            return None
        if len(deep) == 1:
            rows = _count([var for var in axes[:-1] if var not in scalar.free(y)])
            # Dot products would use one lane of a tile, and packing pays only if the panels are used again.
            few = _FEW_ROWS if scalar.consecutive_run(y, deep)[1] and run > 1 else 1
            if columns == 1 or (rows <= few and not b.is_invariant(y)):
                return None
        if (parts := self._in_parts(b, axes, deep, x, y)) is not None:
            return reduce_axes(b, "add", parts, [0]).reshape(extents_of(axes))
        return self._tiled(b, axes, depth, x, y)

    def _in_parts(
        self, b: Builder, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr
    ) -> View | None:
        """A small result of a long sum, as a filter's gradient is, as a batch of shorter sums.

        Each part's operands then stay in the cache, and the threads have more to share.
        """
        length, size = math.prod(extents_of(depth)), math.prod(extents_of(axes))
        wanted = self.target.cache_bytes // _CACHE_BYTES_PER_TERM
        if not scalar.consecutive_run(x, depth)[1]:  # Each term of a transposed operand takes a cache line.
            wanted //= 2
        if is_symbolic(length, size) or size > _MOST_PARTIAL_RESULTS:
            return None
        if b.is_invariant(y):  # Its panels suit the cache already, but threads may have too few to share.
            columns = axes[-1].extent
            is_narrow = size <= _FEW_ROWS * columns and columns <= min(_FEW_COLUMNS, length // 8)
            if not (is_narrow and x.dtype.is_floating) or self.may_round:
                return None
            wanted = max(_WEIGHTS_IN_A_PART // columns, length // _MOST_PARTS)
        if length < 3 * wanted:
            return None
        at = next(k for k in range(len(depth)) if math.prod(extents_of(depth[k + 1 :])) <= 2 * wanted)
        var, inner = depth[at], math.prod(extents_of(depth[at + 1 :]))
        sizes = [n for n in range(1, min(var.extent, 2 * wanted // inner) + 1) if var.extent % n == 0]
        block = min(sizes, key=lambda n: abs(math.log(n * inner / wanted)))
        if block * inner < wanted // 8:
            return None
        part, within = Var(length // (block * inner)), Var(block)
        *outer, high = unflatten(part.index, [*extents_of(depth[:at]), var.extent // block])
        split = scalar.Substitution(dict(zip(depth, [*outer, high * block + within.index], strict=False)))
        axes, depth = [part, *axes], [within, *depth[at + 1 :]]
        return self._tiled(b, axes, depth, split(x), split(y))

    def _tiled(self, b: Builder, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr) -> View:
        dtype = x.dtype
        if dtype.is_integer and dtype.size < 4:  # Sums that wrap have the same low bits in any width.
            x, y = expr.cast(x, dtypes.int32), expr.cast(y, dtypes.int32)
        if words := self._in_words(b, axes, depth, x, y):
            return self._of_words(b, axes, words).cast(dtype)
        product = Product(b, axes, depth, x, y)
        count, step = product.run
        has_long_runs = not is_symbolic(count, step) and step == 1 and count >= _LONG_RUN
        may_pack_rows = has_long_runs and b.is_weight(y) and not product.batch
        narrow = self._panel_type(product, y) if b.is_weight(y) else None
        short = ShortKernel.of(self.target, product) if b.is_weight(y) else None
        is_bytes = self._narrowest(y, (dtypes.int8, dtypes.uint8))
        if not is_bytes and (rounding := self._rounding(product, b.is_weight(y), short)):
            return Gemm.of(b, product, rounding).result(b, dtype, axes)
        if short and typical(product.m) >= FEWEST_ROWS:
            return ShortGemm(b, product, short).result(b, dtype, axes)
        if typical(product.m) < _ROWS_THAT_HIDE_READING and (narrow or _is_packed_for_a_loop_too(b, y)):
            may_pack_rows = False
        micro = choose_micro_kernel(self.target, x.dtype, (product.m, product.n, product.k), may_pack_rows)
        if b.is_weight(y) and not micro.packs_rows:
            micro = _for_weights(
                product, lambda sizes: choose_micro_kernel(self.target, x.dtype, sizes, False)
            )
            micro = replace(micro, operand=narrow or micro.operand)
        elif not b.is_invariant(y):
            micro = self._without_packing(product, micro)
        sums = Gemm.of(b, product, micro).result(b, micro.accumulator, axes)
        return sums if sums.dtype is dtype else pointwise(b, lambda v: expr.cast(v, dtype), sums)

    def _rounding(self, product: Product, is_weight: bool, short: MicroKernel | None) -> MicroKernel | None:
        """For a weight the number of rows has no say, so that a row's result does not depend on its batch."""
        (count, step), sizes = product.run, (_MANY_ROWS if is_weight else product.m, product.n, product.k)
        if not self.may_round or product.right.dtype is not dtypes.float32 or measured_in(*sizes[1:]):
            return None
        if is_symbolic(step) or step != 1 or typical(count) < _SHORT_RUN or typical(product.k) < _LONG_RUN:
            return None
        exact = choose_micro_kernel(self.target, dtypes.float32, sizes, is_weight and not product.batch)
        micro = Int16Kernel.instead_of(short or exact, self.target, sizes, is_weight, product.taps.size)
        return _for_weights(product, lambda _: micro) if micro and is_weight else micro

    def _without_packing(self, product: Product, micro: MicroKernel) -> MicroKernel:
        """A matrix that stays in the cache is read almost as quickly where it lies."""
        if type(micro) is not PlainKernel or not (found := product.right_in_memory()):
            return micro
        if product.n % micro.columns or typical(product.m) >= _ROWS_THAT_REPAY_PACKING:
            return micro
        buffer, _, stride = found
        fits = typical(product.k) * stride * buffer.dtype.size <= self.target.cache_bytes
        return replace(micro, stride=stride) if fits and buffer.dtype is micro.operand else micro

    def _panel_type(self, product: Product, weight: Expr) -> DType | None:
        """A weight that would crowd the cache is packed in the narrowest type that holds it exactly."""
        rows, nbytes = typical(product.m), typical(product.right.size) * weight.dtype.size
        if nbytes * (_WEIGHTS_SHARING_THE_CACHE if rows <= _FEW_ROWS else 1) < self.target.cache_bytes:
            return None
        is_stored_wide = weight.op == "load" and weight.data[0].role is Role.WEIGHT
        if is_stored_wide and rows >= _ROWS_THAT_HIDE_READING:  # Widening it again would only cost time.
            return None
        return self._narrowest(weight, _PANEL_TYPES)

    def _in_words(
        self, b: Builder, axes: Sequence[Var], depth: Sequence[Var], x: Expr, y: Expr
    ) -> Words | None:
        """Packing a row must not copy it several times, as a window would. Floats must also repay it."""
        deep = [var for var in depth if var.extent != 1]
        if len(deep) > 1 and (is_symbolic(*extents_of(deep)) or scalar.consecutive_run(x, deep)[0]):
            return None
        is_large = min(_count(deep), _count(axes[-1:])) >= _LONG_RUN
        if not (x.dtype is dtypes.int32 or (x.dtype is dtypes.float32 and is_large and b.is_weight(y))):
            return None
        term = Var(math.prod(extents_of(deep)))
        digits = dict(zip(deep, unflatten(term.index, extents_of(deep)), strict=True))
        return in_words(
            self.target, term, *map(scalar.Substitution(dict.fromkeys(depth, ZERO) | digits), (x, y))
        )

    def _of_words(self, b: Builder, axes: Sequence[Var], words: Words) -> View:
        product = Product(b, axes, [words.depth], words.x, words.y)
        choose = partial(words.kernel.choose, self.target, words.sums)
        micro = (
            _for_weights(product, choose)
            if b.is_weight(words.y)
            else choose((product.m, product.n, product.k))
        )
        sums = Gemm.of(b, product, replace(micro, operand=words.y.dtype)).result(b, words.sums, axes)
        if words.excess is None:
            return sums
        excess = b.tabulate(words.excess, axes)
        return b.compute(
            dtypes.int32,
            sums.shape,
            lambda i: sums.at(i) - scalar.Substitution(dict(zip(axes, i, strict=True)))(excess),
        )

    def _as_halves(self, image: View) -> View:
        """Where that is exact, it halves the traffic, and spares the layer before a widening."""
        if image.dtype is not dtypes.float32 or not is_multiple(
            image.shape[-1], self.target.lanes(image.dtype)
        ):
            return image
        half = self._narrowest(any_element(image), (dtypes.float16, dtypes.bfloat16))
        return narrowed_view(image, half) if half else image

    def _narrowest(self, value: Expr, types: Sequence[DType]) -> DType | None:
        """The first that holds the value exactly, and that a tile can widen as it reads."""
        exact = narrow_types(value) - (set() if self.target.converts_float16 else {dtypes.float16})
        return next((dtype for dtype in types if dtype in exact), None)

    def filter_gradient(self, b: Builder, image: View, dy: View, window: Window) -> View | None:
        return winograd_filter_gradient(b, self.target, image, dy, window)

    def convolve(self, b: Builder, image: View, filters: View, window: Window) -> View | None:
        channels, outputs = image.shape[-1], filters.shape[-1]
        axes = [Var(n) for n in (image.shape[0], *window.output, outputs)]
        if not image.dtype.is_floating:
            return None
        group, lanes = filters.shape[-2], self.target.lanes(image.dtype)
        is_fixed = not is_symbolic(channels, group, outputs, *window.size)
        has_narrow_groups = (
            is_fixed and channels == outputs and group < min(lanes, channels) and lanes % group == 0
        )
        is_stencil = is_fixed and group == 1 and outputs <= 2 and window.strides[-1] == 1
        is_stencil = is_stencil and typical(window.output[-1]) >= lanes
        is_depthwise = (
            (group == 1 < channels or has_narrow_groups)
            and window.size[-1] * group <= MOST_TERMS_IN_A_ROW
            and math.prod(window.size) * group < 2 * TERMS_IN_A_PART
        )
        if is_stencil or is_depthwise:
            if (repeats := outputs // channels) > 1:
                image = image.remap([*image.shape[:-1], outputs], lambda i: [*i[:-1], i[-1] // repeats])
            if is_stencil:
                return stencil(b, image, filters, window)
            return Depthwise(b, lanes, self._as_halves(image), filters, window).result(b, image.dtype, axes)
        if is_fixed and group == channels and (count := taps_as_outputs(filters, window, lanes)):
            return convolve_by_taps(b, image, filters, window, count)
        is_weight = b.is_weight(filters.at([Var(n).index for n in filters.shape]))
        if plan := plan_winograd(self.target, image, filters, window, is_weight, self.may_round):
            return Winograd(b, self.target, plan, image, filters, window).result(b, image.dtype, axes)
        return None
