"""A convolution with so few outputs that most lanes of a tile would be empty, as an image's last layer is.

The taps along the last axes become further outputs of a smaller convolution. Each result is then the
sum of a few of those, from neighbouring positions. No product is added, so infinities stay exact.
"""

import math
from dataclasses import replace

from tailrace.compiler.ir.index import flatten
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.reductions import over_window
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.lowering.windows import contract_windows
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, typical
from tailrace.ops.nn.windows import Window


def taps_as_outputs(filters: View, w: Window, lanes: int) -> int:
    """Along how many of the last axes that is quickest."""
    channels, outputs = filters.shape[-2:]

    def cycles(count: int) -> float:
        moved = math.prod(w.size[len(w.size) - count :])
        vectors, depth = ceil_div(moved * outputs, lanes), math.prod(w.size) // moved * channels
        positions = math.prod(map(typical, widened(w, count).output))
        return positions * (depth * max(vectors / 2, 0.8) + (3 * vectors + 2 * moved + 8 if count else 0))

    return min(range(len(w.size) + 1), key=cycles) if 2 * outputs <= lanes else 0


def widened(w: Window, count: int) -> Window:
    """The window that is left: along the last `count` axes it is one tap, which visits every position."""
    kept = len(w.size) - count
    axes = list(zip(w.output, w.strides, w.size, w.dilations, strict=True))[kept:]
    spans, ones = tuple((n - 1) * s + (k - 1) * d + 1 for n, s, k, d in axes), (1,) * count
    return replace(
        w,
        size=w.size[:kept] + ones,
        strides=w.strides[:kept] + ones,
        dilations=w.dilations[:kept] + ones,
        output=w.output[:kept] + spans,
    )


def convolve_by_taps(b: Builder, image: View, filters: View, w: Window, count: int) -> View:
    kept, (channels, outputs) = len(w.size) - count, filters.shape[-2:]
    smaller, moved = widened(w, count), w.size[kept:]
    columns = filters.move_axis(-2, kept).reshape([*smaller.size, channels, math.prod(moved) * outputs])
    parts = b.stored(contract_windows(b, image, columns, smaller))

    def element(i: Indices) -> Expr:
        def term(tap: Indices) -> Expr:
            axes = zip(i[kept + 1 : -1], w.strides[kept:], tap, w.dilations[kept:], strict=True)
            places = [o * s + k * d for o, s, k, d in axes]
            return parts.at([*i[: kept + 1], *places, flatten([*tap, i[-1]], [*moved, outputs])])

        return over_window("add", image.dtype, moved, term)

    return b.compute(image.dtype, (image.shape[0], *w.output, outputs), element)
