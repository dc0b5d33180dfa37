"""Take apart the fused ops of TensorFlow's graph optimizer. The compiler fuses the parts again, its own way.

One whose attributes are wrong stays whole, for its kernel to report. The parts of one on halves are in
float32, since it rounds only once.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tailrace.core import dtypes
from tailrace.core.expr import HALF_TYPES
from tailrace.core.opdef import Attrs
from tailrace.graph.nodes import Node, Output
from tailrace.graph.passes.driver import draft
from tailrace.ops.nn.fused import ARGUMENT_COUNTS, activated, split_activation

_PRODUCT_ATTRS = ("T", "transpose_a", "transpose_b", "strides", "padding", "explicit_paddings", "dilations")


def unfused(node: Node) -> Output | None:
    inputs, attrs, dtype = node.inputs, node.attrs, node.attrs["T"]
    if dtype in HALF_TYPES and all(x.dtype is dtype or not x.dtype.is_floating for x in inputs):
        wide = [draft("Cast", x, SrcT=dtype, DstT=dtypes.float32) if x.dtype is dtype else x for x in inputs]
        y = _parts(node.op_name, wide, {**attrs, "T": dtypes.float32})
        return y and draft("Cast", y, SrcT=dtypes.float32, DstT=dtype)
    return _parts(node.op_name, inputs, attrs) if dtype in (dtypes.float32, dtypes.float64) else None


def _parts(op_name: str, inputs: Sequence[Output], attrs: Attrs) -> Output | None:
    dtype = attrs["T"]
    settings = {name: attrs[name] for name in (*_PRODUCT_ATTRS, "data_format") if name in attrs}
    if op_name == "FusedPadConv2D":
        x, paddings, weights = inputs
        if not _pads_only_space(paddings):
            return None
        padded = draft("MirrorPad", x, paddings, T=dtype, mode=attrs["mode"], Tpaddings=dtypes.int32)
        return draft("Conv2D", padded, weights, **settings)
    (steps, activation), (x, weights, *args) = split_activation(attrs["fused_ops"]), inputs
    data_format, normalizes = attrs.get("data_format", "NHWC"), steps == ("FusedBatchNorm",)
    if (
        not ARGUMENT_COUNTS.get(steps) == attrs["num_args"] == len(args)
        or any(arg.dtype is not dtype for arg in args)
        or attrs.get("num_host_args")
        or attrs.get("filter_format", "HWIO") != "HWIO"
        or data_format == "NCHW_VECT_C"
        or (normalizes and (op_name == "_FusedMatMul" or dtype is dtypes.float64))
    ):
        return None
    y = draft(op_name.removeprefix("_Fused"), x, weights, **settings)
    if normalizes:
        options = {"epsilon": attrs["epsilon"], "data_format": data_format, "is_training": False}
        y = draft("FusedBatchNorm", y, *args, T=dtype, **options)
    else:
        y = draft("BiasAdd", y, args[0], T=dtype, data_format=data_format)
        for addend in args[1:]:  # It may not make the result larger.
            spread = draft("BroadcastTo", addend, draft("Shape", y, T=dtype), T=dtype)
            y = draft("AddV2", y, spread, T=dtype)
    return activated(partial(_elementwise, attrs), y, activation) if activation else y


def _pads_only_space(paddings: Output) -> bool:
    value = paddings.node.attrs["value"] if paddings.node.op_name == "Const" else None
    return value is not None and value.shape == (4, 2) and not value[::3].any()


def _elementwise(attrs: Attrs, op_name: str, *operands: Output | float) -> Output:
    dtype = attrs["T"]
    inputs = [
        x if isinstance(x, Output) else draft("Const", value=np.array(x, dtype.numpy), dtype=dtype)
        for x in operands
    ]
    options = {"alpha": attrs["leakyrelu_alpha"]} if op_name == "LeakyRelu" else {}
    return draft(op_name, *inputs, T=dtype, **options)
