"""Ops that are replaced by others when a graph is prepared, for the interpreter and the compiler alike."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, Protocol

from tailrace.core import dtypes
from tailrace.core.opdef import Attrs
from tailrace.graph.nodes import Node, Output


class Emit(Protocol):
    """Adds a node, unless it has added an equal one, and gives its first output."""

    def __call__(self, op_name: str, /, *inputs: Output, named: str = "", **attrs: Any) -> Output: ...


# Gives what stands in for the op's only output, or None. `constants` are nodes computed from constants alone.
Rewrite = Callable[[Emit, Sequence[Output], Attrs, Container[Node]], Output | None]

_SINGLE_PRECISION = dtypes.float32, dtypes.complex64, dtypes.float32


def _divide_by_constant(
    emit: Emit, inputs: Sequence[Output], attrs: Attrs, constants: Container[Node]
) -> Output | None:
    """TensorFlow multiplies by the reciprocal. The last bit matters to a floor, as in `resize_with_pad`."""
    x, y = inputs
    if attrs["T"].is_floating and y.node in constants and x.node not in constants:
        return emit("Mul", x, emit("Reciprocal", y, **attrs), **attrs)
    return None


def _old_batch_norm(
    emit: Emit, inputs: Sequence[Output], attrs: Attrs, constants: Container[Node]
) -> Output | None:
    """As the newer op, which the compiler takes."""
    if attrs["T"] is not dtypes.float32:
        return None
    x, mean, variance, beta, gamma = inputs
    gamma = gamma if attrs["scale_after_normalization"] else emit("OnesLike", gamma, T=attrs["T"])
    options = {"T": attrs["T"], "epsilon": attrs["variance_epsilon"], "is_training": False}
    return emit("FusedBatchNorm", x, gamma, beta, mean, variance, **options)


def _part_of_spectrum(
    part: str, emit: Emit, inputs: Sequence[Output], attrs: Attrs, constants: Container[Node]
) -> Output | None:
    """In real numbers throughout, so that the compiler can take it."""
    source, dtype = inputs[0].node, attrs["Tout"]
    if source.op_name != "RFFT" or (source.attrs["Treal"], attrs["T"], dtype) != _SINGLE_PRECISION:
        return None
    real, imag = emit("_RealFFT", *source.inputs, named=source.name).node.outputs
    return emit("_Magnitude", real, imag) if part == "abs" else real if part == "real" else imag


def _unfused(
    op_name: str, emit: Emit, inputs: Sequence[Output], attrs: Attrs, constants: Container[Node]
) -> Output | None:
    from tailrace.graph.passes.unfusing import unfused

    return unfused(op_name, emit, inputs, attrs)


FUSED_OPS = ("_FusedMatMul", "_FusedConv2D", "_FusedDepthwiseConv2dNative", "FusedPadConv2D")

REWRITES: dict[str, Rewrite] = {
    "Div": _divide_by_constant,
    "RealDiv": _divide_by_constant,
    "BatchNormWithGlobalNormalization": _old_batch_norm,
    "ComplexAbs": partial(_part_of_spectrum, "abs"),
    "Real": partial(_part_of_spectrum, "real"),
    "Imag": partial(_part_of_spectrum, "imag"),
    **{name: partial(_unfused, name) for name in FUSED_OPS},
}
