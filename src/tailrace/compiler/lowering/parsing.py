"""Parse Examples and comma-separated records: a routine checks and measures, and another copies out."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, compress, pairwise
from typing import Any

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.ir.kernels import Buffer
from tailrace.compiler.ir.routine_call import Share
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.routines import blank, call, filled
from tailrace.compiler.lowering.rules import new_lengths, result_shape
from tailrace.compiler.lowering.string_views import (
    Source,
    StringView,
    measured_bytes,
    packed,
    room_for,
    text_room,
    whole,
)
from tailrace.compiler.lowering.text import lowers_strings, number_scratch
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr, shapes
from tailrace.core.dtypes import int64
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div
from tailrace.core.static import Static
from tailrace.graph.nodes import Node
from tailrace.ops.text.string_arrays import items, scalar_text

_CYCLES_FOR_A_FEATURE = 20  # of a record, in each pass
_KEYS = "sparse_keys", "dense_keys", "ragged_keys"
_CONTEXT_KEYS, _LIST_KEYS = ([f"{prefix}_{name}" for name in _KEYS] for prefix in ("context", "feature_list"))
_MAY_BE_MISSING = "feature_list_dense_missing_assumed_empty"


def _values(given: Static | list[Static]) -> list[Any]:
    """Of one input, or of a list of scalars."""
    known: Any = given
    return [scalar_text(x.value, "a key") for x in known] if isinstance(given, list) else items(known.value)


def _request(node: Node) -> Any:
    """Raises what the op would for its keys and defaults. None if there are names to check."""
    from tailrace.ops.io.examples import group_of, listed_keys, sequence_groups
    from tailrace.ops.io.features import Request

    names = [argument.name for argument in node.op.inputs]
    given = dict(zip(names, node.op.group(node.attrs, [x.static for x in node.inputs]), strict=True))
    if _values(given.get("names") or given.get("debug_name") or []):
        return None
    defaults, rank = [x.value for x in given[names[-1]]], given["serialized"].rank
    if _MAY_BE_MISSING not in given:
        keys = listed_keys(node.attrs)
        keys = [own + _values(given.get(name, [])) for own, name in zip(keys, _KEYS, strict=True)]
        return Request(group_of(node.attrs).wanted(keys, False), defaults, (), False, rank)
    features, lists = sequence_groups(node.attrs)
    keys, list_keys = ([_values(given[name]) for name in group] for group in (_CONTEXT_KEYS, _LIST_KEYS))
    flags = _values(given[_MAY_BE_MISSING])
    shapes.merge_dim(len(flags), len(lists.dense_types))
    wanted = features.wanted(keys, False) + lists.wanted(list_keys, True)
    return Request(wanted, defaults, set(compress(list_keys[1], flags)), True, rank)


def _slots_by_kind(node: Node) -> list[range]:
    ends = accumulate((len(argument.dtypes(node.attrs)) for argument in node.op.outputs), initial=0)
    return [range(*bounds) for bounds in pairwise(ends)]


def _example_shapes(node: Node, new: Callable[[], Any]) -> list[Any]:
    """A sparse tensor has as many indices as values, and its shape starts with the batch."""
    found, batch, kinds = new_lengths(node, new), node.inputs[0].static.shape or (), _slots_by_kind(node)
    for first in (k for k, output in enumerate(node.op.outputs) if output.name.endswith("sparse_indices")):
        for indices, values, extent in zip(*kinds[first : first + 3], strict=True):
            (rank,) = found[extent]
            found[indices] = *found[values], rank
            found[extent] = Static.of_entries(int64, (rank,), (*batch, None, None)[:rank])
    return found


def _totals_of_all(b: Builder, blocks: View, first_maximum: int) -> Buffer:
    """Along the first axis. The earlier entries of the last axis add up, and the others are maxima."""

    def total(i: Indices) -> Expr:
        added, most = (
            scalar.reduce(combiner, int64, blocks.shape[0], lambda k: blocks.at([k, *i]))
            for combiner in ("add", "max")
        )
        return expr.select(scalar.index_value(i[-1]) < first_maximum, added, expr.maximum(most, 0))

    return b.in_memory(b.snapshot(View(int64, blocks.shape[1:], total)))


_lowers_parser = partial(lowers_strings, fits=_request, measures=_example_shapes)


@_lowers_parser("ParseSingleExample", constants=("dense_defaults",))
@_lowers_parser("ParseExample", constants=("names", "sparse_keys", "dense_keys", "dense_defaults"))
@_lowers_parser("ParseExampleV2", constants=("names", *_KEYS, "dense_defaults"))
@_lowers_parser(
    "ParseSequenceExampleV2",
    constants=("debug_name", *_CONTEXT_KEYS, *_LIST_KEYS, _MAY_BE_MISSING, "context_dense_defaults"),
)
def parse_examples(b: Builder, node: Node, records: StringView, *_: View) -> list[View]:
    """It makes the arrays in the order in which `Request.parse` does."""
    from tailrace.ops.io.feature_columns import BLOCK, TOTALS, Layout, Totals, fill, measure

    request, rows, (offsets, data) = _request(node), records.size, packed(b, records)
    places = filled(b, dtypes.int32, rows * request.slots)
    columns, blocks = len(request.outputs), ceil_div(rows, BLOCK)
    cycles, by_block = rows * columns * _CYCLES_FOR_A_FEATURE, filled(b, int64, blocks * columns * TOTALS)
    call(b, measure, data, offsets, request.plan, places, by_block, Share(blocks, cycles))
    sums = _totals_of_all(b, View.of(by_block, [blocks, columns, TOTALS]), Totals._fields.index("widest"))
    # Each list starts with an array for the columns that have none of its type.
    floats, integers, texts = (list[Any]([()]) for _ in range(3))
    results, slots = dict[int, View](), [*map(iter, _slots_by_kind(node))]

    def add_integers(kind: int, length: Expr | None = None) -> None:
        shape = result_shape(node, slot := next(slots[kind]))
        if length is not None:
            b.measure(shape[0], length)
        integers.append(out := (blank if layout is Layout.SPARSE else filled)(b, int64, math.prod(shape)))
        results[slot] = View.of(out, shape).cast(node.dtypes[slot])

    for k, (_, layout, is_list, _, size, default_bytes, _, first) in enumerate(request.outputs):
        totals: Any = Totals._make(scalar.load(sums, ZERO + (k * TOTALS + at)) for at in range(TOTALS))
        slot = next(slots[first + (layout is Layout.SPARSE)])
        shape, dtype, defaults = result_shape(node, slot), node.dtypes[slot], expr.constant(rows, int64)
        if layout is Layout.FIXED:
            defaults -= totals.steps
            if is_list:
                b.measure(shape[records.rank], totals.longest)
        elif layout is Layout.PADDED:
            defaults = defaults * totals.widest - totals.values
            b.measure(shape[records.rank], totals.widest / max(size, 1))
        else:
            b.measure(shape[0], totals.values)
        count = math.prod(shape)
        if dtype is dtypes.string:
            nbytes = totals.text_size + defaults * default_bytes if default_bytes else totals.text_size
            source = room_for(b, count, measured_bytes(b, nbytes, count))
            integers.append(source.offsets)
            texts.append(source.data)
            results[slot] = whole(source, shape)
        else:
            (integers if dtype is int64 else floats).append(values := blank(b, dtype, count))
            results[slot] = View.of(values, shape)
        if layout is Layout.SPARSE:
            add_integers(first)
            lengths = [
                *(expr.constant(n, int64) for n in records.shape),
                *[totals.longest] * is_list,
                totals.widest,
            ]
            results[next(slots[first + 2])] = concatenate(b, [View.holding(n, [1]) for n in lengths], 0)
        elif layout is Layout.RAGGED or is_list:
            add_integers(first + 1)
        if layout is Layout.RAGGED and is_list:
            add_integers(first + 2, totals.steps + 1)
    call(
        b,
        fill,
        data,
        offsets,
        request.plan,
        places,
        sums,
        records.rank,
        floats,
        integers,
        texts,
        Share(columns, cycles),
    )
    return [results[slot] for slot in range(len(results))]


def _csv_defaults(node: Node) -> list[bytes]:
    from tailrace.ops.io.csv import default_bytes

    return [default_bytes(k, x.dtype, x.static.value) for k, x in enumerate(node.inputs[1:])]


@lowers_strings("DecodeCSV", constants=("record_defaults",), fits=_csv_defaults)
def decode_csv(b: Builder, node: Node, records: StringView, *defaults: View) -> list[View]:
    from tailrace.ops.io.csv import dialect_of
    from tailrace.ops.io.csv_fields import Column, copy_strings, read_records

    (offsets, data), rows, columns = packed(b, records), records.size, []
    for dtype, given, text in zip(node.dtypes, defaults, _csv_defaults(node), strict=True):
        arrays: list[Any] = (
            [b"", filled(b, int64, rows + 1), blank(b, int64, rows)]
            if dtype is dtypes.string
            else [blank(b, dtype, rows), (), ()]
        )
        columns.append(Column(given.size == 1, text, *arrays))
    fields = blank(b, int64, 3 * len(columns))
    call(b, read_records, data, offsets, dialect_of(node.attrs), columns, fields, number_scratch(b))
    results: list[View] = []
    for dtype, column in zip(node.dtypes, columns, strict=True):
        if dtype is dtypes.string:
            nbytes = measured_bytes(b, scalar.load(column.offsets, ZERO + rows), rows)
            call(b, copy_strings, data, column, room := text_room(b, nbytes))
            results.append(whole(Source(column.offsets, room, nbytes), records.shape))
        else:
            results.append(View.of(column.numbers, records.shape))
    return results
