"""One way to write a model, whether its ops then run at once or are traced into a function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from tailrace.api.graphs.functions import FunctionDefinition
from tailrace.core import dtypes
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tailrace.core.process.with_blocks import block
from tailrace.core.scope import PLAIN, current, entered, intercept
from tailrace.core.shapes import TensorShape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import Trace, function_name
from tailrace.graph.names import check_node_name
from tailrace.graph.proto.messages import encode_attr
from tailrace.runtime.devices.context import Context, active, dispatching
from tailrace.runtime.eager.op_builder import Op


class OutputList(list[Tensor | None]):
    def resize(self, count: int) -> None:
        """Make room for this many outputs. What it held is discarded."""
        if count < 0:
            raise InvalidArgumentError(f"a list cannot have {count} outputs")
        self[:] = [None] * count


class Execution(ABC):
    """Where ops go. Functions are registered with, and found in, an eager context."""

    def __init__(self, context: Context | None = None) -> None:
        self._context = context or active().context

    @property
    def eager_context(self) -> Context:
        return self._context

    @abstractmethod
    def as_default(self) -> AbstractContextManager[Any]:
        """Inside this block, every op goes here: `tr.add` and the operators too."""

    def new_op(self, op_type: str | None = None, name: str | None = None) -> "ExecutionOp":
        op = ExecutionOp(self, self._context)
        if op_type is not None:
            op.set_type(op_type)
        return op if name is None else op.set_name(name)

    def register_function(self, function: Any) -> str:
        return self._context.functions.add(function)

    def remove_function(self, name: str) -> None:
        self._context.functions.remove(name)

    def add_parameter(self, dtype: Any, shape: Any = None) -> SymbolicTensor:
        raise InvalidArgumentError("an eager execution has no parameters", fix="use a TracingExecution")

    def finalize(self, outputs: Iterable[Any]) -> FunctionDefinition:
        raise InvalidArgumentError(
            "an eager execution cannot become a function", fix="use a TracingExecution"
        )


class EagerExecution(Execution):
    @block
    def as_default(self) -> Iterator[Self]:
        with entered(PLAIN) if current().graph else nullcontext():
            is_active = self._context is active().context
            with nullcontext() if is_active else dispatching(chosen_context=self._context):
                yield self


class TracingExecution(Execution):
    def __init__(self, name: str, engine: str = "graphdef", context: Context | None = None) -> None:
        if engine != "graphdef":
            raise InvalidArgumentError(f"there is no tracing engine {engine!r}", fix="use 'graphdef'")
        super().__init__(context)
        self.graph = Trace(check_node_name(name))

    @property
    def eager_context(self) -> Context:
        raise InvalidArgumentError("a tracing execution is not eager")

    def as_default(self) -> AbstractContextManager[Any]:
        self._check_open()
        return nullcontext() if current().graph is self.graph else self.graph.as_default()

    def _check_open(self) -> None:
        if self.graph.finalized:
            raise FailedPreconditionError(f"{self.graph} is finalized already")

    def add_parameter(self, dtype: Any, shape: Any = None) -> SymbolicTensor:
        """None or -1 stands for an unknown length."""
        self._check_open()
        return self.graph.parameter(Static(dtypes.as_dtype(dtype), TensorShape(shape).lengths), "input")

    def own(self, x: Any) -> SymbolicTensor:
        if not isinstance(x, SymbolicTensor) or x.graph is not self.graph:
            raise InvalidArgumentError(
                f"a traced op takes only the tensors of {self.graph}",
                fix="make the value a parameter or a Const",
            )
        return x

    def finalize(self, outputs: Iterable[Any]) -> FunctionDefinition:
        self._check_open()
        results = list(outputs)
        if any(isinstance(x, Tensor) and not isinstance(x, SymbolicTensor) for x in results):
            raise UnimplementedError("an eager tensor cannot be the output of a trace", fix="make it a Const")
        function = self.graph.function(list(map(self.own, results)))
        if self.graph.captures:
            raise InvalidArgumentError(f"{self.graph} uses tensors from outside", fix="make them parameters")
        function.name = self.graph.name
        definition = FunctionDefinition.of(function)
        self.graph.finalize()
        return definition


class ExecutionOp:
    """Set its type, then its name, which only a traced op needs, and then its attributes."""

    def __init__(self, execution: Execution, context: Context) -> None:
        self._execution, self._context = execution, context
        self._op: Op | None = None
        self._name: str | None = None

    def set_type(self, op_type: str) -> Self:
        if self._op:
            raise FailedPreconditionError(f"the op has the type {self._op.name} already")
        self._op = Op(op_type, self._context)
        return self

    def set_name(self, name: str) -> Self:
        self._typed()
        if self._name is not None:
            raise FailedPreconditionError(f"the op has the name {self._name!r} already")
        self._name = check_node_name(name)
        return self

    def _typed(self) -> Op:
        if self._op is None:
            raise FailedPreconditionError("the op's type must be set first")
        return self._op

    def _named(self) -> Op:
        op = self._typed()
        if self._name is None and isinstance(self._execution, TracingExecution):
            raise FailedPreconditionError("a traced op's name must be set first")
        return op

    def set_attr(self, name: str, value: Any, kind: str | None = None) -> Self:
        self._named().set_attr(name, value, kind)
        return self

    def set_device(self, device: str) -> Self:
        self._typed().device = device
        return self

    def execute(self, inputs: Sequence[Any] = (), outputs: OutputList | None = None) -> list[Tensor]:
        """A list argument is given as a list. `outputs` is the room for the results, and then holds them."""
        op, execution = self._named(), self._execution
        groups = [list(x) if isinstance(x, list | tuple) else x for x in inputs]
        if isinstance(execution, TracingExecution):
            groups = [[*map(execution.own, x)] if isinstance(x, list) else execution.own(x) for x in groups]
        with execution.as_default():
            for x in groups:
                (op.add_input_list if isinstance(x, list) else op.add_input)(x)
            room = len(outputs) if outputs else None
            results = self._trace(op, room) if current().graph else op.execute(room)
        if outputs is not None:
            outputs[:] = results
        return results

    def _trace(self, op: Op, room: int | None) -> list[Tensor]:
        proceed, nodes = current().handler, current().graph.nodes
        with intercept(lambda bound, inputs, _: proceed(bound, inputs, self._name)):
            results = op.execute(room)
        node, attrs = next(reversed(nodes.values())), op.attrs
        node.hints = {key: encode_attr(attrs.kinds[key], x) for key, x in attrs.items() if key[:1] == "_"}
        return results


def run_model(
    model: Callable[[Execution, Sequence[Tensor]], Sequence[Tensor | None]],
    execution: Execution,
    inputs: Sequence[Tensor],
    *,
    use_function: bool = False,
) -> list[Tensor | None]:
    """What `model(execution, inputs)` gives. With `use_function` it is traced, and the trace is called."""
    if not use_function:
        with execution.as_default():
            return list(model(execution, inputs))
    tracing = TracingExecution(function_name("model").lstrip("_"), context=execution._context)
    returned = run_model(model, tracing, [tracing.add_parameter(x.dtype, x.dims) for x in inputs])
    name = execution.register_function(tracing.finalize(x for x in returned if x is not None))
    try:
        results = iter(execution.new_op(name, name).execute(inputs))
    finally:
        execution.remove_function(name)
    return [None if x is None else next(results) for x in returned]
