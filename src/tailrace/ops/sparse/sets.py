"""Ops that read the last axis of a tensor as a set or a sequence, one for each position in the others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import NUMBERS, SIGNED
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, listing
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.static import Static
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.common.grouping import alike, check_sorted, row_keys, runs, stable_order
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.math.distinct import first_seen
from tailrace.ops.ragged import row_partitions
from tailrace.ops.sparse.layout import (
    Part,
    Shapes,
    check_canonical,
    check_inside,
    dense_shape,
    flat_positions,
    measure,
    part_shapes,
)

_MEMBERS = SIGNED | dtypes.uint8 | dtypes.uint16 | dtypes.string
_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "a-b": lambda in_a, in_b: ~in_b,
    "b-a": lambda in_a, in_b: ~in_a,
    "intersection": np.logical_and,
    "union": np.logical_or,
}


def _batch_shape(*parts: Part) -> Any:
    """The shape but for the last axis, of one dense part or the three of a sparse tensor."""
    if len(parts) > 1:
        measure(*parts)
    shape = dense_shape(parts[2]) if len(parts) > 1 else parts[0].shape
    return shapes.subshape(shapes.with_rank_at_least(shape, 2, "a tensor of sets"), None, -1)


def _members(parts: tuple[Array, ...], validate: bool) -> tuple[Array, Array]:
    """For each element, the coordinates of its set, and its value."""
    if len(parts) == 1:
        (dense,) = parts
        return np.indices(dense.shape)[:-1].reshape(dense.ndim - 1, dense.size).T, dense.ravel()
    indices, values, shape = parts
    check_inside(indices, shape.tolist())
    if validate:
        check_canonical(indices, row_keys(indices))
    return indices[:, :-1], values


def _ranks(values: Array) -> Array:
    """Integers that compare as the values do."""
    if values.dtype.kind != "O":
        return values
    firsts, numbers = first_seen(values)
    distinct = values[firsts].tolist()
    ranks = np.empty(len(distinct), np.int64)
    ranks[sorted(range(len(distinct)), key=distinct.__getitem__)] = np.arange(len(distinct))
    return ranks[numbers]


def _distinct(sets: Array, values: Array) -> tuple[Array, Array]:
    """The first and the last position of each distinct member, in the order of sets and then of values."""
    keys = row_keys(np.stack([row_keys(sets), _ranks(values)], 1))
    order = stable_order(keys)
    starts, lengths = runs(keys[order])
    return order[starts], order[starts + lengths - 1]


def _declare_set_operation(name: str, *kinds: str) -> None:
    cut = 1 if kinds[0] == "dense" else 3

    def batch_shape(parts: tuple[Part, ...]) -> Any:
        a, b = _batch_shape(*parts[:cut]), _batch_shape(*parts[cut:])
        return shapes.merge(a, b, "the shapes of the two tensors, but for their last axes,")

    def shape(*parts: Static) -> Shapes:
        batch = batch_shape(parts)
        return part_shapes(None, None if batch is None else len(batch) + 1)

    def kernel(set_operation: str, validate_indices: bool) -> Kernel:
        keeps = _OPERATIONS.get(set_operation.lower())
        if keeps is None:
            raise InvalidArgumentError(
                f"there is no set_operation {set_operation!r}", fix=f"use one of {listing(_OPERATIONS)}"
            )

        def operate(*parts: Array) -> tuple[Array, Array, Array]:
            batch = batch_shape(parts)
            a, b = _members(parts[:cut], validate_indices), _members(parts[cut:], validate_indices)
            sets, values = map(np.concatenate, zip(a, b, strict=True))
            firsts, lasts = _distinct(sets, values)
            kept = firsts[keeps(firsts < len(a[1]), lasts >= len(a[1]))]
            sets = sets.take(kept, 0)
            _, sizes = runs(row_keys(sets))
            indices = np.column_stack([sets, row_partitions.columns(sizes)])
            return indices, values[kept], np.array([*batch, sizes.max(initial=0)], np.int64)

        return operate

    forms = {"dense": "{0}: T", "sparse": "{0}_indices: int64, {0}_values: T, {0}_shape: int64"}
    inputs = ", ".join(forms[kind].format(f"set{number}") for number, kind in enumerate(kinds, 1))
    declare(
        name,
        f"{inputs} -> result_indices: int64, result_values: T, result_shape: int64",
        {"set_operation": str, "validate_indices": True, "T": _MEMBERS},
        kernel=kernel,
        shape=shape,
    )


_declare_set_operation("DenseToDenseSetOperation", "dense", "dense")
_declare_set_operation("DenseToSparseSetOperation", "dense", "sparse")
_declare_set_operation("SparseToSparseSetOperation", "sparse", "sparse")


@op("set_indices: int64, set_values: T, set_shape: int64 -> size: int32", validate_indices=True, T=_MEMBERS)
class SetSize:
    shape = _batch_shape

    @staticmethod
    def compute(*parts: Array, validate_indices: bool) -> Array:
        batch = _batch_shape(*parts)
        sizes = np.zeros(batch, np.int32)
        sets, values = _members(parts, validate_indices)
        firsts, _ = _distinct(sets, values)
        np.add.at(sizes.reshape(-1), flat_positions(sets, batch)[firsts], np.int32(1))
        return sizes


def _distances_shape(*parts: Part) -> Any:
    a, b = _batch_shape(*parts[:3]), _batch_shape(*parts[3:])
    if a is None or b is None:
        return None
    shapes.merge_dim(len(a) + 1, len(b) + 1, "the ranks of the hypothesis and the truth")
    return tuple(None if None in pair else max(pair) for pair in zip(a, b, strict=True))


class _Sequences:
    """The sequences of a sparse tensor, one for each position in a batch."""

    def __init__(self, indices: Array, symbols: Array, batch: tuple[int, ...]) -> None:
        check_inside(indices[:, :-1], batch)
        positions = flat_positions(indices, batch)
        check_sorted(positions, "the sequences of a sparse tensor")
        self.lengths = np.bincount(positions, minlength=math.prod(batch))
        self._starts, self._symbols = splits_of(self.lengths), symbols

    def padded(self, chosen: Array) -> tuple[Array, Array]:
        """Some sequences as the columns of a matrix, with anything after their ends, and their lengths."""
        lengths = self.lengths[chosen]
        at = self._starts[chosen] + np.arange(lengths.max())[:, None]
        return self._symbols.take(at, mode="clip"), lengths


def _levenshtein(a: Array, a_lengths: Array, b: Array, b_lengths: Array) -> Array:
    """The distances between corresponding columns, none of them empty."""
    if len(a) > len(b):
        return _levenshtein(b, b_lengths, a, a_lengths)
    # The usual table, less the column number: insertions then cost nothing, and are a running minimum.
    costs = np.zeros((len(b) + 1, len(a_lengths)), np.int32)
    distances = np.empty(len(a_lengths), np.int64)
    for done, symbols in enumerate(a, 1):
        costs[1:] = np.minimum(costs[1:] + 1, costs[:-1] - (b == symbols))
        costs[0] = done
        np.minimum.accumulate(costs, out=costs)
        (finished,) = (a_lengths == done).nonzero()
        distances[finished] = costs[b_lengths[finished], finished]
    return distances + b_lengths


@op(
    "hypothesis_indices: int64, hypothesis_values: T, hypothesis_shape: int64,"
    " truth_indices: int64, truth_values: T, truth_shape: int64 -> output: float32",
    normalize=True,
    T=NUMBERS | dtypes.bool_ | dtypes.string,
)
class EditDistance:
    """Normalising divides by the truth's length: an empty truth gives infinity, or 0 if it was matched."""

    shape = _distances_shape
    grad = no_gradient

    @staticmethod
    def compute(*parts: Array, normalize: bool) -> Array:
        batch = _distances_shape(*parts)
        if 0 in batch:
            raise InvalidArgumentError(f"a batch of shape {shapes.show(batch)} has no sequences to compare")
        _, symbols = first_seen(np.concatenate([parts[1], parts[4]]))
        guess = _Sequences(parts[0], symbols[: len(parts[1])], batch)
        truth = _Sequences(parts[3], symbols[len(parts[1]) :], batch)
        distances = (guess.lengths + truth.lengths).astype(np.float32)
        (paired,) = np.minimum(guess.lengths, truth.lengths).nonzero()
        # Pairs go together if their lengths are within a factor of four, which bounds the padding.
        guess_scale, truth_scale = (np.frexp(x.lengths[paired])[1] // 2 for x in (guess, truth))
        for _, members in alike(guess_scale * 64 + truth_scale):
            chosen = paired[members]
            distances[chosen] = _levenshtein(*guess.padded(chosen), *truth.padded(chosen))
        if normalize:
            np.divide(distances, truth.lengths, out=distances, where=distances > 0)
        return distances.reshape(batch)
