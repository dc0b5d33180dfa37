"""`tr.bitwise`."""

from tailrace.api.wrapping import from_op
from tailrace.core.naming import name_functions

__all__ = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"]

bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift = (
    from_op(name, "x, y") for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift")
)
invert = from_op("Invert")


name_functions(__name__)
