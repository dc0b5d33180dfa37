"""Fourier transforms. That of real signals is two small matrix products (Cooley and Tukey's splitting).

A signal of length p * q is q interleaved signals of length p. The first product transforms each of those,
which gives p real numbers: p / 2 pairs, each a complex bin, but for the first, which holds the two bins that
are real. Frequency k of the whole depends only on the pair for k % p of each, so the second product has one
matrix for each pair, twiddle factors included. A table then puts the results in order.

The inverse takes the same steps backwards, with each matrix transposed. A complex signal is two real ones,
and a transform of several axes takes them one at a time.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Var, indices_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.products import contract, multiply
from tailrace.compiler.lowering.rules import Gain, integers, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import expr
from tailrace.core.dtypes import Array
from tailrace.core.expr import Expr
from tailrace.core.sizes import span
from tailrace.graph.nodes import Node

_LANES = 16
_LONGEST = 2048  # The matrices of a longer one leave the cache.
_MOST_PRODUCTS = 256  # for each sample; beyond that a true FFT is quicker
_COST_OF_SPLITTING = 48  # likewise, for the second pass and the reordering


def _columns(count: int) -> int:
    return -(-count // _LANES) * _LANES


def _plan(length: int) -> tuple[int, int]:
    """The multiply-adds for each sample, and p, which is 0 for a single product."""
    splits = [p for p in range(4, min(length, _MOST_PRODUCTS), 2) if length % p == 0]
    costs = [(_columns(p) + _columns(2 * length // p) + _COST_OF_SPLITTING, p) for p in splits]
    return min([(2 * _columns(length // 2 + 1), 0), *costs])


def _turns(steps: Array, length: int) -> Array:
    """exp(-2 pi i steps / length), with the zeros exact."""
    steps = steps % length
    turns = np.exp(-2j * np.pi * steps / length)
    return np.where(4 * steps % length == 0, turns.round(), turns)


def _first_matrix(p: int) -> Array:
    """Its columns are the first of each pair, and then the second of each."""
    turns = _turns(np.outer(range(p), range(p // 2 + 1)), p)
    return np.hstack([turns.real, turns.imag[:, 1:-1]])


def _second_matrices(p: int, q: int) -> tuple[Array, Array]:
    """A matrix for each pair, and the column among all of theirs that gives each part of each frequency."""
    length = p * q
    matrices, used = np.zeros((p // 2, 2 * q, 2 * q)), [0] * (p // 2)
    columns = np.zeros((2, length // 2 + 1), np.int32)
    for k in range(length // 2 + 1):
        rest = k % p
        pair = min(rest, p - rest) % (p // 2)
        shares = (1, 1j if rest == pair else -1j) if pair else (0, 1) if rest else (1, 0)
        weights = np.outer(_turns(np.arange(q) * k, length), shares).ravel()
        for part, values in enumerate(
            [weights.real] if 2 * k % length == 0 else [weights.real, weights.imag]
        ):
            matrices[pair, :, used[pair]] = values
            columns[part, k] = 2 * q * pair + used[pair]
            used[pair] += 1
    return matrices, columns


def _factor(b: Builder, values: Array) -> View:
    return b.constant(values.astype(np.float32, order="C"))


def _directly(b: Builder, x: View) -> list[View]:
    length = x.shape[1]
    turns = _turns(np.outer(range(length), range(length // 2 + 1)), length)
    return [multiply(b, x, _factor(b, part)) for part in (turns.real, turns.imag)]


def _for_each_pair(b: Builder, x: View, matrices: View) -> View:
    """Multiply each vector `x[row, pair]` by the matrix of its pair."""
    axes, depth = list(map(Var, x.shape)), Var(x.shape[2])
    row, pair, column = indices_of(axes)
    return contract(
        b, axes, [depth], x.at([row, pair, depth.index]), matrices.at([pair, depth.index, column])
    )


def _in_two_steps(b: Builder, x: View, p: int) -> list[View]:
    count, length = x.shape
    q, bins = length // p, length // 2 + 1
    matrices, columns = _second_matrices(p, q)
    first, second = (_factor(b, m) for m in (_first_matrix(p), matrices))
    pairs = multiply(b, b.stored(x).reshape([count, p, q]).move_axis(1, 2), first).reshape(
        [count, 2 * q, p // 2]
    )
    mixed, order = (
        _for_each_pair(b, pairs.move_axis(1, 2), second).reshape([count, length]),
        b.constant(columns),
    )

    def real(i: Indices, part: int = 0) -> Expr:
        return mixed.at([i[0], scalar.clamped(order.at([ZERO + part, i[1]]), length)])

    def imaginary(i: Indices) -> Expr:
        return expr.select(expr.equal(order.at([ZERO + 1, i[1]]), 0), 0, real(i, 1))

    return [b.compute(x.dtype, [count, bins], part) for part in (real, imaginary)]


def _require_finite(b: Builder, rows: View) -> None:
    """The products would spread an infinity otherwise than the interpreter does. Each reaches column 0."""
    b.require(rows.shape[:1], lambda i: abs(rows.at([*i, ZERO])) < math.inf)


def _real_forward(b: Builder, x: View) -> list[View]:
    p = _plan(x.shape[1])[1]
    parts = _in_two_steps(b, x, p) if p else _directly(b, x)
    _require_finite(b, parts[0])
    return parts


def _real_inverse(length: int, b: Builder, real: View, imag: View) -> list[View]:
    (count, bins), p = real.shape, _plan(length)[1]
    spectrum = b.stored(concatenate(b, [real, imag], 1))
    shares = np.where(2 * np.arange(bins) % length, 2, 1) / length  # Most bins stand for a mirror image too.
    if p:
        q = length // p
        matrices, columns = _second_matrices(p, q)
        used = np.flatnonzero([np.ones(bins), columns[1]])
        sources = used[columns.ravel()[used].argsort()].astype(np.int32)
        order = b.constant(sources)
        mixed = b.compute(
            real.dtype,
            [count, length],
            lambda i: spectrum.at([i[0], scalar.clamped(order.at(i[1:]), 2 * bins)]),
        )
        second = matrices.swapaxes(1, 2) * shares[sources % bins].reshape(p // 2, 2 * q, 1)
        pairs = _for_each_pair(b, mixed.reshape([count, p // 2, 2 * q]), _factor(b, second))
        signals = multiply(b, pairs.move_axis(1, 2).reshape([count, q, p]), _factor(b, _first_matrix(p).T))
        result = b.stored(signals.move_axis(1, 2)).reshape([count, length])
    else:
        turns = _turns(np.outer(range(bins), range(length)), length) * shares[:, None]
        result = multiply(b, spectrum, _factor(b, np.vstack([turns.real, turns.imag])))
    _require_finite(b, result)
    return [result]


def _complex(is_inverse: bool, b: Builder, real: View, imag: View) -> list[View]:
    count, length = real.shape
    both = _real_forward(b, concatenate(b, [real, imag], 0))
    # The spectrum of the real parts is u + iv, and that of the imaginary parts is x + iy.
    u, x, v, y = (part.along(0, span(start, start + count)) for part in both for start in (0, count))
    frequencies = np.arange(length)
    order = b.constant(np.minimum(frequencies, length - frequencies).astype(np.int32))
    signs = _factor(b, np.where((2 * frequencies > length) != is_inverse, -1, 1))

    def element(part: int, i: Indices) -> Expr:
        at, sign = [i[0], scalar.clamped(order.at(i[1:]), length // 2 + 1)], signs.at(i[1:])
        value = x.at(at) + sign * v.at(at) if part else u.at(at) - sign * y.at(at)
        return value * (1 / length) if is_inverse else value

    return [b.compute(real.dtype, real.shape, partial(element, part)) for part in range(2)]


def _along(b: Builder, axis: int, transform: Callable[..., list[View]], parts: Sequence[View]) -> list[View]:
    """Apply a transform of the rows of matrices."""
    moved = [x.move_axis(axis, -1) for x in parts]
    *outer, length = moved[0].shape
    results = transform(b, *(x.reshape([math.prod(outer), length]) for x in moved))
    return [x.reshape([*outer, x.shape[1]]).move_axis(-1, axis) for x in results]


def _signal_lengths(node: Node) -> list[int]:
    if node.attrs["L"]:
        return integers(node, node.attrs["N"])
    rank = {"2D": 2, "3D": 3}.get(node.attrs["function"][-2:], 1)
    return list(map(int, result_shape(node)[-rank:]))


def _is_short(node: Node) -> bool:
    has_samples = 0 not in (node.inputs[0].static.shape or ())
    return has_samples and all(
        0 < n <= _LONGEST and _plan(n)[0] <= _MOST_PRODUCTS for n in _signal_lengths(node)
    )


@lowers("_Fourier", constants=("fft_length",), fits=_is_short, gain=Gain.WHEN_LARGE)
def fourier(b: Builder, node: Node, *inputs: View) -> list[View]:
    parts, lengths, kind = list(inputs[: node.attrs["N"]]), _signal_lengths(node), node.attrs["function"]
    rank, is_inverse = parts[0].rank, kind.startswith("I")
    axes = range(rank - len(lengths), rank)
    kept = [*lengths[:-1], lengths[-1] // 2 + 1] if kind.startswith("IR") else lengths
    parts = [x.slice([*map(span, x.shape[: axes[0]]), *map(span, kept)]) for x in parts]
    if kind.startswith("R"):
        parts = _along(b, axes[-1], _real_forward, parts)
    for axis in axes[:-1] if "R" in kind else axes:
        parts = _along(b, axis, partial(_complex, is_inverse), parts)
    if kind.startswith("IR"):
        parts = _along(b, axes[-1], partial(_real_inverse, lengths[-1]), parts)
    return parts
