"""Gamma, Poisson and binomial variates, using each word exactly as TensorFlow's CPU kernels do.

Each variate reads its own stretch of the stream until a proposal is accepted. All those still pending, the
*lanes*, make their next attempt together. Parameters and results are vectors with an entry for each variate.
"""

import math
from collections.abc import Callable

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.ops.random.distributions import RESERVE, box_muller, to_unit_interval
from tailrace.ops.random.philox import Bits

_COUNTED_MEAN = 10  # Below it, counting events one by one is the quicker way.
_COUNTING_RESERVE = 42  # The blocks between binomial variates that are so counted.


class _Doubles:
    """Each lane's next variate. A block makes two, and the second is used first."""

    def __init__(self, bits: Bits, positions: Array, convert: Callable[[Array, DType], Array]) -> None:
        self._bits, self._positions, self._convert = bits, positions, convert
        self._spares, self._has_spare = np.empty(len(positions)), np.zeros(len(positions), bool)

    def pairs(self, lanes: Array) -> tuple[Array, Array]:
        values = self._convert(self._bits.blocks(self._positions[lanes]).ravel(), dtypes.float64)
        self._positions[lanes] += 1
        return values[1::2], values[::2]

    def next(self, lanes: Array) -> Array:
        values, is_empty = self._spares[lanes], ~self._has_spare[lanes]
        if len(empty := lanes[is_empty]):
            values[is_empty], self._spares[empty] = self.pairs(empty)
        self._has_spare[lanes] = is_empty
        return values


def _starts(count: int, spacing: Array | int = RESERVE) -> Array:
    return (np.arange(count) * spacing).astype(np.uint64)


def _stirling(k: Array) -> Array:
    """Stirling's formula for the logarithm of k factorial."""
    return (k + 0.5) * np.log(k + 1) - (k + 1) + math.log(math.tau) / 2


_FIRST_CORRECTIONS = np.array([math.lgamma(k + 1) for k in range(10)]) - _stirling(np.arange(10))


def _correction(k: Array) -> Array:
    """What Stirling's formula leaves out."""
    square = (k + 1) ** 2
    series = (1 / 12 - (1 / 360 - 1 / 1260 / square) / square) / (k + 1)
    return np.where(k <= 9, _FIRST_CORRECTIONS.take(k.astype(np.intp), mode="clip"), series)


