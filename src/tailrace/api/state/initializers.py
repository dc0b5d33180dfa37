"""Callables that give a variable's first value from its shape and dtype."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from tailrace.api import random
from tailrace.api.arrays.constants import constant
from tailrace.api.arrays.creation import ones, zeros
from tailrace.core import dtypes
from tailrace.core.tensor import Tensor


@dataclass(eq=False)
class Initializer:
    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


class Zeros(Initializer):
    def __call__(self, shape: Any, dtype: Any = dtypes.float32) -> Tensor:
        return zeros(shape, dtype)


class Ones(Initializer):
    def __call__(self, shape: Any, dtype: Any = dtypes.float32) -> Tensor:
        return ones(shape, dtype)


@dataclass(eq=False)
class Constant(Initializer):
    value: Any = 0

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        return constant(self.value, dtype, shape)


@dataclass(eq=False)
class RandomNormal(Initializer):
    """With a seed, every call gives the same numbers."""

    mean: Any = 0.0
    stddev: Any = 0.05
    seed: int | None = None

    def __call__(self, shape: Any, dtype: Any = dtypes.float32) -> Tensor:
        if self.seed is None:
            return random.normal(shape, self.mean, self.stddev, dtype)
        return random.stateless_normal(shape, [self.seed, 0], self.mean, self.stddev, dtype)


@dataclass(eq=False)
class RandomUniform(Initializer):
    """With a seed, every call gives the same numbers."""

    minval: Any = -0.05
    maxval: Any = 0.05
    seed: int | None = None

    def __call__(self, shape: Any, dtype: Any = dtypes.float32) -> Tensor:
        if self.seed is None:
            return random.uniform(shape, self.minval, self.maxval, dtype)
        return random.stateless_uniform(shape, [self.seed, 0], self.minval, self.maxval, dtype)
