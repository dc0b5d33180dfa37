"""`tr.linalg.experimental`."""

from typing import Any, NamedTuple

from tailrace.api.control.flow import while_loop
from tailrace.api.linalg.matrices import norm
from tailrace.api.math.elementwise import conj, real
from tailrace.api.math.reductions import reduce_any, reduce_sum
from tailrace.api.wrapping import as_index, as_tensor
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor

__all__ = ["conjugate_gradient"]


class CGState(NamedTuple):
    i: Tensor  # the number of steps
    x: Tensor  # the solution
    r: Tensor  # the residual
    p: Tensor  # the direction of the next step
    gamma: Tensor  # the residual's inner product with its preconditioned form


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return reduce_sum(conj(a) * b, -1)


def conjugate_gradient(
    operator: Any,
    rhs: Any,
    preconditioner: Any = None,
    x: Any = None,
    tol: Any = 1e-05,
    max_iter: Any = 20,
    name: str = "conjugate_gradient",
) -> CGState:
    """Solve for vectors, from the guess `x`, until each residual is within `tol` times its right side."""
    if not (operator.is_self_adjoint and operator.is_positive_definite):
        raise invalid("the operator needs the hints is_self_adjoint and is_positive_definite").at(name)
    precondition = as_tensor if preconditioner is None else preconditioner.matvec
    rhs = as_tensor(rhs)
    zero = raw.ZerosLike(precondition(operator.matvec(rhs)))  # It has the whole batch.
    x, limit = zero if x is None else zero + x, real(norm(rhs, axis=-1)) * tol

    def step(state: CGState) -> tuple[CGState]:
        image = operator.matvec(state.p)
        # A system that is solved exactly stays so while the others in its batch go on.
        length = raw.DivNoNan(state.gamma, _inner(state.p, image))[..., None]
        residual = state.r - length * image
        gamma = _inner(residual, preconditioned := precondition(residual))
        direction = preconditioned + raw.DivNoNan(gamma, state.gamma)[..., None] * state.p
        return (CGState(state.i + 1, state.x + length * state.p, residual, direction, gamma),)

    def goes_on(state: CGState) -> Tensor:
        return (state.i < max_iter) & reduce_any(real(norm(state.r, axis=-1)) > limit)

    direction = precondition(residual := rhs - operator.matvec(x))
    first = CGState(as_index(0), x, residual, direction, _inner(residual, direction))
    return while_loop(goes_on, step, (first,), name=name)[0]
