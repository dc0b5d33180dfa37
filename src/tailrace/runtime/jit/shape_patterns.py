"""Choose which lengths of a region's calls a general program takes as Sizes, and how those are related.

A length varies if it has differed between calls, or if the function's signature leaves it open. Lengths that
have always been equal, or multiples or products of others, are taken to stay so. The program guards these
guesses, so a wrong one costs only another compilation.
"""

import itertools
import math
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from tailrace.compiler.ir.program import ProgramArgument
from tailrace.core.dtypes import Array
from tailrace.core.sizes import Space
from tailrace.core.static import MAX_FOLDED_SIZE, Static

_MOST_UNKNOWNS = 8
_FEWEST_WITNESSES = 4  # With fewer values, one length may be a multiple of another by chance.
# A length of 1 broadcasts, so these stand in for it as samples: one for a batch, and one for any other axis.
_PLAIN_BATCH, _PLAIN_LENGTH = 3, 37

# Of each open length, by its position among a call's numbers: the argument, and the axis if it is a length
# of that argument and not an entry.
OpenLengths: TypeAlias = Mapping[int, tuple[int, int | None]]
_Column: TypeAlias = tuple[int, ...]  # one number, in each call


class CallShapes(NamedTuple):
    """A call's lengths and shape arithmetic, and in its form, all else that code depends on."""

    form: tuple[Hashable, tuple[Hashable, ...]]  # the variables that it passes, and its arguments' kinds
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, values: Sequence[Array], fixed: Container[int], variables: Hashable) -> "CallShapes":
        numbers: list[int] = []
        kinds: list[Hashable] = []
        for k, x in enumerate(values):
            numbers += x.shape
            if k in fixed and x.size <= MAX_FOLDED_SIZE:
                numbers += x.ravel().tolist()
                may_vary = x.ndim < 2 and x.dtype.kind == "i" and x.itemsize >= 4
                kinds.append((x.shape, None if may_vary else x.tobytes()))
            else:
                kinds.append(x.ndim)
        return cls((variables, tuple(kinds)), tuple(numbers))

    def open_lengths(self, declared: Sequence[Static]) -> OpenLengths:
        """Those of its numbers that are unknown, although their tensors' ranks are known."""
        found: dict[int, tuple[int, int | None]] = {}
        positions = itertools.count()
        for k, (kind, static) in enumerate(zip(self.form[1], declared, strict=True)):
            if isinstance(kind, tuple):
                shape, content = kind
                own = list(itertools.islice(positions, len(shape) + math.prod(shape)))[len(shape) :]
                entries = (static.entries() or ()) if content is None else ()
                found |= {at: (k, None) for at, entry in zip(own, entries, strict=False) if entry is None}
            elif isinstance(kind, int):
                own = list(itertools.islice(positions, kind))
                dims = enumerate(static.shape or () if static.rank == kind else ())
                found |= {own[axis]: (k, axis) for axis, length in dims if length is None}
        return found


class ShapePattern(NamedTuple):
    """What a general program is compiled for. It is plain data."""

    terms: Sequence[
        tuple[int, Sequence[int]]
    ]  # Each number is a factor times the unknowns at some positions.
    samples: Sequence[tuple[int, int]]  # each unknown's position and typical value
    predicts_outcomes: bool = True  # See `Space`.

    @property
    def structure(self) -> Hashable:
        return self.predicts_outcomes, *((factor, tuple(positions)) for factor, positions in self.terms)

    def arguments(self, concrete: Sequence[ProgramArgument], passed: int) -> list[ProgramArgument]:
        """Those of one of the calls, with the pattern's numbers. The first so many are the caller's."""
        space = Space(self.predicts_outcomes)
        unknowns = {position: space.given(position, sample) for position, sample in self.samples}
        numbers: list[Any] = [math.prod([unknowns[k] for k in at], start=factor) for factor, at in self.terms]
        for position, number in enumerate(numbers):
            space.expect(position, number)
        rest = iter(numbers)

        def general(static: Static) -> Static:
            if static.content:  # A handle is a scalar, and so has no numbers.
                return static
            shape = tuple(itertools.islice(rest, static.rank))
            if static.value is None:
                return Static(static.dtype, shape)
            return Static.of_entries(static.dtype, shape, tuple(itertools.islice(rest, static.value.size)))

        return [replace(a, static=general(a.static)) if k < passed else a for k, a in enumerate(concrete)]


