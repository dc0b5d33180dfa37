"""Elements picked out by index or by condition, and NumPy's indexing with arrays."""

from typing import Any

import numpy as np

from tailrace.api.arrays import selection, shaping
from tailrace.api.experimental.numpy.promotion import asarray, promoted
from tailrace.api.experimental.numpy.shaping import along, broadcast_arrays, moveaxis, ravel, with_rank
from tailrace.api.wrapping import as_index, axis_of, check_choice, length_of, lengths_of, rank_of, refuse
from tailrace.core import dtypes, indexing
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Operand, Tensor


def nonzero(a: Any) -> list[Tensor]:
    x = with_rank(asarray(a, bool), 1)
    return shaping.unstack(raw.Where(x), rank_of(x, "nonzero"), 1)


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise invalid("where takes both x and y, or neither")
    return raw.SelectV2(asarray(condition, bool), *promoted(x, y))


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    """At each place, the choice of the first condition that holds."""
    if len(condlist) != len(choicelist) or not len(condlist):
        cause = f"there are {len(condlist)} conditions for {len(choicelist)} choices"
        raise invalid(cause, "give one or more of each, and as many").at("select")
    result, *choices = promoted(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = where(condition, choice, result)
    return result


def compress(condition: Any, a: Any, axis: Any = None) -> Tensor:
    """The slices for which the condition holds. It may be shorter than the axis."""
    mask = asarray(condition, bool)
    if mask.ndim != 1:
        raise invalid(f"the condition must be a vector, but has shape {mask.shape}").at("compress")
    x, axis = along(with_rank(asarray(a), 1), axis)
    return raw.GatherV2(x, nonzero(mask)[0], axis)


def _positions(indices: Any) -> Tensor:
    x = as_index(indices) if isinstance(indices, list | tuple) and not indices else asarray(indices)
    if not x.dtype.is_integer:
        raise invalid(f"indices must be integers, not {x.dtype}", also=IndexError)
    return converted(x, dtypes.int64)


def _from_front(positions: Tensor, x: Tensor, axis: int) -> Tensor:
    return raw.SelectV2(positions < 0, positions + asarray(length_of(x, axis), dtypes.int64), positions)


def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "clip") -> Tensor:
    """Indices outside the axis, negative ones too, are clipped to it or wrapped around it."""
    refuse(out=out)
    check_choice("mode", mode, ("clip", "wrap"))
    x, axis = along(a, axis)
    positions, length = _positions(indices), asarray(length_of(x, axis), dtypes.int64)
    inside = positions % length if mode == "wrap" else raw.Maximum(raw.Minimum(positions, length - 1), 0)
    return raw.GatherV2(x, inside, axis)


def take_along_axis(arr: Any, indices: Any, axis: Any) -> Tensor:
    x, axis = along(arr, axis)
    positions, rank = _positions(indices), rank_of(x, "take_along_axis")
    if positions.ndim != rank:
        cause = f"the array and the indices differ in rank: their shapes are {x.shape} and {positions.shape}"
        raise invalid(cause).at("take_along_axis")
    grid = [raw.Range(0, n, 1)[:, *[None] * (rank - k - 1)] for k, n in enumerate(lengths_of(x, "take"))]
    grid[axis_of(axis, rank, "take_along_axis")] = positions
    return _gathered(x, dict(enumerate(map(_positions, grid))))


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    corner = x[..., max(-offset, 0) :, max(offset, 0) :]
    return raw.MatrixDiagPartV3(corner, 0, raw.ZerosLike(asarray(0, x.dtype)))


def diagflat(v: Any, k: int = 0) -> Tensor:
    x = ravel(v)
    return raw.MatrixDiagV3(x, k, -1, -1, asarray(0, x.dtype))


def diag(v: Any, k: int = 0) -> Tensor:
    """The matrix with a vector as its diagonal, or the diagonal of a matrix."""
    x = asarray(v)
    if rank_of(x, "diag") not in (1, 2):
        raise invalid(f"the array must be a vector or a matrix, but has shape {x.shape}").at("diag")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def _gathered(x: Tensor, indices: dict[int, Tensor]) -> Tensor:
    """The broadcast axes of the indices, which are given by axis, and then the axes that have none."""
    columns = broadcast_arrays(*(_from_front(positions, x, axis) for axis, positions in indices.items()))
    return selection.gather_nd(moveaxis(x, list(indices), range(len(indices))), raw.Pack(columns, axis=-1))


def _is_array(term: Any) -> bool:
    if isinstance(term, Operand | np.ndarray):
        return bool(term.ndim) or term.dtype == np.bool_
    return isinstance(term, list | tuple | range | bool | np.bool_)


def _is_basic(term: Any) -> bool:
    return term is None or term is ... or isinstance(term, slice)


def get_item(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, where the key may also hold lists, arrays and masks.

    As in TensorFlow, a single integer counts as a slice does, and not as an array, in the order of the axes.
    """
    is_several = type(key) is tuple or (type(key) is list and any(map(_is_basic, key)))
    given = key if is_several else (key,)
    if any(isinstance(term, float) for term in given):
        raise invalid(f"an index must not be a float, but is {key}", also=IndexError)
    if not any(map(_is_array, given)):
        return indexing.get_item(x, key)
    terms = [_as_array(term) if _is_array(term) else term for term in given]
    spans = list(map(_span, terms))
    if (spare := rank_of(x, "indexing") - sum(spans)) < 0 or sum(term is ... for term in terms) > 1:
        raise invalid(f"there are too many indices for shape {x.shape}", also=IndexError)

    # The other terms are applied first, and leave whole the axes that the arrays index.
    slices: list[Any] = []
    indices: dict[int, Tensor] = {}
    source_axis = axis = 0
    for term, span in zip(terms, spans, strict=True):
        if not _is_array(term):
            slices.append(term)
            axis += spare if term is ... else _is_basic(term)
        else:
            if term.dtype.is_bool:
                _check_mask(term, x, source_axis)
            indices.update(enumerate(nonzero(term) if term.dtype.is_bool else [term], axis))
            slices += [slice(None)] * span or [None]
            axis += span or 1
        source_axis += spare if term is ... else span
    if not all(map(_is_array, terms)) or 0 in spans:
        x = indexing.get_item(x, tuple(slices))

    first, *_ = indices
    if len(indices) == 1:
        return raw.GatherV2(x, _from_front(indices[first], x, first), first)
    result = _gathered(x, indices)
    places = [k for k, term in enumerate(terms) if _is_array(term)]
    if any(map(_is_basic, terms[places[0] : places[-1]])):
        return result  # The axes of arrays that stand apart come first.
    count = max(rank_of(positions, "indexing") for positions in indices.values())
    return moveaxis(result, range(count), range(first, first + count))


def _as_array(term: Any) -> Tensor:
    x = asarray(term)
    return x if x.dtype.is_bool else _positions(term if x.dims == (0,) else x)


def _span(term: Any) -> int:
    """How many of the array's axes it indexes."""
    if isinstance(term, Tensor) and term.dtype.is_bool:
        return rank_of(term, "indexing with a mask")
    return int(term is not None and term is not ...)


def _check_mask(mask: Tensor, x: Tensor, axis: int) -> None:
    if not x.shape[axis : axis + len(mask.shape)].is_compatible_with(mask.shape):
        cause = f"a mask of shape {mask.shape} does not fit shape {x.shape} at axis {axis}"
        raise invalid(cause).also(IndexError)
