"""Random ops. Each distribution comes in up to three forms, which differ only in where the bits come from.

A stateful op has a stream for each node, which its two seeds start and each call advances; with
both seeds 0 its bits are fresh. A stateless op starts a stream from its inputs: a pair of seeds,
or in V2 a key, a counter and the number of an algorithm.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, FLOATS, INDEX, Attr, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.opdef import Effect, Kernel
from tailrace.core.registry import declare, op
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import (
    no_gradient,
)
from tailrace.ops.common.operands import INDEX_32, INDEX_64
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.random import distributions
from tailrace.ops.random.distributions import RESERVE
from tailrace.ops.random.philox import ALGORITHM, WORDS_PER_BLOCK
from tailrace.ops.random.streams import (
    KEYED,
    SEEDS,
    STATE_SIZE,
    Source,
    advance_generator,
    bits_source,
    check_algorithm,
    keyed_bits,
    seeded_bits,
)

# Takes bits, a count, a dtype and the op's bounds if it has any.
Distribution: TypeAlias = Callable[..., Array]

_WIDE_INTEGERS = INDEX | Types(dtypes.uint32, dtypes.uint64)


def requested_shape(shape: Array | Static, *_: Static) -> Any:
    return operands.counts(shape, "shape")


def _sample(draw: Distribution, source: Source, dtype: DType, shape: Array, *bounds: Array) -> Array:
    sizes = requested_shape(shape)
    for bound in bounds:
        operands.check_scalar(bound, "minval and maxval each")
    count = math.prod(sizes)
    if count * dtype.size >= 2**63:
        raise InvalidArgumentError(f"shape {shapes.show(sizes)} has too many elements")
    return draw(source(count * RESERVE), count, dtype, *bounds).reshape(sizes)


def _declare_stateful(name: str, draw: Distribution) -> None:
    def kernel(
        seed: int, seed2: int, dtype: DType, T: DType, context: KernelContext, node: Hashable
    ) -> Kernel:
        source = bits_source(context, seed, seed2, name, node, dtype=dtype, T=T)
        return lambda shape: _sample(draw, source, dtype, shape)

    attrs = {**SEEDS, "dtype": FLOATS, "T": INDEX}
    # Only the node itself sees its stream advance, so one whose result is unused may be dropped.
    declare(
        name,
        "shape: T -> output: dtype",
        attrs,
        kernel=kernel,
        shape=requested_shape,
        grad=no_gradient,
        effect=Effect.READS,
    )


def _declare_stateless(
    name: str,
    draw: Distribution,
    dtype: Attr | Types,
    bounds: str = "",
    shape_type: Attr | Types = INDEX_32,
    seed_type: Attr = INDEX_64,
) -> None:
    def from_seed(shape: Array, seed: Array, *bounds: Array, dtype: DType) -> Array:
        return _sample(draw, lambda blocks: seeded_bits(seed), dtype, shape, *bounds)

    def from_key(shape: Array, key: Array, counter: Array, alg: Array, *bounds: Array, dtype: DType) -> Array:
        return _sample(draw, lambda blocks: keyed_bits(key, counter, alg), dtype, shape, *bounds)

    declare(
        name,
        f"shape: T, seed: Tseed, {bounds} -> output: dtype",
        {"dtype": dtype, "T": shape_type, "Tseed": seed_type},
        compute=from_seed,
        shape=requested_shape,
        grad=no_gradient,
    )
    declare(
        f"{name}V2",
        f"shape: Tshape, {KEYED}, {bounds} -> output: dtype",
        {"dtype": dtype, "Tshape": INDEX_32},
        compute=from_key,
        shape=requested_shape,
        grad=no_gradient,
    )


for _stateful, _stateless, _draw in (
    ("RandomUniform", "StatelessRandomUniform", distributions.uniform),
    ("RandomStandardNormal", "StatelessRandomNormal", distributions.normal),
    ("TruncatedNormal", "StatelessTruncatedNormal", distributions.truncated_normal),
):
    _declare_stateful(_stateful, _draw)
    _declare_stateless(_stateless, _draw, FLOATS.default(dtypes.float32))
_declare_stateless(
    "StatelessRandomUniformInt", distributions.integers, INDEX, "minval: dtype, maxval: dtype", INDEX
)
_declare_stateless(
    "StatelessRandomUniformFullInt",
    distributions.full_integers,
    _WIDE_INTEGERS.default(dtypes.uint64),
    seed_type=_WIDE_INTEGERS.default(dtypes.int64),
)


@op("shape: T, minval: Tout, maxval: Tout -> output: Tout", **SEEDS, Tout=INDEX, T=INDEX)
class RandomUniformInt:
    effect = Effect.READS
    shape = requested_shape

    @staticmethod
    def kernel(
        seed: int, seed2: int, Tout: DType, T: DType, context: KernelContext, node: Hashable
    ) -> Kernel:
        source = bits_source(context, seed, seed2, "RandomUniformInt", node, Tout=Tout, T=T)
        return lambda *inputs: _sample(distributions.integers, source, Tout, *inputs)


def _shuffle(source: Source, x: Array) -> Array:
    if x.size <= 1 or len(x) <= 1:
        return x
    return distributions.shuffle(source(math.ceil((len(x) - 1) / WORDS_PER_BLOCK)), x)


@op("value: T -> output: T", **SEEDS, T=ANY)
class RandomShuffle:
    shape = same_shape
    effect = Effect.READS
    grad = no_gradient

    @staticmethod
    def kernel(seed: int, seed2: int, T: DType, context: KernelContext, node: Hashable) -> Kernel:
        source = bits_source(context, seed, seed2, "RandomShuffle", node, T=T)
        return lambda x: _shuffle(source, x)


@op(f"value: T, {KEYED} -> output: T", T=ANY)
class StatelessShuffle:
    shape = same_shape

    @staticmethod
    def compute(x: Array, key: Array, counter: Array, alg: Array) -> Array:
        bits = keyed_bits(key, counter, alg, InvalidArgumentError)
        return _shuffle(lambda blocks: bits, x)


def _samples_shape(logits: Array | Static, num_samples: Array | Static, *_: Static) -> Any:
    rows, classes = shapes.with_rank(logits.shape, 2, "logits")
    samples = operands.count(num_samples, "num_samples")
    if classes == 0:
        raise InvalidArgumentError(f"logits of shape {shapes.show(logits.shape)} have no classes")
    return rows, samples


def _multinomial(source: Source, dtype: DType, logits: Array, num_samples: Array) -> Array:
    rows, samples = _samples_shape(logits, num_samples)
    if not rows * samples:
        return np.empty((rows, samples), dtype.numpy)
    words = 2 * rows * (samples + -samples % WORDS_PER_BLOCK)
    return distributions.categorical(source(words * RESERVE), logits, samples).astype(dtype.numpy, copy=False)


@op("logits: T, num_samples: int32 -> output: output_dtype", **SEEDS, T=FLOATS, output_dtype=INDEX_64)
class Multinomial:
    """TensorFlow's draws depend on how its threads divide the rows. These are those of one thread."""

    effect = Effect.READS
    shape = _samples_shape

    @staticmethod
    def kernel(
        seed: int, seed2: int, T: DType, output_dtype: DType, context: KernelContext, node: Hashable
    ) -> Kernel:
        source = bits_source(context, seed, seed2, "Multinomial", node, T=T, output_dtype=output_dtype)
        return lambda logits, num_samples: _multinomial(source, output_dtype, logits, num_samples)


