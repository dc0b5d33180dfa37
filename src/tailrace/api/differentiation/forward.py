"""`tr.autodiff.ForwardAccumulator`."""

from collections.abc import Iterator
from typing import Any, Self

from tailrace.api.differentiation.gradients import UnconnectedGradients, watchable
from tailrace.autodiff.forward import Tangents
from tailrace.core import nest, shapes
from tailrace.core.bound_op import is_differentiable
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import FailedPreconditionError, OpError, invalid
from tailrace.core.process.with_blocks import WithBlock
from tailrace.core.scope import current, switch
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import zero_gradient


class ForwardAccumulator(WithBlock["ForwardAccumulator"]):
    """Computes, for each result of the ops inside `with`, its derivative in one direction.

    `primals` is a structure of tensors and variables, and `tangents`, of the same structure, is the
    direction. An accumulator also follows the work of tapes, and of the accumulators inside it.
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._tangents = Tangents()
        self._is_active = self._was_entered = False
        (leaves, structure), (directions, other) = nest.flatten(primals), nest.flatten(tangents)
        nest.check_same(structure, other, "the primals and the tangents")
        for primal, direction in zip(leaves, directions, strict=True):
            if self._tangents.of(x := watchable(primal)) is not None:
                raise invalid("a primal is named twice", fix="name it once, with the sum of its tangents")
            if is_differentiable(primal.dtype):
                tangent = convert_to_tensor(direction, primal.dtype)
                if not shapes.compatible(tangent.dims, primal.shape.lengths):
                    raise invalid(f"a primal has the shape {primal.shape}, but its tangent {tangent.shape}")
                self._tangents.attach(x, tangent)

    def _inside(self) -> Iterator[Self]:
        if self._is_active:
            raise FailedPreconditionError("the accumulator is recording already").also(ValueError)
        try:
            self._is_active = self._was_entered = True
            switch(current().replace(layers=self._tangents.beneath_the_tapes(current().layers)))
            yield self
        finally:
            self._is_active = False
            switch(current().replace(layers=tuple(x for x in current().layers if x is not self._tangents)))

    def jvp(self, primals: Any, unconnected_gradients: str = "none") -> Any:
        """The Jacobian-vector product for each tensor of a structure. It is None where no primal leads."""
        gives_zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        if not self._was_entered:
            raise invalid(
                "the accumulator has seen no ops", fix="compute the results inside its `with` block"
            )

        def tangent_of(leaf: Any) -> Tensor | None:
            if isinstance(tangent := self._tangents.of(x := watchable(leaf)), OpError):
                raise tangent
            return zero_gradient(x) if tangent is None and gives_zeros else tangent

        return nest.map_leaves(tangent_of, primals)
