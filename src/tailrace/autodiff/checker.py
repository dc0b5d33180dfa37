"""Derivatives by central differences, to check gradients against. They are written in ops, so they trace."""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.core import dtypes, nest
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.graph.build.control_flow import loop
from tailrace.ops.common.gradients import reshaped_like

_EPSILONS = {dtypes.bfloat16: 2**-7, dtypes.float16: 2**-10, dtypes.float32: 2**-23, dtypes.float64: 2**-52}
_BENT = 0.02  # the relative gap between the slopes on either side from which a step is too wide
_RESOLVED = 100  # by how many roundings the outputs must change for a narrow step to be believed


def numerical_gradient(
    f: Callable[..., Any], inputs: Sequence[Any], index: int = 0, delta: float | None = None
) -> Tensor:
    """The gradient of the sum of the outputs of `f(*inputs)` with respect to `inputs[index]`.

    Each element in turn is moved by `delta` either way. Left out, the step suits the dtype and the
    element, and shrinks where it would cross a pole or a kink at 0.
    """
    tensors = _checked_inputs(inputs, index, delta)
    x = tensors[index]
    flat = raw.Reshape(x, [-1])
    positions = raw.Range(0, raw.Size(flat), 1)

    def outputs_at(elements: Tensor) -> Tensor:
        return _outputs(f(*tensors[:index], reshaped_like(elements, x), *tensors[index + 1 :]))

    def advance(k: Tensor, slopes: Tensor) -> list[Tensor]:
        here = raw.Equal(positions, k)
        line = _Line(lambda value: outputs_at(raw.SelectV2(here, value, flat)), raw.GatherV2(flat, k, 0))
        slope = line.best_slope(middle) if delta is None else line.secant(delta).slope
        return [k + 1, raw.SelectV2(here, raw.Cast(slope, DstT=x.dtype), slopes)]

    middle = outputs_at(flat)
    state = [convert_to_tensor(0), raw.ZerosLike(flat)]
    if current().graph:
        state = loop(lambda k, _: k < raw.Size(flat), advance, state)
    else:
        for _ in range(len(flat)):
            state = advance(*state)
    return reshaped_like(state[1], x)


def _checked_inputs(inputs: Sequence[Any], index: int, delta: float | None) -> list[Tensor]:
    if not isinstance(inputs, list | tuple):
        raise invalid(f"the inputs must be a list or a tuple, not a {type(inputs).__name__}")
    if not (isinstance(index, int) and 0 <= index < len(inputs)):
        raise invalid(f"there is no input {index!r} among {len(inputs)}")
    check_delta(delta)
    tensors = list(map(convert_to_tensor, inputs))
    if tensors[index].dtype not in _EPSILONS:
        raise invalid(f"input {index} is {tensors[index].dtype}, but only a float can be moved a little")
    return tensors


def check_delta(delta: float | None) -> None:
    if delta is not None and not 0 < abs(delta) < float("inf"):
        raise invalid(f"delta must be finite and not 0, but is {delta}")


def _wide(x: Tensor) -> Tensor:
    return raw.Cast(x, DstT=dtypes.float64)


def _outputs(result: Any) -> Tensor:
    """As one float64 vector. Of a complex output it is the real part that a tape differentiates."""
    leaves = [convert_to_tensor(y) for y in nest.flatten(result, expand_composites=False)[0] if y is not None]
    parts = [raw.Reshape(_wide(y), [-1]) for y in leaves if y.dtype.is_floating or y.dtype.is_complex]
    if not parts:
        raise invalid("the function has no float or complex output to differentiate")
    return parts[0] if len(parts) == 1 else raw.ConcatV2(parts, 0)


def _rise(low: Tensor, high: Tensor) -> Tensor:
    """Outputs are subtracted before they are summed, so those that stay the same add no rounding."""
    return raw.Sum(raw.SelectV2(raw.Equal(low, high), 0, high - low), 0)


class _Secant:
    def __init__(self, low: Tensor, high: Tensor, run: Tensor) -> None:
        self.low, self.high, self.rise = low, high, _rise(low, high)
        self.slope = self.rise / run


class _Line:
    """The outputs as a function of one element."""

    def __init__(self, outputs_at: Callable[[Tensor], Tensor], element: Tensor) -> None:
        self._outputs_at, self._element = outputs_at, element

    def secant(self, step: Tensor | float) -> _Secant:
        below, above = self._element - step, self._element + step
        return _Secant(self._outputs_at(below), self._outputs_at(above), _wide(above) - _wide(below))

    def best_slope(self, middle: Tensor) -> Tensor:
        """A wide step rounds least. One in proportion to a tiny element serves where the wide one bends."""
        size, epsilon = abs(self._element), _EPSILONS[self._element.dtype]
        step = epsilon ** (1 / 3)
        wide = self.secant(raw.Maximum(size * step**2, step))
        narrow = self.secant(raw.Minimum(size, 1) * step)
        left, right = _rise(wide.low, middle), _rise(middle, wide.high)
        is_bent = abs(right - left) > _BENT * (abs(right) + abs(left))
        rounding = epsilon * raw.Sum(raw.SelectV2(raw.Equal(narrow.low, narrow.high), 0, abs(middle)), 0)
        has_flat_side = (raw.Equal(left, 0) | raw.Equal(right, 0)) & (size > 0)  # as Relu has
        is_resolved = (abs(narrow.rise) > _RESOLVED * rounding) | has_flat_side
        return raw.SelectV2((is_bent & is_resolved) | ~raw.IsFinite(wide.slope), narrow.slope, wide.slope)
