"""Learning rates that depend on the global step. In eager code each gives a function for the present rate."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tailrace.api.training import schedules
from tailrace.api.training.schedules import cast_to
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor


def _at(step: Any, schedule: Callable[[Any], Any], name: str) -> Any:
    if step is None:
        raise invalid(f"{name} needs a global_step")
    if current().graph is None:
        return lambda: schedule(step)
    return raw.Identity(schedule(step), name=name)


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    schedule = schedules.ExponentialDecay(learning_rate, decay_steps, decay_rate, staircase)
    return _at(global_step, schedule, name or schedule.name)


def natural_exp_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    factor = raw.Exp(-convert_to_tensor(decay_rate, dtype_hint=dtypes.float32))
    return exponential_decay(learning_rate, global_step, decay_steps, factor, staircase, name)


def inverse_time_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Any:
    schedule = schedules.InverseTimeDecay(learning_rate, decay_steps, decay_rate, staircase)
    return _at(global_step, schedule, name or schedule.name)


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Any:
    schedule = schedules.PolynomialDecay(learning_rate, decay_steps, end_learning_rate, power, cycle)
    return _at(global_step, schedule, name or schedule.name)


def piecewise_constant(
    x: Any, boundaries: Sequence[Any], values: Sequence[Any], name: str | None = None
) -> Any:
    """The values keep their own dtype, since scripts also choose integers with it."""
    schedule = schedules.PiecewiseConstantDecay(boundaries, list(map(convert_to_tensor, values)))
    return _at(x, schedule, name or schedule.name)


def cosine_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, alpha: float = 0.0, name: str | None = None
) -> Any:
    schedule = schedules.CosineDecay(learning_rate, decay_steps, alpha)
    return _at(global_step, schedule, name or schedule.name)


def cosine_decay_restarts(
    learning_rate: Any,
    global_step: Any,
    first_decay_steps: Any,
    t_mul: float = 2.0,
    m_mul: float = 1.0,
    alpha: float = 0.0,
    name: str | None = None,
) -> Any:
    """Each period is `t_mul` times as long as the last, and starts `m_mul` times as high."""

    def schedule(step: Any) -> Tensor:
        rate = convert_to_tensor(learning_rate, dtype_hint=dtypes.float32)
        step, first, growth, fading = (
            cast_to(x, rate.dtype) for x in (step, first_decay_steps, t_mul, m_mul)
        )
        share = step / first
        if t_mul == 1:
            share -= (restarts := raw.Floor(share))
        else:
            restarts = raw.Floor(raw.Log(1 - share * (1 - growth)) / raw.Log(growth))
            share = (share - (1 - growth**restarts) / (1 - growth)) / growth**restarts
        return rate * ((1 - alpha) * (0.5 * fading**restarts * (1 + raw.Cos(math.pi * share))) + alpha)

    return _at(global_step, schedule, name or "SGDRDecay")


def linear_cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    num_periods: float = 0.5,
    alpha: float = 0.0,
    beta: float = 0.001,
    name: str | None = None,
) -> Any:
    def schedule(step: Any) -> Tensor:
        rate = convert_to_tensor(learning_rate, dtype_hint=dtypes.float32)
        span = cast_to(decay_steps, rate.dtype)
        share = raw.Minimum(cast_to(step, rate.dtype), span) / span
        return rate * ((alpha + (1 - share)) * 0.5 * (1 + raw.Cos(2 * math.pi * num_periods * share)) + beta)

    return _at(global_step, schedule, name or "LinearCosineDecay")
