"""The Fourier transform of real signals, as two small matrix products (Cooley and Tukey's splitting).

A signal of length p * q is q interleaved signals of length p. The first product transforms each of those,
which gives p real numbers: p / 2 pairs, each a complex bin, but for the first, which holds the two bins that
are real. Frequency k of the whole depends only on the pair for k % p of each, so the second product has one
matrix for each pair, twiddle factors included. A table then puts the results in order.
"""

import math

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Var, indices_of
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.products import contract, multiply
from tailrace.compiler.lowering.rules import integers, lowers, result_shape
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


def _directly(b: Builder, x: View) -> list[View]:
    length = x.shape[1]
    turns = _turns(np.outer(range(length), range(length // 2 + 1)), length)
    return [multiply(b, x, b.constant(part.astype(x.dtype.numpy))) for part in (turns.real, turns.imag)]


def _in_two_steps(b: Builder, x: View, p: int) -> list[View]:
    count, length = x.shape
    q, bins = length // p, length // 2 + 1
    matrices, columns = _second_matrices(p, q)
    first, second = (b.constant(m.astype(x.dtype.numpy)) for m in (_first_matrix(p), matrices))
    pairs = multiply(b, b.stored(x).reshape([count, p, q]).move_axis(1, 2), first).reshape(
        [count, 2 * q, p // 2]
    )
    axes, depth = [Var(count), Var(p // 2), Var(2 * q)], Var(2 * q)
    row, pair, column = indices_of(axes)
    factors = pairs.at([row, depth.index, pair]), second.at([pair, depth.index, column])
    mixed, order = contract(b, axes, [depth], *factors).reshape([count, length]), b.constant(columns)

    def real(i: Indices, part: int = 0) -> Expr:
        return mixed.at([i[0], scalar.clamped(order.at([ZERO + part, i[1]]), length)])

    def imaginary(i: Indices) -> Expr:
        return expr.select(expr.equal(order.at([ZERO + 1, i[1]]), 0), 0, real(i, 1))

    return [b.compute(x.dtype, [count, bins], part) for part in (real, imaginary)]


def _is_short(node: Node) -> bool:
    (length,) = integers(node, 1)
    has_samples = 0 not in (node.inputs[0].static.shape or ())
    return has_samples and 0 < length <= _LONGEST and _plan(length)[0] <= _MOST_PRODUCTS


@lowers("_RealFFT", constants=("fft_length",), fits=_is_short)
def real_fft(b: Builder, node: Node, x: View, _: View) -> list[View]:
    (length,) = integers(node, 1)
    rows = x.along(x.rank - 1, span(length)).reshape([math.prod(x.shape[:-1]), length])
    p = _plan(length)[1]
    parts = _in_two_steps(b, rows, p) if p else _directly(b, rows)
    # The products would spread an infinity otherwise than the interpreter does. Each reaches the first bin.
    b.require(rows.shape[:1], lambda i: abs(parts[0].at([*i, ZERO])) < math.inf)
    return [part.reshape(result_shape(node)) for part in parts]
