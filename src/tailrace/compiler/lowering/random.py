"""Random ops. Philox gives any block of its stream from its number, so they are elementwise.

A stateful op's stream is one of the program's arguments. The op notes its position and advances it, and as
with a variable, the last position is stored only once the program has succeeded.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.reductions import reduce_axes
from tailrace.compiler.lowering.retyping import as_declared
from tailrace.compiler.lowering.rules import held_shape, held_type, lowers, result_shape, stream_owner
from tailrace.compiler.lowering.searching import upper_bound
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, typical
from tailrace.graph.nodes import Node
from tailrace.ops.random import philox
from tailrace.ops.random.distributions import MANTISSA_BITS, RESERVE, SMALLEST_UNIFORM, TRUNCATION
from tailrace.ops.random.philox import WORDS_PER_BLOCK

_BLOCKS_TRIED = 3  # for four truncated variates. About one group in 10^10 needs more.
_DOUBT = 2e-6  # A variate so near the limit might fall on its other side in the interpreter.
_MOST_TRUNCATED = 1 << 16  # Among more, one would often be in doubt.


class _Bits(NamedTuple):
    """A stream from some position on. Its parts are uint64."""

    key: Expr
    low: Expr
    high: Expr

    @classmethod
    def in_state(cls, state: View) -> "_Bits":
        """As a generator's variable holds it."""
        return cls(_entry(state, 2), _entry(state, 0), _entry(state, 1))

    def skip(self, blocks: Expr) -> "_Bits":
        low = self.low + blocks
        return _Bits(self.key, low, self.high + expr.cast(low < self.low, dtypes.uint64))

    def two_words(self, number: Expr) -> Expr:
        """The first is in the lower bits."""
        return expr.select(expr.equal(number & 1, 0), *philox.encrypt(*self.skip(number >> 1)))

    def word(self, number: Expr) -> Expr:
        return expr.cast(self.two_words(number >> 1) >> ((number & 1) << 5), dtypes.uint32)


def _entry(vector: View, k: int) -> Expr:
    return expr.cast(vector.at([ZERO + k]), dtypes.uint64)


def _number(index: Index) -> Expr:
    return expr.cast(scalar.index_value(index), dtypes.uint64)


def _advanced(state: View, blocks: Expr) -> View:
    moved = _Bits.in_state(state).skip(blocks)

    def element(i: Indices) -> Expr:
        k = scalar.index_value(i[0])
        counter = expr.cast(expr.select(k < 1, moved.low, moved.high), state.dtype)
        return expr.select(k < 2, counter, state.at(i))

    return View(state.dtype, state.shape, element)


def _scrambled(b: Builder, seed: View) -> list[View]:
    """The key and the counter that a pair of seeds stands for."""
    parts = philox.encrypt(philox.SCRAMBLING_KEY, _entry(seed, 0), _entry(seed, 1))
    key, high = (b.stored(View.holding(half, [1])) for half in parts)
    return [key, concatenate(b, [View.full([1], 0, dtypes.uint64), high], 0)]


def _require_philox(b: Builder, algorithm: View) -> None:
    number = algorithm.item()
    b.require((), lambda _: expr.equal(number, philox.ALGORITHM) | expr.equal(number, philox.AUTO_SELECT))


def _bits(b: Builder, node: Node, source: Sequence[View], variates: int) -> _Bits:
    """From the node's own stream, or a pair of seeds, or a key, a counter and an algorithm."""
    if not source:
        position = b.snapshot(stream := b.streams[stream_owner(node)])
        b.overwrite(stream, _advanced(position, expr.constant(variates, dtypes.uint64) * RESERVE))
        return _Bits.in_state(position)
    key, counter, *algorithm = _scrambled(b, *source) if len(source) == 1 else source
    for number in algorithm:
        _require_philox(b, number)
    return _Bits(_entry(key, 0), _entry(counter, 0), _entry(counter, 1))


def _has_shapes(node: Node, shapes: Sequence[tuple[int, ...]]) -> bool:
    """Its last inputs."""
    return [held_shape(x.static) for x in node.inputs[len(node.inputs) - len(shapes) :]] == list(shapes)


_SEEDS, _KEY = [(2,)], [(1,), (2,), ()]


