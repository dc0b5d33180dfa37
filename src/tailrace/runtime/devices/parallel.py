"""A device that runs each op once for each of its components, all at the same time.

Its tensors hold one part per component. The parts of an op share a Launch, by which collectives find
each other, and the first to fail cancels the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager
from functools import cached_property, partial, reduce
from typing import Any, Self

from tailrace.core import dtypes, nest, shapes
from tailrace.core.cancellation import run_cancellably, running
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dispatch import raw
from tailrace.core.eager_execution import LARGE
from tailrace.core.errors import (
    InternalError,
    InvalidArgumentError,
    OpError,
    UnimplementedError,
    invalid,
    listing,
)
from tailrace.core.opdef import Effect, OpRole
from tailrace.core.paths.file_policy import keeping_fed_strings
from tailrace.core.process.threads import POOL
from tailrace.core.process.with_blocks import WithBlock
from tailrace.core.scope import current
from tailrace.core.shapes import Shape
from tailrace.core.tensor import DEFAULT_DEVICE, Operand, Tensor, constant
from tailrace.graph.build.replay import inline
from tailrace.graph.build.tracing import init_scope
from tailrace.graph.nodes import Function, functions_in
from tailrace.graph.passes.reachability import reachable
from tailrace.ops.control.collective_groups import CollectiveLaunch, acting_as, member
from tailrace.runtime.devices.context import Context, active, dispatching
from tailrace.runtime.devices.custom import CustomDevice, DeviceOp, summary_of
from tailrace.runtime.devices.device import CpuDevice


class ParallelDevice(CustomDevice, WithBlock["ParallelDevice"]):
    """Inside `with device:`, ops, functions and variables exist once on each component."""

    def __init__(
        self, components: Iterable[Any], name: str | None = None, context: Context | None = None
    ) -> None:
        """A component is a device or its name. It may be repeated, remote, or a custom device itself."""
        context = context or active().context
        names = [] if isinstance(components, str) else list(map(_name_of, components))
        if not names:
            raise invalid(f"a parallel device needs a list of at least one device, not {components!r}")
        devices = list(map(context.find, names))
        self.components = tuple(device.name for device in devices)
        inner = [getattr(device, "device", None) for device in devices]
        self._width: int = sum(x._width if isinstance(x, ParallelDevice) else 1 for x in inner)
        self._is_on_cpus = all(isinstance(device, CpuDevice) for device in devices)
        self._remote = {d.name for d in devices if not (d.is_custom or isinstance(d, CpuDevice))}
        self.register(name, context)

    def _inside(self) -> Iterator[Self]:
        with self._placed():
            yield self

    def _placed(self) -> AbstractContextManager[None]:
        _require_eager()
        if active().context is self.context:
            return dispatching(self.name)
        return dispatching(self.name, chosen_context=self.context)

    def pack(self, tensors: Sequence[Any]) -> Any:
        """One structure of parallel tensors, from one of tensors per component. Variables are read."""
        _require_eager()
        self._check_count(len(tensors), ValueError)
        flat = [nest.flatten(part) for part in tensors]
        for _, structure in flat:
            nest.check_same(flat[0][1], structure, "the components")
        rows = []
        for (leaves, _), component in zip(flat, self.components, strict=True):
            with dispatching(component):
                rows.append(list(map(_tensor, leaves)))
        return flat[0][1].fill(map(self.from_components, zip(*rows, strict=True)))

    def unpack(self, parallel_tensor: Any) -> list[Any]:
        """The inverse of `pack`."""
        leaves, structure = nest.flatten(parallel_tensor)
        count = len(self.components)
        with self._placed():
            parts = [raw.TPUReplicatedOutput(_tensor(leaf), num_replicas=count) for leaf in leaves]
        return [structure.fill(part[k].settled() for part in parts) for k in range(count)]

    @cached_property
    def device_ids(self) -> Tensor:
        """0 on the first component, 1 on the second, and so on."""
        with init_scope():
            return self._from_values(map(constant, range(len(self.components))))

    def from_components(self, tensors: Sequence[Tensor]) -> Tensor:
        """Each is copied to its component, unless it is a resource or the component is a custom device."""
        self._check_count(len(tensors))
        if any(map(self.holds, tensors)):
            raise InvalidArgumentError(f"a tensor that is on {self.name} cannot be packed onto it again")
        if len({x.dtype for x in tensors}) > 1:
            raise InternalError(f"the components differ in type: {listing(str(x.dtype) for x in tensors)}")
        parts = []
        for tensor, name in zip(tensors, self.components, strict=True):
            x, device = tensor.settled(), self.context.find(name)
            stays = device.holds(x) or device.is_custom or x.dtype is dtypes.resource
            parts.append(x if stays else self.context.move(x, device))
        return self.wrap(tuple(parts), parts[0].dtype)

    def _from_values(self, values: Iterable[Tensor]) -> Tensor:
        parts = tuple(
            self.context.find(name).literal(x) for name, x in zip(self.components, values, strict=True)
        )
        return self.wrap(parts, parts[0].dtype)

    def _check_count(self, count: int, *builtins: type[Exception]) -> None:
        if count != len(self.components):
            cause = f"the device has {len(self.components)} components, but this is for {count}"
            raise InvalidArgumentError(cause).also(*builtins)

    def constant(self, tensor: Tensor) -> Tensor:
        return self._from_values([tensor] * len(self.components))

    def copy_in(self, tensor: Tensor) -> Tensor:
        raise UnimplementedError(
            "a tensor cannot be copied onto a parallel device", fix="use its method pack"
        )

    def copy_out(self, tensor: Tensor) -> Tensor:
        if len(self.components) > 1:
            raise UnimplementedError(
                "a tensor on a parallel device has several values", fix="use the device's method unpack"
            )
        return self.unwrap(tensor)[0]

    def shape_of(self, payload: Sequence[Tensor]) -> Shape:
        if (dims := reduce(shapes.relax, [x.dims for x in payload])) is None:
            found = listing(shapes.show(x.dims) for x in payload)
            raise UnimplementedError(f"the components differ in rank: {found}", fix="unpack the tensor")
        return dims

    def summarize(self, payload: Sequence[Tensor]) -> str:
        specs = list(map(DeviceSpec.from_string, self.components))
        is_one_task = len({(spec.job, spec.replica, spec.task) for spec in specs}) == 1
        names = (
            [f"{spec.device_type}:{spec.device_index}" for spec in specs] if is_one_task else self.components
        )
        return f"""{{{", ".join(f'"{n}": {summary_of(x)}' for n, x in zip(names, payload, strict=True))}}}"""

    def execute(self, op: DeviceOp) -> Sequence[Tensor]:
        if not op.device:
            raise InternalError(
                "it has an input on a parallel device, but is not placed there",
                fix="run it inside `with device:`, or unpack the input first",
            )
        if op.name == "TPUReplicatedInput":
            return [self.from_components(op.inputs)]
        if op.name == "TPUReplicatedOutput":
            self._check_count(op.attrs["num_replicas"])
            return self.unwrap(op.inputs[0])
        if self._remote and any(map(_has_collectives, functions_in(op.attrs))):
            return self._call_op_by_op(op)
        columns = [self._parts(op, k) for k in range(len(op.inputs))]
        rows = [[parts[k] for parts in columns] for k in range(len(self.components))]
        tasks = [
            partial(self._run_one, op, name, row) for name, row in zip(self.components, rows, strict=True)
        ]
        results = [task() for task in tasks] if self._is_trivial(op, rows) else _together(tasks, self._width)
        return [self.wrap(parts, parts[0].dtype) for parts in zip(*results, strict=True)]

    def _parts(self, op: DeviceOp, k: int) -> Sequence[Tensor]:
        if self.holds(x := op.inputs[k]):
            return self.unwrap(x)
        if op.name == "_EagerConst":
            return [x] * len(self.components)
        raise InvalidArgumentError(
            f"input {k} is on {x.device}, but the op runs on the parallel device {self.name}",
            fix="pack a tensor for each component, and make variables inside `with device:`",
        )

    def _is_trivial(self, op: DeviceOp, rows: Sequence[Sequence[Tensor]]) -> bool:
        """Whether it waits for nothing, and ends sooner than a thread would wake."""
        definition = op.bound.op
        if not self._is_on_cpus or definition.takes_functions or definition.is_plugin:
            return False
        is_passive = definition.effect is not Effect.WRITES or definition.role is OpRole.ASSIGNMENT
        return is_passive and all(x.owner is None and x._array.size < LARGE for row in rows for x in row)

    def _run_one(self, op: DeviceOp, component: str, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if component in self._remote and op.bound.op.role is OpRole.COLLECTIVE:
            there = self.context.find(component)  # Its members meet in this process, and not there.
            return [self.context.move(y, there) for y in op.run_on(DEFAULT_DEVICE, inputs)]
        return op.run_on(component, inputs)

    def _call_op_by_op(self, op: DeviceOp) -> Sequence[Tensor]:
        if op.bound.op.role is not OpRole.CALL:
            raise UnimplementedError(
                "on remote components, a collective cannot be inside a loop or a branch",
                fix="write that loop or branch in Python",
            )
        with dispatching(self.name):
            return inline(op.attrs["f"], op.inputs)


def _name_of(device: Any) -> Any:
    return device.to_string() if isinstance(device, DeviceSpec) else getattr(device, "name", device)


def _require_eager() -> None:
    if current().graph is not None:
        raise UnimplementedError(
            "a parallel device cannot be used inside a function or a graph",
            fix="call the function inside `with device:`",
        ).also(NotImplementedError)


def _tensor(leaf: Any) -> Tensor:
    if not isinstance(leaf, Operand):
        cause = f"expected a tensor or a variable, but got a {type(leaf).__name__}"
        raise invalid(cause, fix="make it a tensor with constant")
    return leaf.as_tensor()


def _has_collectives(function: Function) -> bool:
    if _has_collectives not in function.derived:
        nodes = reachable(function.roots, {})
        function.derived[_has_collectives] = any(node.role is OpRole.COLLECTIVE for node in nodes)
    return function.derived[_has_collectives]


class _Failures(list[BaseException]):
    @property
    def is_cancelled(self) -> bool:
        return bool(self)


def _together(tasks: Sequence[Callable[[], Sequence[Tensor]]], width: int) -> list[Sequence[Tensor]]:
    """The first runs on the calling thread. Once all have ended, the earliest error is raised."""
    failures = _Failures()
    sources = (*running.sources, failures)
    launch, seat = member.launch or CollectiveLaunch(width), member.seat

    def attempt(k: Any) -> Sequence[Tensor]:
        try:
            with acting_as(launch=launch, seat=(*seat, k)):
                return run_cancellably(sources, tasks[k])
        except BaseException as error:
            failures.append(error.at(f"component {k}") if isinstance(error, OpError) else error)
            return ()
        finally:
            if not seat:  # An inner parallel device may have more ops to run in this launch.
                launch.is_short = True

    others = []
    try:
        for k in range(1, len(tasks)):
            others.append(POOL.submit(keeping_fed_strings(attempt), k))
        first = attempt(0)
        wait(others)
    except BaseException as error:  # Such as an interrupt, which the others should not outlive.
        failures.append(error)
        raise
    if failures:
        raise failures[0]
    return [first, *(future.result() for future in others)]
