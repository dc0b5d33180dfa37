"""Turn random bits into variates, using each word exactly as TensorFlow's CPU kernels do."""

import math

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.ops.common.numpy_extras import search_rows
from tailrace.ops.random.philox import WORDS_PER_BLOCK, Bits, Fresh

# What is set aside for each variate, so that one that rejects a few never meets the next one's bits.
RESERVE = 256

MANTISSA_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23}
SMALLEST_UNIFORM = 1e-7  # Keeps Box-Muller's logarithm finite.
TRUNCATION = 2
_FEW_ROWS = 32


def _words(bits: Bits, count: int, dtype: DType) -> Array:
    return bits.words(2 * count if dtype.size == 8 else count)


def to_unit_interval(words: Array, dtype: DType) -> Array:
    """Use up a vector of words as the mantissas of floats in [1, 2), and subtract 1."""
    if dtype is dtypes.float64:
        pairs = words.view(np.uint64)
        mantissas = (pairs << 32 | pairs >> 32) & (2**52 - 1)  # The first word is the upper one.
        return (mantissas | 1023 << 52).view(np.float64) - 1
    width = MANTISSA_BITS[dtype]
    words &= 2**width - 1
    if dtype is not dtypes.float32:
        words <<= 23 - width
    words |= 127 << 23
    values = words.view(np.float32)
    values -= 1
    return values.astype(dtype.numpy, copy=False)


def uniform(bits: Bits, count: int, dtype: DType) -> Array:
    return to_unit_interval(_words(bits, count, dtype), dtype)


def full_integers(bits: Bits, count: int, dtype: DType) -> Array:
    return _words(bits, count, dtype).view(dtype.numpy)


def integers(bits: Bits, count: int, dtype: DType, minval: Array, maxval: Array) -> Array:
    lowest, limit = minval.item(), maxval.item()
    if count and lowest >= limit:
        raise InvalidArgumentError(f"minval must be less than maxval, but they are {lowest} and {limit}")
    values = _words(bits, count, dtype).view(f"u{dtype.size}")
    if count:
        values -= values // (limit - lowest) * (limit - lowest)  # Unlike %, division is vectorised.
    return values.view(dtype.numpy) + minval


def box_muller(words: Array, dtype: DType) -> Array:
    """Pairs of normal variates, as float32 for the narrower types."""
    values = to_unit_interval(words.ravel(), dtype if dtype.size == 8 else dtypes.float32)
    radius = np.sqrt(-2 * np.log(np.maximum(values[::2], SMALLEST_UNIFORM)))
    angle = np.multiply(values[1::2], math.tau, dtype=np.float64).astype(values.dtype, copy=False)
    np.multiply(np.sin(angle), radius, out=values[::2])
    np.multiply(np.cos(angle), radius, out=values[1::2])
    return values


def normal(bits: Bits, count: int, dtype: DType) -> Array:
    return box_muller(_words(bits, count + count % 2, dtype), dtype)[:count].astype(dtype.numpy, copy=False)


def truncated_normal(bits: Bits, count: int, dtype: DType) -> Array:
    """Each block's worth of variates has its own stretch of the stream, and reads on until it is full."""
    group = 2 if dtype.size == 8 else 4
    starts = np.arange(-(-count // group), dtype=np.uint64) * (group * RESERVE // WORDS_PER_BLOCK)

    def draw(positions: Array) -> Array:
        return box_muller(bits.blocks(positions), dtype).reshape(-1, group)

    result = draw(starts)
    pending = np.flatnonzero((np.abs(result) >= TRUNCATION).view(f"u{group}"))
    drawn = result[pending]
    while len(pending):
        drawn = np.hstack([drawn, draw(starts[pending] + drawn.shape[1] // group)])
        accepted = np.abs(drawn) < TRUNCATION
        ranks = accepted.cumsum(1)
        full = ranks[:, -1] >= group
        result[pending[full]] = drawn[accepted & (ranks <= group) & full[:, None]].reshape(-1, group)
        pending, drawn = pending[~full], drawn[~full]
    return result.ravel()[:count].astype(dtype.numpy, copy=False)


def shuffle(bits: Bits, x: Array) -> Array:
    """Permute the first axis, with one word for each row but the last."""
    if isinstance(bits, Fresh):
        return x.take(bits.generator.permutation(len(x)), 0)
    positions = np.arange(len(x) - 1)
    partners = positions + bits.words(len(x) - 1) % (len(x) - positions)
    order = list(range(len(x)))
    for i, j in enumerate(partners.tolist()):
        order[i], order[j] = order[j], order[i]
    return x.take(order, 0)


def categorical(bits: Bits, logits: Array, samples: int) -> Array:
    """Classes for each row. One whose logit is not finite is never drawn."""
    weights = logits.astype(np.float64)
    weights[~np.isfinite(weights)] = -np.inf
    weights -= weights.max(1, keepdims=True, initial=np.finfo(np.float64).min)
    totals = np.exp(weights, out=weights).cumsum(1, out=weights)
    targets = uniform(bits, len(logits) * samples, dtypes.float64).reshape(-1, samples) * totals[:, -1:]
    if len(totals) > max(_FEW_ROWS, samples):
        return search_rows(totals, targets, upper=True)
    return np.array([row.searchsorted(x, "right") for row, x in zip(totals, targets, strict=True)])
