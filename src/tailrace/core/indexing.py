"""`tensor[key]`, as the op StridedSlice or, for a mask, as a gather."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.caches import BoundedCache
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.scope import PLAIN, current
from tailrace.core.tensor import Operand, Tensor, constant

_PLAIN_TERMS = frozenset({int, slice, type(None), type(...)})
_PLAIN_PARTS = frozenset({int, object, type(None), type(...)})
_SLICE = object()  # It comes before the three parts of one, which cannot be hashed itself.
_INT32 = range(-(1 << 31), 1 << 31)
_MOST_ENCODINGS = 1024

_Encoding: TypeAlias = tuple[list[Tensor], dict[str, int]]
_encodings = BoundedCache[tuple[Any, ...], _Encoding](_MOST_ENCODINGS)  # of keys that hold no tensor


def get_item(x: Operand, key: Any) -> Tensor:
    if type(x) is Tensor and current() is PLAIN:
        # Nothing watches, and on these keys NumPy agrees with the op, which words any error.
        terms = key if type(key) is tuple else (key,)
        if type(key) is slice or _PLAIN_TERMS.issuperset(map(type, terms)):
            try:
                view = x._array[key]
                return Tensor(view if type(view) is np.ndarray else x._array[*terms, ...], x.dtype)
            except (IndexError, TypeError, ValueError):
                pass
    if _is_mask(key):
        return boolean_mask(x.as_tensor(), convert_to_tensor(key))
    bounds, masks = slice_arguments(key)
    return raw.StridedSlice(x, *bounds, **masks)


def _is_mask(key: Any) -> bool:
    return isinstance(key, bool) or (isinstance(key, Operand | np.ndarray) and key.dtype == np.bool_)


def slice_arguments(key: Any) -> _Encoding:
    """Begin, end and strides, and the masks, that mean the key."""
    terms = key if isinstance(key, tuple | list) else (key,)
    form: list[Any] = []
    for term in terms:
        form += (_SLICE, term.start, term.stop, term.step) if type(term) is slice else (term,)
    if not _PLAIN_PARTS.issuperset(map(type, form)):
        return _encoded(terms, convert_to_tensor)
    if (known := _encodings.get(hashable := tuple(form))) is None:
        known = _encodings.put(hashable, _encoded(terms, constant))
    literal = current().literal
    return [literal(Tensor(x._array, x.dtype)) for x in known[0]], known[1].copy()


def _encoded(terms: Sequence[Any], convert: Callable[[Any, DType], Tensor]) -> _Encoding:
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    rows: list[tuple[Any, Any, Any]] = []
    for position, term in enumerate(terms):
        bit = 1 << position
        if isinstance(term, slice):
            masks["begin_mask"] |= bit * (term.start is None)
            masks["end_mask"] |= bit * (term.stop is None)
            start, stop = (0 if bound is None else _index(bound) for bound in (term.start, term.stop))
            rows.append((start, stop, 1 if term.step is None else _index(term.step)))
        elif term is None or term is ...:
            masks["new_axis_mask" if term is None else "ellipsis_mask"] |= bit
            rows.append((0, 0, 1))
        else:
            masks["shrink_axis_mask"] |= bit
            rows.append((index := _index(term), index + 1, 1))
    is_wide = any(
        x.dtype is dtypes.int64 if isinstance(x, Tensor) else x not in _INT32 for row in rows for x in row
    )
    dtype = dtypes.int64 if is_wide else dtypes.int32

    def widened(x: Any) -> Any:
        return raw.Cast(x, DstT=dtype) if isinstance(x, Tensor) and x.dtype is not dtype else x

    return [convert([widened(row[k]) for row in rows], dtype) for k in range(3)], masks


def _index(term: Any) -> Tensor | int:
    if isinstance(term, Operand) and term.dtype.is_integer and not term.ndim:
        return term.as_tensor()
    if isinstance(term, int | np.integer) or (
        isinstance(term, np.ndarray) and term.dtype.kind in "iu" and not term.ndim
    ):
        return int(term)
    raise invalid(
        f"an index must be an integer, a slice, None, ... or a scalar integer tensor, but is {term!r}",
        fix="to select by a list of positions, use gather",
        also=TypeError,
    )


def boolean_mask(x: Tensor, mask: Tensor, axis: int = 0) -> Tensor:
    """The mask covers the axes from `axis` on, which become one."""
    if not mask.ndim:
        raise invalid("a mask must have a known rank of 1 or more")
    end = axis + mask.ndim
    try:
        shapes.merge(
            shapes.subshape(x.dims, axis, end), mask.dims, "the shapes of the masked axes and the mask"
        )
    except InvalidArgumentError as error:
        raise error.also(ValueError) from None
    if mask.ndim > 1:
        sizes = raw.Shape(x)
        merged = raw.Prod(sizes[axis:end], [0], keep_dims=True)
        x, mask = (
            raw.Reshape(x, raw.ConcatV2([sizes[:axis], merged, sizes[end:]], 0)),
            raw.Reshape(mask, [-1]),
        )
    return raw.GatherV2(x, raw.Squeeze(raw.Where(mask), squeeze_dims=[1]), axis)
