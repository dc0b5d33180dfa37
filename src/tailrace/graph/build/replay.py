"""Execute a function's nodes again in the current scope, as if its Python code were run.

That inlines it into a graph that is being built, and shows its ops to a tape. Loaded functions,
which have no Python code, are differentiated in this way.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tailrace.core import dispatch, nest, registry
from tailrace.core.bound_op import BoundOp, is_differentiable
from tailrace.core.errors import InvalidArgumentError, ResourceExhaustedError
from tailrace.core.opdef import Effect, OpRole
from tailrace.core.scope import Handler, current, entered, with_layer
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.nodes import Function, Node, Output, in_order, interpret, original
from tailrace.graph.passes.prepare import MAX_NESTING, check_inlinable, check_signatures, without_v1
from tailrace.graph.passes.reachability import lacking_after_discovery
from tailrace.ops.common.gradients import or_zeros


def inline(function: Function, arguments: Sequence[Tensor], depth: int = 0) -> list[Tensor]:
    if depth > MAX_NESTING:
        raise ResourceExhaustedError(f"functions are nested more than {MAX_NESTING} deep")
    if not depth:
        check_inlinable(function)
        if function.effect is Effect.WRITES:  # As a stub's is.
            lacking_after_discovery(function.roots, dict.fromkeys(function.params))
    function = without_v1(function)
    replay = Replay(dict(zip(function.params, arguments, strict=True)), function.graph, depth)
    interpret(function.nodes, replay.values, replay.execute)
    return [replay.values[x] for x in function.results]


def _with_gradient(
    results: Sequence[Tensor], arguments: Sequence[Tensor], gradient: Function
) -> list[Tensor]:
    """A library may pair a function with one from its arguments and its results' gradients to theirs."""
    count = len(results)

    def backward(dys: Sequence[Any], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Any]:
        if len(gradient.params) != len(inputs):
            raise InvalidArgumentError(f"function {gradient.name!r} does not suit what it is the gradient of")
        upstream = or_zeros([None if dy is None else dy.as_tensor() for dy in dys[:count]], outputs[:count])
        return [*[None] * count, *inline(gradient, [*inputs[count:], *upstream])]

    bound, inputs = dispatch.bind(registry.lookup("IdentityN"), [[*results, *arguments]], {})
    return list(dispatch.apply(BoundOp(bound.op, {**bound.attrs, "_gradient": backward}), inputs)[:count])


def _replaying() -> AbstractContextManager[None]:
    graph = current().graph
    return graph.replaying() if graph and graph.may_be_skipped else nullcontext()


class Replay:
    """What each tensor of one graph stands for in the current scope."""

    def __init__(self, given: Mapping[Output, Tensor], graph: Any = None, depth: int = 0) -> None:
        self.values: MutableMapping[Output, Tensor] = dict(given)
        self._graph, self._depth = graph, depth

    def execute(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        with _replaying():
            outputs = self._outputs(node, inputs)
            for slot, shape in node.promised_shapes.items():
                outputs[slot].set_shape(shape)
        return outputs

    def _outputs(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        attrs = node.shared_attrs
        node.op.check_inputs(attrs, [x.dtype for x in inputs])
        check_signatures(node)
        if node.op_name in ("Identity", "NoOp", "PlaceholderWithDefault") and "_gradient" not in attrs:
            return inputs
        if node.role is OpRole.PLACEHOLDER:
            raise InvalidArgumentError("its value is needed here, but is not known")
        if node.role is OpRole.CALL:
            results = inline(attrs["f"], inputs, self._depth + 1)
            gradient = attrs["f"].gradient
            return _with_gradient(results, inputs, gradient) if gradient and results else results
        if "_gradient" in attrs:
            attrs = {**attrs, "_gradient": self.translating(attrs["_gradient"])}
        with entered(current().replace(device=node.device)) if node.device else nullcontext():
            outputs = dispatch.apply(BoundOp(node.op, attrs), inputs, node.name.rpartition("/")[2])
        if node.origin and outputs and isinstance(made := outputs[0], SymbolicTensor):
            made.output.node.origin = node.origin
        if node.role is OpRole.WHILE:  # What a loop leaves alone is the same tensor afterwards.
            pairs = zip(attrs["body"].results, attrs["body"].params, inputs, outputs, strict=True)
            return [before if original(result) == param else after for result, param, before, after in pairs]
        return outputs

    def value(self, x: Output) -> Tensor:
        """Computed now, from what is given, if it has not been."""

        def needs(node: Node) -> list[Node]:
            return [y.node for y in node.inputs if not self._is_at_hand(y)]

        if not self._is_at_hand(x):
            for node in in_order([x.node], needs):
                self.compute(node)
        return self.values[x]

    def compute(self, node: Node) -> None:
        """Execute a node that `value` needs."""
        interpret([node], self.values, self.execute)

    def _is_at_hand(self, x: Output) -> bool:
        if x not in self.values and x.static.value is not None and not is_differentiable(x.dtype):
            self.values[x] = current().literal(Tensor(x.static.value, x.dtype))
        return x in self.values

    def translate(self, x: Any) -> Any:
        return self.value(x.output) if isinstance(x, SymbolicTensor) and x.graph is self._graph else x

    def around(self, proceed: Handler) -> Handler:
        return lambda bound, inputs, name: proceed(bound, [self.translate(x) for x in inputs], name)

    def translating(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A Python function that refers to the graph's tensors, as one that uses what they stand for."""

        def translated(*arguments: Any) -> Any:
            # What is computed on the way belongs to the scope of this call alone.
            replay = type(self)({}, self._graph)
            replay.values = ChainMap({}, self.values)
            with with_layer(replay), _replaying():
                return nest.map_leaves(replay.translate, function(*arguments))

        return translated
