"""The last stage of decoding a JPEG, in libjpeg's integer arithmetic, as in `formats/images/jpeg.py`."""

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import Gain, has_elements, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr, equal, maximum, minimum, select
from tailrace.formats.images.jpeg import chroma_terms
from tailrace.graph.nodes import Node


@lowers("_JpegColors", fits=has_elements, gain=Gain.ALWAYS)
def jpeg_colors(b: Builder, node: Node, samples: View, repeat: View) -> View:
    height, width, _ = result_shape(node)
    down, across = (repeat.at([ZERO + axis]) for axis in range(2))

    def pixel(i: Indices) -> Expr:
        y, x = map(scalar.index_value, i)
        other_row = scalar.clamped(y + ((y & 1) * 2 - 1) * expr.cast(down - 1, dtypes.int64), height)
        is_odd = equal(expr.cast(x, dtypes.int32) & 1, 1)

        def chroma(row: Index, shift: int) -> Expr:
            """Blue and red, in a half of the word each, so that one sum serves both."""
            word = samples.at([row, i[1] + shift])
            return (word >> 8 & 0xFF) | (word & 0xFF0000)

        left, own, right = (3 * chroma(i[0], shift) + chroma(other_row, shift) for shift in range(3))
        is_halved = expr.cast(equal(down, 2), dtypes.int32)
        bias = select(is_odd, 8 - is_halved, 4 + 4 * is_halved)
        both = 3 * own + select(is_odd, right, left) + bias * 0x10001
        word = samples.at([i[0], i[1] + 1])
        terms = chroma_terms((both >> 4 & 0xFF) - 128, (both >> 20) - 128)
        red, green, blue = (minimum(maximum((word & 0xFF) + term, 0), 255) for term in terms)
        return select(equal(across, 1), word, red | green << 8 | blue << 16)

    words = b.snapshot(View(dtypes.int32, (height, width), pixel))

    def channel(i: Indices) -> Expr:
        return expr.cast(
            words.at(i[:2]) >> expr.cast(scalar.index_value(i[2]), dtypes.int32) * 8, dtypes.uint8
        )

    return View(dtypes.uint8, result_shape(node), channel)
