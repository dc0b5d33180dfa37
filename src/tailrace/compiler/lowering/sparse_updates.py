"""Ops that change some rows of a variable, at a cost that follows those rows and not the variable's size.

The rows are copied and changed aside. The variable's new value is a view that looks among them first, so
later ops see the change. The program returns only those rows, which are stored once it has succeeded.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import flatten, indices_of
from tailrace.compiler.ir.kernels import ExitUnless, Write
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.mentions import Mentions
from tailrace.compiler.lowering.rules import held_shape, held_type, lowers
from tailrace.compiler.lowering.scattering import reports_misses, require_numbers, scatter
from tailrace.compiler.lowering.views import Indices, View
from tailrace.core import dtypes
from tailrace.core.expr import Expr
from tailrace.graph.nodes import Node, Output
from tailrace.ops.state.optimizers import SPARSE_UPDATES, Update

_KINDS = {"Update": "replace", "Add": "add", "Sub": "sub", "Max": "max", "Min": "min"}
_AT_POINTS = {f"ResourceScatterNd{kind}": combiner for kind, combiner in _KINDS.items()}
_AT_ROWS = {f"ResourceScatter{kind}": op for kind, op in (_KINDS | {"Mul": "mul", "Div": "div"}).items()}


def places_changed_by(node: Node) -> tuple[Output, bool] | None:
    """The indices of a sparse update, and whether their last axis holds coordinates."""
    if update := SPARSE_UPDATES.get(node.op_name):
        return node.inputs[update.variables + update.tensors.index("indices")], False
    if node.op_name in _AT_ROWS or node.op_name in _AT_POINTS:
        return node.inputs[1], node.op_name in _AT_POINTS
    return None


def _is_plain(node: Node) -> bool:
    """Integers may be divided by zero, which the interpreter reports."""
    dtype = node.attrs.get("dtype") or node.attrs["T"]
    is_exact = dtype.is_integer and node.op_name != "ResourceScatterDiv"
    return reports_misses(node) and (is_exact or dtype.is_floating)


def _holds_rows(node: Node, variables: int) -> bool:
    """Whether the first so many inputs are alike, have elements, and are of the op's type."""
    statics, dtype = [x.static for x in node.inputs[:variables]], node.attrs.get("dtype") or node.attrs["T"]
    shape = held_shape(statics[0])
    return bool(shape and 0 not in shape) and all(
        held_shape(x) == shape and held_type(x) is dtype for x in statics
    )


def _has_an_update_for_each_index(node: Node) -> bool:
    shape, indices, updates = (held_shape(x.static) or () for x in node.inputs)
    if node.op_name in _AT_ROWS:
        fits = updates in ((), indices + shape[1:])
    else:
        fits = (
            len(indices) > 1
            and 0 < indices[-1] <= len(shape)
            and updates == indices[:-1] + shape[indices[-1] :]
        )
    return fits and _holds_rows(node, 1)


@lowers(
    *_AT_ROWS, *_AT_POINTS, writes=1, when=_is_plain, keeps_halves=True, fits=_has_an_update_for_each_index
)
def scatter_into(b: Builder, node: Node, variable: View, indices: View, updates: View) -> View:
    if not indices.size:
        return variable
    combiner = (_AT_ROWS | _AT_POINTS)[node.op_name]
    depth = int(indices.shape[-1]) if node.op_name in _AT_POINTS else 1
    mentions = Mentions(b, indices.reshape([indices.size // depth, depth]), variable.shape)
    if combiner in ("max", "min"):
        require_numbers(b, updates)
    old = mentions.rows_of(variable)
    updates = updates.reshape(old.shape) if updates.rank else updates.broadcast(old.shape)
    return mentions.patched(
        variable, scatter(b, old, updates, lambda i: [mentions.slot(i[0]), *i[1:]], combiner)
    )


def _has_a_gradient_for_each_index(update: Update, node: Node) -> bool:
    shape = held_shape(node.inputs[0].static) or ()
    given = dict(zip(update.tensors, (x.static.shape for x in node.inputs[update.variables :]), strict=True))
    indices, gradient = given.pop("indices") or (), given.pop(update.gradient)
    fits = len(indices) == 1 and gradient == indices + shape[1:] and all(x == () for x in given.values())
    return fits and _holds_rows(node, update.variables)


def _optimizer_step(update: Update, b: Builder, node: Node, *inputs: View) -> Sequence[View]:
    """It takes one mention at a time, since a row that is named again starts from its new value."""
    held = inputs[: update.variables]
    given = dict(zip(update.tensors, inputs[update.variables :], strict=True))
    indices, gradient = given.pop("indices"), given.pop(update.gradient)
    if not indices.size:
        return held
    settings = {name: x.item() for name, x in given.items()} | {
        name: node.attrs[name] for name in update.flags
    }
    mentions = Mentions(b, indices.reshape([indices.size, 1]), held[0].shape)
    rows = [b.snapshot(mentions.rows_of(x)) for x in held]
    turn = b.snapshot(View.full((), 0, dtypes.int64))
    mention = scalar.clamped(turn.item(), mentions.count)
    slot = mentions.slot(mention)

    def new(k: int, i: Indices) -> Expr:
        return update.formula(*(x.at([slot, *i]) for x in rows), gradient.at([mention, *i]), **settings)[k]

    with b.loop([turn, *rows]):
        b.emit(ExitUnless(b.flag(turn.item() < mentions.count)))
        staged = [b.snapshot(View(x.dtype, x.shape[1:], partial(new, k))) for k, x in enumerate(rows)]
        for x, kernel in zip(rows, map(b.kernel, staged), strict=True):
            address = flatten([slot, *indices_of(kernel.vars)], x.shape)
            b.emit(Write(b.in_memory(x), [replace(kernel, address=address)]))
        b.overwrite(turn, View.holding(turn.item() + 1))
    return list(map(mentions.patched, held, rows))


for _name, _update in SPARSE_UPDATES.items():
    _fits = partial(_has_a_gradient_for_each_index, _update)
    lowers(_name, writes=_update.variables, when=_is_plain, keeps_halves=True, fits=_fits)(
        partial(_optimizer_step, _update)
    )
