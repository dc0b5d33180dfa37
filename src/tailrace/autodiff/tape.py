"""The tape: a layer of the scope that records the ops which depend on what it watches.

It holds every tensor that it tracks, so the identity of one is never that of another.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tailrace.autodiff.backprop import Backward, Gradients, Record, backpropagate, refuse
from tailrace.core.bound_op import BoundOp, is_differentiable
from tailrace.core.scope import Handler
from tailrace.core.tensor import Operand, Tensor, VariableHandle


class Extension(NamedTuple):
    """An op that does what another does, with more inputs and outputs after the original's."""

    bound: BoundOp
    more_inputs: Sequence[Tensor]
    backward: Backward | None


# Extends a call, branch or loop, given its inputs and which of them are watched.
Extend: TypeAlias = Callable[[BoundOp, Sequence[Tensor], Sequence[bool]], Extension]


class Tape:
    def __init__(self, extend: Extend, watches_variables: bool = False) -> None:
        """With `watches_variables`, it watches each trainable variable that an op uses."""
        self.records: list[Record] = []
        self.handles: list[VariableHandle] = []
        self._tracked: set[int] = set()
        self._watched: list[Tensor] = []
        self._extend, self._watches_variables = extend, watches_variables

    def watch(self, x: Tensor) -> None:
        if id(x) not in self._tracked and is_differentiable(x.dtype):
            self._tracked.add(id(x))
            self._watched.append(x)
            if type(x) is VariableHandle:
                self.handles.append(x)

    def notice(self, handle: Tensor) -> None:
        """For a trainable variable of a graph, whose handle looks like any other tensor."""
        if self._watches_variables:
            self.watch(handle)

    def forget(self) -> None:
        for held in (self._tracked, self.records, self.handles, self._watched):
            held.clear()

    def tracks(self, x: Tensor) -> bool:
        return id(x) in self._tracked

    def gradients(
        self,
        targets: Sequence[Tensor],
        seeds: Gradients,
        sources: Sequence[Tensor],
        on_missing: Callable[[BoundOp], None] = refuse,
    ) -> list[Operand | None]:
        """A source that is not tracked has none, unless it is a target too."""
        starts = self._tracked.intersection(map(id, sources))
        return backpropagate(self.records, targets, seeds, sources, starts, on_missing)

    def around(self, proceed: Handler) -> Handler:
        tracked, record, watches_variables = self._tracked, self.records.append, self._watches_variables

        def handle(bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
            is_recorded = False
            for x in inputs:
                if id(x) in tracked:
                    is_recorded = True
                elif type(x) is VariableHandle and x.trainable and watches_variables:
                    self.watch(x)
                    is_recorded = True
            if not (is_recorded and bound.differentiable) or bound.op.name == "StopGradient":
                return proceed(bound, inputs, name)
            if bound.op.takes_functions:
                return self._record_extended(bound, inputs, lambda op, values: proceed(op, values, name))
            outputs = proceed(bound, inputs, name)
            for k in bound.differentiable:
                tracked.add(id(outputs[k]))
            record((bound, inputs, outputs, None))
            return outputs

        return handle

    def _record_extended(
        self, bound: BoundOp, inputs: Sequence[Tensor], run: Callable[..., Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        """A call, branch or loop is replaced by one that also gives what its gradient will need."""
        extended, more, backward = self._extend(bound, inputs, [self.tracks(x) for x in inputs])
        outputs = run(extended, inputs := [*inputs, *more])
        self._tracked.update(id(outputs[k]) for k in extended.differentiable)
        self.records.append((extended, inputs, outputs, backward))
        return outputs[: len(bound.dtypes)]
