"""JSON Lines, whose rows are like the "instances" of a REST request: objects, or the values of one input.

A file may instead be one array of rows, such a request, or objects that are each spread over lines. Its
rows cannot be found after a fault, so the first one ends the reading.
"""

import codecs
import json
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.formats import json_tensors
from tailrace.scoring.blocks import Block, Column, Field, Origin, Refusal, strings_of
from tailrace.scoring.readers import conversion, json_values
from tailrace.scoring.readers.conversion import Reading
from tailrace.scoring.readers.source import Chunk, ColumnType, Parser, Source, folded
from tailrace.scoring.readers.text import Text, count_lines, too_long, wrong_encoding

_VALUE = "value"
_SAMPLE_ROWS = 100
_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")
_REQUEST = re.compile(rb'\s*\{\s*(?:"signature_name"\s*:\s*"[^"]*"\s*,\s*)?"instances"\s*:\s*\[')
_REQUEST_END = r'\]\s*(?:,\s*"signature_name"\s*:\s*"[^"]*"\s*)?\}'
# A row may be a list too, but not of objects, and not over several lines.
_ARRAY = re.compile(rb'\s*\[(?=\s*\{(?!\s*"b64")|[ \t]*[\r\n]|[^\r\n]*,[ \t]*[\r\n]|\s*\]\s*$)')
_SPREAD_OBJECT = re.compile(rb'\s*(?=\{(?:[ \t]*[\r\n]|[^\r\n]*[,\[{][ \t]*[\r\n]+[ \t]*["\[\d]))')
_LONGEST_TOKEN = len("-Infinity")


class _Literal(str):
    """A number as it was written."""


def _invalid(error: Exception, fix: str) -> OpError:
    if isinstance(error, UnicodeDecodeError):
        return wrong_encoding(error)
    reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error).partition(":")[0]
    if isinstance(error, json.JSONDecodeError):
        reason = f"{error.msg.removesuffix(' at')} at {json.dumps(error.doc[error.pos : error.pos + 20])}"
    return InvalidArgumentError(f"this is not valid JSON: {reason}", fix=fix)


def _is_object(row: Any) -> bool:
    return type(row) is dict and not json_tensors.is_base64(row)


def _member(value: Any, path: list[str]) -> Any:
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value


def _is_data_frame(row: dict[str, Any]) -> bool:
    """As `to_json` writes one by default, or with orient="split"."""
    return list(row) == ["columns", "index", "data"] or (
        bool(row) and all(_is_object(x) and "0" in x for x in row.values())
    )


def _all_at_once(lines: Sequence[bytes]) -> list[Any] | None:
    """One call parses them twice as fast. A mark between them shows that each was one value, and whole."""
    mark = random.SystemRandom().getrandbits(60)
    with suppress(ValueError, RecursionError):
        values = _DECODER.decode((b"[%b]" % (b",%d,\n" % mark).join(lines)).decode())
        if len(values) == 2 * len(lines) - 1 and values[1::2].count(mark) == len(lines) - 1:
            return values[::2]
    return None


def _rows_of(chunk: Chunk) -> tuple[list[Any], Sequence[int], Sequence[bytes], list[Refusal]]:
    """The values, their lines and their texts, and the lines that have none."""
    if type(chunk.data) is tuple:
        numbers, lines = chunk.data
    else:
        lines = chunk.data.splitlines()
        numbers = range(chunk.place, chunk.place + len(lines))
    if (rows := _all_at_once(lines)) is not None:
        return rows, numbers, lines, []
    rows, places, texts, unread = [], [], [], []
    for place, line in zip(numbers, lines, strict=True):
        try:
            if text := line.strip().removeprefix(codecs.BOM_UTF8):
                rows.append(_DECODER.decode((text := text.removesuffix(b",")).decode()))
                places.append(place)
                texts.append(text)
        except (ValueError, RecursionError) as error:
            fix = 'write one value on each line, such as {"a": 1, "b": "text"}, with no comments'
            unread.append(Refusal(place, _invalid(error, fix)))
    return rows, places, texts, unread


