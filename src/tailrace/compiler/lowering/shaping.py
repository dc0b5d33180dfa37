"""Ops that present the elements of a tensor under another shape or order of axes. They are views."""

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import (
    Gain,
    gives_plain_tensors,
    integers,
    lowers,
    pairs,
    result_shape,
)
from tailrace.compiler.lowering.views import View
from tailrace.core import expr
from tailrace.core.sizes import is_symbolic, span
from tailrace.graph.nodes import Node
from tailrace.ops.array.space_to_batch import exchange_depth, for_all_axes, to_batch, to_space


def _squeezes_known_axes(node: Node) -> bool:
    """A length that varies may turn out to be 1, which this guards against."""
    return bool(node.attrs["squeeze_dims"]) or all(n > 1 for n in result_shape(node) if is_symbolic(n))


@lowers("Reshape", lengths=("shape",), when=gives_plain_tensors, takes_empty=True)
@lowers("ExpandDims", constants=("dim",), when=gives_plain_tensors, takes_empty=True)
@lowers("Squeeze", when=gives_plain_tensors, fits=_squeezes_known_axes, takes_empty=True)
@lowers("EnsureShape", when=gives_plain_tensors, moves=True, takes_empty=True)
def reshape(b: Builder, node: Node, x: View, *_: View) -> View:
    return x.reshape(result_shape(node))


@lowers("Transpose", constants=("perm",), when=gives_plain_tensors, gain=Gain.WHEN_LARGE, takes_empty=True)
def transpose(b: Builder, node: Node, x: View, _: View) -> View:
    return x.transpose([axis % x.rank for axis in integers(node, 1)]) if x.rank > 1 else x


@lowers("BroadcastTo", lengths=("shape",), when=gives_plain_tensors, takes_empty=True)
def broadcast(b: Builder, node: Node, x: View, _: View) -> View:
    return x.broadcast(result_shape(node))


@lowers(
    "Bitcast",
    when=lambda node: node.inputs[0].dtype.size == node.dtypes[0].size,
    keeps_halves=True,
    takes_empty=True,
)
def bitcast(b: Builder, node: Node, x: View) -> View:
    return b.compute(node.dtypes[0], x.shape, lambda i: expr.bitcast(x.at(i), node.dtypes[0]))


@lowers("SpaceToDepth", "DepthToSpace", when=lambda node: node.attrs["data_format"] in ("NHWC", "NCHW"))
def depth_exchange(b: Builder, node: Node, x: View) -> View:
    first, side = node.attrs["data_format"] == "NCHW", node.attrs["block_size"]
    y = exchange_depth(x.move_axis(1, -1) if first else x, side, to_depth=node.op_name == "SpaceToDepth")
    return y.move_axis(3, 1) if first else y


def _block_shape(node: Node) -> list[int]:
    return [node.attrs["block_size"]] * 2 if "block_size" in node.attrs else integers(node, 1)


@lowers("SpaceToBatch", lengths=("paddings",))
@lowers("SpaceToBatchND", constants=("block_shape",), lengths=("paddings",))
def space_to_batch(b: Builder, node: Node, x: View, *_: View) -> View:
    padded = b.pad(x, for_all_axes(pairs(node, -1), x.rank))
    return to_batch(padded, _block_shape(node), result_shape(node))


@lowers("BatchToSpace", lengths=("crops",))
@lowers("BatchToSpaceND", constants=("block_shape",), lengths=("crops",))
def batch_to_space(b: Builder, node: Node, x: View, *_: View) -> View:
    shape, crops = result_shape(node), for_all_axes(pairs(node, -1), x.rank)
    kept = [span(before, before + length) for (before, _), length in zip(crops, shape, strict=True)]
    return to_space(x, _block_shape(node), shape[0]).slice(kept)
