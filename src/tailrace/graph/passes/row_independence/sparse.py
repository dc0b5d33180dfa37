"""Rules for sparse and ragged tensors, whose rows have any number of entries.

Entries are ROWS with a count of their own, and POSITIONS or SPLITS say which row each belongs to. No rule
reorders positions in the batch, so they are always sorted.

The values that Unique finds count as ROWS too, as if each had come in a call of its own. That holds for all
that is computed from one of them alone, and only a gather leads from there back to the batch.
"""

import math
from dataclasses import replace
from typing import Any

from tailrace.core import shapes
from tailrace.core.static import Static
from tailrace.graph.passes.row_independence import dense
from tailrace.graph.passes.row_independence.facts import INDEX_TYPES, Fact, Kind, Rules, Step, require

rule = Rules()

_PADS = "pads each row to the longest in the batch"


def _sparse(step: Step, bounds: tuple[Any, ...], slots: tuple[int, ...] = (0, 1, 2)) -> list[Fact]:
    """The indices, values and dense shape of a new sparse tensor."""
    count = step.unknowns.count()
    indices = step.rows((count, len(bounds)), slots[0], Kind.POSITIONS, into=bounds)
    return [indices, step.rows((count,), slots[1]), _sizes(step, bounds, slots[2])]


def _sizes(step: Step, lengths: tuple[Any, ...], slot: int) -> Fact:
    return step.unknowns.of_sizes(Static.of_entries(step.node.dtypes[slot], (len(lengths),), lengths))


def _splits(step: Step, rows: Any, entries: Any, slot: int = 0) -> Fact:
    return Fact(Static(step.node.dtypes[slot], (rows + 1,)), Kind.SPLITS, into=(entries,))


def _leading(step: Step, x: Fact) -> Any:
    step.expect(Kind.ROWS, x)
    require(x.axis == 0)
    return x.length


def _rows_of(step: Step, ids: Fact, entries: Any, rank: int = 1) -> Any:
    """The number of rows to which these positions assign that many entries."""
    step.expect(Kind.POSITIONS, ids)
    require(ids.rank == rank and ids.length == entries and ids.shape[1:] in ((), (len(ids.into),)))
    require(step.unknowns.count_in(ids.into[0]) == step.unknowns.batch)  # Not the slots of Unique.
    return ids.into[0]


def _rows_between(step: Step, splits: Fact, values: Fact) -> Any:
    step.expect(Kind.SPLITS, splits)
    require(splits.into == (_leading(step, values),))
    return splits.length - 1


@rule("ParseExample ParseExampleV2")
def _parse(step: Step, records: Fact, names: Fact, *settings: Fact) -> list[Fact]:
    step.expect(Kind.UNIFORM, names, *settings)
    require(records.rank == 1 and names.shape == (0,))
    require(all(map(shapes.is_known, step.attrs["dense_shapes"])), _PADS)
    rows, lists, ragged = _leading(step, records), len(step.attrs["sparse_types"]), []
    facts: dict[int, Fact] = {}
    for k in range(lists):
        slots = k, lists + k, 2 * lists + k
        facts.update(zip(slots, _sparse(step, (rows, step.unknowns.erratic()), slots), strict=True))
    for shape in step.attrs["dense_shapes"]:
        facts[len(facts)] = step.rows((rows, *shape), len(facts))
    for _ in step.attrs.get("ragged_value_types", ()):
        ragged.append(step.unknowns.count())
        facts[len(facts)] = step.rows(ragged[-1:], len(facts))
    for entries in ragged:
        facts[len(facts)] = _splits(step, rows, entries, len(facts))
    return [facts[slot] for slot in sorted(facts)]


@rule("StringSplit StringSplitV2")
def _split(step: Step, texts: Fact, separator: Fact) -> list[Fact]:
    step.expect(Kind.UNIFORM, separator)
    return _sparse(step, (_leading(step, texts), step.unknowns.erratic()))


@rule("StringNGrams")
def _ngrams(step: Step, tokens: Fact, splits: Fact) -> list[Fact]:
    require(not step.attrs["pad_width"], "pads an empty row only if another row has tokens")
    count = step.unknowns.count()
    return [step.rows((count,)), _splits(step, _rows_between(step, splits, tokens), count, 1)]


@rule("SparseCross SparseCrossHashed SparseCrossV2")
def _cross(step: Step, *inputs: Fact) -> list[Fact]:
    indices, values, sizes, columns, *settings = step.node.op.group(step.attrs, inputs)
    step.expect(Kind.UNIFORM, *settings)
    rows = {_leading(step, x) for x in columns}
    for ids, x, size in zip(indices, values, sizes, strict=True):
        rows |= {_rows_of(step, ids, _leading(step, x), rank=2), step.unknowns.entries(size)[0]}
    require(len(rows) == 1)
    is_regular = not indices and rows == {step.unknowns.batch}
    width = math.prod(x.shape[1] for x in columns) if is_regular else step.unknowns.erratic()
    return _sparse(step, (rows.pop(), width))


