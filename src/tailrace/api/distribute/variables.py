"""Variables with a part on each replica's device.

Inside a replica or an update, such a variable stands for that one's part. Elsewhere it is the whole: a
write reaches every part, and a read follows the synchronization. Checkpoints hold the whole.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from tailrace.api.distribute.context import Part, active_part
from tailrace.api.distribute.reductions import ReduceOp, reduced
from tailrace.api.distribute.strategy import Strategy, get_replica_context
from tailrace.api.distribute.values import DistributedValues, PerReplica, select_replica
from tailrace.api.state.creators import without_creators
from tailrace.api.state.variable import Variable, VariableAggregation, VariableSynchronization
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import invalid
from tailrace.core.resources import VariableState
from tailrace.core.scope import current
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Tensor
from tailrace.graph.build.node_scopes import prefixed
from tailrace.graph.build.tracing import init_scope


class _WholeState(VariableState):
    """It holds no value: checkpoints read and write the parts through it."""

    def __init__(self, parts: Sequence[Variable], aggregation: VariableAggregation) -> None:
        first = parts[0].state
        super().__init__(first.name, first.dtype, first.shape)
        VariableState.all.remove(weakref.ref(self))  # That is for finding memory.
        self._parts, self._aggregation = parts, aggregation

    @property
    def value(self) -> Array | None:
        if not self._parts[0].state.has_value():
            return None
        with init_scope():
            return np.asarray(_aggregated(self._aggregation, [x.as_tensor() for x in self._parts]))

    def write(self, value: Array | None) -> None:
        if value is not None and self._aggregation is VariableAggregation.SUM:
            with init_scope():
                value = np.asarray(_share(Tensor(value, self.dtype), len(self._parts)))
        for part in self._parts:
            part.state.write(value)


def _aggregated(aggregation: VariableAggregation, parts: Sequence[Any]) -> Any:
    if aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
        return parts[0]
    if aggregation is VariableAggregation.NONE:
        raise invalid(
            "each replica has its own value of the variable, and its aggregation is NONE",
            fix="read it inside strategy.run, or make it with another aggregation",
        )
    return reduced(ReduceOp[aggregation.name], parts)


def _share(total: Tensor, count: int) -> Tensor:
    return converted(total / count, total.dtype)


class DistributedVariable(DistributedValues, Variable):
    """What `Variable(...)` gives in the scope of a mirrored strategy."""

    def __init__(self, strategy: Strategy, parts: Sequence[Variable]) -> None:
        first = parts[0]
        self._distribute_strategy, self._values = strategy, tuple(parts)
        self.dtype, self.constraint = first.dtype, first.constraint
        self.synchronization, self.aggregation = first.synchronization, first.aggregation
        self._state = _WholeState(self._values, self._aggregation_on_read)
        for part in parts:
            part._distributed_container = weakref.ref(self)  # type: ignore[attr-defined]

    @property
    def _aggregation_on_read(self) -> VariableAggregation:
        return VariableAggregation.ONLY_FIRST_REPLICA

    @property
    def distribute_strategy(self) -> Strategy:
        return self._distribute_strategy

    def _active(self) -> Part | None:
        part = active_part.get()
        if part is not None and part.strategy not in (self._distribute_strategy, None):
            raise invalid(f"the variable {self.name!r} belongs to another strategy", also=RuntimeError)
        return part

    @property
    def _nearest(self) -> Variable:
        return self._values[part.number if (part := self._active()) else 0]

    @property
    def handle(self) -> Tensor:  # type: ignore[override]
        return self._nearest.handle

    @property
    def trainable(self) -> bool:
        return self._values[0].trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        for part in self._values:
            part.trainable = trainable

    @property
    def dims(self) -> Shape:
        return self._nearest.dims

    def is_initialized(self) -> bool:
        return self._values[0].is_initialized()

    def as_tensor(self) -> Tensor:
        if self._active() or self._aggregation_on_read is VariableAggregation.ONLY_FIRST_REPLICA:
            return self._nearest.as_tensor()
        return _aggregated(self.aggregation, [part.as_tensor() for part in self._values])

    def _write(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        def write(part: Variable, *first: Any) -> None:
            getattr(part, method)(*first, *args[len(first) :], **kwargs)

        if not args:
            args = tuple(kwargs.pop(name) for name in ("value", "delta", "sparse_delta") if name in kwargs)
        if (active := self._active()) is None:
            self._write_whole(method, write, *args[:1])
        elif active.is_replica:
            self._write_in_replica(method, write, *args[:1])
        else:
            write(self._nearest)
        if not kwargs.get("read_value", True):
            return None
        return self if active is None else self.as_tensor()

    def _write_whole(self, method: str, write: Callable[..., None], *value: Any) -> None:
        self._distribute_strategy.extended.update(self, write, value)

    def _write_in_replica(self, method: str, write: Callable[..., None], *value: Any) -> None:
        write(self._nearest)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._distribute_strategy, self._values)

    def __repr__(self) -> str:
        return DistributedValues.__repr__(self)


for _method in dir(Variable):
    if _method.startswith(("assign", "scatter_")):
        setattr(DistributedVariable, _method, partialmethod(DistributedVariable._write, _method))


class MirroredVariable(DistributedVariable):
    """Its parts are kept equal: what the replicas write is aggregated first, unless that is NONE."""

    def _write_in_replica(self, method: str, write: Callable[..., None], *value: Any) -> None:
        aggregation = self.aggregation
        if aggregation is VariableAggregation.NONE or len(self._values) == 1:
            return write(self._nearest)
        is_linear = method.startswith("assign") or method in ("scatter_add", "scatter_sub")
        if not is_linear and (aggregation is not VariableAggregation.ONLY_FIRST_REPLICA or "_nd_" in method):
            cause = f"the replicas' {method} of {self.name!r} cannot be aggregated by {aggregation.name}"
            raise invalid(cause, fix="make the variable with the aggregation NONE", also=NotImplementedError)

        def merge(strategy: Strategy, given: Any) -> None:
            if aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
                given = select_replica(0, given)
            else:
                if isinstance(given, PerReplica) and method.startswith("assign"):
                    given = PerReplica([convert_to_tensor(x, self.dtype) for x in given.values])
                given = strategy.extended.reduce_to(aggregation.name, given, self)
            self._write_whole(method, write, given)

        return get_replica_context().merge_call(merge, value)  # type: ignore[union-attr]


class SyncOnReadVariable(DistributedVariable):
    """Each replica writes its own part, and they are aggregated when the whole is read."""

    @property
    def _aggregation_on_read(self) -> VariableAggregation:
        return self.aggregation

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        if self._active():
            return super().sparse_read(indices, name)
        return raw.GatherV2(self.as_tensor(), indices, 0, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        if self._active():
            return super().gather_nd(indices, name)
        return raw.GatherNd(self.as_tensor(), indices, name=name)

    def _write_whole(self, method: str, write: Callable[..., None], *value: Any) -> None:
        if self.aggregation is VariableAggregation.SUM:
            if method != "assign":
                cause = f"{method} would change the sum {self.name!r} once for each replica"
                raise invalid(cause, fix="call it inside strategy.run, or use assign")
            value = (_share(convert_to_tensor(value[0], self.dtype), len(self._values)),)
        super()._write_whole(method, write, *value)


def distributed_variable(
    strategy: Strategy, make_part: Callable[[int, dict[str, Any]], Variable], arguments: dict[str, Any]
) -> DistributedVariable:
    """`make_part` takes the number of a replica and the arguments for its part."""
    synchronization = VariableSynchronization(arguments.get("synchronization") or 0)
    if synchronization is VariableSynchronization.NONE:
        raise invalid("a distributed variable must be synchronized", fix="use AUTO, ON_WRITE or ON_READ")
    if synchronization is VariableSynchronization.AUTO:
        arguments = arguments | {"synchronization": VariableSynchronization.ON_WRITE}
    with without_creators():
        first = make_part(0, arguments)
        if first.aggregation is VariableAggregation.MEAN and not first.dtype.is_floating:
            raise invalid(
                f"the mean of {first.dtype} variables is not of that type", fix="aggregate otherwise"
            )
        with init_scope():
            value = first.as_tensor()
        with prefixed(current().graph, f"{first._shared_name}/"):
            parts = [first] + [
                make_part(k, arguments | {"initial_value": value, "name": f"replica_{k}"})
                for k in range(1, strategy.num_replicas_in_sync)
            ]
    is_local = synchronization is VariableSynchronization.ON_READ
    return (SyncOnReadVariable if is_local else MirroredVariable)(strategy, parts)
