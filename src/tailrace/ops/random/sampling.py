"""Random ops. Each distribution comes in up to three forms, which differ only in where the bits come from.

A stateful op has a stream for each node, which its two seeds start and each call advances; with
both seeds 0 its bits are fresh. A stateless op starts a stream from its inputs: a pair of seeds,
or in V2 a key, a counter and the number of an algorithm.
"""

import math
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, FLOATS, INDEX, Attr, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.opdef import Attrs, Effect, Kernel
from tailrace.core.process.locks import new_lock
from tailrace.core.registry import declare, op
from tailrace.core.resources import KernelContext, VariableState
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
from tailrace.ops.random.philox import ALGORITHM, AUTO_SELECT, WORDS_PER_BLOCK, Bits, Philox, fresh
from tailrace.ops.state.variables import variable_of

# Takes bits, a count, a dtype and the op's bounds if it has any.
Distribution: TypeAlias = Callable[..., Array]
# Gives the bits for one call, which may use this many blocks.
Source: TypeAlias = Callable[[int], Bits]

_THREEFRY = 2
_STATE_SIZE = 3  # A generator's variable holds the counter's halves, then the key.

_SEEDS = {"seed": 0, "seed2": 0}
_WIDE_INTEGERS = INDEX | Types(dtypes.uint32, dtypes.uint64)
_KEYED = "key: uint64, counter: uint64, alg: int32"


class _Stream:
    restarts = 0
    _variable: "_Position | None" = None

    def __init__(self, seed: int, seed2: int) -> None:
        self._first = self._next = Philox.of(seed, 0, seed2)
        self._lock, self._restarts = new_lock(), _Stream.restarts

    def reserve(self, blocks: int) -> Philox:
        with self._lock:
            if self._restarts != _Stream.restarts:
                self._next, self._restarts = self._first, _Stream.restarts
            start, self._next = self._next, self._next.skip(blocks)
        return start

    def variable(self) -> "_Position":
        with self._lock:
            self._variable = self._variable or _Position(self)
            return self._variable


class _Position(VariableState):
    """A stream as native code sees it: a variable like a generator's."""

    def __init__(self, stream: _Stream) -> None:
        super().__init__("random stream", dtypes.int64, (_STATE_SIZE,))
        VariableState.all.remove(weakref.ref(self))  # It holds no memory.
        self._stream, self.lock = stream, stream._lock

    @property
    def value(self) -> Array:
        position = self._stream.reserve(0)
        return np.array([*position.halves(), position.key], np.uint64).view(np.int64)

    def update(self, value: Array | None) -> None:
        assert value is not None
        low, high, key = value.tolist()
        self._stream._next = Philox.of(key, low, high)


class FreshPosition(VariableState):
    """Native code's stream for ops without seeds. Each call starts somewhere new, and none stores it."""

    def __init__(self) -> None:
        super().__init__("unseeded stream", dtypes.int64, (_STATE_SIZE,))
        VariableState.all.remove(weakref.ref(self))

    @property
    def value(self) -> Array:
        return fresh().words(2 * _STATE_SIZE).view(np.int64)


def restart_streams() -> None:
    _Stream.restarts += 1


def restart_count() -> int:
    return _Stream.restarts


def restart_streams_of(context: KernelContext) -> None:
    for stream in list(context.resources.values()):
        if isinstance(stream, _Stream):
            stream._restarts = -1


def forget_streams(context: KernelContext, *seeds: int) -> None:
    """Those with this pair of seeds, or all."""
    for key in list(context.resources):
        if isinstance(key, tuple) and key[: 1 + len(seeds)] == (_Stream, *seeds):
            context.resources.pop(key, None)


def _stream(
    context: KernelContext, seed: int, seed2: int, op_name: str, node: Hashable, types: Mapping[str, DType]
) -> _Stream | None:
    """Eager calls have no node, and share a stream if their op and attributes are the same."""
    if not seed and not seed2:
        return None
    key = _Stream, seed, seed2, op_name, node, frozenset(types.items())
    return context.resource(key, lambda: _Stream(seed, seed2))


def bits_source(
    context: KernelContext, seed: int, seed2: int, op_name: str, node: Hashable, **types: DType
) -> Source:
    stream = _stream(context, seed, seed2, op_name, node, types)
    return stream.reserve if stream else lambda blocks: fresh()


