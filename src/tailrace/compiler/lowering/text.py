"""Ops on strings, and lookups. Each allocates, and calls the routines that the op's own kernel calls.

An op's module is imported only when its rule is used, since most models have no strings.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from tailrace.compiler.ir.kernels import Buffer
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.routines import blank, call, filled
from tailrace.compiler.lowering.row_splits import multiples, require_splits
from tailrace.compiler.lowering.rules import RULES_FOR_STRINGS, StringUse, integers, lowers, result_shape
from tailrace.compiler.lowering.string_views import (
    Source,
    StringView,
    measured_bytes,
    packed,
    room_for,
    text_room,
    trimmed,
    whole,
)
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import int64
from tailrace.core.sizes import is_symbolic, typical
from tailrace.core.static import Static
from tailrace.core.strings import compare_all
from tailrace.graph.nodes import Node
from tailrace.ops.text import string_arrays

_Lower = TypeVar("_Lower", bound=Callable[..., Any])


def lowers_strings(
    *op_names: str, fits: Callable[[Node], object] = bool, **conditions: Any
) -> Callable[[_Lower], _Lower]:
    """The rule gets a StringView for each string. `fits` may also refuse by raising the op's error."""

    def is_valid(node: Node) -> bool:
        node.op.instantiate_packed(node.attrs)
        return bool(fits(node))

    return lowers(*op_names, fits=is_valid, strings=StringUse.READS, takes_empty=True, **conditions)


def constant_text(node: Node, position: int) -> bytes:
    """The value of an input that the rule declared constant."""
    return string_arrays.scalar_text(node.inputs[position].static.value, "an input")  # type: ignore[arg-type]


def hashed(b: Builder, hash_all: Any, x: StringView, buckets: int, *key: int) -> View:
    call(b, hash_all, packed(b, x), buckets, *key, out := blank(b, int64, x.size))
    return View.of(out, x.shape)


@lowers_strings("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong")
def hash_bucket(b: Builder, node: Node, x: StringView) -> View:
    from tailrace.ops.text.buckets import HASHES

    return hashed(b, HASHES[node.op_name], x, node.attrs["num_buckets"], *node.attrs.get("key", ()))


@lowers_strings("_FindEntries")
def find(b: Builder, node: Node, keys: View, *index: View) -> View:
    from tailrace.ops.lookup.hash_map import find_entries

    given = (packed(b, keys), True) if isinstance(keys, StringView) else ((keys, b""), False)
    call(b, find_entries, *given, index, found := blank(b, int64, keys.size))
    entries = View.of(found, keys.shape)
    return b.compute(int64, keys.shape, lambda i: entries.at(i) + 1)


@lowers_strings(
    "Equal", "NotEqual", when=lambda node: node.attrs["incompatible_shape_error"], table=RULES_FOR_STRINGS
)
def equal(b: Builder, node: Node, *inputs: StringView) -> View:
    shape = result_shape(node)
    operands = [packed(b, x, None if not is_symbolic(x.size) and x.size == 1 else shape) for x in inputs]
    call(b, compare_all, out := blank(b, dtypes.bool_, math.prod(shape)), *operands)
    same = View.of(out, shape)
    return same if node.op_name == "Equal" else b.compute(dtypes.bool_, shape, lambda i: ~same.at(i))


@lowers_strings("StringLength")
def length(b: Builder, node: Node, x: StringView) -> View:
    from tailrace.ops.text.strings import measure_all

    call(b, measure_all, packed(b, x), node.attrs["unit"] != "BYTE", out := blank(b, dtypes.int32, x.size))
    return View.of(out, x.shape)


@lowers_strings("StringLower", "StringUpper", when=lambda node: not node.attrs["encoding"])
def change_case(b: Builder, node: Node, x: StringView) -> View:
    from tailrace.ops.text.strings import FIRST_TO_CHANGE, flip_case

    source = packed(b, x)
    call(b, flip_case, source, FIRST_TO_CHANGE[node.op_name], data := text_room(b, source.nbytes))
    return whole(Source(source.offsets, data, source.nbytes), x.shape)


@lowers_strings("StringStrip")
def strip(b: Builder, node: Node, x: StringView) -> View:
    from tailrace.ops.text.strings import strip_all

    source = packed(b, x)
    call(b, strip_all, source, out := room_for(b, x.size, source.nbytes))
    return whole(out, x.shape)


@lowers_strings("Substr", fits=lambda node: len(result_shape(node)) <= 2 or node.inputs[1].static.rank == 0)
def substring(b: Builder, node: Node, x: StringView, *bounds: View) -> View:
    from tailrace.ops.text.strings import cut_all

    shape = result_shape(node)
    source, spread = packed(b, x, shape), [y.broadcast(shape) if y.rank else y for y in bounds]
    out = room_for(b, math.prod(shape), source.nbytes)
    call(b, cut_all, source, *spread, node.attrs["unit"] != "BYTE", out)
    return whole(out, shape)


def joined(b: Builder, inputs: Sequence[StringView], separator: bytes, shape: Sequence[int]) -> View:
    """Each input has this shape, or is a scalar."""
    from tailrace.ops.text.joining import fill_columns

    count, columns = math.prod(shape), [packed(b, x) for x in inputs]
    nbytes = sum(y.nbytes * (1 if x.rank else count) for x, y in zip(inputs, columns, strict=True))
    out = room_for(b, count, nbytes + len(separator) * len(inputs) * count)
    call(b, fill_columns, *out, columns, separator)
    return whole(out, shape)


@lowers_strings("StringJoin")
def join(b: Builder, node: Node, *inputs: StringView) -> View:
    return joined(b, inputs, string_arrays.attr_bytes(node.attrs["separator"]), result_shape(node))


