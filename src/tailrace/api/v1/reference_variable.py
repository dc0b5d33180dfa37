"""TF1's first kind of variable, whose node gives a reference to its value rather than a handle.

tailrace's ops take either kind. In the variable's own graph this one uses the ops that TensorFlow requires,
so that TensorFlow can import the graph. A branch or a loop's body takes the reference as a handle.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from tailrace.api.control.graph_scopes import control_dependencies
from tailrace.api.state.variable import GraphVariable
from tailrace.core import registry
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import resource
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.tensor import Tensor
from tailrace.graph.build.node_scopes import changed
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import Trace


class ReferenceVariable(GraphVariable):
    """Its name is that of a tensor which a session can fetch or feed."""

    snapshot: SymbolicTensor  # What ops read. It shares the variable's memory, and so sees later updates.

    def _add_nodes(self, scope: str, value: Tensor, shape: Shape) -> Tensor:
        declared = {"dtype": value.dtype, "shape": TensorShape(shape), "shared_name": scope[:-1]}
        reference = self.graph_element = raw.VariableV2(**declared, name=scope)
        self.initializer = raw.Assign(reference, value, validate_shape=shape is not None, name="Assign").op
        self.snapshot = raw.Identity(reference, name="read")
        return reference.handle

    @property
    def is_in_own_graph(self) -> bool:
        return current().graph is self.graph

    @property
    def handle(self) -> Tensor:
        handle = super().handle
        return self._plain_handle if isinstance(current().graph, Trace) else handle

    @handle.setter
    def handle(self, handle: Tensor) -> None:
        self._handle = handle

    @cached_property
    def _plain_handle(self) -> Tensor:
        """For a function, to which the reference itself would be a value."""
        with self.graph.as_default(), changed(self.graph, prefix="", control_inputs=()):
            op = registry.lookup("Identity")
            node = self.graph.add(
                op, [self.graph.adopt(self._handle)], {"T": resource}, f"{self.op.name}/handle"
            )
        return self.graph.symbol(node.outputs[0])

    def _updated(self, read_value: bool = True) -> Any:
        update = super()._updated(read_value=False)
        with control_dependencies([update]):
            return self.read_value() if read_value else update

    def as_tensor(self) -> Tensor:
        return self.snapshot if self.is_in_own_graph else super().as_tensor()

    def read_value(self) -> Tensor:
        return raw.Identity(self.as_tensor(), name="read")

    def is_initialized(self) -> Any:
        if not self.is_in_own_graph:
            return super().is_initialized()
        return raw.IsVariableInitialized(self.handle, dtype=self.dtype)

    def initialized_value(self) -> Tensor:
        """With TF1's own branches, since TensorFlow passes no reference to a function."""
        if not self.is_in_own_graph:
            return super().initialized_value()
        has_value = self.is_initialized()
        with self.graph.control_dependencies([raw.Identity(raw.Switch(has_value, has_value)[1])]):
            present = raw.Snapshot(self.graph_element)
        return raw.Merge([raw.Switch(self.initial_value, has_value)[0], present])[0]

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        return raw.GatherV2(self.as_tensor(), indices, 0, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        return raw.GatherNd(self.as_tensor(), indices, name=name)


def _update(method: str, op_name: str) -> Callable[..., Any]:
    def update(
        self: ReferenceVariable,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        if not self.is_in_own_graph:
            return getattr(GraphVariable, method)(self, value, use_locking, name, read_value)
        updated = getattr(raw, op_name)(self.handle, self._fitting(value), name=name)
        return updated if read_value else updated.op

    return update


def _row_scatter(method: str, op_name: str) -> Callable[..., Any]:
    def scatter(
        self: ReferenceVariable, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Any:
        if not self.is_in_own_graph or not hasattr(sparse_delta, "indices"):
            return getattr(GraphVariable, method)(self, sparse_delta, use_locking, name)
        values = convert_to_tensor(sparse_delta.values, self.dtype)
        return getattr(raw, op_name)(self.handle, sparse_delta.indices, values, name=name)

    return scatter


def _point_scatter(method: str, op_name: str) -> Callable[..., Any]:
    def scatter(self: ReferenceVariable, indices: Any, updates: Any, name: str | None = None) -> Any:
        if not self.is_in_own_graph:
            return getattr(GraphVariable, method)(self, indices, updates, name)
        return getattr(raw, op_name)(self.handle, indices, convert_to_tensor(updates, self.dtype), name=name)

    return scatter


for _method, _op_name in (("assign", "Assign"), ("assign_add", "AssignAdd"), ("assign_sub", "AssignSub")):
    setattr(ReferenceVariable, _method, _update(_method, _op_name))
for _kind in ("Update", "Add", "Sub", "Mul", "Div", "Max", "Min"):
    _method = f"scatter_{_kind.lower()}"
    setattr(ReferenceVariable, _method, _row_scatter(_method, f"Scatter{_kind}"))
for _kind in ("Update", "Add", "Sub", "Max", "Min"):
    _method = f"scatter_nd_{_kind.lower()}"
    setattr(ReferenceVariable, _method, _point_scatter(_method, f"ScatterNd{_kind}"))
for _name in ("add", "sub", "mul", "truediv"):  # `variable += x` gives a tensor, and changes nothing.
    setattr(ReferenceVariable, f"__i{_name}__", getattr(GraphVariable, f"__{_name}__"))
