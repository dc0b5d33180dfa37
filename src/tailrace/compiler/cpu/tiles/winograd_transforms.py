"""Winograd's transforms F(m, r): m outputs of a filter of r taps from m + r - 1 products."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tailrace.compiler.llvm.builder import Code, Int, Type, Value, Variable
from tailrace.core.dtypes import Array

# Interpolation points, besides infinity. Those for six round less than the usual ±1 and ±2.
POINTS = {4: (0, 1, -1), 6: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2), 8: (0, 1, -1, 1 / 2, -1 / 2, 2, -2)}
_FLOAT = Type("float")


class Transform(NamedTuple):
    m: int
    r: int

    @property
    def points(self) -> int:
        return self.m + self.r - 1

    def __str__(self) -> str:
        return f"F({self.m},{self.r})"


@cache
def matrices(transform: Transform) -> tuple[Array, Array, Array]:
    """The Toom-Cook matrices for the input, the filter and the output."""
    (m, r), points = transform, np.array(POINTS[transform.points], float)
    others = [np.delete(points, k) for k in range(len(points))]
    on_input = [np.append(np.polynomial.polynomial.polyfromroots(rest), 0) for rest in others]
    on_filter = [p ** np.arange(r) / np.prod(p - rest) for p, rest in zip(points, others, strict=True)]
    on_output = [[*points**power, power == m - 1] for power in range(m)]
    at_infinity = np.polynomial.polynomial.polyfromroots(points), np.arange(r) == r - 1
    return np.array([*on_input, at_infinity[0]]), np.array([*on_filter, at_infinity[1]]), np.array(on_output)


def amplification(transform: Transform) -> Array:
    """For each place in a patch, the most by which its value's rounding is multiplied in any output."""
    on_input, on_filter, on_output = matrices(transform)
    return np.sqrt((on_output**2 * (on_filter**2).sum(1)) @ on_input**2).max(0)


def transform_input(
    code: Code,
    axes: Sequence[Transform],
    vector: Type,
    patch: Value,
    steps: Sequence[Int],
    channels: Int,
    planes: tuple[Value, int],
    is_result: bool = False,
    factors: Value | None = None,
) -> None:
    """Spread a patch, whose axes have these steps, over evenly spaced planes. Whole vectors are stored.

    A patch of the result, as a gradient has, goes through the transpose of the output's transform.
    Each channel is first multiplied by its factor, if there are any.
    """
    by_axis = [matrices(axis)[2].T if is_result else matrices(axis)[0] for axis in axes]

    def body(code: Code) -> None:
        source, target, apart, count, of_channels, *strides = code.params
        lanes = vector.lanes
        with code.loop(0, count.ceil_div(lanes)) as v:
            mask = code.first_lanes(count - v * lanes, lanes)
            corner = code.offset(source, _FLOAT, v * lanes)
            place = Variable(code.offset(target, _FLOAT, v * lanes))
            factor = factors and code.load_at(vector, of_channels, v * lanes, mask)

            def read(at: Sequence[int]) -> Value:
                address = corner
                for k, stride in zip(at, strides, strict=True):
                    address = code.offset(address, _FLOAT, stride * k if k else 0)
                pixel = code.load(vector, address, mask)
                return pixel * factor if factor else pixel

            _along_axes(code, by_axis, read, _storing(code, place, apart))

    name = _name("result_to_planes" if is_result else "scaled_to_planes" if factors else "to_planes", axes)
    code.call_shared(name, body, patch, *planes, channels, factors or patch, *steps)


def transform_output(
    code: Code,
    axes: Sequence[Transform],
    vector: Type,
    planes: tuple[Value, int],
    columns: int,
    pixels: Value,
    is_filter: bool = False,
) -> None:
    """Gather a patch's pixels from the planes, or a filter's gradient by the transpose of its transform."""
    by_axis = [matrices(axis)[1].T if is_filter else matrices(axis)[2] for axis in axes]

    def body(code: Code) -> None:
        source, apart, target, count = code.params
        with code.loop(0, count // vector.lanes) as v:
            first, place = (code.offset(x, _FLOAT, v * vector.lanes) for x in (source, target))
            write = _storing(code, Variable(place), count)

            def read(at: Sequence[int]) -> Value:
                plane = int(np.ravel_multi_index(tuple(at), [axis.points for axis in axes]))
                return code.load_at(vector, first, apart * plane if plane else 0)

            _along_axes(code, by_axis, read, write)

    name = _name("filter_from_planes" if is_filter else "from_planes", axes)
    code.call_shared(name, body, *planes, pixels, columns)


def _name(prefix: str, axes: Sequence[Transform]) -> str:
    return "_".join([prefix, *(f"{m}x{r}" for m, r in axes)])


def _storing(code: Code, place: Variable, step: Value) -> Callable[[Value], None]:
    def store(value: Value) -> None:
        code.store(value, place.get())
        place.set(code.offset(place.get(), _FLOAT, step))

    return store


def _along_axes(
    code: Code,
    by_axis: Sequence[Array],
    read: Callable[[Sequence[int]], Value],
    write: Callable[[Value], None],
) -> None:
    """Apply a matrix along each of one or two axes, and write the results in order."""
    *outer, inner = by_axis
    length = inner.shape[1]
    rows: Iterable[Sequence[Value]]
    if outer:
        columns = [
            _apply(code, outer[0], [read((y, x)) for y in range(outer[0].shape[1])]) for x in range(length)
        ]
        rows = zip(*columns, strict=True)
    else:
        rows = [[read((x,)) for x in range(length)]]
    for row in rows:
        for value in _apply(code, inner, row):
            write(value)


def _apply(code: Code, matrix: Array, values: Sequence[Value]) -> list[Value]:
    """Points come in ± pairs, so rows share their even and odd halves, or columns their sums."""
    shared: dict[tuple[tuple[float, Value], ...], Value] = {}

    def weighted(terms: Iterable[tuple[float, Value]]) -> Value:
        key = tuple(sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1))
        if key not in shared:
            (factor, total), *rest = key
            total = total if factor == 1 else total * factor
            for factor, value in rest:
                if abs(factor) == 1:
                    total = total + value if factor > 0 else total - value
                else:
                    total = code.fma(value, code.like(value, factor), total)
            shared[key] = total
        return shared[key]

    results = []
    for number, row in enumerate(matrix.tolist()):
        terms = list(zip(row, values, strict=True))
        if len(matrix) < len(values):
            for k in range(1, len(values) - 1, 2):
                terms[k : k + 2] = [
                    (row[k], weighted([(1, values[k]), (row[k + 1] / row[k], values[k + 1])])),
                    (0, values[k]),
                ]
        elif 0 < number < len(matrix) - 1:
            sign = 1 if number % 2 else -1
            terms = [(1, weighted(terms[::2])), (sign, weighted((sign * c, x) for c, x in terms[1::2]))]
        results.append(weighted(terms))
    return results
