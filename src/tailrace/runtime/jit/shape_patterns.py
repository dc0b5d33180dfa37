"""What a region's calls have been like, and the pattern that they follow.

The lengths that have differed between calls become Sizes. Those that have always been equal, or
multiples or products of others, are taken to stay so.
"""

import itertools
import math
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tailrace.compiler.ir.program import ProgramArgument
from tailrace.core.dtypes import Array
from tailrace.core.sizes import Space
from tailrace.core.static import MAX_FOLDED_SIZE, Static

_MOST_UNKNOWNS = 8


class CallShapes(NamedTuple):
    """A call's lengths and shape arithmetic, and in its form, all else that code depends on."""

    form: Hashable
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, values: Sequence[Array], fixed: Container[int], variables: Hashable) -> "CallShapes":
        numbers: list[int] = []
        form: list[Hashable] = [variables]
        for k, x in enumerate(values):
            is_fixed = k in fixed and x.size <= MAX_FOLDED_SIZE
            may_vary = x.ndim < 2 and x.dtype.kind == "i" and x.itemsize >= 4
            numbers += [*x.shape, *(x.ravel().tolist() if is_fixed else ())]
            form.append((x.shape, None if may_vary else x.tobytes()) if is_fixed else x.ndim)
        return cls(tuple(form), tuple(numbers))


class ShapePattern(NamedTuple):
    """What the shapes of some calls have in common."""

    form: Hashable
    numbers: list[Any]  # ints and Sizes

    @classmethod
    def of(cls, calls: Sequence[CallShapes]) -> "ShapePattern | None":
        """The calls are of one form. None if they differ in too many ways, or in what cannot be a length."""
        usual = max(calls, key=_plainness)
        columns = list(zip(*(call.numbers for call in calls), strict=True))
        space, numbers = Space(), list[Any](usual.numbers)
        bases: list[tuple[Any, tuple[int, ...]]] = []
        for position in sorted(range(len(columns)), key=lambda k: sum(columns[k])):
            column = columns[position]
            if len(set(column)) > 1:
                if min(column) < 1 or len(bases) > _MOST_UNKNOWNS:
                    return None
                numbers[position] = _multiple(column, bases) or space.given(position, usual.numbers[position])
                if len(space.unknowns) > len(bases):
                    bases.append((numbers[position], column))
        for position, number in enumerate(numbers):
            space.expect(position, number)
        return cls(usual.form, numbers) if bases else None

    def arguments(self, concrete: Sequence[ProgramArgument], passed: int) -> list[ProgramArgument]:
        """Those of one of the calls, with the pattern's numbers. The first so many are the caller's."""
        rest = iter(self.numbers)

        def general(static: Static) -> Static:
            if static.content:  # A handle is a scalar, and so has no numbers.
                return static
            shape = tuple(itertools.islice(rest, static.rank))
            if static.value is None:
                return Static(static.dtype, shape)
            return Static.of_entries(static.dtype, shape, tuple(itertools.islice(rest, static.value.size)))

        return [replace(a, static=general(a.static)) if k < passed else a for k, a in enumerate(concrete)]


def _plainness(call: CallShapes) -> tuple[int, int]:
    """The best sample has no length that is special, by being small or round, and none that is extreme."""
    distinct = set(call.numbers)
    return sum((n > 1) + (n > 2) + (n > 2) * (n % 2) for n in distinct), sum(distinct)


def _multiple(column: Sequence[int], bases: Sequence[tuple[Any, Sequence[int]]]) -> Any:
    """The column as a multiple of one base or of the product of two, if it is."""
    for chosen in (*itertools.combinations(bases, 1), *itertools.combinations_with_replacement(bases, 2)):
        products = [math.prod(row) for row in zip(*(values for _, values in chosen), strict=True)]
        factor = column[0] // products[0]
        if all(n == factor * product for n, product in zip(column, products, strict=True)):
            return factor * math.prod(size for size, _ in chosen)
    return None
