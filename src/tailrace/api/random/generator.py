"""A stream of random numbers whose state is a variable, so that it can be saved, restored and split."""

import os
from typing import Any, Self

import numpy as np

from tailrace.api.distribute.context import active_part, standpoint
from tailrace.api.distribute.values import DistributedValues
from tailrace.api.random.stateful import scaled
from tailrace.api.random.stateless import Algorithm, Key, algorithm_number, keyed_uniform
from tailrace.api.state.module import Module
from tailrace.api.state.variable import Variable
from tailrace.api.wrapping import as_shape, as_tensor
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.process import determinism
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.build.tracing import init_scope

_STATE_SIZE = 3  # the counter's halves, then the key
_WORD = 2**64


def _as_state(words: Any) -> Any:
    if isinstance(words, Operand) or any(isinstance(word, Operand) for word in words):
        return converted(as_tensor(words), dtypes.int64)
    return np.array([int(word) % _WORD for word in words], np.uint64).view(np.int64)


def create_rng_state(seed: Any, alg: Any) -> Any:
    """From one integer of any size, or from up to three."""
    algorithm_number(alg)
    if isinstance(seed, int | np.integer):
        seed = [int(seed) >> (64 * k) for k in range(_STATE_SIZE)]
    words = [int(word) for word in seed][:_STATE_SIZE]
    return _as_state([0] * (_STATE_SIZE - len(words)) + words)


class Generator(Module):
    """Make one with `from_seed`, `from_state`, `from_key_counter` or `from_non_deterministic_state`."""

    def __init__(self, copy_from: "Generator | None" = None, state: Any = None, alg: Any = None) -> None:
        super().__init__()
        if copy_from is not None:
            state, alg = copy_from.state.read_value(), copy_from.algorithm
        if state is None or alg is None:
            raise invalid("a generator needs another to copy, or a state and an algorithm")
        self._alg = algorithm_number(alg)
        if not isinstance(state, Variable):
            state = Variable(_as_state(state), trainable=False, name="StateVar")
        state.shape.assert_is_compatible_with([_STATE_SIZE])
        self._state_var: Variable = state

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Self:
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Self:
        alg = Algorithm.PHILOX if alg is None else alg
        return cls(state=create_rng_state(seed, alg), alg=alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Self:
        determinism.refuse_fresh_bits(fix="use Generator.from_seed, and set_global_generator")
        return cls.from_seed(int.from_bytes(os.urandom(8 * _STATE_SIZE)), alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Self:
        return cls(state=[*counter, key], alg=alg)

    @property
    def state(self) -> Variable:
        return self._state_var

    @property
    def algorithm(self) -> int:
        return self._alg

    @property
    def key(self) -> Tensor:
        return self._state_var[-1]

    def reset(self, state: Any) -> None:
        self._state_var.assign(_as_state(state))

    def reset_from_seed(self, seed: Any) -> None:
        self.reset(create_rng_state(seed, self._alg))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        self.reset([*counter, key])

    def skip(self, delta: Any) -> Tensor:
        """Advance as if so many numbers had been drawn. Gives the state before."""
        state, count = self._state_var, converted(as_tensor(delta), dtypes.uint64)
        if not isinstance(state, DistributedValues) or active_part.get():
            return raw.RngReadAndSkip(state, self._alg, count)
        befores = [raw.RngReadAndSkip(part, self._alg, count) for part in state.values]
        return befores[0]

    def _reserve(self, shape: Any) -> tuple[Tensor, Key]:
        sizes = as_shape(shape)
        before = raw.Bitcast(self.skip(raw.Prod(sizes, 0)), type=dtypes.uint64)
        return sizes, (self._for_replica(before[2:]), before[:2], self._alg)

    def _for_replica(self, key: Tensor) -> Tensor:
        """If it was made in a strategy's scope, each replica draws with a key of its own."""
        here = standpoint.get()
        if self._state_var._distribute_strategy is None or here is None or here.replica_context is None:
            return key
        counter = converted(raw.Pack([here.replica_context.replica_id_in_sync_group, 0]), dtypes.uint64)
        return raw.StatelessRandomUniformFullIntV2([1], key, counter, self._alg, dtype=dtypes.uint64)

    def normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        sizes, key = self._reserve(shape)
        return scaled(raw.StatelessRandomNormalV2(sizes, *key, dtype=dtype, name=name), mean, stddev)

    def truncated_normal(
        self,
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        sizes, key = self._reserve(shape)
        return scaled(raw.StatelessTruncatedNormalV2(sizes, *key, dtype=dtype, name=name), mean, stddev)

    def uniform(
        self,
        shape: Any,
        minval: Any = 0,
        maxval: Any = None,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        return keyed_uniform(*self._reserve(shape), minval, maxval, dtypes.as_dtype(dtype), name)

    def uniform_full_int(self, shape: Any, dtype: Any = dtypes.uint64, name: str | None = None) -> Tensor:
        sizes, key = self._reserve(shape)
        return raw.StatelessRandomUniformFullIntV2(sizes, *key, dtype=dtype, name=name)

    def binomial(
        self, shape: Any, counts: Any, probs: Any, dtype: Any = dtypes.int32, name: str | None = None
    ) -> Tensor:
        """`shape` must end with the shape to which counts and probs broadcast."""
        return raw.StatefulRandomBinomial(
            self._state_var, self._alg, as_shape(shape), counts, probs, dtype=dtype, name=name
        )

    def make_seeds(self, count: Any = 1) -> Tensor:
        """Seeds for the stateless functions, as columns."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return raw.Pack([keys, raw.ZerosLike(keys)])

    def split(self, count: int = 1) -> list["Generator"]:
        """So many new generators, independent of this one and of each other."""
        keys = self.uniform_full_int([count], dtypes.int64)
        return [Generator(state=convert_to_tensor([0, 0, key]), alg=self._alg) for key in keys]


_global: list[Generator] = []


def get_global_generator() -> Generator:
    if not _global:
        with init_scope():
            _global.append(Generator.from_non_deterministic_state())
    return _global[0]


def set_global_generator(generator: Generator) -> None:
    _global[:] = [generator]
