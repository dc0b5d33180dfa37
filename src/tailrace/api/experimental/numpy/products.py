"""Products of vectors, matrices and arrays."""

from typing import Any

from tailrace.api.arrays.shaping import unstack
from tailrace.api.experimental.numpy.elementwise import conjugate, multiply
from tailrace.api.experimental.numpy.promotion import as_dtype, asarray, promoted
from tailrace.api.experimental.numpy.shaping import moveaxis, ravel, with_rank
from tailrace.api.linalg import products as tf
from tailrace.api.wrapping import check_choice, lengths_of, rank_of, refuse, reshaped
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    x, y = promoted(a, b)
    return tf.tensordot(x, y, axes)


def matmul(x1: Any, x2: Any) -> Tensor:
    x, y = promoted(x1, x2)
    if 0 in (x.ndim, y.ndim):
        raise invalid("a scalar has no matrix product", "use multiply").at("matmul")
    return dot(x, y) if 1 in (x.ndim, y.ndim) else tf.matmul(x, y)


def dot(a: Any, b: Any) -> Tensor:
    x, y = promoted(a, b)
    if 0 in (x.ndim, y.ndim):
        return multiply(x, y)
    return tf.matmul(x, y) if x.ndim == 2 == y.ndim else tf.tensordot(x, y, (-1, -1 if y.ndim == 1 else -2))


def inner(a: Any, b: Any) -> Tensor:
    x, y = promoted(a, b)
    return multiply(x, y) if 0 in (x.ndim, y.ndim) else tf.tensordot(x, y, (-1, -1))


def vdot(a: Any, b: Any) -> Tensor:
    x, y = promoted(a, b)
    return dot(conjugate(ravel(x)), ravel(y))


def outer(a: Any, b: Any) -> Tensor:
    x, y = promoted(a, b)
    return multiply(ravel(x)[:, None], ravel(y))


def kron(a: Any, b: Any) -> Tensor:
    x, y = promoted(a, b)
    rank = max(rank_of(x, "kron"), rank_of(y, "kron"))
    blocks, cells = (lengths_of(with_rank(side, rank), "kron") for side in (x, y))
    x = reshaped(x, [n for length in blocks for n in (length, 1)])
    y = reshaped(y, [n for length in cells for n in (1, length)])
    return reshaped(multiply(x, y), [m * n for m, n in zip(blocks, cells, strict=True)])


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    """Of vectors with 2 or 3 components. If both have 2, only the third component is given."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promoted(a, b)
    u, v = unstack(x, axis=axisa), unstack(y, axis=axisb)
    if not {len(u), len(v)} <= {2, 3}:
        raise invalid(f"the vectors must have 2 or 3 components, not {len(u)} and {len(v)}").at("cross")
    if len(u) == 2 == len(v):
        return u[0] * v[1] - u[1] * v[0]
    u, v = ([*parts, raw.ZerosLike(parts[0])] for parts in (u, v))
    return moveaxis(raw.Pack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]), 0, axisc)


def einsum(
    subscripts: str, *operands: Any, dtype: Any = None, casting: str = "safe", optimize: Any = False
) -> Tensor:
    """With `casting="no"`, the operands are not promoted. `optimize` is only a hint.

    A dtype must be the one that the operands have, since TensorFlow does not cast to it.
    """
    check_choice("casting", casting, ("safe", "no"))
    arrays = promoted(*operands) if casting == "safe" else list(map(asarray, operands))
    refuse(dtype=dtype is not None and any(x.dtype is not as_dtype(dtype) for x in arrays))
    strategy = "greedy" if isinstance(optimize, bool) else optimize
    return tf.einsum(subscripts, *arrays, optimize=strategy)
