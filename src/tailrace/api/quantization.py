"""`tr.quantization`: floats rounded as if they had few bits, for training."""

from tailrace.api.wrapping import from_op
from tailrace.core.naming import name_functions

__all__ = [
    "fake_quant_with_min_max_args",
    "fake_quant_with_min_max_vars",
    "fake_quant_with_min_max_vars_per_channel",
]

_BITS = "num_bits=8, narrow_range=False"

fake_quant_with_min_max_args = from_op("FakeQuantWithMinMaxArgs", "inputs", f"min=-6, max=6, {_BITS}")
fake_quant_with_min_max_vars, fake_quant_with_min_max_vars_per_channel = (
    from_op(f"FakeQuantWithMinMaxVars{kind}", "inputs, min, max", _BITS) for kind in ("", "PerChannel")
)


name_functions(__name__)
