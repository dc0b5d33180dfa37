"""Regular expressions. They are RE2's, so that matching takes linear time whatever the pattern.

`regex_syntax` translates a pattern to instructions, this module lays those out as tables, and the routines of
`regex_matching` run the tables.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare
from tailrace.core.strings import Strings
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text import regex_matching as matching
from tailrace.ops.text.regex_matching import BLOCK, BYTE, MATCH, SPLIT, Automaton, Cache, Rewrite
from tailrace.ops.text.regex_syntax import Code, count_groups, translate
from tailrace.ops.text.string_arrays import MAX_TEXT_BYTES, attr_bytes, check_room, scalar_text

_CACHE_BYTES = 4 << 20
_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_SIDES = bytes(
    matching.WORD if byte.isalnum() or byte == b"_" else matching.NEWLINE if byte == b"\n" else matching.OTHER
    for byte in (bytes([value]) for value in range(256))
)


def _byte_classes(byte_sets: list[int]) -> tuple[Array, Array, Array]:
    """The `classes`, `sides` and `accepts` of an automaton."""
    bits = np.frombuffer(b"".join(members.to_bytes(32, "little") for members in byte_sets), np.uint8)
    table = np.vstack(
        [np.unpackbits(bits, bitorder="little").reshape(-1, 256), np.frombuffer(_SIDES, np.uint8)]
    )
    numbers: dict[bytes, int] = {}
    classes = np.array([numbers.setdefault(column.tobytes(), len(numbers)) for column in table.T], np.uint8)
    by_class = np.zeros((len(table), len(numbers) + 1), np.uint8)
    by_class[:, classes] = table
    by_class[-1, -1] = matching.EDGE
    return classes, by_class[-1], by_class[:-1].ravel()


def _automaton(instructions: Code) -> Automaton:
    byte_sets: dict[int, int] = {}
    rows = [
        (kind, step, byte_sets.setdefault(operand, len(byte_sets)) if kind == BYTE else operand, 0)
        for kind, step, operand in instructions
    ]
    code = np.array([*rows, (MATCH, 0, 0, 0)], np.int32)  # The extra row ends the last list of sources.
    indices, splits = np.arange(len(code)), (code[:, 0] == SPLIT).nonzero()[0]
    code[:, 1] += indices
    code[splits, 2] += splits
    targets = np.concatenate([code[:-2, 1], code[splits, 2]])
    order = targets.argsort(kind="stable")
    code[:, 3] = targets[order].searchsorted(indices)
    sources = np.concatenate([indices[:-2], splits])[order].astype(np.int32)
    classes, sides, accepts = _byte_classes(list(byte_sets))
    shift = (len(sides) - 1 + matching.FLAGS).bit_length()
    return Automaton(code.ravel(), sources, classes, sides, accepts, -(-len(rows) // 64) + 1, shift)


class _Machine:
    """An automaton, and the caches of its states that no call is using."""

    def __init__(self, instructions: Code) -> None:
        self.automaton = _automaton(instructions)
        self._caches: list[Cache] = []

    def run(self, routine: Callable[..., Any], x: Strings, *rest: Any) -> Any:
        offsets, data = x.packed()
        try:
            cache = self._caches.pop()
        except IndexError:
            cache = Cache(*(np.zeros(*part) for part in cache_layout(self.automaton, _CACHE_BYTES)))
        result = routine(data, offsets, self.automaton, cache, *rest)
        self._caches.append(cache)  # One that was interrupted may be half written, so it is dropped.
        return result


def cache_layout(automaton: Automaton, nbytes: int) -> Cache:
    """The length and dtype of each array of a cache whose states take about so many bytes."""
    words, shift, size = automaton.words, automaton.shift, len(automaton.code) // 4
    states = max(nbytes // (8 * words + (4 << shift)), 2 * BLOCK + 4)
    return Cache(
        transitions=(states << shift, np.int32),
        sets=(states * words, np.uint64),
        states=(2 << states.bit_length(), np.int32),
        counters=(2, np.int64),
        marks=(size, np.int64),
        stack=(size, np.int32),
        trail=(BLOCK + 1, np.int32),
    )


@lru_cache(64)
def matching_machine(pattern: bytes) -> _Machine:
    count_groups(pattern)
    return _Machine(translate(pattern, whole=True))


def _matcher(pattern: bytes) -> Kernel:
    machine = matching_machine(pattern)

    def match(x: Strings) -> Array:
        matches = np.empty(x.shape, np.bool_)
        machine.run(matching.match_all, x, matches)
        return matches

    return match


def _read_rewrite(rewrite: bytes) -> tuple[list[int], bool]:
    """Its pieces up to any malformed escape, as `Rewrite` has them, and whether it had none."""
    pieces: list[int] = []
    at = 0
    for escape in _ESCAPE.finditer(rewrite):
        pieces += [at, escape.start() + (escape[1] == b"\\")]
        if escape[1].isdigit():
            pieces += [-1, 2 * int(escape[1])]
        elif escape[1] != b"\\":
            return pieces, False
        at = escape.end()
    return [*pieces, at, len(rewrite)], True


class Replacement(NamedTuple):
    machine: _Machine
    rewrite: Rewrite
    group_bounds: int  # a start and a stop for each group up to the last that is used


@lru_cache(64)
def replacement(pattern: bytes, template: bytes, is_global: bool) -> Replacement | None:
    """None if it changes nothing: RE2 declines, and TensorFlow does not notice."""
    pieces, well_formed = _read_rewrite(template)
    used = {int(escape) for escape in _ESCAPE.findall(template) if escape.isdigit()}
    highest = max(used, default=0)
    if highest > count_groups(pattern) or not (well_formed or is_global):
        return None
    pairs = np.array(pieces, np.int64).reshape(-1, 2)
    rewrite = Rewrite(pairs[pairs[:, 0] != pairs[:, 1]].ravel(), np.frombuffer(template, np.uint8), is_global)
    return Replacement(_Machine(translate(pattern, used)), rewrite, 2 * highest + 2)


def _replacer(pattern: bytes, template: bytes, is_global: bool) -> Kernel:
    if (found := replacement(pattern, template, is_global)) is None:
        return lambda x: x
    machine, rewrite, group_bounds = found

    def replace(x: Strings) -> Strings:
        total = int((ends := x.packed()[0])[-1])
        longest = int(np.diff(ends).max()) if total > 16 * BLOCK else total
        checkpoints = np.empty(longest // BLOCK * machine.automaton.words, np.uint64)
        groups, offsets = np.empty(group_bounds, np.int64), np.empty(x.size + 1, np.int64)
        # Counting costs as much as filling, so first try a size that is nearly always enough.
        size, data = total + total // 2 + x.size * len(template), None
        while data is None or size > len(data):
            data = np.empty(min(size, MAX_TEXT_BYTES) if data is None else size, np.uint8)
            size = machine.run(matching.replace_all, x, checkpoints, groups, rewrite, offsets, data)
            check_room(size, "the replacements")
        return Strings(offsets, data[:size], x.shape)

    return replace


def _replace_by(x: Strings, pattern: Strings, rewrite: Strings, *, replace_global: bool) -> Strings:
    return _replacer(scalar_text(pattern, "pattern"), scalar_text(rewrite, "rewrite"), replace_global)(x)


declare(
    "RegexFullMatch",
    "input: string, pattern: string -> output: bool",
    {},
    compute=lambda x, pattern: _matcher(scalar_text(pattern, "pattern"))(x),
    shape=same_shape,
    takes_packed=True,
)
declare(
    "StaticRegexFullMatch",
    "input: string -> output: bool",
    {"pattern": str},
    kernel=lambda pattern: _matcher(attr_bytes(pattern)),
    shape=same_shape,
    takes_packed=True,
)
declare(
    "RegexReplace",
    "input: string, pattern: string, rewrite: string -> output: string",
    {"replace_global": True},
    compute=_replace_by,
    shape=same_shape,
    takes_packed=True,
)
declare(
    "StaticRegexReplace",
    "input: string -> output: string",
    {"pattern": str, "rewrite": str, "replace_global": True},
    kernel=lambda pattern, rewrite, replace_global: _replacer(
        attr_bytes(pattern), attr_bytes(rewrite), replace_global
    ),
    shape=same_shape,
    takes_packed=True,
)
