"""Regular expressions. They are RE2's, so that matching takes linear time whatever the pattern."""

import re
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text.string_arrays import (
    attr_bytes,
    check_room,
    each_distinct,
    items,
    quote,
    scalar_text,
    shaped_like,
)

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_WHOLE_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
# A pattern that is one character or set of characters, perhaps repeated.
_ONE_SET = re.compile(
    rb"(?:\[\^?+(?:\[:\^?\w+:\]|\\.|[^\]\\])++\]|\\[dswDSW\W]|[^\\.^$|?*+()\[\]{}])(?P<run>\+?)", re.DOTALL
)
# Anything by which such a set might hold more than ASCII.
_BEYOND_ASCII = re.compile(rb"^\[\^|\[:\^|\\[pPDSWx0-7]|[\x80-\xff]")
_BOUNDARY = b"\xff"  # Never part of UTF-8.


def _quiet_options() -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    return options


@lru_cache(64)
def _compile(pattern: bytes) -> Any:
    import re2

    try:
        return re2.compile(pattern, _quiet_options())
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise InvalidArgumentError(f"{quote(pattern)} is not a valid RE2 pattern: {reason}") from None


@lru_cache(64)
def _matcher(pattern: bytes) -> Kernel:
    import re2

    fullmatch = _compile(pattern).fullmatch
    # A set of one pattern is quicker, as it does not say where the match lies. A huge one has no room.
    with suppress(re2.error):
        patterns = re2.Set.FullMatchSet(_quiet_options())
        patterns.Add(pattern)
        patterns.Compile()
        fullmatch = patterns.Match
    return each_distinct(lambda text: fullmatch(text) is not None, np.bool_)


def _read_rewrite(rewrite: bytes) -> tuple[list[bytes | int], bool]:
    """Its literal parts and group numbers up to any malformed escape, and whether it had none."""
    parts: list[bytes | int] = []
    for index, piece in enumerate(_ESCAPE.split(rewrite)):
        if index % 2 and not piece.isdigit() and piece != b"\\":
            return parts, False
        if piece:
            parts.append(int(piece) if index % 2 and piece.isdigit() else piece)
    return parts, True


def _replace(regex: Any, parts: list[bytes | int], everywhere: bool, text: bytes) -> bytes:
    """As RE2 does it: an empty match right after another match does not count, unlike in Python."""
    pieces: list[bytes] = []
    at, last_end, size = 0, -1, 0
    while at <= len(text) and (match := regex.search(text, at)):
        start, end = match.span()
        pieces.append(text[at:start])
        if start == end == last_end:
            character = _WHOLE_CHARACTER.match(text, start)
            at = character.end() if character else start + 1
            pieces.append(text[start:at])
            continue
        for part in parts:
            pieces.append(part if isinstance(part, bytes) else text[slice(*match.span(part))])
            size += len(pieces[-1])
        check_room(size, "the replacements")
        at = last_end = end
        if not everywhere:
            break
    return b"".join([*pieces, text[at:]])


def _replace_members(members: bytes, runs: bool, literal: bytes, text: bytes) -> bytes:
    """Put the literal in place of each of these bytes, or of each run of them."""
    if not literal or not members:
        return text.translate(None, members)
    mark = members[:1]
    text = text.translate(bytes.maketrans(members, mark * len(members)))
    while runs and mark * 2 in text:  # Each pass halves every run.
        text = text.replace(mark * 2, mark)
    return text.replace(mark, literal)


def _set_replacer(regex: Any, runs: bool, literal: bytes, general: Kernel | None) -> Kernel:
    """For the usual way to clean text. RE2 says which ASCII bytes match, and Python finds them faster.

    If the set may hold other characters too, the strings that have any are left to `general`.
    """
    members = bytes(byte for byte in range(128) if regex.fullmatch(bytes([byte])))
    replace = partial(_replace_members, members, runs, literal)

    def replace_all(x: Array) -> Array:
        texts = items(x)
        # The byte between the strings is no member, so it stays, and ends any run.
        replaced = replace(_BOUNDARY.join(texts)).split(_BOUNDARY)
        result = shaped_like(x, replaced if len(replaced) == len(texts) else map(replace, texts))
        if general and not all(map(bytes.isascii, texts)):
            others = ~shaped_like(x, map(bytes.isascii, texts), np.bool_)
            result[others] = general(x[others])
        return result

    return replace_all


@lru_cache(64)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Kernel:
    regex = _compile(pattern)
    parts, well_formed = _read_rewrite(rewrite)
    groups = [int(escape) for escape in _ESCAPE.findall(rewrite) if escape.isdigit()]
    if max(groups, default=0) > regex.groups or not (well_formed or everywhere):
        return lambda x: x  # RE2 declines, and TensorFlow does not notice.
    general = each_distinct(partial(_replace, regex, parts, everywhere))
    one_set = _ONE_SET.fullmatch(pattern)
    if not one_set or not everywhere or groups or len(rewrite) > 16:
        return general
    literal = b"".join(part for part in parts if isinstance(part, bytes))
    return _set_replacer(
        regex, bool(one_set["run"]), literal, general if _BEYOND_ASCII.search(pattern) else None
    )


def _replace_by(x: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> Array:
    return _replacer(scalar_text(pattern, "pattern"), scalar_text(rewrite, "rewrite"), replace_global)(x)


declare(
    "RegexFullMatch",
    "input: string, pattern: string -> output: bool",
    {},
    compute=lambda x, pattern: _matcher(scalar_text(pattern, "pattern"))(x),
    shape=same_shape,
)
declare(
    "StaticRegexFullMatch",
    "input: string -> output: bool",
    {"pattern": str},
    kernel=lambda pattern: _matcher(attr_bytes(pattern)),
    shape=same_shape,
)
declare(
    "RegexReplace",
    "input: string, pattern: string, rewrite: string -> output: string",
    {"replace_global": True},
    compute=_replace_by,
    shape=same_shape,
)
declare(
    "StaticRegexReplace",
    "input: string -> output: string",
    {"pattern": str, "rewrite": str, "replace_global": True},
    kernel=lambda pattern, rewrite, replace_global: _replacer(
        attr_bytes(pattern), attr_bytes(rewrite), replace_global
    ),
    shape=same_shape,
)
