"""The scope's base when ops are placed on devices, queued or cancellable.

A thread's choices are the fields of an immutable Dispatcher. While it has made none, and names no
device, the base is `run_eagerly` and none of this runs.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from tailrace.core import dtypes, eager_execution
from tailrace.core.bound_op import BoundOp
from tailrace.core.cancellation import Cancellable, run_cancellably
from tailrace.core.eager_execution import run_eagerly
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError, listing
from tailrace.core.paths.file_policy import keeping_fed_strings
from tailrace.core.process.with_blocks import block
from tailrace.core.scope import PLAIN, Scope, current, switch
from tailrace.core.shapes import MAX_RANK
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import outermost
from tailrace.runtime.devices.device import Device, ForeignTensor

if TYPE_CHECKING:
    from tailrace.runtime.devices.context import Context
    from tailrace.runtime.devices.op_queue import Executor

_Result = TypeVar("_Result")

POLICIES = ("explicit", "warn", "silent", "silent_for_int32")
_COPYING_OPS = ("Identity", "IdentityN", "_EagerConst")


@dataclass(frozen=True, slots=True)
class Dispatcher:
    """None means the process's own context, or that context's executor or policy."""

    chosen_context: "Context | None" = None
    chosen_executor: "Executor | None" = None
    chosen_policy: str | None = None
    managers: tuple[Cancellable, ...] = ()

    @property
    def context(self) -> "Context":
        return self.chosen_context or _default_context()

    @property
    def executor(self) -> "Executor":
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
        settled = None if eager_execution.detour and executor.is_async else device
        run = partial(
            run_cancellably, self.managers, _execute, context, settled, bound, inputs, name, requested
        )
        if not executor.is_async:
            return run()
        context.executors.add(executor)
        return executor.enqueue(keeping_fed_strings(run), bound, inputs, device.name)

    def literal(self, tensor: Tensor) -> Tensor:
        made = self.context.select(current().device).literal(tensor)
        if isinstance(made, ForeignTensor) and made.dtype.is_integer and tensor._array.size <= MAX_RANK:
            made.known = tensor._array
        return made

    def wait(self) -> None:
        self.executor.wait()

    def in_turn(self, run: Callable[..., _Result], *arguments: Any) -> _Result:
        self.wait()
        return run_cancellably(self.managers, run, *arguments)


@cache
def _default_context() -> "Context":
    from tailrace.runtime.devices.context import DEFAULT_CONTEXT

    return DEFAULT_CONTEXT


def _execute(
    context: "Context",
    device: Device | None,
    bound: BoundOp,
    inputs: Sequence[Tensor],
    name: str | None,
    requested: str,
) -> Sequence[Tensor]:
    ready = [x.settled() for x in inputs]
    return (device or context.place(requested, bound, ready)).run(context, bound, ready, name, requested)


class _Detour:
    """From the plain path, for the ops that concern a foreign device."""

    def is_needed(self, bound: BoundOp, inputs: Sequence[Tensor]) -> bool:
        for x in inputs:
            if type(x) is not Tensor and x.settled().owner is not None:
                return True
        return bound.op.takes_functions and _default_context().claimant(bound) is not None

    def __call__(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> list[Tensor]:
        return list(_NO_CHOICES(bound, [x.settled() for x in inputs], name))


def open_detour() -> None:
    eager_execution.detour = _Detour()


def _check_policy(policy: str, device: Device, bound: BoundOp, inputs: Sequence[Tensor]) -> None:
    if bound.op.name in _COPYING_OPS or bound.op.takes_functions:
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
        cause = f"{policy!r} is not a device policy"
        raise InvalidArgumentError(cause, fix=f"use one of {listing(POLICIES)}").also(ValueError)
    return policy


_NO_CHOICES = Dispatcher()


def active() -> Dispatcher:
    """The calling thread's choices, also while it traces a function."""
    base = (outermost() if current().graph else current()).base
    return base if isinstance(base, Dispatcher) else _NO_CHOICES


def unqueued(run: Callable[..., _Result], *arguments: Any) -> _Result:
    """Wait for the calling thread's queue, and run the call's ops on this thread, which can undo them."""
    if not isinstance(base := current().base, Dispatcher) or not base.executor.is_async:
        return run(*arguments)
    from tailrace.runtime.devices.op_queue import Executor

    base.wait()
    with dispatching(chosen_executor=Executor(is_async=False)):
        return run(*arguments)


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
