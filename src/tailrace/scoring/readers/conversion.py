"""From the values that a file holds to the columns of a block, by the same rules for every format."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.strings import Strings
from tailrace.formats import json_tensors
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.scoring.blocks import (
    Block,
    Column,
    Field,
    Origin,
    Refusal,
    RowShape,
    Values,
    joined,
    strings_of,
    take,
)

Problems: TypeAlias = dict[int, OpError]  # By the row's number in its chunk.
Dims: TypeAlias = tuple[int, ...]

MISSING = -1  # In place of the number of a row's shape.


class Reading(NamedTuple):
    """A column that still has its bad rows, with values that mean nothing."""

    column: Column
    problems: Problems


def mask_or_none(mask: Array) -> Array | None:
    return mask if mask.any() else None


def _blanks(dtype: DType, count: int) -> Values:
    if dtype is dtypes.string:
        return Strings(np.zeros(count + 1, np.int64), np.empty(0, np.uint8))
    return np.zeros(count, dtype.numpy)


def dtype_of(values: Values) -> DType:
    return dtypes.string if isinstance(values, Strings) else dtypes.from_numpy(values.dtype)


def fitted(found: Dims, wanted: RowShape) -> Dims | None:
    """The wanted shape with its lengths filled in, if the value can take it with no doubt about the order."""
    if len(found) == len(wanted) and all(b in (a, None) for a, b in zip(found, wanted, strict=True)):
        return found
    size, known = math.prod(found), math.prod(length for length in wanted if length is not None)
    if wanted.count(None) > 1:
        padded = found + (1,) * (len(wanted) - len(found))
        return fitted(padded, wanted) if padded != found else None
    shape = tuple(size // max(known, 1) if length is None else length for length in wanted)
    before, after = ([length for length in x if length != 1] for x in (found, shape))
    is_clear = before == after or len(before) <= 1 or (len(after) == 1 and None not in wanted)
    return shape if is_clear and math.prod(shape) == size else None


def shaped(field: Field, values: Values, found: Sequence[Dims], kinds: Array) -> Reading:
    """`values` has the rows end to end. Row k has the shape `found[kinds[k]]`, or is MISSING."""
    rows, rank = len(kinds), len(field.shape)
    fits = [fitted(shape, field.shape) for shape in found]
    counts = np.array([*map(math.prod, found), 0], np.int64)[kinds]
    is_whole = np.array([*(fit is not None for fit in fits), False])[kinds]
    problems: Problems = {}
    for row in np.flatnonzero(~is_whole & (kinds != MISSING)).tolist():
        problems[row] = InvalidArgumentError(
            f"the value has the shape {shapes.show(found[kinds[row]])}, "
            f"but {shapes.show(field.shape)} is needed"
        )
    is_missing = mask_or_none(kinds == MISSING)
    if field.varies:
        table = np.array([fit or (0,) * rank for fit in (*fits, None)], np.int64)
        return Reading(Column(values, splits_of(counts), table[kinds], is_missing), problems)
    size = math.prod(field.fixed_shape)
    if not is_whole.all():
        starts = np.where(is_whole, splits_of(counts)[:-1], values.size)
        values = take(joined([values, _blanks(dtype_of(values), size)]), starts[:, None] + np.arange(size))
    return Reading(Column(values.reshape((rows, *field.fixed_shape)), is_missing=is_missing), problems)


def evenly_shaped(field: Field, values: Values, is_missing: Array | None = None) -> Reading:
    """The first axis of `values` counts the rows, the missing ones included."""
    rows, *shape = values.shape
    if not field.varies and fitted(tuple(shape), field.shape) is not None:
        return Reading(Column(values.reshape((rows, *field.fixed_shape)), is_missing=is_missing), {})
    kinds = np.zeros(rows, np.int64)
    if is_missing is not None:
        values, kinds[is_missing] = take(values, np.flatnonzero(~is_missing)), MISSING
    return shaped(field, values.reshape((-1,)), [tuple(shape)], kinds)


def absent(field: Field, rows: int) -> Reading:
    return shaped(field, _blanks(field.dtype or dtypes.string, 0), [], np.full(rows, MISSING))


def listed_keys(values: Iterable[Array], is_missing: Array | None = None) -> Reading:
    """A key that has several values in each row is their list in JSON."""
    texts = [json.dumps(json_tensors.to_python(x), ensure_ascii=False).encode() for x in values]
    return Reading(Column(strings_of(texts), None, None, is_missing, np.ones(len(texts), np.bool_)), {})


def check_plain(field: Field) -> None:
    if (dtype := field.dtype) and (dtype.is_complex or not dtype.is_numpy_compatible):
        raise UnimplementedError(f"{field.name!r} is {dtype.name}, which cannot be read from this format")


def cast(values: Array, dtype: DType) -> tuple[Array, Array | None]:
    """Floats are rounded, but an integer or a truth must be exact. Also gives which are not, if any."""
    if values.dtype == dtype.numpy:
        return values, None
    with np.errstate(all="ignore"):
        result = values.astype(dtype.numpy)
        if dtype.is_floating or dtype.is_complex:
            return result, None
        is_wrong = result != values
        if values.dtype.kind == "f" and not dtype.is_bool:  # A cast may saturate, and compare as equal.
            is_wrong |= values >= np.float64(np.iinfo(dtype.numpy).max + 1)
        return result, mask_or_none(is_wrong)


def converted(field: Field, reading: Reading) -> Reading:
    """To the field's dtype, from the one that the file has."""
    column, problems = reading
    if field.dtype is None or isinstance(column.values, Strings):
        return reading
    values, is_wrong = cast(column.values, field.dtype)
    if is_wrong is not None:
        at = np.flatnonzero(is_wrong)
        if column.splits is None:
            rows = at // math.prod(field.fixed_shape)
        else:
            rows = np.searchsorted(column.splits, at, "right") - 1
        rows, first = np.unique(rows, return_index=True)
        for row, value in zip(rows.tolist(), column.values.ravel()[at[first]].tolist(), strict=True):
            if column.is_missing is None or not column.is_missing[row]:
                problems.setdefault(row, InvalidArgumentError(f"{value} is not a valid {field.dtype.name}"))
    return Reading(column._replace(values=values), problems)


