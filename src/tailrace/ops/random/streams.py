"""Where random ops get their bits: a node's own stream, a pair of seeds, a key or a generator's variable."""

import weakref
from collections.abc import Callable, Container, Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.opdef import Attrs
from tailrace.core.process.locks import new_lock
from tailrace.core.resources import KernelContext, VariableState
from tailrace.ops.common import operands
from tailrace.ops.random.philox import ALGORITHM, AUTO_SELECT, Bits, Philox, fresh
from tailrace.ops.state.variables import variable_of

# Gives the bits for one call, which may use this many blocks.
Source: TypeAlias = Callable[[int], Bits]

_THREEFRY = 2
STATE_SIZE = 3  # A generator's variable holds the counter's halves, then the key.

SEEDS = {"seed": 0, "seed2": 0}
KEYED = "key: uint64, counter: uint64, alg: int32"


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
        super().__init__("random stream", dtypes.int64, (STATE_SIZE,))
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
        super().__init__("unseeded stream", dtypes.int64, (STATE_SIZE,))
        VariableState.all.remove(weakref.ref(self))

    @property
    def value(self) -> Array:
        return fresh().words(2 * STATE_SIZE).view(np.int64)


def restart_streams() -> None:
    _Stream.restarts += 1


def restart_count() -> int:
    return _Stream.restarts


def restart_streams_of(context: KernelContext) -> None:
    for stream in list(context.resources.values()):
        if isinstance(stream, _Stream):
            stream._restarts = -1


def restart_streams_at(context: KernelContext, nodes: Container[Hashable]) -> None:
    for key, stream in list(context.resources.items()):
        if isinstance(stream, _Stream) and isinstance(key, tuple) and key[-2] in nodes:
            stream._restarts = -1


def stream_key(*parts: Hashable) -> Hashable:
    """For a resource that is forgotten with the streams of its seeds, which are the first two parts."""
    return _Stream, *parts


def forget_streams(context: KernelContext, *seeds: int) -> None:
    """Those with this pair of seeds, or all."""
    for key in list(context.resources):
        if isinstance(key, tuple) and key[: 1 + len(seeds)] == stream_key(*seeds):
            context.resources.pop(key, None)


def _stream(
    context: KernelContext, seed: int, seed2: int, op_name: str, node: Hashable, types: Mapping[str, Any]
) -> _Stream | None:
    """Eager calls have no node, and share a stream if their op and attributes are the same."""
    if not seed and not seed2:
        return None
    key = stream_key(seed, seed2, op_name, node, frozenset(types.items()))
    return context.resource(key, lambda: _Stream(seed, seed2))


def bits_source(
    context: KernelContext, seed: int, seed2: int, op_name: str, node: Hashable, **types: Any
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


def check_algorithm(alg: Array, for_threefry: type[OpError]) -> None:
    number = operands.scalar(alg, "alg")
    if number not in (ALGORITHM, AUTO_SELECT):
        raise (for_threefry if number == _THREEFRY else InvalidArgumentError)(
            f"random algorithm {number} is not supported", fix=f"use Philox, which is number {ALGORITHM}"
        )


def keyed_bits(
    key: Array, counter: Array, alg: Array, for_threefry: type[OpError] = UnimplementedError
) -> Philox:
    check_algorithm(alg, for_threefry)
    if key.shape != (1,) or counter.ndim != 1 or len(counter) < 2:
        raise InvalidArgumentError(
            "Philox takes a key of shape [1] and a counter of shape [2], "
            f"not {shapes.show(key.shape)} and {shapes.show(counter.shape)}"
        )
    return Philox.of(key.item(), *counter[:2].tolist())


def advance_generator(handle: Array, blocks: int) -> Array:
    """Gives its state before."""
    state = variable_of(handle, dtypes.int64)
    with state.lock:
        old = state.read()
        if old.ndim != 1 or len(old) < STATE_SIZE:
            raise InvalidArgumentError(
                f"Philox's state is a vector of {STATE_SIZE}, not of shape {shapes.show(old.shape)}"
            )
        new = old.copy()
        new.view(np.uint64)[:2] = Philox.of(0, *old[:2].tolist()).skip(blocks).halves()
        state.update(new)
    return old[:STATE_SIZE]
