"""Gradients of convolutions and of pooling. The transposed convolution is one of them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, Var, flatten, indices_of, unflatten
from tailrace.compiler.ir.kernels import Kernel
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.products import contract
from tailrace.compiler.lowering.reductions import over_window, reduce_axes
from tailrace.compiler.lowering.rules import Gain, lowers, result_shape
from tailrace.compiler.lowering.upsampling import all_phases_at_once
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.lowering.windows import (
    convolve,
    grouped_filters,
    pool_settings,
    pool_window,
    pools_only_space,
    tap_count,
    tap_source,
    to_channels_last,
    window_of,
    with_channels_last,
)
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.core.sizes import Span, is_symbolic, length_of, maximum, span, typical
from tailrace.graph.nodes import Node
from tailrace.ops.nn.pooling_gradients import TIE_3D
from tailrace.ops.nn.windows import Window, split_axes

_MOST_PHASES = 64
_LONG_ROW = 16
_FEW_OUTPUTS = 4
_MOST_TAPS_IN_TURN = 16


@dataclass
class _Phase:
    """Positions of the image a stride apart. The same taps meet them all, as in a small plain window."""

    into: list[Span]  # along each spatial axis
    taps: list[range]  # of the original window, in the order in which this one has them
    starts: list[int]  # where in the padded output the first position meets the first tap
    window: Window

    def source(self, place: Indices, tap: Indices) -> list[Index]:
        return [k + start for k, start in zip(tap_source(self.window, place, tap), self.starts, strict=True)]

    def original(self, tap: Indices) -> list[Index]:
        return [k * taps.step + taps.start for k, taps in zip(tap, self.taps, strict=True)]


def _margins(w: Window, size: Sequence[int]) -> list[tuple[int, int]]:
    """Position p meets output (p + pad - tap * dilation) / stride, which can fall outside the output."""
    axes = zip(size, w.size, w.strides, w.dilations, w.pads, w.output, strict=True)
    spatial = [
        (maximum(((k - 1) * d - pad) // s, 0), maximum((n - 1 + pad) // s - length + 1, 0))
        for n, k, s, d, (pad, _), length in axes
    ]
    return [(0, 0), *spatial, (0, 0)]


def _phases(w: Window, size: Sequence[int]) -> Iterator[_Phase]:
    axes = list(zip(size, w.size, w.strides, w.dilations, w.pads, _margins(w, size)[1:-1], strict=True))
    steps = tuple(d // math.gcd(s, d) for s, d in zip(w.strides, w.dilations, strict=True))
    for remainders in itertools.product(*map(range, w.strides)):  # of the positions in the padded image
        into, taps, starts = [], [], []
        for remainder, (n, k, s, d, (pad, _), (margin, _)) in zip(remainders, axes, strict=True):
            first = remainder - pad - (remainder - pad) // s * s
            last = next((tap for tap in reversed(range(k)) if (remainder - tap * d) % s == 0), -1)
            into.append(span(first, n, s))
            taps.append(range(last, -1, -(s // math.gcd(s, d))))
            starts.append((first + pad - last * d) // s + margin)
        ones, no_pads = (1,) * len(size), ((0, 0),) * len(size)
        yield _Phase(
            into,
            taps,
            starts,
            Window(tuple(map(len, taps)), ones, steps, no_pads, tuple(map(length_of, into))),
        )


def _by_phase(
    b: Builder, like: View, w: Window, shape: Sequence[int], part: Callable[[_Phase], View]
) -> View:
    """The gradient of an image of this shape. No gradient reaches a phase that no tap meets."""
    if 0 in shape or not like.size:
        return View.full(shape, 0, like.dtype)
    pieces = []
    for phase in _phases(w, shape[1:-1]):
        into = [span(shape[0]), *phase.into, span(shape[-1])]
        lengths = [*map(length_of, into)]
        is_met = all(phase.taps) and all(n > 0 for n in lengths)
        pieces.append((into, part(phase) if is_met else View.full(lengths, 0, like.dtype)))
    return b.assemble(shape, pieces)


def _image_shape(node: Node) -> tuple[int, ...]:
    batch, space, channels = split_axes(result_shape(node), node.attrs["data_format"])
    return batch, *space, channels


def _has_few_phases(node: Node) -> bool:
    return math.prod(node.attrs["strides"]) <= _MOST_PHASES


@lowers(
    "Conv2DBackpropInput",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput",
    lengths=("input_sizes",),
    when=_has_few_phases,
    gain=Gain.ALWAYS,
)
def transposed_convolution(b: Builder, node: Node, _: View, filters: View, dy: View) -> View:
    w = window_of(node, result_shape(node), filters.shape[:-2], node.attrs["strides"])
    filters, shape = grouped_filters(node, filters), _image_shape(node)
    return with_channels_last(node, dy, lambda image: _transposed(b, image, filters, w, shape))


def _transposed(b: Builder, dy: View, filters: View, w: Window, shape: Sequence[int]) -> View:
    """Each phase is a plain convolution, in which each group's channels and outputs have changed places."""
    if not (filters.size and dy.size and math.prod(shape)):
        return View.full(shape, 0, dy.dtype)
    if filters.dtype.is_floating:  # Taps meet the zeros of a margin, where an infinity would make NaN.
        is_finite = pointwise(b, lambda x: abs(x) < math.inf, filters)
        all_finite = reduce_axes(b, "and", is_finite, range(filters.rank))  # once, if they are weights
        b.require((), lambda _: all_finite.item())
    depth, outputs = filters.shape[-2:]
    groups = shape[-1] // depth
    swapped = filters.reshape([*w.size, depth, groups, outputs // groups]).move_axis(-1, -3).move_axis(-1, -2)
    swapped = swapped.reshape([*w.size, outputs // groups, shape[-1]])
    margins = _margins(w, shape[1:-1])

    def taps_of(phase: _Phase) -> View:
        return swapped.slice([*phase.taps, *map(range, swapped.shape[-2:])])

    def as_convolution(phase: _Phase) -> View:
        small = phase.window
        axes = zip(
            phase.starts, margins[1:], small.output, small.size, small.dilations, w.output, strict=False
        )
        pads = tuple(
            (m - start, start - m + n + (k - 1) * d - length) for start, (m, _), n, k, d, length in axes
        )
        return convolve(b, dy, taps_of(phase), replace(small, pads=pads))

    if groups > 1 or math.prod(w.strides) == 1:  # The back end may have a better means than a contraction.
        return _by_phase(b, dy, w, shape, as_convolution)
    if merged := all_phases_at_once(b, dy, swapped, w, shape):
        return merged
    padded = b.zero_padded(dy, margins)

    def as_contraction(phase: _Phase) -> View:
        row, channel, column = Var(shape[0]), Var(outputs), Var(depth)
        place, tap = ([Var(n) for n in sizes] for sizes in (phase.window.output, phase.window.size))
        x = padded.at([row.index, *phase.source(indices_of(place), indices_of(tap)), channel.index])
        y = taps_of(phase).at([*indices_of(tap), channel.index, column.index])
        return contract(b, [row, *place, column], [*tap, channel], x, y)

    return _by_phase(b, dy, w, shape, as_contraction)


@lowers(
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
    constants=("filter_sizes",),
    gain=Gain.ALWAYS,
)
def filter_gradient(b: Builder, node: Node, image: View, _: View, dy: View) -> View:
    shape = result_shape(node)
    w = window_of(node, image.shape, shape[:-2], node.attrs["strides"])
    if not (image.size and dy.size and math.prod(shape)):
        return View.full(shape, 0, dy.dtype)
    image, dy = to_channels_last(node, image), to_channels_last(node, dy)
    depth = 1 if node.op_name.startswith("Depthwise") else shape[-2]
    groups = image.shape[-1] // depth
    if groups == 1 and (special := b.tiles.filter_gradient(b, image, dy, w)):
        return special.reshape(shape)
    padded = b.zero_padded(image, w.all_pads)
    if depth == 1 < groups:
        return _depthwise_filter_gradient(b, padded, dy, w).reshape(shape)
    has_few_outputs = (
        not is_symbolic(depth, shape[-1]) and shape[-1] <= _FEW_OUTPUTS and depth >= 4 * _FEW_OUTPUTS
    )
    if has_few_outputs and groups == math.prod(w.strides) == 1 and dy.dtype.is_floating:
        return _filter_gradient_across_channels(b, padded, dy, w)
    n, group, column, channel = Var(dy.shape[0]), Var(groups), Var(dy.shape[-1] // groups), Var(depth)
    place, tap = [Var(size) for size in w.output], [Var(size) for size in w.size]
    x = padded.at(
        [n.index, *tap_source(w, indices_of(place), indices_of(tap)), group.index * depth + channel.index]
    )
    y = dy.at([n.index, *indices_of(place), group.index * column.extent + column.index])
    return contract(b, [*tap, channel, group, column], [n, *place], x, y).reshape(shape)


def _filter_gradient_across_channels(b: Builder, padded: View, dy: View, w: Window) -> View:
    """The window moves over dy instead, so that the image's channels fill the lanes. Strides are 1."""
    b.require(padded.shape, lambda i: abs(padded.at(i)) < math.inf)  # An infinity would meet the margin.
    reach = [(k - 1) * d for k, d in zip(w.size, w.dilations, strict=True)]
    dy = b.zero_padded(dy, [(0, 0), *zip(reach, reach, strict=True), (0, 0)])
    (n, *place, channel), tap, output = map(Var, padded.shape), [Var(k) for k in w.size], Var(dy.shape[-1])
    source = [p.index - k.index * d + r for p, k, d, r in zip(place, tap, w.dilations, reach, strict=True)]
    x, y = dy.at([n.index, *source, output.index]), padded.at(indices_of([n, *place, channel]))
    return contract(b, [*tap, output, channel], [n, *place], x, y).move_axis(-1, -2)


def _depthwise_filter_gradient(b: Builder, padded: View, dy: View, w: Window) -> View:
    """Sums over a row or a small image, which stays in the cache for every tap, and then their total."""
    outer = dy.shape[: -2 if typical(dy.shape[-2]) >= _LONG_ROW else 1]
    repeats, count = dy.shape[-1] // padded.shape[-1], len(outer)

    def element(i: Indices) -> Expr:
        def term(inner: Indices) -> Expr:
            n, *place = *i[:count], *inner
            return padded.at([n, *tap_source(w, place, i[count:-1]), i[-1] // repeats]) * dy.at(
                [n, *place, i[-1]]
            )

        return over_window("add", dy.dtype, dy.shape[count:-1], term)

    return reduce_axes(
        b, "add", b.snapshot(View(dy.dtype, (*outer, *w.size, dy.shape[-1]), element)), range(count)
    )


def _pool_gradient_fits(node: Node) -> bool:
    return pools_only_space(node) and math.prod(pool_settings(node)[1]) <= _MOST_PHASES


def _spread(
    b: Builder,
    w: Window,
    shape: Sequence[int],
    dy: View,
    winners: View | None = None,
    image: View | None = None,
) -> View:
    """Give each position the gradients of the windows that cover it, or of those in which it won.

    A window's winner is the number of a tap or, if the image is given, a value that positions may tie with.
    """

    def share(dy: View, winners: View | None, at: Indices, tap: Indices, place: Indices) -> Expr:
        if winners is None:
            return dy.at(at)
        if image:
            return expr.select(abs(image.at([at[0], *place, at[-1]]) - winners.at(at)) < TIE_3D, dy.at(at), 0)
        return expr.select(expr.equal(winners.at(at), _tap_number(w, tap)), dy.at(at), 0)

    if w.size == w.strides and dy.size and not (image and any(pad != 0 for pads in w.pads for pad in pads)):
        # The windows tile the image. Their taps are the inner loops, so each window is looked at once.
        window, tap = tuple(map(Var, dy.shape)), tuple(map(Var, w.size))
        at = indices_of(window)
        covered = [shape[0], *(n * k for n, k in zip(w.output, w.size, strict=True)), shape[-1]]
        place = tap_source(w, at[1:-1], indices_of(tap))
        address = flatten([at[0], *place, at[-1]], covered)
        kernel = Kernel((*window, *tap), address, share(dy, winners, at, indices_of(tap), place), (b.label,))
        edges = zip(w.all_pads, shape, covered, strict=True)
        return b.pad(b.define(dy.dtype, covered, [kernel]), [(-pad, n + pad - m) for (pad, _), n, m in edges])
    margins = _margins(w, shape[1:-1])
    padded = b.pad(dy, margins), winners and b.pad(winners, margins)

    def part(phase: _Phase) -> View:
        def element(i: Indices) -> Expr:
            place = [k * into.step + into.start for k, into in zip(i[1:-1], phase.into, strict=True)]

            def term(tap: Indices) -> Expr:
                return share(*padded, [i[0], *phase.source(i[1:-1], tap), i[-1]], phase.original(tap), place)

            return over_window("add", dy.dtype, phase.window.size, term)

        return View(dy.dtype, (shape[0], *phase.window.output, shape[-1]), element)

    return _by_phase(b, dy, w, shape, part)


def _tap_number(w: Window, tap: Indices) -> Expr:
    number = flatten(tap, w.size)
    return (
        expr.cast(scalar.index_value(number), dtypes.int32)
        if number.terms
        else expr.constant(number.constant, dtypes.int32)
    )


@lowers(
    "AvgPoolGrad", "AvgPool3DGrad", lengths=("orig_input_shape",), fits=_pool_gradient_fits, gain=Gain.ALWAYS
)
def average_pool_gradient(b: Builder, node: Node, _: View, dy: View) -> View:
    w, shape = pool_window(node, result_shape(node)), _image_shape(node)

    def spread(dy: View) -> View:
        def share(i: Indices) -> Expr:
            return dy.at(i) / tap_count(w, shape[1:-1], i[1:-1], dy.dtype)

        return _spread(b, w, shape, b.compute(dy.dtype, dy.shape, share))

    return with_channels_last(node, dy, spread)


@lowers(
    "MaxPoolGrad", when=lambda node: node.dtypes[0].is_floating, fits=_pool_gradient_fits, gain=Gain.ALWAYS
)
def max_pool_gradient(b: Builder, node: Node, image: View, _: View, dy: View) -> View:
    """A window's first maximum takes its gradient."""
    w, shape = pool_window(node, image.shape), _image_shape(node)
    image = to_channels_last(node, image)
    return with_channels_last(node, dy, lambda dy: _spread(b, w, shape, dy, _winners(b, image, w)))


@lowers(
    "MaxPool3DGrad",
    when=lambda node: all(x.dtype is dtypes.float32 for x in node.inputs),
    fits=_pool_gradient_fits,
    gain=Gain.ALWAYS,
)
def max_pool_3d_gradient(b: Builder, node: Node, image: View, maxima: View, dy: View) -> View:
    """Every position that is close to a window's maximum takes its gradient."""
    w, shape = pool_window(node, image.shape), _image_shape(node)
    image, maxima = to_channels_last(node, image), to_channels_last(node, maxima)
    return with_channels_last(node, dy, lambda dy: _spread(b, w, shape, dy, maxima, image))


def _winners(b: Builder, image: View, w: Window) -> View:
    """The number of the tap that has each window's first maximum. NaN wins only by coming first."""
    lowest, count = scalar.neutral("max", image.dtype), math.prod(w.size)
    padded = b.pad(image, w.all_pads, View.holding(lowest))
    shape = (image.shape[0], *w.output, image.shape[-1])

    def value(i: Indices, tap: Indices) -> Expr:
        return padded.at([i[0], *tap_source(w, i[1:-1], tap), i[-1]])

    def in_turn(i: Indices) -> Expr:
        best, *others = (value(i, unflatten(ZERO + k, w.size)) for k in range(count))
        winner = expr.constant(0, dtypes.int32)
        for k, other in enumerate(others, 1):
            winner, best = expr.select(other > best, k, winner), expr.select(other > best, other, best)
        return winner

    def by_search(i: Indices) -> Expr:
        def number(tap: Indices) -> Expr:
            return expr.select(expr.equal(value(i, tap), best), _tap_number(w, tap), count)

        best = over_window("max", image.dtype, w.size, lambda tap: value(i, tap))
        return expr.select(best > lowest, over_window("min", dtypes.int32, w.size, number), count)

    if count <= _MOST_TAPS_IN_TURN and not any(before for before, _ in w.pads):
        return b.compute(dtypes.int32, shape, in_turn)
    winners = b.compute(dtypes.int32, shape, by_search)
    b.require(shape, lambda i: winners.at(i) < count)  # A window with NaN, or with only -inf, has none.
    return winners
