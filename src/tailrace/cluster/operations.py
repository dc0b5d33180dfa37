"""The ops and functions that one client runs on a worker, from their messages."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tailrace.cluster.client_rewrites import ONEDNN_ADVICE, is_onednn_op, restore_plain_ops
from tailrace.cluster.dataflow import Dataflow, Transport, has_transfers
from tailrace.cluster.limits import refuse_callbacks
from tailrace.cluster.remote import ANONYMOUS
from tailrace.cluster.rendezvous import RECV_OPS, SEND_OPS
from tailrace.cluster.worker import Worker
from tailrace.core import dtypes, protos, registry, shapes
from tailrace.core.bound_op import BoundOp
from tailrace.core.caches import BoundedCache
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, UnimplementedError, listing
from tailrace.core.opdef import LABEL
from tailrace.core.protos.cluster import Operation
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import call_op
from tailrace.graph.nodes import Node, refuse_stubs
from tailrace.graph.passes.reachability import reachable
from tailrace.graph.proto.importer import ImportedFunction, ImportedLibrary
from tailrace.runtime.devices.context import Context
from tailrace.runtime.devices.device import Device
from tailrace.runtime.devices.multi_device import devices_named_by, function_of_op, run_spanning

_MOST_REMEMBERED = 4096
_LONGEST_REMEMBERED = 4096
_FEW_ELEMENTS = 256  # No op makes a great deal of so few, unless they are sizes.
_SIZES = (dtypes.int32, dtypes.int64)


class Operations:
    def __init__(
        self,
        worker: Worker,
        context: Context,
        cpus: Mapping[str, Device],
        device: Callable[[str], Device],
        meet: Callable[[Sequence[str]], None],
    ) -> None:
        """`device` finds one of the `cpus` by name, and `meet` adds other tasks' devices to the context."""
        self._worker, self._context, self._cpus = worker, context, cpus
        self._device, self._meet = device, meet
        self._library = ImportedLibrary()
        self._known = BoundedCache[bytes, tuple[BoundOp, Device, list[dtypes.DType]]](_MOST_REMEMBERED)

    def register(self, request: Any) -> None:
        functions = self._library.functions
        for definition in (*request.library.function, request.function_def):
            known = functions.get(name := definition.signature.name)
            if registry.find(name):
                raise InvalidArgumentError(f"the function {name!r} has the name of an op")
            own = protos.FunctionDef()  # The request may hold much else.
            own.CopyFrom(definition)
            restore_plain_ops(own)
            if known is None or known.definition != own:
                functions[name] = ImportedFunction(own, self._library)
                if known:
                    self._known.clear()

    def remove(self, name: str) -> None:
        if self._library.functions.pop(name, None):
            for key, (bound, _, _) in list(self._known.items()):
                if bound.op.takes_functions:
                    self._known.pop(key, None)

    def clear(self) -> None:
        self._library.functions.clear()
        self._known.clear()

    def run(self, operation: Operation, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """It takes the operation's inputs and id out of it."""
        del operation.op_inputs[:]
        operation.id = 0
        key = operation.SerializeToString(deterministic=True)
        bound, device, types = self._known.get(key) or self._bind(operation, key)
        given = [x.dtype for x in inputs]
        if given != types:
            bound.op.check_inputs(bound.attrs, given)
        if bound.op.takes_functions:
            return self._call(bound, inputs, device)
        if any(x.owner for x in inputs):
            inputs = [self._fetch(x, device) if x.owner else x for x in inputs]
        self._admit(bound, inputs)
        for x in inputs:
            if x.dtype is dtypes.resource and self._context.has_device(x.device):
                device = self._cpus.get(x.device, device)
        return device.execute(bound, inputs, None)

    def _fetch(self, x: Any, device: Device) -> Tensor:
        if x.owner.comes_first:  # It is packed.
            x = x.payload.get(device.name, x)
        return self._context.move(x, device) if x.owner else x

    def _admit(self, bound: BoundOp, inputs: Sequence[Tensor]) -> None:
        """Refuse an op whose outputs would not fit, before it takes the memory."""
        size = 0
        if not inputs or any(x.dtype in _SIZES or x._array.size > _FEW_ELEMENTS for x in inputs):
            with suppress(Exception):  # Whatever is wrong, the op reports it when it runs.
                outputs = bound.op.infer(bound.attrs, [x.static for x in inputs])
                size = sum((shapes.size(x.shape) or 0) * (x.dtype.size or 8) for x in outputs)
        if bound.op.name == "AssignVariableOp":
            size = inputs[1]._array.nbytes
        self._worker.memory.admit(size)

    def _bind(self, operation: Operation, key: bytes) -> tuple[BoundOp, Device, list[dtypes.DType]]:
        name = "Identity" if operation.name == "_EagerConst" else operation.name
        if function := self._library.functions.get(name):
            bound = call_op(self._vetted(function.given(operation.attrs)))
        else:
            refuse_callbacks([Node(name, name, (), {})], self._worker.allow_plugins)
            op = registry.lookup(name)
            given = {
                k: self._library.decode(x) for k, x in operation.attrs.items() if k[:1] != "_" or k == LABEL
            }
            if given.get("shared_name") == ANONYMOUS.encode():
                del given["shared_name"]
            bound = BoundOp(op, op.bind(given) | ({LABEL: given[LABEL].decode()} if LABEL in given else {}))
            if op.takes_functions:
                self._vetted(function_of_op(bound))
        types = [dtype for argument in bound.op.inputs for dtype in argument.dtypes(bound.attrs)]
        entry = bound, self._device(operation.device), types
        return self._known.put(key, entry) if len(key) <= _LONGEST_REMEMBERED else entry

    def _vetted(self, function: Any) -> Any:
        self._refuse(reachable(function.roots, dict.fromkeys(function.params)))
        return function

    def _refuse(self, nodes: Sequence[Node]) -> None:
        if self._worker.allow_plugins and any(node.is_stub for node in nodes):
            registry.discover()
        refuse_callbacks(nodes, self._worker.allow_plugins)
        if found := [node.op_name for node in nodes if is_onednn_op(node.op_name)]:
            raise UnimplementedError(f"the worker lacks {listing(sorted(set(found)))}", fix=ONEDNN_ADVICE)
        refuse_stubs([node for node in nodes if node.is_stub])

    def _call(self, bound: BoundOp, inputs: Sequence[Tensor], device: Device) -> Sequence[Tensor]:
        names = devices_named_by(bound)
        self._worker.memory.admit()
        if names <= {device.name} and not any(x.owner for x in inputs):
            return device.execute(bound, inputs, None)
        self._meet(list(names))
        if packed := next((x.owner for x in inputs if x.owner and x.owner.comes_first), None):
            outputs = packed.run(self._context, bound, inputs, None, device.name)
        else:
            outputs = run_spanning(self._context, function_of_op(bound), inputs, device)
        return [self._context.move(x, device) if x.owner else x for x in outputs]

    def run_component(
        self, operation: Operation, inputs: Sequence[Tensor], transport: Transport
    ) -> Sequence[Tensor]:
        if (function := self._library.functions.get(operation.name)) is None:
            raise NotFoundError(f"no function named {operation.name!r} is registered")
        device = self._device(operation.device)
        self._worker.memory.admit()
        if [x.dtype for x in inputs] != [x.dtype for x in function.params]:
            raise InvalidArgumentError(f"the inputs do not suit function {function.name!r}")
        if Dataflow not in function.derived:
            function.derived[Dataflow] = self._component(function)
        ready, inputs = function.derived[Dataflow], [self._fetch(x, device) if x.owner else x for x in inputs]
        try:
            if isinstance(ready, BoundOp):
                return device.execute(ready, inputs, None)
            return [device.copy_in(x) for x in ready.run(inputs, device.execute, transport)]
        except OpError as error:
            raise error.at(f"function {function.name!r}") from None

    def _component(self, function: ImportedFunction) -> Dataflow | BoundOp:
        if not has_transfers(function):
            return call_op(self._vetted(function))
        nodes = [node for node in function.graph if node.op_name not in (*SEND_OPS, *RECV_OPS)]
        self._refuse(nodes)
        for callee in dict.fromkeys(callee for node in nodes for callee in node.functions):
            self._vetted(callee)
        return Dataflow(function)
