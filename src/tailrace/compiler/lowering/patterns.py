"""Regular expressions, by the routines of `ops.text.regex_matching`.

A program keeps nothing between calls, so each call makes the automaton's states afresh.
"""

from typing import Any

import numpy as np

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.routines import blank, call, filled
from tailrace.compiler.lowering.string_views import (
    StringView,
    measured_bytes,
    packed,
    room_for,
    trimmed,
    whole,
)
from tailrace.compiler.lowering.text import constant_text, lowers_strings
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes
from tailrace.graph.nodes import Node
from tailrace.ops.text.string_arrays import attr_bytes

_MOST_INSTRUCTIONS = 256  # With more, the interpreter is quicker, since it keeps the states.
_MOST_GROWTH = 16  # Where the text could grow more than this, it is measured first.


def _texts(node: Node) -> list[bytes]:
    """The pattern, and the rewrite if there is one."""
    given = [attr_bytes(node.attrs[name]) for name in ("pattern", "rewrite") if name in node.attrs]
    return given or [constant_text(node, k) for k in range(1, len(node.inputs))]


def _matching(node: Node) -> Any:
    from tailrace.ops.text.regex import matching_machine

    return matching_machine(*_texts(node))


def _replacement(node: Node) -> Any:
    from tailrace.ops.text.regex import replacement

    return replacement(*_texts(node), node.attrs["replace_global"])


def _is_small(machine: Any) -> bool:
    return len(machine.automaton.code) <= 4 * _MOST_INSTRUCTIONS


def _cache(b: Builder, automaton: Any) -> list[Any]:
    from tailrace.ops.text.regex import cache_layout
    from tailrace.ops.text.regex_matching import STARTS_AS_ZEROS

    return [
        (filled if name in STARTS_AS_ZEROS else blank)(b, dtypes.from_numpy(np.dtype(dtype)), size)
        for name, (size, dtype) in cache_layout(automaton, 0)._asdict().items()
    ]


def _matches_natively(node: Node) -> bool:
    return _is_small(_matching(node))


def _replaces_natively(node: Node) -> bool:
    return not (found := _replacement(node)) or _is_small(found.machine)


@lowers_strings("StaticRegexFullMatch", fits=_matches_natively)
@lowers_strings("RegexFullMatch", constants=("pattern",), fits=_matches_natively)
def match(b: Builder, node: Node, x: StringView, *_: View) -> View:
    from tailrace.ops.text.regex_matching import match_all

    (offsets, data), automaton = packed(b, x), _matching(node).automaton
    call(b, match_all, data, offsets, automaton, _cache(b, automaton), out := blank(b, dtypes.bool_, x.size))
    return View.of(out, x.shape)


@lowers_strings("StaticRegexReplace", fits=_replaces_natively)
@lowers_strings("RegexReplace", constants=("pattern", "rewrite"), fits=_replaces_natively)
def replace(b: Builder, node: Node, x: StringView, *_: View) -> View:
    from tailrace.ops.text.regex_matching import BLOCK, replace_all

    if (found := _replacement(node)) is None:
        return x
    source, automaton, rewrite = packed(b, x), found.machine.automaton, found.rewrite
    checkpoints = blank(b, dtypes.uint64, source.nbytes // BLOCK * automaton.words)
    groups, cache = blank(b, dtypes.int64, found.group_bounds), _cache(b, automaton)
    given = source.data, source.offsets, automaton, cache, checkpoints, groups, rewrite
    # A match may start at each byte and at each end. Matches do not overlap, and hold their groups.
    pieces = rewrite.pieces.reshape(-1, 2).tolist()
    added = sum(stop - start for start, stop in pieces if start >= 0)
    growth = max(sum(start < 0 for start, _ in pieces), 1) + added
    if growth <= _MOST_GROWTH:
        nbytes = growth * source.nbytes + added * x.size
    else:
        nbytes = measured_bytes(b, call(b, replace_all, *given, *room_for(b, x.size, 0)), x.size)
    call(b, replace_all, *given, *(out := room_for(b, x.size, nbytes)))
    return whole(trimmed(b, out, x.size) if growth > 1 else out, x.shape)
