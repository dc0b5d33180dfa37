"""Products of matrices and of tensors."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from string import ascii_letters
from typing import Any

import numpy as np

from tailrace.api.linalg.implicit import ImplicitMatrix
from tailrace.api.math.elementwise import conj
from tailrace.api.values import RaggedValue, ragged_functions
from tailrace.api.wrapping import (
    as_index,
    axis_of,
    check_choice,
    moved_axis,
    refuse,
    reshaped,
    static_value,
)
from tailrace.core import dtypes, nest, operators
from tailrace.core.dispatch import convert_to_tensor, converted, function_for, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Operand, Tensor

_TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"
_GUESSED_LENGTH = 100

_multiply = function_for("MatMul")


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """Over the last two axes; the others are broadcast. The `is_sparse` and `grad` flags are only hints."""
    is_plain = not (transpose_a or transpose_b or adjoint_a or adjoint_b or output_type or name)
    if is_plain and type(a) is Tensor is type(b) and a._array.ndim == 2 == b._array.ndim:
        return _multiply(a, b)
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise invalid("an operand cannot be both transposed and adjoint").at("matmul")
    if isinstance(a, RaggedValue) or isinstance(b, RaggedValue):
        flags = transpose_a, transpose_b, adjoint_a, adjoint_b
        return ragged_functions.get()["multiply_matrices"](
            lambda x, y: matmul(x, y, *flags, output_type=output_type),
            a,
            b,
            any(flags[::2]),
            any(flags[1::2]),
        )
    if isinstance(a, ImplicitMatrix) or isinstance(b, ImplicitMatrix):
        refuse(transpose_a=transpose_a, transpose_b=transpose_b, output_type=output_type)
        return _with_operator(a, b, adjoint_a, adjoint_b)
    a, b = operators.operands(a, b)
    if output_type is not None:
        a, b = (converted(x, dtypes.as_dtype(output_type)) for x in (a, b))
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    if all(x.ndim is not None and x.ndim <= 2 for x in (a, b)):
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        return _multiply(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    return raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b, name=name)


def _with_operator(a: Any, b: Any, adjoint_a: bool, adjoint_b: bool) -> Any:
    if hasattr(a, "matmul"):
        return a.matmul(b, adjoint_a, adjoint_b)
    return conj(moved_axis(b.matmul(a, not adjoint_b, not adjoint_a), -1, -2))


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    a, b = (a, b) if isinstance(a, ImplicitMatrix) else operators.operands(a, b)
    product = matmul(a, raw.ExpandDims(b, -1), transpose_a, adjoint_a=adjoint_a)
    return raw.Squeeze(product, squeeze_dims=(-1,), name=name)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """The sum of products over a's last `axes` axes and b's first, or over two lists of axes."""
    a, b = operators.operands(a, b)
    rank_a, rank_b = a.ndim, b.ndim
    is_constant = all(static_value(x) is not None for x in nest.flatten(axes)[0])
    if rank_a is None or rank_b is None or not is_constant or rank_a + rank_b > len(ascii_letters):
        return _tensordot_as_matrices(a, b, axes, name)
    if not isinstance(axes, list | tuple):
        axes = static_value(axes)
    if isinstance(axes, int) and 0 <= axes <= min(rank_a, rank_b):
        axes = range(-axes, 0), range(axes)
    if not isinstance(axes, list | tuple) or len(axes) != 2:
        cause = f"axes must be a count up to {min(rank_a, rank_b)} or two constant lists, but is {axes}"
        raise invalid(cause).at("tensordot")
    of_a, of_b = (
        [axis_of(axis, rank, "tensordot") for axis in np.ravel(static_value(side)).tolist()]
        for side, rank in zip(axes, (rank_a, rank_b), strict=True)
    )
    if not len(of_a) == len(of_b) == len(set(of_a)) == len(set(of_b)):
        raise invalid(f"the axes {of_a} and {of_b} do not pair up").at("tensordot")
    left, right = ascii_letters[:rank_a], list(ascii_letters[rank_a : rank_a + rank_b])
    for i, j in zip(of_a, of_b, strict=True):
        right[j] = left[i]
    free = "".join(label for label in [*left, *right] if (label in left) != (label in right))
    return raw.Einsum([a, b], equation=f"{left},{''.join(right)}->{free}", name=name)


def _as_matrix(x: Tensor, axes: Any) -> tuple[Tensor, Tensor]:
    """With a column for each position in these axes; and the lengths of the other axes."""
    rank, sizes = raw.Rank(x), raw.Shape(x)
    summed = converted(reshaped(as_index(axes), [-1]), dtypes.int32)
    summed = raw.SelectV2(summed < 0, summed + rank, summed)
    free = raw.ListDiff(raw.Range(0, rank, 1), summed)[0]
    kept, lost = (raw.GatherV2(sizes, part, 0) for part in (free, summed))
    ordered = raw.Transpose(x, raw.ConcatV2([free, summed], 0))
    return reshaped(ordered, [raw.Prod(kept, 0), raw.Prod(lost, 0)]), kept


def _tensordot_as_matrices(a: Tensor, b: Tensor, axes: Any, name: str | None) -> Tensor:
    """It needs to know neither the ranks nor the axes until it runs."""
    if not isinstance(axes, list | tuple) and (axes := as_index(axes)).ndim == 0:
        axes = raw.Range(-axes, 0, 1), raw.Range(0, axes, 1)
    (left, rows), (right, columns) = _as_matrix(a, axes[0]), _as_matrix(b, axes[1])
    return raw.Reshape(matmul(left, right, transpose_b=True), raw.ConcatV2([rows, columns], 0), name=name)


def einsum(equation: str, *inputs: Any, optimize: str = "greedy", name: str | None = None) -> Tensor:
    """As NumPy's. Of three or more inputs, the pair with the smallest product is always multiplied first."""
    check_choice("optimize", optimize, ("greedy", "optimal", "branch-2", "branch-all", "auto"))
    terms, output = _parsed(equation)
    if len(terms) != len(inputs):
        raise invalid(f"the equation {equation!r} is for {len(terms)} inputs, not {len(inputs)}").at("einsum")
    pending = list(zip(terms, inputs, strict=True))
    if len(pending) > 2:
        hint = next((x.dtype for x in inputs if isinstance(x, Operand)), None)
        pending = [(term, convert_to_tensor(x, dtype_hint=hint)) for term, x in pending]
    while len(pending) > 2:
        pair, kept = _cheapest_pair(pending, output)
        product = _contract([pending[k] for k in pair], kept, None)
        pending = [*(entry for k, entry in enumerate(pending) if k not in pair), (kept, product)]
    return _contract(pending, output, name)


