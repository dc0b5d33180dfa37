"""Feature crosses, by the routines of `ops.text.crosses`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

from tailrace.compiler.ir.kernels import Buffer
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.routines import blank, call
from tailrace.compiler.lowering.row_splits import multiples, require_splits
from tailrace.compiler.lowering.rules import result_shape
from tailrace.compiler.lowering.string_views import StringView, packed
from tailrace.compiler.lowering.text import (
    constant_text,
    hashed,
    joined,
    lowers_strings,
    sparse_rows,
    sparse_shapes,
)
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import int64
from tailrace.core.sizes import assume_equal, is_symbolic, span
from tailrace.graph.nodes import Node
from tailrace.ops.common import operands
from tailrace.ops.text.string_arrays import MAX_TEXT_BYTES


def _hashes_or_joins_strings(node: Node, dtype: dtypes.DType, *type_lists: str) -> bool:
    types = [x for name in type_lists for x in node.attrs[name]]
    return bool(types) and (dtype is int64 or int64 not in types)


def _takes_sparse(node: Node) -> bool:
    has_all_parts = node.attrs["N"] == len(node.attrs["sparse_types"])
    return has_all_parts and _hashes_or_joins_strings(node, node.dtypes[1], "sparse_types", "dense_types")


def _common(lengths: Sequence[Any]) -> Any:
    for other in lengths[1:]:
        (assume_equal if is_symbolic(lengths[0], other) else shapes.merge_dim)(lengths[0], other)
    return lengths[0]


def _sparse_cross_shapes(node: Node, new: Callable[[], Any]) -> list[Any]:
    """The ops' shape functions check nothing, so this does."""
    indices, values, sizes, dense, *_ = node.op.group(node.attrs, [x.static for x in node.inputs])
    for own, held, size in zip(indices, values, sizes, strict=True):
        _common([shapes.with_rank(held.shape, 1)[0], shapes.merge(own.shape, (None, 2))[0]])  # type: ignore[index]
        shapes.merge(size.shape, (2,))
    matrices: list[Any] = [shapes.with_rank(x.shape, 2) for x in dense]
    rows = _common([shape[0] for shape in matrices] + [x.entries()[0] for x in sizes])
    width = math.prod(shape[1] for shape in matrices)
    operands.check_not_negative([rows], "the number of rows")
    if sizes or is_symbolic(width) or not rows > 0:
        return sparse_shapes(new(), rows)
    return sparse_shapes(rows * width, rows, width)


def _cross(
    b: Builder, node: Node, columns: Sequence[View], bounds: Sequence[View], count: int, separator: bytes
) -> tuple[View, Buffer]:
    """The values and the row splits. Each column's `bounds` are its row splits."""
    from tailrace.ops.text import crosses
    from tailrace.ops.text.hash_functions import farm_all

    total = call(b, crosses.count_crosses, splits := blank(b, int64, bounds[0].size), bounds)
    b.require_that(total * crosses.bytes_of_a_cross(len(bounds)) <= MAX_TEXT_BYTES)
    b.measure(count, total)
    call(b, crosses.pick, picks := blank(b, int64, len(bounds) * count), splits, bounds)
    if dtypes.string in node.dtypes:
        parts, every = [], View.of(picks, [len(bounds) * count])
        for k, x in enumerate(columns):
            assert isinstance(x, StringView)
            own = every.along(0, span(k * count, (k + 1) * count))
            parts.append(StringView(int64, (count,), own.at, source=packed(b, x)))
        return joined(b, parts, separator, [count]), splits
    codes = [hashed(b, farm_all, x, 0) if isinstance(x, StringView) else x for x in columns]
    key, buckets = node.attrs["hash_key"], node.attrs["num_buckets"]
    call(b, crosses.hash_crosses, out := blank(b, int64, count), codes, picks, True, key, buckets)
    return View.of(out, [count]), splits


def _dense_bounds(b: Builder, x: View, rows: int) -> View:
    return b.stored(multiples(x.shape[1], rows + 1))


@lowers_strings("SparseCross", lengths=("shapes",), when=_takes_sparse, measures=_sparse_cross_shapes)
@lowers_strings(
    "SparseCrossV2",
    constants=("sep",),
    lengths=("shapes",),
    when=_takes_sparse,
    fits=lambda node: node.inputs[-1].static.rank == 0,
    measures=_sparse_cross_shapes,
)
def sparse_cross(b: Builder, node: Node, *inputs: View) -> list[View]:
    from tailrace.ops.text import crosses

    indices, values, _, dense, *has_separator = node.op.group(node.attrs, inputs)
    (count,), rows = result_shape(node, 1), cast(int, (node.statics[2].entries() or ())[0])
    bounds = []
    for own in indices:
        call(b, crosses.split_rows, own, False, splits := blank(b, int64, rows + 1))
        bounds.append(View.of(splits, [rows + 1]))
    bounds += [_dense_bounds(b, x, rows) for x in dense]
    separator = constant_text(node, -1) if has_separator else crosses.SEPARATOR
    crossed, splits = _cross(b, node, [*values, *dense], bounds, count, separator)
    return sparse_rows(b, splits, crossed)


def _takes_ragged(node: Node) -> bool:
    attrs = node.attrs
    ragged, dense = len(attrs["ragged_values_types"]), len(attrs["dense_types"])
    return (
        sorted(attrs["input_order"]) == ["D"] * dense + ["R"] * ragged
        and len(attrs["ragged_splits_types"]) == ragged
        and not (attrs["Nsparse"] or attrs["sparse_values_types"])
        and _hashes_or_joins_strings(node, node.dtypes[0], "ragged_values_types", "dense_types")
    )


def _ragged_cross_shapes(node: Node, new: Callable[[], Any]) -> list[Any]:
    values, splits, *_, dense = node.op.group(node.attrs, [x.static for x in node.inputs])
    vectors: list[Any] = [shapes.with_rank(x.shape, 1) for x in (*splits, *values)]
    matrices: list[Any] = [shapes.with_rank(x.shape, 2) for x in dense]
    length = _common([shape[0] + 1 for shape in matrices] + [shape[0] for shape in vectors[: len(splits)]])
    operands.check_not_negative([length - 1], "the number of rows")
    return [(new(),), (length,)]


@lowers_strings("RaggedCross", when=_takes_ragged, measures=_ragged_cross_shapes)
def ragged_cross(b: Builder, node: Node, *inputs: View) -> list[View]:
    from tailrace.ops.text.crosses import SEPARATOR

    values, all_splits, *_, dense = node.op.group(node.attrs, inputs)
    (count,), (length,) = result_shape(node), result_shape(node, 1)
    kinds = {"R": [], "D": [(x, _dense_bounds(b, x, length - 1)) for x in dense]}
    for x, own in zip(values, all_splits, strict=True):
        require_splits(b, own, x.size)
        kinds["R"].append((x, b.stored(own.cast(int64))))
    columns, bounds = zip(*(kinds[letter].pop(0) for letter in node.attrs["input_order"]), strict=True)
    crossed, splits = _cross(b, node, columns, bounds, count, SEPARATOR)
    return [crossed, View.of(splits, [length]).cast(node.dtypes[1])]
