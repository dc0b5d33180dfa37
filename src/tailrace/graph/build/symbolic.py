"""The tensors that ops give while a graph is being built."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tailrace.core import shapes
from tailrace.core.dtypes import Array, resource
from tailrace.core.errors import InvalidArgumentError, OperatorNotAllowedInGraphError, OutOfRangeError
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.inference import Deferred
from tailrace.graph.build.operation import Operation, run_in_session
from tailrace.graph.nodes import Output

if TYPE_CHECKING:
    from tailrace.graph.build.graph import Graph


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
        ).also(OperatorNotAllowedInGraphError)

    def numpy(self) -> Any:
        try:
            return super().numpy()
        except InvalidArgumentError as error:
            raise error.also(AttributeError) from None  # In TensorFlow, it lacks the method.

    def escaped(self) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"tensor {self.name!r} belongs to {self.graph}, and has no value outside it",
            fix="return it from the function or fetch it with a session, rather than keep it",
        ).also(TypeError, ValueError)

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def op(self) -> "Operation":
        return self.graph.operation(self.output.node)

    @property
    def value_index(self) -> int:
        return self.output.slot

    def consumers(self) -> list["Operation"]:
        return list(map(self.graph.operation, self.graph.readers(self.output)))

    def eval(self, feed_dict: Mapping[Any, Any] | None = None, session: Any = None) -> Any:
        return run_in_session(self, feed_dict, session)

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
        if self.graph.deferred is Deferred.BAD_SHAPES and not self.shape.is_compatible_with(shape):
            return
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


class GraphTensor(SymbolicTensor):
    """In a graph that is not a function's, `==` is identity, so that tensors can be the keys of feeds."""

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def escaped(self) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"tensor {self.name!r} belongs to a graph that is not the default one, and has no value",
            fix="build on it inside `with graph.as_default():`, and get its value from a session",
        ).also(TypeError, ValueError)


class ReferenceTensor(GraphTensor):
    """A TF1 reference. It stands for the variable's value, but ops that change that take its `handle`."""

    __slots__ = ("handle",)

    def __init__(self, output: Output, graph: "Graph") -> None:
        super().__init__(output, graph)
        self.dtype, self.handle = output.value_dtype, GraphTensor(output, graph)

    @property
    def static(self) -> Static:
        return self.output.static.content or Static(self.dtype)

    @property
    def dims(self) -> Shape:
        return self.static.shape

    def set_shape(self, shape: Any) -> None:
        Tensor.set_shape(self, shape)


def graph_tensor_class(output: Output) -> type[GraphTensor]:
    if output.slot >= len(output.node.dtypes):
        raise OutOfRangeError(f"there is no tensor {output.name!r}: {output.node.place} has fewer outputs")
    return ReferenceTensor if output.dtype is resource and output.is_reference else GraphTensor
