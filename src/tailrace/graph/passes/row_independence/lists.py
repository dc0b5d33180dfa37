"""Rules for tensor lists, which hold either the batch at each step of a loop, or one row in each element.

A list of the second sort is for `map_fn`. Only a loop over the batch can reach its elements, each in its own
turn, during which that row counts as uniform.
"""

from dataclasses import replace
from typing import Any

from tailrace.core import dtypes, shapes
from tailrace.core.sizes import is_symbolic
from tailrace.core.static import Static
from tailrace.graph.passes.row_independence.facts import Fact, Kind, Rules, Step, numbers_only, require

rule = Rules()


def _declared(step: Step, shape: Fact) -> tuple[Any, ...]:
    """The lengths that a list op demands of elements, or none if it leaves even the rank open."""
    entries = step.unknowns.entries(shape)
    require(shape.rank or entries == (-1,))
    return entries if shape.rank else ()


def _check(step: Step, element: Fact, declared: tuple[Any, ...]) -> None:
    for axis, (length, wanted) in enumerate(zip(element.shape, declared, strict=True) if declared else ()):
        if element.kind is Kind.ROWS and axis == element.axis:
            require(wanted in (-1, length), "fixes the batch's length")
        else:
            is_met = wanted == -1 or shapes.compatible(numbers_only([length]), numbers_only([wanted]))
            require(is_met and not step.unknowns.varies(wanted))


def _list(length: Any, declared: tuple[Any, ...] | None, element: Fact | None) -> list[Fact]:
    return [Fact(Static(dtypes.variant, (), length=length), Kind.LIST, declared=declared, element=element)]


def _element(x: Fact, dropped: int = 0) -> Fact:
    """Without its first axes, and without what may differ from one element to the next."""
    axis = x.axis - dropped if x.kind is Kind.ROWS else -1
    shape = tuple(n if k == axis or type(n) is int else None for k, n in enumerate(x.shape[dropped:]))
    return Fact(Static(x.static.dtype, shape), Kind.UNIFORM if axis < 0 else Kind.ROWS, max(axis, 0))


def is_of_rows(x: Fact) -> bool:
    return x.kind is Kind.LIST and is_symbolic(x.static.length)


def _reach(step: Step, items: Fact, index: Fact) -> None:
    if is_of_rows(items):
        require(step.unknowns.entries(index) == (step.unknowns.turn,), "reaches into another row")
    else:
        step.expect(Kind.UNIFORM, index)


@rule("TensorListReserve")
def _reserve(step: Step, shape: Fact, count: Fact) -> list[Fact]:
    (length,), declared = step.unknowns.entries(count), _declared(step, shape)
    if shape.is_uniform and count.is_uniform:
        return [Fact(step.inferred[0], declared=declared)]
    require(count.is_uniform or length == step.unknowns.batch)
    return _list(None if count.is_uniform else length, declared, None)


@rule("TensorListFromTensor")
def _unstack(step: Step, x: Fact, shape: Fact) -> list[Fact]:
    step.expect(Kind.ROWS, x)
    require(x.axis or x.length == step.unknowns.batch)
    _check(step, element := _element(x, 1), declared := _declared(step, shape))
    return _list(numbers_only(x.shape)[0] if x.axis else x.length, declared, element)


def _is_whole(items: Fact, positions: Fact) -> bool:
    return positions.is_full and positions.into == positions.shape == (items.static.length,)


@rule("TensorListScatterIntoExistingList")
def _scatter(step: Step, items: Fact, x: Fact, positions: Fact) -> list[Fact]:
    step.expect(Kind.ROWS, x)
    require(_is_whole(items, positions) and x.shape[0] == positions.length)
    _check(step, element := _element(x, 1), items.declared or ())
    return _list(x.length, items.declared, element)


@rule("TensorListGetItem")
def _get(step: Step, items: Fact, index: Fact, shape: Fact) -> list[Fact] | None:
    if items.element is None:
        return None
    _reach(step, items, index)
    _check(step, items.element, _declared(step, shape))
    return [replace(items.element, static=step.unknowns.named(items.element.static))]


@rule("TensorListSetItem")
def _set(step: Step, items: Fact, index: Fact, x: Fact) -> list[Fact]:
    _reach(step, items, index)
    step.expect(Kind.UNIFORM if is_of_rows(items) else Kind.ROWS, x)
    require(items.declared is not None)
    _check(step, element := _element(x), items.declared or ())
    length = (
        None if step.attrs["resize_if_index_out_of_bounds"] and x.kind is Kind.ROWS else items.static.length
    )
    return _list(length, items.declared, _either_element(items.element, element))


def _either_element(a: Fact | None, b: Fact | None) -> Fact | None:
    if a is None or b is None:
        return a or b
    require((a.kind, a.axis, a.rank) == (b.kind, b.axis, b.rank) and (a.is_uniform or a.length == b.length))
    return replace(a, static=a.static.relax(b.static))


def either(a: Fact, b: Fact) -> Fact:
    """What holds for two lists. One that is uniform must have no elements yet."""
    require(a.declared is not None and a.declared == b.declared)
    length = a.static.length if a.static.length == b.static.length else None
    if is_of_rows(a) or is_of_rows(b):
        require(length is not None and (a.element is None) == (b.element is None))
    return _list(length, a.declared, _either_element(a.element, b.element))[0]


@rule("TensorListStack")
def _stack(step: Step, items: Fact, shape: Fact) -> list[Fact] | None:
    if (element := items.element) is None:
        return None
    _check(step, element, declared := _declared(step, shape))
    if element.is_uniform:
        require(step.unknowns.turn is None, "pairs each row with the others")
        demanded = shapes.from_sizes(numbers_only(declared)) if declared else None
        element = Fact(replace(element.static, shape=shapes.merge(element.shape, demanded)))
        require(step.attrs.get("num_elements", -1) == -1, "fixes the batch's length")
        require(shapes.is_known(element.shape), "stacks rows whose shapes may differ")
    return [step.rows((items.static.length, *element.shape))]


@rule("TensorListGather")
def _gather(step: Step, items: Fact, positions: Fact, shape: Fact) -> Any:
    if is_of_rows(items):
        require(_is_whole(items, positions))
    else:
        step.expect(Kind.UNIFORM, positions)
        items = replace(items, static=replace(items.static, length=positions.length))
    return _stack(step, items, shape)
