"""Ops that read and write diagonals.

Diagonal k of a matrix lies k places above the main one. A band of them is packed into rows, the
highest first, each as long as the longest. `align` says at which end of its row a shorter one
lies: its first word for those above the main diagonal, its second for those below.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, choice
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Dim, Dims, Shape, show
from tailrace.core.tensor import Tensor
from tailrace.ops.common import operands
from tailrace.ops.common.elementwise import INEXACT
from tailrace.ops.common.gradients import Grads, integers
from tailrace.ops.common.numpy_extras import zeros
from tailrace.ops.common.shape_arithmetic import length_of
from tailrace.ops.common.shape_functions import split_matrices

_Operand = Any  # An array in a kernel, and a Static in a shape function.

_VALUES = ANY - dtypes.resource - dtypes.variant
_ALIGN = choice("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT", default="RIGHT_LEFT")
_OLD_ALIGN = "LEFT_LEFT"  # of the versions that lack the attribute
_MAIN, _DEDUCED = np.array(0, np.int32), np.array(-1, np.int32)


@op("diagonal: T -> output: T", T=INEXACT | INDEX)
class Diag:
    """A tensor of twice the rank, which is zero unless the two halves of the index are equal."""

    @staticmethod
    def shape(x: _Operand) -> Shape:
        return shapes.concatenate(shapes.with_rank_at_least(x.shape, 1), x.shape)

    @staticmethod
    def compute(x: Array) -> Array:
        shape: Any = Diag.shape(x)
        return np.diag(x.ravel()).reshape(shape)

    @staticmethod
    def grad(dy: Tensor, x: Tensor) -> Grads:
        return raw.DiagPart(dy)


@op("input: T -> diagonal: T", T=INEXACT | INDEX)
class DiagPart:
    @staticmethod
    def shape(x: _Operand) -> Shape:
        if shapes.with_rank_at_least(x.shape, 2) is None:
            return None
        half = len(x.shape) // 2
        return shapes.merge(x.shape[:half], x.shape[half:], "the two halves of the input's shape")

    @staticmethod
    def compute(x: Array) -> Array:
        shape: Any = DiagPart.shape(x)
        return x.ravel()[:: math.prod(shape) + 1].reshape(shape).copy()

    @staticmethod
    def grad(dy: Tensor, x: Tensor) -> Grads:
        return raw.Diag(dy)


@dataclass(frozen=True)
class _Band:
    lowest: int
    highest: int

    @property
    def count(self) -> int:
        return self.highest - self.lowest + 1

    def packed(self, rows: Dim, columns: Dim) -> Dims:
        """The last lengths of this band of a matrix, once packed. A single diagonal is a plain vector."""
        longest = None
        if rows is not None and columns is not None:
            if any(k and not -rows < k < columns for k in (self.lowest, self.highest)):
                raise InvalidArgumentError(
                    f"a matrix of shape [{rows}, {columns}] lacks diagonals {self.lowest} to {self.highest}"
                )
            longest = min(rows + min(self.highest, 0), columns - max(self.lowest, 0))
        return (longest,) if self.count == 1 else (self.count, longest)

    def pairs(self, matrices: Array, packed: Array, align: str) -> Iterator[tuple[Array, Array]]:
        """Two views of each diagonal. Whichever array is to be written must be contiguous."""
        if not (matrices.size and packed.size):
            return
        (rows, columns), longest = matrices.shape[-2:], packed.shape[-1]
        flat, packed = matrices.reshape(-1, rows * columns), packed.reshape(-1, self.count, longest)
        above, below = align.split("_")
        for k in range(max(self.lowest, 1 - rows), min(self.highest + 1, columns)):
            length = min(rows + min(k, 0), columns - max(k, 0))
            gap = longest - length if (above if k > 0 else below) == "RIGHT" else 0
            diagonal = flat[:, max(k, -k * columns) :: columns + 1][:, :length]
            yield diagonal, packed[:, self.highest - k, gap : gap + length]


def _band(k: _Operand) -> Any:
    """The band that k names, or None if it is not known yet."""
    ends = operands.vector(k, "k", or_scalar=True)
    if not shapes.is_known(ends):
        return None
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise InvalidArgumentError(f"k is {show(ends)}, but must be one diagonal, or the lowest and highest")
    return _Band(ends[0], ends[-1])


def _matrix_size(band: _Band, longest: int, rows: int, columns: int) -> Dims:
    """The numbers of rows and columns, where -1 asks for the fewest, and two such for a square."""
    least = longest - min(band.highest, 0), longest + max(band.lowest, 0)
    if rows == columns == -1:
        return max(least), max(least)
    size = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
    if min(size[0] - least[0], size[1] - least[1]) != 0:
        raise InvalidArgumentError(
            f"a matrix of shape {show(size)} does not fit diagonals {band.lowest} to {band.highest} of "
            f"length {longest}: they need {show(least)}, and only one side may be longer"
        )
    return size


def _built_shape(diagonal: _Operand, k: _Operand, *others: _Operand) -> Shape:
    band, size = _band(k), [operands.scalar(n, "each of num_rows and num_cols") for n in others[:2]]
    for padding in others[2:]:
        operands.check_scalar(padding, "padding_value")
    axes = 2 if band and band.count > 1 else 1
    shape = shapes.with_rank_at_least(diagonal.shape, axes, "diagonal")
    if shape is None or band is None:
        return None
    if axes == 2:
        shapes.merge_dim(shape[-2], band.count, "the numbers of diagonals given and named by k")
    known = (shape[-1], *size)
    return (*shape[:-axes], *(_matrix_size(band, *known) if shapes.is_known(known) else (None, None)))


def _build(diagonal: Array, k: Array, *size_and_padding: Array, align: str = _OLD_ALIGN) -> Array:
    shape: Any = _built_shape(diagonal, k, *size_and_padding)
    matrices = _filled(shape, diagonal.dtype, size_and_padding[2:])
    for target, source in _band(k).pairs(matrices, diagonal, align):
        target[...] = source
    return matrices


def _filled(shape: tuple[int, ...], dtype: np.dtype[Any], padding: Sequence[Array]) -> Array:
    return np.full(shape, padding[0], dtype) if padding else zeros(shape, dtype)


def _part_shape(x: _Operand, k: _Operand, *padding: _Operand) -> Shape:
    for value in padding:
        operands.check_scalar(value, "padding_value")
    (batch, rows, columns), band = split_matrices(x.shape), _band(k)
    return band and shapes.concatenate(batch, band.packed(rows, columns))


def _part(x: Array, k: Array, *padding: Array, align: str = _OLD_ALIGN) -> Array:
    shape: Any = _part_shape(x, k, *padding)
    packed = _filled(shape, x.dtype, padding)
    for source, target in _band(k).pairs(x, packed, align):
        target[...] = source
    return packed


def _replaced_shape(x: _Operand, diagonal: _Operand, k: _Operand) -> Shape:
    shapes.merge(diagonal.shape, _part_shape(x, k), "the shapes of diagonal and of the input's band")
    return x.shape


def _replace(x: Array, diagonal: Array, k: Array, *, align: str = _OLD_ALIGN) -> Array:
    _replaced_shape(x, diagonal, k)
    matrices = x.copy()
    for target, source in _band(k).pairs(matrices, diagonal, align):
        target[...] = source
    return matrices


def _build_gradient(dy: Tensor, diagonal: Tensor, k: Tensor, *_: Tensor, align: str = _OLD_ALIGN) -> Grads:
    return raw.MatrixDiagPartV3(dy, k, 0, align=align)


def _part_gradient(dy: Tensor, x: Tensor, k: Tensor, *_: Tensor, align: str = _OLD_ALIGN) -> Grads:
    return raw.MatrixDiagV3(dy, k, length_of(x, -2), length_of(x, -1), 0, align=align)


def _replace_gradient(
    dy: Tensor, x: Tensor, diagonal: Tensor, k: Tensor, *, align: str = _OLD_ALIGN
) -> Grads:
    band = raw.MatrixDiagPartV3(dy, k, 0, align=align)
    return lambda: raw.MatrixSetDiagV3(dy, raw.ZerosLike(band), k, align=align), band


def _declare_versions(
    name: str,
    signature: str,
    later: str,
    defaults: Sequence[Array],
    shape: Callable[..., Shape],
    run: Kernel,
    gradient: Callable[..., Grads],
) -> None:
    """Version 1 has only the main diagonal. Version 2 adds the `later` inputs, and version 3 `align`."""
    declare(
        name,
        signature,
        {"T": _VALUES},
        compute=lambda *inputs: run(*inputs, *defaults),
        shape=lambda *inputs: shape(*inputs, *defaults),
        grad=lambda *inputs: gradient(*inputs, integers(0)),
    )
    banded = signature.replace(" ->", f", {later} ->")
    declare(f"{name}V2", banded, {"T": _VALUES}, compute=run, shape=shape, grad=gradient)
    declare(f"{name}V3", banded, {"T": _VALUES, "align": _ALIGN}, compute=run, shape=shape, grad=gradient)


_declare_versions(
    "MatrixDiag",
    "diagonal: T -> output: T",
    "k: int32, num_rows: int32, num_cols: int32, padding_value: T",
    (_MAIN, _DEDUCED, _DEDUCED),
    _built_shape,
    _build,
    _build_gradient,
)
_declare_versions(
    "MatrixDiagPart",
    "input: T -> diagonal: T",
    "k: int32, padding_value: T",
    (_MAIN,),
    _part_shape,
    _part,
    _part_gradient,
)
_declare_versions(
    "MatrixSetDiag",
    "input: T, diagonal: T -> output: T",
    "k: int32",
    (_MAIN,),
    _replaced_shape,
    _replace,
    _replace_gradient,
)
