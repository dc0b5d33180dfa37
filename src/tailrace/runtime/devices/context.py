"""A context: devices with their resources, registered functions, and defaults for how ops execute."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Self

from tailrace.core import dtypes, eager_execution
from tailrace.core.bound_op import BoundOp
from tailrace.core.cancellation import check_cancelled
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    listing,
)
from tailrace.core.process.locks import new_lock
from tailrace.core.process.with_blocks import block
from tailrace.core.tensor import Tensor
from tailrace.ops.control.collective_groups import Exchange, default_exchange
from tailrace.runtime.devices.device import CpuDevice, Device, ForeignDevice
from tailrace.runtime.devices.dispatcher import checked_policy, dispatching, open_detour
from tailrace.runtime.devices.function_table import FunctionTable
from tailrace.runtime.devices.op_queue import Executor

_MOST_CPUS = 4096
_MOST_SELECTIONS_KEPT = 1024


class Context:
    """Two contexts share nothing, but tensors are values and may pass between them."""

    def __init__(
        self,
        cpu_count: int = 1,
        *,
        soft_placement: bool = False,
        device_policy: str = "silent",
        is_async: bool = False,
    ) -> None:
        """With `soft_placement`, an op that asks for a device which its task lacks runs on another."""
        self.soft_placement, self.device_policy = soft_placement, checked_policy(device_policy)
        self.logs_placement = False
        self.functions = FunctionTable()
        self.cluster: Any = None  # `cluster.Cluster.of` sets it.
        self.collectives = Exchange()
        self.executor = Executor(is_async)  # for the threads that choose none
        self.executors = _Executors()  # those that have taken its ops
        self._devices: dict[str, Device] = {}
        self._selected: dict[tuple[str, bool], Device] = {}
        self._foreign: tuple[ForeignDevice, ...] = ()
        self._changing = new_lock()  # Readers need none, since the tables are replaced whole.
        self._is_closed = False
        self._add_cpus(cpu_count, None)

    def _add_cpus(self, count: int, first_state: eager_execution.EagerContext | None) -> None:
        if not isinstance(count, int) or not 1 <= count <= _MOST_CPUS:
            cause = f"a context has from 1 to {_MOST_CPUS} CPUs, not {count!r}"
            raise InvalidArgumentError(cause).also(ValueError)
        cpus = [CpuDevice(k, None if k else first_state, self.collectives) for k in range(count)]
        self._set_devices(cpus)

    @property
    def devices(self) -> list[Device]:
        """Without the custom ones."""
        return [device for device in self._devices.values() if not device.is_custom]

    def add_device(self, device: Device) -> None:
        """It belongs to the context from now on. If it is refused, it is closed."""
        spec = device.spec
        with self._changing:
            try:
                self._check_open()
                if None in (spec.job, spec.replica, spec.task, spec.device_type, spec.device_index):
                    raise InvalidArgumentError(
                        f"{device.name!r} is only part of a device's name",
                        fix="write it like '/job:localhost/replica:0/task:0/device:CUSTOM:0'",
                    )
                if any(spec == other.spec for other in (*self.devices, *self._foreign)):
                    raise AlreadyExistsError(f"there is a device {device.name!r} already")
            except OpError:
                device.close()
                raise
            open_detour()
            self._set_devices([*self._devices.values(), device])

    def remove_device(self, device: Device) -> None:
        """Close it, unless it has been removed before. Its tensors go on referring to it."""
        with self._changing:
            if self._devices.get(device.name) is not device:
                return
            self._set_devices([other for other in self._devices.values() if other is not device])
        device.close()

    def move_to_task(self, job: str, task: int) -> None:
        """Rename its CPUs, as those of a task of a cluster. Their resources stay."""
        with self._changing:
            for device in (devices := list(self._devices.values())):
                if isinstance(device, CpuDevice):
                    device.move_to_task(job, task)
            self._set_devices(devices)

    def _set_devices(self, devices: Sequence[Device]) -> None:
        self._devices = {device.name: device for device in devices}
        self._foreign = tuple(device for device in devices if isinstance(device, ForeignDevice))
        self._selected = {}

    def _check_open(self) -> None:
        if self._is_closed:
            check_cancelled()  # A queued op that had just begun.
            raise FailedPreconditionError("the context is closed")

    @block
    def as_default(self) -> Iterator[Self]:
        """The calling thread's ops run in it inside this block, whose end waits for its own executor."""
        with dispatching(chosen_context=self):
            yield self
        self.executor.wait()

    def find(self, name: str) -> Device:
        """The first device that a whole or partial name matches."""
        return self._selected.get((name, False)) or self._select(name, False)

    def has_device(self, full_name: str) -> bool:
        return full_name in self._devices

    def select(self, name: str) -> Device:
        """Like `find`, but with soft placement if that is on."""
        return self._selected.get((name, self.soft_placement)) or self._select(name, self.soft_placement)

    def _select(self, name: str, is_soft: bool) -> Device:
        self._check_open()
        wanted, selected = DeviceSpec.from_string(name), self._selected
        devices = [*self.devices, *(device for device in self._foreign if device.is_custom)]
        anywhere = wanted.replace(device_type=None, device_index=None)
        for spec in (wanted, anywhere) if is_soft else (wanted,):
            if device := next((device for device in devices if spec.matches(device.spec)), None):
                if len(selected) >= _MOST_SELECTIONS_KEPT:
                    selected.clear()
                selected[name, is_soft] = device
                return device
        raise InvalidArgumentError(
            f"there is no device {name!r}", fix=f"use one of {listing(self._devices, most=8)}"
        )

    def place(self, requested: str, bound: BoundOp, inputs: Sequence[Tensor]) -> Device:
        """An op that takes a resource runs where that is. Others, and calls, run where they are asked to."""
        if eager_execution.detour and (device := self._place_abroad(requested, bound, inputs)):
            return device
        for x in inputs:
            if x.dtype is dtypes.resource and not bound.op.takes_functions and x.device in self._devices:
                return self._devices[x.device]
        return self.select(requested)

    def _place_abroad(self, requested: str, bound: BoundOp, inputs: Sequence[Tensor]) -> Device | None:
        """The foreign device that the op goes to, if there is one."""
        owned = [(x, owner) for x in inputs if (owner := self._owner(x))]
        if first := next((owner for _, owner in owned if owner.comes_first), None):
            return first
        custom = list(dict.fromkeys(owner for _, owner in owned if owner.is_custom))
        if len(custom) > 1:
            raise InvalidArgumentError(
                f"its inputs are on two custom devices, {custom[0].name} and {custom[1].name}",
                fix="copy or unpack those of one first",
            )
        holder = next((owner for x, owner in owned if x.dtype is dtypes.resource), None)
        is_call = bound.op.takes_functions
        if holder and (holder.is_custom or not is_call):
            return holder
        if not is_call and any(x.dtype is dtypes.resource for x in inputs):  # That is on a CPU.
            named = self._devices.get(requested)
            return named if named and named.is_custom else None
        if requested and isinstance(named := self.select(requested), ForeignDevice):
            return named
        attracting = (owner for _, owner in owned if not requested and owner.attracts(bound, inputs))
        return holder or self.claimant(bound) or next(attracting, None)

    def _owner(self, x: Tensor) -> ForeignDevice | None:
        # A pending tensor knows only the name.
        device = x.owner or (None if type(x) is Tensor else self._devices.get(x.device))
        return device if isinstance(device, ForeignDevice) else None

    def claimant(self, bound: BoundOp) -> ForeignDevice | None:
        devices = self._foreign if bound.op.takes_functions else ()
        return next((device for device in devices if device.claims(bound)), None)

    def move(self, tensor: Tensor, destination: Device) -> Tensor:
        """A ready tensor's value on another device."""
        return destination.receive(tensor, tensor.owner or self._devices.get(tensor.backing_device))

    def wait(self) -> None:
        """Wait for every executor that has taken its ops. Their errors are cleared, and the first raised."""
        errors = [error for executor in self.executors if (error := executor.finish())]
        if errors:
            raise errors[0]

    def close(self) -> None:
        """Cancel what its own executor has queued, and free its resources. Its tensors stay valid."""
        if not self._is_closed:
            self.executor.cancel()
            self._is_closed, self._selected = True, {}
            self.executor.finish()
            devices, self.functions = list(self._devices.values()), FunctionTable()
            self._set_devices([])
            with ExitStack() as closing:  # The newest first, and all of them even if one raises.
                for device in devices:
                    closing.callback(device.close)
                if self.cluster:
                    closing.callback(self.cluster.disconnect)


