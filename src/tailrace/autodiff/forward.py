"""Forward mode: a layer of the scope that carries a tangent along with each tensor.

No op has a rule for it. An op's gradient is linear in the upstream gradient, so the gradient of that
gradient, seeded with the inputs' tangents, is the outputs' tangents.

The layer lies beneath all tapes. It therefore sees the residuals that they add to calls and loops, and can
follow their backward pass. It runs each op through those tapes again, so that they can follow the tangents.
"""

import weakref
from collections.abc import Sequence
from functools import partial

from tailrace.autodiff.backprop import dense
from tailrace.autodiff.functions import new_tape
from tailrace.autodiff.tape import Tape
from tailrace.core import dispatch
from tailrace.core.bound_op import BoundOp
from tailrace.core.dispatch import raw
from tailrace.core.errors import OpError
from tailrace.core.scope import Handler, Layer, current, entered, with_layer
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import zero_gradient

# A tangent that could not be computed may never be wanted, as inside a custom gradient. So its error waits.
Tangent = Tensor | OpError


class Tangents:
    """It holds no tensor, and drops a tangent with its tensor: memory does not grow with the depth."""

    def __init__(self) -> None:
        self._by_identity: dict[int, tuple[weakref.ref[Tensor], Tangent]] = {}

    def attach(self, x: Tensor, tangent: Tangent) -> None:
        self._by_identity[id(x)] = weakref.ref(x, partial(self._by_identity.pop, id(x))), tangent

    def of(self, x: Tensor) -> Tangent | None:
        return entry[1] if (entry := self._by_identity.get(id(x))) else None

    def beneath_the_tapes(self, layers: Sequence[Layer]) -> tuple[Layer, ...]:
        """The layers with this one among them."""
        place = max((k + 1 for k, layer in enumerate(layers) if not isinstance(layer, Tape)), default=0)
        return *layers[:place], self, *layers[place:]

    def around(self, proceed: Handler) -> Handler:
        def handle(bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
            moving = {id(x): x for x in inputs if id(x) in self._by_identity}
            if not (moving and bound.differentiable):
                return proceed(bound, inputs, name)
            return self._run(bound, inputs, name, list(moving.values()))

        return handle

    def _run(
        self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None, moving: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        scope, tape = current(), new_tape()
        place = scope.layers.index(self)
        older, tapes = scope.layers[:place], [x for x in scope.layers[place:] if isinstance(x, Tape)]
        for x in moving:
            tape.watch(x)
        with entered(scope.replace(layers=(*older, *tapes))):
            with with_layer(tape):
                outputs = list(dispatch.apply(bound, inputs, name))
            reached = [k for k in bound.differentiable if tape.tracks(outputs[k])]
            tangents = self._pushed(tape, moving, [outputs[k] for k in reached]) if reached else ()
        if tapes:  # They are about to record the op a second time, which must be for other tensors.
            with entered(scope.replace(layers=older)):
                for k in bound.differentiable:
                    outputs[k] = raw.Identity(outputs[k])
        for k, tangent in zip(reached, tangents, strict=True):
            # As in TensorFlow, a custom gradient counts only where the function's own ops give no tangent.
            if bound.op.name == "IdentityN" and isinstance(own := self.of(inputs[k]), Tensor):
                self.attach(outputs[k], own)
            elif tangent is not None:
                self.attach(outputs[k], tangent)
        return outputs

    def _pushed(self, tape: Tape, xs: Sequence[Tensor], ys: Sequence[Tensor]) -> Sequence[Tangent | None]:
        """The tangents of `ys`, which the tape has seen being computed from `xs`."""
        dys = [raw.OnesLike(y) if y.dtype.is_floating or y.dtype.is_complex else zero_gradient(y) for y in ys]
        transposing = new_tape()
        for dy in dys:
            transposing.watch(dy)
        try:
            with with_layer(transposing):
                dxs = list(map(dense, tape.gradients(ys, dys, xs)))
            targets, seeds = [], []
            for x, dx in zip(xs, dxs, strict=True):
                if dx is not None:
                    if isinstance(tangent := self.of(x), OpError):
                        return [tangent] * len(ys)
                    targets.append(dx)
                    seeds.append(tangent)
            return list(map(dense, transposing.gradients(targets, seeds, dys)))
        except OpError as error:
            return [error.with_traceback(None)] * len(ys)
