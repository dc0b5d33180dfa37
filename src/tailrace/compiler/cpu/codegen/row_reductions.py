"""Split a kernel that reduces each row, as softmax and the norms do, into phases over a block of rows.

One row's reduction, folded across lanes, is a long chain that all else in the row waits for. In a phase
the rows are independent, so the processor overlaps them. What a reduction and the result both need,
such as an exponential, is computed once and kept in the first-level cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, extents_of, indices_of
from tailrace.compiler.ir.kernels import Block, Buffer, Kernel, Role
from tailrace.core.expr import Expr
from tailrace.core.sizes import ceil_div, maximum, minimum, typical

_BLOCK_ELEMENTS, _MOST_ROWS = 4096, 16
_ELEMENTS_IN_A_LINE = 16
_LONGEST_KEPT = 1 << 15
_WORTH_KEEPING = 12  # operations


@dataclass(frozen=True)
class Phases:
    rows: Sequence[Var]
    slot: Var  # a row's place in its block
    early: list[tuple[Buffer, Kernel]]  # each for one row, into a buffer of the thread's own
    last: Kernel

    @classmethod
    def of(cls, kernel: Kernel, may_be_scalar: bool) -> "Phases | None":
        """If the result may be computed without lanes, each element of it may be a row."""
        reductions = [x for x in kernel.nodes if x.op == "reduce" and scalar.free(x) <= set(kernel.vars)]
        if not kernel.vars or not reductions or kernel.combiner:
            return None
        outer, columns = kernel.vars[:-1], kernel.vars[-1:]
        if may_be_scalar and len(reductions) > 1 and all(columns[0] in scalar.free(x) for x in reductions):
            outer, columns = kernel.vars, ()
        if not outer or not all(outer[-1] in scalar.free(x) <= set(outer) for x in reductions):
            return None
        length = reduce(maximum, (var.extent for var in (*columns, *(x.data[1] for x in reductions))))
        most = min(_MOST_ROWS, typical(math.prod(extents_of(outer))))
        slot = Var(maximum(minimum(_BLOCK_ELEMENTS // maximum(length, 1), most), 1))
        early: list[tuple[Buffer, Kernel]] = []
        kept: dict[Expr, Expr] = {}

        def keep(value: Expr, *variables: Var) -> Buffer:
            stride = _row_stride(variables)
            buffer = Buffer("row", value.dtype, slot.extent * stride, Role.STATE, Block(1))
            address = sum(indices_of(variables), slot.index * stride)
            early.append(
                (buffer, Kernel(variables, address, scalar.Substitution({}, kept)(value), kernel.labels))
            )
            kept[value] = scalar.load(buffer, address)
            return buffer

        for reduction in reductions:
            if columns and (common := _also_in_result(kernel, reduction, kept)):
                term, in_result = common
                address = slot.index * _row_stride(columns) + reduction.data[1].index
                kept[term] = scalar.load(keep(in_result, *columns), address)
            keep(reduction)
        last = replace(kernel, vars=columns, value=scalar.Substitution({}, kept)(kernel.value))
        return cls(outer, slot, early, last)


def _row_stride(columns: Sequence[Var]) -> int:
    return ceil_div(columns[0].extent, _ELEMENTS_IN_A_LINE) * _ELEMENTS_IN_A_LINE if columns else 1


def _also_in_result(kernel: Kernel, reduction: Expr, kept: dict[Expr, Expr]) -> tuple[Expr, Expr] | None:
    """The largest costly part of a reduction's term that the result uses too, as each of them spells it."""
    var, column = reduction.data[1], kernel.vars[-1]
    if var.extent != column.extent or typical(column.extent) > _LONGEST_KEPT:
        return None
    respelled, present = scalar.Substitution({var: column.index}, {x: x for x in kept}), set(kernel.nodes)
    for term in reversed(scalar.walk(reduction.args[0])):
        if var in scalar.free(term) <= {var, *kernel.vars} and respelled(term) in present:
            parts = scalar.walk(scalar.Substitution({}, kept)(term))
            is_costly = sum(scalar.cost(x) for x in parts if var in scalar.free(x)) > _WORTH_KEEPING
            return (term, respelled(term)) if is_costly else None
    return None