class _Executors:
    """A weak set that threads may share."""

    def __init__(self) -> None:
        self._members: weakref.WeakSet[Executor] = weakref.WeakSet()
        self._lock = new_lock()

    def add(self, executor: Executor) -> None:
        if executor not in self._members:
            with self._lock:
                self._members.add(executor)

    def __iter__(self) -> Iterator[Executor]:
        with self._lock:
            return iter(list(self._members))


class _DefaultContext(Context):
    """The process's own. Its first CPU has the resources that plain ops use."""

    def __init__(self) -> None:
        super().__init__(soft_placement=True)
        self.collectives = default_exchange
        self.is_in_use = False  # Once a device has been listed or chosen, they are fixed.
        self.set_cpu_count(1)

    def set_cpu_count(self, count: int) -> None:
        self._add_cpus(count, eager_execution.default_context)

    @property
    def devices(self) -> list[Device]:
        self.is_in_use = True
        return super().devices

    def __setattr__(self, name: str, value: Any) -> None:
        # Plain ops never look at the context, so they would ignore such a change.
        if name in ("executor", "device_policy") and hasattr(self, name):
            raise AttributeError(f"the default context's {name} is fixed; choose one for the thread instead")
        super().__setattr__(name, value)

    def close(self) -> None:
        raise FailedPreconditionError("the default context cannot be closed")


DEFAULT_CONTEXT = _DefaultContext()
