"""`tr.nn.experimental`."""

from functools import partial
from typing import Any

from tailrace.api.nn.activations import dropout_by
from tailrace.api.random.stateless import stateless_uniform


def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: str | None = None
) -> Any:
    draw = partial(stateless_uniform, seed=seed, alg="auto_select" if rng_alg is None else rng_alg)
    return dropout_by(draw, x, rate, noise_shape, name)


def general_dropout(
    x: Any, rate: Any, uniform_sampler: Any, noise_shape: Any = None, name: str | None = None
) -> Any:
    """`uniform_sampler(shape=..., dtype=...)` gives the random numbers, in [0, 1)."""
    return dropout_by(
        lambda shape, dtype: uniform_sampler(shape=shape, dtype=dtype), x, rate, noise_shape, name
    )
