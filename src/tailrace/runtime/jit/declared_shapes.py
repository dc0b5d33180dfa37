"""What a function's signature implies about the tensors inside it, before any call."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from tailrace.core.errors import OpError
from tailrace.core.static import Static
from tailrace.graph.inference import Deferred, infer_or_defer
from tailrace.graph.nodes import Node, Output, in_order, interpret


class DeclaredShapes:
    """It infers nothing until it is asked, and then only what the answer needs."""

    def __init__(self, params: Sequence[Output], declared: Callable[[], Sequence[Static]]) -> None:
        self._params, self._declared = params, declared
        self._known: dict[Output, Static] = {}

    def of(self, tensors: Sequence[Output]) -> list[Static]:
        known = self._known
        if not known:
            known.update(zip(self._params, self._declared(), strict=True))

        def unknown(tensors: Sequence[Output]) -> list[Node]:
            return [x.node for x in tensors if x not in known]

        interpret(in_order(unknown(tensors), lambda node: unknown(node.inputs)), known, _inferred)
        return [known[x] for x in tensors]


def _inferred(node: Node, inputs: list[Static]) -> Sequence[Static]:
    with suppress(OpError):  # The interpreter reports it, if the node runs.
        return infer_or_defer(node.op, node.attrs, inputs, Deferred.BAD_SHAPES)
    return [Static(dtype) for dtype in node.dtypes]