class _Document:
    """Finds rows by parsing them, where lines mean nothing. `closing` ends the array that they are in."""

    def __init__(self, text: Text, closing: str) -> None:
        self._text, self._closing, self._is_first = text, closing, True
        self._is_closed = False

    def chunks(self) -> Iterator[Chunk]:
        text = self._text
        while True:
            head = text.head.decode(errors="surrogateescape")
            rows: list[tuple[int, bytes]] = []
            done, line, size = 0, text.line, 0
            while span := self._next_row(head, done, line):
                gap, row = (
                    x.encode(errors="surrogateescape") for x in (head[done : span[0]], head[slice(*span)])
                )
                if row:
                    rows.append((line + count_lines(gap), row))
                done, line, size = span[1], line + count_lines(gap + row), size + len(gap + row)
            chunk = text.take(size)
            if rows:
                yield chunk._replace(data=tuple(zip(*rows, strict=True)))
            if text.has_ended:
                return
            if len(text.head) > text.limit:
                raise too_long("the row", text.limit).at(text.origin.describe(line))
            text.read_on()

    def _next_row(self, head: str, done: int, line: int) -> tuple[int, int] | None:
        """Where it lies, or an empty span after the array. None if the head has no more."""
        at = end = _after_space(head, done)
        try:
            if self._closing and head.startswith(",", at) and not self._is_first:
                at = _after_space(head, at + 1)
            if self._closing and (closing := re.compile(self._closing).match(head, at)):
                self._closing, self._is_closed = "", True
                return closing.end(), closing.end()
            if at == len(head) and not self._closing:
                return None
            if self._is_closed:
                raise json.JSONDecodeError("More follows the array of rows", head, at)
            end = _DECODER.raw_decode(head, at)[1]
        except (ValueError, RecursionError) as error:  # The head may end within a row.
            at = getattr(error, "pos", at)
            is_cut = "Unterminated" in str(error) or len(head) - at <= _LONGEST_TOKEN or head[at] == "]"
            if is_cut and not self._text.has_ended:
                return None
            place = self._text.origin.describe(line + count_lines(head[done:at].encode(errors="replace")))
            raise _invalid(error, "correct it, or write one row on each line").at(place) from None
        if head[end - 1].isdigit() and len(head) - end <= _LONGEST_TOKEN and not self._text.has_ended:
            return None
        self._is_first = False
        return at, end


def _after_space(text: str, at: int) -> int:
    return space.end() if (space := _SPACE.match(text, at)) else at


def _chunks_of(text: Text) -> Iterator[Chunk]:
    while not text.has_ended and len(text.head) <= text.limit and not _shows_layout(text.head):
        text.read_on()
    for pattern, closing in ((_REQUEST, _REQUEST_END), (_ARRAY, r"\]"), (_SPREAD_OBJECT, "")):
        if opening := pattern.match(text.head):
            text.take(opening.end())
            return _Document(text, closing).chunks()
    return text.chunks()


def _shows_layout(head: bytes) -> bool:
    start = head.lstrip()
    return (
        b"\n" in start or b"\r" in start or bool(_REQUEST.match(start) or re.match(rb"\[\s*\{.{16}", start))
    )


