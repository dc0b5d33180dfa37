"""Check gradients against central differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.api.differentiation.gradients import GradientTape
from tailrace.autodiff.checker import check_delta
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def compute_gradient(
    f: Callable[..., Any], x: Sequence[Any], delta: float | None = None
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The Jacobians of `f(*x)` for each argument: those that a tape gives, and the numerical ones.

    Each has a row for every element of the result and a column for every element of the argument.
    A complex element counts as two, its real and imaginary parts. `delta` defaults to 1/1024.
    """
    if not isinstance(x, list | tuple):
        raise invalid(f"x must be a list or a tuple of the function's arguments, not a {type(x).__name__}")
    check_delta(delta)
    # New tensors, so that one which is passed twice counts as two arguments.
    xs = [raw.Identity(_inexact(value, f"argument {k}")) for k, value in enumerate(x)]
    with GradientTape(persistent=True) as tape:
        tape.watch(xs)
        y = _inexact(f(*xs), "the result")
    theoretical = tuple(_taped_jacobian(tape, y, argument) for argument in xs)
    return theoretical, tuple(_numerical_jacobian(f, xs, k, y, delta or 1 / 1024) for k in range(len(xs)))


def _inexact(value: Any, what: str) -> Tensor:
    tensor = convert_to_tensor(value)
    if not (tensor.dtype.is_floating or tensor.dtype.is_complex):
        raise invalid(f"{what} is {tensor.dtype}, but must be float or complex", also=AssertionError)
    return tensor


def _parts(x: Any) -> Array:
    """A new vector of the elements, with the two parts of each complex one side by side."""
    flat = np.asarray(convert_to_tensor(x)).flatten()
    return flat.view(flat.real.dtype)


def _from_parts(parts: Array, like: Tensor) -> Tensor:
    return Tensor(parts.view(like.dtype.numpy).reshape(np.shape(like)), like.dtype)


def _taped_jacobian(tape: GradientTape, y: Tensor, x: Tensor) -> Array:
    rows, columns = _parts(y), _parts(x)
    jacobian = np.zeros((rows.size, columns.size), columns.dtype)

    def gradient(row: int) -> Array:
        dy = _from_parts((np.arange(rows.size) == row).astype(rows.dtype), y)
        dx = convert_to_tensor(tape.gradient(y, x, dy, unconnected_gradients="zero"))
        if dx.dims != x.dims:
            raise invalid(f"the gradient has shape {dx.shape}, but its argument {x.shape}")
        return _parts(dx)

    for row in range(rows.size):
        jacobian[row] = gradient(row)
    if not rows.size and gradient(0).any():
        raise invalid("the result is empty, but its gradient is not zero")
    return jacobian


def _numerical_jacobian(f: Callable[..., Any], xs: list[Tensor], k: int, y: Tensor, delta: float) -> Array:
    columns = _parts(xs[k])
    jacobian = np.zeros((_parts(y).size, columns.size), columns.dtype)

    def moved(column: int, step: float) -> Array:
        parts = columns.copy()
        parts[column] += step
        return _parts(f(*xs[:k], _from_parts(parts, xs[k]), *xs[k + 1 :]))

    with np.errstate(all="ignore"):
        for column in range(columns.size):
            jacobian[:, column] = (moved(column, delta) - moved(column, -delta)) / (2 * delta)
    return jacobian
