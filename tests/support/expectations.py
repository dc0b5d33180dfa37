"""What an outcome must be where TensorFlow's own cannot simply be copied."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.support.cases import Case, assert_same_outcome
from tests.support.mutations import flat_inputs
from tests.support.worker import Refusal


@dataclass
class Trial:
    """All that a rule may look at. Our own outcome is not part of it, so no rule can be bent to fit."""

    case: Case
    theirs: list | Refusal
    ask: Callable  # runs another case in TensorFlow

    def any_input(self, holds):
        return any(holds(x) for x in flat_inputs(self.case))


def agree(ours, theirs):
    try:
        assert_same_outcome(*(x.error if isinstance(x, Refusal) else x for x in (ours, theirs)))
    except AssertionError:
        return False
    return True


def is_inexact(x):
    return x.dtype.kind in "fcV"


def is_finite(x):
    return np.isfinite(x) if is_inexact(x) else np.ones(x.shape, bool)


@dataclass
class Expected:
    outcome: list | Refusal
    # For each output, a mask of the elements that are well defined. Those left out of the list are wholly so.
    defined: tuple = ()
    # Turns either side's outputs into a form that does not show what may differ, such as an order.
    view: Callable = list
    # If given, any NaN or infinity may stand for another, or for the number at its place here.
    or_else: list | None = None
    may_differ_in_shape: bool = False

    def admits(self, ours):
        if isinstance(ours, Refusal) or isinstance(self.outcome, Refusal):
            return agree(ours, self.outcome)
        if self._layout(ours) != self._layout(self.outcome):
            return False
        wanted = self.outcome
        if self.or_else is not None:
            pairs = zip(ours, wanted, self.or_else, strict=True)
            wanted = [np.where(is_finite(y), y, np.where(is_finite(x), other, x)) for x, y, other in pairs]
        return agree(self._compared(ours), self._compared(wanted))

    def _layout(self, outputs):
        return [(x.dtype, x.ndim if self.may_differ_in_shape else x.shape) for x in outputs]

    def _compared(self, outputs):
        masked = [np.where(mask, x, np.zeros_like(x)) for x, mask in zip(outputs, self.defined, strict=False)]
        return self.view([*masked, *outputs[len(masked) :]])
