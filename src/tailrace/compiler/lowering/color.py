"""Ops that compute each pixel's three channels from its three channels."""

import math

from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import Gain, lowers
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core.expr import Expr
from tailrace.core.formulas import EXPR_OPS
from tailrace.core.sizes import span
from tailrace.graph.nodes import Node


@lowers("RGBToHSV", "HSVToRGB", "AdjustHue", "AdjustSaturation", gain=Gain.WHEN_LARGE)
def per_pixel(b: Builder, node: Node, images: View, *amounts: View) -> View:
    from tailrace.ops.image.color import FORMULAS

    pixels = images.reshape([math.prod(images.shape[:-1]), 3])

    def channel(k: int) -> View:
        def element(i: Indices) -> Expr:
            planes = [pixels.at([i[0], ZERO + c]) for c in range(3)]
            return FORMULAS[node.op_name](EXPR_OPS, planes, *(x.at([]) for x in amounts))[k]

        return View(images.dtype, (pixels.shape[0], 1), element)

    pieces = [([span(pixels.shape[0]), span(k, k + 1)], channel(k)) for k in range(3)]
    return b.assemble(pixels.shape, pieces).reshape(images.shape)
