"""The expressions that kernels add to those of ops, and ways to walk and rewrite them.

op           data                value
load         (Buffer, Index)     an element of a buffer
size         Size                a length that the call gives, as int64
index        Index               the index itself, as int64
reduce       (combiner, Var)     its one argument, combined over the variable's range
accumulator  Index               what a tile computed for this column of the current row
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeAlias

import numpy as np

from tailrace.compiler.ir.index import (
    ZERO,
    Atom,
    Division,
    Dynamic,
    Index,
    Var,
    dynamic_index,
    interned_atoms,
)
from tailrace.core import dtypes, expr
from tailrace.core.dtypes import Array, DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_symbolic

Loops: TypeAlias = tuple[Var, ...]

_MOST_UNROLLED = 4
_free: dict[Expr, frozenset[Var]] = {}


class Memory(Hashable, Protocol):
    """What an expression needs to know of a buffer."""

    dtype: DType
    data: Array | None  # if it is known already
    narrow_types: frozenset[DType]


@contextmanager
def interning() -> Iterator[None]:
    """Expressions and indices that are made inside are forgotten at the end."""
    try:
        yield
    finally:
        for table in (expr.interned, interned_atoms, _free):
            table.clear()


def load(buffer: Memory, address: Index) -> Expr:
    if buffer.data is not None and not address.terms:
        return expr.constant(buffer.data.flat[address.constant], buffer.dtype)
    return Expr("load", buffer.dtype, data=(buffer, address))


def index_value(index: Index) -> Expr:
    return (
        Expr("index", dtypes.int64, data=index)
        if index.terms
        else expr.constant(index.constant, dtypes.int64)
    )


def clamped(value: Expr, extent: int) -> Index:
    """An integer as an index. Clamping makes every load safe; a separate check reports bad values."""
    if extent in (0, 1):
        return ZERO
    if value.op == "const" and not is_symbolic(extent):
        return ZERO + min(max(value.value, 0), extent - 1)
    inside = expr.minimum(expr.maximum(expr.cast(value, dtypes.int64), 0), extent - 1)
    return dynamic_index(inside, extent, free(inside))


def neutral(combiner: str, dtype: DType) -> Expr:
    """The value of a reduction over nothing."""
    if combiner not in ("max", "min", "larger"):
        return expr.constant(combiner in ("mul", "and"), dtype)
    lowest, highest = (
        (-np.inf, np.inf) if dtype.is_floating else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
    )
    return expr.constant(highest if combiner == "min" else lowest, dtype)


def fold(combiner: str, terms: Sequence[Expr]) -> Expr:
    total = terms[0]
    for term in terms[1:]:
        total = Expr(combiner, total.dtype, (total, term))
    return total


def reduce(combiner: str, dtype: DType, extent: int, term: Callable[[Index], Expr]) -> Expr:
    """Combine term(0) to term(extent - 1) with add, mul, max, min, and or or.

    The combiner "larger" is a max that skips NaN.
    """
    if not is_symbolic(extent) and extent <= _MOST_UNROLLED:
        start = [neutral(combiner, dtype)] if combiner == "larger" or not extent else []
        return fold(combiner, start + [term(ZERO + i) for i in range(extent)])
    var = Var(extent)
    return Expr("reduce", dtype, (term(var.index),), (combiner, var))


def index_of(node: Expr) -> Index | None:
    return node.data[1] if node.op == "load" else node.data if node.op in ("index", "accumulator") else None


def children(node: Expr) -> Sequence[Expr]:
    index = index_of(node)
    return node.args if index is None else index.computed


def free(node: Expr) -> frozenset[Var]:
    """The loop variables that the value depends on."""
    found = _free.get(node)
    if found is None:
        index = index_of(node)
        found = frozenset().union(*map(free, node.args)) if index is None else index.free
        _free[node] = found = found - {node.data[1]} if node.op == "reduce" else found
    return found


def walk(root: Expr) -> list[Expr]:
    """Each distinct expression once, operands first."""
    seen: dict[Expr, None] = {}
    _visit(root, seen)
    return list(seen)


def _visit(node: Expr, seen: dict[Expr, None]) -> None:
    """As a closure it would be a cycle, and leave every walk to the garbage collector."""
    for child in children(node):
        if child not in seen:
            _visit(child, seen)
    seen[node] = None


def placements(root: Expr, loops: Loops) -> Iterator[tuple[Expr, Loops]]:
    """Each expression with the loops around it, once it is hoisted out of those that it can leave."""
    seen: set[tuple[Expr, Loops]] = set()
    pending = [(root, loops)]
    while pending:
        node, around = pending.pop()
        needs = free(node)
        while around and around[-1] not in needs:
            around = around[:-1]
        if (node, around) not in seen:
            seen.add((node, around))
            yield node, around
            inside = (*around, node.data[1]) if node.op == "reduce" else around
            pending += [(child, inside) for child in children(node)]


def consecutive_run(node: Expr, variables: Sequence[Var]) -> tuple[list[Var], list[Var]]:
    """The leading variables, and the trailing ones over which a load reads consecutive elements."""
    leading, run, length = [var for var in variables if var.extent != 1], list[Var](), 1
    while leading and node.op == "load" and node.data[1].stride(leading[-1]) == length:
        run.insert(0, leading.pop())
        length *= run[0].extent
    return leading, run


def cost(node: Expr) -> int:
    """Roughly the instructions that one evaluation takes."""
    if node.op in expr.MATH_FUNCTIONS:
        return 4 if node.op in ("sqrt", "floor", "ceil", "rint", "trunc") else 14
    if node.op == "cast" and not expr.HALF_TYPES.isdisjoint((node.dtype, node.args[0].dtype)):
        return 2
    return {"const": 0, "div": 4, "rem": 8}.get(node.op, 1)


class Substitution:
    """Rewrites expressions and indices with variables, and perhaps some expressions, replaced."""

    def __init__(self, values: Mapping[Var, Index], replaced: Mapping[Expr, Expr] | None = None) -> None:
        self._values = values
        self._done = dict(replaced or {})
        # Nested divisions share operands, which must not be redone for each.
        self._atoms: dict[Atom, Index] = {}

    def index(self, index: Index) -> Index:
        if index.free.isdisjoint(self._values) and not index.computed:
            return index
        return index.mapped(self._atom)

    def _atom(self, atom: Atom) -> Index:
        if isinstance(atom, Var):
            return self._values.get(atom) or atom.index
        if atom not in self._atoms:
            if isinstance(atom, Division):
                base = self.index(atom.base)
                self._atoms[atom] = base % atom.divisor if atom.is_remainder else base // atom.divisor
            elif isinstance(atom, Dynamic):
                value = self(atom.value)
                self._atoms[atom] = dynamic_index(value, atom.high + 1, free(value))
        return self._atoms[atom]

    def __call__(self, node: Expr) -> Expr:
        result = self._done.get(node)
        if result is None:
            if node.op == "load":
                result = load(node.data[0], self.index(node.data[1]))
            elif node.op == "index":
                result = index_value(self.index(node.data))
            elif node.op == "accumulator":
                result = Expr(node.op, node.dtype, data=self.index(node.data))
            else:
                result = Expr(node.op, node.dtype, tuple(map(self, node.args)), node.data)
            self._done[node] = result
        return result