@lru_cache(1024)
def _parsed(equation: str) -> tuple[list[str], str]:
    """The inputs' labels and the output's, in which one dot stands for an ellipsis."""
    text = "".join(equation.split())
    if not re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", text):
        raise invalid(f"{equation!r} is not an equation like 'ij,jk->ik'").at("einsum")
    given, arrow, output = text.replace("...", ".").partition("->")
    if not arrow:
        output = "".join(sorted({x for x in given if x == "." or (x != "," and given.count(x) == 1)}))
    if len(set(output)) != len(output) or not set(output) <= {".", *given}:
        raise invalid(f"in {equation!r}, each output label must come once, and be an input's").at("einsum")
    return given.split(","), output if "." in given else output.replace(".", "")


def _cheapest_pair(pending: Sequence[tuple[str, Tensor]], output: str) -> tuple[tuple[int, int], str]:
    """The positions of two operands, and the labels of theirs that are needed later."""
    lengths: dict[str, int | None] = {}
    for term, x in pending:
        head, _, tail = term.partition(".")
        lengths.update(zip(head, x.dims or (), strict=False))
        lengths.update(zip(tail[::-1], (x.dims or ())[::-1], strict=False))

    def kept(pair: tuple[int, int]) -> str:
        needed = "." + output + "".join(term for k, (term, _) in enumerate(pending) if k not in pair)
        return "".join(x for x in dict.fromkeys("".join(pending[k][0] for k in pair)) if x in needed)

    def size(pair: tuple[int, int]) -> int:
        return math.prod(lengths.get(label) or _GUESSED_LENGTH for label in kept(pair))

    best = min(combinations(range(len(pending)), 2), key=size)
    return best, kept(best)


def _contract(operands: Sequence[tuple[str, Any]], output: str, name: str | None) -> Tensor:
    terms, tensors = zip(*operands, strict=True)
    return raw.Einsum(tensors, equation=f"{','.join(terms)}->{output}".replace(".", "..."), name=name)
