"""Whole columns of text at a time: quoted for CSV or JSON, gathered into lists, and joined into lines."""

import base64
from collections.abc import Sequence

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.routines import Bools, Bytes, Int64s, append, routine
from tailrace.core.strings import Packed, Strings, concatenate
from tailrace.ops.text.utf import SURROGATES, read_character
from tailrace.scoring.blocks import strings_of

_FORMULA_STARTS = (ord("="), ord("+"), ord("-"), ord("@"), ord("\t"), ord("\r"))
_HEX_DIGITS = b"0123456789abcdef"
_SHORT_ESCAPES = bytes(dict(zip(b"\b\t\n\f\r", b"btnfr", strict=True)).get(byte, 0) for byte in range(32))


def _room(count: int, size: int) -> Packed:
    return np.zeros(count + 1, np.int64), np.empty(size, np.uint8)


def replaced(cells: Strings, where: Array, others: Sequence[bytes]) -> Strings:
    """There is one other text for all the marked cells, or one for each."""
    positions = np.arange(cells.size)
    positions[where] = cells.size + np.arange(len(others))
    return concatenate([cells, strings_of(others)]).take(positions)


def csv_cells(texts: Strings, delimiter: bytes) -> Strings:
    """What a spreadsheet would run as a formula gets an apostrophe in front."""
    out = _room(texts.size, 2 * texts.nbytes + 3 * texts.size)
    _quote_for_csv(texts.packed(), ord(delimiter), out)
    return Strings(*out)


def json_strings(texts: Strings) -> Strings:
    """Bytes that are not UTF-8 become {"b64": "..."}, as in TensorFlow Serving."""
    out, is_binary = _room(texts.size, 6 * texts.nbytes + 2 * texts.size), np.zeros(texts.size, np.bool_)
    _quote_for_json(texts.packed(), is_binary, out)
    if not is_binary.any():
        return Strings(*out)
    binary = texts.objects().ravel()[is_binary]
    return replaced(Strings(*out), is_binary, [b'{"b64":"%s"}' % base64.b64encode(x) for x in binary])


def grouped(cells: Strings, splits: Array, separator: bytes, *, as_lists: bool) -> Strings:
    """Group k has the cells from `splits[k]` up to `splits[k + 1]`."""
    out = _room(count := len(splits) - 1, cells.nbytes + cells.size + 2 * count)
    _group(cells.packed(), splits, ord(separator), as_lists, out)
    return Strings(*out)


def lines(columns: Sequence[Strings], between: Sequence[bytes]) -> memoryview:
    """`between` has the text before each cell of a row, and last that which ends the row."""
    marks = strings_of(between)
    text = np.empty(sum(column.nbytes for column in columns) + columns[0].size * marks.nbytes, np.uint8)
    _interleave(text, [column.packed() for column in columns], marks.packed(), columns[0].size)
    return text.data


def _after_digits(text: Bytes, at: int) -> int:
    while at < len(text) and ord("0") <= text[at] <= ord("9"):
        at += 1
    return at


def _is_signed_number(text: Bytes) -> bool:
    if text[0] != ord("-") and text[0] != ord("+"):
        return False
    at = _after_digits(text, 1)
    digits = at - 1
    if at < len(text) and (text[at] == ord(".") or text[at] == ord(",")):
        at = _after_digits(text, at + 1)
        digits = at - 2
    if at + 1 < len(text) and text[at] | 32 == ord("e"):
        start = at + 1 + int(text[at + 1] == ord("-") or text[at + 1] == ord("+"))
        at = _after_digits(text, start) if start < len(text) else at
    return digits > 0 and at == len(text)


@routine
def _quote_for_csv(texts: Packed, delimiter: int, out: Packed) -> None:
    bounds, source = texts
    offsets, data = out
    at = 0
    for index in range(len(bounds) - 1):
        text, is_quoted = source[bounds[index] : bounds[index + 1]], False
        for byte in text:
            is_quoted |= (byte == delimiter) | (byte == ord('"')) | (byte == ord("\n")) | (byte == ord("\r"))
        data[at] = ord('"')
        at += int(is_quoted)
        if len(text) > 0 and text[0] in _FORMULA_STARTS and not _is_signed_number(text):
            data[at] = ord("'")
            at += 1
        if is_quoted:
            for byte in text:
                data[at], data[at + 1] = byte, byte
                at += 1 + int(byte == ord('"'))
            data[at] = ord('"')
            at += 1
        else:
            at = append(data, at, source, bounds[index], bounds[index + 1])
        offsets[index + 1] = at


def _put_escape(data: Bytes, at: int, byte: int) -> int:
    letter = byte if byte >= 32 else _SHORT_ESCAPES[byte]
    data[at], data[at + 1] = ord("\\"), letter if letter != 0 else ord("u")
    if letter != 0:
        return at + 2
    data[at + 2], data[at + 3] = ord("0"), ord("0")
    data[at + 4], data[at + 5] = _HEX_DIGITS[byte >> 4], _HEX_DIGITS[byte & 15]
    return at + 6


@routine
def _quote_for_json(texts: Packed, is_binary: Bools, out: Packed) -> None:
    bounds, source = texts
    offsets, data = out
    at = 0
    for index in range(len(bounds) - 1):
        text, checked = source[bounds[index] : bounds[index + 1]], 0
        data[at] = ord('"')
        at += 1
        for place, byte in enumerate(text):
            if byte >= 0x80 and place >= checked:
                point, length = read_character(text, place)
                checked = place + length
                if point >> 11 == SURROGATES >> 11:
                    is_binary[index] = True
                    break
            if byte < 32 or byte == ord('"') or byte == ord("\\"):
                at = _put_escape(data, at, byte)
            else:
                data[at] = byte
                at += 1
        data[at] = ord('"')
        at += 1
        offsets[index + 1] = at


@routine
def _group(cells: Packed, splits: Int64s, separator: int, as_lists: bool, out: Packed) -> None:
    bounds, source = cells
    offsets, data = out
    at = 0
    for group in range(len(splits) - 1):
        data[at] = ord("[")
        at += int(as_lists)
        for index in range(splits[group], splits[group + 1]):
            data[at] = separator
            at = append(data, at + int(index > splits[group]), source, bounds[index], bounds[index + 1])
        data[at] = ord("]")
        at += int(as_lists)
        offsets[group + 1] = at


@routine
def _interleave(text: Bytes, columns: list[Packed], between: Packed, rows: int) -> None:
    places, marks = between
    at = 0
    for row in range(rows):
        for index, column in enumerate(columns):
            bounds, source = column
            at = append(text, at, marks, places[index], places[index + 1])
            at = append(text, at, source, bounds[row], bounds[row + 1])
        at = append(text, at, marks, places[len(columns)], places[len(columns) + 1])
