"""Index arithmetic: how loop variables address the elements of a tensor.

An Index is a constant plus multiples of atoms. An atom is a loop variable, a quotient or
remainder of an Index by a constant, or a value computed at run time. Every atom has a known
range, and the operators use the ranges to simplify, so that a reshape followed by its inverse
leaves no division behind. The operand of a quotient or remainder is never negative. Any int
here may be a Size.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from tailrace.core.caches import cached_property
from tailrace.core.expr import Expr
from tailrace.core.shapes import row_major
from tailrace.core.sizes import common_factor, is_multiple, sample, surely_below

_serials = itertools.count()


class Atom:
    low = 0
    high: int
    free: frozenset["Var"]

    def __init__(self, low: int, high: int, free: frozenset["Var"]) -> None:
        self.low, self.high, self.free = low, high, free
        self.serial = next(_serials)

    @property
    def index(self) -> "Index":
        return Index(((self, 1),), 0)


class Var(Atom):
    """A loop variable that runs over range(extent)."""

    def __init__(self, extent: int) -> None:
        super().__init__(0, extent - 1, frozenset([self]))
        self.extent = extent

    @property
    def index(self) -> "Index":
        return ZERO if self.extent == 1 else super().index


class Division(Atom):
    def __init__(self, base: "Index", divisor: int, is_remainder: bool) -> None:
        low, high = (0, divisor - 1) if is_remainder else (base.low // divisor, base.high // divisor)
        super().__init__(low, high, base.free)
        self.base, self.divisor, self.is_remainder = base, divisor, is_remainder


class Dynamic(Atom):
    """An int64 expression that is known to lie in range(extent)."""

    def __init__(self, value: Expr, extent: int, free: frozenset[Var]) -> None:
        super().__init__(0, extent - 1, free)
        self.value = value


interned_atoms: dict[object, Atom] = {}

Terms: TypeAlias = tuple[tuple[Atom, int], ...]


class Index:
    def __init__(self, terms: Terms, constant: int) -> None:
        self.terms = terms  # from the largest multiple to the smallest
        self.constant = constant
        self._hash = hash((terms, constant))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Index and self.constant == other.constant and self.terms == other.terms

    @cached_property
    def low(self) -> int:
        return self.constant + sum(k * (atom.low if k >= 0 else atom.high) for atom, k in self.terms)

    @cached_property
    def high(self) -> int:
        return self.constant + sum(k * (atom.high if k >= 0 else atom.low) for atom, k in self.terms)

    @cached_property
    def free(self) -> frozenset[Var]:
        return frozenset().union(*[atom.free for atom, _ in self.terms])

    @cached_property
    def atoms(self) -> list[Atom]:
        """Every atom once, those inside divisions included."""
        inner = [a for atom, _ in self.terms if isinstance(atom, Division) for a in atom.base.atoms]
        return list(dict.fromkeys([atom for atom, _ in self.terms] + inner))

    @cached_property
    def computed(self) -> list[Expr]:
        """The values of its dynamic atoms."""
        return [atom.value for atom in self.atoms if isinstance(atom, Dynamic)]

    def stride(self, var: Var) -> int | None:
        """How far one step of the variable moves the index, or None if that varies."""
        stride = 0
        for atom, k in self.terms:
            if atom is var:
                stride = k
            elif var in atom.free:
                return None
        return stride

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, Index):
            return combine([(self, 1), (other, 1)])
        return Index(self.terms, self.constant + other) if other else self

    __radd__ = __add__

    def __sub__(self, other: "Index | int") -> "Index":
        return self + other * -1

    def __mul__(self, factor: int) -> "Index":
        if type(factor) is int and factor == 1:
            return self
        terms = tuple([(atom, k * factor) for atom, k in self.terms]) if factor else ()
        return Index(terms, self.constant * factor)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> "Index":
        whole, rest = self._split(divisor)
        if surely_below(rest.high, divisor):
            return whole
        if factored := rest._factor(divisor):
            factor, upper, _ = factored
            return whole + upper // (divisor // factor)
        match rest.terms:
            case ((Division(is_remainder=False) as inner, 1),):
                return whole + (inner.base + rest.constant * inner.divisor) // (inner.divisor * divisor)
            case ((Division() as inner, 1),) if not rest.constant and is_multiple(inner.divisor, divisor):
                return whole + inner.base // divisor % (inner.divisor // divisor)
        return whole + _division(rest, divisor, False)

    def __mod__(self, divisor: int) -> "Index":
        _, rest = self._split(divisor)
        if surely_below(rest.high, divisor):
            return rest
        if factored := rest._factor(divisor):
            factor, upper, lower = factored
            return upper % (divisor // factor) * factor + lower
        for atom, k in rest.terms:
            if isinstance(atom, Division) and atom.is_remainder and is_multiple(atom.divisor * k, divisor):
                return combine([(rest, 1), (atom.index, -k), (atom.base, k)]) % divisor
        return _division(rest, divisor, True)

    def _split(self, divisor: int) -> tuple["Index", "Index"]:
        """whole and rest, where self = whole * divisor + rest and 0 <= rest.low < divisor."""
        whole = {atom: k // divisor for atom, k in self.terms if is_multiple(k, divisor)}
        rest = Index(tuple([x for x in self.terms if x[0] not in whole]), self.constant) if whole else self
        carry = rest.low // divisor
        return Index(tuple(whole.items()), carry), rest + -carry * divisor

    def _factor(self, divisor: int) -> tuple[int, "Index", "Index"] | None:
        """A factor of the divisor such that self = upper * factor + lower, with lower below the factor."""
        for factor in sorted(
            {common_factor(k, divisor) for _, k in self.terms} - {1}, key=sample, reverse=True
        ):
            upper, lower = self._split(factor)
            if surely_below(lower.high, factor):
                return factor, upper, lower
        return None

    def mapped(self, replacement: Callable[[Atom], "Index"]) -> "Index":
        return combine([(replacement(atom), k) for atom, k in self.terms]) + self.constant


ZERO = Index((), 0)


def _division(base: Index, divisor: int, is_remainder: bool) -> Index:
    key = (base, divisor, is_remainder)
    return (interned_atoms.get(key) or interned_atoms.setdefault(key, Division(*key))).index


def dynamic_index(value: Expr, extent: int, free: frozenset[Var]) -> Index:
    key = (value, extent)
    return (interned_atoms.get(key) or interned_atoms.setdefault(key, Dynamic(value, extent, free))).index


def combine(parts: Iterable[tuple[Index, int]]) -> Index:
    """The sum of the indices, each times its factor."""
    multiples: dict[Atom, int] = {}
    constant = 0
    for index, factor in parts:
        constant += index.constant * factor
        for atom, k in index.terms:
            multiples[atom] = multiples.get(atom, 0) + k * factor
    terms = [term for term in multiples.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=lambda t: (-abs(sample(t[1])), t[0].serial))
    total = Index(tuple(terms), constant)
    for atom, k in terms:
        if (
            isinstance(atom, Division)
            and atom.is_remainder
            and (joined := _rejoin(total, multiples, atom, k))
        ):
            return joined
    return total


def _rejoin(total: Index, multiples: Mapping[Atom, int], low: Division, k: int) -> Index | None:
    """Undo a split into digits: x // c * c + x % c is x, and x // c % d * c + x % c is x % (c * d)."""
    base, c = low.base, low.divisor
    quotient = base // c
    candidates = [(quotient, 0)] + [
        (atom.index, atom.divisor)
        for atom, multiple in multiples.items()
        if isinstance(atom, Division) and atom.is_remainder and multiple == k * c
        if quotient % atom.divisor == atom.index
    ]
    for high, d in candidates:
        if high.terms and all(multiples.get(atom) == m * k * c for atom, m in high.terms):
            return combine([(total, 1), (low.index, -k), (high, -k * c), (base % (c * d) if d else base, k)])
    return None


def flatten(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    return combine(zip(indices, row_major(shape), strict=True))


def unflatten(flat: Index, shape: Sequence[int]) -> list[Index]:
    return [flat // stride % dim for stride, dim in zip(row_major(shape), shape, strict=True)]


def indices_of(variables: Iterable[Var]) -> list[Index]:
    return [var.index for var in variables]


def extents_of(variables: Iterable[Var]) -> tuple[int, ...]:
    return tuple([var.extent for var in variables])


def position(variables: Sequence[Var]) -> Index:
    """The number of the iteration, in loops over the variables with the first outermost."""
    return flatten(indices_of(variables), extents_of(variables))