@lowers("Add", "AddV2", strings=StringUse.READS, takes_empty=True, table=RULES_FOR_STRINGS)
def add(b: Builder, node: Node, *inputs: StringView) -> View:
    shape = result_shape(node)
    return joined(b, [whole(packed(b, x, shape), shape) if x.rank else x for x in inputs], b"", shape)


@lowers_strings("ReduceJoin", constants=("reduction_indices",))
def join_along(b: Builder, node: Node, x: StringView, _: View) -> View:
    from tailrace.ops.text.joining import fill_groups

    axes, shape = [axis % x.rank for axis in integers(node, 1)], result_shape(node)
    source, separator = packed(b, x), string_arrays.attr_bytes(node.attrs["separator"])
    order = whole(source, x.shape).transpose(
        [axis for axis in range(x.rank) if axis not in axes] + axes[::-1]
    )
    splits = multiples(math.prod(x.shape[axis] for axis in axes), (count := math.prod(shape)) + 1)
    out = room_for(b, count, source.nbytes + len(separator) * x.size)
    call(b, fill_groups, source, order, splits, separator, False, *out)
    return whole(out, shape)


def number_scratch(b: Builder) -> list[Buffer]:
    from tailrace.ops.text.decimals import new_scratch

    return [blank(b, dtypes.from_numpy(x.dtype), x.size) for x in new_scratch()]


@lowers_strings("StringToNumber")
def to_number(b: Builder, node: Node, x: StringView) -> View:
    from tailrace.ops.text.number_reading import NUMBER_OF, read_numbers

    (offsets, data), out = packed(b, x), blank(b, node.dtypes[0], x.size)
    call(b, read_numbers, data, offsets, NUMBER_OF[out.dtype], number_scratch(b), out)
    return View.of(out, x.shape)


def _prints_plain_numbers(node: Node) -> bool:
    return node.attrs["T"] in (dtypes.int32, int64, dtypes.float32, dtypes.float64)


@lowers_strings("AsString", when=_prints_plain_numbers)
def as_string(b: Builder, node: Node, x: View) -> View:
    from tailrace.ops.text.number_printing import print_numbers
    from tailrace.ops.text.numerals import format_of, longest_printed

    def bits(i: Indices) -> expr.Expr:
        return expr.bitcast(
            expr.cast(x.at(i), int64 if x.dtype.is_integer else dtypes.float64), dtypes.uint64
        )

    form = format_of(**{name: node.attrs[name] for name in node.op.attrs})
    out = room_for(b, x.size, x.size * longest_printed(form, 128 if x.dtype is dtypes.float32 else 1024))
    call(b, print_numbers, View(dtypes.uint64, x.shape, bits), form, number_scratch(b), *out)
    return whole(trimmed(b, out, x.size), x.shape)


def sparse_shapes(count: Any, rows: Any, width: Any = None) -> list[Any]:
    return [(count, 2), (count,), Static.of_entries(int64, (2,), (rows, width))]


def sparse_rows(b: Builder, splits: Buffer, values: View) -> list[View]:
    """The sparse matrix whose rows begin with the values."""
    indices, shape = blank(b, int64, 2 * values.size), blank(b, int64, 2)
    call(b, string_arrays.number_entries, indices, splits, shape)
    return [View.of(indices, (values.size, 2)), values, View.of(shape, (2,))]


def _rows(node: Node, position: int) -> Any:
    return (node.inputs[position].static.shape or (None,))[0]


def _token_shapes(node: Node, new: Callable[[], Any]) -> list[Any]:
    return sparse_shapes(new(), _rows(node, 0))


@lowers_strings("StringSplit", constants=("delimiter",), measures=_token_shapes)
@lowers_strings("StringSplitV2", constants=("sep",), measures=_token_shapes)
def split(b: Builder, node: Node, x: StringView, _: View) -> list[View]:
    from tailrace.ops.text import tokens

    source, splitter = packed(b, x), tokens.splitter_for(constant_text(node, 1), node.attrs)
    table, splits = blank(b, int64, tokens.table_size(splitter)), blank(b, int64, x.size + 1)
    tokenize = partial(call, b, tokens.tokenize, source, splitter, table, splits)
    b.measure(count := result_shape(node, 1)[0], tokenize(tokens.NO_ROOM))
    tokenize(out := room_for(b, count, source.nbytes))
    return sparse_rows(b, splits, whole(out, [count]))


@lowers_strings(
    "StringNGrams",
    measures=lambda node, new: [(new(),), node.statics[1].shape],
    fits=lambda node: _rows(node, 1) > 0,
)
def n_grams(b: Builder, node: Node, x: StringView, splits: View) -> list[View]:
    from tailrace.ops.text import ngrams, tokens

    source, grammar, (count,) = packed(b, x), tokens.grammar_of(node.attrs), result_shape(node)
    require_splits(b, splits, x.size)
    # Where there are no tokens at all, no row gets n-grams of padding either.
    has_tokens = expr.constant(x.size, int64) > 0
    rows = b.measured(expr.select(has_tokens, expr.constant(splits.size, int64), 1), typical(splits.size))
    used = b.stored(View(splits.dtype, (rows,), splits.at).cast(int64))
    found, nbytes, cost = call(b, ngrams.measure, source, used, grammar)
    b.require_that(cost <= string_arrays.MAX_TEXT_BYTES)
    b.measure(count, found)
    out, ends = room_for(b, count, measured_bytes(b, nbytes, count)), filled(b, int64, splits.size)
    call(b, ngrams.fill, source, used, grammar, out, ends)
    return [whole(trimmed(b, out, count), [count]), View.of(ends, splits.shape).cast(splits.dtype)]
