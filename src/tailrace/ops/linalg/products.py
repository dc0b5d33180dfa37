"""Matrix products: plain, batched, and written as an einsum equation.

All end in `np.matmul` on operands that BLAS can read. Half and bfloat16 are multiplied in float32.
The `grad_*` attributes only tell accelerators which precision they may use, so they change nothing.
"""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_letters

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, SIGNED, Attr, Types
from tailrace.core.caches import shape_cache
from tailrace.core.dispatch import converted, function_for, raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.process import blas
from tailrace.core.registry import op
from tailrace.core.shapes import Dim, Dims, Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import INEXACT, widened
from tailrace.ops.common.gradients import Grads, conjugate, integers, number, shape_of, unbroadcast
from tailrace.ops.common.integer_products import integer_product
from tailrace.ops.common.summation import SHORT_PRODUCT, matrix_product, total

_TYPES = INEXACT | INDEX
_BYTES = Types(dtypes.int8, dtypes.uint8)
_BRIEF_PRODUCT = 1 << 17  # multiplications
_BATCH_FLAGS = {"adj_x": False, "adj_y": False, "grad_x": False, "grad_y": False}


def _for_blas(x: Array) -> Array:
    """NumPy before 2.3 falls back on a plain loop unless rows or columns are contiguous."""
    strides = x.strides[-2:]
    return x if min(strides) == x.itemsize else np.ascontiguousarray(x)


def _multiply(x: Array, y: Array, product: Kernel = matrix_product) -> Array:
    if 2 < y.ndim <= x.ndim and math.prod(y.shape[:-2]) == 1:
        y = y.reshape(y.shape[-2:])
    if y.ndim == 2 and x.ndim > 2:  # One large product is faster than one per batch entry.
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return _multiply(rows, y, product).reshape(*x.shape[:-1], y.shape[-1])
    return product(_for_blas(x), _for_blas(y))


def _matrix_shape(x: Shape, y: Shape, flip_x: bool, flip_y: bool) -> Dims:
    """The last two lengths of a product."""
    rows, inner_x = (x or (None, None))[-2:][:: -1 if flip_x else 1]
    inner_y, columns = (y or (None, None))[-2:][:: -1 if flip_y else 1]
    if None not in (inner_x, inner_y) and inner_x != inner_y:
        left, right = (shapes.show(s) + " transposed" * flip for s, flip in ((x, flip_x), (y, flip_y)))
        raise InvalidArgumentError(
            f"cannot multiply {left} by {right}: the inner lengths are {inner_x} and {inner_y}"
        )
    return rows, columns


