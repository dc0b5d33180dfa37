"""LSTM and GRU cells as single ops, with their gradients.

Each weight matrix multiplies the input and the previous output side by side, so its first rows
belong to the input. An LSTM's columns hold its four gates: input, cell candidate, forget and
output, with the middle two exchanged in version 2. Steps past `seq_len_max` give zeros.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import Types, choice
from tailrace.core.caches import shape_cache
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.core.opdef import Attrs, Effect, Kernel
from tailrace.core.process import blas
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Dim, Dims, Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import widened
from tailrace.ops.common.gradients import (
    Grads,
    or_zeros,
)
from tailrace.ops.common.summation import channel_totals, total_of_products

_LSTM_INPUTS = ("x", "cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b")
_LSTM_OUTPUTS = ("i", "cs", "f", "o", "ci", "co", "h")
_LSTM_GRADIENTS = ("cs_grad", "h_grad")
_LSTM_TYPES = Types(dtypes.float16, dtypes.float32)
_GRU_INPUTS = ("x", "h_prev", "w_ru", "w_c", "b_ru", "b_c")
_GRU_GRADIENT_INPUTS = (*_GRU_INPUTS, "r", "u", "c", "d_h")

# How many cells' worth of columns each parameter has. Every other input has one, for each example.
_MATRICES = {"w": 4, "w_ru": 2, "w_c": 1}
_VECTORS = {"b": 4, "b_ru": 2, "b_c": 1, "wci": 1, "wcf": 1, "wco": 1}


@shape_cache
def _state_shape(names: Sequence[str], rank: int, x: Shape, *others: Shape) -> Dims:
    """Check the inputs against each other, and give the shape of x with cells in place of features."""
    *leading, features = shapes.with_rank(x, rank, "x")
    given = dict(zip(names[1:], others, strict=True))
    batch, cells = shapes.with_rank(given["h_prev"], 2, "h_prev")
    leading[-1] = shapes.merge_dim(leading[-1], batch, "the batch sizes of x and h_prev")
    for name, shape in given.items():
        expected: Dims = (leading[-1], cells) if name.endswith("_prev") else (*leading, cells)
        if name in _MATRICES:
            expected = (operands.add(features, cells), _times(_MATRICES[name], cells))
        elif name in _VECTORS:
            expected = (_times(_VECTORS[name], cells),)
        if not shapes.compatible(shape, expected):
            raise InvalidArgumentError(
                f"{name} has shape {shapes.show(shape)}, but x of shape {shapes.show(x)} and h_prev of "
                f"shape {shapes.show(given['h_prev'])} call for {shapes.show(expected)}"
            )
    return (*leading, cells)


def _check(names: Sequence[str], rank: int, inputs: Sequence[Array] | Sequence[Static]) -> Any:
    return _state_shape(names, rank, *(x.shape for x in inputs))


def _times(count: int, cells: Dim) -> Dim:
    return shapes.size((count, cells))


def _arguments(*names: str) -> str:
    return ", ".join(f"{name}: T" for name in names)


def _sigmoid(x: Array, out: Array | None = None) -> Array:
    out = np.negative(x, out)
    np.exp(out, out)
    out += 1
    return np.reciprocal(out, out)


def _steps(seq_len_max: Array, x: Array) -> int:
    steps = operands.scalar(seq_len_max, "seq_len_max")
    if not 0 <= steps <= len(x):
        raise InvalidArgumentError(f"seq_len_max is {steps}, but x has {len(x)} steps")
    return steps


@dataclass(frozen=True)
class _Lstm:
    """A node's attributes, and the arithmetic of one step."""

    use_peephole: bool
    forget_bias: float = 0.0
    cell_clip: float = 0.0
    forget_first: bool = False

    def split(self, gates: Array) -> tuple[Array, ...]:
        """Views of the input gate, the candidate, the forget gate and the output gate."""
        n = gates.shape[-1] // 4
        second, third = gates[:, n : 2 * n], gates[:, 2 * n : 3 * n]
        middle = (third, second) if self.forget_first else (second, third)
        return gates[:, :n], *middle, gates[:, 3 * n :]

    def step(self, gates: Array, cs_prev: Array, peepholes: Sequence[Array], outputs: Array) -> None:
        """Fill the seven outputs. The gates are used up."""
        i, cs, f, o, ci, co, h = outputs
        raw_i, raw_ci, raw_f, raw_o = self.split(gates)
        if self.forget_bias:
            raw_f += self.forget_bias
        if self.use_peephole:
            raw_i += cs_prev * peepholes[0]
            raw_f += cs_prev * peepholes[1]
        np.multiply(_sigmoid(raw_i, i), np.tanh(raw_ci, ci), cs)
        cs += _sigmoid(raw_f, f) * cs_prev
        if self.cell_clip > 0:
            np.maximum(np.minimum(cs, self.cell_clip, out=cs), -self.cell_clip, out=cs)
        if self.use_peephole:
            raw_o += cs * peepholes[2]
        np.multiply(_sigmoid(raw_o, o), np.tanh(cs, co), h)

    def step_back(
        self, cs_prev: Array, peepholes: Sequence[Array], values: Sequence[Array], d_gates: Array
    ) -> Array:
        """Fill the gates' gradient, and give the previous cell state's. Clipping counts as the identity."""
        i, _, f, o, ci, co, cs_grad, h_grad = values
        d_i, d_ci, d_f, d_o = self.split(d_gates)
        np.multiply(o * (1 - o) * h_grad, co, d_o)
        d_cs = (1 - co * co) * h_grad * o + cs_grad
        if self.use_peephole:
            d_cs += d_o * peepholes[2]
        np.multiply((1 - ci * ci) * d_cs, i, d_ci)
        np.multiply(f * (1 - f) * d_cs, cs_prev, d_f)
        np.multiply(i * (1 - i) * d_cs, ci, d_i)
        d_cs *= f
        return d_cs + d_i * peepholes[0] + d_f * peepholes[1] if self.use_peephole else d_cs

    def peephole_gradients(self, d_gates: Array, cs_prev: Array, cs: Array) -> list[Array]:
        if not self.use_peephole:
            return [np.zeros(cs.shape[-1], cs.dtype)] * 3
        d_i, _, d_f, d_o = self.split(d_gates)
        return [total_of_products(*pair) for pair in ((d_i, cs_prev), (d_f, cs_prev), (d_o, cs))]

    def cell(self, *inputs: Array) -> Sequence[Array]:
        x, cs_prev, h_prev, w, *peepholes, b = inputs
        outputs = np.empty((7, *_check(_LSTM_INPUTS, 2, inputs)), x.dtype)
        gates = blas.matmul(np.concatenate((x, h_prev), 1), w)
        gates += b
        self.step(gates, cs_prev, peepholes, outputs)
        return tuple(outputs)

    def cell_gradient(self, *inputs: Array) -> Sequence[Array]:
        batch, cells = _check(_CELL_GRADIENT_INPUTS, 2, inputs)
        (x, cs_prev, _, _, *peepholes, _), values = inputs[:8], inputs[8:]
        d_gates = np.empty((batch, 4 * cells), x.dtype)
        d_cs_prev = self.step_back(cs_prev, peepholes, values, d_gates)
        return d_cs_prev, d_gates, *self.peephole_gradients(d_gates, cs_prev, values[1])

    def block(self, seq_len_max: Array, *inputs: Array) -> Sequence[Array]:
        x, cs, h, w, *peepholes, b = inputs
        outputs = np.zeros((7, *_check(_LSTM_INPUTS, 3, inputs)), x.dtype)
        steps, (_, batch, features) = _steps(seq_len_max, x), x.shape
        if outputs.size:
            # What the inputs add to the gates does not depend on the state: one product serves all steps.
            projected = blas.matmul(_rows(x[:steps]), w[:features])
            projected += b
            recurrent = w[features:]
            for t, gates in enumerate(projected.reshape(steps, batch, len(b))):
                gates += blas.matmul(h, recurrent)
                self.step(gates, cs, peepholes, outputs[:, t])
                cs, h = outputs[1, t], outputs[6, t]
        return tuple(outputs)

    def block_gradient(self, seq_len_max: Array, *inputs: Array) -> Sequence[Array]:
        _check(_BLOCK_GRADIENT_INPUTS, 3, inputs)
        x, cs_first, h_first, w, *peepholes, b = inputs[:8]
        *saved, h, cs_grad, h_grad = inputs[8:]
        steps, (_, batch, features) = _steps(seq_len_max, x), x.shape
        cs_prev = np.concatenate((cs_first[None], saved[1]))[:steps]
        h_prev = np.concatenate((h_first[None], h))[:steps]
        d_gates = np.empty((steps, batch, len(b)), x.dtype)
        d_cs, d_h = np.zeros_like(cs_first), np.zeros_like(h_first)
        for t in reversed(range(steps if d_gates.size else 0)):
            values = [*(value[t] for value in saved), cs_grad[t] + d_cs, h_grad[t] + d_h]
            d_cs = self.step_back(cs_prev[t], peepholes, values, d_gates[t])
            d_h = blas.matmul(d_gates[t], w[features:].T)
        d_gates = _rows(d_gates)
        d_x = np.zeros(x.shape, x.dtype)
        blas.matmul(d_gates, w[:features].T, out=_rows(d_x[:steps]))
        d_w = blas.matmul(_rows(np.concatenate((x[:steps], h_prev), 2)).T, d_gates)
        d_peepholes = self.peephole_gradients(d_gates, _rows(cs_prev), _rows(saved[1][:steps]))
        return d_x, d_cs, d_h, d_w, *d_peepholes, channel_totals(d_gates)


