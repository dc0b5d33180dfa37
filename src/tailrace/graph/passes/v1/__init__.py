"""Turn TF1 control flow into If and While, so that one interpreter and one compiler serve both.

Each pass deals with the outermost loops or conditionals only. Those inside end up in the functions
that it makes, and get their turn when these are prepared.
"""

from tailrace.graph.nodes import Function, in_order
from tailrace.graph.passes.v1.cases import replace_cases
from tailrace.graph.passes.v1.conditionals import replace_conditionals
from tailrace.graph.passes.v1.loops import replace_loops
from tailrace.graph.passes.v1.tensor_arrays import replace_tensor_arrays


def structured(function: Function, *, is_whole_graph: bool) -> Function:
    """The same parameters and results, with no Switch, Merge or frame outside its functions."""
    if is_whole_graph:  # Elsewhere a TensorArray may have users that cannot be seen.
        function = replace_tensor_arrays(function, in_order(function.roots, allow_cycles=True))
    function = replace_loops(function, in_order(function.roots, allow_cycles=True))
    return replace_conditionals(replace_cases(function))
