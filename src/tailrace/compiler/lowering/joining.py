"""Ops that join, repeat or pad tensors. Most are assembled from pieces."""

import itertools
from collections.abc import Sequence

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import gives_plain_tensors, integers, lowers, pairs, result_shape
from tailrace.compiler.lowering.views import View
from tailrace.core.sizes import span
from tailrace.graph.nodes import Node


def concatenate(b: Builder, parts: Sequence[View], axis: int) -> View:
    shape = list(parts[0].shape)
    ends = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    shape[axis] = ends[-1]
    pieces = [
        ([span(*bounds) if a == axis % len(shape) else span(n) for a, n in enumerate(shape)], part)
        for part, bounds in zip(parts, itertools.pairwise(ends), strict=True)
    ]
    return b.assemble(shape, pieces)


@lowers("Concat", constants=("concat_dim",), when=gives_plain_tensors)
@lowers("ConcatV2", constants=("axis",), when=gives_plain_tensors)
def concat(b: Builder, node: Node, *inputs: View) -> View:
    if node.op_name == "Concat":
        return concatenate(b, inputs[1:], integers(node, 0)[0])
    return concatenate(b, inputs[:-1], integers(node, -1)[0])


@lowers("Pack", when=gives_plain_tensors)
def pack(b: Builder, node: Node, *inputs: View) -> View:
    axis = node.attrs["axis"] % (inputs[0].rank + 1)
    return concatenate(b, [x.reshape([*x.shape[:axis], 1, *x.shape[axis:]]) for x in inputs], axis)


@lowers("Tile", lengths=("multiples",), when=gives_plain_tensors)
def tile(b: Builder, node: Node, x: View, _: View) -> View:
    return x.remap(result_shape(node), lambda i: [k % n for k, n in zip(i, x.shape, strict=True)])


@lowers("Pad", "PadV2", lengths=("paddings",), when=gives_plain_tensors)
def pad(b: Builder, node: Node, x: View, _: View, fill: View | None = None) -> View:
    return b.pad(x, pairs(node, 1), fill)


@lowers("MirrorPad", lengths=("paddings",), when=gives_plain_tensors)
def mirror_pad(b: Builder, node: Node, x: View, _: View) -> View:
    skip = int(node.attrs["mode"] == "REFLECT")
    for axis, (before, after) in enumerate(pairs(node, 1)):
        n = x.shape[axis]
        edges = range(skip, skip + before), range(n - skip - after, n - skip)
        x = concatenate(b, [x.along(axis, edges[0][::-1]), x, x.along(axis, edges[1][::-1])], axis)
    return x
