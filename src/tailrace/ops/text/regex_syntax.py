"""Translate a pattern in RE2's syntax to the instructions of a nondeterministic automaton over bytes.

The RE2 library checks the pattern first, so this reads only valid ones. An instruction is a kind, the
distance to the next instruction, and an operand. As distances are relative, pieces of code are joined
and repeated as plain lists.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import TypeAlias

import re2

from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError
from tailrace.ops.text import character_sets
from tailrace.ops.text.character_sets import LAST, Ranges, complement, union
from tailrace.ops.text.regex_matching import BYTE, CHECK, EDGE, MATCH, NEWLINE, SAVE, SIDES, SPLIT, WORD
from tailrace.ops.text.string_arrays import quote

MAX_INSTRUCTIONS = 1 << 18

Code: TypeAlias = list[tuple[int, int, int]]


def _check(holds: Callable[[int, int], bool]) -> int:
    """A bit for each pair of neighbours between which an assertion holds."""
    return sum(holds(*divmod(pair, SIDES)) << pair for pair in range(SIDES * SIDES))


_ALWAYS = _check(lambda before, after: True)
_ASSERTIONS = {
    r"\A": _check(lambda before, after: before == EDGE),
    r"\z": _check(lambda before, after: after == EDGE),
    "^": _check(lambda before, after: before in (EDGE, NEWLINE)),
    "$": _check(lambda before, after: after in (EDGE, NEWLINE)),
    r"\b": _check(lambda before, after: (before == WORD) != (after == WORD)),
    r"\B": _check(lambda before, after: (before == WORD) == (after == WORD)),
}
_ON_ONE_LINE = {"^": r"\A", "$": r"\z"}
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))

_CHARACTER = r"\\x\{\w+\}|\\x..|\\[0-7]{1,3}|\\.|."
_NAME = r"\\[dswDSW]|\\[pP](?:\{.*?\}|.)"
_NUMBER = r"(?:0|[1-9][0-9]{0,8})"
_MEMBER = re.compile(rf"(\[:\^?[a-z]+:\]|{_NAME})|({_CHARACTER})(?:-(?!\])({_CHARACTER}))?", re.DOTALL)
_TOKEN = re.compile(
    rf"""(?P<open>\((?:\?P?<.*?>|\?(?P<flags>[-imsU]*)(?P<scope>[:)]))?)
    | (?P<repeat>(?P<count>[*+?]|\{{{_NUMBER}(?:,{_NUMBER}?)?\}})(?P<lazy>\?)?)
    | \\Q(?P<quoted>.*?)(?:\\E|\Z)
    | (?P<set>\[\^?)
    | (?P<name>{_NAME})
    | {_CHARACTER}""",
    re.DOTALL | re.VERBOSE,
)


def count_groups(pattern: bytes) -> int:
    """The number of groups that capture. Refuses a pattern that is not valid."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options).groups
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise InvalidArgumentError(f"{quote(pattern)} is not a valid RE2 pattern: {reason}") from None


def translate(pattern: bytes, saved_groups: Collection[int] = (), whole: bool = False) -> Code:
    """Code that starts at its first instruction and ends in its only MATCH. The pattern must be valid."""
    piece = _Parser(pattern.decode(errors="surrogatepass"), saved_groups).parse()
    if whole:
        piece = _concatenate([_assertion(r"\A"), piece, _assertion(r"\z")])
    return [*piece, (MATCH, 0, 0)]


@dataclass
class _Group:
    """One whose closing parenthesis has not come yet."""

    number: int | None
    flags: frozenset[str]
    alternatives: list[list[Code]] = field(default_factory=lambda: [[]])


class _Parser:
    def __init__(self, pattern: str, saved_groups: Collection[int]) -> None:
        self._pattern, self._saved_groups = pattern, saved_groups
        self._at = self._captures = self._size = 0
        self._groups = [_Group(None, frozenset())]

    def parse(self) -> Code:
        while token := _TOKEN.match(self._pattern, self._at):
            self._at = token.end()
            self._read(token)
        return self._close()

    def _read(self, token: re.Match[str]) -> None:
        group, text = self._groups[-1], token[0]
        if token["open"]:
            self._open(token["flags"], token["scope"])
        elif text == ")":
            self._add(self._close())
        elif text == "|":
            group.alternatives.append([])
        elif token["repeat"]:
            self._repeat(token["count"], lazy=bool(token["lazy"]) != ("U" in group.flags))
        elif token["quoted"] is not None:
            for point in map(ord, token["quoted"]):
                self._add(_one_of(self._cased(((point, point),))))
        elif text in _ASSERTIONS:
            self._add(_assertion(text if "m" in group.flags else _ON_ONE_LINE.get(text, text)))
        elif text == r"\C":
            self._add([(BYTE, 1, _bits(0, 0xFF))])
        else:
            self._add(_one_of(self._characters(token)))

    def _add(self, piece: Code) -> None:
        self._size += len(piece)
        self._check_size(self._size)
        self._groups[-1].alternatives[-1].append(piece)

    def _check_size(self, size: int) -> None:
        if size > MAX_INSTRUCTIONS:
            raise ResourceExhaustedError(
                f"the pattern needs over {MAX_INSTRUCTIONS} instructions",
                fix="lower its counts of repeats, or check lengths apart from the pattern",
            )

    def _open(self, changes: str | None, scope: str | None) -> None:
        on, _, off = (changes or "").partition("-")
        flags = self._groups[-1].flags.union(on).difference(off)
        if scope == ")":
            self._groups[-1].flags = flags
        else:
            self._captures += not scope
            self._groups.append(_Group(None if scope else self._captures, flags))

    def _close(self) -> Code:
        group = self._groups.pop()
        self._size -= sum(len(piece) for pieces in group.alternatives for piece in pieces)
        piece = _alternate([_concatenate(pieces) for pieces in group.alternatives])
        if group.number is None or group.number not in self._saved_groups:
            return piece
        slot = 2 * group.number
        return [(SAVE, 1, slot), *piece, (SAVE, 1, slot + 1)]

    def _repeat(self, count: str, lazy: bool) -> None:
        ends = count[1:-1].split(",")
        least, most = _COUNTS.get(count) or (int(ends[0]), int(ends[-1]) if ends[-1] else None)
        piece = self._groups[-1].alternatives[-1].pop()
        self._size -= len(piece)
        self._check_size(len(piece) * (most or least))
        self._add(_repeat(piece, least, most, lazy))

    def _characters(self, token: re.Match[str]) -> Ranges:
        if token["set"]:
            members = self._listed()
            return complement(members) if token["set"] == "[^" else members
        if token["name"]:
            return self._named(token["name"])
        if token[0] == ".":
            return ((0, LAST),) if "s" in self._groups[-1].flags else complement(((10, 10),))
        return self._cased(((point := _code_point(token[0]), point),))

    def _listed(self) -> Ranges:
        """The members of a set, up to the bracket that closes it, which cannot come first."""
        ranges: list[tuple[int, int]] = []
        named: list[tuple[int, int]] = []
        while member := _MEMBER.match(self._pattern, self._at):
            name, first, last = member.groups()
            if name:
                named += self._named(name)
            else:
                ranges.append((_code_point(first), _code_point(last or first)))
            self._at = member.end()
            if self._pattern.startswith("]", self._at):
                break
        self._at += 1
        return union([*named, *self._cased(union(ranges))])

    def _named(self, name: str) -> Ranges:
        """Cases are added before a set is negated."""
        members = self._cased(character_sets.named(name[:2].lower() + name[2:].replace("^", "")))
        return complement(members) if name[1].isupper() != ("^" in name) else members

    def _cased(self, ranges: Ranges) -> Ranges:
        return character_sets.in_any_case(ranges) if "i" in self._groups[-1].flags else ranges


def _code_point(text: str) -> int:
    if len(text) == 1:
        return ord(text)
    if text[1] == "x":
        return int(text[2:].strip("{}"), 16)
    return int(text[1:], 8) if text[1].isdigit() else ord(_CONTROLS.get(text[1], text[1]))


def _assertion(name: str) -> Code:
    return [(CHECK, 1, _ASSERTIONS[name])]


def _concatenate(pieces: list[Code]) -> Code:
    return list(chain.from_iterable(pieces))


def _alternate(pieces: list[Code]) -> Code:
    code: Code = []
    size = sum(len(piece) + 2 for piece in pieces) - 2
    for piece in pieces[:-1]:
        code += [(SPLIT, 1, len(piece) + 2), *piece]
        code.append((CHECK, size - len(code), _ALWAYS))
    return code + pieces[-1]


def _repeat(piece: Code, least: int, most: int | None, lazy: bool) -> Code:
    def choose(more: int, fewer: int) -> tuple[int, int, int]:
        return (SPLIT, fewer, more) if lazy else (SPLIT, more, fewer)

    size = len(piece)
    if most is None:
        code = [*piece * max(least, 1), choose(-size, 1)]
        code = code if least else [choose(1, size + 2), *code]
    else:
        code = piece * least
        for left in range(most - least, 0, -1):
            code += [choose(1, left * (size + 1)), *piece]
    return code


def _bits(first: int, last: int) -> int:
    return (2 << last) - (1 << first)


# The ways to go on within a character: each is a set of bytes, as bits, and the ways on from there.
_Ways: TypeAlias = tuple[tuple[int, "_Ways"], ...]


def _tree(sequences: Iterable[Ranges]) -> _Ways:
    rests: dict[tuple[int, int], list[Ranges]] = {}
    for sequence in filter(None, sequences):
        rests.setdefault(sequence[0], []).append(sequence[1:])
    ways: dict[_Ways, int] = {}
    for ends, rest in rests.items():
        onward = _tree(rest)
        ways[onward] = ways.get(onward, 0) | _bits(*ends)
    return tuple((members, onward) for onward, members in ways.items())


@lru_cache(256)
def _one_of(characters: Ranges) -> Code:
    """Sequences share the code for their common beginnings and endings."""
    code: Code = []  # It is written from its end, so each place is a distance from there.
    places: dict[_Ways, int] = {(): 0}

    def place(ways: _Ways) -> int:
        if ways not in places:
            targets = [(members, place(onward)) for members, onward in reversed(ways)]
            for index, (members, target) in enumerate(targets):
                code.append((BYTE, len(code) + 1 - target, members))
                if index:
                    code.append((SPLIT, 1, 2))
            places[ways] = len(code)
        return places[ways]

    place(_tree(sequence for ends in characters for sequence in character_sets.utf8_sequences(*ends)))
    return code[::-1] or [(BYTE, 1, 0)]
