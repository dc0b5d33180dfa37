"""`tr.optimizers`: SGD, Adam and AdamW, with Keras 3's arguments and formulas."""

from typing import Any

from tailrace.api.state.variable import Variable
from tailrace.api.training import schedules
from tailrace.api.training.base_optimizer import Gradient, Optimizer, Rule, SlotKind, dense, on_values
from tailrace.api.training.schedules import cast_to
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Tensor

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "schedules"]

_MOMENTUM = SlotKind("momentum", "momentums", "momentum")
_MEAN = SlotKind("momentum", "_momentums", "m")
_SQUARE = SlotKind("velocity", "_velocities", "v")
_LARGEST_SQUARE = SlotKind("velocity_hat", "_velocity_hats", "vhat")


class SGD(Optimizer):
    """Gradient descent. Without momentum or weight decay, IndexedSlices touch only their rows."""

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        weight_decay: Any = None,
        **options: Any,
    ) -> None:
        """The options are those of `Optimizer`: clipnorm, clipvalue, global_clipnorm and so on."""
        if not 0 <= momentum <= 1:
            raise invalid(f"momentum must be in 0..1, but is {momentum}")
        super().__init__(learning_rate, [_MOMENTUM] if momentum else [], weight_decay=weight_decay, **options)
        self.momentum, self.nesterov = momentum, nesterov

    def _rule(self, rate: Tensor) -> Rule:
        def plain(gradient: Gradient, variable: Variable) -> None:
            step = on_values(lambda x: x * rate, gradient)
            if isinstance(step, IndexedSlices):
                variable.scatter_sub(step)  # type: ignore[attr-defined]
            else:
                variable.assign_sub(step)

        def with_momentum(gradient: Gradient, variable: Variable, slot: Variable) -> None:
            step, momentum = dense(gradient, variable) * rate, cast_to(self.momentum, rate.dtype)
            velocity = slot * momentum - step
            slot.assign(velocity)
            variable.assign_add(velocity * momentum - step if self.nesterov else velocity)

        return with_momentum if self.slots else plain


class Adam(Optimizer):
    """Each element's step is the running mean of its gradient over the root of that of its square."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        weight_decay: Any = None,
        **options: Any,
    ) -> None:
        """The options are those of `Optimizer`: clipnorm, clipvalue, global_clipnorm and so on."""
        kinds = [_MEAN, _SQUARE, _LARGEST_SQUARE] if amsgrad else [_MEAN, _SQUARE]
        super().__init__(learning_rate, kinds, weight_decay=weight_decay, **options)
        self.beta_1, self.beta_2, self.epsilon, self.amsgrad = beta_1, beta_2, epsilon, amsgrad

    def _rule(self, rate: Tensor) -> Rule:
        dtype = rate.dtype
        wide = dtypes.float32 if dtype.size < 4 else dtype  # In bfloat16, 0.999 is 1.
        step = cast_to(self.iterations + 1, wide)
        power_1, power_2 = (cast_to(beta, wide) ** step for beta in (self.beta_1, self.beta_2))
        alpha = cast_to(cast_to(rate, wide) * raw.Sqrt(1 - power_2) / (1 - power_1), dtype)
        share_1, share_2, epsilon = (
            cast_to(x, dtype) for x in (1 - self.beta_1, 1 - self.beta_2, self.epsilon)
        )

        def update(
            gradient: Gradient,
            variable: Variable,
            mean: Variable,
            square: Variable,
            largest: Variable | None = None,
        ) -> None:
            mean.assign_add((dense(gradient, variable) - mean) * share_1)
            square.assign_add((dense(on_values(raw.Square, gradient), variable) - square) * share_2)
            if largest is not None:
                square = largest.assign(raw.Maximum(largest, square))
            variable.assign_sub(mean * alpha / (raw.Sqrt(square) + epsilon))

        return update


class AdamW(Adam):
    """Adam with weight decay, which shrinks the variables directly and not through their gradients."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        weight_decay: Any = 0.004,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: float = 1e-7,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        if weight_decay is None:
            raise invalid("AdamW needs a weight_decay", fix="use Adam")
        super().__init__(learning_rate, beta_1, beta_2, epsilon, amsgrad, weight_decay, **options)
