"""Between encoded strings and code points. Python's codecs read the character sets other than UTF-8."""

import codecs
import re
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, choice
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Strings
from tailrace.ops.common import operands
from tailrace.ops.common.numpy_extras import splits_of
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text import string_arrays, utf
from tailrace.ops.text.utf import SURROGATES

LAST_CODE_POINT = 0x10FFFF
LAST_CONTROL = 0x1F
UNIT_BYTES = {"UTF-8": 1, "UTF-16-BE": 2, "UTF-32-BE": 4}
_SHARED: dict[str, Any] = {
    "errors": choice("strict", "replace", "ignore", default="replace"),
    "replacement_char": 0xFFFD,
    "Tsplits": INDEX.default(dtypes.int64),
}
# Without a byte order in their name, these are big-endian to TensorFlow, unless a string starts with a mark.
_BYTE_ORDER_MARKS = {
    "utf-16": (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE),
    "utf-32": (codecs.BOM_UTF32_BE, codecs.BOM_UTF32_LE),
}
# Codecs that are not character sets, or in which a character's bytes depend on those before it.
_UNUSABLE = re.compile(r".*(escape|2022|-sig)|utf-7|hz|idna|punycode|charmap|undefined")

_MARK_ERRORS = "tailrace.mark"
codecs.register_error(_MARK_ERRORS, lambda e: (chr(SURROGATES + e.end - e.start), e.end))


def _is_surrogate(points: Any) -> Any:
    return points >> 11 == SURROGATES >> 11


def encodable(point: int) -> int:
    return 0xFFFD if _is_surrogate(point) else point


def _check_replacement(replacement_char: int) -> None:
    if not 0 <= replacement_char <= LAST_CODE_POINT:
        raise InvalidArgumentError(f"replacement_char is {replacement_char}, which is not a code point")


def _find_codec(name: str) -> str:
    try:
        b"\0".decode(name, "ignore")  # This refuses codecs that do not give text.
        if not _UNUSABLE.match(codec := codecs.lookup(name).name):
            return codec
    except (LookupError, ValueError):
        pass
    raise InvalidArgumentError(f"input_encoding {name!r} is not a supported character set")


def _codec_for(text: bytes, codec: str) -> str:
    marks = _BYTE_ORDER_MARKS.get(codec)
    return f"{codec}-be" if marks and not text.startswith(marks) else codec


def _byte_starts(x: Strings, splits: Array, points: Array, codec: str) -> Array:
    """Where each code point starts in its string. A byte order mark counts as part of the first."""
    starts, counts = splits_of(_byte_sizes(points, _codec_for(b"", codec))), splits[1:] - splits[:-1]
    offsets = starts[:-1] - starts[splits[:-1]].repeat(counts)
    if marks := _BYTE_ORDER_MARKS.get(codec):
        is_marked = np.array([text.startswith(marks) for text in x.objects().flat], np.bool_)
        offsets[is_marked.repeat(counts) & (offsets > 0)] += len(marks[0])
    return offsets


def _byte_sizes(points: Array, codec: str) -> Array:
    """How many bytes each code point was decoded from."""
    if codec == "utf-8":
        sizes = np.searchsorted([0, 0x80, 0x800, 0x10000], points, "right")
    else:
        distinct, which = np.unique(points, return_inverse=True)
        sizes = np.array([len(chr(p).encode(codec, "replace")) for p in distinct.tolist()], np.int64)[which]
    return np.where(_is_surrogate(points), points - SURROGATES, sizes)


def _code_points(x: Strings, codec: str) -> tuple[Array, Array]:
    """The row splits, and the points, among which surrogates mark malformed sequences."""
    if codec == "utf-8":
        splits, points = np.empty(x.size + 1, np.int64), np.empty(x.nbytes, np.int32)
        return splits, points[: utf.decode_utf8(x.packed(), splits, points)]
    lines = [text.decode(_codec_for(text, codec), _MARK_ERRORS) for text in x.objects().flat]
    points = np.frombuffer("".join(lines).encode("utf-32-le", "surrogatepass"), np.int32)
    return splits_of([*map(len, lines)]), points


