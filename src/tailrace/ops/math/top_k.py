"""The k largest elements of each row, and whether a target is among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, REAL, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.array.gather_gradients import dense_gather_gradient
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, shape_of
from tailrace.ops.common.operands import INDEX_32

_INDICES = (INDEX | dtypes.int16).default(dtypes.int32)
_LONG_ROW = 256
_INT32_MAX = 2**31 - 1


def _k(given: Sequence[Any], attribute: int) -> Any:
    """It is an attribute in the first version of each op, and an input in the second."""
    return operands.scalar(given[0], "k") if given else attribute


def _top_shape(shape: Shape, k: Dim, index_type: DType) -> Shape:
    operands.check_not_negative([k], "k")
    if not shapes.with_rank_at_least(shape, 1) or shape is None:
        return None
    length = shape[-1]
    if length is not None and k is not None and k > length:
        raise InvalidArgumentError(f"k is {k}, but the last axis of shape {show(shape)} is shorter")
    if length is not None and length > 2 ** (8 * index_type.size - 1):
        raise InvalidArgumentError(
            f"{index_type} cannot index the last axis of shape {show(shape)}", fix="use a wider index_type"
        )
    return (*shape[:-1], k)


def _smallest_first(keys: Array, k: int) -> Array:
    """The positions of the k smallest keys of each row, in order, with ties to the earlier."""
    if 0 < 8 * k <= keys.shape[-1] and keys.size > 1024:  # Selecting first pays for few out of many.
        chosen = keys <= np.partition(keys, k - 1)[..., k - 1, None]
        # A tie or NaN at the cut spoils the count, and is left to the full sort.
        if (np.count_nonzero(chosen, axis=-1) == k).all():
            positions = (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], k)
            order = np.take_along_axis(keys, positions, -1).argsort(kind="stable")
            return np.take_along_axis(positions, order, -1)
    if keys.dtype == np.float32 and _LONG_ROW <= keys.shape[-1] < 2**31:
        # With its position in the lower half no key ties, so NumPy's vectorised sort will do.
        bits = (keys + np.float32(0)).view(np.int32)
        bits ^= bits >> 31 & _INT32_MAX
        bits[np.isnan(keys)] = _INT32_MAX
        packed = bits.astype(np.int64) << 32 | np.arange(keys.shape[-1])
        packed.sort()
        return packed[..., :k] & _INT32_MAX
    return keys.argsort(kind="stable")[..., :k]


def _keys(x: Array) -> Array:
    """Negation would overflow for the lowest integer."""
    return ~x if x.dtype.kind in "iu" else np.negative(x, dtype=np.float32 if x.itemsize < 4 else None)


def _above_a_threshold(x: Array, k: int) -> Array | None:
    """For long rows: rank only what reaches the k-th largest of some groups' maxima, if that is little."""
    length, groups = x.shape[-1], max(4 * k, _LONG_ROW)
    if length < 8 * groups or not k or not x.size:
        return None
    rows = x.reshape(-1, length)
    maxima = rows[:, : length - length % groups].reshape(len(rows), -1, groups).max(1)
    chosen = rows >= np.partition(maxima, -k)[:, -k, None]
    if np.count_nonzero(chosen) > 4 * k * len(rows):  # There are many ties.
        return None
    owners, positions = np.divmod(np.flatnonzero(chosen), length)
    starts = owners.searchsorted(np.arange(len(rows) + 1))
    if np.diff(starts).min() < k:  # NaN has spoilt a threshold.
        return None
    order = np.lexsort((_keys(rows[owners, positions]), owners))
    return positions[order[starts[:-1, None] + np.arange(k)]].reshape(*x.shape[:-1], k)


@also_op("TopK", "input: T -> values: T, indices: int32", k=Attr("int", minimum=0), sorted=True, T=REAL)
@op(
    "input: T, k: Tk -> values: T, indices: index_type",
    sorted=True,
    T=REAL,
    Tk=_INDICES,
    index_type=_INDICES,
)
class TopKV2:
    """The k largest along the last axis. They come sorted even where any order is allowed."""

    @staticmethod
    def shape(x: Static, *given: Static, k: int = 0, index_type: DType = dtypes.int32) -> tuple[Shape, Shape]:
        shape = _top_shape(x.shape, _k(given, k), index_type)
        return shape, shape

    @staticmethod
    def compute(x: Array, *given: Array, k: int = 0, index_type: DType = dtypes.int32) -> tuple[Array, Array]:
        count = _k(given, k)
        _top_shape(x.shape, count, index_type)
        if (indices := _above_a_threshold(x, count)) is None:
            indices = _smallest_first(_keys(x), count)
        return np.take_along_axis(x, indices, -1), indices.astype(index_type.numpy)

    @staticmethod
    def grad(dy: tuple[Tensor, None], x: Tensor, *_: Tensor, result: tuple[Tensor, Tensor]) -> Grads:
        return dense_gather_gradient(dy[0], shape_of(x), result[1], -1, -1)


@also_op("InTopK", "predictions: float32, targets: T -> precision: bool", k=int, T=INDEX_32)
@op("predictions: float32, targets: T, k: T -> precision: bool", T=INDEX_32)
class InTopKV2:
    """Ties count as in. A target that is no class, or a row that is not all finite, is out."""

    @staticmethod
    def shape(predictions: Array | Static, targets: Array | Static, *given: Array | Static) -> Shape:
        for k in given:
            operands.check_scalar(k, "k")
        rows, _ = shapes.with_rank(predictions.shape, 2, "predictions")
        return shapes.merge((rows,), targets.shape, "the shape of one target for each row and of targets")

    @staticmethod
    def compute(predictions: Array, targets: Array, *given: Array, k: int = 0) -> Array:
        k = _k(given, k)
        InTopKV2.shape(predictions, targets)
        valid = (targets >= 0) & (targets < predictions.shape[1])
        if not predictions.size:
            return valid
        chosen = predictions[np.arange(len(targets)), targets * valid]
        finite = np.isfinite(predictions)
        if not finite.all():
            valid &= finite.all(1)
        return valid & (np.einsum("ij->i", predictions > chosen[:, None], dtype=np.int32) < k)
