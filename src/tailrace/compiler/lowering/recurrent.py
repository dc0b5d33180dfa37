"""The ops that are a whole LSTM or GRU cell, or a whole LSTM layer."""

from collections.abc import Sequence
from functools import partial

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.kernels import ExitUnless
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.control import row_write
from tailrace.compiler.lowering.elementwise import pointwise
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.products import multiply
from tailrace.compiler.lowering.rules import Gain, has_elements, lowers, result_shape
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.core.expr import Expr
from tailrace.core.formulas import EXPR_OPS
from tailrace.graph.nodes import Node
from tailrace.ops.nn.activations import sigmoid

_sigmoid = partial(sigmoid, ops=EXPR_OPS)
_tanh = partial(expr.call, "tanh")


def _affine(b: Builder, x: View, weights: View, addend: View) -> View:
    return pointwise(b, lambda product, extra: product + extra, multiply(b, x, weights), addend)


def _columns(gates: View, count: int) -> list[View]:
    width = gates.shape[1] // count
    return [gates.along(1, range(k * width, (k + 1) * width)) for k in range(count)]


def _lstm_step(b: Builder, node: Node, gates: View, before: View, peepholes: Sequence[View]) -> list[View]:
    """The op's seven outputs."""
    attrs, limit = node.attrs, node.attrs["cell_clip"]
    raw_i, raw_ci, raw_f, raw_o = _columns(gates, 4)
    if node.op_name == "BlockLSTMV2":
        raw_ci, raw_f = raw_f, raw_ci

    def gate(raw: View, state: View, peephole: View, bias: float = 0.0) -> View:
        def element(x: Expr, c: Expr, w: Expr) -> Expr:
            return _sigmoid(x + bias + c * w if attrs["use_peephole"] else x + bias)

        return pointwise(b, element, raw, state, peephole)

    def update(i: Expr, ci: Expr, f: Expr, c: Expr) -> Expr:
        state = i * ci + f * c
        return expr.maximum(expr.minimum(state, limit), -limit) if limit > 0 else state

    i, ci = gate(raw_i, before, peepholes[0]), pointwise(b, _tanh, raw_ci)
    f = gate(raw_f, before, peepholes[1], attrs.get("forget_bias", 0.0))
    cs = pointwise(b, update, i, ci, f, before)
    o, co = gate(raw_o, cs, peepholes[2]), pointwise(b, _tanh, cs)
    return [i, cs, f, o, ci, co, pointwise(b, lambda p, q: p * q, o, co)]


@lowers("LSTMBlockCell", fits=has_elements, gain=Gain.WHEN_LARGE)
def lstm_cell(b: Builder, node: Node, x: View, cs: View, h: View, w: View, *rest: View) -> list[View]:
    return _lstm_step(b, node, _affine(b, concatenate(b, [x, h], 1), w, rest[3]), cs, rest[:3])


@lowers("BlockLSTM", "BlockLSTMV2", fits=has_elements, gain=Gain.WHEN_LARGE)
def lstm_layer(
    b: Builder, node: Node, steps: View, x: View, cs: View, h: View, w: View, *rest: View
) -> list[View]:
    length, batch, features = x.shape
    b.require_below(steps, length + 1)
    # What the inputs add to the gates does not depend on the state, so one product serves all steps.
    projected = _affine(b, x.reshape([length * batch, features]), w.along(0, range(features)), rest[3])
    projected = projected.reshape([length, batch, w.shape[1]])
    outputs = [b.snapshot(View.full(result_shape(node), 0, x.dtype)) for _ in node.dtypes]
    state = [b.snapshot(value) for value in (View.full((), 0, dtypes.int64), cs, h)]
    time, cs, h = state
    with b.loop([*state, *outputs]):
        b.emit(ExitUnless(b.flag(time.item() < steps.item())))
        row = projected.take(0, scalar.clamped(time.item(), length))
        values = _lstm_step(
            b, node, _affine(b, h, w.along(0, range(features, w.shape[0])), row), cs, rest[:3]
        )
        for output, value in zip(outputs, values, strict=True):
            b.emit(row_write(b, output, time, value))
        following = [b.snapshot(x) for x in (pointwise(b, lambda t: t + 1, time), values[1], values[6])]
        for variable, value in zip(state, following, strict=True):
            b.overwrite(variable, value)
    return outputs


@lowers("GRUBlockCell", fits=has_elements, gain=Gain.WHEN_LARGE)
def gru_cell(b: Builder, node: Node, x: View, h: View, *parameters: View) -> list[View]:
    w_gates, w_candidate, b_gates, b_candidate = parameters
    r, u = _columns(pointwise(b, _sigmoid, _affine(b, concatenate(b, [x, h], 1), w_gates, b_gates)), 2)
    reset = concatenate(b, [x, pointwise(b, lambda p, q: p * q, h, r)], 1)
    c = pointwise(b, _tanh, _affine(b, reset, w_candidate, b_candidate))
    return [r, u, c, pointwise(b, lambda keep, old, new: keep * (old - new) + new, u, h, c)]
