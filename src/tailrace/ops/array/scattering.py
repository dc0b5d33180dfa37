"""Ops that change part of a tensor or a variable.

Each kind of change is one function. The op on tensors applies it to a copy, and the ops on TF1 references
and on resources to the variable. It checks before it writes, so a failure leaves the variable as it was.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, FLOATS, INDEX, NUMBERS, REAL, Types
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.core.opdef import Attrs, Effect, Kernel
from tailrace.core.registry import declare, op
from tailrace.core.resources import KeepRows
from tailrace.core.shapes import Shape, show
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array import row_updates, scatter_gradients
from tailrace.ops.array.gathering import check_indices, ignores_misses, points_outside
from tailrace.ops.array.row_updates import Combine
from tailrace.ops.array.slicing import MASKS, StridedSlice
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import Grads, no_gradient
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.common.shape_arithmetic import as_points
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.state.variables import modifier, same_variable, updater

_VALUES = NUMBERS | dtypes.bool_ | dtypes.string
_SCATTERED = "indices: Tindices, updates: T"
_SLICED = "begin: Index, end: Index, strides: Index, value: T"
# TensorFlow refuses to differentiate the other ops on references.
_STOP_GRADIENTS = {f"Scatter{kind}" for kind in ("Add", "Sub", "Mul", "Div", "NdAdd", "NdSub", "NdUpdate")}

_COMBINATIONS: dict[str, tuple[Combine, Types]] = {
    "Update": (row_updates.replace, _VALUES),
    "Add": (row_updates.combining(np.add), NUMBERS),
    "Sub": (row_updates.combining(np.subtract), NUMBERS),
    "Mul": (row_updates.combining(np.multiply), NUMBERS),
    "Div": (row_updates.divide, NUMBERS),
    "Max": (row_updates.extreme(np.maximum, -np.inf), REAL),
    "Min": (row_updates.extreme(np.minimum, np.inf), REAL),
}


def _check_updates(updates: Array, expected: tuple[int, ...], indices: Array, x: Array) -> None:
    if updates.shape != expected:
        raise InvalidArgumentError(
            f"updates must have shape {show(expected)} to go at indices of shape {show(indices.shape)} "
            f"in a tensor of shape {show(x.shape)}, but have shape {show(updates.shape)}"
        )


def _combine_into(
    x: Array, depth: int, numbers: Array, updates: Array, combine: Combine, keep: KeepRows | None = None
) -> Array:
    """`numbers` count along the first `depth` axes of x, taken as one."""
    if updates.size:
        width = math.prod(x.shape[depth:])
        matrix, numbers = x.reshape(-1, width), numbers.astype(np.intp, copy=False).ravel()
        if keep:
            keep(matrix, numbers)
        combine(matrix, numbers, updates.reshape(-1, width))
    return x


def _at_rows(combine: Combine) -> Kernel:
    def scatter(x: Array, indices: Array, updates: Array, keep: KeepRows | None = None) -> Array:
        shapes.with_rank_at_least(x.shape, 1, "the variable")
        expected = indices.shape + x.shape[1:]
        if not updates.ndim:
            updates = np.broadcast_to(updates, expected)
        _check_updates(updates, expected, indices, x)
        if indices.size:
            check_indices(indices, len(x))
        return _combine_into(x, 1, indices, updates, combine, keep)

    return scatter


def _at_points(combine: Combine, policy: str, *, takes_vector: bool, copies: bool = True) -> Kernel:
    """The last axis of indices holds coordinates. With `takes_vector`, a vector is of row numbers."""
    try:
        ignore = ignores_misses(policy)
    except NotFoundError as error:  # TensorFlow's scatters and gathers differ in the class.
        raise InvalidArgumentError(error.cause, fix=error.fix) from None

    def scatter(x: Array, indices: Array, updates: Array, keep: KeepRows | None = None) -> Array:
        shapes.with_rank_at_least(x.shape, 1, "the tensor")
        if indices.ndim == 1 and takes_vector:
            indices = indices[:, None]
        shapes.with_rank_at_least(indices.shape, 2 if indices.size else 1, "indices")
        depth = indices.shape[-1]
        if depth > x.ndim or (not depth and (x.size or math.prod(indices.shape[:-1]))):
            raise InvalidArgumentError(f"each index has {depth} parts, but the shape is {show(x.shape)}")
        _check_updates(updates, indices.shape[:-1] + x.shape[depth:], indices, x)
        if indices.size and not x.size:
            raise InvalidArgumentError(f"cannot scatter into shape {show(x.shape)}, which is empty")
        if not indices.size:
            return x
        numbers, inside = _row_numbers(x.shape, indices, ignore)
        return _combine_into(x.copy() if copies else x, depth, numbers, updates[inside], combine, keep)

    return scatter


def _row_numbers(shape: tuple[int, ...], indices: Array, ignore: bool) -> tuple[Array, Any]:
    """The number of each point that lies within the shape, and an index that selects those points."""
    depth = indices.shape[-1]
    try:
        return np.asarray(np.ravel_multi_index(tuple(indices.reshape(-1, depth).T), shape[:depth])), ...
    except ValueError:
        misses = points_outside(shape, indices, ignore)
        if misses is None:
            raise
        return _row_numbers(shape, indices[~misses], ignore)[0], ~misses


def _declare_on_reference(
    name: str, inputs: str, attrs: Mapping[str, Any], kernel: Callable[..., Kernel]
) -> None:
    signature = f"ref: Ref(T), {inputs} -> output_ref: Ref(T)"
    grad = no_gradient if name in _STOP_GRADIENTS else None
    declare(name, signature, attrs, kernel=kernel, shape=same_variable, grad=grad, effect=Effect.WRITES)


def _declare_on_resource(
    name: str, inputs: str, attrs: Mapping[str, Any], kernel: Callable[..., Kernel]
) -> None:
    declare(f"Resource{name}", f"ref: resource, {inputs} ->", attrs, kernel=kernel, effect=Effect.WRITES)


def _declare_at_rows(kind: str) -> None:
    """`use_locking` changes nothing here or below: every update takes the variable's lock."""
    combine, types = _COMBINATIONS[kind]
    types = ANY if kind == "Update" else types
    _declare_on_reference(
        f"Scatter{kind}",
        _SCATTERED,
        {"T": FLOATS | INDEX if types is REAL else types, "Tindices": INDEX, "use_locking": kind == "Update"},
        lambda T: modifier(T, _at_rows(combine)),
    )
    declare(
        f"ResourceScatter{kind}",
        "resource: resource, indices: Tindices, updates: dtype ->",
        {"dtype": types, "Tindices": INDEX},
        kernel=lambda dtype: modifier(dtype, _at_rows(combine)),
        effect=Effect.WRITES,
    )