def _rows(x: Array) -> Array:
    return x.reshape(x.shape[0] * x.shape[1], x.shape[2])


_CELL_GRADIENT_INPUTS = (*_LSTM_INPUTS, *_LSTM_OUTPUTS[:-1], *_LSTM_GRADIENTS)
_BLOCK_GRADIENT_INPUTS = (*_LSTM_INPUTS, *_LSTM_OUTPUTS, *_LSTM_GRADIENTS)
_FORWARD = f"{_arguments(*_LSTM_INPUTS)} -> {_arguments(*_LSTM_OUTPUTS)}"
_FIRST_VERSION = {"forget_bias": 1.0, "cell_clip": 3.0, "use_peephole": False, "T": _LSTM_TYPES}


@op(_FORWARD, **_FIRST_VERSION)
class LSTMBlockCell:
    @staticmethod
    def shape(*inputs: Static) -> Sequence[Shape]:
        return [_check(_LSTM_INPUTS, 2, inputs)] * 7

    @staticmethod
    def kernel(T: DType, use_peephole: bool, forget_bias: float, cell_clip: float) -> Kernel:
        return widened(_Lstm(use_peephole, forget_bias, cell_clip).cell, T)


@op(
    f"{_arguments(*_CELL_GRADIENT_INPUTS)} -> "
    + _arguments("cs_prev_grad", "dicfo", "wci_grad", "wcf_grad", "wco_grad"),
    use_peephole=bool,
    T=_LSTM_TYPES,
)
class LSTMBlockCellGrad:
    @staticmethod
    def shape(*inputs: Static) -> Sequence[Shape]:
        batch, cells = _check(_CELL_GRADIENT_INPUTS, 2, inputs)
        return (batch, cells), (batch, _times(4, cells)), *[(cells,)] * 3

    @staticmethod
    def kernel(T: DType, use_peephole: bool) -> Kernel:
        return widened(_Lstm(use_peephole).cell_gradient, T)


