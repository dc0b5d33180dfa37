"""Lengths that are known only when a program is called, so that one program serves many shapes.

A Size is a polynomial in unknowns, and stands in wherever an int does. It has a sample: its value in
one call that has been seen. What cannot be decided for every value is decided as for the sample, and
leaves a guard, which a later call must meet to use the program:

    a < b      guards the outcome           a % 4    if the sample is a multiple, guards that and is 0
    int(a)     guards the very value        a == b   only if they are the same polynomial; no guard

So code that has never heard of sizes stays right, and at worst narrows the program. The one thing that
it must not do is rely on two lengths being different. Heuristics ask for `typical(a)`, which guards nothing.

An unknown is either given by the call, or measured from data while the program runs. A measured one may be
zero, or even negative if it is a position. Its sample is made up, so `int` refuses it.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from tailrace.core.caches import forget_shapes

Monomial: TypeAlias = tuple["Unknown", ...]  # in order of age

USUAL_LENGTH = 37  # The sample of a measured length about which nothing is known.
_DEEPEST_PROOF = 4
_FEW = 4  # A length that has been at least this is expected to stay so.


class DependsOnDataError(Exception):
    """A plain number was needed for a length that is measured."""

    def __init__(self, unknown: "Unknown") -> None:
        super().__init__("its shape depends on the data")
        self.origin = unknown.operands[1]


class Unknown:
    """A length that is given or measured, or the floored quotient, maximum or minimum of two sizes."""

    def __init__(
        self, space: "Space", operation: str, operands: tuple[Any, ...], sample: int, least: int | None
    ):
        self.space, self.operation, self.operands = space, operation, operands
        self.sample, self.least = sample, least
        self.serial = len(space.unknowns)
        self.measured = frozenset([self]) if operation == "measured" else measured_in(*operands)


class Space:
    """The unknowns of one program, and what it assumes of them."""

    def __init__(self, predicts_outcomes: bool = True) -> None:
        """Unless it predicts their outcomes, and guards those, a model's comparisons are left to run."""
        self.predicts_outcomes = predicts_outcomes
        self.unknowns: dict[tuple[Any, ...], Unknown] = {}
        self.guards: dict[Size, None] = {}  # None of them may be negative.
        self.sizes: dict[Hashable, Size] = {}  # Equal ones are one object, which remembers its arithmetic.
        self.count = 0  # of the numbers that a call gives
        self.lengths: dict[int, Any] = {}  # What those at some positions must equal.
        self.has_measured = False
        self.origin: Any = None  # What to blame for the unknowns that are measured next.
        self.trial: Trial | None = None
        # Once shapes are settled, a length divides only the indices of a kernel that is empty if it is zero.
        self.may_divide_by_zero = False

    def expect(self, position: int, length: Any) -> None:
        """The number that a call gives at this position must be this int or Size."""
        self.count, self.lengths[position] = max(self.count, position + 1), length

    def given(self, position: int, sample: int) -> Any:
        """The length at this position of those that a call gives. It is at least 1."""
        self.count = max(self.count, position + 1)
        return self.unknown("given", (position,), sample, 1)

    def measured(self, sample: int = USUAL_LENGTH, is_signed: bool = False) -> Any:
        """A new length that a step of the program will measure, or a position that may be negative."""
        self.has_measured = True
        return self.unknown("measured", (len(self.unknowns), self.origin), sample, None if is_signed else 0)

    @contextmanager
    def withdrawing_guards(self, chosen: Callable[["Size"], object]) -> Iterator[list["Size"]]:
        """Of the guards that are added inside, the chosen ones end up in the list instead."""
        before, withdrawn = len(self.guards), list[Size]()
        try:
            yield withdrawn
        finally:
            withdrawn += filter(chosen, itertools.islice(self.guards, before, None))
            for guard in withdrawn:
                del self.guards[guard]
            if withdrawn or (self.trial and self.trial.equal):
                forget_shapes()

    @contextmanager
    def trying(self, trial: "Trial") -> Iterator[None]:
        """If an error is raised inside, the guards that led to it are dropped."""
        self.trial = trial
        try:
            with self.withdrawing_guards(bool) as guards:
                yield
        finally:
            self.trial = None
        self.guards |= dict.fromkeys(guards)

    def unknown(self, operation: str, operands: tuple[Any, ...], sample: int, least: int | None) -> Any:
        key = operation, *operands
        if key not in self.unknowns:
            self.unknowns[key] = Unknown(self, operation, operands, sample, least)
        return _sum([((self.unknowns[key],), 1)])


