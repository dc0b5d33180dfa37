"""Hold complex64 tensors as their real and imaginary parts, since native code has no complex numbers.

A rule gives its result as a `Complex` node, from which the next rule takes the parts back. That node is
therefore dead unless something needs the whole, and a chain from a signal to its spectrum and back is real.
"""

from collections.abc import Sequence
from typing import Any

from tailrace.core.dtypes import complex64, float32
from tailrace.graph.nodes import Node, Output
from tailrace.graph.passes.driver import draft

TRANSFORMS = [f"{way}{real}FFT{axes}" for way in ("", "I") for real in ("", "R") for axes in ("", "2D", "3D")]
ARITHMETIC = ["Mul", "Div", "RealDiv", "DivNoNan", "Exp", "Square", "Conj"]
REAL_VALUED = ["Real", "Imag", "ComplexAbs", "Angle", "Cast", "Shape", "Size", "Rank"]
# They treat each part as they would a real tensor.
LINEAR = (  # noqa: SIM905
    "Add AddV2 AddN Sub Neg Sum Mean ZerosLike Select SelectV2 Reshape ExpandDims Squeeze Transpose Tile "
    "BroadcastTo Slice StridedSlice StridedSliceGrad GatherV2 ReverseV2 Roll Pad PadV2 MirrorPad "
    "ConcatV2 Pack Unpack Split SplitV"
).split()


def _is_in_parts(x: Output) -> bool:
    node = x.node
    is_made_of_reals = node.op_name in ("Complex", "Cast") and node.inputs[0].dtype is float32
    return is_made_of_reals and x.dtype is complex64


def _parts(x: Output) -> Sequence[Output]:
    """They have the tensor's own shape."""
    node = x.node
    if node.op_name == "Const":
        value = node.attrs["value"]
        return [draft("Const", value=part.copy(), dtype=float32) for part in (value.real, value.imag)]
    if not _is_in_parts(x):
        return draft("Real", x), draft("Imag", x)
    if node.op_name == "Cast":
        return node.inputs[0], draft("ZerosLike", node.inputs[0], T=float32)
    if node.inputs[0].node is node.inputs[1].node and node.inputs[0].node.op_name.startswith("_"):
        return node.inputs  # Both come from one of the ops below.
    return draft("_InParts", *node.inputs, named=node.name, N=2, function="Complex").node.outputs


def _whole(parts: Sequence[Output]) -> Output:
    return draft("Complex", *parts) if len(parts) == 2 else parts[0]


def transform(node: Node) -> Output | None:
    if node.attrs["Tcomplex"] is not complex64 or node.attrs.get("Treal", float32) is not float32:
        return None
    x, *lengths = node.inputs
    parts = _parts(x) if x.dtype is complex64 else [x]
    counts: dict[str, Any] = {
        "N": len(parts),
        "L": len(lengths),
        "M": 2 if node.dtypes[0] is complex64 else 1,
    }
    return _whole(
        draft(
            "_Fourier", *parts, *lengths, function=node.op_name, _stands_for=node.op_name, **counts
        ).node.outputs
    )


def arithmetic(node: Node) -> Output | None:
    if node.attrs["T"] is not complex64 or not any(map(_is_in_parts, node.inputs)):
        return None
    parts = [part for x in node.inputs for part in _parts(x)]
    result = draft("_InParts", *parts, N=len(parts), function=node.op_name, _stands_for=node.op_name)
    return _whole(result.node.outputs)


def real_valued(node: Node) -> Output | None:
    if not _is_in_parts(node.inputs[0]):
        return None
    real, imag = _parts(node.inputs[0])
    if node.op_name in ("Shape", "Size", "Rank"):
        return _on_reals(node, [real])[0]
    if node.dtypes[0] is not float32:
        return None
    if node.op_name == "ComplexAbs":
        return draft("_Magnitude", real, imag)
    if node.op_name == "Angle":
        return draft("Atan2", imag, real, T=float32)
    return imag if node.op_name == "Imag" else real


def linear(node: Node) -> list[Output] | None:
    if not any(map(_is_in_parts, node.inputs)):
        return None
    pairs = [_parts(x) if x.dtype is complex64 else (x, x) for x in node.inputs]
    reals, imags = (_on_reals(node, inputs) for inputs in zip(*pairs, strict=True))
    return list(map(_whole, zip(reals, imags, strict=True)))


def _on_reals(node: Node, inputs: Sequence[Output]) -> list[Output]:
    own = {name: value for name, value in node.attrs.items() if not name.startswith("_")}
    attrs: dict[str, Any] = {name: float32 if value is complex64 else value for name, value in own.items()}
    return draft(node.op_name, *inputs, **attrs).node.outputs
