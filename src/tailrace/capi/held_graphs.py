"""What C's view of a graph adds to it: a handle for each operation, a lock, and a count of its owners."""

import gc
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from tailrace.capi.boundary import FROM_C, Pointer, drop, lookup, new_handle
from tailrace.capi.values import items
from tailrace.core import protos
from tailrace.core.errors import InvalidArgumentError, OutOfRangeError
from tailrace.core.process.locks import new_lock
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation, SymbolicTensor
from tailrace.graph.nodes import Output

if TYPE_CHECKING:
    from tailrace.saving.load.sessions import SaverSandbox

# A TF_Output or TF_Input. Its number has not been checked.
Endpoint: TypeAlias = tuple[Operation, int]

_SHARE_OF_TIME_COLLECTING = 0.2


class HeldGraph:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.lock = graph, new_lock()
        self.sandbox: SaverSandbox | None = None  # for all the sessions of a loaded model
        self.is_imported = False
        self.handle_data: dict[Output, protos.HandleData] = {}  # as the client has set it
        self._owners = 1
        self._handles: dict[Operation, Pointer] = {}
        self._listed: list[Operation] = []
        _held[graph] = self

    def handle(self, operation: Operation) -> Pointer:
        with self.lock:
            if operation not in self._handles:
                self._handles[operation] = new_handle(operation)
            return self._handles[operation]

    def operation_at(self, position: int) -> Operation | None:
        if len(self._listed) <= position < len(self.graph.nodes):
            self._listed = self.graph.get_operations()
        return self._listed[position] if position < len(self._listed) else None

    def tensor(self, endpoint: Endpoint) -> SymbolicTensor:
        self.graph.as_graph_element(endpoint[0])
        return tensor_at(endpoint)

    def check_live(self) -> None:
        """For what was begun in it, and may outlast it."""
        if not self._owners:
            raise InvalidArgumentError("the TF_Graph is deleted")

    def retain(self) -> None:
        with self.lock:
            self._owners += 1

    def release(self) -> None:
        with self.lock:
            self._owners -= 1
            if self._owners:
                return
        del _held[self.graph]
        while self._handles:
            drop(self._handles.popitem()[1], Operation)
        del self.graph, self._listed, self.handle_data
        if self.is_imported:
            _collector.collect()


class _Collector:
    """A graph is full of cycles, and Python cannot tell that these few objects hold a model's weights."""

    _due = 0.0

    def collect(self) -> None:
        if (start := time.monotonic()) >= self._due:
            gc.collect()
            self._due = start + (time.monotonic() - start) / _SHARE_OF_TIME_COLLECTING


_held: dict[Graph, HeldGraph] = {}
_collector = _Collector()


def holder(operation: Operation) -> HeldGraph:
    if operation.graph not in _held:
        raise InvalidArgumentError(f"the graph of {operation.name!r} has been deleted")
    return _held[operation.graph]


def handle_of(operation: Operation) -> Pointer:
    return holder(operation).handle(operation)


def output_of(tensor: SymbolicTensor) -> tuple[Pointer, int]:
    """The fields of its TF_Output."""
    return handle_of(tensor.op), tensor.value_index


def endpoint_at(struct: Pointer) -> Endpoint:
    return lookup(Operation, struct.oper), struct.index


def endpoints(pointer: Pointer, count: int) -> Sequence[Endpoint]:
    return list(map(endpoint_at, items(pointer, count)))


def operations(pointer: Pointer, count: int) -> Sequence[Operation]:
    return [lookup(Operation, handle) for handle in items(pointer, count)]


def tensor_at(endpoint: Endpoint) -> SymbolicTensor:
    operation, index = endpoint
    if not 0 <= index < len(outputs := operation.node.outputs):
        raise OutOfRangeError(
            f"{operation.node.place} has {len(outputs)} outputs, so none has the number {index}"
        )
    return operation.graph.symbol(outputs[index])


FROM_C[Endpoint] = endpoint_at
