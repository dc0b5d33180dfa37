"""A column of parsed JSON values, one for each row, by the rules of the server's REST requests.

Tables that were saved as JSON are less strict than those requests: 3.0 may stand for an integer, true for 1,
1 for true, and "12" for 12, as databases export large integers. null is a missing value.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.strings import Strings
from tailrace.formats import json_tensors
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.scoring.blocks import Field, Values
from tailrace.scoring.readers import conversion
from tailrace.scoring.readers.conversion import MISSING, Dims, Problems, Reading
from tailrace.scoring.readers.source import ColumnType

_EXACT_INTEGERS = 1 << 53
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,308})(\.[0-9]+)?([eE][-+]?[0-9]+)?|NaN|-?Infinity")


def _loosened(value: Any, dtype: DType, depth: int = 0) -> Any:
    kind = type(value)
    if kind is list and depth < json_tensors.MOST_DIMENSIONS:
        return [_loosened(item, dtype, depth + 1) for item in value]
    if kind is str and _NUMBER.fullmatch(value):
        kind = type(value := json.loads(value))
    if kind is bool or (kind is float and value.is_integer() and abs(value) < _EXACT_INTEGERS):
        value = value if kind is float and dtype.is_floating else int(value)
    return bool(value) if dtype.is_bool and type(value) is int and value in (0, 1) else value


def _to_array(value: Any, dtype: DType) -> Array:
    try:
        return json_tensors.to_array(value, dtype)
    except InvalidArgumentError:
        if dtype is dtypes.string:
            raise
        return json_tensors.to_array(_loosened(value, dtype), dtype)


def _as_values(array: Array) -> Values:
    return Strings.of(array) if array.dtype.hasobject else array


def _alike(
    values: Sequence[Any], rows: list[int], dtype: DType, problems: Problems
) -> Iterator[tuple[list[int], Array]]:
    """These rows in groups that each make one array."""
    try:
        yield rows, _to_array([values[row] for row in rows], dtype)
    except InvalidArgumentError:
        for row in rows:
            try:
                yield [row], _to_array(values[row], dtype)[np.newaxis]
            except OpError as error:
                problems[row] = error.with_traceback(None)


def read(field: Field, values: list[Any]) -> Reading:
    dtype = field.dtype or dtypes.string
    try:
        return conversion.evenly_shaped(field, _as_values(json_tensors.to_array(values, dtype)))
    except InvalidArgumentError:
        by_length = defaultdict[int, list[int]](list)
    for row, value in enumerate(values):
        if value is not None:
            by_length[len(value) if type(value) is list else -1].append(row)
    problems: Problems = {}
    groups = [group for rows in by_length.values() for group in _alike(values, rows, dtype, problems)]
    found: dict[Dims, int] = {}
    kinds, counts = np.full(len(values), MISSING), np.zeros(len(values), np.int64)
    for rows, array in groups:
        kinds[rows], counts[rows] = found.setdefault(array.shape[1:], len(found)), array.size // len(rows)
    splits = splits_of(counts)
    flat = np.empty(splits[-1], dtype.numpy)
    for rows, array in groups:
        flat[(splits[rows][:, None] + np.arange(counts[rows[0]])).ravel()] = array.ravel()
    column, misfits = conversion.shaped(field, _as_values(flat), list(found), kinds)
    return Reading(column, misfits | problems)


def apparent_type(values: Iterable[Any]) -> ColumnType:
    """That of the first value that has one, with float32 for any number."""
    for value in values:
        rank = 0
        while type(value) is list:
            value, rank = value[0] if value else None, rank + 1
        if type(value) is str or json_tensors.is_base64(value):
            return ColumnType(dtypes.string, (None,) * rank)
        if isinstance(value, int | float):
            return ColumnType(dtypes.float32, (None,) * rank)
    return ColumnType()
