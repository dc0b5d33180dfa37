"""Take apart the fused ops of TensorFlow's graph optimizer. The compiler fuses the parts again, its own way.

One whose attributes are wrong stays whole, for its kernel to report, and so does one on halves, whose parts
would each round.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tailrace.core import dtypes
from tailrace.core.opdef import Attrs
from tailrace.graph.nodes import Output
from tailrace.ops.nn.fused import ACTIVATIONS, ARGUMENT_COUNTS

if TYPE_CHECKING:
    from tailrace.graph.passes.rewrites import Emit

_PRODUCT_ATTRS = ("T", "transpose_a", "transpose_b", "strides", "padding", "explicit_paddings", "dilations")


def unfused(op_name: str, emit: "Emit", inputs: Sequence[Output], attrs: Attrs) -> Output | None:
    dtype = attrs["T"]
    if dtype not in (dtypes.float32, dtypes.float64):
        return None
    settings = {name: attrs[name] for name in (*_PRODUCT_ATTRS, "data_format") if name in attrs}
    if op_name == "FusedPadConv2D":
        x, paddings, weights = inputs
        if not _pads_only_space(paddings):
            return None
        return emit(
            "Conv2D",
            emit("MirrorPad", x, paddings, T=dtype, mode=attrs["mode"], Tpaddings=dtypes.int32),
            weights,
            **settings,
        )
    steps, (x, weights, *args) = attrs["fused_ops"], inputs
    steps, activation = (steps[:-1], steps[-1]) if steps and steps[-1] in ACTIVATIONS else (steps, None)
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
    y = emit(op_name.removeprefix("_Fused"), x, weights, **settings)
    if normalizes:
        options = {"epsilon": attrs["epsilon"], "data_format": data_format, "is_training": False}
        y = emit("FusedBatchNorm", y, *args, T=dtype, **options)
    else:
        y = emit("BiasAdd", y, args[0], T=dtype, data_format=data_format)
        for addend in args[1:]:  # It may not make the result larger.
            spread = emit("BroadcastTo", addend, emit("Shape", y, T=dtype), T=dtype)
            y = emit("AddV2", y, spread, T=dtype)
    return _activated(emit, y, activation, attrs["leakyrelu_alpha"]) if activation else y


def _pads_only_space(paddings: Output) -> bool:
    value = paddings.node.attrs["value"] if paddings.node.op_name == "Const" else None
    return value is not None and value.shape == (4, 2) and not value[::3].any()


def _activated(emit: "Emit", x: Output, name: str, alpha: float) -> Output:
    def apply(op_name: str, *operands: Output | float) -> Output:
        inputs = [
            v if isinstance(v, Output) else emit("Const", value=np.array(v, x.dtype.numpy), dtype=x.dtype)
            for v in operands
        ]
        return emit(op_name, *inputs, T=x.dtype)

    if name == "GeluExact":
        step = apply("Erf", apply("Mul", x, math.sqrt(0.5)))
    elif name == "GeluApproximate":
        cubic = apply("AddV2", x, apply("Mul", apply("Mul", apply("Mul", x, 0.044715), x), x))
        step = apply("Tanh", apply("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        return emit(name, x, T=x.dtype, alpha=alpha) if name == "LeakyRelu" else apply(name, x)
    return apply("Mul", apply("Mul", x, 0.5), apply("AddV2", step, 1))