@lowers("StatelessRandomGetAlg")
@lowers(
    "StatelessRandomGetKeyCounter",
    "StatelessRandomGetKeyCounterAlg",
    fits=partial(_has_shapes, shapes=_SEEDS),
)
def key_and_counter(b: Builder, node: Node, *seed: View) -> list[View]:
    stream = _scrambled(b, *seed) if seed else []
    return [*stream, View.full((), philox.ALGORITHM, dtypes.int32)][: len(node.dtypes)]


def _holds_a_stream(node: Node) -> bool:
    state = node.inputs[0].static
    shape = held_shape(state) or ()
    return (
        held_type(state) is dtypes.int64 and len(shape) == 1 and shape[0] >= 3 and _has_shapes(node, [(), ()])
    )


@lowers("RngReadAndSkip", writes=1, fits=_holds_a_stream)
def read_and_skip(b: Builder, node: Node, state: View, algorithm: View, variates: View) -> list[View]:
    _require_philox(b, algorithm)
    return [b.stored(_advanced(state, variates.item() * RESERVE)), state.along(0, range(3))]


def _unit_interval(word: Expr, dtype: DType = dtypes.float32) -> Expr:
    """The word gives the mantissa of a float in [1, 2)."""
    width = MANTISSA_BITS[dtype]
    mantissa = (expr.cast(word, dtypes.uint32) & (2**width - 1)) << (23 - width)
    return expr.bitcast(mantissa | 127 << 23, dtypes.float32) - 1


def _uniform_at(bits: _Bits, position: Expr, dtype: DType) -> Expr:
    if dtype is not dtypes.float64:
        return _unit_interval(bits.word(position), dtype)
    words = bits.two_words(position)
    return expr.bitcast((words << 32 | words >> 32) & (2**52 - 1) | 1023 << 52, dtype) - 1


def _normal_at(bits: _Bits, position: Expr) -> Expr:
    """By Box and Muller's method."""
    words = bits.two_words(position >> 1)
    first, second = _unit_interval(words), _unit_interval(words >> 32)
    radius = expr.call("sqrt", -2 * expr.call("log", expr.maximum(first, SMALLEST_UNIFORM)))
    angle = expr.cast(expr.cast(second, dtypes.float64) * math.tau, second.dtype)
    return radius * expr.select(expr.equal(position & 1, 0), expr.call("sin", angle), expr.call("cos", angle))


def _uniform(b: Builder, bits: _Bits, count: int, dtype: DType) -> View:
    computed = dtypes.float32 if dtype.size < 4 else dtype
    return b.compute(computed, [count], lambda i: _uniform_at(bits, _number(i[0]), dtype))


def _normal(b: Builder, bits: _Bits, count: int, _: DType) -> View:
    return b.compute(dtypes.float32, [count], lambda i: _normal_at(bits, _number(i[0])))


def _truncated_normal(b: Builder, bits: _Bits, count: int, _: DType) -> View:
    """Each group of four takes the first that are within the limit, from a stretch of its own."""
    groups, tried = ceil_div(count, WORDS_PER_BLOCK), _BLOCKS_TRIED * WORDS_PER_BLOCK
    stretch = WORDS_PER_BLOCK * RESERVE
    drawn = b.compute(
        dtypes.float32, [groups, tried], lambda i: _normal_at(bits, _number(i[0] * stretch + i[1]))
    )
    accepted = pointwise(b, lambda x: expr.cast(abs(x) < TRUNCATION, dtypes.int32), drawn)
    ranks = b.tiles.scan(b, accepted.reshape([groups, tried, 1]), "add", exclusive=True, reverse=False)
    ranks = ranks.reshape(drawn.shape)
    b.require(
        drawn.shape,
        lambda i: (ranks.at(i) >= WORDS_PER_BLOCK) | (abs(abs(drawn.at(i)) - TRUNCATION) > _DOUBT),
    )
    b.require([groups], lambda i: ranks.at([*i, ZERO + (tried - 1)]) >= WORDS_PER_BLOCK)

    def element(i: Indices) -> Expr:
        def term(k: Index) -> Expr:
            x, rank = drawn.at([i[0], k]), expr.cast(ranks.at([i[0], k]), dtypes.int64)
            return expr.select((abs(x) < TRUNCATION) & expr.equal(rank, scalar.index_value(i[1])), x, 0)

        return scalar.reduce("add", dtypes.float32, tried, term)

    chosen = b.compute(dtypes.float32, [groups, WORDS_PER_BLOCK], element).reshape([groups * WORDS_PER_BLOCK])
    return chosen.remap([count], lambda i: [scalar.clamped(scalar.index_value(i[0]), chosen.size)])


