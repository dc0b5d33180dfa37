"""Fold batch norms, and other scales that apply per output channel, into the weights before them.

The new weights are ordinary nodes that depend only on weights, so they are computed once.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from tailrace.compiler.lowering.reductions import BATCH_NORM_OPS
from tailrace.compiler.rebuild import Rebuilder
from tailrace.core import dtypes, shapes
from tailrace.core.bound import BoundOp
from tailrace.core.dispatch import apply, raw
from tailrace.core.tensor import Tensor
from tailrace.graph.nodes import Function, Node, Output
from tailrace.ops.windows import channels_first

_PRODUCTS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")


def fold_scales(function: Function, weights: Collection[Output]) -> Function:
    return _Folder(function, weights).rebuild(function, [param.static for param in function.params])


def _channels_last(node: Node) -> bool:
    return not channels_first(node.attrs.get("data_format", "NHWC"))


class _Folder(Rebuilder):
    def __init__(self, function: Function, weights: Collection[Output]) -> None:
        super().__init__()
        self.uses = Counter([*function.results, *(x for node in function.nodes for x in node.inputs)])
        self.fixed = set(weights)
        for node in function.nodes:
            if self.fixed.issuperset(node.inputs):
                self.fixed.update(node.outputs)

    def visit(self, node: Node) -> Sequence[Output]:
        outputs = super().visit(node)
        rule = (
            self._batch_norm
            if node.op_name in BATCH_NORM_OPS
            else self._scale
            if node.op_name == "Mul"
            else None
        )
        if rule and node.dtypes[0] is dtypes.float32 and _channels_last(node):
            with self.graph.as_default():
                folded = rule(node)
            return [outputs[0] if folded is None else self.graph.adopt(folded), *outputs[1:]]
        return outputs

    def _batch_norm(self, node: Node) -> Tensor | None:
        x, *vectors = node.inputs
        if node.attrs["is_training"] or not self.fixed.issuperset(vectors) or not (found := self._product(x)):
            return None
        product, bias = found
        scale, offset, mean, variance = map(self._symbol, vectors)
        gain = raw.RealDiv(scale, raw.Sqrt(raw.AddV2(variance, node.attrs["epsilon"])))
        centre = raw.Neg(mean) if bias is None else raw.Sub(bias, mean)
        return raw.BiasAdd(
            self._scaled(product, gain), raw.AddV2(raw.Mul(centre, gain), offset), name=node.name
        )

    def _scale(self, node: Node) -> Tensor | None:
        for x, factor in (node.inputs, node.inputs[::-1]):
            shape, own = x.static.shape or (), factor.static.shape or ()
            per_channel = 0 < len(own) <= len(shape) and shapes.size(own) == own[-1] == shape[-1]
            if per_channel and factor in self.fixed and (found := self._product(x)):
                product, bias = found
                gain = raw.Reshape(self._symbol(factor), [own[-1]])
                scaled = self._scaled(product, gain)
                return scaled if bias is None else raw.BiasAdd(scaled, raw.Mul(bias, gain), name=node.name)
        return None

    def _symbol(self, x: Output) -> Tensor:
        return self.graph.symbol(self.copies[x])

    def _product(self, x: Output) -> tuple[Node, Tensor | None] | None:
        """The product with fixed weights, and its bias, of which x is the only use."""
        bias = None
        if x.node.op_name == "BiasAdd" and self.uses[x] == 1 and _channels_last(x.node):
            x, bias = x.node.inputs
        node = x.node
        if node.op_name not in _PRODUCTS or self.uses[x] > 1 or not _channels_last(node):
            return None
        if (
            node.inputs[1] not in self.fixed
            or (bias and bias not in self.fixed)
            or not shapes.size(x.static.shape)
        ):
            return None
        return node, self._symbol(bias) if bias else None

    def _scaled(self, product: Node, gain: Tensor) -> Tensor:
        x, weights = map(self._symbol, product.inputs)
        if product.op_name == "DepthwiseConv2dNative":
            gain = raw.Reshape(gain, np.array((weights.dims or ())[-2:]))
        elif product.attrs.get("transpose_b"):
            gain = raw.ExpandDims(gain, 1)
        return apply(BoundOp(product.op, product.attrs), [x, raw.Mul(weights, gain)], product.name)[0]
