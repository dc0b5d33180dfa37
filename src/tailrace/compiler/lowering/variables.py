"""Ops on variables. A variable is held as its current value.

Native code changes nothing. An op that writes gives its variables new values, which later readers see in
place of the old; the last ones are among the program's outputs, and are stored once it has succeeded.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.rules import held_shape, held_type, lowers
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core.expr import Expr
from tailrace.graph.nodes import Node
from tailrace.ops.state.optimizers import DENSE_UPDATES, Update


def _matches(node: Node, *, tensors: Sequence[int], scalars: Sequence[int] = ()) -> bool:
    """Whether these inputs are like the first variable, and those are scalars."""
    statics = [x.static for x in node.inputs]
    first, dtype = held_shape(statics[0]), node.attrs.get("dtype") or node.attrs["T"]
    return all(held_shape(statics[k]) == first and held_type(statics[k]) is dtype for k in tensors) and all(
        statics[k].shape == () for k in scalars
    )


_same_shape = partial(_matches, tensors=(0, 1))


@lowers("ReadVariableOp")
def read(b: Builder, node: Node, value: View) -> View:
    return value


@lowers("AssignVariableOp", "Assign", writes=1, fits=_same_shape)
def assign(b: Builder, node: Node, _: View, value: View) -> View:
    return value


@lowers("AssignAddVariableOp", "AssignAdd", "AssignSubVariableOp", "AssignSub", writes=1, fits=_same_shape)
def change_by(b: Builder, node: Node, value: View, change: View) -> View:
    return pointwise(b, operator.add if "Add" in node.op_name else operator.sub, value, change)


def _optimizer_step(update: Update, b: Builder, node: Node, *inputs: View) -> list[View]:
    held, given = (
        inputs[: update.variables],
        dict(zip(update.tensors, inputs[update.variables :], strict=True)),
    )
    gradient = given.pop(update.gradient)
    settings = {name: view.item() for name, view in given.items()} | {
        name: node.attrs[name] for name in update.flags
    }

    def new(k: int) -> Callable[[Indices], Expr]:
        return lambda i: update.formula(*(view.at(i) for view in (*held, gradient)), **settings)[k]

    return [b.compute(view.dtype, view.shape, new(k)) for k, view in enumerate(held)]


for _name, _update in DENSE_UPDATES.items():
    _gradient = _update.variables + _update.tensors.index(_update.gradient)
    _scalars = [
        k for k in range(_update.variables, _update.variables + len(_update.tensors)) if k != _gradient
    ]
    _fits = partial(_matches, tensors=[*range(_update.variables), _gradient], scalars=_scalars)
    lowers(_name, writes=_update.variables, fits=_fits, keeps_halves=True)(partial(_optimizer_step, _update))
