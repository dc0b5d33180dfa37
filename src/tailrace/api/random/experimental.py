"""`tr.random.experimental`: older names."""

from tailrace.api.random.generator import (
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from tailrace.api.random.stateless import Algorithm, fold_in, split

__all__ = [
    "Algorithm",
    "Generator",
    "create_rng_state",
    "get_global_generator",
    "set_global_generator",
    "stateless_fold_in",
    "stateless_split",
]

stateless_fold_in, stateless_split = fold_in, split