def _declare_at_points(kind: str) -> None:
    combine, types = _COMBINATIONS[kind]
    attrs = {"T": types, "Tindices": INDEX, "bad_indices_policy": ""}

    def on_tensor(bad_indices_policy: str) -> Kernel:
        return _at_points(combine, bad_indices_policy, takes_vector=False)

    def on_variable(T: DType, bad_indices_policy: str) -> Kernel:
        return modifier(T, _at_points(combine, bad_indices_policy, takes_vector=True, copies=False))

    signature = f"tensor: T, {_SCATTERED} -> output: T"
    grad = scatter_gradients.AT_POINTS[kind]
    declare(f"TensorScatter{kind}", signature, attrs, kernel=on_tensor, shape=same_shape, grad=grad)
    _declare_on_reference(
        f"ScatterNd{kind}", _SCATTERED, {**attrs, "use_locking": kind == "Update"}, on_variable
    )
    _declare_on_resource(f"ScatterNd{kind}", _SCATTERED, {**attrs, "use_locking": True}, on_variable)


for _kind in _COMBINATIONS:
    _declare_at_rows(_kind)
    if _kind not in ("Mul", "Div"):
        _declare_at_points(_kind)


@op(f"input: T, {_SCATTERED} -> output: T", T=NUMBERS | dtypes.bool_, Tindices=INDEX, bad_indices_policy="")
class ScatterNdNonAliasingAdd:
    shape = same_shape

    @staticmethod
    def kernel(bad_indices_policy: str) -> Kernel:
        return _at_points(row_updates.combining(np.add), bad_indices_policy, takes_vector=True)

    @staticmethod
    def grad(dy: Tensor, x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str) -> Grads:
        return dy, None, lambda: raw.GatherNd(dy, as_points(indices), bad_indices_policy=bad_indices_policy)


@op(f"{_SCATTERED}, shape: Tindices -> output: T", T=_VALUES, Tindices=INDEX, bad_indices_policy="")
class ScatterNd:
    """Add the updates to zeros. Strings are joined, and bools are combined with `or`."""

    @staticmethod
    def shape(indices: Static, updates: Static, shape: Static) -> Shape:
        return operands.counts(shape, "shape")

    @staticmethod
    def kernel(bad_indices_policy: str) -> Kernel:
        add = _at_points(row_updates.combining(np.add), bad_indices_policy, takes_vector=False, copies=False)
        return lambda indices, updates, shape: add(
            zeros(operands.vector(shape, "shape"), updates.dtype), indices, updates
        )

    @staticmethod
    def grad(dy: Tensor, indices: Tensor, *_: Tensor, bad_indices_policy: str) -> Grads:
        return None, raw.GatherNd(dy, indices, bad_indices_policy=bad_indices_policy)


@op("x: T, i: int32, v: T -> y: T", T=_VALUES)
class InplaceUpdate:
    """Replace rows, whose numbers wrap around. Unlike TensorFlow's, it leaves its input alone."""

    shape = same_shape

    @staticmethod
    def compute(x: Array, i: Array, v: Array) -> Array:
        shapes.with_rank_at_least(x.shape, 1, "x")
        shapes.with_rank(i.shape, 1, "i")
        _check_updates(v, i.shape + x.shape[1:], i, x)
        return _combine_into(x.copy(), 1, i.astype(np.intp) % len(x), v, row_updates.replace) if x.size else x


def _at_slice(attrs: Attrs) -> Kernel:
    view = StridedSlice.kernel(attrs)

    def assign(x: Array, begin: Array, end: Array, strides: Array, value: Array) -> Array:
        result = x.copy()
        target = view(result, begin, end, strides)
        if target.size:
            target[...] = value
        return result

    return assign


def _at_variable_slice(T: DType, attrs: Attrs) -> Kernel:
    return updater(T, _at_slice(attrs))


_SLICE_ATTRS = {"T": ANY, "Index": INDEX, **dict.fromkeys(MASKS, 0)}
declare(
    "TensorStridedSliceUpdate",
    f"input: T, {_SLICED} -> output: T",
    _SLICE_ATTRS,
    kernel=_at_slice,
    shape=same_shape,
    grad=scatter_gradients.of_slice_update,
)
_declare_on_reference("StridedSliceAssign", _SLICED, _SLICE_ATTRS, _at_variable_slice)
_declare_on_resource("StridedSliceAssign", _SLICED, _SLICE_ATTRS, _at_variable_slice)
