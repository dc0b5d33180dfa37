from tailrace.api.differentiation.forward import ForwardAccumulator as ForwardAccumulator
from tailrace.api.differentiation.gradients import GradientTape as GradientTape
