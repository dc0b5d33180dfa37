"""Ops that join, repeat or pad tensors. Most are assembled from pieces."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import gives_plain_tensors, integers, lowers, pairs, result_shape
from tailrace.compiler.lowering.views import View
from tailrace.core.sizes import Run, Span, span, surely_below
from tailrace.graph.nodes import Node

_MOST_PARTS = 4  # that are remembered, since reshaping takes time for each


@dataclass(frozen=True, eq=False, kw_only=True)
class Joined(View):
    """A concatenation that knows its parts. If every reader can go to those, it is never made.

    A decoding loop joins a new row to its cache, attends to both, and cuts them apart again.
    """

    b: Builder
    axis: int
    parts: Sequence[View]

    def _as(self, view: View, axis: int, parts: Sequence[View]) -> "Joined":
        fields = view.dtype, view.shape, view.at, view.buffer, view.layers
        return Joined(*fields, b=self.b, axis=axis, parts=parts)

    @property
    def spans(self) -> list[Span]:
        return _spans(self.parts, self.axis)

    def reshape(self, shape: Sequence[int]) -> View:
        view, before = super().reshape(shape), math.prod(self.shape[: self.axis])
        for axis, length in enumerate(() if view is self else shape):
            if length == self.shape[self.axis] and math.prod(shape[:axis]) == before:
                parts = [
                    x.reshape([*shape[:axis], x.shape[self.axis], *shape[axis + 1 :]]) for x in self.parts
                ]
                return self._as(view, axis, parts)
        return view

    def transpose(self, order: Sequence[int]) -> View:
        return self._as(
            super().transpose(order), order.index(self.axis), [x.transpose(order) for x in self.parts]
        )

    def slice(self, ranges: Sequence[Span]) -> View:
        view, taken = super().slice(ranges), ranges[self.axis]
        if view is self or not view.size or taken.step != 1:
            return view

        def cut(part: View, own: Span) -> View:
            return part.slice([*ranges[: self.axis], own, *ranges[self.axis + 1 :]])

        for part, place in zip(self.parts, self.spans, strict=True):
            if surely_below(place.start, taken.start + 1) and surely_below(taken.stop, place.stop + 1):
                return cut(part, span(taken.start - place.start, taken.stop - place.start))
        if taken == span(self.shape[self.axis]) and all(
            isinstance(x, Joined) and x.axis != self.axis and ranges[x.axis] in x.spans for x in self.parts
        ):
            parts = [cut(x, span(x.shape[self.axis])) for x in self.parts]
            return _common_source(self.b, parts, self.axis) or concatenate(self.b, parts, self.axis)
        return view


def _spans(parts: Sequence[View], axis: int) -> list[Span]:
    ends = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [span(*bounds) for bounds in itertools.pairwise(ends)]


def _layout(parts: Sequence[View], axis: int) -> tuple[list[int], list[tuple[list[Span], View]]]:
    """The shape of the parts joined, and each with its place in that."""
    spans, shape = _spans(parts, axis), list(parts[0].shape)
    shape[axis] = spans[-1].stop
    places = ([own if a == axis else span(n) for a, n in enumerate(shape)] for own in spans)
    return shape, list(zip(places, parts, strict=True))


def _common_source(b: Builder, parts: Sequence[View], axis: int) -> View | None:
    """The tensor that was split into these parts, if there is one."""
    shape, pieces = _layout(parts, axis)
    kernels = [b.kernel(part, shape, place) for place, part in pieces]
    if all(kernel.value.op == "load" and kernel.value.data[1] == kernel.address for kernel in kernels):
        source, *others = {kernel.value.data[0] for kernel in kernels}
        if not others and source.size == math.prod(shape):
            return View.of(source, shape)
    return None


def _is_nested(view: View) -> bool:
    return isinstance(view, Joined) and any(isinstance(part, Joined) for part in view.parts)


def concatenate(b: Builder, parts: Sequence[View], axis: int) -> View:
    axis %= parts[0].rank
    whole, filled = b.assemble(*_layout(parts, axis)), [part for part in parts if part.size]
    if not 1 < len(filled) <= _MOST_PARTS:
        return whole
    # Only two levels are remembered, however long a chain of concatenations is.
    filled = [View(x.dtype, x.shape, x.at, x.buffer, x.layers) if _is_nested(x) else x for x in filled]
    return Joined(whole.dtype, whole.shape, whole.at, whole.buffer, b=b, axis=axis, parts=filled)


@lowers("Concat", constants=("concat_dim",), when=gives_plain_tensors, takes_empty=True)
@lowers("ConcatV2", constants=("axis",), when=gives_plain_tensors, takes_empty=True)
def concat(b: Builder, node: Node, *inputs: View) -> View:
    if node.op_name == "Concat":
        return concatenate(b, inputs[1:], integers(node, 0)[0])
    return concatenate(b, inputs[:-1], integers(node, -1)[0])


@lowers("Pack", when=gives_plain_tensors, takes_empty=True)
def pack(b: Builder, node: Node, *inputs: View) -> View:
    axis = node.attrs["axis"] % (inputs[0].rank + 1)
    return concatenate(b, [x.reshape([*x.shape[:axis], 1, *x.shape[axis:]]) for x in inputs], axis)


@lowers("Tile", lengths=("multiples",), when=gives_plain_tensors, takes_empty=True)
def tile(b: Builder, node: Node, x: View, _: View) -> View:
    return x.remap(result_shape(node), lambda i: [k % n for k, n in zip(i, x.shape, strict=True)])


@lowers("Pad", lengths=("paddings",), when=gives_plain_tensors, takes_empty=True)
@lowers("PadV2", lengths=("paddings",), when=gives_plain_tensors, moves=True, takes_empty=True)
def pad(b: Builder, node: Node, x: View, _: View, fill: View | None = None) -> View:
    return b.pad(x, pairs(node, 1), fill)


@lowers("MirrorPad", lengths=("paddings",), when=gives_plain_tensors)
def mirror_pad(b: Builder, node: Node, x: View, _: View) -> View:
    skip = int(node.attrs["mode"] == "REFLECT")
    for axis, (before, after) in enumerate(pairs(node, 1)):
        n = x.shape[axis]
        edges = Run(skip + before - 1, skip - 1, -1), Run(n - skip - 1, n - skip - after - 1, -1)
        x = concatenate(b, [x.along(axis, edges[0]), x, x.along(axis, edges[1])], axis)
    return x
