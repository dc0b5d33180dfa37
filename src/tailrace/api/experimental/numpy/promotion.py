"""NumPy's rules for the dtype of a value and of a result.

A Python number, also in a list, is weak: it takes the type of a typed value of its kind or a higher one.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Operand, Tensor, stands_for_tensor

_WEAK = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}
_SEQUENCES = (list, tuple, range, TensorShape)
_DEEPEST_LIST = 64


@dataclass
class Settings:
    prefer_float32: bool = False
    operators_promote: bool = False


settings = Settings()


def as_dtype(dtype: Any) -> DType:
    """As NumPy reads it, so that `float` is float64 and "i4" is int32."""
    if isinstance(dtype, DType):
        return dtype
    return dtypes.bfloat16 if dtype == "bfloat16" else dtypes.from_numpy(np.dtype(dtype))


def _leaves(values: Iterable[Any], depth: int = _DEEPEST_LIST) -> Iterator[Any]:
    if not depth:
        raise invalid(f"lists are nested more than {_DEEPEST_LIST} deep")
    for value in values:
        if not isinstance(value, _SEQUENCES):
            yield value
        elif (kinds := set(map(type, value))) <= _WEAK.keys():
            yield from (kind() for kind in kinds)  # One of each will do for a long list.
        else:
            yield from _leaves(value, depth - 1)


def _type_of(value: Any) -> Any:
    """A DType, or the class of a weak number."""
    if isinstance(value, Operand):
        return value.dtype
    if settings.prefer_float32 and isinstance(value, float | complex):
        return dtypes.float32 if isinstance(value, float) else dtypes.complex64
    if type(value) in _WEAK:
        return type(value)
    if stands_for_tensor(value):
        return convert_to_tensor(value).dtype
    if value is None or isinstance(value, DType | type | np.dtype):
        return as_dtype(value)
    return dtypes.from_numpy(np.asarray(value).dtype)


def _wider(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if dtypes.string in (a, b):
        raise invalid(f"{a} and {b} have no common type", also=TypeError)
    if dtypes.bfloat16 in (a, b):  # NumPy does not know it. It holds any byte, and float32 holds it.
        other = a if b is dtypes.bfloat16 else b
        return dtypes.bfloat16 if other.size == 1 else _wider(dtypes.float32, other)
    return dtypes.from_numpy(np.promote_types(a.numpy, b.numpy))


def _kind(dtype: DType) -> int:
    return dtype.is_integer + 2 * dtype.is_floating + 3 * dtype.is_complex


@lru_cache(1024)
def _join(types: frozenset[Any]) -> DType:
    weak = max((_WEAK[x] for x in types if not isinstance(x, DType)), key=_kind, default=None)
    # Promotion is not associative: floats come first, so that two small integers do not widen them.
    strong = sorted(
        (x for x in types if isinstance(x, DType)), key=lambda x: (_kind(x), x.size), reverse=True
    )
    if not strong:
        return weak or dtypes.float64
    dtype = reduce(_wider, strong)
    if weak is None or _kind(weak) <= _kind(dtype):
        return dtype
    return _wider(dtype, dtypes.complex64 if dtype.is_floating else weak)


def common_dtype(*values: Any) -> DType:
    return _join(frozenset(map(_type_of, _leaves(values))))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that an op on these would have."""
    return common_dtype(*(as_dtype(x) if isinstance(x, str) else x for x in arrays_and_dtypes))


def promote_types(type1: Any, type2: Any) -> np.dtype[Any]:
    return _wider(as_dtype(type1), as_dtype(type2)).numpy


def finfo(dtype: Any) -> Any:
    return np.finfo(as_dtype(dtype).numpy)


def asarray(a: Any, dtype: Any = None) -> Tensor:
    """A tensor, cast if need be. Python floats become float64 and ints int64."""
    if isinstance(a, Operand):
        return a.as_tensor() if dtype is None else converted(a.as_tensor(), as_dtype(dtype))
    if a is None:
        raise invalid("None cannot be converted to an array").also(TypeError)
    if stands_for_tensor(a):
        return asarray(convert_to_tensor(a), dtype)
    wanted = common_dtype(a) if dtype is None else as_dtype(dtype)
    if isinstance(a, list | tuple) and any(map(stands_for_tensor, _leaves(a))):
        return raw.Pack([asarray(item, wanted) for item in a])
    if wanted is dtypes.string:
        return convert_to_tensor(a, wanted)
    values = np.asarray(a)
    if dtype is None and values.dtype == np.uint64:  # Also Python's integers, if int64 cannot hold them.
        wanted = dtypes.uint64
    if values.dtype.kind in "cV":  # Complex numbers, and the floats that NumPy lacks.
        return converted(convert_to_tensor(values), wanted)
    return convert_to_tensor(values, wanted)


def promoted(*values: Any) -> list[Tensor]:
    """As tensors of one dtype."""
    if len(values) == 2 and type(x := values[0]) is Tensor is type(y := values[1]) and x.dtype is y.dtype:
        return [x, y]
    dtype = common_dtype(*values)
    return [asarray(value, dtype) for value in values]


def is_inexact(dtype: DType) -> bool:
    """As NumPy sees it, to which bfloat16 is foreign."""
    return dtype.is_complex or (dtype.is_floating and dtype is not dtypes.bfloat16)


def as_inexact(a: Any) -> Tensor:
    x = asarray(a)
    return x if is_inexact(x.dtype) else converted(x, dtypes.float64)