def _integers(b: Builder, bits: _Bits, count: int, dtype: DType, *bounds: View) -> View:
    draw, unsigned = (bits.two_words, dtypes.uint64) if dtype.size == 8 else (bits.word, dtypes.uint32)
    if not bounds:
        return b.compute(dtype, [count], lambda i: expr.cast(draw(_number(i[0])), dtype))
    lowest, limit = (bound.item() for bound in bounds)
    b.require((), lambda _: lowest < limit)
    width = expr.cast(limit - lowest, unsigned)
    return b.compute(
        dtype, [count], lambda i: expr.cast(expr.remainder(draw(_number(i[0])), width), dtype) + lowest
    )


def _sample(draw: Callable[..., View], sources: int, b: Builder, node: Node, _: View, *inputs: View) -> View:
    shape, dtype = result_shape(node), as_declared(node).dtypes[0]
    bits = _bits(b, node, inputs[:sources], count := math.prod(shape))
    if not count:
        return View.full(shape, 0, node.dtypes[0])
    return draw(b, bits, count, dtype, *inputs[sources:]).reshape(shape)


def _is_suitable(draw: Callable[..., View], node: Node) -> bool:
    """In float64, native code has no quicker sine than NumPy."""
    return draw not in (_normal, _truncated_normal) or node.dtypes[0] is not dtypes.float64


def _fits(draw: Callable[..., View], shapes: Sequence[tuple[int, ...]], node: Node) -> bool:
    is_too_many = draw is _truncated_normal and typical(math.prod(result_shape(node))) > _MOST_TRUNCATED
    return _has_shapes(node, shapes) and not is_too_many


def _declare(draw: Callable[..., View], stateful: str | None, stateless: str, bounds: int = 0) -> None:
    for name, source in ((stateful, []), (stateless, _SEEDS), (f"{stateless}V2", _KEY)):
        if name:
            conditions = {
                "when": partial(_is_suitable, draw),
                "fits": partial(_fits, draw, [*source, *[()] * bounds]),
            }
            lowers(name, lengths=("shape",), draws=not source, **conditions)(
                partial(_sample, draw, len(source))
            )


_declare(_uniform, "RandomUniform", "StatelessRandomUniform")
_declare(_normal, "RandomStandardNormal", "StatelessRandomNormal")
_declare(_truncated_normal, "TruncatedNormal", "StatelessTruncatedNormal")
_declare(_integers, "RandomUniformInt", "StatelessRandomUniformInt", bounds=2)
_declare(_integers, None, "StatelessRandomUniformFullInt")


@lowers("Multinomial", lengths=("num_samples",), draws=True)
@lowers("StatelessMultinomial", lengths=("num_samples",), fits=partial(_has_shapes, shapes=_SEEDS))
def categorical(b: Builder, node: Node, logits: View, _: View, *seed: View) -> View:
    """Find uniform variates among the running totals of the weights, which are float64."""
    (rows, samples), classes, wide = result_shape(node), logits.shape[1], dtypes.float64
    bits = _bits(b, node, seed, 2 * rows * ceil_div(samples, WORDS_PER_BLOCK) * WORDS_PER_BLOCK)
    if not (rows and samples):
        return View.full([rows, samples], 0, node.dtypes[0])
    finite = pointwise(b, lambda x: expr.select(abs(x) < math.inf, x, -math.inf), logits)

    def weight(x: Expr, largest: Expr) -> Expr:
        return expr.call(
            "exp", expr.cast(x, wide) - expr.maximum(expr.cast(largest, wide), np.finfo(float).min)
        )

    totals = pointwise(b, weight, finite, reduce_axes(b, "max", finite, [1]))
    if classes != 1:
        totals = b.tiles.scan(b, totals.reshape([rows, classes, 1]), "add", exclusive=False, reverse=False)
    totals, variates = (
        totals.reshape(logits.shape),
        _uniform(b, bits, rows * samples, wide).reshape([rows, samples]),
    )

    def element(i: Indices) -> Expr:
        row = totals.take(0, i[0])
        return expr.cast(upper_bound(row, variates.at(i) * row.at([ZERO + (classes - 1)])), node.dtypes[0])

    return b.compute(node.dtypes[0], [rows, samples], element)
