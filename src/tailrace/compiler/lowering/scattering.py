"""Ops that write at computed positions: a copy, and then one kernel that updates it in order."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, flatten, indices_of
from tailrace.compiler.ir.kernels import Buffer, Write
from tailrace.compiler.ir.narrow_types import narrow_types
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.gathering import points
from tailrace.compiler.lowering.halves import any_element
from tailrace.compiler.lowering.mentions import Mentions
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.retyping import as_declared
from tailrace.compiler.lowering.rules import gives_plain_tensors, held_shape, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.sizes import assume, assume_equal, is_symbolic, measured_in, minimum, surely_below, typical
from tailrace.graph.nodes import Node
from tailrace.ops.common.summation import SHORT

_SMALL_PART = 8
_WIDE_ROW = 8  # elements, which repay looking the row up
_COMBINERS = {
    "ScatterNd": "add",
    "TensorScatterAdd": "add",
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
    "TensorScatterSub": "sub",
    "TensorScatterUpdate": "replace",
    "UnsortedSegmentMax": "max",
    "UnsortedSegmentMin": "min",
    "UnsortedSegmentProd": "mul",
    "UnsortedSegmentSum": "add",
}


def scatter(
    b: Builder, base: View, updates: View, place: Callable[[Indices], Indices], combiner: str | None
) -> View:
    given = updates
    if b.block is not b.call and typical(updates.size) * _SMALL_PART <= typical(base.size):
        updates = b.snapshot(updates)  # They may be computed from the base, which can then change in place.
    result = b.snapshot(base)
    if result.buffer and base.size and updates.size:
        if combiner in (None, "replace", "max", "min"):
            result.buffer.narrow_types = narrow_types(any_element(base)) & narrow_types(any_element(given))
        kernel = b.kernel(updates)
        address = flatten(place(indices_of(kernel.vars)), base.shape)
        b.emit(Write(result.buffer, [replace(kernel, address=address, combiner=combiner)]))
    return result


def placed(b: Builder, base: View, rows: View, places: Buffer, shift: int = 0) -> View:
    """The base with each row at its place along the first axis."""

    def place(i: Indices) -> Indices:
        return [scalar.clamped(scalar.load(places, i[0]) + shift, base.shape[0]), *i[1:]]

    return scatter(b, base, rows, place, "replace")


def require_numbers(b: Builder, x: View) -> None:
    """Leave NaN to the interpreter."""
    if x.dtype.is_floating and x.size:
        b.require(x.shape, lambda i: expr.equal(x.at(i), x.at(i)))


def reports_misses(node: Node) -> bool:
    return node.attrs.get("bad_indices_policy", "") in ("", "DEFAULT", "ERROR")


def _holds_numbers(node: Node) -> bool:
    return gives_plain_tensors(node) and not node.dtypes[0].is_bool and reports_misses(node)


@lowers(
    "UnsortedSegmentSum",
    "UnsortedSegmentProd",
    "UnsortedSegmentMax",
    "UnsortedSegmentMin",
    lengths=("num_segments",),
    when=_holds_numbers,
    takes_empty=True,
)
def segments(b: Builder, node: Node, data: View, ids: View, _: View) -> View:
    combiner, (count, *row) = _COMBINERS[node.op_name], result_shape(node)
    nothing = scalar.neutral(combiner, data.dtype)
    if data.dtype.is_floating and math.isinf(nothing.value):  # TensorFlow starts from a finite extreme.
        nothing = expr.constant(math.copysign(as_declared(node).dtypes[0].max, nothing.value), data.dtype)
    ids, data = b.stored(ids.reshape([ids.size])), data.reshape([ids.size, *row])
    b.require(ids.shape, lambda i: expr.cast(ids.at(i), dtypes.int64) < count)
    if is_symbolic(count):  # A dropped row needs some segment to leave unchanged.
        assume(count - minimum(ids.size, 1))
    # A negative id drops its row.
    kept = View(data.dtype, data.shape, lambda i: expr.select(ids.at(i[:1]) < 0, nothing, data.at(i)))
    start = View.holding(nothing, result_shape(node))
    is_mostly_empty = surely_below(0, ids.size) and 2 * typical(ids.size) <= typical(count)
    if is_mostly_empty and typical(math.prod(row)) >= _WIDE_ROW and not measured_in(count, *row):
        return _combine_aside(b, start, kept, ids, combiner)
    return combine_by_id(b, start, kept, ids, combiner)


def _combine_aside(b: Builder, start: View, rows: View, ids: View, combiner: str) -> View:
    """As for an embedding's gradient. The other rows need never be stored, if their reader fuses."""
    coordinates = View(ids.dtype, (ids.size, 1), lambda i: expr.maximum(ids.at(i[:1]), 0))
    mentions = Mentions(b, coordinates, start.shape)
    combined = combine_by_id(b, mentions.rows_of(start), rows, mentions.slots, combiner)
    return b.stored(mentions.patched(start, combined))


