"""Numbers written as text, read and printed by the rules of C rather than those of Python."""

from functools import partial

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import NUMBERS, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.strings import Strings
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text.decimals import new_scratch
from tailrace.ops.text.number_printing import Format, print_numbers
from tailrace.ops.text.number_reading import NUMBER_OF, read_numbers
from tailrace.ops.text.string_arrays import check_room

_TRUTHS = Strings(np.array([0, 5, 9], np.int64), np.frombuffer(b"falsetrue", np.uint8))
_LONGEST_INTEGER = 20
_AROUND_DIGITS = len("-0.e+308")


def parse_numbers(texts: Strings, dtype: DType) -> Array:
    (offsets, data), target = texts.packed(), np.empty(texts.size * dtype.size, np.uint8)
    read_numbers(data, offsets, NUMBER_OF[dtype], new_scratch(), target)
    return np.ndarray(texts.shape, dtype.numpy, target)


_PARSED = Types(dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.uint32, dtypes.uint64)


@op("string_tensor: string -> output: out_type", out_type=_PARSED.default(dtypes.float32))
class StringToNumber:
    takes_packed = True
    shape = same_shape
    grad = no_gradient

    @staticmethod
    def kernel(out_type: DType) -> Kernel:
        return lambda x: parse_numbers(x, out_type)


def format_of(T: DType, precision: int, scientific: bool, shortest: bool, width: int, fill: str) -> Format:
    letter = (
        ("u" if T.is_unsigned else "d") if T.is_integer else "g" if shortest else "e" if scientific else "f"
    )
    return Format(ord(letter), ord(fill or "\0"), max(width, 0), 6 if precision < 0 else precision)


def longest_printed(form: Format, highest_exponent: int) -> int:
    """The exponent is of 2."""
    if form.letter in b"du":
        return max(form.width, _LONGEST_INTEGER)
    return max(
        form.width, form.precision + _AROUND_DIGITS + (form.letter == ord("f")) * highest_exponent // 3
    )


def _print(form: Format, wide: type[np.generic], x: Array) -> Strings:
    check_room(x.size * max(form.width, form.precision), "the strings")
    numbers = x.ravel().astype(wide, copy=False).view(np.uint64)
    highest = 0
    if form.letter == ord("f"):
        exponents = numbers << 1 >> 53
        highest = max(int(exponents.max(initial=0, where=exponents < 0x7FF)) - 1023, 0)
    # A complex number has a comma and brackets.
    size = len(numbers) * longest_printed(form, highest) + 3 * (len(numbers) - x.size)
    offsets, text = np.empty(x.size + 1, np.int64), np.empty(size, np.uint8)
    return Strings(offsets, text[: print_numbers(numbers, form, new_scratch(), offsets, text)], x.shape)


def _align(width: int, precision: int, fill: str, x: Strings) -> Strings:
    check_room(x.size * width, "the strings")
    pad, cut = bytes.ljust if fill == "-" else bytes.rjust, slice(None if precision < 0 else precision)
    texts = (pad(text[cut], width) for text in x.objects().flat)
    return Strings.of(np.fromiter(texts, object, x.size).reshape(x.shape))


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
    takes_packed = True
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
        if T.is_bool:
            return lambda x: _TRUTHS.take(x.astype(np.int64))
        if T is dtypes.string:
            return partial(_align, width, precision, fill) if width > 0 else lambda x: x
        wide: type[np.generic] = np.complex128 if T.is_complex else np.float64
        if T.is_integer:
            wide = np.uint64 if T.is_unsigned else np.int64
        return partial(_print, format_of(T, precision, scientific, shortest, width, fill), wide)
