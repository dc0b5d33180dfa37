"""The driver of graph passes: it copies a function node by node, and a pass decides each copy."""

from collections.abc import Mapping, Sequence

import numpy as np

from tailrace.core.opdef import Attrs, Effect
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.graph import Graph
from tailrace.graph.effects import EffectOrder
from tailrace.graph.inference import Deferred
from tailrace.graph.nodes import Function, Node, Output, placeholder


class Rebuilder:
    """Copies have their shapes inferred, and those whose values become known are constants."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.graph.building_function = True  # Its nodes may have names that a user's graph would refuse.
        self.graph.deferred = Deferred.NOTHING  # Native code trusts the shape functions.
        self.copies: dict[Output, Output] = {}
        self._effects = EffectOrder()

    def rebuild(
        self, function: Function, arguments: Sequence[Static], aliases: Mapping[int, int] = {}
    ) -> Function:
        """`aliases` gives, for a handle, an earlier parameter that names the same variable."""
        params = [
            placeholder(p.node.name, x.dtype, x.shape)
            for p, x in zip(function.params, arguments, strict=True)
        ]
        for param, static in zip(params, arguments, strict=True):
            param.node.statics = [static]
        results = self.inline(function, [params[aliases.get(k, k)] for k in range(len(params))])
        return Function(function.name, params, results, self._effects.last_write)

    def inline(self, function: Function, arguments: Sequence[Output]) -> list[Output]:
        self.copies.update(zip(function.params, map(self._folded, arguments), strict=True))
        for node in function.nodes:
            self.copies.update(zip(node.outputs, self.visit(node), strict=True))
        return [self.copies[x] for x in function.results]

    def visit(self, node: Node) -> Sequence[Output]:
        return self.copy(node, node.attrs)

    def inputs(self, node: Node) -> list[Output]:
        return [self.copies[x] for x in node.inputs]

    def copy(self, node: Node, attrs: Attrs) -> list[Output]:
        copy = self.graph.add(node.op, self.inputs(node), attrs, node.name)
        outputs = [self._folded(x) for x in copy.outputs]
        self._effects.append(copy)
        if copy.effect is Effect.WRITES or any(x.node is copy for x in outputs):
            self.vet(copy)
        return outputs

    def vet(self, node: Node) -> None:
        """Called for each copy that was not folded away."""

    def _folded(self, x: Output) -> Output:
        static = x.static
        if not static.is_settled or x.node.op_name == "Const":
            return x
        value = (
            np.array(static.partial, object).reshape((-1,) * (static.rank or 0))
            if static.value is None
            else static.value
        )
        return self.graph.constant(Tensor(value, x.dtype))
