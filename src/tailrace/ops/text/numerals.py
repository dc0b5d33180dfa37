"""Numbers written as text, read and printed by the rules of C rather than those of Python."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import NUMBERS, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.ops.common.gradients import (
    no_gradient,
)
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text.string_arrays import check_room, each, items, quote

_HEXADECIMAL = re.compile(rb"\s*[-+]?0[xX]")
_TAGGED_NAN = re.compile(rb"\s*([-+]?nan)\(\w*\)\s*", re.IGNORECASE)
# The bits of a float64 that a float32 lacks, and their value halfway between two float32s.
_EXTRA_BITS, _HALFWAY = (1 << 29) - 1, 1 << 28


def parse_numbers(texts: Sequence[bytes], dtype: DType) -> Array:
    """A vector of the numbers that the strings spell."""
    joined = b"".join(texts)
    # Python takes these for granted, and C refuses them.
    if b"_" not in joined and not (dtype.is_unsigned and b"-" in joined):
        with suppress(ValueError, OverflowError):
            if dtype.is_integer:
                return np.fromiter(map(int, texts), dtype.numpy, len(texts))
            return _narrow(np.fromiter(map(float, texts), np.float64, len(texts)), texts, dtype)
    numbers = [_parse(text, dtype) for text in texts]
    return np.array(numbers, dtype.numpy) if dtype.is_integer else _narrow(np.array(numbers), texts, dtype)


def _parse(text: bytes, dtype: DType) -> int | float:
    with suppress(ValueError):
        if tagged := dtype.is_floating and _TAGGED_NAN.fullmatch(text):
            return float(tagged[1])
        if b"_" in text or (dtype.is_unsigned and b"-" in text):
            raise ValueError
        if dtype.is_floating:
            return _from_hexadecimal(text) if _HEXADECIMAL.match(text) else float(text)
        limits = np.iinfo(dtype.numpy)
        if limits.min <= (number := int(text)) <= limits.max:
            return number
    raise InvalidArgumentError(f"{quote(text)} is not a valid {dtype}")


def _from_hexadecimal(text: bytes) -> float:
    try:
        return float.fromhex(text.decode("ascii"))
    except OverflowError:
        return -math.inf if text.lstrip().startswith(b"-") else math.inf


def _narrow(numbers: Array, texts: Sequence[bytes], dtype: DType) -> Array:
    """Rounding twice would go wrong where the first result is a tie and the text is not."""
    if dtype is dtypes.float32:
        for index in (numbers.view(np.int64) & _EXTRA_BITS == _HALFWAY).nonzero()[0].tolist():
            from decimal import Decimal

            number, text = numbers.item(index), texts[index]
            if not _HEXADECIMAL.match(text) and (side := Decimal(text.decode()).compare(Decimal(number))):
                numbers[index] = math.nextafter(number, float(side) * math.inf)
    return numbers.astype(dtype.numpy, copy=False)


_PARSED = Types(dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.uint32, dtypes.uint64)


@op("string_tensor: string -> output: out_type", out_type=_PARSED.default(dtypes.float32))
class StringToNumber:
    shape = same_shape
    grad = no_gradient

    @staticmethod
    def kernel(out_type: DType) -> Kernel:
        return lambda x: parse_numbers(items(x), out_type).reshape(x.shape)


def _float_printer(form: bytes, fill: str, width: int) -> Callable[[float], bytes]:
    """C shows the sign of a NaN, and never pads a word with zeros."""
    align = bytes.ljust if fill == "-" else bytes.rjust
    positive = fill.encode() if fill in ("+", " ") else b""

    def show(number: float) -> bytes:
        if math.isfinite(number):
            return form % number
        return align((b"-" if math.copysign(1, number) < 0 else positive) + b"%f" % abs(number), width)

    return show


@op(
    "input: T -> output: string",
    T=NUMBERS | dtypes.bool_ | dtypes.variant | dtypes.string,
    precision=-1,
    scientific=False,
    shortest=False,
    width=-1,
    fill="",
)
class AsString:
    shape = same_shape

    @staticmethod
    def kernel(T: DType, precision: int, scientific: bool, shortest: bool, width: int, fill: str) -> Kernel:
        if T is dtypes.variant:
            raise UnimplementedError("a variant cannot be shown as a string")
        if (T.is_integer or T.is_bool) and (scientific or shortest or precision >= 0):
            raise InvalidArgumentError(f"precision, scientific and shortest do not apply to {T}")
        if scientific and shortest:
            raise InvalidArgumentError("scientific and shortest cannot both be set")
        if fill not in ("", " ", "+", "-", "0", "#"):
            raise InvalidArgumentError(f"fill must be a space, +, -, 0 or #, but is {fill!r}")
        flag = "" if T.is_unsigned and fill in ("+", " ") else fill
        letter = "d" if T.is_integer else "g" if shortest else "e" if scientific else "f"
        sizes = f"{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
        form = f"%{flag}{sizes}{letter if T.size else 's'}".encode()
        show_float = _float_printer(form, fill, width)
        show: Callable[[Any], bytes] = form.__mod__
        if T.is_bool:
            show = (b"false", b"true").__getitem__
        elif T.is_complex:
            show = lambda z: b"(%s,%s)" % (show_float(z.real), show_float(z.imag))  # noqa: E731
        elif T is dtypes.string and width <= 0:
            return lambda x: x
        plainly, carefully = each(show), each(show_float)

        def print_all(x: Array) -> Array:
            check_room(x.size * max(width, precision), "the strings")
            if T.is_floating:
                x = x.astype(np.float64)
                return plainly(x) if np.isfinite(x).all() else carefully(x)
            if (
                T.is_integer
                and x.size > 256
                and int(x.max()) - int(low := x.min()) < min(x.size // 2, 127**T.size)
            ):
                offsets = x - low  # Categories repeat, so print each once.
                return plainly(np.arange(offsets.max() + 1, dtype=x.dtype) + low)[offsets]
            return plainly(x)

        return print_all