class Trial:
    """While a space has one, it notes the answers about Sizes that a call might well contradict."""

    def __init__(self, assumed: "Iterable[Doubt]") -> None:
        self.equal = [[*map(_terms, pair)] for pair in assumed if isinstance(pair, tuple)]
        self.doubts: list[Doubt] = []

    def takes_as_equal(self, a: "Size", b: object) -> bool:
        if not isinstance(b, int | Size):
            return False
        if [a.terms, _terms(b)] in self.equal or [_terms(b), a.terms] in self.equal:
            return True
        if (a.sample == sample(b) or measured_in(a, b)) and type(a - b) is Size:
            self.doubts.append((a, b))
        return False


def measured_in(*lengths: Any) -> frozenset[Unknown]:
    """The measured unknowns that they depend on."""
    sizes = (x for x in lengths if type(x) is Size and x.space.has_measured)
    return frozenset().union(*(u.measured for x in sizes for monomial in x.terms for u in monomial))


def _terms(x: Any) -> Mapping[Monomial, int]:
    return x.terms if type(x) is Size else {(): int(x)}


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Any:
    total: dict[Monomial, int] = {}
    for monomial, k in terms:
        total[monomial] = total.get(monomial, 0) + k
    total = {monomial: k for monomial, k in total.items() if k}
    if not any(total):
        return total.get((), 0)
    space, key = next(filter(None, total))[0].space, frozenset(total.items())
    return space.sizes.get(key) or space.sizes.setdefault(key, Size(space, total, key))


def _remembered(operate: Callable[["Size", Any], Any]) -> Callable[["Size", Any], Any]:
    """For an operation on a Size and an int or Size that guards nothing. A compilation repeats a few."""

    def method(size: "Size", other: Any) -> Any:
        if type(other) is Size:
            key: Hashable = operate, other.key  # Comparing the Sizes themselves would involve a trial.
        elif isinstance(other, int):
            key = operate, other
        else:
            return NotImplemented
        if (result := size.results.get(key)) is None:
            result = size.results[key] = operate(size, other)
        return result

    return method


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [unknown.serial for unknown in reversed(monomial)]


