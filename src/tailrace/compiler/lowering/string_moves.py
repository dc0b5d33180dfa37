"""Ops that only move strings. Their rules for numbers move the strings' positions.

They are those that declare `moves`, or whose rule does. Import this after their rules.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.joining import concatenate
from tailrace.compiler.lowering.measures import assume_shape
from tailrace.compiler.lowering.retyping import retyped
from tailrace.compiler.lowering.rules import RULES, RULES_ON_POSITIONS, Gain, Rule, StringUse, result_shape
from tailrace.compiler.lowering.shaping import reshape
from tailrace.compiler.lowering.string_views import Source, StringView, packed, vector, whole
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, expr
from tailrace.graph.nodes import Node


def _on_positions(node: Node) -> Node:
    return retyped(node, {dtypes.string: dtypes.int64}, lambda _: None)


def _shifted(x: View, amount: int) -> View:
    step = expr.constant(amount, dtypes.int64)
    return View(x.dtype, x.shape, lambda i: x.at(i) + step, None, x.layers + 1)


def _gathered(b: Builder, texts: Sequence[StringView]) -> tuple[Source, dict[View, View]]:
    """One source with the strings of all, and the positions of each in it. Junk lies between the parts."""
    if all(x.source is texts[0].source for x in texts):
        return texts[0].source, {x: View(x.dtype, x.shape, x.at, x.buffer, x.layers) for x in texts}
    offsets, data, positions, count, nbytes = [], [], dict[View, View](), 0, 0
    for x in dict.fromkeys(texts):
        own = packed(b, x)  # Its source may be a whole vocabulary.
        offsets.append(_shifted(vector(b, own.offsets, x.size + 1), nbytes))
        data.append(vector(b, own.data, own.nbytes))
        positions[x] = _shifted(whole(own, x.shape), count)
        count, nbytes = count + x.size + 1, nbytes + own.nbytes
    text = b.in_memory(concatenate(b, data, 0)) if any(x.size for x in data) else own.data
    return Source(b.in_memory(concatenate(b, offsets, 0)), text, nbytes), positions


def _at(b: Builder, source: Source, positions: View) -> StringView:
    x = b.stored(positions)
    return StringView(x.dtype, x.shape, x.at, x.buffer, source=source)


def _move(lower: Callable[..., Any], b: Builder, node: Node, *inputs: View) -> list[View]:
    texts = [x for x in inputs if isinstance(x, StringView)]
    if lower in (reshape, assume_shape) and texts[0].is_whole:
        return [whole(texts[0].source, result_shape(node))]
    source, positions = _gathered(b, texts)
    lowered = lower(b, _on_positions(node), *(positions.get(x, x) for x in inputs))
    return [
        _at(b, source, x) if dtype is dtypes.string else x
        for x, dtype in zip([lowered] if isinstance(lowered, View) else lowered, node.dtypes, strict=True)
    ]


def _for_strings(rule: Rule) -> Rule:
    def when(node: Node) -> bool:
        return not rule.when or rule.when(_on_positions(node))

    return replace(
        rule, lower=partial(_move, rule.lower), when=when, strings=StringUse.MOVES, gain=Gain.WHEN_FUSED
    )


RULES_ON_POSITIONS.update({name: _for_strings(rule) for name, rule in RULES.items()})
