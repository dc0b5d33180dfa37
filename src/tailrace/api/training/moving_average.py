"""`tr.train.ExponentialMovingAverage`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from tailrace.api.control.graph_scopes import group
from tailrace.api.state.variable import GraphVariable, Variable
from tailrace.api.v1 import graph_collections
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.training import slots
from tailrace.api.v1.variables import node_name
from tailrace.api.wrapping import as_tensor
from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Operand, Reference, Tensor
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import outermost


def assign_moving_average(
    variable: Any, value: Any, decay: Any, zero_debias: bool = True, name: str | None = None
) -> Any:
    """Move the variable towards the value. `zero_debias` makes up for its start as zeros."""
    rate = converted(as_tensor(1.0 - decay), variable.dtype)
    if not zero_debias:
        return variable.assign_sub((variable - value) * rate, name=name)
    biased = slots.new_slot(variable, "biased", partial(slots.filled_like, variable, 0))
    count = slots.new_slot(variable, "local_step", lambda: variable.dtype.scalar(0))
    unbiased = biased.assign_sub((biased - value) * rate) / (1 - (1 - rate) ** count.assign_add(1))
    return variable.assign(unbiased, name=name)


class ExponentialMovingAverage:
    """Keeps a slowly following copy of each variable. With `num_updates`, it follows faster at first."""

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        """`zero_debias` makes up for the zeros with which the average of a tensor starts."""
        self._decay, self._num_updates, self._zero_debias, self.name = decay, num_updates, zero_debias, name
        self._averages: dict[Reference, Variable] = {}

    def apply(self, var_list: Iterable[Any] | None = None) -> Any:
        """Move each average towards its variable, or in a graph give the operation that does.

        It starts as the variable's value. A graph's tensors can be averaged too.
        """
        sources = graph_collections.trainable_variables() if var_list is None else list(var_list)
        for source in sources:
            if not isinstance(source, Operand) or self.average(source) is None:
                self._add_average(source)
        decay = as_tensor(self._decay)
        if self._num_updates is not None:
            count = converted(as_tensor(self._num_updates), dtypes.float32)
            decay = raw.Minimum(decay, converted((1 + count) / (10 + count), decay.dtype))
        return group([self._update(x, decay) for x in sources], name=self.name)

    def _add_average(self, source: Any) -> None:
        is_in_graph = isinstance(source, SymbolicTensor) and outermost().graph is not None
        if not (isinstance(source, Variable) or is_in_graph) or not source.dtype.is_floating:
            raise invalid(f"only variables of floats can be averaged, not {source!r}", also=TypeError)
        zeros = partial(slots.filled_like, source, 0)
        first = zeros if is_in_graph else partial(slots.present_value, source)
        self._averages[source.ref()] = slots.new_slot(source, self.name, first)
        if isinstance(source, GraphVariable):
            graph_collections.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, source)

    def _update(self, source: Any, decay: Tensor) -> Any:
        zero_debias = self._zero_debias and not isinstance(source, Variable)
        return assign_moving_average(self._averages[source.ref()], source, decay, zero_debias)

    def average(self, var: Any) -> Variable | None:
        return self._averages.get(var.ref())

    def average_name(self, var: Any) -> str:
        """Its name in a Saver's checkpoint, whether or not it exists."""
        return (
            f"{node_name(var)}/{self.name}" if (average := self.average(var)) is None else node_name(average)
        )

    def variables_to_restore(self, moving_avg_variables: Iterable[Any] | None = None) -> dict[str, Any]:
        """A `var_list` for a Saver, which gives these variables their averages and the rest their values."""
        if moving_avg_variables is None:
            moving_avg_variables = graph_collections.trainable_variables()
            moving_avg_variables += graph_collections.moving_average_variables()
        chosen = {self.average_name(x): x for x in moving_avg_variables}
        averaged = {x.ref() for x in chosen.values()}
        others = {node_name(x): x for x in graph_collections.global_variables() if x.ref() not in averaged}
        return others | chosen