def _long_division(a: Any, b: Any) -> tuple[Any, Any]:
    """q and r with a = q * b + r, where no term of r is a multiple of the leading term of b."""
    lead, factor = max(_terms(b).items(), key=lambda term: _rank(term[0]))
    quotient = 0
    while True:
        for monomial, k in sorted(_terms(a).items(), key=lambda term: _rank(term[0]), reverse=True):
            if k and k % factor == 0 and all(monomial.count(u) >= lead.count(u) for u in lead):
                rest = list(monomial)
                for unknown in lead:
                    rest.remove(unknown)
                part = _sum([(tuple(rest), k // factor)])
                quotient, a = quotient + part, a - part * b
                break
        else:
            return quotient, a


_size_divided = _remembered(_long_division)
_int_divided = _remembered(lambda b, a: _long_division(a, b))


def _divided(a: Any, b: Any) -> tuple[Any, Any]:
    found = (
        _size_divided(a, b) if type(a) is Size else _int_divided(b, a) if type(b) is Size else NotImplemented
    )
    return _long_division(a, b) if found is NotImplemented else found


class Size:
    """It is never a constant: arithmetic that cancels the unknowns gives an int."""

    __slots__ = ("_hash", "key", "results", "sample", "space", "terms")

    def __init__(self, space: Space, terms: Mapping[Monomial, int], key: Hashable) -> None:
        self.space, self.terms, self.key = space, terms, key
        self.results: dict[Hashable, Any] = {}
        self.sample = sum([k * math.prod([u.sample for u in monomial]) for monomial, k in terms.items()])
        self._hash = hash(key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return (trial := self.space.trial) is not None and trial.takes_as_equal(self, other)

    @_remembered
    def __add__(self, other: Any) -> Any:
        return _sum([*self.terms.items(), *_terms(other).items()])

    @_remembered
    def __mul__(self, other: Any) -> Any:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _sum((tuple(sorted(m + n, key=lambda u: u.serial)), j * k) for (m, j), (n, k) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    @_remembered
    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _floor(self.space, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return _floor(self.space, other, self)

    def __mod__(self, other: Any) -> Any:
        return _remainder(self, other)

    def __rmod__(self, other: Any) -> Any:
        return _remainder(other, self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __lt__(self, other: Any) -> bool:
        return _decide(other - self - 1)

    def __le__(self, other: Any) -> bool:
        return _decide(other - self)

    def __gt__(self, other: Any) -> bool:
        return _decide(self - other - 1)

    def __ge__(self, other: Any) -> bool:
        return _decide(self - other)

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __index__(self) -> int:
        if measured := measured_in(self):
            raise DependsOnDataError(max(measured, key=lambda u: u.serial))
        _decide(self - self.sample)
        _decide(self.sample - self)
        return self.sample

    def __truediv__(self, other: Any) -> float:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> float:
        return other / int(self)

    def __repr__(self) -> str:
        def name(u: Unknown) -> str:
            letter = {"given": "n", "measured": "m"}.get(u.operation)
            return f"{letter}{u.operands[0]}" if letter else f"{u.operation}{u.operands}"

        parts = ("*".join([str(k)] * (k != 1 or not m) + [*map(name, m)]) for m, k in self.terms.items())
        return "+".join(parts).replace("+-", "-")


Doubt: TypeAlias = tuple[Size, Any] | Size  # Two lengths that may be equal, or one that may not be negative.


def lowest(x: Any) -> int | None:
    """A lower bound, where the polynomial can only grow with its unknowns."""
    if type(x) is not Size:
        return x
    if lowest not in x.results:
        x.results[lowest] = _lower_bound(x)
    return x.results[lowest]


def _lower_bound(x: Size) -> int | None:
    shifted: list[tuple[Monomial, int]] = []
    for monomial, k in x.terms.items():
        floors = [u.least for u in monomial if u.least is not None]
        if len(floors) < len(monomial):
            return None
        # Each unknown is its least value plus something that is not negative.
        for chosen in itertools.product((False, True), repeat=len(monomial)):
            fixed = math.prod(least for least, is_free in zip(floors, chosen, strict=True) if not is_free)
            shifted.append((tuple(itertools.compress(monomial, chosen)), k * fixed))
    terms = _terms(_sum(shifted))
    return terms.get((), 0) if all(k > 0 for monomial, k in terms.items() if monomial) else None


def _is_positive(x: Any, depth: int = _DEEPEST_PROOF) -> bool:
    """Whether that is certain. Failing a bound, the youngest unknown is replaced by what bounds it."""
    if type(x) is not Size:
        return x > 0
    if x.sample <= 0 or (lowest(x) or 0) > 0:
        return x.sample > 0
    youngest = max((u for monomial in x.terms for u in monomial), key=lambda u: u.serial)
    is_linear = all(len(monomial) == 1 for monomial in x.terms if youngest in monomial)
    if not (depth and is_linear) or youngest.operation in ("given", "measured"):
        return False
    k, (a, b) = x.terms[youngest,], youngest.operands
    rest = _sum(term for term in x.terms.items() if term[0] != (youngest,))
    if youngest.operation == "floor":
        return type(b) is int and _is_positive(rest * b + k * (a - (b - 1) * (k > 0)), depth - 1)
    needs = any if (youngest.operation == "max") == (k > 0) else all
    return needs(_is_positive(rest + k * operand, depth - 1) for operand in (a, b))


def surely_below(a: Any, b: Any) -> bool:
    """Whether a < b is certain. It guards nothing."""
    return _is_positive(b - a)


def assume(x: Any) -> None:
    """Guard that x is not negative, whatever its sample is."""
    if type(x) is not Size:
        if x < 0:
            raise OverflowError("a length is out of range")
    elif not surely_below(-1, x):
        x.space.guards[x] = None


def assume_equal(a: Any, b: Any) -> None:
    assume(a - b)
    assume(b - a)


def _decide(x: Any) -> bool:
    """Whether x is not negative. What has been assumed outranks the sample."""
    if type(x) is not Size:
        return x >= 0
    space, holds = x.space, x.sample >= 0
    holding, opposite = (x, -1 - x) if holds else (-1 - x, x)
    if opposite in space.guards:
        return not holds
    if holding not in space.guards and not surely_below(-1, holding):
        space.guards[holding] = None
        if space.trial and measured_in(x):
            space.trial.doubts.append(opposite)
    return holds


def _floor(space: Space, a: Any, b: Any) -> Any:
    if b < 0:
        return -a // -b
    if type(b) is Size and not space.may_divide_by_zero and b < 1:
        raise ZeroDivisionError("a length is divided by one that is zero")
    quotient, rest = _divided(a, b)
    if type(rest) is not Size and (type(b) is not Size or rest in (0, -1)):
        return quotient + rest // typical(b)
    if type(b) is Size and surely_below(-1, rest) and surely_below(rest, b):
        return quotient
    if surely_below(0, -rest):  # In this form, rounding up has a lower bound.
        return quotient - _floor(space, b - 1 - rest, b)
    least = lowest(rest)
    bound = None if least is None else least // b if type(b) is int else min(least, 0)
    return quotient + space.unknown("floor", (rest, b), sample(rest) // typical(b), bound)


def _remainder(a: Any, b: Any) -> Any:
    rest = a - a // b * b
    return int(rest) if sample(rest) == 0 and not measured_in(rest) else rest


def sample(x: Any) -> int:
    return x.sample if type(x) is Size else x


def typical(x: Any) -> int:
    """A length to tune for. It guards nothing."""
    return max(x.sample, 1) if type(x) is Size else x


def is_symbolic(*lengths: Any) -> bool:
    return Size in map(type, lengths)


def is_multiple(a: Any, b: Any) -> bool:
    """Whether that is certain. It guards nothing."""
    return not _divided(a, b)[1] if type(a) is Size or type(b) is Size else a % b == 0


def common_factor(a: Any, b: Any) -> Any:
    """Of ints, the greatest. b is positive."""
    if not is_symbolic(a, b):
        return math.gcd(a, b)
    if sample(a) > 0 and is_multiple(b, a):
        return a
    shared = [
        u for u in dict.fromkeys(next(iter(_terms(b)))) if all(u in m for x in (a, b) for m in _terms(x))
    ]
    return _sum([(tuple(shared), math.gcd(*_terms(a).values(), *_terms(b).values()))])


def ceil_div(a: Any, b: Any) -> Any:
    return a // b if is_multiple(a, b) else (a + b - 1) // b


def maximum(a: Any, b: Any) -> Any:
    """Unlike `max`, it guards nothing."""
    if surely_below(b - 1, a):
        return a
    if surely_below(a, b + 1):
        return b
    least = max((bound for bound in map(lowest, (a, b)) if bound is not None), default=None)
    return (a - b).space.unknown("max", (a, b), max(sample(a), sample(b)), least)


def minimum(a: Any, b: Any) -> Any:
    if surely_below(b - 1, a):
        return b
    if surely_below(a, b + 1):
        return a
    bounds: Any = lowest(a), lowest(b)
    least = None if None in bounds else min(bounds)
    return (a - b).space.unknown("min", (a, b), min(sample(a), sample(b)), least)


def positive_part(x: Any) -> Any:
    """`max(x, 0)`. Its sign is guarded, which gives a simpler length, unless the sample is near zero."""
    if type(x) is not Size or abs(x.sample) > _FEW or measured_in(x):
        return x if x >= 0 else 0
    return x if x in x.space.guards else 0 if -x in x.space.guards else maximum(x, 0)


class Run(NamedTuple):
    """A `range` whose bounds are sizes."""

    start: Any
    stop: Any
    step: int = 1


Span: TypeAlias = range | Run


def span(start: Any, stop: Any = None, step: int = 1) -> Span:
    """Like `range`, with a positive step."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not is_symbolic(start, stop):
        return range(start, stop, step)
    if measured_in(stop - start):
        assume(stop - start + step - 1)
        return Run(start, stop, step)
    return Run(start, stop if stop + step > start else start, step)


def length_of(positions: Span) -> Any:
    if isinstance(positions, range):
        return len(positions)
    start, stop, step = positions
    return ceil_div(stop - start, step) if step > 0 else ceil_div(start - stop, -step)


def _has_open_sign(position: Any) -> bool:
    return bool(measured_in(position)) and not (surely_below(-1, position) or surely_below(position, 0))


def wrapped(position: Any, length: Any) -> Any:
    """From the start of an axis, where a negative position counts from its end."""
    if _has_open_sign(position):  # Its sample is no reason to expect a sign.
        return position - length * maximum(minimum(position, 0), -1)
    return position + length if position < 0 else position


def _may_be_clipped(length: Any, key: slice) -> bool:
    """Otherwise the bounds are guarded to lie as the sample's do, which gives a simpler length."""
    if measured_in(key.start) and key.stop is not None and key.stop - key.start == 1:  # It picks an element.
        return False
    overshoots = [n for n in (key.start, key.stop) if type(n) is int and abs(n) > min(sample(length), _FEW)]
    return bool(overshoots or measured_in(length, key.start, key.stop))


def sliced(length: Any, key: slice) -> Span:
    """`range(length)[key]`"""
    if not is_symbolic(length, key.start, key.stop, key.step):
        return range(length)[key]
    step = 1 if key.step is None else int(key.step)
    first, last = (0, length) if step > 0 else (-1, length - 1)

    def bound(given: Any, default: Any) -> Any:
        return default if given is None else max(given + length, first) if given < 0 else min(given, last)

    if step > 0 and _may_be_clipped(length, key):
        start = key.start or 0
        stop = length if key.stop is None else minimum(wrapped(key.stop, length), length)
        is_tail = key.stop is None and not _has_open_sign(start) and start < 0
        if _has_open_sign(start) or start < 0:
            start = maximum(wrapped(start, length), 0)
        return Run(
            start, start + (minimum(length, -key.start) if is_tail else maximum(stop - start, 0)), step
        )
    if step > 0 and measured_in(key.start, key.stop):
        start = wrapped(key.start, length)
        assume(start)
        assume(length - 1 - start)
        assume(wrapped(key.stop, length) - 1 - start)  # From -1 to 0 there is nothing.
        return Run(start := maximum(start, 0), start + 1, step)
    if step > 0:
        return span(bound(key.start, first), bound(key.stop, last), step)
    if measured_in(key.start, key.stop):
        start = last if key.start is None else minimum(wrapped(key.start, length), last)
        stop = first if key.stop is None else maximum(wrapped(key.stop, length), first)
        return Run(start, start - maximum(start - stop, 0), step)
    start, stop = bound(key.start, last), bound(key.stop, first)
    return Run(start, stop if stop <= start else start, step)