@also_op("BlockLSTMV2", f"seq_len_max: int64, {_FORWARD}", cell_clip=0.0, use_peephole=False, T=_LSTM_TYPES)
@op(f"seq_len_max: int64, {_FORWARD}", **_FIRST_VERSION)
class BlockLSTM:
    """Version 2 is the one without a forget_bias."""

    @staticmethod
    def shape(seq_len_max: Static, *inputs: Static) -> Sequence[Shape]:
        operands.check_scalar(seq_len_max, "seq_len_max")
        return [_check(_LSTM_INPUTS, 3, inputs)] * 7

    @staticmethod
    def kernel(T: DType, use_peephole: bool, cell_clip: float, forget_bias: float | None = None) -> Kernel:
        return widened(_Lstm(use_peephole, forget_bias or 0.0, cell_clip, forget_bias is None).block, T)

    @staticmethod
    def grad(dys: Sequence[Tensor | None], *inputs: Tensor, result: Sequence[Tensor], attrs: Attrs) -> Grads:
        """As in TensorFlow, only the outputs cs and h pass gradients back."""
        backward = raw.BlockLSTMGrad if "forget_bias" in attrs else raw.BlockLSTMGradV2
        of_states = or_zeros((dys[1], dys[6]), (result[1], result[6]))
        return None, *backward(*inputs, *result, *of_states, use_peephole=attrs["use_peephole"])


def _declare_block_gradient(name: str, *, forget_first: bool) -> None:
    def shape(seq_len_max: Static, *inputs: Static) -> Sequence[Shape]:
        operands.check_scalar(seq_len_max, "seq_len_max")
        _check(_BLOCK_GRADIENT_INPUTS, 3, inputs)
        return [x.shape for x in inputs[:8]]

    def kernel(T: DType, use_peephole: bool) -> Kernel:
        return widened(_Lstm(use_peephole, forget_first=forget_first).block_gradient, T)

    outputs = _arguments(*(f"{name}_grad" for name in _LSTM_INPUTS))
    signature = f"seq_len_max: int64, {_arguments(*_BLOCK_GRADIENT_INPUTS)} -> {outputs}"
    declare(name, signature, {"use_peephole": bool, "T": _LSTM_TYPES}, kernel=kernel, shape=shape)


