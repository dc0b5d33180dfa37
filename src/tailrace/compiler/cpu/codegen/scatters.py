"""Share a kernel whose addresses may repeat, by who owns the destination.

Each element is then combined by one thread, in the order of the loops, so the result is always the same.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Index, Var, extents_of
from tailrace.compiler.ir.kernels import Kernel
from tailrace.compiler.llvm.builder import I64, Value, Variable
from tailrace.core.sizes import is_multiple, sample, surely_below, typical

_SHORTEST_ROW = 48  # elements. A core that reads only some of shorter rows fetches the others too.
_FEWEST_ELEMENTS = 1 << 17  # Fewer are combined in one core's cache sooner than they are passed to another.
_ROWS_AT_ONCE = 256
_CYCLES_TO_LOOK = 2  # at a row's address


def disjoint_loops(kernel: Kernel) -> Sequence[Var]:
    """The outer loops of which each turn has addresses of its own, as the images of a batch do."""
    rest = kernel.address
    for depth, var in enumerate(kernel.vars[:-1]):
        if (stride := rest.stride(var)) is None:
            return kernel.vars[:depth]
        rest -= var.index * stride
        if not surely_below(rest.high - rest.low, stride):
            return kernel.vars[:depth]
    return kernel.vars[:-1]


@dataclass(frozen=True)
class OwnedRows:
    """A kernel's outer loops choose rows, which are the same or do not overlap. Those rows are the units."""

    loops: Sequence[Var]
    start: Index  # of a row
    length: int

    @classmethod
    def of(cls, kernel: Kernel) -> "OwnedRows | None":
        address, depth = kernel.address, len(kernel.vars)
        while depth and address.stride(kernel.vars[depth - 1]) not in (None, 0):
            depth -= 1
        inner = kernel.vars[depth:]
        start = scalar.Substitution(dict.fromkeys(inner, ZERO)).index(address)
        is_small = (
            typical(kernel.size) < _FEWEST_ELEMENTS
            or math.prod(map(typical, extents_of(inner))) < _SHORTEST_ROW
        )
        if not start.terms or is_small:
            return None
        within, length = address - start, min((k for _, k in start.terms), key=sample)
        are_apart = all(is_multiple(k, length) for _, k in start.terms) and surely_below(-1, start.low)
        is_inside = surely_below(-1, within.low) and surely_below(within.high, length)
        return cls(kernel.vars[:depth], start, length) if depth and are_apart and is_inside else None

    @property
    def count(self) -> int:
        return self.start.high // self.length + 1

    def workload(self, cycles: int) -> Workload:
        return Workload(self.count, cycles, _CYCLES_TO_LOOK * math.prod(map(typical, extents_of(self.loops))))

    @contextmanager
    def turns(self, e: Emitter) -> Iterator[dict[Var, Value]]:
        """Loop over those that fall in the range of units. They are listed first, which needs no branch."""
        code, total = e.code, math.prod(extents_of(self.loops))
        owns_all, listed = (e.end - e.begin).equals(self.count), code.stack(I64, _ROWS_AT_ONCE)
        low, span = e.begin * self.length, (e.end - e.begin) * self.length
        with code.loop(0, code.integer(total).ceil_div(_ROWS_AT_ONCE)) as part:
            first = part * _ROWS_AT_ONCE
            stop = (first + _ROWS_AT_ONCE).at_most(total)
            count = Variable(code.select(owns_all, stop - first, 0))
            with code.when(owns_all.equals(0)), code.loop(first, stop) as turn:
                with e.scope(e.digits(turn, self.loops)):
                    is_owned = code.compare("icmp ult", e.value(scalar.index_value(self.start)) - low, span)
                code.store_at(turn, listed, count.get())
                count.set(count.get() + code.convert("zext", is_owned, "i64"))
            with code.when(count.get() > 0), code.loop(0, count.get()) as k:
                yield e.digits(code.select(owns_all, first + k, code.load_at(I64, listed, k)), self.loops)