@rule("Where")
def _where(step: Step, x: Fact) -> list[Fact]:
    _leading(step, x)
    return [step.rows((step.unknowns.count(), x.rank), kind=Kind.POSITIONS, into=x.shape)]


@rule("Range")
def _range(step: Step, start: Fact, limit: Fact, delta: Fact) -> list[Fact]:
    require(limit.kind is Kind.SIZES and start.static.integer() == 0 and delta.static.integer() == 1)
    rows = step.unknowns.entries(limit)
    return [step.rows(rows, kind=Kind.POSITIONS, into=rows, is_full=True)]


@rule("Unique")
def _unique(step: Step, x: Fact) -> list[Fact]:
    require(not x.static.dtype.is_floating)  # One request's 0.0 would stand for another's -0.0.
    found = (step.unknowns.count(),)
    return [step.rows(found), step.rows((_leading(step, x),), 1, Kind.POSITIONS, into=found)]


@rule("Cast")
def _cast(step: Step, x: Fact) -> list[Fact] | None:
    is_exact = x.into and step.node.dtypes[0] in INDEX_TYPES
    return [replace(x, static=Static(step.node.dtypes[0], x.shape))] if is_exact else None


@rule("ExpandDims Reshape Squeeze")
def _reshape(step: Step, x: Fact, *settings: Fact) -> list[Fact] | None:
    if x.kind is not Kind.POSITIONS or len(x.into) > 1:
        return None
    inputs = Fact(x.static, Kind.ROWS), *settings
    (result,) = dense.rule[step.node.op_name](Step(step.node, inputs, step.unknowns), *inputs) or ()
    _leading(step, result)
    return [replace(x, static=result.static)]


@rule("StridedSlice")
def _column(step: Step, x: Fact, *bounds: Fact) -> list[Fact] | None:
    if x.kind is not Kind.POSITIONS or x.shape[1:] != (len(x.into),):
        return None
    require(all(bound.static.value is not None for bound in bounds))
    rows, column, *rest = dense.slice_key(step)
    require(rows in (..., slice(None, None, 1)) and type(column) is int and rest in ([], [...]))
    if column % len(x.into):
        return [step.rows(x.shape[:1])]
    return [step.rows(x.shape[:1], kind=Kind.POSITIONS, into=x.into[:1], is_full=x.is_full)]


@rule("Gather GatherV2")
def _gather(step: Step, x: Fact, ids: Fact, axis: Fact | None = None) -> list[Fact] | None:
    if ids.kind is not Kind.POSITIONS or x.kind not in (Kind.ROWS, Kind.POSITIONS):
        return None
    require(ids.into == (x.length,) and not (x.axis or step.attrs.get("batch_dims")))
    require((axis is None or axis.axes(x.rank) == [0]) and (x.kind is Kind.ROWS or ids.rank == 1))
    return [step.rows(ids.shape + x.shape[1:], kind=x.kind, into=x.into if x.kind is Kind.POSITIONS else ())]


@rule("GatherNd")
def _gather_slices(step: Step, x: Fact, ids: Fact) -> list[Fact] | None:
    if ids.kind is not Kind.POSITIONS or x.is_uniform:
        return None
    require(ids.into[0] == _leading(step, x) and ids.shape[1:] == (len(ids.into),))
    return [step.rows((ids.length, *x.shape[len(ids.into) :]))]


@rule("SparseReshape")
def _reshape_sparse(step: Step, ids: Fact, old: Fact, new: Fact) -> list[Fact]:
    unknowns = step.unknowns
    _rows_of(step, ids, ids.length, rank=2)
    require(unknowns.entries(old) == ids.into)
    bounds = tuple(dense.reshaped(step, ids.into, unknowns.entries(new)))
    if bounds != ids.into:
        require(math.prod(bounds) == math.prod(ids.into) and not unknowns.varies(*bounds[1:]))
        require(step.rows(bounds).shape == bounds and unknowns.count_in(bounds[0]) == unknowns.batch)
    return [step.rows((ids.length, len(bounds)), kind=Kind.POSITIONS, into=bounds), _sizes(step, bounds, 1)]


@rule("SparseFillEmptyRows")
def _fill_empty_rows(step: Step, ids: Fact, values: Fact, size: Fact, default: Fact) -> list[Fact]:
    step.expect(Kind.UNIFORM, default)
    rows, count = _rows_of(step, ids, _leading(step, values), rank=2), step.unknowns.count()
    if rows == step.unknowns.batch:  # Ids and their weights are filled one after the other.
        count = step.unknowns.filled.setdefault(ids.length, count)
    require(step.unknowns.entries(size)[0] == rows)
    bounds = rows, *(step.unknowns.erratic() for _ in ids.into[1:])  # It fills even a width of zero.
    filled = step.rows((count, len(bounds)), kind=Kind.POSITIONS, into=bounds, is_full=True)
    return [filled, step.rows((count,), 1), step.rows((rows,), 2)]


@rule("SparseToDense")
def _sparse_to_dense(step: Step, ids: Fact, size: Fact, values: Fact, default: Fact) -> list[Fact]:
    step.expect(Kind.UNIFORM, default)
    entries = ids.length if values.is_uniform and not values.rank else _leading(step, values)
    shape = step.unknowns.entries(size)
    require(shape[0] == _rows_of(step, ids, entries, rank=2))
    require(not step.unknowns.varies(*shape[1:]), _PADS)
    return [step.rows(shape)]


