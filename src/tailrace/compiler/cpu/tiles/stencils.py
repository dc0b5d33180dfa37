"""A filter on each of a few channels, as a blur or a finite difference is. Lanes go along a row of pixels."""

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.reductions import over_window
from tailrace.compiler.lowering.views import Indices, View
from tailrace.compiler.lowering.windows import tap_source
from tailrace.core.expr import Expr
from tailrace.ops.nn.windows import Window


def stencil(b: Builder, image: View, filters: View, w: Window) -> View:
    """The filters are [*window, 1, channels], and the last stride is 1."""
    padded, channels = b.stored(b.zero_padded(image, w.all_pads)), image.shape[-1]
    rows, length = padded.reshape([*padded.shape[:-2], padded.shape[-2] * channels]), w.output[-1] * channels
    repeated = filters.broadcast([*w.size, w.output[-1], channels]).reshape([*w.size, length])
    repeated = b.snapshot(repeated) if channels > 1 else repeated

    def element(i: Indices) -> Expr:
        def term(tap: Indices) -> Expr:
            *above, _ = tap_source(w, i[1:], tap)
            return rows.at([i[0], *above, i[-1] + tap[-1] * (w.dilations[-1] * channels)]) * repeated.at(
                [*tap, i[-1]]
            )

        return over_window("add", image.dtype, w.size, term)

    flat = b.compute(image.dtype, [image.shape[0], *w.output[:-1], length], element)
    return flat.reshape([image.shape[0], *w.output, channels])
