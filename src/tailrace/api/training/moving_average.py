"""`tr.train.ExponentialMovingAverage`."""

from collections.abc import Iterable
from typing import Any

from tailrace.api.control.graph_scopes import runnable
from tailrace.api.state.variable import Variable
from tailrace.api.wrapping import as_tensor, refuse
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Reference
from tailrace.graph.build.tracing import init_scope


class ExponentialMovingAverage:
    """Keeps a slowly following copy of each variable. With `num_updates`, it follows faster at first."""

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        refuse(zero_debias=zero_debias)
        self._decay, self._num_updates, self.name = decay, num_updates, name
        self._averages: dict[Reference, Variable] = {}

    @runnable
    def apply(self, var_list: Iterable[Variable]) -> None:
        """Move each average towards its variable. It starts as the variable's value."""
        decay = as_tensor(self._decay)
        if self._num_updates is not None:
            count = converted(as_tensor(self._num_updates), dtypes.float32)
            decay = raw.Minimum(decay, converted((1 + count) / (10 + count), decay.dtype))
        for variable in var_list:
            if not isinstance(variable, Variable) or not variable.dtype.is_floating:
                raise invalid(f"only variables of floats can be averaged, not {variable!r}", also=TypeError)
            if (average := self.average(variable)) is None:
                with init_scope():
                    name = f"{variable.name.removesuffix(':0')}/{self.name}"
                    first = getattr(variable, "initial_value", variable)  # A graph's has no value yet.
                    average = self._averages[variable.ref()] = Variable(first, False, name=name)
            average.assign_sub((average - variable) * converted(1 - decay, variable.dtype))

    def average(self, var: Variable) -> Variable | None:
        return self._averages.get(var.ref())
