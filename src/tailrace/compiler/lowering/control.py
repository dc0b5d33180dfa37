"""Loops, branches and checks. The functions have been specialised, so every shape in them is known."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import flatten, indices_of
from tailrace.compiler.ir.kernels import ExitUnless, Role, Statement, Write
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.changing_state import ChangingLengths, handed_to, shape_for, with_shape
from tailrace.compiler.lowering.lists import Resized, Updated
from tailrace.compiler.lowering.rules import (
    held_shape,
    held_type,
    lower_function,
    lowers,
    result_shape,
    written_by,
    written_in,
)
from tailrace.compiler.lowering.sparse_updates import places_changed_by
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.core.expr import NATIVE_TYPES, Expr
from tailrace.core.opdef import OpRole
from tailrace.core.sizes import maximum, span
from tailrace.core.static import Static
from tailrace.graph.nodes import Function, Node, Output

_LARGEST_TABLE_COPIED = 1 << 15  # elements


def _truth(condition: View) -> Expr:
    if condition.rank:
        return expr.constant(condition.size, dtypes.int64) > 0
    return expr.not_equal(condition.item(), 0)


@lowers("ToBool", when=lambda node: node.inputs[0].dtype in NATIVE_TYPES, takes_empty=True)
def to_bool(b: Builder, node: Node, x: View) -> View:
    return b.compute(dtypes.bool_, (), lambda _: _truth(x))


def _state(b: Builder, static: Static, dtype: dtypes.DType | None = None) -> View:
    shape = held_shape(static) or ()
    return View.of(b.buffer(dtype or held_type(static), math.prod(shape), Role.STATE), shape)


def _as_held(state: Static, value: View, static: Static) -> View:
    """A blank list is all zeros, whatever the shape of its elements turns out to be."""
    return View.full(shape_for(state, static), 0, value.dtype) if static.blank else value


def _assign(b: Builder, state: View, value: View, changing: ChangingLengths) -> None:
    if changing.affects(state):
        b.emit(handed_to(b, state, value))
    else:
        b.overwrite(state, value)


def _carries_no_handles(node: Node) -> bool:
    """Which variable a handle names must not depend on the data."""
    if node.role is OpRole.WHILE:
        body = node.attrs["body"]
        return all(
            x.dtype is not dtypes.resource or x == p for x, p in zip(body.results, body.params, strict=True)
        )
    return dtypes.resource not in node.dtypes


def _updates_no_large_table(node: Node) -> bool:
    """A loop or branch carries a variable whole, which would make a sparse update cost a copy of it."""
    updates = (inner for function in node.functions for inner in function.nodes if places_changed_by(inner))
    return all(math.prod(held_shape(x.inputs[0].static) or ()) <= _LARGEST_TABLE_COPIED for x in updates)


_lowers_control = partial(lowers, when=_carries_no_handles, fits=_updates_no_large_table, takes_empty=True)


@_lowers_control("While", "StatelessWhile")
def loop(b: Builder, node: Node, *initial: View) -> list[View]:
    cond, body = node.attrs["cond"], node.attrs["body"]
    written = [node.inputs.index(handle) for handle in written_by(node)]
    by_cond, by_body = ([k for k in written if f.params[k] in written_in(f)] for f in (cond, body))
    replaced = [
        k for k, param in enumerate(body.params) if body.results[k] != param and param.static.value is None
    ]
    carried = [*replaced, *written]
    first, each, last = ([x.static for x in part] for part in (node.inputs, body.params, body.results))
    values, changing = list(initial), ChangingLengths(b, each, [node.statics])
    for k in carried:
        values[k] = _state(b, each[k], held_type(node.statics[k]))  # as it is computed, if it is a half
        _assign(b, values[k], _as_held(each[k], initial[k], first[k]), changing)
    changing.note(first)
    b.counters.update(values[k].buffer for k in replaced if _counts(body.params[k], body.results[k]))

    def commit(new: Mapping[int, View]) -> None:
        """Every new value is computed before any old one is overwritten.

        Lists come first, so that what they keep of the other variables need not be copied twice.
        """
        staged = [
            _stage(b, values[k], _as_held(each[k], x, last[k]), changing)
            for k, x in sorted(new.items(), key=lambda item: not isinstance(item[1], Updated))
            if values[k].size
        ]
        b.block.statements += [statement for statements in staged for statement in statements]

    with b.loop([*(values[k] for k in carried), *changing.notes]):
        changing.measure(each)
        goes_on, *assigned = lower_function(b, cond, values, by_cond)
        flag = b.flag(_truth(goes_on))
        commit(dict(zip(by_cond, assigned, strict=True)))
        b.emit(ExitUnless(flag))
        results = lower_function(b, body, values)
        commit({k: results[k] for k in (*replaced, *by_body)})
        changing.note(last)
    changing.measure(node.statics)
    outputs = [
        with_shape(b, x, result_shape(node, k)) if k in carried and changing.affects(x) else x
        for k, x in enumerate(values)
    ]
    return [*(values[k] for k in written), *outputs]


def _counts(param: Output, result: Output) -> bool:
    """Whether each turn adds or subtracts 1."""
    node = result.node
    steps = [x.static.integer() for x in node.inputs if x != param and x.dtype.is_integer]
    return node.op_name in ("Add", "AddV2", "Sub") and param in node.inputs and steps in ([1], [-1])


def _stage(b: Builder, state: View, value: View, changing: ChangingLengths) -> list[Statement]:
    """Compute a loop variable's next value, and give the statements that commit it."""
    assert state.buffer is not None
    base, edits = value, list[Updated | Resized]()
    while isinstance(base, Updated | Resized):
        edits.insert(0, base)
        base = base.base
    if base is state and (changing.affects(state) or all(isinstance(x, Updated) for x in edits)):
        writes = (_edit_write(b, state, edit) for edit in edits)
        return [write for write in writes if write.kernels]
    if changing.affects(state):
        return [handed_to(b, state, value)]
    if (staged := b.snapshot(value)).buffer:
        staged.buffer.is_staging = True
    return [Write(state.buffer, [b.kernel(staged)])]


