"""Eager contexts, with their functions, executors and cancellation."""

import threading
import weakref
from dataclasses import replace
from typing import Any

from tailrace.api.graphs import FunctionDefinition
from tailrace.capi.boundary import Calls, Pointer, Unfinished, drop, exported, is_live, lookup, new_handle
from tailrace.capi.calls.settings import DeviceList, parse_config
from tailrace.capi.values import bytes_at, fill, item_at
from tailrace.core import protos
from tailrace.core.process import thread_limit
from tailrace.core.scope import Scope
from tailrace.runtime.devices.cancellation import CancellationManager
from tailrace.runtime.devices.context import POLICIES, Context, Dispatcher, Executor
from tailrace.runtime.devices.device import CpuDevice


class ContextOptions(Unfinished):
    def __init__(self) -> None:
        self.config, self.is_async, self.policy = protos.ConfigProto(), False, "silent"


class _ThreadChoices(threading.local):
    def __init__(self, context: Context) -> None:
        self.dispatcher = Dispatcher(context)
        self.change()

    def change(self, **choices: Any) -> None:
        self.dispatcher = replace(self.dispatcher, **choices)
        self.scope = Scope(self.dispatcher, self.dispatcher.literal)


class HeldContext(Context):
    """In C a thread makes its choices for each context apart, and not for a block."""

    def __init__(self, options: ContextOptions) -> None:
        if options.error:
            raise options.error
        super().__init__(
            options.config.device_count.get("CPU", 1),
            soft_placement=options.config.allow_soft_placement,
            device_policy=options.policy,
            is_async=options.is_async,
        )
        thread_limit.request_if_open(options.config.intra_op_parallelism_threads)
        self.logs_placement = options.config.log_device_placement
        self.steps: list[None] = []  # One for each that is open, since a list changes atomically.
        self.step_resources: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.custom_devices: dict[str, Any] = {}
        self.choices, self.handle = _ThreadChoices(self), new_handle(self)

    def scope(self, device: str = "", manager: CancellationManager | None = None) -> Scope:
        """In it ops run as the calling thread has chosen, whatever Python code may be calling C."""
        if not (device or manager):
            return self.choices.scope
        dispatcher = self.choices.dispatcher
        base = replace(dispatcher, managers=(manager,)) if manager else dispatcher
        return Scope(base, dispatcher.literal, device=device)


context_options = Calls(ContextOptions)
context_options.constructor("TFE_NewContextOptions")
context_options.deleter("TFE_DeleteContextOptions")
context_options.setter("TFE_ContextOptionsSetAsync", "is_async", bool)

contexts = Calls(HeldContext)
contexts.setter("TFE_ContextSetLogDevicePlacement", "logs_placement", bool)
contexts.setter("TFE_ContextSetSoftDevicePlacement", "soft_placement", bool)
contexts.method("TFE_ContextAsyncWait", "wait")

executors = Calls(Executor)
executors.deleter("TFE_DeleteExecutor")
executors.getter("TFE_ExecutorIsAsync", "is_async", bool)
executors.method("TFE_ExecutorWaitForAllPendingNodes", "wait")
executors.method("TFE_ExecutorClearError", "clear_error")

managers = Calls(CancellationManager)
managers.constructor("TFE_NewCancellationManager")
managers.deleter("TFE_DeleteCancellationManager")
managers.getter("TFE_CancellationManagerIsCancelled", "is_cancelled", bool)
managers.method("TFE_CancellationManagerStartCancel", "start_cancel")


@exported
def TFE_ContextOptionsSetConfig(options: ContextOptions, proto: Pointer, length: int) -> None:
    options.config = parse_config(proto, length)


@exported
def TFE_ContextOptionsSetDevicePlacementPolicy(options: ContextOptions, policy: int) -> None:
    options.policy = item_at(POLICIES, policy, "placement policy")


@exported
def TFE_NewContext(options: ContextOptions | None) -> Pointer:
    return HeldContext(options or ContextOptions()).handle


@exported
def TFE_DeleteContext(handle: Pointer) -> None:
    if is_live(handle):
        context = lookup(HeldContext, handle)
        try:
            context.executor.finish()  # What is queued runs, as in TensorFlow.
            context.close()
        finally:
            drop(handle, HeldContext)


@exported
def TFE_ContextListDevices(context: HeldContext) -> DeviceList:
    return DeviceList(context.devices)


@exported
def TFE_ContextClearCaches(context: HeldContext) -> None:
    from tailrace.ops.random.streams import forget_streams

    for device in context.devices:
        if isinstance(device, CpuDevice):
            forget_streams(device.state)


@exported
def TFE_ContextStartStep(context: HeldContext) -> None:
    context.steps.append(None)


@exported
def TFE_ContextEndStep(context: HeldContext) -> None:
    del context.steps[-1:]
    while not context.steps and context.step_resources:
        context.step_resources.popitem()[1].closed = True


@exported
def TFE_ContextSetThreadLocalDevicePlacementPolicy(context: HeldContext, policy: int) -> None:
    context.choices.change(chosen_policy=item_at(POLICIES, policy, "placement policy"))


@exported
def TFE_ContextGetDevicePlacementPolicy(context: HeldContext) -> int:
    return POLICIES.index(context.choices.dispatcher.policy)


@exported
def TFE_ContextAddFunctionDef(context: HeldContext, proto: Pointer, length: int) -> None:
    context.functions.add(bytes_at(proto, length))


@exported
def TFE_ContextAddFunction(context: HeldContext, function: FunctionDefinition) -> None:
    context.functions.add(function.serialize())


@exported
def TFE_ContextRemoveFunction(context: HeldContext, name: str) -> None:
    context.functions.remove(name)


@exported
def TFE_ContextHasFunction(context: HeldContext, name: str) -> bool:
    return name in context.functions


@exported
def TFE_ContextGetFunctionDef(context: HeldContext, name: str, buffer: Pointer) -> None:
    fill(buffer, context.functions.definition(name))


@exported
def TFE_ContextGetFunction(context: HeldContext, name: str) -> FunctionDefinition:
    return FunctionDefinition(context.functions.definition(name))


@exported
def TFE_NewExecutor(is_async: bool, streams_remote_ops: bool, in_flight_limit: int) -> Executor:
    return Executor(is_async, max(in_flight_limit, 0))


@exported
def TFE_ContextSetExecutorForThread(context: HeldContext, executor: Executor) -> None:
    context.choices.change(chosen_executor=executor)


@exported
def TFE_ContextGetExecutorForThread(context: HeldContext) -> Executor:
    return context.choices.dispatcher.executor
