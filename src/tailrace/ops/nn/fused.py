"""The fused ops that TensorFlow's graph optimizer leaves in saved graphs, run as the ops they replaced.

A product is followed by a bias or a batch normalization, then perhaps by the addition of another
tensor, then perhaps by an activation. That covers the patterns of TensorFlow's plain CPU kernels and
the common ones of its oneDNN and GPU builds.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tailrace.core import dtypes, registry, shapes
from tailrace.core.attrs import FLOATS, Attr, Types, choice
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, listing
from tailrace.core.opdef import Attrs, Kernel, OpRole
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common.elementwise import widened
from tailrace.ops.linalg.products import MatMul
from tailrace.ops.nn.convolution import Geometry, forward_kernel, forward_shape
from tailrace.ops.nn.normalization import FusedBatchNormV3

ARGUMENT_COUNTS = {("BiasAdd",): 1, ("BiasAdd", "Add"): 2, ("FusedBatchNorm",): 4}
_ACTIVATIONS = ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid", "LeakyRelu", "GeluApproximate", "GeluExact")
_EPILOGUE = {
    "num_args": Attr("int", minimum=0),
    "fused_ops": Attr("list(string)", ()),
    "epsilon": 1e-4,
    "leakyrelu_alpha": 0.2,
}


def _wide(dtype: DType) -> DType:
    """The type that the parts compute in, so that only the last result is rounded."""
    return dtype if dtype is dtypes.float64 else dtypes.float32


def _kernel(name: str, dtype: DType, **attrs: Any) -> Kernel:
    definition = registry.lookup(name)
    return definition.instantiate(definition.bind({"T": _wide(dtype), **attrs}))


def split_activation(fused_ops: tuple[str, ...]) -> tuple[tuple[str, ...], str | None]:
    return (
        (fused_ops[:-1], fused_ops[-1]) if fused_ops and fused_ops[-1] in _ACTIVATIONS else (fused_ops, None)
    )


def activated(apply: Callable[..., Any], x: Any, name: str) -> Any:
    """`apply` takes an op's name and its operands, and runs the op or adds it to a graph."""
    if name == "GeluExact":
        step = apply("Erf", apply("Mul", x, math.sqrt(0.5)))
    elif name == "GeluApproximate":
        cubic = apply("AddV2", x, apply("Mul", apply("Mul", apply("Mul", x, 0.044715), x), x))
        step = apply("Tanh", apply("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        return apply(name, x)
    return apply("Mul", apply("Mul", x, 0.5), apply("AddV2", step, 1))


def _fuse(product: Kernel, attrs: Attrs) -> Kernel:
    dtype, fused_ops, num_args = attrs["T"], attrs["fused_ops"], attrs["num_args"]
    epsilon, alpha, data_format = attrs["epsilon"], attrs["leakyrelu_alpha"], attrs.get("data_format", "NHWC")
    if not fused_ops:
        raise InvalidArgumentError("fused_ops is empty, but must name what follows the product")
    steps, activation = split_activation(fused_ops)
    if steps not in ARGUMENT_COUNTS:
        raise UnimplementedError(
            f"the fusion of {listing(fused_ops)} is not supported",
            fix="export the graph as it was before TensorFlow optimized it",
        )
    if num_args != ARGUMENT_COUNTS[steps]:
        raise InvalidArgumentError(
            f"num_args is {num_args}, but {listing(steps)} takes {ARGUMENT_COUNTS[steps]} arguments"
        )
    add_bias = _kernel("BiasAdd", dtype, data_format=data_format)

    def add(y: Array, bias: Array, *addends: Array) -> Array:
        y = add_bias(y, bias)
        for addend in addends:
            y += addend
        return y

    def normalize(y: Array, scale: Array, offset: Array, mean: Array, variance: Array) -> Array:
        shapes.merge(scale.shape, mean.shape, "the shapes of scale and mean")
        shapes.merge(scale.shape, variance.shape, "the shapes of scale and variance")
        y, factor = add_bias(y, -mean), scale / np.sqrt(variance + epsilon)
        y *= factor[:, None, None] if data_format == "NCHW" else factor
        return add_bias(y, offset)

    shift: Kernel = add if steps[0] == "BiasAdd" else normalize

    @cache
    def kernel_of(name: str) -> Kernel:
        return _kernel(name, dtype, alpha=alpha) if name == "LeakyRelu" else _kernel(name, dtype)

    def compute(x: Array, weights: Array, *args: Array) -> Array:
        y = shift(product(x, weights), *args)
        return (
            activated(lambda name, *operands: kernel_of(name)(*operands), y, activation) if activation else y
        )

    fused = widened(compute, dtype)
    return lambda x, weights, args, *_: fused(x, weights, *args)


@op(
    "a: T, b: T, args: num_args*T -> product: T",
    transpose_a=False,
    transpose_b=False,
    T=FLOATS - dtypes.float64,
    **_EPILOGUE,
)
class _FusedMatMul:
    role = OpRole.FUSED

    @staticmethod
    def shape(a: Static, b: Static, args: list[Static], *, transpose_a: bool, transpose_b: bool) -> Shape:
        return MatMul.shape(a, b, transpose_a=transpose_a, transpose_b=transpose_b)

    @staticmethod
    def kernel(T: DType, transpose_a: bool, transpose_b: bool, attrs: Attrs) -> Kernel:
        return _fuse(MatMul.kernel(_wide(T), transpose_a, transpose_b), attrs)


def _plain_geometry(attrs: Attrs) -> Geometry:
    filter_format, data_format = attrs["filter_format"], attrs["data_format"]
    if filter_format != "HWIO" or data_format == "NCHW_VECT_C":
        raise UnimplementedError(
            f"the layouts {data_format} and {filter_format} are not supported",
            fix="export the model with NHWC or NCHW images and HWIO filters",
        )
    return Geometry.of(attrs)


@op(
    "input: T, filter: T, args: TArgs, host_args: num_host_args*float32 -> output: T",
    T=FLOATS - dtypes.bfloat16,
    TArgs=FLOATS.list(minimum=1),
    num_host_args=Attr("int", 0, minimum=0),
    strides=Attr("list(int)"),
    padding=choice("SAME", "VALID", "EXPLICIT"),
    explicit_paddings=Attr("list(int)", ()),
    data_format=choice("NHWC", "NCHW", "NCHW_VECT_C", default="NHWC"),
    filter_format=choice("HWIO", "OIHW", "OIHW_VECT_I", default="HWIO"),
    dilations=Attr("list(int)", (1,) * 4),
    use_cudnn_on_gpu=True,
    **_EPILOGUE,
)
class _FusedConv2D:
    role = OpRole.FUSED

    @staticmethod
    def shape(x: Static, weights: Static, *args: list[Static], attrs: Attrs) -> Shape:
        return forward_shape(_plain_geometry(attrs), x, weights)

    @staticmethod
    def kernel(T: DType, TArgs: tuple[DType, ...], num_args: int, num_host_args: int, attrs: Attrs) -> Kernel:
        geometry = _plain_geometry(attrs)
        if num_host_args:
            raise UnimplementedError("host_args scale quantized convolutions, which are not supported")
        if TArgs != (T,) * len(TArgs) or len(TArgs) != num_args:
            raise InvalidArgumentError(f"args must be {num_args} of {T}, but are {listing(map(str, TArgs))}")
        return _fuse(forward_kernel(geometry, _wide(T)), attrs)


@op(
    "input: T, filter: T, args: num_args*T -> output: T",
    T=FLOATS,
    strides=Attr("list(int)"),
    padding=choice("SAME", "VALID"),
    data_format=choice("NHWC", "NCHW", default="NHWC"),
    dilations=Attr("list(int)", (1,) * 4),
    **_EPILOGUE,
)
class _FusedDepthwiseConv2dNative:
    role = OpRole.FUSED

    @staticmethod
    def shape(x: Static, weights: Static, args: list[Static], *, attrs: Attrs) -> Shape:
        return forward_shape(Geometry.of(attrs, depthwise=True), x, weights)

    @staticmethod
    def kernel(T: DType, attrs: Attrs) -> Kernel:
        return _fuse(forward_kernel(Geometry.of(attrs, depthwise=True), _wide(T)), attrs)


@op(
    "x: T, scale: U, offset: U, mean: U, variance: U, side_input: num_side_inputs*T -> "
    "y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U, reserve_space_3: U",
    T=FLOATS - dtypes.float64,
    U=Types(dtypes.float32),
    epsilon=1e-4,
    exponential_avg_factor=1.0,
    num_side_inputs=Attr("int", 0, minimum=0),
    activation_mode="Identity",
    data_format=choice("NHWC", "NCHW", default="NHWC"),
    is_training=True,
)
class _FusedBatchNormEx:
    """Batch normalization, plus the side input if there is one, and then perhaps a ReLU."""

    @staticmethod
    def shape(*inputs: Any, attrs: Attrs) -> Sequence[Shape]:
        return FusedBatchNormV3.shape(*inputs[:-1], attrs=attrs)

    @staticmethod
    def kernel(T: DType, num_side_inputs: int, activation_mode: str, attrs: Attrs) -> Kernel:
        if activation_mode not in ("Identity", "Relu"):
            raise InvalidArgumentError(f"activation_mode is {activation_mode!r}, not 'Identity' or 'Relu'")
        if num_side_inputs > 1:
            raise InvalidArgumentError(f"there can be one side input, but there are {num_side_inputs}")
        normalize = FusedBatchNormV3.kernel(attrs)
        activate = _kernel(activation_mode, T)

        def compute(x: Array, *others: Any) -> tuple[Array, ...]:
            *vectors, side_inputs = others
            y, *statistics = normalize(x.astype(np.float32, copy=False), *vectors)
            for side_input in side_inputs:
                shapes.merge(x.shape, side_input.shape, "the shapes of x and side_input")
                y = y + side_input.astype(np.float32, copy=False)
            return activate(y).astype(x.dtype, copy=False), *statistics

        return compute
