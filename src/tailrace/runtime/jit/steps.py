"""A number for each run of a graph, which the kernels that users write can read."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar

from tailrace.core.dtypes import Array
from tailrace.core.process.with_blocks import call_with
from tailrace.runtime.jit.executable import Executable

_numbers = itertools.count(1)
_step = ContextVar("step", default=0)


def step_id() -> int:
    """An eager op is a step of its own."""
    return _step.get() or next(_numbers)


class SteppedExecutable(Executable):
    """Only graphs with such kernels pay for the count."""

    @property
    def run(self) -> Callable[..., list[Array]]:
        return self._step

    @run.setter
    def run(self, run: Callable[..., list[Array]]) -> None:
        self._run = run

    def _step(self, *arguments: Array) -> list[Array]:
        return call_with(_step, next(_numbers), self._run, *arguments)
