"""`tr.autodiff`: derivatives in forward and in reverse mode."""

from tailrace.api.differentiation.forward import ForwardAccumulator
from tailrace.api.differentiation.gradients import GradientTape

__all__ = ["ForwardAccumulator", "GradientTape"]
