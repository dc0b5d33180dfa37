"""Take apart the fused ops of TensorFlow's graph optimizer. The compiler fuses the parts again, its own way.

One whose attributes are wrong stays whole, for its kernel to report, and so does one on halves, whose parts
would each round.
"""

import math

import numpy as np

from tailrace.core import dtypes
from tailrace.graph.nodes import Node, Output
from tailrace.graph.passes.driver import draft
from tailrace.ops.nn.fused import ACTIVATIONS, ARGUMENT_COUNTS

_PRODUCT_ATTRS = ("T", "transpose_a", "transpose_b", "strides", "padding", "explicit_paddings", "dilations")


def unfused(node: Node) -> Output | None:
    op_name, inputs, attrs = node.op_name, node.inputs, node.attrs
    dtype = attrs["T"]
    if dtype not in (dtypes.float32, dtypes.float64):
        return None
    settings = {name: attrs[name] for name in (*_PRODUCT_ATTRS, "data_format") if name in attrs}
    if op_name == "FusedPadConv2D":
        x, paddings, weights = inputs
        if not _pads_only_space(paddings):
            return None
        padded = draft("MirrorPad", x, paddings, T=dtype, mode=attrs["mode"], Tpaddings=dtypes.int32)
        return draft("Conv2D", padded, weights, **settings)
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
    y = draft(op_name.removeprefix("_Fused"), x, weights, **settings)
    if normalizes:
        options = {"epsilon": attrs["epsilon"], "data_format": data_format, "is_training": False}
        y = draft("FusedBatchNorm", y, *args, T=dtype, **options)
    else:
        y = draft("BiasAdd", y, args[0], T=dtype, data_format=data_format)
        for addend in args[1:]:  # It may not make the result larger.
            spread = draft("BroadcastTo", addend, draft("Shape", y, T=dtype), T=dtype)
            y = draft("AddV2", y, spread, T=dtype)
    return _activated(y, activation, attrs["leakyrelu_alpha"]) if activation else y


def _pads_only_space(paddings: Output) -> bool:
    value = paddings.node.attrs["value"] if paddings.node.op_name == "Const" else None
    return value is not None and value.shape == (4, 2) and not value[::3].any()


def _activated(x: Output, name: str, alpha: float) -> Output:
    def apply(op_name: str, *operands: Output | float) -> Output:
        inputs = [
            v if isinstance(v, Output) else draft("Const", value=np.array(v, x.dtype.numpy), dtype=x.dtype)
            for v in operands
        ]
        return draft(op_name, *inputs, T=x.dtype)

    if name == "GeluExact":
        step = apply("Erf", apply("Mul", x, math.sqrt(0.5)))
    elif name == "GeluApproximate":
        cubic = apply("AddV2", x, apply("Mul", apply("Mul", apply("Mul", x, 0.044715), x), x))
        step = apply("Tanh", apply("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        return draft(name, x, T=x.dtype, alpha=alpha) if name == "LeakyRelu" else apply(name, x)
    return apply("Mul", apply("Mul", x, 0.5), apply("AddV2", step, 1))
