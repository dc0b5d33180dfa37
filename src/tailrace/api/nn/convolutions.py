"""Convolutions, and their transposes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tailrace.api.arrays.shaping import required_space_to_batch_paddings
from tailrace.api.nn.windows import AxisLayout
from tailrace.api.wrapping import as_index, as_tensor, check_choice, length_of, rank_of, static_value
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of

_NO_GAPS = [1, 1, 1, 1]
_NONE: list[int] = []


def _attrs(layout: AxisLayout, strides: Any, padding: Any, dilations: Any) -> dict[str, Any]:
    steps, gaps = layout.per_axis(strides, "strides"), layout.per_axis(dilations, "dilations")
    return {"strides": steps, "dilations": gaps, **layout.padding(padding)}


def _convolve(
    layout: AxisLayout, input: Any, filters: Any, strides: Any, padding: Any, dilations: Any, name: str | None
) -> Tensor:
    input, filters = operators.operands(input, filters)
    op, attrs = raw.Conv3D if layout.spatial == 3 else raw.Conv2D, _attrs(layout, strides, padding, dilations)
    return layout.apply(lambda x: op(x, layout.filters(filters), **attrs, name=name), input)


def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Filters are [width, in, out]."""
    return _convolve(AxisLayout.of(1, data_format), input, filters, stride, padding, dilations, name)


def _convolution(spatial: int, usual_format: str) -> Callable[..., Tensor]:
    def convolve(
        input: Any,
        filters: Any,
        strides: Any,
        padding: Any,
        data_format: str = usual_format,
        dilations: Any = None,
        name: str | None = None,
    ) -> Tensor:
        """Filters are [*window, in, out]. With fewer `in` than the input has channels, it is grouped."""
        return _convolve(
            AxisLayout.of(spatial, data_format), input, filters, strides, padding, dilations, name
        )

    return convolve


conv2d, conv3d = _convolution(2, "NHWC"), _convolution(3, "NDHWC")


def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Over as many axes as the filters have."""
    input, filters = operators.operands(input, filters)
    layout = AxisLayout.of((filters.ndim or rank_of(input, "convolution")) - 2, data_format)
    return _convolve(layout, input, filters, strides, padding, dilations, name)


def atrous_conv2d(value: Any, filters: Any, rate: int, padding: Any, name: str | None = None) -> Tensor:
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def _transposed(spatial: int | None, usual_format: str | None) -> Callable[..., Tensor]:
    def convolve(
        input: Any,
        filters: Any,
        output_shape: Any,
        strides: Any,
        padding: Any = "SAME",
        data_format: str | None = usual_format,
        dilations: Any = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of a convolution for its input. Filters are [*window, out, in]."""
        input, filters = operators.operands(input, filters)
        sizes = converted(as_index(output_shape), dtypes.int32)
        layout = AxisLayout.of(spatial or len(sizes) - 2, data_format)
        if not sizes.shape.is_compatible_with([layout.spatial + 2]):
            raise invalid(f"output_shape must have {layout.spatial + 2} entries, but has shape {sizes.shape}")
        if layout.channels_first or layout.spatial == 1:
            sizes = as_index(layout.lifted(layout.ordered(raw.Unpack(sizes, num=layout.spatial + 2)), 1))
        op = raw.Conv3DBackpropInputV2 if layout.spatial == 3 else raw.Conv2DBackpropInput
        attrs = _attrs(layout, strides, padding, dilations)
        return layout.apply(lambda x: op(sizes, layout.filters(filters), x, **attrs, name=name), input)

    return convolve


