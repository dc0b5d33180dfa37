"""Cells as pandas, NumPy and accounting programs write them."""

import json
import re
from ast import literal_eval
from contextlib import suppress
from typing import Any

_FROM_FULL_WIDTH = {0xFEE0 + code: code for code in b"0123456789+-.,()"}
_NEGATIVE = re.compile(r"\(([\d.,][^()]*)\)|([\d.,][^-]*)-")
_ITEM = re.compile(
    rb"""\s*(?:np\.\w+\()?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[-+.\w]+)\)?(?=[\s,\]])|\s*([\[\],])"""
)
# Python knows \' and the like, and only warns of an escape that it does not know.
_KNOWN_ESCAPES = re.compile(rb"(?:[^\\]|\\[\\'\"nrtxuU])*")


def plain_number(cell: bytes) -> bytes:
    """With ASCII for full-width digits, and a leading minus for `(5)` and `5-`."""
    text = cell.decode(errors="replace").translate(_FROM_FULL_WIDTH).strip()
    return (f"-{found[1] or found[2]}" if (found := _NEGATIVE.fullmatch(text)) else text).encode()


def list_in(cell: bytes) -> Any:
    """As JSON, as Python prints it, `['a', 'b']`, or as NumPy does, `[1. 2.5]`. Raises ValueError."""
    with suppress(ValueError):
        return json.loads(cell)
    open_lists: list[list[Any]] = [[]]
    at, previous, has_commas = 0, b"[", set[bool]()
    while at < len(cell.rstrip() if len(open_lists) == 1 else cell):
        if not (found := _ITEM.match(cell, at)) or (len(open_lists) == 1 and at):
            raise ValueError
        at, token = found.end(), found[1] or found[2]
        if token in (b",", b"]") and (previous == b"," or previous + token == b"[,"):
            raise ValueError
        if token == b"]":
            open_lists.pop()
        elif token != b",":
            if previous != b"[":
                has_commas.add(previous == b",")
            open_lists[-1].append(item := [] if token == b"[" else _item(token))
            open_lists += [item] * (token == b"[")
        previous = token
    if len(open_lists) > 1 or len(has_commas) > 1:  # In [1,5 2,5] the commas separate nothing.
        raise ValueError
    return open_lists[0][0]


def _item(token: bytes) -> Any:
    if token in (b"True", b"False"):
        return token == b"True"
    if token[:1] in b"'\"" and _KNOWN_ESCAPES.fullmatch(token):
        with suppress(SyntaxError):
            return literal_eval(token.decode())
    with suppress(ValueError):
        return int(token)
    return float(token)
