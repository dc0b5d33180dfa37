"""`tr.quantization`: floats as integers of few bits, or rounded as if they were, for training."""

from typing import Any

from tailrace.api.wrapping import as_tensor, axis_of, from_op, named_outputs, rank_of
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

__all__ = [
    *("dequantize", "fake_quant_with_min_max_args", "fake_quant_with_min_max_args_gradient"),
    *("fake_quant_with_min_max_vars", "fake_quant_with_min_max_vars_gradient"),
    *("fake_quant_with_min_max_vars_per_channel", "fake_quant_with_min_max_vars_per_channel_gradient"),
    *("quantize", "quantize_and_dequantize", "quantize_and_dequantize_v2"),
]

_BITS = "num_bits=8, narrow_range=False"

fake_quant_with_min_max_args = from_op("FakeQuantWithMinMaxArgs", "inputs", f"min=-6, max=6, {_BITS}")
fake_quant_with_min_max_vars, fake_quant_with_min_max_vars_per_channel = (
    from_op(f"FakeQuantWithMinMaxVars{kind}", "inputs, min, max", _BITS) for kind in ("", "PerChannel")
)
fake_quant_with_min_max_args_gradient = from_op(
    "FakeQuantWithMinMaxArgsGradient", "gradients, inputs", f"min=-6, max=6, {_BITS}"
)
fake_quant_with_min_max_vars_gradient, fake_quant_with_min_max_vars_per_channel_gradient = (
    from_op(f"FakeQuantWithMinMaxVars{kind}Gradient", "gradients, inputs, min, max", _BITS, as_tuple=True)
    for kind in ("", "PerChannel")
)


def _range_axis(x: Any, axis: int | None) -> int:
    """The ops take -1 to mean one range for the whole tensor."""
    if axis is None:
        return -1
    return axis if axis >= 0 else axis_of(axis, rank_of(as_tensor(x), "quantization"), "quantization")


def quantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    T: Any,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    name: str | None = None,
    narrow_range: bool = False,
    axis: int | None = None,
    ensure_minimum_range: float = 0.01,
) -> Any:
    """The integers, and the range that they stand for. With `axis`, each slice has a range of its own."""
    attrs = {"T": T, "mode": mode, "round_mode": round_mode, "narrow_range": narrow_range}
    attrs |= {"axis": _range_axis(input, axis), "ensure_minimum_range": ensure_minimum_range}
    return named_outputs("QuantizeV2", input, min_range, max_range, name=name, **attrs)


def dequantize(
    input: Any,
    min_range: Any,
    max_range: Any,
    mode: str = "MIN_COMBINED",
    name: str | None = None,
    axis: int | None = None,
    narrow_range: bool = False,
    dtype: Any = dtypes.float32,
) -> Tensor:
    attrs = {"mode": mode, "axis": _range_axis(input, axis), "narrow_range": narrow_range, "dtype": dtype}
    return raw.Dequantize(input, min_range, max_range, **attrs, name=name)


def _round_trip(op_name: str) -> Any:
    def round_trip(
        input: Any,
        input_min: Any,
        input_max: Any,
        signed_input: bool = True,
        num_bits: int = 8,
        range_given: bool = False,
        round_mode: str = "HALF_TO_EVEN",
        name: str | None = None,
        narrow_range: bool = False,
        axis: int | None = None,
    ) -> Tensor:
        """In the second version, no gradient reaches what lies outside the range."""
        attrs = {"signed_input": signed_input, "num_bits": num_bits, "range_given": range_given}
        options = {"round_mode": round_mode, "narrow_range": narrow_range, "axis": _range_axis(input, axis)}
        return getattr(raw, op_name)(input, input_min, input_max, **attrs, **options, name=name)

    return round_trip


quantize_and_dequantize, quantize_and_dequantize_v2 = (
    _round_trip(f"QuantizeAndDequantizeV{n}") for n in (2, 4)
)


name_functions(__name__)
