"""A number for each run of a graph, which the kernels that users write can read."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar

from tailrace.core.dtypes import Array
from tailrace.core.process.with_blocks import call_with

_numbers = itertools.count(1)
_step = ContextVar("step", default=0)


def step_id() -> int:
    """An eager op is a step of its own."""
    return _step.get() or next(_numbers)


def in_new_step(run: Callable[..., list[Array]], *arguments: Array) -> list[Array]:
    return call_with(_step, next(_numbers), run, *arguments)