@rule("RaggedTensorToTensor")
def _ragged_to_dense(step: Step, size: Fact, values: Fact, default: Fact, *partition: Fact) -> list[Fact]:
    step.expect(Kind.UNIFORM, default)
    types = tuple(step.attrs["row_partition_types"])
    if types == ("ROW_SPLITS",):
        rows = _rows_between(step, partition[0], values)
    else:
        require(types == ("FIRST_DIM_SIZE", "VALUE_ROWIDS"), "has several ragged axes")
        rows = _rows_of(step, partition[1], _leading(step, values))
        require(step.unknowns.entries(partition[0]) == (rows,))
    shape = step.unknowns.entries(size)
    require(size.rank == 1 and len(shape) > 1 and type(shape[1]) is int and shape[1] >= 0, _PADS)
    require(shape[0] in (-1, rows) and not step.unknowns.varies(*shape[1:]))
    inner = (whole if n == -1 else n for n, whole in zip(shape[2:], values.shape[1:], strict=True))
    return [step.rows((rows, shape[1], *inner))]


@rule("""
    SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum UnsortedSegmentMax UnsortedSegmentMin
    UnsortedSegmentProd UnsortedSegmentSum
""")
def _reduce_segments(step: Step, x: Fact, ids: Fact, count: Fact | None = None) -> list[Fact]:
    rows = _rows_of(step, ids, _leading(step, x))
    require(step.unknowns.entries(count) == (rows,) if count else ids.is_full, "may drop empty rows")
    return [step.rows((rows, *x.shape[1:]), into=x.into if step.node.op_name.endswith("Sum") else ())]


@rule("""
    SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments
    SparseSegmentSum SparseSegmentSumWithNumSegments
""")
def _gather_and_reduce(step: Step, table: Fact, picks: Fact, *segments: Fact) -> Any:
    if table.is_uniform:
        _leading(step, picks)
    else:
        step.expect(Kind.POSITIONS, picks)
        require(picks.into == (_leading(step, table),))
    return _reduce_segments(step, step.rows((picks.length, *table.shape[1:])), *segments)


@rule("RaggedBincount")
def _count_in_rows(step: Step, splits: Fact, values: Fact, size: Fact, weights: Fact) -> list[Fact]:
    require(weights.shape == (0,))
    return [step.rows((_rows_between(step, splits, values), *step.unknowns.entries(size)))]


@rule("OnesLike")
def _ones(step: Step, ids: Fact) -> list[Fact] | None:
    """They are the lengths of rows with one entry each."""
    return [step.rows(ids.shape, into=ids.shape)] if ids.kind is Kind.POSITIONS and ids.rank == 1 else None


@rule("Bincount DenseBincount")
def _row_lengths(step: Step, ids: Fact, size: Fact, weights: Fact) -> list[Fact] | None:
    if ids.kind is not Kind.POSITIONS:
        return None
    rows = _rows_of(step, ids, ids.length)
    require(step.unknowns.entries(size) == (rows,) and weights.shape == (0,))
    is_exact = step.node.dtypes[0] in INDEX_TYPES and not step.attrs.get("binary_output")
    return [step.rows((rows,), into=(ids.length,) if is_exact else ())]


@rule("Cumsum")
def _row_ends(step: Step, x: Fact, axis: Fact) -> list[Fact] | None:
    are_lengths = x.kind is Kind.ROWS and x.into and axis.axes(1) == [0]
    is_usual = not (step.attrs["exclusive"] or step.attrs["reverse"])
    return [replace(x, kind=Kind.ENDS)] if are_lengths and is_usual else None


@rule("ConcatV2")
def _row_splits(step: Step, *inputs: Fact) -> list[Fact] | None:
    if len(inputs) != 3 or (ends := inputs[1]).kind is not Kind.ENDS:
        return None
    require(inputs[0].constants() == [0] and inputs[2].axes(1) == [0])
    return [_splits(step, ends.length, *ends.into)]


@rule("Pad")
def _padded_row_ends(step: Step, ends: Fact, amounts: Fact) -> list[Fact] | None:
    is_splits = ends.kind is Kind.ENDS and amounts.constants() == [1, 0]
    return [_splits(step, ends.length, *ends.into)] if is_splits else None


@rule("Add AddV2 Greater Max Maximum")
def _number_of_bins(step: Step, x: Fact, y: Fact) -> list[Fact] | None:
    """`bincount` finds it from the data with these ops, which cannot fail, and clips it to a fixed one."""
    sources = {"Max": Kind.POSITIONS, "Greater": Kind.SIZES}
    if (
        x.kind is not sources.get(step.node.op_name, Kind.MAX)
        or not y.is_uniform
        or step.inferred[0].shape != ()
    ):
        return None
    return [Fact(replace(step.inferred[0], partial=(step.unknowns.erratic(is_signed=True),)), Kind.SIZES)]
