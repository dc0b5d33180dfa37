"""Contexts, and each thread's choice of one, of an executor and of a device policy.

A context holds devices with their resources, registered functions, and defaults for how ops execute.

A thread's choices are the fields of an immutable Dispatcher, which is the base of its scope. While it has
made none, and names no device, the base is `run_eagerly` and none of this runs.
"""

import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from tailrace.core import dtypes, eager_execution
from tailrace.core.bound_op import BoundOp
from tailrace.core.cancellation import Cancellable, run_cancellably
from tailrace.core.eager_execution import run_eagerly
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError, invalid, listing
from tailrace.core.paths.file_policy import keeping_fed_strings
from tailrace.core.process.locks import new_lock
from tailrace.core.process.with_blocks import block
from tailrace.core.scope import PLAIN, Scheduler, Scope, current, switch
from tailrace.core.shapes import MAX_RANK
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import outermost
from tailrace.ops.control.collective_groups import Exchange, default_exchange
from tailrace.runtime.devices.device import CpuDevice, Device, ForeignTensor
from tailrace.runtime.devices.function_table import FunctionTable
from tailrace.runtime.devices.op_queue import OpQueue
from tailrace.runtime.devices.placement import DeviceSet

_Result = TypeVar("_Result")

POLICIES = ("explicit", "warn", "silent", "silent_for_int32")
_MOST_CPUS = 4096


class Executor(OpQueue):
    """Runs ops at once, or if it `is_async`, in order on a thread of its own."""

    @block
    def as_default(self) -> Iterator[Self]:
        """The calling thread's ops go to it inside this block, whose end waits for them as `wait` does."""
        try:
            with dispatching(chosen_executor=self):
                yield self
            self.wait()
        except Exception:
            self._drain()
            raise
        except BaseException:  # Such as an interrupt, which the queue should not outlive.
            self.cancel()
            raise


class Context(DeviceSet):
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
        super().__init__(soft_placement)
        self.device_policy = checked_policy(device_policy)
        self.logs_placement = False
        self.functions = FunctionTable()
        self.cluster: Any = None  # `cluster.Cluster.of` sets it.
        self.collectives = Exchange()
        self.executor = Executor(is_async)  # for the threads that choose none
        self.executors = _Executors()  # those that have taken its ops
        self._add_cpus(cpu_count, None)

    def _add_cpus(self, count: int, first_state: eager_execution.EagerContext | None) -> None:
        if not isinstance(count, int) or not 1 <= count <= _MOST_CPUS:
            raise invalid(f"a context has from 1 to {_MOST_CPUS} CPUs, not {count!r}")
        cpus = [CpuDevice(k, None if k else first_state, self.collectives) for k in range(count)]
        self._set_devices(cpus)

    def add_device(self, device: Device) -> None:
        route_foreign_ops()
        super().add_device(device)

    @block
    def as_default(self) -> Iterator[Self]:
        """The calling thread's ops run in it inside this block, whose end waits for its own executor."""
        with dispatching(chosen_context=self):
            yield self
        self.executor.wait()

    def wait(self) -> None:
        """Wait for every executor that has taken its ops. Their errors are cleared, and the first raised."""
        errors = [error for executor in self.executors if (error := executor.finish())]
        if errors:
            raise errors[0]

    def close(self) -> None:
        """Cancel what its own executor has queued, and free its resources. Its tensors stay valid."""
        if not self._is_closed:
            self.executor.cancel()
            self._is_closed = True
            self._set_devices(list(self._devices.values()))  # This forgets which have been selected.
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


