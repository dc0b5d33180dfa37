"""Ops that take regular parts of a tensor, which are views, and the gradient that puts one back."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import Gain, gives_plain_tensors, integers, lowers, result_shape
from tailrace.compiler.lowering.scattering import scatter
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import expr
from tailrace.core.sizes import Span, length_of, sliced, span, wrapped
from tailrace.graph.nodes import Node, Output
from tailrace.ops.array.slicing import read_masks, strided_slice_key


def _slice_lengths(node: Node) -> tuple[str, ...]:
    """A slice that reaches to the end is as long as its start leaves it."""
    return ("begin", "size") if -1 in (node.inputs[2].static.entries() or ()) else ("size",)


@lowers("Slice", lengths=_slice_lengths, when=gives_plain_tensors, takes_empty=True)
def plain_slice(b: Builder, node: Node, x: View, begin: View, _: View) -> View:
    shape, starts = result_shape(node), []
    for axis, known in enumerate(node.inputs[1].static.entries() or ()):
        start, room = begin.take(0, ZERO + axis), x.shape[axis] - shape[axis] + 1
        b.require_below(start, room)
        starts.append(scalar.clamped(start.item(), room) if known is None else ZERO + known)
    return x.remap(shape, lambda i: [k + start for k, start in zip(i, starts, strict=True)])


class _Computed(NamedTuple):
    """An entry of `begin` or `end` that is known only at run time."""

    position: int


class _SliceKey:
    """What StridedSlice and its gradient select along each axis."""

    def __init__(self, node: Node, bounds: Sequence[Output], rank: int) -> None:
        entries: list[Any] = [
            [_Computed(k) if n is None else n for k, n in enumerate(x.static.entries() or ())] for x in bounds
        ]
        begin, end, strides = entries
        key = [t for t in strided_slice_key(begin, end, strides, read_masks(node.attrs)) if t is not None]
        at = key.index(Ellipsis)
        self._key = [*key[:at], *[slice(None)] * (rank - len(key) + 1), *key[at + 1 :]]

    @staticmethod
    def lengths(node: Node) -> tuple[str, ...]:
        """A single index may be computed without being measured."""
        bounds = zip(node.inputs[1:3], ("begin_mask", "end_mask"), strict=False)
        computed = (
            k
            for x, mask in bounds
            for k, entry in enumerate(x.static.entries() or ())
            if entry is None and not (node.attrs[mask] | node.attrs["shrink_axis_mask"]) >> k & 1
        )
        return () if node.attrs["shrink_axis_mask"] and next(computed, None) is None else ("begin", "end")

    @property
    def computes_only_indices(self) -> bool:
        slices = [term for term in self._key if isinstance(term, slice)]
        return not any(isinstance(bound, _Computed) for term in slices for bound in (term.start, term.stop))

    def spans(self, shape: Sequence[int]) -> list[Span] | None:
        """With one position for an axis that is dropped. None if any is known only at run time."""
        if any(isinstance(term, _Computed) for term in self._key):
            return None
        parts = zip(self._key, shape, strict=True)
        return [sliced(n, t) if isinstance(t, slice) else span(k := wrapped(t, n), k + 1) for t, n in parts]

    def terms(self, b: Builder, begin: View, shape: Sequence[int]) -> list[Span | Index]:
        """A range of positions, or the one position of an axis that is dropped."""

        def resolved(term: Any, length: int) -> Span | Index:
            if not isinstance(term, _Computed):
                return sliced(length, term) if isinstance(term, slice) else ZERO + wrapped(term, length)
            index = begin.at([ZERO + term.position])
            place = expr.select(index < 0, index + length, index)
            b.require_below(View.holding(place), length)
            return scalar.clamped(place, length)

        return list(map(resolved, self._key, shape))


def selected_spans(node: Node) -> list[Span] | None:
    """What a StridedSlice takes along each axis, if that is known when compiling."""
    return _key(node).spans(node.inputs[0].static.shape or ())  # type: ignore[arg-type]


def _key(node: Node) -> _SliceKey:
    return _SliceKey(node, node.inputs[1:], node.inputs[0].static.rank or 0)


@lowers(
    "StridedSlice",
    constants=("strides",),
    lengths=_SliceKey.lengths,
    is_signed=True,
    when=gives_plain_tensors,
    fits=lambda node: _key(node).computes_only_indices,
    takes_empty=True,
)
def strided_slice(b: Builder, node: Node, x: View, begin: View, *_: View) -> View:
    for axis, term in reversed(list(enumerate(_key(node).terms(b, begin, x.shape)))):
        x = x.take(axis, term) if isinstance(term, Index) else x.along(axis, term)
    return x.reshape(result_shape(node))


def _gradient_key(node: Node) -> _SliceKey:
    return _SliceKey(node, node.inputs[1:4], len(result_shape(node)))


@lowers(
    "StridedSliceGrad",
    constants=("strides",),
    lengths=lambda node: ("shape", *_SliceKey.lengths(node)),
    is_signed=True,
    when=gives_plain_tensors,
    fits=lambda node: _gradient_key(node).computes_only_indices,
    gain=Gain.WHEN_LARGE,
    takes_empty=True,
)
def slice_gradient(b: Builder, node: Node, _: View, begin: View, end: View, strides: View, dy: View) -> View:
    shape = result_shape(node)
    terms = _gradient_key(node).terms(b, begin, shape)
    zeros = View.full(shape, 0, dy.dtype)
    if not (dy.size and math.prod(shape)):
        return zeros
    dy = dy.reshape([1 if isinstance(term, Index) else length_of(term) for term in terms])
    spans = [span(term.constant, term.constant + 1) if isinstance(term, Index) else term for term in terms]
    if all(part.step == 1 for part in spans) and not any(isinstance(t, Index) and t.terms for t in terms):
        return b.pad(dy, [(part.start, n - part.stop) for part, n in zip(spans, shape, strict=True)])

    def place(i: Indices) -> Indices:
        return [t if isinstance(t, Index) else k * t.step + t.start for k, t in zip(i, terms, strict=True)]

    return scatter(b, zeros, dy, place, None)


@lowers("Split", constants=("split_dim",), when=gives_plain_tensors, takes_empty=True)
@lowers(
    "SplitV", constants=("split_dim",), lengths=("size_splits",), when=gives_plain_tensors, takes_empty=True
)
def split(b: Builder, node: Node, *inputs: View) -> list[View]:
    x, (axis,) = (inputs[1], integers(node, 0)) if node.op_name == "Split" else (inputs[0], integers(node, 2))
    ends = itertools.accumulate(
        (result_shape(node, slot)[axis] for slot in range(len(node.dtypes))), initial=0
    )
    return [x.along(axis % x.rank, span(*bounds)) for bounds in itertools.pairwise(ends)]


@lowers("Unpack", when=gives_plain_tensors, takes_empty=True)
def unpack(b: Builder, node: Node, x: View) -> list[View]:
    return [x.take(node.attrs["axis"] % x.rank, ZERO + k) for k in range(len(node.dtypes))]
