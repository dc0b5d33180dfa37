"""The strategies for the devices of this process."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tailrace.api.distribute.context import Part, acting_on
from tailrace.api.distribute.datasets import DistributedDataset
from tailrace.api.distribute.options import InputContext, InputOptions, InputReplicationMode
from tailrace.api.distribute.reductions import CrossDeviceOps
from tailrace.api.distribute.replicas import run_replicas
from tailrace.api.distribute.strategy import Strategy, StrategyExtended, get_strategy
from tailrace.api.distribute.values import Mirrored, regroup, select_replica
from tailrace.api.distribute.variables import DistributedVariable, distributed_variable
from tailrace.api.functions.function import Function
from tailrace.api.state.creators import Creator
from tailrace.api.state.variable import Variable, on_device
from tailrace.core.device_spec import DeviceSpec, merge_names
from tailrace.core.errors import FailedPreconditionError, UnimplementedError, invalid, listing
from tailrace.core.tensor import DEFAULT_DEVICE
from tailrace.graph.build.tracing import outermost
from tailrace.runtime.devices.context import active


def _full_name(device: Any) -> str:
    """Takes a name, a DeviceSpec or a LogicalDevice."""
    name = device.to_string() if isinstance(device, DeviceSpec) else getattr(device, "name", device)
    return merge_names(DEFAULT_DEVICE, name)


class _LocalExtended(StrategyExtended):
    def _distribute_dataset(self, dataset: Any, options: InputOptions) -> DistributedDataset:
        _check_mode(options)
        return DistributedDataset.of_batches(dataset, len(self._devices))

    def _distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: InputOptions
    ) -> DistributedDataset:
        _check_mode(options)
        count = len(self._devices)
        return DistributedDataset.in_turns(dataset_fn(InputContext(num_replicas_in_sync=count)), count)


def _check_mode(options: InputOptions) -> None:
    if options.experimental_replication_mode is not InputReplicationMode.PER_WORKER:
        raise UnimplementedError("replicas cannot have a dataset each", fix="use the mode PER_WORKER")


class OneDeviceStrategy(Strategy):
    """One replica. Its variables, and what it runs, are on the device."""

    def __init__(self, device: Any) -> None:
        super().__init__(_LocalExtended(self, [_full_name(device)]))


class _MirroredExtended(_LocalExtended):
    def colocate_vars_with(self, colocate_with_variable: Any) -> AbstractContextManager[None]:
        if get_strategy() is not self._strategy:
            raise FailedPreconditionError(
                "variables that go with mirrored ones must be mirrored too",
                fix="do this inside `with strategy.scope():`",
            ).also(RuntimeError)
        return super().colocate_vars_with(colocate_with_variable)

    def _create_variable(self, next_creator: Creator, /, **arguments: Any) -> Any:
        if outermost().graph is not None:
            raise UnimplementedError("a session's variables cannot be mirrored", fix="use tf.function")

        def make_part(replica: int, own: dict[str, Any]) -> Variable:
            with on_device(self._devices[replica]):
                part = next_creator(**own)
            part._distribute_strategy = self._strategy
            return part

        return distributed_variable(self._strategy, make_part, arguments)

    def _run_replicas(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if type(fn) is Function and not fn.runs_eagerly:
            return fn.enclosed_by(self._run_replicas)(*args, **kwargs)  # So that the replicas can meet in it.
        return run_replicas(self._strategy, fn, args, kwargs)

    def _update(
        self, var: Any, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if not isinstance(var, DistributedVariable):
            cause = f"{getattr(var, 'name', var)!r} is not mirrored"
            raise invalid(cause, fix="make it inside `with strategy.scope():`", also=AssertionError)
        results = []
        for k, part in enumerate(var.values):
            own_args, own_kwargs = select_replica(k, (args, kwargs))
            with on_device(self._devices[k]), acting_on(Part(self._strategy, k)):
                results.append(fn(part, *own_args, **own_kwargs))
        return regroup(results, Mirrored)

    def _distributed(self, values: Sequence[Any]) -> Any:
        return regroup(values, always_wraps=len(values) > 1)


class MirroredStrategy(Strategy):
    """A replica on each device, each with its own copy of every variable, and all in step.

    By default it takes the GPUs, or else the logical CPUs. `cross_device_ops` is a hint, and has no effect.
    """

    def __init__(
        self, devices: Sequence[Any] | None = None, cross_device_ops: CrossDeviceOps | None = None
    ) -> None:
        names = list(map(_full_name, devices or _default_devices()))
        if len(set(names)) != len(names):
            raise invalid(f"a device is named twice in {listing(names)}", also=AssertionError)
        super().__init__(_MirroredExtended(self, names))


def _default_devices() -> list[str]:
    names = [device.name for device in active().context.devices]
    return [x for x in names if ":GPU:" in x] or [x for x in names if ":CPU:" in x]