def position_of(op_name: str, attrs: Attrs, context: KernelContext) -> VariableState:
    """Where a stateful op's next bits come from."""
    types = {name: value for name, value in attrs.items() if isinstance(value, DType)}
    context = attrs.get("_context", context)
    stream = _stream(context, attrs["seed"], attrs["seed2"], op_name, attrs.get("_node"), types)
    return stream.variable() if stream else context.resource(FreshPosition, FreshPosition)


def seeded_bits(seed: Array) -> Philox:
    shapes.merge(seed.shape, (2,), "the seed's shape and that of a pair")
    return Philox.scrambled(*seed.tolist())


def _check_algorithm(alg: Array, for_threefry: type[OpError]) -> None:
    number = operands.scalar(alg, "alg")
    if number not in (ALGORITHM, AUTO_SELECT):
        raise (for_threefry if number == _THREEFRY else InvalidArgumentError)(
            f"random algorithm {number} is not supported", fix=f"use Philox, which is number {ALGORITHM}"
        )


def _keyed(
    key: Array, counter: Array, alg: Array, for_threefry: type[OpError] = UnimplementedError
) -> Philox:
    _check_algorithm(alg, for_threefry)
    if key.shape != (1,) or counter.ndim != 1 or len(counter) < 2:
        raise InvalidArgumentError(
            "Philox takes a key of shape [1] and a counter of shape [2], "
            f"not {shapes.show(key.shape)} and {shapes.show(counter.shape)}"
        )
    return Philox.of(key.item(), *counter[:2].tolist())


def _requested_shape(shape: Array | Static, *_: Static) -> Any:
    return operands.counts(shape, "shape")


def _sample(draw: Distribution, source: Source, dtype: DType, shape: Array, *bounds: Array) -> Array:
    sizes = _requested_shape(shape)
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

    attrs = {**_SEEDS, "dtype": FLOATS, "T": INDEX}
    # Only the node itself sees its stream advance, so one whose result is unused may be dropped.
    declare(
        name,
        "shape: T -> output: dtype",
        attrs,
        kernel=kernel,
        shape=_requested_shape,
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
        return _sample(draw, lambda blocks: _keyed(key, counter, alg), dtype, shape, *bounds)

    declare(
        name,
        f"shape: T, seed: Tseed, {bounds} -> output: dtype",
        {"dtype": dtype, "T": shape_type, "Tseed": seed_type},
        compute=from_seed,
        shape=_requested_shape,
        grad=no_gradient,
    )
    declare(
        f"{name}V2",
        f"shape: Tshape, {_KEYED}, {bounds} -> output: dtype",
        {"dtype": dtype, "Tshape": INDEX_32},
        compute=from_key,
        shape=_requested_shape,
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


@op("shape: T, minval: Tout, maxval: Tout -> output: Tout", **_SEEDS, Tout=INDEX, T=INDEX)
class RandomUniformInt:
    effect = Effect.READS
    shape = _requested_shape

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


@op("value: T -> output: T", **_SEEDS, T=ANY)
class RandomShuffle:
    shape = same_shape
    effect = Effect.READS
    grad = no_gradient

    @staticmethod
    def kernel(seed: int, seed2: int, T: DType, context: KernelContext, node: Hashable) -> Kernel:
        source = bits_source(context, seed, seed2, "RandomShuffle", node, T=T)
        return lambda x: _shuffle(source, x)


@op(f"value: T, {_KEYED} -> output: T", T=ANY)
class StatelessShuffle:
    shape = same_shape

    @staticmethod
    def compute(x: Array, key: Array, counter: Array, alg: Array) -> Array:
        bits = _keyed(key, counter, alg, InvalidArgumentError)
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


@op("logits: T, num_samples: int32 -> output: output_dtype", **_SEEDS, T=FLOATS, output_dtype=INDEX_64)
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
    f"seed: Tseed -> {_KEYED}",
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
        return (_STATE_SIZE,)

    @staticmethod
    def compute(handle: Array, alg: Array, delta: Array) -> Array:
        _check_algorithm(alg, UnimplementedError)
        state, blocks = variable_of(handle, dtypes.int64), operands.scalar(delta, "delta") * RESERVE
        with state.lock:
            old = state.read()
            if old.ndim != 1 or len(old) < _STATE_SIZE:
                raise InvalidArgumentError(
                    f"Philox's state is a vector of {_STATE_SIZE}, not of shape {shapes.show(old.shape)}"
                )
            new = old.copy()
            new.view(np.uint64)[:2] = Philox.of(0, *old[:2].tolist()).skip(blocks).halves()
            state.update(new)
        return old[:_STATE_SIZE]
