"""`tr.optimizers.schedules`: learning rates that depend on the step, with Keras's arguments and formulas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.tensor import Operand, Tensor

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
]


def cast_to(value: Any, dtype: DType) -> Tensor:
    """A number, a tensor or a variable, cast if need be."""
    return converted(convert_to_tensor(value, dtype_hint=dtype), dtype)


def _rate(value: Any) -> Tensor:
    return convert_to_tensor(value, dtype_hint=dtypes.float32)


class LearningRateSchedule:
    """Subclass it. `__call__` gets the optimizer's `iterations`, and gives the rate, in ops."""

    def __call__(self, step: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, step)")


@dataclass(eq=False)
class _Decay(LearningRateSchedule):
    initial_learning_rate: Any
    decay_steps: Any

    def __post_init__(self) -> None:
        if not isinstance(self.decay_steps, Operand) and self.decay_steps <= 0:
            raise invalid(f"decay_steps must be positive, but is {self.decay_steps}")

    def _operands(self, step: Any) -> tuple[Tensor, Tensor, Tensor]:
        """The initial rate, the step and `decay_steps`, all of the rate's dtype."""
        initial = _rate(self.initial_learning_rate)
        return initial, cast_to(step, initial.dtype), cast_to(self.decay_steps, initial.dtype)


@dataclass(eq=False)
class ExponentialDecay(_Decay):
    """The rate is multiplied by `decay_rate` every `decay_steps`: smoothly, or at once with `staircase`."""

    decay_rate: Any
    staircase: bool = False
    name: str = "ExponentialDecay"

    def __call__(self, step: Any) -> Tensor:
        initial, step, period = self._operands(step)
        periods = raw.Floor(step / period) if self.staircase else step / period
        return initial * cast_to(self.decay_rate, initial.dtype) ** periods


@dataclass(eq=False)
class InverseTimeDecay(_Decay):
    """The rate is divided by `1 + decay_rate * step / decay_steps`."""

    decay_rate: Any
    staircase: bool = False
    name: str = "InverseTimeDecay"

    def __call__(self, step: Any) -> Tensor:
        initial, step, period = self._operands(step)
        periods = raw.Floor(step / period) if self.staircase else step / period
        return initial / (1 + cast_to(self.decay_rate, initial.dtype) * periods)


@dataclass(eq=False)
class PolynomialDecay(_Decay):
    """The rate falls to `end_learning_rate` over `decay_steps`. With `cycle`, that span then grows."""

    end_learning_rate: Any = 0.0001
    power: Any = 1.0
    cycle: bool = False
    name: str = "PolynomialDecay"

    def __call__(self, step: Any) -> Tensor:
        initial, step, span = self._operands(step)
        if self.cycle:
            span *= raw.Maximum(raw.Ceil(step / span), 1)
        end, left = cast_to(self.end_learning_rate, initial.dtype), 1 - raw.Minimum(step, span) / span
        return (initial - end) * left ** cast_to(self.power, initial.dtype) + end


@dataclass(eq=False)
class CosineDecay(_Decay):
    """The rate rises evenly to `warmup_target`, if there is one, and then falls to `alpha` times its peak."""

    alpha: float = 0.0
    name: str = "CosineDecay"
    warmup_target: Any = None
    warmup_steps: Any = 0

    def __call__(self, step: Any) -> Tensor:
        initial, step, span = self._operands(step)
        if self.warmup_target is None:
            return initial * self._share(step, span)
        peak, warmup = (cast_to(x, initial.dtype) for x in (self.warmup_target, self.warmup_steps))
        rising = (peak - initial) * (step / warmup) + initial
        return raw.SelectV2(step < warmup, rising, peak * self._share(step - warmup, span))

    def _share(self, step: Tensor, span: Tensor) -> Tensor:
        cosine = raw.Cos(math.pi * (raw.Minimum(step, span) / span))
        return (1 - self.alpha) * (0.5 * (1 + cosine)) + self.alpha


@dataclass(eq=False)
class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[k]` holds up to and including step `boundaries[k]`, and the last value after them all."""

    boundaries: Sequence[Any]
    values: Sequence[Any]
    name: str = "PiecewiseConstant"

    def __post_init__(self) -> None:
        if len(self.values) != len(self.boundaries) + 1:
            raise invalid(
                f"{len(self.boundaries)} boundaries need one more value, but there are {len(self.values)}"
            )

    def __call__(self, step: Any) -> Tensor:
        step, rate = convert_to_tensor(step), _rate(self.values[0])
        for boundary, value in zip(self.boundaries, self.values[1:], strict=True):
            rate = raw.SelectV2(step > cast_to(boundary, step.dtype), cast_to(value, rate.dtype), rate)
        return rate
