"""Pools that shrink by any ratio, with windows of two sizes (Graham, "Fractional max-pooling", 2014).

A *sequence* holds where each window along an axis starts, and then the axis's length.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.opdef import Attrs, Effect
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import FULL_FLOATS
from tailrace.ops.common.gradients import Grads, shape_of
from tailrace.ops.common.numpy_extras import divide_toward_zero, splits_of
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.random import distributions
from tailrace.ops.random.philox import WORDS_PER_BLOCK, Bits, Philox, fresh
from tailrace.ops.random.streams import SEEDS

_TYPES = FULL_FLOATS | INDEX
_SEQUENCES = "row_pooling_sequence: int64, col_pooling_sequence: int64"


def _shapes(x: Array | Static, *, pooling_ratio: tuple[float, ...]) -> tuple[Any, Shape, Shape]:
    if len(pooling_ratio) != 4 or not all(ratio >= 1 for ratio in pooling_ratio):
        raise InvalidArgumentError(f"pooling_ratio must be 4 numbers of at least 1, but is {pooling_ratio}")
    if pooling_ratio[0] != 1 or pooling_ratio[3] != 1:
        raise UnimplementedError("the batch and the channels cannot be pooled", fix="give them a ratio of 1")
    pairs = zip(shapes.with_rank(x.shape, 4, "value"), pooling_ratio, strict=True)
    pooled = tuple(length and int(np.float32(length) / np.float32(ratio)) for length, ratio in pairs)
    if 0 in pooled:
        raise InvalidArgumentError(
            f"the ratios {pooling_ratio} leave nothing of shape {shapes.show(x.shape)}"
        )
    return pooled, (operands.add(pooled[1], 1),), (operands.add(pooled[2], 1),)


def _sequence(bits: Bits, length: int, count: int, pseudo_random: bool) -> Array:
    (small, extra), ratio = divmod(length, count), length / count
    if not pseudo_random:
        return splits_of(distributions.shuffle(bits, small + (np.arange(count) < extra)))
    # Any greater phase would give the first or last window a third size.
    most = min((small + 2) / ratio - 1, (length + 1 - small) / ratio - (count - 1))
    phase = distributions.uniform(bits, 1, dtypes.float64) * most
    return np.array([0, *(np.ceil(ratio * (np.arange(1, count) + phase)) - 1), length], np.int64)


def _windows(shape: tuple[int, ...], rows: Array, columns: Array, overlapping: bool) -> tuple[Array, Array]:
    """Each window's pixels as flat positions, and which are its own: a small one repeats its last ones."""
    places, owned = [], []
    shapes.with_rank(shape, 4)
    for sequence, length in zip((rows, columns), shape[1:3], strict=True):
        if (
            sequence.ndim != 1
            or len(sequence) < 2
            or sequence[0] < 0
            or sequence[-1] > length
            or (np.diff(sequence) < 1).any()
        ):
            raise InvalidArgumentError(f"a pooling sequence must rise from 0 to {length}, but is {sequence}")
        starts, lasts = sequence[:-1, None], np.minimum(sequence[1:, None] + overlapping, length) - 1
        reached = starts + np.arange((lasts - starts).max() + 1)
        places.append(np.minimum(reached, lasts))
        owned.append(reached <= lasts)
    down, across, grid = np.s_[:, None, :, None], np.s_[:, None, :], (len(rows) - 1, len(columns) - 1, -1)
    return (places[0][down] * shape[2] + places[1][across]).reshape(grid), (
        owned[0][down] & owned[1][across]
    ).reshape(grid)


def _pixels(x: Array) -> Array:
    return x.reshape(len(x), x.shape[1] * x.shape[2], x.shape[3])


def _divided(totals: Array, counts: Array) -> Array:
    counts = counts.astype(totals.dtype)
    return totals / counts if totals.dtype.kind == "f" else divide_toward_zero(totals, counts)


def _mean(windows: Array, owned: Array) -> Array:
    return _divided(windows.sum(3, windows.dtype, where=owned[..., None]), owned.sum(2, keepdims=True))


