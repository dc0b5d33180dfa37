"""Turn the inside of a loop or conditional into functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from tailrace.core import dtypes
from tailrace.core.dtypes import DType
from tailrace.graph.nodes import Function, Node, Output, new_node, original, placeholder
from tailrace.graph.passes.copying import boundary, rewire
from tailrace.ops.control.v1_frames import EXIT, MERGE


def identity(name: str, x: Output, after: Iterable[Node] = ()) -> Output:
    return Output(new_node(name, "Identity", [x], after, T=x.value_dtype), 0)


def is_reference(x: Output) -> bool:
    """Whether it names a variable. A reference that leaves a loop or a conditional is read instead."""
    x = original(x)
    return x.is_reference and x.node.op_name not in (*MERGE, *EXIT)


class Boundary:
    """What the functions of one If or While take from the graph around them."""

    def __init__(self, members: Sequence[Node], is_inside: Callable[[Node], bool]) -> None:
        self.captures, self.controls = boundary(members, is_inside)
        self.types: list[DType] = [
            dtypes.resource if is_reference(x) else x.value_dtype for x in self.captures
        ]

    def function(
        self,
        name: str,
        leading: Sequence[Output],
        results: Sequence[Output],
        moved: Mapping[Output, Output],
        stand_ins: Mapping[Node, Node | None],
        *,
        returns_captures: bool = False,
    ) -> Function:
        """Its parameters are the leading ones, then one for each capture."""
        params = [placeholder(x.node.name, dtype) for x, dtype in zip(self.captures, self.types, strict=True)]
        inside = {
            x: Output(new_node(x.node.name, "RefIdentity", [param], T=x.value_dtype), 0)
            if is_reference(x)
            else param
            for x, param in zip(self.captures, params, strict=True)
        }
        function = Function(name, [*leading, *params], [*results, *(params if returns_captures else ())])
        return rewire(function, {**inside, **moved}, {**dict.fromkeys(self.controls), **stand_ins})
