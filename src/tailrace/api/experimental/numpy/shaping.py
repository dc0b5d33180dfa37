"""An array's shape, and its elements in another arrangement."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tailrace.api.arrays import shaping
from tailrace.api.experimental.numpy.promotion import asarray, promoted
from tailrace.api.wrapping import as_index, as_shape, axis_of, check_choice, rank_of, refuse, static_value
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor


def shape(a: Any) -> shapes.TensorShape:
    return asarray(a).shape


def ndim(a: Any) -> Any:
    """An int where the rank is known, else a tensor."""
    x = asarray(a)
    return raw.Rank(x) if x.ndim is None else x.ndim


def size(x: Any, axis: Any = None) -> Any:
    """An integer where the shape is known, else a tensor."""
    refuse(axis=axis)
    x = asarray(x)
    return raw.Size(x) if (count := shapes.size(x.dims)) is None else np.int64(count)


def isscalar(num: Any) -> Any:
    return ndim(num) == 0


def reshape(a: Any, newshape: Any, order: str = "C") -> Tensor:
    check_choice("order", order, ("C", "F"))
    if order == "F":
        return transpose(raw.Reshape(transpose(a), as_shape(newshape)[::-1]))
    return raw.Reshape(asarray(a), as_shape(newshape))


def ravel(a: Any) -> Tensor:
    return reshape(a, -1)


def flatten(a: Any, order: str = "C") -> Tensor:
    check_choice("order", order, ("C", "F", "A", "K"))
    return ravel(transpose(a) if order == "F" else a)


def along(a: Any, axis: Any) -> tuple[Tensor, Any]:
    """The array and the axis to work on. Without an axis, the array is flattened."""
    return (ravel(a), 0) if axis is None else (asarray(a), axis)


def expand_dims(a: Any, axis: Any) -> Tensor:
    return shaping.expand_dims(asarray(a), axis)


def squeeze(a: Any, axis: Any = None) -> Tensor:
    return shaping.squeeze(asarray(a), axis)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """With axes of length 1 in front, if it has fewer."""
    if x.ndim is None:
        return raw.Reshape(x, raw.PadV2(raw.Shape(x), [[raw.Maximum(rank - raw.Rank(x), 0), 0]], 1))
    return x if x.ndim >= rank else x[(None,) * (rank - x.ndim)]


def _with_depth(x: Tensor) -> Tensor:
    return x if rank_of(x, "atleast_3d") >= 3 else raw.ExpandDims(with_rank(x, 2), -1)


def _at_least(widen: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
    def at_least(*arys: Any) -> Any:
        """One array, or a list of several, with at least so many axes."""
        arrays = [widen(asarray(x)) for x in arys]
        return arrays[0] if len(arrays) == 1 else arrays

    return at_least


atleast_1d = _at_least(lambda x: with_rank(x, 1))
atleast_2d = _at_least(lambda x: with_rank(x, 2))
atleast_3d = _at_least(_with_depth)


def broadcast_to(array: Any, shape: Any) -> Tensor:
    return raw.BroadcastTo(asarray(array), as_shape(shape))


def broadcast_arrays(*args: Any, subok: bool = False) -> list[Tensor]:
    refuse(subok=subok)
    arrays = list(map(asarray, args))
    if len(arrays) < 2:
        return arrays
    sizes = reduce(raw.BroadcastArgs, map(raw.Shape, arrays))
    return [raw.BroadcastTo(x, sizes) for x in arrays]


def transpose(a: Any, axes: Any = None) -> Tensor:
    return shaping.transpose(asarray(a), axes)


def axes_of(axes: Any, x: Tensor, place: str) -> list[int]:
    """One constant axis or several, counted from the front."""
    several = axes if isinstance(axes, list | tuple | range) else np.ravel(static_value(axes)).tolist()
    found = [axis_of(axis, rank_of(x, place), place) for axis in several]
    if len(set(found)) < len(found):
        raise invalid(f"an axis is repeated in {axes}").at(place)
    return found


def swapaxes(a: Any, axis1: Any, axis2: Any) -> Tensor:
    x = asarray(a)
    order = list(range(rank_of(x, "swapaxes")))
    i, j = (axis_of(axis, len(order), "swapaxes") for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(x, order)


def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    x = asarray(a)
    sources, destinations = (axes_of(axes, x, "moveaxis") for axes in (source, destination))
    if len(sources) != len(destinations):
        raise invalid(f"the axes {source} and {destination} do not pair up").at("moveaxis")
    order = [axis for axis in range(rank_of(x, "moveaxis")) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return x if order == sorted(order) else transpose(x, order)


def flip(m: Any, axis: Any = None) -> Tensor:
    x = asarray(m)
    return raw.ReverseV2(x, raw.Range(0, raw.Rank(x), 1) if axis is None else as_shape(axis))


def flipud(m: Any) -> Tensor:
    return flip(m, 0)


def fliplr(m: Any) -> Tensor:
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    x = asarray(m)
    first, second = axes_of(axes, x, "rot90")
    if k % 2 == 0:
        return flip(x, (first, second)) if k % 4 else x
    return swapaxes(flip(x, second if k % 4 == 1 else first), first, second)


def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    x = asarray(a)
    if axis is None:
        return raw.Reshape(raw.Roll(ravel(x), as_index(shift), 0), raw.Shape(x))
    return raw.Roll(x, as_index(shift), as_index(axis))


def tile(a: Any, reps: Any) -> Tensor:
    counts = converted(as_shape(reps), dtypes.int32)
    x = with_rank(asarray(a), len(counts))
    return raw.Tile(x, raw.PadV2(counts, [[ndim(x) - len(counts), 0]], 1))


def repeat(a: Any, repeats: Any, axis: Any = None) -> Tensor:
    return shaping.repeat(asarray(a), repeats, axis)


def pad(array: Any, pad_width: Any, mode: str, constant_values: Any = 0) -> Tensor:
    """The modes are "constant", "reflect" and "symmetric"."""
    x = asarray(array)
    widths = broadcast_to(asarray(pad_width, dtypes.int32), [ndim(x), 2])
    return shaping.pad(x, widths, mode, asarray(constant_values, x.dtype))


def _parts(arrays: Any, place: str) -> list[Tensor]:
    if not (parts := promoted(*arrays)):
        raise invalid("there must be at least one array").at(place)
    return parts


def concatenate(arys: Any, axis: Any = 0) -> Tensor:
    parts = _parts(arys if isinstance(arys, list | tuple) else [arys], "concatenate")
    return shaping.concat(list(map(ravel, parts)), 0) if axis is None else shaping.concat(parts, axis)


def append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate([asarray(arr), asarray(values)], axis)


def stack(arrays: Any, axis: int = 0) -> Tensor:
    if isinstance(arrays, Tensor):
        return swapaxes(arrays, 0, axis) if axis else arrays  # NumPy would move the axis.
    return shaping.stack(_parts(arrays, "stack"), axis)


def hstack(tup: Any) -> Tensor:
    parts = [with_rank(asarray(x), 1) for x in tup]
    return concatenate(parts, 0 if not parts or rank_of(parts[0], "hstack") == 1 else 1)


def vstack(tup: Any) -> Tensor:
    return concatenate([with_rank(asarray(x), 2) for x in tup], 0)


def dstack(tup: Any) -> Tensor:
    return concatenate([_with_depth(asarray(x)) for x in tup], 2)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Into a number of equal parts, or at these positions."""
    x = asarray(ary)
    if as_index(indices_or_sections).ndim == 0:
        return shaping.split(x, indices_or_sections, axis)
    before = (slice(None),) * axis_of(axis, rank_of(x, "split"), "split")
    return [x[*before, start:stop] for start, stop in pairwise([None, *indices_or_sections, None])]


def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 0 if ndim(ary) == 1 else 1)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 2)


name_functions(__name__)
