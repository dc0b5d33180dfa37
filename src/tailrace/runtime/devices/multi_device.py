"""Run a call, branch or loop whose nodes and variables are on several devices, of any kind.

`device_split` divides it. Steps that are ready run at the same time, and the devices copy what crosses
between them. The first failure cancels the other steps, and is the one that is raised.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any

from tailrace.core import dtypes
from tailrace.core.bound_op import BoundOp
from tailrace.core.caches import BoundedCache
from tailrace.core.cancellation import StopFlag, check_cancelled, run_cancellably, running
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import OpError
from tailrace.core.opdef import OpRole
from tailrace.core.paths.file_policy import keeping_fed_strings
from tailrace.core.process.threads import POOL
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import call_op
from tailrace.graph.nodes import Function, Node, Output, functions_in, placeholder, refuse_stubs
from tailrace.graph.passes.device_split import (
    ANYWHERE,
    DeviceChoices,
    DevicePlan,
    DeviceStep,
    divide,
    requested_devices,
)
from tailrace.graph.passes.reachability import lacking_after_discovery
from tailrace.ops.control.functional import chosen_branch, truth
from tailrace.runtime.devices.device import (
    Device,
    ForeignDevice,
    Placer,
    alias_of,
)

_MOST_PLANS = 32  # for each function


def devices_named_by(bound: BoundOp) -> frozenset[str]:
    if bound.op.role is OpRole.CALL:
        return requested_devices(bound.attrs["f"])
    return frozenset().union(*map(requested_devices, functions_in(bound.attrs)))


def function_of_op(bound: BoundOp) -> Function:
    """A call's function, or one that holds just this branch or loop."""
    if bound.op.role is OpRole.CALL:
        return bound.attrs["f"]
    first, *rest = functions_in(bound.attrs)
    if (key := (bound.op, *rest)) not in first.derived:
        types = [dtype for argument in bound.op.inputs for dtype in argument.dtypes(bound.attrs)]
        params = [placeholder(f"input_{k}", dtype) for k, dtype in enumerate(types)]
        node = Node(bound.op.name, bound.op.name, params, bound.attrs)
        first.derived[key] = Function(bound.op.name, params, node.outputs, [node])
    return first.derived[key]


def run_spanning(
    context: Placer, function: Function, inputs: Sequence[Tensor], default: Device
) -> list[Tensor]:
    """The inputs are ready, but anywhere. Each output stays where it was computed."""
    plan = _plan(context, function, inputs, default)
    values = dict(zip(plan.params, inputs, strict=True))
    uses = Counter([*plan.results, *(x for step in plan.steps for x in step.part.inputs)])
    if all(k - 1 in step.after for k, step in enumerate(plan.steps) if k):
        for step in plan.steps:
            outputs = _run_step(context, step, _take(values, uses, step))
            values.update(zip(step.part.outputs, outputs, strict=True))
    else:
        _run_together(context, plan, values, uses)
    return [alias_of(values[x]) for x in plan.results]


def _plan(context: Placer, function: Function, inputs: Sequence[Tensor], default: Device) -> DevicePlan:
    names, homes = tuple(x.name for x in context.devices), tuple(_home(context, x) for x in inputs)
    plans = function.derived.get(divide) or function.derived.setdefault(divide, BoundedCache(_MOST_PLANS))
    if (plan := plans.get(key := (default.name, homes, names, context.soft_placement))) is None:
        refuse_stubs(lacking_after_discovery(function.roots, dict.fromkeys(function.params)))
        choices = DeviceChoices(default.name, names[0], partial(_resolve, context))
        plan = plans.put(key, divide(function, homes, choices))
    return plan


def _home(context: Placer, x: Tensor) -> str:
    if x.dtype is not dtypes.resource:
        return ANYWHERE
    if x.owner:
        return str(x.owner.name)
    local = [device.name for device in context.devices if not isinstance(device, ForeignDevice)]
    return x.device if x.device in local else local[0]


def _resolve(context: Placer, requested: str, default: str) -> str:
    """What the name leaves out is the default's, as far as that is in the job that it names."""
    wanted, around = DeviceSpec.from_string(requested), DeviceSpec.from_string(default)
    if wanted.matches(around):
        return default
    if wanted.job in (None, around.job):
        wanted = around.replace(device_type=None, device_index=None).make_merged_spec(wanted)
    return context.select(wanted.to_string()).name


def _take(values: dict[Output, Tensor], uses: Counter[Output], step: DeviceStep) -> list[Tensor]:
    """Its inputs. Those that no other step needs are freed when it ends."""
    uses.subtract(step.part.inputs)
    return [values[x] if uses[x] else values.pop(x) for x in step.part.inputs]


def _run_together(
    context: Placer, plan: DevicePlan, values: dict[Output, Tensor], uses: Counter[Output]
) -> None:
    stop = StopFlag()
    run = keeping_fed_strings(partial(run_cancellably, (*running.sources, stop), _run_step, context))
    waiting, done = dict(enumerate(plan.steps)), set[int]()
    started: dict[Future[Any], int] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()
    try:
        while waiting or started:
            for number in [number for number, step in waiting.items() if step.after <= done]:
                step = waiting.pop(number)
                started[future := POOL.submit(run, step, _take(values, uses, step))] = number
                future.add_done_callback(finished.put)
            done.add(number := started.pop(future := finished.get()))
            values.update(zip(plan.steps[number].part.outputs, future.result(), strict=True))
    finally:
        stop.is_cancelled = True
        for future in started:
            future.exception()


def _run_step(context: Placer, step: DeviceStep, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    check_cancelled()
    device, function = context.select(step.device), step.part.function
    if step.control is not None:
        given = dict(zip(step.part.inputs, inputs, strict=True))
        arguments = [
            given[x] if x in given else Tensor(x.node.attrs["value"], x.dtype) for x in step.control.inputs
        ]
        try:
            return _run_control(step.control, arguments, partial(run_spanning, context, default=device))
        except OpError as error:
            raise error.at(step.control.place) from None
    if (bound := function.derived.get(call_op)) is None:
        bound = function.derived[call_op] = call_op(function)
    return device.execute(bound, [x if device.holds(x) else context.move(x, device) for x in inputs], None)


def _run_control(node: Node, inputs: list[Tensor], call: Callable[..., list[Tensor]]) -> list[Tensor]:
    attrs = node.attrs
    if node.role is OpRole.WHILE:
        while truth(call(attrs["cond"], inputs)[0]._array):
            check_cancelled()
            inputs = call(attrs["body"], inputs)
        return inputs
    choice, *arguments = inputs
    if node.role is OpRole.IF:
        return call(attrs["then_branch" if truth(choice._array) else "else_branch"], arguments)
    return call(attrs["branches"][chosen_branch(int(choice), len(attrs["branches"]))], arguments)
