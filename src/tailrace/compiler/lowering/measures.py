"""The two ops that the compiler adds to a graph whose lengths depend on data. Neither changes a value."""

from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import lowers, result_shape
from tailrace.compiler.lowering.views import View
from tailrace.core.attrs import ANY
from tailrace.core.registry import declare
from tailrace.graph.nodes import Node

MEASURE = "_Measure"  # Its result's entries are Sizes.
ASSUME_SHAPE = "_AssumeShape"  # Its result's lengths are guarded to equal its input's.

for _name in (MEASURE, ASSUME_SHAPE):
    declare(_name, "input: T -> output: T", {"T": ANY}, compute=lambda x: x, is_listed=False)


@lowers(MEASURE)
def measure(b: Builder, node: Node, x: View) -> View:
    flat = x.reshape([x.size])
    for k, length in enumerate(node.statics[0].partial or ()):
        b.measure(length, flat.at([ZERO + k]))
    return x


@lowers(ASSUME_SHAPE, moves=True, takes_empty=True)
def assume_shape(b: Builder, node: Node, x: View) -> View:
    shape = result_shape(node)
    return View.of(x.buffer, shape) if x.buffer else View(x.dtype, shape, x.at, None, x.layers)