_declare_block_gradient("BlockLSTMGrad", forget_first=False)
_declare_block_gradient("BlockLSTMGradV2", forget_first=True)


@op(f"{_arguments(*_GRU_INPUTS)} -> {_arguments('r', 'u', 'c', 'h')}", T=Types(dtypes.float32))
class GRUBlockCell:
    """The reset gate scales the state before the candidate's product, not after it as in cuDNN."""

    @staticmethod
    def shape(*inputs: Static) -> Sequence[Shape]:
        return [_check(_GRU_INPUTS, 2, inputs)] * 4

    @staticmethod
    def compute(*inputs: Array) -> Sequence[Array]:
        _, cells = _check(_GRU_INPUTS, 2, inputs)
        x, h_prev, w_ru, w_c, b_ru, b_c = inputs
        joined = np.concatenate((x, h_prev), 1)
        gates = blas.matmul(joined, w_ru)
        gates += b_ru
        r, u = _sigmoid(gates[:, :cells]), _sigmoid(gates[:, cells:])
        np.multiply(h_prev, r, joined[:, x.shape[1] :])
        c = blas.matmul(joined, w_c)
        c += b_c
        np.tanh(c, c)
        return r, u, c, u * (h_prev - c) + c


@op(
    f"{_arguments(*_GRU_GRADIENT_INPUTS)} -> {_arguments('d_x', 'd_h_prev', 'd_c_bar', 'd_r_bar_u_bar')}",
    T=Types(dtypes.float32),
)
class GRUBlockCellGrad:
    @staticmethod
    def shape(*inputs: Static) -> Sequence[Shape]:
        batch, cells = _check(_GRU_GRADIENT_INPUTS, 2, inputs)
        return inputs[0].shape, (batch, cells), (batch, cells), (batch, _times(2, cells))

    @staticmethod
    def compute(*inputs: Array) -> Sequence[Array]:
        _check(_GRU_GRADIENT_INPUTS, 2, inputs)
        x, h_prev, w_ru, w_c, _, _, r, u, c, d_h = inputs
        features = x.shape[1]
        d_c = d_h * (1 - u) * (1 - c * c)
        via_candidate = blas.matmul(d_c, w_c.T)
        d_reset_state = via_candidate[:, features:]
        d_r, d_u = d_reset_state * h_prev * r * (1 - r), d_h * (h_prev - c) * u * (1 - u)
        d_gates = np.concatenate((d_r, d_u), 1)
        via_gates = blas.matmul(d_gates, w_ru.T)
        d_x = via_gates[:, :features] + via_candidate[:, :features]
        return d_x, via_gates[:, features:] + d_reset_state * r + d_h * u, d_c, d_gates


@op(
    f"{_arguments('input', 'input_h', 'input_c', 'params')} -> "
    f"{_arguments('output', 'output_h', 'output_c', 'reserve_space')}",
    T=Types(dtypes.bfloat16, dtypes.float16, dtypes.float32, dtypes.float64),
    rnn_mode=choice("rnn_relu", "rnn_tanh", "lstm", "gru", default="lstm"),
    input_mode=choice("linear_input", "skip_input", "auto_select", default="linear_input"),
    direction=choice("unidirectional", "bidirectional", default="unidirectional"),
    dropout=0.0,
    seed=0,
    seed2=0,
    is_training=True,
)
class CudnnRNN:
    """Libraries trace a version for each device, so it can be traced. A model that needs it lacks it."""

    is_listed = False
    effect = Effect.READS

    @staticmethod
    def shape(
        input: Static, input_h: Static, input_c: Static, params: Static, *, attrs: Attrs
    ) -> Sequence[Shape]:
        steps, batch, _ = shapes.with_rank(input.shape, 3, "input")
        state = shapes.with_rank(input_h.shape, 3, "input_h")
        width = _times(2 if attrs["direction"] == "bidirectional" else 1, state[2])
        return (steps, batch, width), state, state if attrs["rnn_mode"] == "lstm" else (), None

    @staticmethod
    def compute(*inputs: Array) -> Sequence[Array]:
        raise NotFoundError("it runs only on a GPU", fix="use the model's version for the CPU")