def declared_patterns(calls: Sequence[CallShapes], open_lengths: OpenLengths) -> Iterator[ShapePattern]:
    """The boldest first. The calls are of one form."""
    for is_bold in (True, False):
        if open_lengths and (pattern := _pattern(calls, open_lengths, is_bold)):
            yield pattern


def observed_pattern(calls: Sequence[CallShapes]) -> ShapePattern | None:
    """One in which only the lengths that have differed vary."""
    return _pattern(calls, {}, is_bold=False)


def _pattern(calls: Sequence[CallShapes], open_lengths: OpenLengths, is_bold: bool) -> ShapePattern | None:
    """A bold one frees lengths that have always been 1, and doubts that equal lengths are related."""
    usual = max(calls, key=_plainness)
    # A Size is at least 1, so no program could serve the others.
    calls = [
        x
        for x in calls
        if all(a == b or min(a, b) > 0 for a, b in zip(x.numbers, usual.numbers, strict=True))
    ]
    columns = list(zip(*(call.numbers for call in calls), strict=True))
    terms: list[tuple[int, Sequence[int]]] = [(number, ()) for number in usual.numbers]
    bases: dict[int, _Column] = {}
    is_entry = {k for k, (_, axis) in open_lengths.items() if axis is None}
    for position in sorted(range(len(columns)), key=lambda k: (sum(columns[k]), k in is_entry)):
        column = columns[position]
        equal = [k for k, other in bases.items() if other == column]
        if len(set(column)) > 1:
            is_doubtful = is_bold and len(set(column)) < _FEWEST_WITNESSES
            term: tuple[int, Sequence[int]] | None
            term = (1, equal[:1]) if equal else None if is_doubtful else _multiple(column, bases)
        elif position in open_lengths and column[0] > (0 if is_bold else 1):
            if is_bold and position not in is_entry:
                equal = [k for k in equal if _may_be_tied(open_lengths[k], open_lengths[position], column[0])]
            term = (1, equal[:1]) if equal else terms[position] if position in is_entry else None
        else:
            continue
        if term is None:
            bases[position], term = column, (1, [position])
        terms[position] = term
    if not 0 < len(bases) <= _MOST_UNKNOWNS:
        return None
    samples = [(k, usual.numbers[k]) for k in bases]
    for turn, (k, sample) in enumerate(samples):
        if is_bold and sample < _PLAIN_BATCH:
            is_batch = open_lengths.get(k, (0, 0))[1] == 0
            samples[turn] = k, (_PLAIN_BATCH if is_batch else _PLAIN_LENGTH) + 2 * turn
    return ShapePattern(terms, samples)


def _may_be_tied(one: tuple[int, int | None], other: tuple[int, int | None], length: int) -> bool:
    """A square image is no promise, and 1 is too common a length to relate different axes."""
    return one[0] != other[0] and (length > 1 or one[1] == other[1])


def _plainness(call: CallShapes) -> tuple[int, int]:
    """The best sample has no length that is special, by being small or round, and none that is extreme."""
    distinct = set(call.numbers)
    return sum((n > 1) + (n > 2) + (n > 2) * (n % 2) for n in distinct), sum(distinct)


def _multiple(column: _Column, bases: Mapping[int, _Column]) -> tuple[int, Sequence[int]] | None:
    """The column as a multiple of one base that has varied, or of the product of two, if it is."""
    varied = [k for k, other in bases.items() if len(set(other)) > 1][: _MOST_UNKNOWNS + 1]
    for chosen in (*itertools.combinations(varied, 1), *itertools.combinations_with_replacement(varied, 2)):
        products = [math.prod(row) for row in zip(*(bases[k] for k in chosen), strict=True)]
        factor = column[0] // products[0]
        if all(n == factor * product for n, product in zip(column, products, strict=True)):
            return factor, chosen
    return None
