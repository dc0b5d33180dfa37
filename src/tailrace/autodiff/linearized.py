"""A function's body replayed under a tape, from which its gradient can be emitted anywhere."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from tailrace.autodiff.backprop import Gradients, dense, refuse
from tailrace.autodiff.tape import Extend, Tape
from tailrace.core import dtypes
from tailrace.core.bound_op import BoundOp
from tailrace.core.errors import OpError, UnimplementedError
from tailrace.core.opdef import Effect
from tailrace.core.scope import with_layer
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.static import Static
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.build.replay import Replay, inline
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import Trace
from tailrace.graph.nodes import Function, Node, Output
from tailrace.ops.common.gradients import has_known_size


def gradient_static(x: Static) -> Static:
    """What is known about the gradient of such a tensor."""
    if x.dtype is dtypes.resource:
        return x.content or Static(dtypes.float32)
    return replace(x, value=None, partial=None, blank=False)


class _Recomputation(Replay):
    def compute(self, node: Node) -> None:
        if node.effect is not Effect.NONE or node.op_name == "Placeholder":
            raise UnimplementedError(
                f"the gradient needs what {node.place} gave, which was not kept",
                fix="take each order of derivative with a tape of its own",
            )
        super().compute(node)


class Linearized:
    """`residuals` are the tensors of the body, parameters included, that its gradient reads.

    The trace is still open, so that whoever keeps the residuals can add the ops that do so.
    """

    def __init__(
        self, function: Function, statics: Sequence[Static], watched: Sequence[bool], extend: Extend
    ) -> None:
        self.trace, self._tape = Trace(f"{function.name}_forward"), Tape(extend)
        pairs = zip(statics, function.params, strict=True)
        self.params = [self.trace.parameter(static, param.node.name) for static, param in pairs]
        self._sources = {k: param for k, param in enumerate(self.params) if watched[k]}
        for param in self._sources.values():
            self._tape.watch(param)
        with self.trace.as_default(), with_layer(self._tape):
            self.results = [self.trace.symbol(self.trace.adopt(x)) for x in inline(function, self.params)]
        self.residuals: list[SymbolicTensor] = []
        # The kind of gradient that each parameter has if every result has one.
        self.kinds: list[type[Operand] | None] = [Tensor if flag else None for flag in watched]
        self._failure: OpError | None = None
        try:
            self._probe()
        except OpError as error:  # The gradient may never be wanted.
            self._failure = error

    def _probe(self) -> None:
        probe = Trace("probe")
        with probe.as_default():
            dys = [
                probe.parameter(gradient_static(x.static)) if self._tape.tracks(x) else None
                for x in self.results
            ]
            gradients = self._gradients(self.results, dys, on_missing=lambda bound: None)
            probe.finish(gradients)
        self.kinds = [
            g if g is None else IndexedSlices if isinstance(g, IndexedSlices) else Tensor for g in gradients
        ]
        read = [outer for outer, _ in probe.captures.values()]
        self.residuals = [
            x
            for x in {id(x): x for x in (*read, *self._shapes_of_zeros())}.values()
            if isinstance(x, SymbolicTensor) and x.graph is self.trace and x.output.node.op_name != "Const"
        ]

    def _shapes_of_zeros(self) -> Iterator[Tensor]:
        """When only some results have gradients, an op with several outputs may need zeros like these."""
        for bound, inputs, outputs, backward in self._tape.records:
            if backward or len(bound.differentiable) > 1:
                for x in (*outputs, *(inputs if backward else ())):
                    if self._tape.tracks(x) and not has_known_size(x.static):
                        yield x

    def _gradients(
        self, targets: Sequence[Tensor], dys: Gradients, on_missing: Callable[[BoundOp], None] = refuse
    ) -> list[Operand | None]:
        sources = self._sources
        found = self._tape.gradients(targets, dys, list(sources.values()), on_missing)
        by_position = dict(zip(sources, found, strict=True))
        return [
            g if isinstance(g := by_position.get(k), IndexedSlices) else dense(g)
            for k in range(len(self.params))
        ]

    def backward(
        self, known: Mapping[Output, Tensor], targets: Sequence[Tensor], dys: Gradients
    ) -> list[Operand | None]:
        """Emit the gradient of each parameter, given what the residuals are and the targets' gradients."""
        try:
            return _Recomputation(known, self.trace).translating(self._gradients)(targets, dys)
        except UnimplementedError as error:  # Nothing is kept for a gradient that could not be built.
            raise self._failure or error from None

    def kept_besides(self, available: Sequence[Tensor]) -> list[SymbolicTensor]:
        taken = set(map(id, available))
        return [x for x in self.residuals if id(x) not in taken]


def standing_for(symbols: Sequence[SymbolicTensor], values: Sequence[Tensor]) -> dict[Output, Tensor]:
    return {symbol.output: value for symbol, value in zip(symbols, values, strict=True)}
