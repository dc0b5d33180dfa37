"""Parse Examples and comma-separated records: a routine checks and measures, and another copies out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.routines import blank, call, filled
from tailrace.compiler.lowering.rules import result_shape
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
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import int64
from tailrace.core.static import Static
from tailrace.graph.nodes import Node
from tailrace.ops.text.string_arrays import items, scalar_text

_KEYS = "sparse_keys", "dense_keys", "ragged_keys"


def _request(node: Node) -> Any:
    """Raises what the op would for its keys and defaults. None if there are names to check."""
    from tailrace.ops.io.examples import group_of, listed_keys
    from tailrace.ops.io.features import Request

    names = [argument.name for argument in node.op.inputs]
    given = dict(zip(names, node.op.group(node.attrs, [x.static for x in node.inputs]), strict=True))
    if "names" in given and given["names"].value.size:
        return None
    keys = listed_keys(node.attrs)
    for own, name in zip(keys, _KEYS, strict=True):
        if isinstance(listed := given.get(name, []), Static):
            own += items(listed.value)  # type: ignore[arg-type]
        else:
            own += [scalar_text(x.value, "a key") for x in listed]
    wanted, defaults = group_of(node.attrs).wanted(keys, False), [x.value for x in given["dense_defaults"]]
    return Request(wanted, defaults, (), False, given["serialized"].rank)


def _example_shapes(node: Node, new: Callable[[], Any]) -> list[Any]:
    batch, sparse = node.inputs[0].static.shape or (), len(node.attrs["sparse_types"])
    counts, rank = [new() for _ in range(sparse)], len(batch) + 1
    return [
        *((count, rank) for count in counts),
        *((count,) for count in counts),
        *[Static.of_entries(int64, (rank,), (*batch, None))] * sparse,
        *(tuple(new() if n is None else n for n in x.shape or ()) for x in node.statics[3 * sparse :]),
    ]


@lowers_strings(
    "ParseExample",
    "ParseExampleV2",
    "ParseSingleExample",
    constants=("names", *_KEYS, "dense_defaults"),
    fits=_request,
    measures=_example_shapes,
)
def parse_examples(b: Builder, node: Node, records: StringView, *_: View) -> list[View]:
    from tailrace.ops.io.feature_columns import TOTALS, Layout, Totals, fill, measure

    request, rows, (offsets, data) = _request(node), records.size, packed(b, records)
    sparse, ragged = len(node.attrs["sparse_types"]), len(node.attrs.get("ragged_value_types", ()))
    places = filled(b, dtypes.int32, rows * request.slots)
    sums = filled(b, int64, len(request.columns) * TOTALS)
    call(b, measure, data, offsets, request.plan, places, sums)
    # Each list starts with an array for the columns that have none of its type.
    floats, integers, texts = (list[Any]([np.empty(0, np.uint8)]) for _ in range(3))
    results: dict[int, View] = {}
    for k, (column, default_bytes) in enumerate(zip(request.columns, request.default_bytes, strict=True)):
        totals: Any = Totals._make(scalar.load(sums, ZERO + (k * TOTALS + at)) for at in range(TOTALS))
        slot = k + sparse * (1 if k < sparse else 2)
        shape, dtype, defaults = result_shape(node, slot), node.dtypes[slot], None
        if column.layout == Layout.FIXED:
            defaults = expr.constant(rows, int64) - totals.steps
        elif column.layout == Layout.PADDED:
            b.measure(shape[records.rank], totals.widest / max(column.size, 1))
            defaults = expr.constant(rows, int64) * totals.widest - totals.values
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
        if column.layout == Layout.SPARSE:
            integers.append(indices := blank(b, int64, count * (records.rank + 1)))
            results[k] = View.of(indices, result_shape(node, k))
            lengths = [*(expr.constant(n, int64) for n in records.shape), totals.widest]
            results[slot + sparse] = concatenate(b, [View.holding(n, [1]) for n in lengths], 0)
        elif column.layout == Layout.RAGGED:
            integers.append(splits := filled(b, int64, rows + 1))
            results[slot + ragged] = View.of(splits, [rows + 1]).cast(node.dtypes[slot + ragged])
    call(b, fill, data, offsets, request.plan, places, sums, records.rank, floats, integers, texts)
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