@op("a: T, b: T -> product: T", transpose_a=False, transpose_b=False, T=_TYPES, grad_a=False, grad_b=False)
class MatMul:
    @staticmethod
    def shape(a: Static, b: Static, *, transpose_a: bool, transpose_b: bool) -> Shape:
        return _matrix_shape(*_matrices(a.shape, b.shape), transpose_a, transpose_b)

    @staticmethod
    def kernel(T: DType, transpose_a: bool, transpose_b: bool) -> Kernel:
        def multiply(a: Array, b: Array) -> Array:
            if a.ndim != 2 or b.ndim != 2:
                _matrices(a.shape, b.shape)
            a, b = a.T if transpose_a else a, b.T if transpose_b else b
            # `dot` is quicker to call, but takes one element for a factor and skips it if it is zero.
            is_small = len(b) <= SHORT_PRODUCT and len(a) * b.size <= blas.NEVER_THREADED
            return a.dot(b) if is_small and a.size > 1 < b.size else _multiply(a, b)

        return widened(multiply, T)

    @staticmethod
    def is_brief(attrs: Attrs, a: Array, b: Array) -> bool:
        rows = a.shape[attrs["transpose_a"]] if a.ndim == 2 else 0
        return rows * b.size <= _BRIEF_PRODUCT and a.dtype.char in "fd"

    @staticmethod
    def grad(dy: Tensor, a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Grads:
        if a.dtype.is_complex:
            a, b = conjugate(a), conjugate(b)
        return (
            lambda: (
                _PRODUCTS[transpose_b, True](b, dy)
                if transpose_a
                else _PRODUCTS[False, not transpose_b](dy, b)
            ),
            lambda: (
                _PRODUCTS[True, transpose_a](dy, a)
                if transpose_b
                else _PRODUCTS[not transpose_a, False](a, dy)
            ),
        )


# By which operands are transposed. A call is quicker for each attribute that it leaves out.
_matmul = function_for("MatMul")
_PRODUCTS: dict[tuple[bool, bool], Callable[[Tensor, Tensor], Tensor]] = {
    (False, False): _matmul,
    (True, False): partial(_matmul, transpose_a=True),
    (False, True): partial(_matmul, transpose_b=True),
    (True, True): partial(_matmul, transpose_a=True, transpose_b=True),
}


def _matrices(a: Shape, b: Shape) -> tuple[Dims, Dims]:
    return shapes.with_rank(a, 2, "the left operand"), shapes.with_rank(b, 2, "the right operand")


def _batches(x: Shape, y: Shape) -> tuple[Shape, Shape]:
    return (
        shapes.subshape(shapes.with_rank_at_least(x, 2, "the left operand"), None, -2),
        shapes.subshape(shapes.with_rank_at_least(y, 2, "the right operand"), None, -2),
    )


def _equal_batch(x: Shape, y: Shape) -> Shape:
    return shapes.merge(*_batches(x, y), "the operands' batch shapes")


def _batch_kernel(T: DType, adj_x: bool, adj_y: bool) -> Kernel:
    """Where T is an integer type, the operands may be narrower."""
    product: Kernel = partial(integer_product, dtype=T.numpy) if T.is_integer else matrix_product

    def multiply(x: Array, y: Array) -> Array:
        _batches(x.shape, y.shape)
        return _multiply(x.mT.conj() if adj_x else x, y.mT.conj() if adj_y else y, product)

    return widened(multiply, T)


def _stacked(x: Tensor) -> Tensor | None:
    """The rows of all the matrices as one matrix, if their length is known."""
    return raw.Reshape(x, integers([-1, x.dims[-1]])) if x.dims and x.dims[-1] else None


def _batch_grad(dy: Tensor, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Grads:
    def multiply(a: Tensor, b: Tensor, adj_a: bool, adj_b: bool) -> Tensor:
        a, b = (converted(side, dy.dtype) for side in (a, b))
        return raw.BatchMatMulV2(a, b, adj_x=adj_a, adj_y=adj_b)

    def of_x() -> Tensor:
        return unbroadcast(multiply(y, dy, adj_y, True) if adj_x else multiply(dy, y, False, not adj_y), x)

    def of_y() -> Tensor:
        left, dz = x, dy
        # For a matrix that the whole batch shares, one product does the sum over the batch too.
        if (
            y.ndim == 2
            and not adj_x
            and (rows := _stacked(x)) is not None
            and (drows := _stacked(dy)) is not None
        ):
            left, dz = rows, drows
        return unbroadcast(
            multiply(dz, left, True, adj_x) if adj_y else multiply(left, dz, not adj_x, False), y
        )

    return of_x if x.dtype is dy.dtype else None, of_y if y.dtype is dy.dtype else None


@op("x: T, y: T -> output: T", T=_TYPES, **_BATCH_FLAGS)
class BatchMatMul:
    """The first version does not broadcast."""

    grad = _batch_grad

    @staticmethod
    def shape(x: Static, y: Static, *, adj_x: bool, adj_y: bool) -> Shape:
        batch = _equal_batch(x.shape, y.shape)
        return shapes.concatenate(batch, _matrix_shape(x.shape, y.shape, adj_x, adj_y))

    @staticmethod
    def kernel(T: DType, adj_x: bool, adj_y: bool) -> Kernel:
        multiply = _batch_kernel(T, adj_x, adj_y)

        def checked(x: Array, y: Array) -> Array:
            _equal_batch(x.shape, y.shape)
            return multiply(x, y)

        return checked


@op("x: T, y: T -> output: T", T=_TYPES | dtypes.int16, **_BATCH_FLAGS)
class BatchMatMulV2:
    kernel = _batch_kernel
    grad = _batch_grad

    @staticmethod
    def shape(x: Static, y: Static, *, adj_x: bool, adj_y: bool) -> Shape:
        batch = shapes.broadcast(*_batches(x.shape, y.shape))
        return shapes.concatenate(batch, _matrix_shape(x.shape, y.shape, adj_x, adj_y))


def multiplies(left: DType, right: DType, result: DType) -> bool:
    """Whether BatchMatMulV3 takes these types."""
    wide = [dtype for dtype in (left, right) if dtype not in _BYTES.members]
    return (wide, result) in [([result, result], result), ([], dtypes.int32), ([result], dtypes.bfloat16)]


@op(
    "x: Ta, y: Tb -> output: Tout",
    Ta=INEXACT | SIGNED | _BYTES,
    Tb=INEXACT | SIGNED | _BYTES,
    Tout=_TYPES | dtypes.int16,
    **_BATCH_FLAGS,
)
class BatchMatMulV3:
    """Also multiplies bytes by bytes into int32, and bytes by bfloat16 into bfloat16."""

    shape = BatchMatMulV2.shape
    grad = _batch_grad

    @staticmethod
    def kernel(Ta: DType, Tb: DType, Tout: DType, adj_x: bool, adj_y: bool) -> Kernel:
        if not multiplies(Ta, Tb, Tout):
            raise NotFoundError(
                f"{Ta} cannot be multiplied by {Tb} into {Tout}", fix="cast the operands first"
            )
        multiply, common = _batch_kernel(Tout, adj_x, adj_y), Tout.numpy
        if Tout.is_integer:
            return multiply
        return lambda x, y: multiply(x.astype(common, copy=False), y.astype(common, copy=False))


_ELLIPSIS = "..."
_TERM = re.compile(r"[^.]*(\.\.\.)?[^.]*")


def _terms(equation: str, count: int) -> tuple[list[str], str]:
    """An equation's subscripts as written. Any character but a dot is a label, even a space."""
    left, *right = equation.split("->")
    inputs = left.split(",")
    if len(right) != 1:
        raise InvalidArgumentError(f"the equation {equation!r} must have exactly one '->'")
    if len(inputs) > 2:
        raise InvalidArgumentError(
            f"the equation {equation!r} has more than two inputs", fix="contract them in pairs"
        )
    if len(inputs) != count:
        raise InvalidArgumentError(f"the equation {equation!r} has {len(inputs)} inputs, but the op {count}")
    for term in (*inputs, *right):
        if not _TERM.fullmatch(term):
            raise InvalidArgumentError(f"{term!r} in {equation!r} has dots that are not one ellipsis")
    if missing := set(right[0]) - set(left) - {"."}:
        raise InvalidArgumentError(f"no input of {equation!r} has the output's label {min(missing)!r}")
    return inputs, right[0]


def _label_count(term: str) -> int:
    return len(term.replace(_ELLIPSIS, ""))


def parse_einsum(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """One label per axis of each input and of the output.

    An ellipsis becomes labels that the equation does not use, aligned on the right. Only axes with
    those labels may broadcast. A label repeated within a term stands for a diagonal.
    """
    inputs, output = _terms(equation, len(ranks))
    spans = [rank - _label_count(term) for term, rank in zip(inputs, ranks, strict=True)]
    for term, rank, span in zip(inputs, ranks, spans, strict=True):
        if span < 0 or (span and _ELLIPSIS not in term):
            raise InvalidArgumentError(f"{term!r} in {equation!r} does not fit an input of rank {rank}")
    width = max(spans)
    if width and _ELLIPSIS not in output:
        raise InvalidArgumentError(
            f"the ellipsis in {equation!r} covers {width} axes that the output lacks",
            fix="add '...' to the output",
        )
    candidates = itertools.chain(ascii_letters, map(chr, itertools.count(0x100)))
    fresh = "".join(itertools.islice((label for label in candidates if label not in equation), width))
    expanded = [term.replace(_ELLIPSIS, fresh[width - n :]) for term, n in zip(inputs, spans, strict=True)]
    return expanded, output.replace(_ELLIPSIS, fresh)


@shape_cache
def _resolve(equation: str, *operands: Dims) -> tuple[list[str], str, Dims]:
    """The labels of the inputs and of the output, and the output's shape."""
    inputs, output = parse_einsum(equation, [len(shape) for shape in operands])
    lengths: dict[str, Dim] = {}
    batch: Shape = ()
    for labels, shape in zip(inputs, operands, strict=True):
        axes = list(zip(labels, shape, strict=True))
        batch = shapes.broadcast(batch, tuple(dim for label, dim in axes if label not in equation))
        for label, dim in axes:
            if label in equation:
                what = f"the lengths labelled {label!r} in {equation!r}"
                lengths[label] = shapes.merge_dim(lengths.get(label), dim, what)
    lengths.update(zip([label for label in output if label not in equation], batch or (), strict=True))
    return inputs, output, tuple(lengths[label] for label in output)


def _distinct(labels: str) -> str:
    return "".join(dict.fromkeys(labels))


def _arrange(x: Array, labels: str, order: str) -> Array:
    return x.transpose([labels.index(label) for label in order])


def _diagonal(x: Array, labels: str) -> Array:
    """A view with one axis per distinct label."""
    distinct = _distinct(labels)
    if distinct == labels:
        return x
    return np.einsum(x, [distinct.index(label) for label in labels], list(range(len(distinct))))


def _keep_only(x: Array, labels: str, wanted: str) -> tuple[Array, str]:
    """Take the diagonals, and sum over the labels that are not wanted."""
    x, labels = _diagonal(x, labels), _distinct(labels)
    if summed := tuple(axis for axis, label in enumerate(labels) if label not in wanted):
        x = total(x, summed)
    return x, "".join(label for label in labels if label in wanted)


def _contract(x: Array, x_labels: str, y: Array, y_labels: str, output: str) -> tuple[Array, str]:
    """One batched product: [batch, rows, inner] by [batch, inner, columns]."""
    x, x_labels = _keep_only(x, x_labels, y_labels + output)
    y, y_labels = _keep_only(y, y_labels, x_labels + output)
    batch = "".join(label for label in x_labels if label in y_labels and label in output)
    inner = "".join(label for label in x_labels if label not in output)
    rows = "".join(label for label in x_labels if label not in y_labels)
    columns = "".join(label for label in y_labels if label not in x_labels)
    x, y = _arrange(x, x_labels, batch + rows + inner), _arrange(y, y_labels, batch + inner + columns)

    depth = len(batch)
    row_shape, column_shape = x.shape[depth : depth + len(rows)], y.shape[depth + len(inner) :]
    length = math.prod(y.shape[depth : depth + len(inner)])
    x = x.reshape(*x.shape[:depth], math.prod(row_shape), length)
    y = y.reshape(*y.shape[:depth], length, math.prod(column_shape))
    product = x * y if length == 1 else _multiply(x, y)
    return product.reshape(product.shape[:depth] + row_shape + column_shape), batch + rows + columns


def _einsum(terms: Sequence[str], output: str, *inputs: Tensor) -> Tensor:
    return raw.Einsum(inputs, equation=f"{','.join(terms)}->{output}")


def _plainest_terms(equation: str, inputs: Sequence[Tensor]) -> tuple[list[str], str]:
    """Without the ellipsis if nothing is broadcast under it, so that a gradient can contract those axes."""
    terms, output = _terms(equation, len(inputs))
    if _ELLIPSIS not in output:
        return [term.replace(_ELLIPSIS, "") for term in terms], output
    covered = [(term, x) for term, x in zip(terms, inputs, strict=True) if _ELLIPSIS in term]
    if len(covered) > 1 or any(x.ndim is None for _, x in covered):
        return terms, output
    return parse_einsum(equation, [x.ndim or _label_count(t) for t, x in zip(terms, inputs, strict=True)])


def _length_of(x: Tensor, term: str, label: str) -> Tensor:
    front, _, back = term.partition(_ELLIPSIS)
    return shape_of(x)[front.index(label) if label in front else back.index(label) - len(back)]


def _einsum_gradient(
    dy: Tensor, inputs: Sequence[Tensor], terms: Sequence[str], output: str, k: int
) -> Tensor:
    """The contraction of dy with the other operand, spread along the labels that only operand k has."""
    x, term = inputs[k], terms[k]
    rest = [output, *(other for j, other in enumerate(terms) if j != k)]
    labels = _distinct(term.replace(_ELLIPSIS, ""))
    may_broadcast = _ELLIPSIS in output and len(inputs) > 1
    target = _ELLIPSIS + labels if may_broadcast else term
    lonely = "".join(label for label in labels if label not in "".join(rest))
    shared = "".join(label for label in target if label not in lonely)
    dx = _einsum(rest, shared, dy, *(conjugate(other) for j, other in enumerate(inputs) if j != k))
    if lonely:
        ones = raw.Fill(raw.Pack([_length_of(x, term, label) for label in lonely]), number(1, dx))
        dx = _einsum([shared, lonely], target, dx, ones)
    if not may_broadcast:
        return dx
    if term.removeprefix(_ELLIPSIS) == labels:
        return unbroadcast(dx, x)
    arranged = target if _ELLIPSIS in term else labels
    return _einsum([arranged], term, unbroadcast(dx, _einsum([term], arranged, x)))


@op("inputs: N*T -> output: T", equation=str, N=Attr("int", minimum=1), T=_TYPES)
class Einsum:
    @staticmethod
    def shape(inputs: list[Static], *, equation: str) -> Shape:
        terms, output = _terms(equation, len(inputs))
        operands = []
        for x, term in zip(inputs, terms, strict=True):
            if x.shape is None and _ELLIPSIS in term and _ELLIPSIS in output:
                return None
            operands.append((None,) * _label_count(term) if x.shape is None else x.shape)
        return _resolve(equation, *operands)[2]

    @staticmethod
    def kernel(T: DType, equation: str) -> Kernel:
        def evaluate(*operands: Array) -> Array:
            inputs, output, _ = _resolve(equation, *(x.shape for x in operands))
            if len(operands) == 1:
                result, labels = _keep_only(operands[0], inputs[0], output)
            else:
                result, labels = _contract(operands[0], inputs[0], operands[1], inputs[1], output)
            if len(labels) == len(output):
                return _arrange(result, labels, output)
            inflated = np.zeros([result.shape[labels.index(label)] for label in output], result.dtype)
            _diagonal(inflated, output)[...] = _arrange(result, labels, _distinct(output))
            return inflated

        compute = widened(evaluate, T)
        return lambda inputs: compute(*inputs)

    @staticmethod
    def grad(dy: Tensor, inputs: list[Tensor], *, equation: str) -> Grads:
        terms, output = _plainest_terms(equation, inputs)
        return [partial(_einsum_gradient, dy, inputs, terms, output, k) for k in range(len(inputs))]
