"""Turn TF1 control flow into If and While, so that one interpreter and one compiler serve both.

Each pass deals with the outermost loops or conditionals only. Those inside end up in the functions
that it makes, and get their turn when these are prepared.
"""

from collections.abc import Sequence

from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Function, Output, in_order, placeholder
from tailrace.graph.passes.copying import rewire
from tailrace.graph.passes.reachability import fully_fed
from tailrace.graph.passes.v1.cases import replace_cases
from tailrace.graph.passes.v1.conditionals import replace_conditionals
from tailrace.graph.passes.v1.loops import replace_loops
from tailrace.graph.passes.v1.tensor_arrays import replace_tensor_arrays


def structured(function: Function, arguments: Sequence[Output], *, is_whole_graph: bool) -> Function:
    """A function for these arguments, with no Switch, Merge or frame outside its own functions."""
    params = {x: placeholder(x.node.name, y.dtype) for x, y in zip(function.params, arguments, strict=True)}
    function = Function("", list(params.values()), function.results, function.targets)
    function = rewire(function, params, dict.fromkeys(fully_fed(params)))
    for node in (nodes := in_order(function.roots, allow_cycles=True)):
        try:
            if not node.is_stub:
                node.op.input_arguments(node.attrs, len(node.inputs))
        except OpError as error:
            raise error.at(node.place) from None
    if is_whole_graph:  # Elsewhere a TensorArray may have users that cannot be seen.
        function = replace_tensor_arrays(function, nodes)
    function = replace_loops(function, in_order(function.roots, allow_cycles=True))
    function = replace_conditionals(replace_cases(function))
    for node in function.nodes:
        if node.role is OpRole.V1_CONTROL:
            raise InvalidArgumentError("it is not part of a whole loop or conditional").at(node.place)
    return function
