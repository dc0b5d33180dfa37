"""Loops, branches and checks. The functions have been specialised, so every shape in them is known."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import flatten, indices_of
from tailrace.compiler.ir.kernels import ExitUnless, Role, Write
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.lists import Updated
from tailrace.compiler.lowering.rules import (
    held_shape,
    held_type,
    lower_function,
    lowers,
)
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.core.expr import NATIVE_TYPES, Expr
from tailrace.core.opdef import OpRole
from tailrace.core.static import Static
from tailrace.graph.nodes import Function, Node, Output


def _truth(condition: View) -> Expr:
    if condition.rank:
        return expr.constant(condition.size > 0, dtypes.bool_)
    return expr.not_equal(condition.item(), 0)


@lowers("ToBool", when=lambda node: node.inputs[0].dtype in NATIVE_TYPES)
def to_bool(b: Builder, node: Node, x: View) -> View:
    return b.compute(dtypes.bool_, (), lambda _: _truth(x))


def _state(b: Builder, static: Static) -> View:
    shape = held_shape(static) or ()
    return View.of(b.buffer(held_type(static), math.prod(shape), Role.STATE), shape)


def _assign(b: Builder, state: View, value: View, static: Static) -> None:
    """A blank list is all zeros, whatever the shape of its elements turns out to be."""
    b.overwrite(state, View.full(state.shape, 0, state.dtype) if static.blank else value)


def _carries_no_handles(node: Node) -> bool:
    """Which variable a handle names must not depend on the data."""
    if node.role is OpRole.WHILE:
        body = node.attrs["body"]
        return all(
            x.dtype is not dtypes.resource or x == p for x, p in zip(body.results, body.params, strict=True)
        )
    return dtypes.resource not in node.dtypes


@lowers("While", "StatelessWhile", when=_carries_no_handles)
def loop(b: Builder, node: Node, *initial: View) -> list[View]:
    cond, body = node.attrs["cond"], node.attrs["body"]
    carried = [
        k for k, param in enumerate(body.params) if body.results[k] != param and param.static.value is None
    ]
    values = list(initial)
    for k in carried:
        values[k] = _state(b, node.statics[k])
        _assign(b, values[k], initial[k], node.inputs[k].static)
    b.counters.update(values[k].buffer for k in carried if _counts(body.params[k], body.results[k]))
    with b.loop([values[k] for k in carried]):
        b.emit(ExitUnless(b.flag(_truth(lower_function(b, cond, values)[0]))))
        results = lower_function(b, body, values)
        # Every new value is computed before any old one is overwritten.
        staged = [_stage(b, values[k], results[k], body.results[k].static) for k in carried if values[k].size]
        b.block.statements += [write for writes in staged for write in writes]
    return values


def _counts(param: Output, result: Output) -> bool:
    """Whether each turn adds or subtracts 1."""
    node = result.node
    steps = [x.static.integer() for x in node.inputs if x != param and x.dtype.is_integer]
    return node.op_name in ("Add", "AddV2", "Sub") and param in node.inputs and steps in ([1], [-1])


def _stage(b: Builder, state: View, value: View, static: Static) -> list[Write]:
    """Compute a loop variable's next value, and give the writes that commit it."""
    assert state.buffer is not None
    base, updates = value, list[Updated]()
    while isinstance(base, Updated):
        updates.insert(0, base)
        base = base.base
    if base is state:
        return [row_write(b, state, b.snapshot(update.index), b.snapshot(update.new)) for update in updates]
    staged = View.full(state.shape, 0, state.dtype) if static.blank else b.snapshot(value)
    if staged.buffer:
        staged.buffer.is_staging = True
    return [Write(state.buffer, [b.kernel(staged)])]


def row_write(b: Builder, state: View, index: View, row: View) -> Write:
    assert state.buffer is not None
    kernel, at = b.kernel(row), scalar.clamped(index.item(), state.shape[0])
    return Write(
        state.buffer, [replace(kernel, address=flatten([at, *indices_of(kernel.vars)], state.shape))]
    )


def _branches(
    b: Builder, node: Node, arms: Sequence[tuple[Expr, Function]], arguments: Sequence[View]
) -> list[View]:
    results = [_state(b, static) for static in node.statics]
    for taken, function in arms:
        with b.when(taken):
            for state, value, x in zip(
                results, lower_function(b, function, arguments), function.results, strict=True
            ):
                _assign(b, state, value, x.static)
    return results


@lowers("If", "StatelessIf", ignores=("input",), when=_carries_no_handles)
def if_else(b: Builder, node: Node, condition: View, *arguments: View) -> list[View]:
    taken = _truth(condition)
    return _branches(
        b, node, [(taken, node.attrs["then_branch"]), (~taken, node.attrs["else_branch"])], arguments
    )


@lowers("Case", "StatelessCase", ignores=("input",), when=_carries_no_handles)
def switch(b: Builder, node: Node, index: View, *arguments: View) -> list[View]:
    *numbered, default = node.attrs["branches"]
    k = index.item()
    arms = [(expr.equal(k, number), function) for number, function in enumerate(numbered)]
    return _branches(b, node, [*arms, ((k < 0) | (k >= len(numbered)), default)], arguments)


@lowers("CheckNumerics", "CheckNumericsV2")
def check_numerics(b: Builder, node: Node, x: View) -> View:
    b.require(x.shape, lambda i: abs(x.at(i)) < float("inf"))
    return x


@lowers("Assert", ignores=("data",))
def check(b: Builder, node: Node, condition: View, *data: View) -> None:
    b.require((), condition.at)