conv1d_transpose, conv2d_transpose, conv3d_transpose, conv_transpose = map(
    _transposed, (1, 2, 3, None), ("NWC", "NHWC", "NDHWC", None)
)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: int, padding: Any, name: str | None = None
) -> Tensor:
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The filter is [height, width, in, multiplier]."""
    layout = AxisLayout.of(2, data_format)
    attrs = _attrs(layout, strides, padding, dilations)
    return layout.apply(lambda x: raw.DepthwiseConv2dNative(x, filter, **attrs, name=name), as_tensor(input))


def _backward(
    op_name: str,
    first: Any,
    second: Any,
    dy: Any,
    strides: Any,
    padding: Any,
    data_format: str | None,
    dilations: Any,
    name: str | None,
) -> Tensor:
    """The gradient of a convolution over two axes, for its input or its filter."""
    layout = AxisLayout.of(2, data_format)
    attrs, order = _attrs(layout, strides, padding, dilations), layout.ordered([0, 1, 2, 3])
    run = partial(getattr(raw, op_name), **attrs, name=name)
    if op_name.endswith("Input"):
        sizes = raw.GatherV2(as_index(first), order, 0) if layout.channels_first else as_index(first)
        return layout.apply(lambda y: run(sizes, second, y), as_tensor(dy))
    x, dy = (raw.Transpose(y, order) if layout.channels_first else y for y in (first, dy))
    return run(x, as_index(second), dy)


def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = _NO_GAPS,
    name: str | None = None,
) -> Tensor:
    window = strides, padding, data_format, dilations
    return _backward("DepthwiseConv2dNativeBackpropInput", input_sizes, filter, out_backprop, *window, name)


def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = _NO_GAPS,
    name: str | None = None,
) -> Tensor:
    window = strides, padding, data_format, dilations
    return _backward("DepthwiseConv2dNativeBackpropFilter", input, filter_sizes, out_backprop, *window, name)


def _paired(padding: str, explicit_paddings: Any) -> Any:
    return np.reshape(explicit_paddings, (-1, 2)) if padding == "EXPLICIT" else padding


def _backward_from_operands(op_name: str) -> Callable[..., Tensor]:
    def backward(
        input: Any,
        filter: Any,
        out_backprop: Any,
        strides: Any,
        padding: str,
        use_cudnn_on_gpu: bool = True,
        explicit_paddings: Any = _NONE,
        data_format: str = "NHWC",
        dilations: Any = _NO_GAPS,
        name: str | None = None,
    ) -> Tensor:
        """A gradient of `conv2d`. `use_cudnn_on_gpu` is only a hint."""
        x, filter = operators.operands(input, filter)
        first, second = (shape_of(x), filter) if op_name.endswith("Input") else (x, shape_of(filter))
        window = strides, _paired(padding, explicit_paddings), data_format, dilations
        return _backward(op_name, first, second, out_backprop, *window, name)

    return backward


conv2d_backprop_input_v2, conv2d_backprop_filter_v2 = map(
    _backward_from_operands, ("Conv2DBackpropInput", "Conv2DBackpropFilter")
)


def conv(
    input: Any,
    filter: Any,
    strides: Any,
    padding: str,
    explicit_paddings: Any = _NONE,
    data_format: str = "CHANNELS_LAST",
    dilations: Any = _NONE,
    batch_dims: int = 1,
    groups: int = 1,
    name: str | None = None,
) -> Tensor:
    """`convolution`, with the arguments of TensorFlow's op Conv."""
    check_choice("data_format", data_format, ("CHANNELS_LAST", "CHANNELS_FIRST"))
    x, filter = operators.operands(input, filter)
    spatial, is_first = rank_of(filter, "conv") - 2, data_format == "CHANNELS_FIRST"
    x.shape.assert_has_rank(batch_dims + spatial + 1)
    channels, depth = x.shape.length(batch_dims if is_first else -1), filter.shape.length(-2)
    if channels is not None and depth is not None and channels != depth * groups:
        raise invalid(f"{channels} channels are not {groups} groups of the filter's {depth}").at("conv")
    layout = replace(AxisLayout.of(spatial, None), channels_first=is_first)
    steps, gaps, pairs = (
        entries if isinstance(entries, str) or len(entries) == 0 else [entries[0], *entries[batch_dims:]]
        for entries in (strides, dilations, _paired(padding, explicit_paddings))
    )
    return _convolve(layout, x, filter, steps, pairs, gaps or None, name)


def with_space_to_batch(
    input: Any,
    dilation_rate: Any,
    padding: Any,
    op: Callable[[Tensor, int, Any], Tensor],
    filter_shape: Any = None,
    spatial_dims: Any = None,
    data_format: str | None = None,
) -> Tensor:
    """`op(input, number of spatial axes, padding)`, as if its window had gaps. The rates must be constant."""
    x, rates, first = (
        as_tensor(input),
        static_value(dilation_rate),
        2 if (data_format or "").startswith("NC") else 1,
    )
    if not isinstance(rates, list) or min(rates) < 1:
        raise invalid(f"dilation_rate must be a constant list of positive numbers, but is {dilation_rate}")
    axes = list(range(first, first + len(rates)) if spatial_dims is None else spatial_dims)
    if len(axes) != len(rates) or axes != sorted(set(axes)) or axes[0] < 1:
        raise invalid(f"spatial_dims must be {len(rates)} rising axes after the first, but is {axes}")
    if max(rates) == 1:
        return op(x, len(rates), padding)
    if not isinstance(padding, str):
        pairs = np.asarray(padding).tolist()[first : first + len(rates)]
    elif padding == "VALID":
        pairs = [[0, 0]] * len(rates)
    elif padding == "SAME" and filter_shape is not None:
        reaches = [
            (converted(as_index(filter_shape), dtypes.int32)[k] - 1) * rate for k, rate in enumerate(rates)
        ]
        pairs = [[reach // 2, reach - reach // 2] for reach in reaches]
    else:
        raise invalid(f"padding must be 'VALID', pairs, or 'SAME' with a filter_shape, but is {padding!r}")
    blocked = range(1, axes[-1] + 1)
    block = [rates[axes.index(k)] if k in axes else 1 for k in blocked]
    base = [pairs[axes.index(k)] if k in axes else [0, 0] for k in blocked]
    paddings, crops = required_space_to_batch_paddings([length_of(x, k) for k in blocked], block, base)
    return raw.BatchToSpaceND(op(raw.SpaceToBatchND(x, block, paddings), len(rates), "VALID"), block, crops)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    spread = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return conv2d(spread, pointwise_filter, 1, "VALID", data_format, name=name)


def dilation2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: str | None = None,
) -> Tensor:
    """The greatest sum of an element and its filter entry in each window."""
    layout = AxisLayout.of(2, data_format)
    attrs = {"strides": layout.per_axis(strides, "strides"), "rates": layout.per_axis(dilations, "dilations")}
    return layout.apply(
        lambda x: raw.Dilation2D(x, filters, **attrs, padding=padding, name=name), as_tensor(input)
    )


def erosion2d(
    value: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str,
    dilations: Any,
    name: str | None = None,
) -> Tensor:
    mirrored = raw.ReverseV2(filters, [0, 1])
    return raw.Neg(dilation2d(raw.Neg(value), mirrored, strides, padding, data_format, dilations), name=name)


name_functions(__name__)
