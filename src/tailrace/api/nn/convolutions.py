"""Convolutions, and their transposes."""

from collections.abc import Callable
from typing import Any

from tailrace.api.nn.windows import AxisLayout
from tailrace.api.wrapping import as_index, as_tensor, rank_of
from tailrace.core import dtypes, operators
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor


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