def named(name: str, reading: Reading) -> Reading:
    for error in reading.problems.values():
        error.at(f"column {name!r}")
    return reading


def no_value(name: str, dtype: DType | None) -> OpError:
    example = ", such as --fill nan if the model expects that" if dtype and dtype.is_floating else ""
    fix = f"write one, or give one for all such rows with --fill INPUT=VALUE{example}"
    return InvalidArgumentError("there is no value", fix=fix).at(f"column {name!r}")


def _filled(field: Field, values: Values, is_missing: Array) -> Values:
    """The mask is of the leading axes."""
    fill = (
        strings_of([field.fill])
        if isinstance(field.fill, bytes)
        else np.array([field.fill], dtype_of(values).numpy)
    )
    positions = np.arange(values.size).reshape(values.shape)
    positions[is_missing] = values.size
    return take(joined([values, fill]), positions)


def of_parts(field: Field, values: Values, is_missing: Array, problems: Problems) -> Reading:
    """From a matrix with a column for each part. Only an optional value may lack parts, and then all."""
    if field.parts and field.fill is not None and is_missing.any():
        values, is_missing = _filled(field, values, is_missing), np.zeros_like(is_missing)
    is_absent = np.logical_and.reduce(is_missing, axis=1) if is_missing.any() else None
    if field.parts and is_absent is not None:
        is_refused = is_missing.any(axis=1) & ~(is_absent & field.is_optional)
        for row in np.flatnonzero(is_refused).tolist():
            problems.setdefault(row, no_value(field.parts[is_missing[row].argmax()], field.dtype))
        is_absent = mask_or_none(is_absent)
    column, misfits = named(field.name, evenly_shaped(field, values, is_absent))
    return Reading(column, misfits | problems)


def read_field(field: Field, read: Callable[[Field], Reading]) -> Reading:
    """For a format that reads one column at a time."""
    if not field.parts:
        return named(field.name, read(field))
    parts = [named(x, read(replace(field, name=x, shape=(), parts=()))) for x in field.parts]
    rows, problems = parts[0].column.values.size, dict[int, OpError]()
    is_missing = np.zeros((rows, len(parts)), np.bool_)
    for index, (column, own) in enumerate(parts):
        problems = own | problems
        if column.is_missing is not None:
            is_missing[:, index] = column.is_missing
    order = np.arange(rows)[:, None] + rows * np.arange(len(parts))
    return of_parts(field, take(joined([part.column.values for part in parts]), order), is_missing, problems)


def block_of(
    origin: Origin,
    places: Array,
    fields: Sequence[Field],
    readings: Sequence[Reading],
    broken: Mapping[int, OpError] | None = None,
    unread: Sequence[Refusal] = (),
) -> Block:
    """Without the bad rows. `broken` ones have a fault of their own, and `unread` ones are in no column."""
    problems = dict(broken or {})
    columns = []
    for field, (column, own) in zip(fields, readings, strict=True):
        problems = own | problems
        if column.is_missing is not None and field.fill is not None:
            columns.append(Column(_filled(field, column.values, column.is_missing)))
            continue
        columns.append(column)
        if column.is_missing is not None and field.dtype and not field.is_optional:
            for row in np.flatnonzero(column.is_missing).tolist():
                if row not in problems:
                    problems[row] = no_value(field.name, field.dtype)
    refusals = [*unread, *(Refusal(int(places[row]), error) for row, error in problems.items())]
    if problems:
        kept = np.delete(np.arange(len(places)), list(problems))
        columns, places = [column.take(kept) for column in columns], places[kept]
        columns = [
            x if x.is_missing is None else x._replace(is_missing=mask_or_none(x.is_missing)) for x in columns
        ]
    for place, error in refusals:
        error.at(origin.describe(place))
    return Block(origin, places, columns, sorted(refusals, key=lambda refusal: refusal.place))
