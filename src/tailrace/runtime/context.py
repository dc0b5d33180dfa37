"""A context: devices with their resources, registered functions, and defaults for how ops execute."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from tailrace.core import dtypes, eager
from tailrace.core.bound import BoundOp
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, listing
from tailrace.core.tensor import Tensor
from tailrace.runtime.devices import CpuDevice, Device
from tailrace.runtime.dispatcher import checked_policy, dispatching
from tailrace.runtime.executor import Executor
from tailrace.runtime.function_table import FunctionTable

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
        self.functions = FunctionTable()
        self.executor = Executor(is_async)  # for the threads that choose none
        self.executors = _Executors()  # those that have taken its ops
        self._devices: dict[str, Device] = {}
        self._selected: dict[tuple[str, bool], Device] = {}
        self._is_closed = False
        self._add_cpus(cpu_count, None)

    def _add_cpus(self, count: int, first_state: eager.EagerContext | None) -> None:
        if not isinstance(count, int) or not 1 <= count <= _MOST_CPUS:
            cause = f"a context has from 1 to {_MOST_CPUS} CPUs, not {count!r}"
            raise InvalidArgumentError(cause).also(ValueError)
        cpus = [CpuDevice(k, None if k else first_state) for k in range(count)]
        self._devices, self._selected = {cpu.name: cpu for cpu in cpus}, {}

    @property
    def devices(self) -> list[Device]:
        return list(self._devices.values())

    @contextmanager
    def as_default(self) -> Iterator[Self]:
        """The calling thread's ops run in it inside this block, whose end waits for its own executor."""
        with dispatching(chosen_context=self):
            yield self
        self.executor.wait()

    def find(self, name: str) -> Device:
        """The first device that a whole or partial name matches."""
        return self._select(name, False)

    def select(self, name: str) -> Device:
        """Like `find`, but with soft placement if that is on."""
        return self._selected.get((name, self.soft_placement)) or self._select(name, self.soft_placement)

    def _select(self, name: str, is_soft: bool) -> Device:
        if self._is_closed:
            raise FailedPreconditionError("the context is closed")
        wanted = DeviceSpec.from_string(name)
        anywhere = wanted.replace(device_type=None, device_index=None)
        for spec in (wanted, anywhere) if is_soft else (wanted,):
            if device := next((device for device in self.devices if spec.matches(device.spec)), None):
                if len(self._selected) >= _MOST_SELECTIONS_KEPT:
                    self._selected.clear()
                self._selected[name, is_soft] = device
                return device
        raise InvalidArgumentError(
            f"there is no device {name!r}", fix=f"use one of {listing(self._devices, most=8)}"
        )

    def place(self, requested: str, bound: BoundOp, inputs: Sequence[Tensor]) -> Device:
        """An op that takes a resource runs where that is. Others, and calls, run where they are asked to."""
        for x in inputs:
            if x.dtype is dtypes.resource and not bound.op.takes_functions and x.device in self._devices:
                return self._devices[x.device]
        return self.select(requested)

    def move(self, tensor: Tensor, destination: Device) -> Tensor:
        """A ready tensor's value on another device, by way of the host."""
        source = self._devices.get(tensor.backing_device)
        return destination.copy_in(source.copy_out(tensor) if source else Tensor(tensor._array, tensor.dtype))

    def wait(self) -> None:
        """Wait for every executor that has taken its ops. Their errors are cleared, and the first raised."""
        errors = [error for executor in self.executors if (error := executor.finish())]
        if errors:
            raise errors[0]

    def close(self) -> None:
        """Cancel what its own executor has queued, and free its resources. Its tensors stay valid."""
        if not self._is_closed:
            self._is_closed, self._selected = True, {}
            self.executor.cancel()
            self.executor.finish()
            devices, self._devices, self.functions = self.devices, {}, FunctionTable()
            for device in devices:
                device.close()


class _Executors:
    """A weak set that threads may share."""

    def __init__(self) -> None:
        self._members: weakref.WeakSet[Executor] = weakref.WeakSet()
        self._lock = threading.Lock()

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
        self.is_in_use = False  # Once a device has been listed or chosen, they are fixed.
        self.set_cpu_count(1)

    def set_cpu_count(self, count: int) -> None:
        self._add_cpus(count, eager.default_context)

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
