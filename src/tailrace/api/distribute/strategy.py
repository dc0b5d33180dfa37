"""`Strategy`, its `extended` half and `ReplicaContext`; and the default strategy, which has one replica.

The base classes do all that can be said in terms of a list of devices. A strategy with several replicas
adds how to run them and what its variables are.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

from tailrace.api.autograph.conversion import converted
from tailrace.api.differentiation.gradients import custom_gradient
from tailrace.api.distribute.context import Standpoint, standing_at, standpoint
from tailrace.api.distribute.options import InputContext, InputOptions, RunOptions, ValueContext
from tailrace.api.distribute.reductions import ReduceOp, as_reduce_op, gathered, reduced
from tailrace.api.distribute.values import (
    DistributedValues,
    Mirrored,
    container_of,
    local_results,
    regroup,
    select_replica,
)
from tailrace.api.functions.function import Function
from tailrace.api.state.creators import Creator, variable_creator_scope
from tailrace.api.state.variable import Variable, on_device
from tailrace.api.wrapping import values_of, with_values
from tailrace.core import nest
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import FailedPreconditionError, invalid
from tailrace.core.process.with_blocks import block, call_with
from tailrace.core.scope import current
from tailrace.core.tensor import DEFAULT_DEVICE, Tensor

Keywords = Mapping[str, Any] | None


class Strategy:
    """How a computation and its variables are spread over devices.

    Make variables inside `scope()`, call a step with `run`, and combine its results with `reduce`.
    """

    cluster_resolver = None

    def __init__(self, extended: "StrategyExtended") -> None:
        self._extended = extended

    @property
    def extended(self) -> "StrategyExtended":
        return self._extended

    @property
    def num_replicas_in_sync(self) -> int:
        return len(self._extended._devices)

    def scope(self) -> AbstractContextManager["Strategy"]:
        """Inside this block it is the current strategy, and new variables are its own."""
        return self._extended._scope()

    def run(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Keywords = None,
        options: RunOptions | None = None,
    ) -> Any:
        """Call `fn` for each replica, with that replica's part of any distributed argument."""
        if not isinstance(args, list | tuple):
            raise invalid(f"args must be a list or a tuple, not a {type(args).__name__}")
        return self._extended.call_for_each_replica(_as_caller_is(fn), args, kwargs)

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: Any) -> Any:
        """The sum or mean over the replicas, and also along `axis` unless that is None."""
        extended, reduce_op = self._extended, as_reduce_op(reduce_op)
        extended._require_cross_replica("reduce")
        if axis is None:
            return _map(partial(extended._reduce, reduce_op), value)
        return _map(lambda x: _reduced_along(reduce_op, extended._parts(x), axis), value)

    def gather(self, value: Any, axis: int) -> Any:
        """The replicas' values, joined along the axis."""
        self._extended._require_cross_replica("gather")
        return _map(lambda x: gathered(local_results(x), axis), value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """Each replica's part, or the value alone if it is not distributed."""
        return local_results(value)

    unwrap = experimental_local_results

    def experimental_distribute_values_from_function(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        count = self.num_replicas_in_sync
        return self._extended._distributed([value_fn(ValueContext(k, count)) for k in range(count)])

    def experimental_distribute_dataset(self, dataset: Any, options: InputOptions | None = None) -> Any:
        """Each of the dataset's batches is shared out among the replicas."""
        return self._extended._distribute_dataset(dataset, options or InputOptions())

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: InputOptions | None = None
    ) -> Any:
        """The function's dataset has batches of one replica's size, which the replicas take in turn."""
        return self._extended._distribute_datasets_from_function(dataset_fn, options or InputOptions())

    experimental_distribute_datasets_from_function = distribute_datasets_from_function

    def __deepcopy__(self, memo: object) -> "Strategy":
        """Copies of a model stay under the strategy of the original."""
        return self


def _as_caller_is(fn: Callable[..., Any]) -> Callable[..., Any]:
    """With its control flow converted, if the caller's is."""
    return fn if current().graph is None or isinstance(fn, Function) else converted(fn, by_default=False)


def _map(function: Callable[[Any], Any], structure: Any) -> Any:
    return nest.map_leaves(function, structure, expand_composites=False)


def _reduced_along(reduce_op: ReduceOp, parts: Sequence[Any], axis: Any) -> Any:
    """The replicas may have different numbers of rows, so a mean is not the mean of their means."""
    tensors = list(map(convert_to_tensor, parts))
    total = reduced(ReduceOp.SUM, [raw.Sum(x, axis) for x in tensors])
    if reduce_op is ReduceOp.SUM:
        return total
    if not isinstance(axis, int):
        raise invalid(f"a mean is taken along one axis, not along {axis!r}", also=TypeError)
    count = reduced(ReduceOp.SUM, [raw.Shape(x)[axis] for x in tensors])
    return total / raw.Cast(count, DstT=total.dtype)


class StrategyExtended:
    """The part of a strategy that optimizers and other libraries use."""

    experimental_require_static_shapes = False

    def __init__(self, container_strategy: Strategy, devices: Sequence[str] = ("",)) -> None:
        self._strategy, self._devices = container_strategy, tuple(devices)

    @property
    def worker_devices(self) -> tuple[str, ...]:
        return self._devices

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        return self.worker_devices

    def call_for_each_replica(
        self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None
    ) -> Any:
        self._require_cross_replica("run")
        with self._strategy.scope():
            return self._run_replicas(fn, args, kwargs or {})

    def reduce_to(self, reduce_op: ReduceOp | str, value: Any, destinations: Any, options: Any = None) -> Any:
        """The sum or mean over the replicas, on the devices of `destinations`: a variable, value or name."""
        self._require_cross_replica("reduce_to")
        total = self._reduce(as_reduce_op(reduce_op), value)
        if isinstance(destinations, DistributedValues) and len(destinations.values) > 1:
            return Mirrored([with_values(total, raw.Identity(values_of(total))) for _ in destinations.values])
        return total

    def batch_reduce_to(
        self, reduce_op: ReduceOp | str, value_destination_pairs: Sequence[Any], options: Any = None
    ) -> list[Any]:
        return [self.reduce_to(reduce_op, *pair) for pair in value_destination_pairs]

    def update(
        self,
        var: Any,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Keywords = None,
        group: bool = True,
    ) -> Any:
        """Call `fn(part, *args, **kwargs)` for each part of the variable, with mirrored arguments' parts.

        Without `group`, each value of the result is a tuple, with an item for each part. Replicas that
        call this meet, and the update is made once.
        """
        if (replica := get_replica_context()) is not None and replica.num_replicas_in_sync > 1:
            return replica.merge_call(
                lambda _, *given: self.update(var, fn, given[0], given[1], group), (args, kwargs)
            )
        result = self._update(var, _as_caller_is(fn), args, kwargs or {})
        return result if group else _map(local_results, result)

    def colocate_vars_with(self, colocate_with_variable: Any) -> AbstractContextManager[None]:
        """Variables that are made inside this block are on the devices of that one."""
        if not self.variable_created_in_scope(colocate_with_variable):
            raise invalid(f"{colocate_with_variable!r} was not made in this strategy's scope")
        return nullcontext()

    def variable_created_in_scope(self, v: Any) -> bool:
        return v._distribute_strategy is self._strategy

    def value_container(self, value: Any) -> Any:
        """The distributed variable of which this is a part, or else the value itself."""
        return container_of(value)

    def _in_multi_worker_mode(self) -> bool:
        return False

    @block
    def _scope(self) -> Iterator[Strategy]:
        if get_strategy() is self._strategy:
            self._require_cross_replica("scope")
            yield self._strategy
            return
        _require_no_strategy()
        with standing_at(Standpoint(self._strategy)), variable_creator_scope(self._create_variable):
            yield self._strategy

    def _require_cross_replica(self, method: str) -> None:
        if (here := standpoint.get()) is None:
            return
        if here.strategy is not self._strategy:
            _require_no_strategy()
        elif here.replica_context is not None:
            raise FailedPreconditionError(
                f"{method} speaks for all replicas, but was called by one",
                fix="call it outside strategy.run, or through get_replica_context().merge_call",
            ).also(RuntimeError)

    def _create_variable(self, next_creator: Creator, /, **arguments: Any) -> Any:
        with on_device(self._devices[0]):
            variable = next_creator(**arguments)
        variable._distribute_strategy = self._strategy
        return variable

    def _run_replicas(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = select_replica(0, (args, kwargs))
        replica = Standpoint(self._strategy, ReplicaContext(self._strategy, 0))
        with on_device(self._devices[0]), standing_at(replica):
            return fn(*args, **kwargs)

    def _update(
        self, var: Any, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return fn(var, *args, **kwargs)

    def _parts(self, value: Any) -> Sequence[Any]:
        """One for each replica. A plain value is what each of them has."""
        return value.values if isinstance(value, DistributedValues) else [value] * len(self._devices)

    def _reduce(self, reduce_op: ReduceOp, value: Any) -> Any:
        if isinstance(value, DistributedValues):
            return reduced(reduce_op, value.values)
        if reduce_op is ReduceOp.SUM and len(self._devices) > 1 and not (type(value) is int and value == 0):
            raise invalid(
                f"only distributed values have a sum over the replicas, not {value!r}",
                fix="compute it inside strategy.run",
            )
        return value

    def _distributed(self, values: Sequence[Any]) -> Any:
        return regroup(values)

    def _distribute_dataset(self, dataset: Any, options: InputOptions) -> Any:
        return dataset

    def _distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: InputOptions
    ) -> Any:
        return dataset_fn(InputContext())


class ReplicaContext:
    """What code inside `Strategy.run` knows of its replica, and its way to meet the others."""

    def __init__(self, strategy: Strategy, replica_id_in_sync_group: int) -> None:
        self._strategy, self._replica_id = strategy, replica_id_in_sync_group

    @property
    def strategy(self) -> Strategy:
        return self._strategy

    @property
    def num_replicas_in_sync(self) -> int:
        return self._strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Any:
        return self._replica_id if self._strategy is _default else convert_to_tensor(self._replica_id)

    @property
    def devices(self) -> tuple[str, ...]:
        return (self._strategy.extended._devices[self._replica_id],)

    def merge_call(
        self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None
    ) -> Any:
        """Wait for all replicas, and call `merge_fn(strategy, *args, **kwargs)` once for them all.

        Its arguments have a part from each replica, and each gets its own part of the result.
        """
        if get_replica_context() is not self:
            raise FailedPreconditionError(
                "merge_call was called outside its replica", fix="use get_replica_context() there"
            ).also(RuntimeError)
        return self._merge(_as_caller_is(merge_fn), args, kwargs or {})

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        """The sum or mean over the replicas of each tensor in a structure.

        As in TensorFlow, a tensor that they all share, such as one made outside `run`, counts once.
        """
        operation = as_reduce_op(reduce_op)

        def combine(parts: Sequence[Any]) -> Any:
            return parts[0] if all(x is parts[0] for x in parts) else reduced(operation, parts)

        return self._combined(combine, lambda dy, _: self.all_reduce(operation, dy), value)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """Each tensor in a structure, joined along the axis with those of the other replicas."""

        def own_rows(dy: Tensor, x: Tensor) -> Tensor:
            lengths = self.all_gather(raw.Shape(x)[axis][None], 0)
            total = self.all_reduce(ReduceOp.SUM, dy)
            return raw.SplitV(total, lengths, axis, num_split=self.num_replicas_in_sync)[self._replica_id]

        return self._combined(lambda parts: gathered(parts, axis), own_rows, value)

    def _combined(
        self,
        combine: Callable[[Sequence[Any]], Any],
        gradient: Callable[[Tensor, Tensor], Tensor],
        value: Any,
    ) -> Any:
        """No replica's tape sees the others, so the gradient is a meeting too. It takes dy and the input."""
        if self.num_replicas_in_sync == 1:
            return _map(lambda x: x.as_tensor() if isinstance(x, Variable) else x, value)

        def merge(strategy: Strategy, values: list[Any]) -> list[Any]:
            return [combine(strategy.extended._parts(x)) for x in values]

        def received(x: Any, combined: Any) -> Any:
            if not (isinstance(x, Tensor) and isinstance(combined, Tensor)):
                return copy.copy(combined)
            return custom_gradient(lambda x: (combined, lambda dy: gradient(dy, x)))(x)

        leaves, structure = nest.flatten(value, expand_composites=False)
        own = [x if isinstance(x, nest.Composite) else convert_to_tensor(x) for x in leaves]
        return structure.fill(map(received, own, self.merge_call(merge, (own,))))

    def _merge(self, merge_fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        call = partial(merge_fn, self._strategy, *args, **kwargs)
        return call_with(standpoint, Standpoint(self._strategy), call)


class _DefaultExtended(StrategyExtended):
    """One replica, wherever ops run anyway. It asks nothing of its callers, and changes no value."""

    @property
    def worker_devices(self) -> tuple[str, ...]:
        raise FailedPreconditionError("the default strategy has no devices of its own").also(RuntimeError)

    def call_for_each_replica(
        self, fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: Keywords = None
    ) -> Any:
        _require_no_strategy()
        return call_with(standpoint, None, partial(fn, *args, **kwargs or {}))

    def colocate_vars_with(self, colocate_with_variable: Any) -> AbstractContextManager[None]:
        device = colocate_with_variable.device
        return on_device("" if device == DEFAULT_DEVICE else device)

    def variable_created_in_scope(self, v: Any) -> bool:
        return v._distribute_strategy is None

    @block
    def _scope(self) -> Iterator[Strategy]:
        _require_no_strategy()
        yield self._strategy

    def _require_cross_replica(self, method: str) -> None:
        pass


class _DefaultStrategy(Strategy):
    def __init__(self) -> None:
        super().__init__(_DefaultExtended(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _default_strategy, ()


_default = _DefaultStrategy()
_default_replica = ReplicaContext(_default, 0)
_entered_for_good = ExitStack()


def _default_strategy() -> Strategy:
    return _default


def _require_no_strategy() -> None:
    if has_strategy():
        raise FailedPreconditionError(
            f"another strategy is in use here, a {type(get_strategy()).__name__}", fix="leave its scope first"
        ).also(RuntimeError)


def get_strategy() -> Strategy:
    """The one in whose scope the caller is, or else the default strategy."""
    return _default if (here := standpoint.get()) is None else here.strategy


def has_strategy() -> bool:
    """Whether the current strategy is another than the default."""
    return get_strategy() is not _default


def get_replica_context() -> ReplicaContext | None:
    """None in the cross-replica context: in a strategy's scope but outside `run`, or in `merge_call`."""
    return _default_replica if (here := standpoint.get()) is None else here.replica_context


def in_cross_replica_context() -> bool:
    return get_replica_context() is None


def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Enter its scope without a `with` block, in the place of one entered so before. None only leaves."""
    _entered_for_good.close()
    _require_no_strategy()
    if strategy is not None:
        _entered_for_good.enter_context(strategy.scope())


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica may call `update` by itself, without meeting the others."""
    return not has_strategy()


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, /, *args: Any, **kwargs: Any) -> Any:
    """`fn(strategy, *args, **kwargs)`, through `merge_call` where the replicas have to meet for it."""
    if strategy_supports_no_merge_call() or (replica := get_replica_context()) is None:
        return fn(strategy, *args, **kwargs)
    return replica.merge_call(fn, args, kwargs)


def with_summed_gradients(step: Callable[[list[Any]], Any], gradients: list[Any]) -> Any:
    """An optimizer's step. Replicas take it together, once, on the sums of their gradients."""
    if (replica := get_replica_context()) is None or replica.num_replicas_in_sync == 1:
        return step(gradients)

    def merge(strategy: Strategy, own: list[Any]) -> Any:
        return step([x if x is None else reduced(ReduceOp.SUM, strategy.extended._parts(x)) for x in own])

    return replica.merge_call(merge, (gradients,))