def _edit_write(b: Builder, state: View, edit: Updated | Resized) -> Write:
    assert state.buffer is not None
    if isinstance(edit, Resized):
        return _extension(b, state, edit)
    return row_write(b, View.of(state.buffer, edit.shape), b.snapshot(edit.index), b.snapshot(edit.new))


def row_write(b: Builder, state: View, index: View, row: View) -> Write:
    assert state.buffer is not None
    kernel, at = b.kernel(row), scalar.clamped(index.item(), state.shape[0])
    return Write(
        state.buffer, [replace(kernel, address=flatten([at, *indices_of(kernel.vars)], state.shape))]
    )


def _extension(b: Builder, state: View, resized: Resized) -> Write:
    """The list keeps its elements in place, and any new ones are zeros."""
    assert state.buffer is not None
    old, (new, *row) = resized.base.shape[0], resized.shape
    zeros = View.full([added := maximum(new - old, 0), *row], 0, state.dtype)
    kernels = (
        [b.kernel(zeros, resized.shape, [span(old, old + added), *map(span, row)])] if zeros.size else []
    )
    return Write(state.buffer, kernels, extends_to=resized.size)


def _branches(
    b: Builder, node: Node, arms: Sequence[tuple[Expr, Function]], arguments: Sequence[View]
) -> list[View]:
    results, handles = [_state(b, static) for static in node.statics], written_by(node)
    variables, places = [_state(b, x.static) for x in handles], [node.inputs[1:].index(x) for x in handles]
    changing = ChangingLengths(
        b, node.statics, [[x.static for x in function.results] for _, function in arms]
    )
    for taken, function in arms:
        with b.when(taken):
            values, statics = (
                lower_function(b, function, arguments, places),
                [x.static for x in function.results],
            )
            for variable, value in zip(variables, values[len(results) :], strict=True):
                b.overwrite(variable, value)
            for k, state in enumerate(results):
                _assign(b, state, _as_held(node.statics[k], values[k], statics[k]), changing)
            changing.note(statics)
    changing.measure(node.statics)
    return [*variables, *results]


@_lowers_control("If", "StatelessIf", ignores=("input",))
def if_else(b: Builder, node: Node, condition: View, *arguments: View) -> list[View]:
    taken = _truth(condition)
    return _branches(
        b, node, [(taken, node.attrs["then_branch"]), (~taken, node.attrs["else_branch"])], arguments
    )


@_lowers_control("Case", "StatelessCase", ignores=("input",))
def switch(b: Builder, node: Node, index: View, *arguments: View) -> list[View]:
    *numbered, default = node.attrs["branches"]
    k = index.item()
    arms = [(expr.equal(k, number), function) for number, function in enumerate(numbered)]
    return _branches(b, node, [*arms, ((k < 0) | (k >= len(numbered)), default)], arguments)


@lowers("CheckNumerics", "CheckNumericsV2", takes_empty=True)
def check_numerics(b: Builder, node: Node, x: View) -> View:
    b.require(x.shape, lambda i: abs(x.at(i)) < float("inf"))
    return x


@lowers("Assert", ignores=("data",), takes_empty=True)
def check(b: Builder, node: Node, condition: View, *data: View) -> None:
    b.require((), condition.at)