@dataclass(frozen=True, slots=True)
class Dispatcher(Scheduler):
    """None means the process's own context, or that context's executor or policy."""

    chosen_context: Context | None = None
    chosen_executor: Executor | None = None
    chosen_policy: str | None = None
    managers: tuple[Cancellable, ...] = ()

    @property
    def context(self) -> Context:
        return self.chosen_context or DEFAULT_CONTEXT

    @property
    def executor(self) -> Executor:
        return self.chosen_executor or self.context.executor

    @property
    def policy(self) -> str:
        return self.chosen_policy or self.context.device_policy

    def __call__(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
        context, executor, requested = self.context, self.executor, current().device
        try:
            device = context.place(requested, bound, inputs)
            if (policy := self.policy) != "silent" and not device.is_custom:
                _check_policy(policy, device, bound, inputs)
        except OpError as error:
            raise error.at(f"op {bound.op.name}") from None
        if context.logs_placement:
            print(f"Executing op {bound.op.name} in device {device.name}", file=sys.stderr, flush=True)
        if not (executor.is_async or self.managers):
            return _execute(context, device, bound, inputs, name, requested)
        # Where a pending input will be is certain only once it is ready.
        settled = None if eager_execution.foreign_router.is_provided and executor.is_async else device
        run = partial(
            run_cancellably, self.managers, _execute, context, settled, bound, inputs, name, requested
        )
        if not executor.is_async:
            return run()
        context.executors.add(executor)
        return executor.enqueue(keeping_fed_strings(run), bound, inputs, device.name)

    def direct_state(self) -> eager_execution.EagerContext | None:
        """What a pure op runs on, if that is all there is to do. It has plain inputs and names no device."""
        context = self.chosen_context or DEFAULT_CONTEXT
        if (
            self.managers
            or context.logs_placement
            or eager_execution.foreign_router.is_provided
            or (self.chosen_executor or context.executor).is_async
            or (self.chosen_policy or context.device_policy) != "silent"
        ):
            return None
        return context.plain_state

    def literal(self, tensor: Tensor) -> Tensor:
        made = self.context.select(current().device).literal(tensor)
        if isinstance(made, ForeignTensor) and made.dtype.is_integer and tensor._array.size <= MAX_RANK:
            made.known = tensor._array
        return made

    def wait_for_queue(self) -> None:
        self.executor.wait()

    def in_turn(self, run: Callable[..., _Result], *arguments: Any) -> _Result:
        self.wait_for_queue()
        return run_cancellably(self.managers, run, *arguments)

    def unqueued(self, run: Callable[..., _Result], *arguments: Any) -> _Result:
        if not self.executor.is_async:
            return run(*arguments)
        self.wait_for_queue()
        with dispatching(chosen_executor=Executor(is_async=False)):
            return run(*arguments)


def _execute(
    context: Context,
    device: Device | None,
    bound: BoundOp,
    inputs: Sequence[Tensor],
    name: str | None,
    requested: str,
) -> Sequence[Tensor]:
    ready = [x.settled() for x in inputs]
    return (device or context.place(requested, bound, ready)).run(context, bound, ready, name, requested)


class _ForeignRouter:
    """From the plain path, for the ops that concern a foreign device."""

    def is_needed(self, bound: BoundOp, inputs: Sequence[Tensor]) -> bool:
        for x in inputs:
            if type(x) is not Tensor and x.settled().owner is not None:
                return True
        return bound.op.takes_functions and DEFAULT_CONTEXT.claimant(bound) is not None

    def __call__(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> list[Tensor]:
        return list(_NO_CHOICES(bound, [x.settled() for x in inputs], name))


def route_foreign_ops() -> None:
    """From now on, plain ops look out for inputs on foreign devices."""
    eager_execution.foreign_router.provide(_ForeignRouter)


def _check_policy(policy: str, device: Device, bound: BoundOp, inputs: Sequence[Tensor]) -> None:
    if bound.op.copies_across_devices or bound.op.takes_functions:
        return
    for k, x in enumerate(inputs):
        if x.backing_device == device.name or (policy == "silent_for_int32" and x.dtype is dtypes.int32):
            continue
        cause = f"input {k} is on {x.backing_device}, but the op runs on {device.name}"
        if policy != "warn":
            raise InvalidArgumentError(
                cause, fix="copy it with identity inside that device's block, or use the policy 'silent'"
            )
        warnings.warn(f"op {bound.op.name}: {cause}, so it is copied", RuntimeWarning, stacklevel=1)


def checked_policy(policy: str) -> str:
    if policy not in POLICIES:
        raise invalid(f"{policy!r} is not a device policy", fix=f"use one of {listing(POLICIES)}")
    return policy


_NO_CHOICES = Dispatcher()


def active() -> Dispatcher:
    """The calling thread's choices, also while it traces a function."""
    base = (outermost() if current().graph else current()).base
    return base if isinstance(base, Dispatcher) else _NO_CHOICES


def choose(device: str | None = None, **choices: Any) -> None:
    """Change the calling thread's device, or fields of its Dispatcher, from now on."""
    scope = current()
    device = scope.device if device is None else device
    if scope.graph is None:
        dispatcher = replace(active(), **choices) if choices else active()
        if device or (dispatcher is not _NO_CHOICES and dispatcher != _NO_CHOICES):
            switch(Scope(dispatcher, dispatcher.literal, None, device, scope.layers))
        else:
            switch(
                scope.replace(base=run_eagerly, literal=PLAIN.literal, device="") if scope.layers else PLAIN
            )
    elif choices:
        raise FailedPreconditionError(
            f"how ops execute cannot change while {scope.graph} is being built",
            fix="set it outside, around the call",
        ).also(RuntimeError)
    else:
        switch(scope.replace(device=device))


@block
def dispatching(device: str | None = None, **choices: Any) -> Iterator[None]:
    """`choose` for one block. Only what it changed is put back, since a tape may end inside the block."""
    before = {field: getattr(active(), field) for field in choices}
    device_before = None if device is None else current().device
    choose(device, **choices)
    try:
        yield
    finally:
        choose(device_before, **before)


@block
def device_policy(policy: str) -> Iterator[None]:
    """What happens, inside this block, to an input that is on another device than its op."""
    with dispatching(chosen_policy=checked_policy(policy)):
        yield


DEFAULT_CONTEXT = _DefaultContext()
