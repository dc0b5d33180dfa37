"""Cross entropy of a softmax. Each op gives the loss of every row, and its gradient by the logits."""

from functools import reduce
from typing import TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, INDEX
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import Widened
from tailrace.ops.common.gradients import Grads, integers, shape_of, unbroadcast
from tailrace.ops.common.summation import row_totals
from tailrace.ops.nn.activations import softmax_gradient

_FEW_CLASSES = 32
_WORTH_ONE_PASS = 256  # logits. NumPy makes a dozen.

Upstream: TypeAlias = tuple[Tensor | None, Tensor | None]


def _softmax_parts(logits: Array) -> tuple[Array, Array, Array]:
    """New arrays: the logits less each row's largest, the log of each row's normaliser, the softmax."""
    if logits.shape[1] <= _FEW_CLASSES < len(logits):  # NumPy reduces many short rows slowly.
        logits = np.asfortranarray(logits)
    shifted = logits - np.maximum.reduce(logits, 1, keepdims=True, initial=-np.inf)
    softmax = np.exp(shifted)
    total = row_totals(softmax)
    softmax /= total
    return shifted, np.log(total), softmax


def _by_row(dloss: Tensor, matrix: Tensor) -> Tensor:
    return raw.ExpandDims(dloss, integers(-1)) * matrix


def _logits_gradient(dy: Upstream, logits: Tensor, backprop: Tensor) -> Tensor:
    """Only a second derivative depends on the second output, which is the softmax less the labels."""
    dloss, dbackprop = dy
    terms = [] if dloss is None else [_by_row(dloss, backprop)]
    terms += [] if dbackprop is None else [softmax_gradient(dbackprop, raw.Softmax(logits))]
    return reduce(raw.AddV2, terms)


def _dense_shape(features: Shape, labels: Shape) -> Dims:
    return shapes.with_rank(shapes.broadcast(features, labels), 2, "the broadcast of logits and labels")


@op("features: T, labels: T -> loss: T, backprop: T", T=FLOATS)
class SoftmaxCrossEntropyWithLogits(Widened):
    """The gradient assumes that each row of labels sums to 1."""

    large_from = _WORTH_ONE_PASS

    @staticmethod
    def shape(features: Static, labels: Static) -> tuple[Shape, Shape]:
        shape = _dense_shape(features.shape, labels.shape)
        return shape[:1], shape

    @staticmethod
    def compute_wide(logits: Array, labels: Array) -> tuple[Array, Array]:
        if _dense_shape(logits.shape, labels.shape) != logits.shape or logits.shape != labels.shape:
            logits, labels = np.broadcast_arrays(logits, labels)
        shifted, log_total, softmax = _softmax_parts(logits)
        surprise = np.subtract(log_total, shifted, out=shifted)
        surprise *= labels
        return row_totals(surprise)[:, 0], np.subtract(softmax, labels, order="C")

    @staticmethod
    def grad(dy: Upstream, logits: Tensor, labels: Tensor, *, result: tuple[Tensor, Tensor]) -> Grads:
        (dloss, dbackprop), backprop = dy, result[1]
        is_whole = logits.dims == backprop.dims and shapes.is_known(logits.dims)
        whole = logits if is_whole else raw.BroadcastTo(logits, shape_of(backprop))

        def of_labels() -> Tensor:
            terms = [] if dloss is None else [_by_row(dloss, raw.LogSoftmax(whole))]
            terms += [] if dbackprop is None else [dbackprop]
            return -unbroadcast(reduce(raw.AddV2, terms), labels)

        return lambda: unbroadcast(_logits_gradient(dy, whole, backprop), logits), of_labels


@op("features: T, labels: Tlabels -> loss: T, backprop: T", T=FLOATS, Tlabels=INDEX.default(dtypes.int64))
class SparseSoftmaxCrossEntropyWithLogits(Widened):
    large_from = _WORTH_ONE_PASS

    @staticmethod
    def shape(logits: Array | Static, labels: Array | Static) -> tuple[Shape, Shape]:
        batch, classes = shapes.with_rank(logits.shape, 2, "the logits")
        if classes == 0:
            raise InvalidArgumentError(f"the logits need a class, but have shape {shapes.show(logits.shape)}")
        (count,) = shapes.with_rank(labels.shape, 1, "the labels")
        rows = shapes.merge_dim(batch, count, "the numbers of rows of logits and of labels")
        return (rows,), (rows, classes)

    @staticmethod
    def compute_wide(logits: Array, labels: Array) -> tuple[Array, Array]:
        SparseSoftmaxCrossEntropyWithLogits.shape(logits, labels)
        batch, classes = logits.shape
        if batch and not (labels[labels.argmin()] >= 0 and labels[labels.argmax()] < classes):
            at = ((labels < 0) | (labels >= classes)).argmax()
            raise InvalidArgumentError(
                f"labels[{at}] is {labels[at]}, but the logits have {classes} classes",
                fix=f"keep labels in 0..{classes - 1}",
            )
        shifted, log_total, softmax = _softmax_parts(logits)
        chosen = np.arange(batch), labels
        softmax[chosen] -= 1
        return log_total[:, 0] - shifted[chosen], softmax

    @staticmethod
    def grad(dy: Upstream, logits: Tensor, labels: Tensor, *, result: tuple[Tensor, Tensor]) -> Grads:
        return _logits_gradient(dy, logits, result[1])
