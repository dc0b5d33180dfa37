"""Parts, rearrangements and norms of matrices, which are a tensor's last two axes."""

import math
from typing import Any

from tailrace.api.linalg.implicit import or_method
from tailrace.api.math.clipping import root_of_squares
from tailrace.api.math.elementwise import conj
from tailrace.api.math.reductions import reduce_max, reduce_sum
from tailrace.api.wrapping import as_tensor, axis_of, from_op, moved_axis, rank_of
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

band_part = from_op("MatrixBandPart", "input, num_lower, num_upper")
cross = from_op("Cross", "a, b")
tensor_diag = from_op("Diag", "diagonal")
tensor_diag_part = from_op("DiagPart", "input")


def matrix_transpose(a: Any, name: str | None = "matrix_transpose", conjugate: bool = False) -> Tensor:
    a = as_tensor(a)
    if a.ndim in (0, 1):
        raise invalid(f"a tensor of shape {a.shape} is not a matrix").at("matrix_transpose")
    return moved_axis(conj(a) if conjugate else a, -1, -2)


@or_method("adjoint")
def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    return matrix_transpose(matrix, name, True)


def diag(
    diagonal: Any,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    return raw.MatrixDiagV3(as_tensor(diagonal), k, num_rows, num_cols, padding_value, align=align, name=name)


@or_method("diag_part")
def diag_part(
    input: Any, name: str | None = "diag_part", k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    return raw.MatrixDiagPartV3(as_tensor(input), k, padding_value, align=align, name=name)


def set_diag(
    input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    return raw.MatrixSetDiagV3(input, diagonal, k, align=align, name=name)


@or_method("trace")
def trace(x: Any, name: str | None = None) -> Tensor:
    return reduce_sum(diag_part(x), -1, name=name)


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Of vectors along one axis, of matrices along two, or by default of everything as one vector."""
    x = as_tensor(tensor)
    is_matrix = isinstance(axis, list | tuple) and len(axis) == 2
    if is_matrix and (axis[0] == axis[1] or ord not in ("euclidean", "fro", 1, 2, math.inf)):
        raise invalid(f"a matrix norm takes two axes and 'fro', 1, 2 or inf, not {axis} and {ord!r}")
    if not is_matrix and (isinstance(axis, list | tuple) or (ord != "euclidean" and not _is_positive(ord))):
        raise invalid(
            f"a vector norm takes one axis and 'euclidean' or a positive order, not {axis} and {ord!r}"
        )
    if is_matrix and ord == 2:
        result = _spectral_norm(x, axis)
    elif ord in ("euclidean", "fro", 2):
        return root_of_squares(reduce_sum(x * conj(x), axis, keepdims), name)
    elif is_matrix:
        summed, greatest = axis if ord == 1 else axis[::-1]
        result = reduce_max(reduce_sum(abs(x), summed, True), greatest, True)
    elif ord in (1, math.inf):
        return (reduce_sum if ord == 1 else reduce_max)(abs(x), axis, keepdims, name)
    else:
        return raw.Pow(reduce_sum(abs(x) ** ord, axis, keepdims), 1 / ord, name=name)
    return result if keepdims else raw.Squeeze(result, squeeze_dims=tuple(axis), name=name)


def _is_positive(ord: Any) -> bool:
    return not isinstance(ord, str) and ord > 0


def _spectral_norm(x: Tensor, axes: Any) -> Tensor:
    rank = rank_of(x, "norm")
    last = [axis_of(axis, rank, "norm") for axis in axes]
    order = [*(axis for axis in range(rank) if axis not in last), *last]
    values = abs(raw.Svd(raw.Transpose(x, order), compute_uv=False)[0])
    return raw.Transpose(reduce_max(values, -1)[..., None, None], [order.index(axis) for axis in range(rank)])


def normalize(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The tensor over its norm, and that norm."""
    x = as_tensor(tensor)
    length = converted(norm(x, ord, axis, True, name), x.dtype)
    return x / length, length


name_functions(__name__)