def gamma(bits: Bits, dtype: DType, alpha: Array) -> Array:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000)."""
    alpha, positions = alpha.astype(np.float64), _starts(len(alpha))
    normals, uniforms = (_Doubles(bits, positions, convert) for convert in (box_muller, to_unit_interval))
    result, is_exponential, is_boosted = np.empty(len(alpha)), alpha == 1, alpha < 1
    result[is_exponential] = -np.log1p(-uniforms.next(np.flatnonzero(is_exponential)))
    scales, is_pending = alpha + np.where(is_boosted, 2 / 3, -1 / 3), ~is_exponential
    while len(lanes := np.flatnonzero(is_pending)):
        x = normals.next(lanes)
        root = 1 + 1 / 3 / np.sqrt(scales[lanes]) * x
        lanes, x, root = [part[~(root <= 0)] for part in (lanes, x, root)]
        u, v, square = uniforms.next(lanes), root * root * root, x * x
        result[lanes] = scales[lanes] * v
        is_squeezed = u < 1 - 0.0331 * square * square
        is_pending[lanes] = ~(is_squeezed | (np.log(u) < square / 2 + scales[lanes] * (1 - v + np.log(v))))
    result[is_boosted] *= uniforms.next(np.flatnonzero(is_boosted)) ** (1 / alpha[is_boosted])
    return result


def poisson(bits: Bits, dtype: DType, rates: Array) -> Array:
    """Knuth's product of uniforms, or Hörmann's "transformed rejection method" (1993).

    A variate that the dtype cannot hold is drawn again. A rate of infinity or NaN gives itself, or else 0.
    """
    rates, uniforms = rates.astype(np.float64), _Doubles(bits, _starts(len(rates)), to_unit_interval)
    highest = np.iinfo(dtype.numpy).max if dtype.is_integer else float(np.finfo(dtype.numpy).max)
    is_finite = np.isfinite(rates)
    if (greatest := rates.max(initial=0, where=is_finite)) > highest + math.sqrt(highest):
        raise InvalidArgumentError(f"a rate of {greatest} is beyond {dtype}", fix="ask for a wider dtype")
    result = np.where(is_finite | (rates < 0) | dtype.is_integer, 0, rates)

    lanes = np.flatnonzero(is_finite & (rates < _COUNTED_MEAN))
    products, limits = np.ones(len(lanes)), np.exp(-rates[lanes])
    while len(lanes):
        products *= uniforms.next(lanes)
        goes_on = products > limits
        lanes, products, limits = lanes[goes_on], products[goes_on], limits[goes_on]
        result[lanes] += 1

    lanes = np.flatnonzero(is_finite & (rates >= _COUNTED_MEAN))
    while len(lanes):
        rate, (u, v) = rates[lanes], uniforms.pairs(lanes)
        b = 0.931 + 2.53 * np.sqrt(rate)
        a, margin = -0.059 + 0.02483 * b, 0.5 - abs(u - 0.5)
        k = result[lanes] = np.floor((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
        is_squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b))
        is_under = height <= k * np.log(rate) - rate - _stirling(k) - _correction(k)
        is_under &= (k >= 0) & ((margin >= 0.013) | (v <= margin))
        lanes = lanes[(k > highest) | ~(is_squeezed | is_under)]
    return result


def binomial(bits: Bits, dtype: DType, counts: Array, probs: Array) -> Array:
    """A sum of waiting times, or Hörmann's "generation of binomial random variates" (1993).

    Whichever of successes and failures is rarer is drawn.
    """
    is_flipped = probs > 0.5
    rarer = np.where(is_flipped, 1 - probs, probs)
    is_counted = counts * rarer < _COUNTED_MEAN
    starts = _starts(len(counts), np.where(is_counted, _COUNTING_RESERVE, RESERVE))
    uniforms = _Doubles(bits, starts, to_unit_interval)
    counts, rarer = np.maximum(counts.astype(np.float64), 0), rarer.astype(np.float64)
    is_certain, is_defined = (counts == 0) | (rarer <= 0), np.isfinite(counts + rarer)
    result = np.where(is_certain | is_defined, 0, np.nan)

    lanes = np.flatnonzero(is_defined & ~is_certain & is_counted)
    waited = np.zeros(len(lanes))
    while len(lanes):
        waited += np.ceil(np.log(uniforms.next(lanes)) / np.log1p(-rarer[lanes]))
        goes_on = waited <= counts[lanes]
        lanes, waited = lanes[goes_on], waited[goes_on]
        result[lanes] += 1

    lanes = np.flatnonzero(is_defined & ~is_certain & ~is_counted)
    while len(lanes):
        n, p, (u, v) = counts[lanes], rarer[lanes], uniforms.pairs(lanes)
        deviation, odds, mode = np.sqrt(n * p * (1 - p)), p / (1 - p), np.floor((n + 1) * p)
        b = 1.15 + 2.53 * deviation
        a, margin = -0.0873 + 0.0248 * b + 0.01 * p, 0.5 - abs(u - 0.5)
        k = result[lanes] = np.floor((2 * a / margin + b) * (u - 0.5) + (n * p + 0.5))
        is_squeezed = (margin >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = np.log(v * (2.83 + 5.1 / b) * deviation / (a / margin**2 + b))
        log_ratio = (  # Of the probabilities of k and of the mode.
            (mode + 0.5) * np.log((mode + 1) / (odds * (n - mode + 1)))
            + (n + 1) * np.log((n - mode + 1) / (n - k + 1))
            + (k + 0.5) * np.log(odds * (n - k + 1) / (k + 1))
            + (_correction(mode) + _correction(n - mode) - _correction(k) - _correction(n - k))
        )
        lanes = lanes[~(is_squeezed | ((k >= 0) & (k <= n) & (height <= log_ratio)))]
    return np.where(is_flipped, counts - result, result)
