"""Products of matrices and of tensors."""

from typing import Any

from tailrace.api.math.elementwise import conj
from tailrace.api.wrapping import converted, invalid
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import function_for, raw
from tailrace.core.tensor import Tensor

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
    a, b = operators.operands(a, b)
    if output_type is not None:
        a, b = (converted(x, dtypes.as_dtype(output_type)) for x in (a, b))
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    if all(x.ndim is not None and x.ndim <= 2 for x in (a, b)):
        a, b = conj(a) if adjoint_a else a, conj(b) if adjoint_b else b
        return _multiply(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    return raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b, name=name)