@op(
    "logits: T, num_samples: int32, seed: Tseed -> output: output_dtype",
    T=FLOATS,
    Tseed=INDEX_64,
    output_dtype=INDEX_64,
)
class StatelessMultinomial:
    shape = _samples_shape

    @staticmethod
    def compute(logits: Array, num_samples: Array, seed: Array, *, output_dtype: DType) -> Array:
        bits = seeded_bits(seed)
        return _multinomial(lambda blocks: bits, output_dtype, logits, num_samples)


def _key_and_counter(seed: Array) -> tuple[Array, Array]:
    stream = seeded_bits(seed)
    return np.array([stream.key], np.uint64), np.array(stream.halves(), np.uint64)


def _algorithm() -> Array:
    return np.array(ALGORITHM, np.int32)


declare("StatelessRandomGetAlg", "-> alg: int32", {}, compute=_algorithm, shape=lambda: ())
declare(
    "StatelessRandomGetKeyCounter",
    "seed: Tseed -> key: uint64, counter: uint64",
    {"Tseed": INDEX_64},
    compute=_key_and_counter,
    shape=lambda seed: ((1,), (2,)),
)
declare(
    "StatelessRandomGetKeyCounterAlg",
    f"seed: Tseed -> {KEYED}",
    {"Tseed": INDEX_64},
    compute=lambda seed: (*_key_and_counter(seed), _algorithm()),
    shape=lambda seed: ((1,), (2,), ()),
)


@op("resource: resource, alg: int32, delta: uint64 -> value: int64")
class RngReadAndSkip:
    """Give a generator's state, and advance it as far as `delta` variates could."""

    effect = Effect.WRITES

    @staticmethod
    def shape(*_: Static) -> Shape:
        return (STATE_SIZE,)

    @staticmethod
    def compute(handle: Array, alg: Array, delta: Array) -> Array:
        check_algorithm(alg, UnimplementedError)
        return advance_generator(handle, operands.scalar(delta, "delta") * RESERVE)