class JsonSource(Source):
    format, has_all_columns = "jsonl", False

    def __init__(self, text: Text) -> None:
        self.origin, self._text = text.origin, text
        self._samples: list[Any] = []
        chunks = _chunks_of(text)
        first = next((x for x in chunks if type(x.data) is tuple or x.data.strip()), None)
        if first is None:
            self.columns, self.notes, self._chunks = {}, (f"{self.origin.name} has no rows",), chunks
            return
        self._chunks = chain([first], chunks)
        rows, _, _, unread = _rows_of(first)
        if not rows and unread:
            raise unread[0].error.at(self.origin.describe(unread[0].place))
        objects = list(filter(_is_object, rows))
        self._samples = objects[:_SAMPLE_ROWS]
        if len(rows) == len(objects) == 1 and _is_data_frame(objects[0]):
            raise InvalidArgumentError(
                "the file holds a table by its columns, not by its rows",
                fix="in pandas, write it with to_json(orient='records', lines=True)",
            ).at(self.origin.name)
        if 2 * len(objects) >= len(rows):
            names = dict.fromkeys(chain.from_iterable(objects))
            self.columns = {
                name: json_values.apparent_type(row.get(name) for row in self._samples) for name in names
            }
        else:
            self.columns, self.main_column = {_VALUE: json_values.apparent_type(rows)}, _VALUE

    def _member_type(self, path: list[str]) -> ColumnType | None:
        values = [x for row in self._samples if (x := _member(row, path)) is not None]
        return json_values.apparent_type(values) if values else None

    def close(self) -> None:
        self._text.contents.close()

    def chunks(self, fields: Sequence[Field]) -> Iterator[Chunk]:
        return self._chunks

    def parser(self, fields: Sequence[Field]) -> Parser:
        for field in fields:
            self.columns_of(field)
        names = {name: self.find(name) or name for field in fields for name in field.parts or [field.name]}
        return _Parser(self.origin, list(fields), names, self.main_column is None)


@dataclass(frozen=True)
class _Parser:
    origin: Origin
    fields: list[Field]
    names: dict[str, str]  # As the first rows spell them.
    has_objects: bool

    def __call__(self, chunk: Chunk) -> Block:
        rows, places, texts, unread = _rows_of(chunk)
        broken: dict[int, OpError] = {}
        if self.has_objects and set(map(type, rows)) != {dict}:
            for index, row in enumerate(rows):
                if type(row) is not dict:
                    cause = f"{json_tensors.excerpt(row)} is not an object, as the other rows are"
                    rows[index], broken[index] = {}, InvalidArgumentError(cause)
        readings = [conversion.read_field(x, partial(self._read, rows, texts)) for x in self.fields]
        return conversion.block_of(
            self.origin, np.array(places, np.int64), self.fields, readings, broken, unread
        )

    def _values(self, rows: list[Any], name: str) -> list[Any]:
        if not self.has_objects:
            return rows if name == _VALUE else [None] * len(rows)
        try:
            return list(map(itemgetter(name), rows))
        except KeyError:
            alike = [x for x in set(chain.from_iterable(rows)) if x != name and folded(x) == folded(name)]
        values = [row.get(name) for row in rows]
        if len(path := name.split(".")) > 1:
            values = [_member(row, path) if x is None else x for x, row in zip(values, rows, strict=True)]
        for other in sorted(set(alike) - set(self.names.values())):
            values = [x if name in row else row.get(other, x) for x, row in zip(values, rows, strict=True)]
        return values

    def _read(self, rows: list[Any], texts: Sequence[bytes], field: Field) -> Reading:
        values = self._values(rows, name := self.names[field.name])
        if field.dtype:
            return json_values.read(field, values)
        if float in set(map(type, values)):
            decode = json.JSONDecoder(parse_float=_Literal).decode
            written = self._values(
                [row and decode(x.decode()) for row, x in zip(rows, texts, strict=True)], name
            )
            values = [new if type(new) is _Literal else old for old, new in zip(values, written, strict=True)]
        return Reading(_keys(values), {})


def _keys(values: list[Any]) -> Column:
    kinds = set(map(type, values))
    if kinds <= {str, int}:
        texts = list(map(str, values))
    else:
        texts = [
            x if isinstance(x, str) else "" if x is None else json.dumps(x, ensure_ascii=False)
            for x in values
        ]
    is_missing = np.array([x is None for x in values]) if type(None) in kinds else None
    is_literal = None if kinds <= {str} else np.array([type(x) is not str and x is not None for x in values])
    encoded = strings_of([text.encode(errors="backslashreplace") for text in texts])
    return Column(encoded, is_missing=is_missing, is_literal=is_literal)
