"""Recognise kernels that do the same to different buffers, as those of a model's repeated layers do."""

from collections.abc import Hashable

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Atom, Division, Dynamic, Index
from tailrace.compiler.ir.kernels import Buffer, Kernel
from tailrace.core.expr import Expr


def form_of(out: Buffer, kernel: Kernel) -> tuple[Hashable, list[Buffer]]:
    """For a kernel with no tile. Two of one form differ only in these buffers, which correspond in order."""
    form = _Form()
    parts: list[Buffer | Atom | Expr] = [out, *kernel.vars, *kernel.nodes]
    *_, value = map(form.number, parts)
    address = form.index(kernel.address)
    buffers = [x for x in form.numbers if isinstance(x, Buffer)]
    return (*form.parts, value, address, len(kernel.vars), kernel.combiner), buffers


class _Form:
    """Each distinct buffer, atom and expression is described once, and then goes by its number."""

    def __init__(self) -> None:
        self.numbers: dict[Buffer | Atom | Expr, int] = {}
        self.parts: list[Hashable] = []

    def number(self, x: Buffer | Atom | Expr) -> int:
        if (found := self.numbers.get(x)) is None:
            self.parts.append(self._expression(x) if isinstance(x, Expr) else self._described(x))
            found = self.numbers[x] = len(self.numbers)
        return found

    def index(self, index: Index) -> Hashable:
        return index.constant, *[(self.number(atom), k) for atom, k in index.terms]

    def _described(self, x: Buffer | Atom) -> Hashable:
        if isinstance(x, Buffer):  # A literal's elements may end up in the code.
            return "buffer", x.dtype.name, x.size, x.narrow_types, None if x.data is None else x
        if isinstance(x, Division):
            return "division", self.index(x.base), x.divisor, x.is_remainder
        return ("dynamic", self.number(x.value), x.high) if isinstance(x, Dynamic) else ("variable", x.high)

    def _expression(self, x: Expr) -> Hashable:
        data = x.data
        if (index := scalar.index_of(x)) is not None:
            data = self.index(index), self.number(data[0]) if x.op == "load" else None
        elif x.op == "reduce":
            data = data[0], self.number(data[1])
        return x.op, x.dtype.name, data, *map(self.number, x.args)
