"""Stateless random ops. Philox gives any block of its stream from its number, so they are elementwise."""

import math
from collections.abc import Sequence

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.rules import held_shape, lowers, result_shape
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.graph.nodes import Node
from tailrace.ops.random import philox
from tailrace.ops.random.distributions import SMALLEST_UNIFORM


def _entry(vector: View, k: int) -> Expr:
    return expr.cast(vector.at([ZERO + k]), dtypes.uint64)


def _scrambled(b: Builder, seed: View) -> list[View]:
    """The key and the counter that a pair of seeds stands for."""
    halves = philox.encrypt(philox.SCRAMBLING_KEY, _entry(seed, 0), _entry(seed, 1))
    key, high = (b.stored(View.holding(half, [1])) for half in halves)
    return [key, concatenate(b, [View.full([1], 0, dtypes.uint64), high], 0)]


def _takes_seeds(node: Node) -> bool:
    return held_shape(node.inputs[-1].static) == (2,)


def _takes_a_key(node: Node) -> bool:
    return [held_shape(x.static) for x in node.inputs[1:]] == [(1,), (2,), ()]


@lowers("StatelessRandomGetAlg")
@lowers("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", fits=_takes_seeds)
def key_and_counter(b: Builder, node: Node, *seed: View) -> list[View]:
    stream = _scrambled(b, *seed) if seed else []
    return [*stream, View.full((), philox.ALGORITHM, dtypes.int32)][: len(node.dtypes)]


def _stream(b: Builder, inputs: Sequence[View]) -> Sequence[View]:
    if len(inputs) == 1:
        return _scrambled(b, *inputs)
    number = inputs[2].item()
    b.require((), lambda _: expr.equal(number, philox.ALGORITHM) | expr.equal(number, philox.AUTO_SELECT))
    return inputs[:2]


def _half_block(key: View, counter: View, number: Expr) -> Expr:
    """Two words of the stream, the first in the lower bits."""
    first = _entry(counter, 0)
    low = first + (number >> 1)
    halves = philox.encrypt(_entry(key, 0), low, _entry(counter, 1) + expr.cast(low < first, dtypes.uint64))
    return expr.select(expr.equal(number & 1, 0), *halves)


def _to_float32(words: Expr) -> Expr:
    """The lower word gives the mantissa of a float in [1, 2)."""
    return expr.bitcast(expr.cast(words, dtypes.uint32) & (2**23 - 1) | 127 << 23, dtypes.float32) - 1


def _uniform(key: View, counter: View, position: Expr, dtype: dtypes.DType) -> Expr:
    if dtype is dtypes.float64:
        words = _half_block(key, counter, position)
        return expr.bitcast((words << 32 | words >> 32) & (2**52 - 1) | 1023 << 52, dtype) - 1
    return _to_float32(_half_block(key, counter, position >> 1) >> ((position & 1) << 5))


def _box_muller(first: Expr, second: Expr, position: Expr) -> Expr:
    radius = expr.call("sqrt", -2 * expr.call("log", expr.maximum(first, SMALLEST_UNIFORM)))
    angle = expr.cast(expr.cast(second, dtypes.float64) * math.tau, second.dtype)
    return radius * expr.select(expr.equal(position & 1, 0), expr.call("sin", angle), expr.call("cos", angle))


def _is_float32(node: Node) -> bool:
    """In float64, native code has no quicker sine than NumPy."""
    return node.dtypes[0] is dtypes.float32


@lowers("StatelessRandomUniform", lengths=("shape",), fits=_takes_seeds)
@lowers("StatelessRandomUniformV2", lengths=("shape",), fits=_takes_a_key)
@lowers("StatelessRandomNormal", lengths=("shape",), when=_is_float32, fits=_takes_seeds)
@lowers("StatelessRandomNormalV2", lengths=("shape",), when=_is_float32, fits=_takes_a_key)
def sample(b: Builder, node: Node, _: View, *inputs: View) -> View:
    (key, counter), dtype, shape = _stream(b, inputs), node.dtypes[0], result_shape(node)

    def element(i: Indices) -> Expr:
        position = expr.cast(scalar.index_value(i[0]), dtypes.uint64)
        if "Uniform" in node.op_name:
            return _uniform(key, counter, position, dtype)
        words = _half_block(key, counter, position >> 1)
        return _box_muller(_to_float32(words), _to_float32(words >> 32), position)

    return b.compute(dtype, [math.prod(shape)], element).reshape(shape)
