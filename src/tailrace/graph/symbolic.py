"""The tensors that ops give while a graph is being built."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tailrace.core import shapes
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.nodes import Output

if TYPE_CHECKING:
    from tailrace.graph.graph import Graph


class SymbolicTensor(Tensor):
    """An output of a node. `Graph.symbol` makes one object for each, so identity can be relied on."""

    __slots__ = ("graph", "output")

    def __init__(self, output: Output, graph: "Graph") -> None:
        self.output, self.graph, self.dtype = output, graph, output.dtype

    @property
    def _array(self) -> Array:  # type: ignore[override]
        if current().graph is None:
            raise self.escaped()
        raise InvalidArgumentError(
            f"tensor {self.name!r} has no value while {self.graph} is being built",
            fix="branch with cond, loop with while_loop and print with tr.print; "
            "Python's if and while, and NumPy, need a value",
        ).also(TypeError)

    def escaped(self) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"tensor {self.name!r} belongs to {self.graph}, and has no value outside it",
            fix="return it from the function or fetch it with a session, rather than keep it",
        ).also(TypeError, ValueError)

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def static(self) -> Static:
        return self.output.static

    @property
    def dims(self) -> Shape:
        return self.output.static.shape

    @property
    def device(self) -> str:
        return self.output.node.device

    def set_shape(self, shape: Any) -> None:
        """Say more about the shape than can be inferred. Nothing checks it when the graph runs."""
        super().set_shape(shape)
        merged, (node, slot) = shapes.merge(self.dims, TensorShape(shape).dims), self.output
        if merged != self.dims:
            node.statics = [replace(x, shape=merged) if k == slot else x for k, x in enumerate(node.statics)]
            node.promised_shapes = {**node.promised_shapes, slot: merged}

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<tr.Tensor {self.name!r} shape={self.shape} dtype={self.dtype}>"

    __str__ = __repr__