def _decoder(attrs: Attrs, Tsplits: DType, with_offsets: bool) -> Kernel:
    input_encoding, errors, replacement_char = (
        attrs[x] for x in ("input_encoding", "errors", "replacement_char")
    )
    codec = _find_codec(input_encoding)
    _check_replacement(replacement_char)

    def decode(x: Strings) -> tuple[Array, ...]:
        splits, points = _code_points(x, codec)
        offsets = [_byte_starts(x, splits, points, codec)] if with_offsets else []
        unwanted = _is_surrogate(points)
        if errors == "strict" and unwanted.any():
            text = x.objects().flat[splits.searchsorted(unwanted.argmax(), "right") - 1]
            raise InvalidArgumentError(f"{string_arrays.quote(text)} is not valid {input_encoding}")
        if attrs["replace_control_characters"]:
            unwanted |= points <= LAST_CONTROL
        if errors != "ignore":
            return splits.astype(Tsplits.numpy), np.where(unwanted, replacement_char, points), *offsets
        kept = ~unwanted
        return (
            splits_of(kept, Tsplits.numpy)[splits],
            points[kept],
            *(x[kept] for x in offsets),
        )

    return decode


def _declare_decoder(name: str, with_offsets: bool) -> None:
    def shape(x: Static) -> tuple[Shape, ...]:
        return ((operands.add(shapes.size(x.shape), 1),), (None,), (None,))[: 2 + with_offsets]

    def kernel(attrs: Attrs) -> Kernel:
        return _decoder(attrs, attrs["Tsplits"], with_offsets)

    outputs = "row_splits: Tsplits, char_values: int32" + ", char_to_byte_starts: int64" * with_offsets
    attrs = {"input_encoding": str, **_SHARED, "replace_control_characters": False}
    declare(name, f"input: string -> {outputs}", attrs, kernel=kernel, shape=shape, takes_packed=True)


_declare_decoder("UnicodeDecode", with_offsets=False)
_declare_decoder("UnicodeDecodeWithOffsets", with_offsets=True)


@op(
    "input_values: int32, input_splits: Tsplits -> output: string",
    output_encoding=choice(*UNIT_BYTES),
    **_SHARED,
)
class UnicodeEncode:
    takes_packed = True

    @staticmethod
    def shape(points: Static, splits: Static) -> Shape:
        shapes.with_rank(points.shape, 1, "input_values")
        (bounds,) = shapes.with_rank(splits.shape, 1, "input_splits")
        return (bounds - 1 if bounds else None,)

    @staticmethod
    def kernel(output_encoding: str, errors: str, replacement_char: int) -> Kernel:
        _check_replacement(replacement_char)
        replacement = encodable(replacement_char)

        def encode(points: Array, splits: Array) -> Strings:
            shapes.with_rank(points.shape, 1, "input_values")
            bounds = string_arrays.read_splits(splits, len(points), "input_splits")
            invalid = (points.view(np.uint32) > LAST_CODE_POINT) | _is_surrogate(points)
            if invalid.any():
                if errors == "strict":
                    raise InvalidArgumentError(f"{points[invalid][0]} is not the code point of a character")
                if errors == "ignore":
                    points, bounds = points[~invalid], splits_of(~invalid)[splits]
                else:
                    points = np.where(invalid, replacement, points)
            encoded = Strings(np.empty_like(bounds), np.empty(4 * len(points), np.uint8))
            utf.encode(points, bounds, UNIT_BYTES[output_encoding], encoded.packed())
            return encoded

        return encode


@op(
    "input: string -> output: string",
    input_encoding=str,
    output_encoding=choice(*UNIT_BYTES),
    errors=_SHARED["errors"],
    replacement_char=_SHARED["replacement_char"],
    replace_control_characters=False,
)
class UnicodeTranscode:
    takes_packed = True
    shape = same_shape

    @staticmethod
    def kernel(output_encoding: str, replacement_char: int, attrs: Attrs) -> Kernel:
        refuses_controls = attrs["errors"] == "strict" and attrs["replace_control_characters"]
        kept = {"replace_control_characters": False} if refuses_controls else {}
        decode = _decoder({**attrs, **kept}, dtypes.int64, with_offsets=False)
        encode = UnicodeEncode.kernel(output_encoding, "replace", replacement_char)

        def transcode(x: Strings) -> Strings:
            splits, points = decode(x)
            if refuses_controls and (points <= LAST_CONTROL).any():
                raise InvalidArgumentError("a string has a control character, and errors is 'strict'")
            return encode(points, splits).reshape(x.shape)

        return transcode
