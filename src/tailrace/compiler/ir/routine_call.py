"""A routine as a kernel's tile. The kernel's output is a flag, which says that nothing was raised."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.kernels import Buffer
from tailrace.core.dtypes import DType
from tailrace.core.expr import Expr
from tailrace.core.routines import Routine


class Elements(NamedTuple):
    """An array that is a whole buffer."""

    buffer: Buffer
    is_written: bool
    parts: int = 1  # of each of the buffer's elements, which the routine may take as bytes


@dataclass(frozen=True)
class Share:
    """The start and stop of a range of units. Threads call the routine at once, on different ranges."""

    units: int
    cycles: int  # for all of them


@dataclass(frozen=True)
class Scratch:
    """An array that each thread has for itself, and that keeps nothing between calls. One may be passed."""

    size: int
    dtype: DType


Argument: TypeAlias = "Elements | Share | Scratch | Expr | tuple[Argument, ...] | list[Argument]"


@dataclass(frozen=True, eq=False)
class RoutineCall:
    routine: Routine[..., Any]
    arguments: tuple[Argument, ...]
    results: Buffer  # a 64-bit word for each scalar that it returns
    flops = 0
    may_repeat = False

    @property
    def operands(self) -> list[Buffer]:
        return [*dict.fromkeys(_buffers(self.arguments)), self.results]

    @property
    def share(self) -> Share | None:
        """With one, the flag must start as true."""
        return next((x for x in self.arguments if isinstance(x, Share)), None)

    def __str__(self) -> str:
        return f"routine {self.routine.function.__name__}"


def _buffers(argument: Argument) -> Iterator[Buffer]:
    if isinstance(argument, Elements):
        yield argument.buffer
    elif isinstance(argument, Expr):
        yield from (x.data[0] for x in scalar.walk(argument) if x.op == "load")
    elif not isinstance(argument, Share | Scratch):
        for part in argument:
            yield from _buffers(part)
