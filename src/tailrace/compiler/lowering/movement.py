"""Ops that rearrange elements. Most are views; those that join tensors are assembled from pieces."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.rules import Gain, gives_plain_tensors, integers, lowers, result_shape
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.core.sizes import Span, is_symbolic, sliced, span, typical
from tailrace.graph.nodes import Node, Output
from tailrace.ops.array.slicing import read_masks, strided_slice_key
from tailrace.ops.array.space_to_batch import for_all_axes

_LONG_ROW = 16


def _pairs(values: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(values[::2], values[1::2], strict=True))


def _squeezes_known_axes(node: Node) -> bool:
    """A length that varies may turn out to be 1."""
    return bool(node.attrs["squeeze_dims"]) or not is_symbolic(*result_shape(node))


@lowers("Reshape", lengths=("shape",), when=gives_plain_tensors)
@lowers("ExpandDims", constants=("dim",), when=gives_plain_tensors)
@lowers("Squeeze", when=gives_plain_tensors, fits=_squeezes_known_axes)
@lowers("EnsureShape", when=gives_plain_tensors)
def reshape(b: Builder, node: Node, x: View, *_: View) -> View:
    return x.reshape(result_shape(node))


@lowers("Transpose", constants=("perm",), when=gives_plain_tensors, gain=Gain.WHEN_LARGE)
def transpose(b: Builder, node: Node, x: View, _: View) -> View:
    return x.transpose([axis % x.rank for axis in integers(node, 1)]) if x.rank > 1 else x


@lowers("BroadcastTo", lengths=("shape",), when=gives_plain_tensors)
def broadcast(b: Builder, node: Node, x: View, _: View) -> View:
    return x.broadcast(result_shape(node))


@lowers("Tile", lengths=("multiples",), when=gives_plain_tensors)
def tile(b: Builder, node: Node, x: View, _: View) -> View:
    return x.remap(result_shape(node), lambda i: [k % n for k, n in zip(i, x.shape, strict=True)])


@lowers("Slice", lengths=("size",), when=gives_plain_tensors)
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


class SliceKey:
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
        return () if node.attrs["shrink_axis_mask"] else ("begin", "end")

    @property
    def computes_only_indices(self) -> bool:
        slices = [term for term in self._key if isinstance(term, slice)]
        return not any(isinstance(bound, _Computed) for term in slices for bound in (term.start, term.stop))

    def terms(self, b: Builder, begin: View, shape: Sequence[int]) -> list[Span | Index]:
        """A range of positions, or the one position of an axis that is dropped."""

        def resolved(term: Any, length: int) -> Span | Index:
            if not isinstance(term, _Computed):
                return (
                    sliced(length, term)
                    if isinstance(term, slice)
                    else ZERO + (term + length if term < 0 else term)
                )
            index = begin.at([ZERO + term.position])
            wrapped = expr.select(index < 0, index + length, index)
            b.require_below(View.holding(wrapped), length)
            return scalar.clamped(wrapped, length)

        return list(map(resolved, self._key, shape))


def _key(node: Node) -> SliceKey:
    return SliceKey(node, node.inputs[1:], node.inputs[0].static.rank or 0)


@lowers(
    "StridedSlice",
    constants=("strides",),
    lengths=SliceKey.lengths,
    when=gives_plain_tensors,
    fits=lambda node: _key(node).computes_only_indices,
)
def strided_slice(b: Builder, node: Node, x: View, begin: View, *_: View) -> View:
    for axis, term in reversed(list(enumerate(_key(node).terms(b, begin, x.shape)))):
        x = x.take(axis, term) if isinstance(term, Index) else x.along(axis, term)
    return x.reshape(result_shape(node))


def _has_a_flag_for_each_axis(node: Node) -> bool:
    return 0 not in result_shape(node) and node.inputs[1].static.shape == (len(result_shape(node)),)


@lowers("Reverse", lengths=("dims",), fits=_has_a_flag_for_each_axis)
@lowers("ReverseV2", constants=("axis",), when=gives_plain_tensors)
def reverse(b: Builder, node: Node, x: View, _: View) -> View:
    given = integers(node, 1) if x.rank else []
    named = itertools.compress(range(x.rank), given) if node.op_name == "Reverse" else given
    axes = {axis % x.rank for axis in named}
    return x.slice(
        [sliced(n, slice(None, None, -1 if axis in axes else 1)) for axis, n in enumerate(x.shape)]
    )


@lowers("Split", constants=("split_dim",), when=gives_plain_tensors)
@lowers("SplitV", constants=("split_dim",), lengths=("size_splits",), when=gives_plain_tensors)
def split(b: Builder, node: Node, *inputs: View) -> list[View]:
    x, (axis,) = (inputs[1], integers(node, 0)) if node.op_name == "Split" else (inputs[0], integers(node, 2))
    ends = itertools.accumulate(
        (result_shape(node, slot)[axis] for slot in range(len(node.dtypes))), initial=0
    )
    return [x.along(axis % x.rank, span(*bounds)) for bounds in itertools.pairwise(ends)]


@lowers("Unpack", when=gives_plain_tensors)
def unpack(b: Builder, node: Node, x: View) -> list[View]:
    return [x.take(node.attrs["axis"] % x.rank, ZERO + k) for k in range(len(node.dtypes))]


def concatenate(b: Builder, parts: Sequence[View], axis: int) -> View:
    shape = list(parts[0].shape)
    ends = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    shape[axis] = ends[-1]
    pieces = [
        ([span(*bounds) if a == axis % len(shape) else span(n) for a, n in enumerate(shape)], part)
        for part, bounds in zip(parts, itertools.pairwise(ends), strict=True)
    ]
    return b.assemble(shape, pieces)


def _same_rank(node: Node) -> bool:
    parts = node.inputs[1:] if node.op_name == "Concat" else node.inputs[:-1]
    return all(x.static.rank and x.static.rank == node.statics[0].rank for x in parts)


@lowers("Concat", constants=("concat_dim",), when=gives_plain_tensors, fits=_same_rank)
@lowers("ConcatV2", constants=("axis",), when=gives_plain_tensors, fits=_same_rank)
def concat(b: Builder, node: Node, *inputs: View) -> View:
    if node.op_name == "Concat":
        return concatenate(b, inputs[1:], integers(node, 0)[0])
    return concatenate(b, inputs[:-1], integers(node, -1)[0])


def _has_a_shift_for_each_axis(node: Node) -> bool:
    rank, (shift, axis) = len(result_shape(node)), (x.static.shape for x in node.inputs[1:])
    return (
        rank > 0
        and shift == axis
        and len(axis or ()) < 2
        and all(-rank <= a < rank for a in integers(node, 2))
    )


@lowers("Roll", constants=("axis",), when=gives_plain_tensors, fits=_has_a_shift_for_each_axis)
def roll(b: Builder, node: Node, x: View, shifts: View, _: View) -> View:
    for k, axis in enumerate(integers(node, 2) if x.size else ()):
        x = _rolled(b, x, axis % x.rank, shifts.reshape([shifts.size]).at([ZERO + k]))
    return x


def _rolled(b: Builder, x: View, axis: int, shift: expr.Expr) -> View:
    """Where the axis is among the innermost, wrapping its index would make each load a gather."""
    n, has_long_rows = x.shape[axis], typical(math.prod(x.shape[axis + 1 :])) >= _LONG_ROW
    if shift.op == "const" and not is_symbolic(n):
        start = ZERO + (cut := -shift.value % n)
        if not (cut and has_long_rows):
            return concatenate(b, [x.along(axis, span(cut, n)), x.along(axis, span(cut))], axis)
    else:
        rest = expr.remainder(expr.cast(shift, dtypes.int64), n)
        start = scalar.clamped(expr.select(rest > 0, n - rest, -rest), n)
    if has_long_rows:
        return x.remap(x.shape, lambda i: [*i[:axis], (i[axis] + start) % n, *i[axis + 1 :]])
    return concatenate(b, [x, x], axis).remap(x.shape, lambda i: [*i[:axis], i[axis] + start, *i[axis + 1 :]])


@lowers("Pack", when=gives_plain_tensors)
def pack(b: Builder, node: Node, *inputs: View) -> View:
    axis = node.attrs["axis"] % (inputs[0].rank + 1)
    return concatenate(b, [x.reshape([*x.shape[:axis], 1, *x.shape[axis:]]) for x in inputs], axis)


@lowers("Pad", "PadV2", lengths=("paddings",), when=gives_plain_tensors)
def pad(b: Builder, node: Node, x: View, _: View, fill: View | None = None) -> View:
    return b.pad(x, _pairs(integers(node, 1)), fill)


@lowers("MirrorPad", lengths=("paddings",), when=gives_plain_tensors)
def mirror_pad(b: Builder, node: Node, x: View, _: View) -> View:
    skip = int(node.attrs["mode"] == "REFLECT")
    for axis, (before, after) in enumerate(_pairs(integers(node, 1))):
        n = x.shape[axis]
        edges = range(skip, skip + before), range(n - skip - after, n - skip)
        x = concatenate(b, [x.along(axis, edges[0][::-1]), x, x.along(axis, edges[1][::-1])], axis)
    return x


@lowers("SpaceToDepth", "DepthToSpace", when=lambda node: node.attrs["data_format"] in ("NHWC", "NCHW"))
def exchange_depth(b: Builder, node: Node, x: View) -> View:
    first, k = node.attrs["data_format"] == "NCHW", node.attrs["block_size"]
    x = x.move_axis(1, -1) if first else x
    n, h, w, c = x.shape
    if node.op_name == "SpaceToDepth":
        blocks, shape = (n, h // k, k, w // k, k, c), (n, h // k, w // k, c * k * k)
    else:
        blocks, shape = (n, h, w, k, k, c // (k * k)), (n, h * k, w * k, c // (k * k))
    y = x.reshape(blocks).transpose([0, 1, 3, 2, 4, 5]).reshape(shape)
    return y.move_axis(3, 1) if first else y


def _block_shape(node: Node) -> list[int]:
    return [node.attrs["block_size"]] * 2 if "block_size" in node.attrs else integers(node, 1)


@lowers("SpaceToBatch", lengths=("paddings",))
@lowers("SpaceToBatchND", constants=("block_shape",), lengths=("paddings",))
def space_to_batch(b: Builder, node: Node, x: View, *_: View) -> View:
    block, shape = _block_shape(node), result_shape(node)
    m = len(block)
    x = b.pad(x, for_all_axes(_pairs(integers(node, -1)), x.rank))
    x = x.reshape([x.shape[0], *itertools.chain(*zip(shape[1:], block, strict=False)), *shape[m + 1 :]])
    order = [*range(2, 2 * m + 1, 2), 0, *range(1, 2 * m, 2), *range(2 * m + 1, x.rank)]
    return x.transpose(order).reshape(shape)


@lowers("BatchToSpace", constants=("crops",))
@lowers("BatchToSpaceND", constants=("block_shape", "crops"))
def batch_to_space(b: Builder, node: Node, x: View, *_: View) -> View:
    block, batch, rest = _block_shape(node), result_shape(node)[0], x.shape[1:]
    m = len(block)
    order = [m, *itertools.chain(*((m + 1 + i, i) for i in range(m))), *range(2 * m + 1, m + x.rank)]
    grown = [batch, *(n * k for n, k in zip(rest, block, strict=False)), *rest[m:]]
    y = x.reshape([*block, batch, *rest]).transpose(order).reshape(grown)
    return b.pad(y, for_all_axes(_pairs([-n for n in integers(node, -1)]), x.rank))
