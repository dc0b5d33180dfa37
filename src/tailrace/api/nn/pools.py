"""The greatest or the mean value of each window."""

from collections.abc import Callable
from typing import Any

from tailrace.api.nn.convolutions import with_space_to_batch
from tailrace.api.nn.windows import AxisLayout
from tailrace.api.random.seeds import seed_pair
from tailrace.api.wrapping import as_tensor, check_choice, named_outputs, rank_of
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor


def _pool(kind: str, spatial: int | None, usual_format: str | None) -> Callable[..., Tensor]:
    def pooled(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = usual_format,
        name: str | None = None,
    ) -> Tensor:
        """`ksize` and `strides` are one number, one for each spatial axis, or one for each axis."""
        x = as_tensor(input)
        layout = AxisLayout.of(
            spatial or (len(data_format) if data_format else rank_of(x, "a pool")) - 2, data_format
        )
        op = getattr(raw, f"{kind}Pool3D" if layout.spatial == 3 else f"{kind}Pool")
        attrs = {"ksize": layout.per_axis(ksize, "ksize"), "strides": layout.per_axis(strides, "strides")}
        return layout.apply(lambda x: op(x, **attrs, **layout.padding(padding), name=name), x)

    return pooled


_FORMS = ((1, "NWC"), (2, "NHWC"), (3, "NDHWC"), (None, None))
max_pool1d, max_pool2d, max_pool3d, max_pool = (_pool("Max", *form) for form in _FORMS)
avg_pool1d, avg_pool2d, avg_pool3d, avg_pool = (_pool("Avg", *form) for form in _FORMS)


def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Either kind of pool, over as many axes as the window has, and perhaps with gaps in it."""
    check_choice("pooling_type", pooling_type, ("MAX", "AVG"))
    layout = AxisLayout.of(len(window_shape), data_format)
    window, steps, gaps = (
        layout.per_axis(value, what)
        for value, what in ((window_shape, "window_shape"), (strides, "strides"), (dilations, "dilations"))
    )
    op = _pool(pooling_type.title(), len(window) - 2, None)

    def pooled(x: Tensor) -> Tensor:
        if max(gaps) == 1:
            return op(x, window, steps, padding, name=name)
        if max(steps) > 1 or padding != "VALID":
            raise invalid("a pool with dilations must have strides of 1 and 'VALID' padding")
        return with_space_to_batch(x, gaps[1:-1], padding, lambda y, *_: op(y, window, 1, padding))

    return layout.apply(pooled, as_tensor(input))


def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = dtypes.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Any:
    """(output, argmax), where argmax has the flat positions of the greatest values."""
    check_choice("data_format", data_format, ("NHWC",))
    layout = AxisLayout.of(2, data_format)
    attrs = {"ksize": layout.per_axis(ksize, "ksize"), "strides": layout.per_axis(strides, "strides")}
    more = {"padding": padding, "Targmax": output_dtype, "include_batch_in_index": include_batch_in_index}
    return named_outputs("MaxPoolWithArgmax", input, **attrs, **more, name=name)


def _fractional(op_name: str) -> Callable[..., Any]:
    def pooled(
        value: Any,
        pooling_ratio: Any,
        pseudo_random: bool = False,
        overlapping: bool = False,
        seed: int | None = 0,
        name: str | None = None,
    ) -> Any:
        """The pooled images, and where their windows start. With a seed, these are the same in each call."""
        ratios = AxisLayout.of(2, None).per_axis(pooling_ratio, "pooling_ratio")
        if min(ratios) < 1 or ratios[0] != 1 or ratios[3] != 1:
            raise invalid(f"pooling_ratio must be at least 1, and 1 for the batch and channels: {ratios}")
        first, second = (0, 0) if seed == 0 else seed_pair(seed)
        seeds = {"deterministic": bool(first or second), "seed": first, "seed2": second}
        attrs = {"pooling_ratio": ratios, "pseudo_random": pseudo_random, "overlapping": overlapping}
        return named_outputs(op_name, value, **attrs, **seeds, name=name)

    return pooled


fractional_max_pool, fractional_avg_pool = map(_fractional, ("FractionalMaxPool", "FractionalAvgPool"))


name_functions(__name__)