def measure_reach(b: Builder, count: int, ids: View) -> None:
    """The count is that of the rows which a vector of ids needs."""
    last = expr.cast(reduce_axes(b, "max", ids, [0]).item(), dtypes.int64)
    b.measure(count, expr.maximum(last + 1, 0))


def combine_by_id(b: Builder, start: View, rows: View, ids: View, combiner: str) -> View:
    """Each row goes to the start's row with its id, or to the nearest one."""
    dtype, count = rows.dtype, start.shape[0]
    # Many rows may meet in one segment, where a running float32 sum would drift.
    if combiner == "add" and dtype is dtypes.float32 and not surely_below(ids.size, SHORT + 1):
        start, rows = start.cast(dtypes.float64), rows.cast(dtypes.float64)
    return scatter(b, start, rows, lambda i: [scalar.clamped(ids.at(i[:1]), count), *i[1:]], combiner).cast(
        dtype
    )


def _has_a_slice_for_each_index(node: Node) -> bool:
    shapes = [held_shape(x.static) or () for x in node.inputs]
    indices, updates = shapes[:2] if node.op_name == "ScatterNd" else shapes[1:]
    whole = result_shape(node)
    is_plain = len(indices) > 1 and 0 < indices[-1] <= len(whole) and 0 not in whole
    if not is_plain or len(updates) != len(wanted := indices[:-1] + whole[indices[-1] :]):
        return False
    return all(a == b or measured_in(a, b) for a, b in zip(updates, wanted, strict=True))


def _can_scatter(node: Node) -> bool:
    takes_bools = node.op_name in ("ScatterNd", "TensorScatterUpdate")
    return _holds_numbers(node) or (takes_bools and node.dtypes[0].is_bool and reports_misses(node))


_lowers_scatter = partial(lowers, when=_can_scatter, fits=_has_a_slice_for_each_index, takes_empty=True)


@_lowers_scatter("ScatterNd", lengths=("shape",), keeps_halves=True)
@_lowers_scatter("TensorScatterAdd", "TensorScatterSub", keeps_halves=True)
@_lowers_scatter("TensorScatterUpdate", "TensorScatterMax", "TensorScatterMin")
def scatter_slices(b: Builder, node: Node, *inputs: View) -> View:
    shape = result_shape(node)
    base, indices, updates = (
        (View.full(shape, 0, node.dtypes[0]), *inputs[:2]) if node.op_name == "ScatterNd" else inputs
    )
    count, depth = math.prod(indices.shape[:-1]), indices.shape[-1]
    assume(base.size - minimum(count, 1))
    for lengths in zip(updates.shape, wanted := indices.shape[:-1] + shape[depth:], strict=True):
        assume_equal(*lengths)
    updates = updates if updates.shape == wanted else updates.remap(wanted, lambda i: i)
    place = points(b, indices.reshape([count, depth]), shape)
    if (combiner := _COMBINERS[node.op_name]) in ("max", "min"):
        require_numbers(b, updates)
    combiner = "or" if combiner == "add" and base.dtype.is_bool else combiner
    return scatter(b, base, updates.reshape([count, *shape[depth:]]), place, combiner)


@lowers("InvertPermutation")
def invert_permutation(b: Builder, node: Node, x: View) -> View:
    if not x.size:
        return x
    x, places = b.stored(x), View(x.dtype, x.shape, lambda i: expr.cast(scalar.index_value(i[0]), x.dtype))
    inverse = scatter(
        b, View.full(x.shape, 0, x.dtype), places, lambda i: [scalar.clamped(x.at(i), x.size)], "replace"
    )
    # Only a permutation holds every number.
    b.require(x.shape, lambda i: expr.equal(x.at([scalar.clamped(inverse.at(i), x.size)]), places.at(i)))
    return inverse


def _window_start(starts: View, whole: Sequence[int], window: Sequence[int]) -> list[Index]:
    """XLA moves a window that would overhang."""
    rooms = (n - size + 1 for n, size in zip(whole, window, strict=True))
    return [scalar.clamped(starts.at([ZERO + axis]), room) for axis, room in enumerate(rooms)]


@lowers("XlaDynamicSlice", lengths=("size_indices",), when=_holds_numbers)
def read_window(b: Builder, node: Node, x: View, starts: View, _: View) -> View:
    corner = _window_start(starts, x.shape, result_shape(node))
    return x.remap(result_shape(node), lambda i: [k + start for k, start in zip(i, corner, strict=True)])


@lowers("XlaDynamicUpdateSlice", when=_holds_numbers)
def write_window(b: Builder, node: Node, x: View, update: View, starts: View) -> View:
    corner = _window_start(b.stored(starts), x.shape, update.shape)
    return scatter(b, x, update, lambda i: [k + start for k, start in zip(i, corner, strict=True)], None)
