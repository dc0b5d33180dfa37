"""What converted code calls. An operator does as Python does, but on a tensor it builds a graph."""

from functools import partial
from typing import Any

from tailrace.api.autograph.staging import branches, builtins, lists, loops, state
from tailrace.api.autograph.status import Feature


def operators(features: frozenset[Feature]) -> dict[str, Any]:
    """By the names that the rewriter uses. `builtins` has replacements, by the identity of the original."""
    named: list[Any] = [
        *(state.State, state.Variable, state.Attribute, state.Item, state.local, state.result),
        *(branches.if_, branches.choose, branches.and_, branches.or_, branches.not_, branches.chain),
        *(lists.readable, lists.updatable, lists.replaced),
        *(loops.while_, loops.for_),
    ]
    return {x.__name__: x for x in named} | {
        "assertion": partial(builtins.assertion, Feature.ASSERT_STATEMENTS in features),
        "builtins": builtins.replacements(stages_print=Feature.BUILTIN_FUNCTIONS in features),
    }