def _declare(name: str, reduce: Callable[[Array, Array], Array], grad: Callable[..., Grads]) -> None:
    def compute(x: Array, *, attrs: Attrs) -> tuple[Array, Array, Array]:
        """With seeds, every call has the same windows."""
        _, height, width, _ = _shapes(x, pooling_ratio=attrs["pooling_ratio"])[0]
        if (is_seeded := attrs["seed"] or attrs["seed2"]) and not attrs["deterministic"]:
            raise InvalidArgumentError("seeds need deterministic=True")
        if attrs["deterministic"] and not is_seeded:
            raise UnimplementedError("deterministic=True needs a seed")
        stream, is_regular = Philox.of(attrs["seed"], 0, attrs["seed2"]), attrs["pseudo_random"]
        later = stream.skip(1 if is_regular else -(-height // WORDS_PER_BLOCK))
        rows = _sequence(stream if is_seeded else fresh(), x.shape[1], height, is_regular)
        columns = _sequence(later if is_seeded else fresh(), x.shape[2], width, is_regular)
        places, owned = _windows(x.shape, rows, columns, attrs["overlapping"])
        return reduce(_pixels(x)[:, places], owned), rows, columns

    flags = dict.fromkeys(("pseudo_random", "overlapping", "deterministic"), False)
    attrs = {"pooling_ratio": Attr("list(float)", minimum=4), **flags, **SEEDS, "T": _TYPES}
    declare(
        name,
        f"value: T -> output: T, {_SEQUENCES}",
        attrs,
        compute=compute,
        shape=_shapes,
        grad=grad,
        effect=Effect.READS,
    )


def _max_grad(dy: tuple[Tensor, ...], x: Tensor, *, result: tuple[Tensor, ...], overlapping: bool) -> Grads:
    return raw.FractionalMaxPoolGrad(x, result[0], dy[0], *result[1:], overlapping=overlapping)


def _mean_grad(dy: tuple[Tensor, ...], x: Tensor, *, result: tuple[Tensor, ...], overlapping: bool) -> Grads:
    return raw.FractionalAvgPoolGrad(shape_of(x, dtypes.int64), dy[0], *result[1:], overlapping=overlapping)


_declare("FractionalMaxPool", lambda windows, _: windows.max(3), _max_grad)
_declare("FractionalAvgPool", _mean, _mean_grad)


def _check_backprop(dy: Array, shape: tuple[int, ...], places: Array) -> None:
    shapes.merge(dy.shape, (shape[0], *places.shape[:2], shape[3]), "the shapes of out_backprop and the pool")


@op(f"orig_input: T, orig_output: T, out_backprop: T, {_SEQUENCES} -> output: T", overlapping=False, T=_TYPES)
class FractionalMaxPoolGrad:
    """The first of equal maxima takes it all."""

    shape = same_shape

    @staticmethod
    def compute(x: Array, y: Array, dy: Array, rows: Array, columns: Array, *, overlapping: bool) -> Array:
        places, _ = _windows(x.shape, rows, columns, overlapping)
        _check_backprop(dy, x.shape, places)
        if not np.array_equal((windows := _pixels(x)[:, places]).max(3), y, equal_nan=True):
            raise InvalidArgumentError("orig_output is not what these windows of orig_input give")
        dx, (image, row, column, channel) = np.zeros(x.shape, x.dtype), np.ix_(*map(np.arange, dy.shape))
        np.add.at(_pixels(dx), (image, places[row, column, windows.argmax(3)], channel), dy)
        return dx


@op(
    f"orig_input_tensor_shape: int64, out_backprop: T, {_SEQUENCES} -> output: T", overlapping=False, T=_TYPES
)
class FractionalAvgPoolGrad:
    @staticmethod
    def shape(sizes: Any, *_: Static) -> Any:
        return shapes.with_rank(operands.counts(sizes, "orig_input_tensor_shape"), 4)

    @staticmethod
    def compute(sizes: Array, dy: Array, rows: Array, columns: Array, *, overlapping: bool) -> Array:
        places, owned = _windows(shape := FractionalAvgPoolGrad.shape(sizes), rows, columns, overlapping)
        _check_backprop(dy, shape, places)
        dx, shares, (row, column, _) = np.zeros(shape), dy / owned.sum(2, keepdims=True), owned.nonzero()
        np.add.at(_pixels(dx).swapaxes(0, 1), places[owned], shares[:, row, column].swapaxes(0, 1))
        return dx.astype(dy.dtype)
