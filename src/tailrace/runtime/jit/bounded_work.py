"""Tell whether the size of a function's arguments limits its work, or their values can ask for any amount.

A value is *free* if the caller chooses it, as an argument or a number parsed from one. A length, a count or a
position among the elements of a tensor is not. Work is bounded if no free value decides a length or a branch.
"""

from collections.abc import Iterator

from tailrace.compiler.lowering.rules import length_inputs, rule_for
from tailrace.core import dtypes
from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Function, Node, Output

# Their lengths only choose among the elements that they are given.
_NEVER_ENLARGE = (
    "Reshape",
    "Slice",
    "StridedSlice",
    "SplitV",
    "TopKV2",
    "Where",
    "Unique",
    "UniqueWithCounts",
)
# In the names of arguments of ops that measure: those that are only moved, and those that give structure.
_CONTENTS = ("value", "data", "default", "dense_inputs")
_STRUCTURE = ("indices", "index", "idx", "shape", "splits", "count", "lengths")


def is_bounded(function: Function) -> bool:
    """For a prepared function. It may say no where the answer is yes."""
    free = set(function.params)
    for node in function.nodes:
        if node.functions and not _only_checks(node):
            return False
        measures = bool((rule := rule_for(node)) and rule.measures)
        if node.op_name not in _NEVER_ENLARGE and not free.isdisjoint(_sizing_inputs(node, measures)):
            return False
        if node.role is not OpRole.SHAPE and not free.isdisjoint(node.inputs):
            names = [argument.name for argument in node.op.outputs for _ in argument.dtypes(node.attrs)]
            free.update(
                x
                for x, name in zip(node.outputs, names, strict=True)
                if not (x.dtype.is_bool or (measures and any(word in name for word in _STRUCTURE)))
            )
    return True


def _only_checks(node: Node) -> bool:
    """Such a branch is how TensorFlow saves an assertion."""
    return node.role is OpRole.IF and all(
        inner.op.is_transient or inner.role is OpRole.IDENTITY or not inner.inputs
        for function in node.functions
        for inner in function.nodes
    )


def _sizing_inputs(node: Node, measures: bool) -> Iterator[Output]:
    yield from length_inputs(node)
    if measures:
        arguments = node.op.input_arguments(node.attrs, len(node.inputs))
        for x, (argument, _) in zip(node.inputs, arguments, strict=True):
            if x.dtype is not dtypes.string and not any(word in argument.name for word in _CONTENTS):
                yield x
