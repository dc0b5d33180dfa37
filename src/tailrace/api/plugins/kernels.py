"""What users write kernels with, and one kernel's life on one node."""

import operator
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailrace.api.plugins import user_code
from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OutOfRangeError, listing
from tailrace.core.expr import Expr
from tailrace.core.opdef import Attrs, OpDef
from tailrace.core.shapes import TensorShape
from tailrace.core.static import Static
from tailrace.ops.lists.variants import blank
from tailrace.runtime.jit.steps import step_id


@dataclass(frozen=True)
class NodeInfo:
    """What a kernel is created for. An eager op's `name` is that of the op."""

    name: str
    op: str
    attrs: Mapping[str, Any]

    def get_attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise NotFoundError(f"there is no attribute {name!r}", fix=f"the op has {listing(self.attrs)}")
        return self.attrs[name]


class ComputeContext:
    """One call of a kernel. Inputs and outputs are counted with lists flattened."""

    def __init__(self, inputs: Sequence[Array], output_dtypes: Sequence[DType]) -> None:
        self.num_inputs, self.num_outputs = len(inputs), len(output_dtypes)
        self.step_id = step_id()  # The same for all the kernels of one run.
        self._inputs, self._dtypes = inputs, output_dtypes
        self._outputs: dict[int, Array] = {}
        self._allocated: set[int] = set()

    def input(self, index: int) -> Array:
        """A copy, which the kernel may change or keep."""
        return self._inputs[_position(index, self.num_inputs, "input")].copy()

    def expected_output_dtype(self, index: int) -> DType:
        return self._dtypes[_position(index, self.num_outputs, "output")]

    def set_output(self, index: int, value: Any) -> None:
        """It takes a copy."""
        self._outputs[index] = user_code.owned(value, self.expected_output_dtype(index), f"output {index}")
        self._allocated.discard(index)

    def allocate_output(self, index: int, shape: Any) -> Array:
        """Zeros, to be filled in before `compute` returns."""
        dtype, dims = self.expected_output_dtype(index), TensorShape(shape).lengths
        if not shapes.is_known(dims):
            raise InvalidArgumentError(f"cannot allocate output {index} with the shape {shapes.show(dims)}")
        array = self._outputs[index] = np.array(blank(dims, dtype), order="C")
        self._allocated.add(index)
        return array

    def _finish(self) -> list[Array]:
        if missing := [k for k in range(self.num_outputs) if k not in self._outputs]:
            raise InvalidArgumentError(f"the kernel did not set output {listing(missing)}")
        for index in list(self._allocated):
            self.set_output(index, self._outputs[index])
        return [self._outputs[k] for k in range(self.num_outputs)]


def _position(index: int, count: int, noun: str) -> int:
    if not 0 <= operator.index(index) < count:
        raise OutOfRangeError(f"there is no {noun} {index}: the op has {count}")
    return index


class Kernel(ABC):
    """One is created for each node in each session. Several threads may be in `compute` at once."""

    def __init__(self, node: NodeInfo) -> None:
        self.node = node

    @abstractmethod
    def compute(self, context: ComputeContext) -> None:
        """Set or allocate every output."""

    def delete(self) -> None:  # noqa: B027
        """Called once, when nothing can run the node any more, or when the process ends."""


@dataclass(frozen=True, eq=False)
class KernelDef:
    """A registered kernel. `constraints` has the dtypes that it takes, for some type attributes."""

    op: str
    device_type: str
    constraints: Mapping[str, tuple[DType, ...]]
    priority: int = 0
    label: str = ""
    create: Callable[[NodeInfo, OpDef], Kernel] | None = field(default=None, repr=False)
    expr: Callable[[Sequence[Any], Attrs], Expr | None] | None = field(default=None, repr=False)

    def takes(self, attrs: Attrs) -> bool:
        return all(
            set(attrs[name] if isinstance(attrs[name], tuple) else [attrs[name]]) <= set(allowed)
            for name, allowed in self.constraints.items()
        )

    def overlaps(self, other: "KernelDef") -> bool:
        """Whether some node could be given to either."""
        shared = self.constraints.keys() & other.constraints.keys()
        return (self.device_type, self.label) == (other.device_type, other.label) and all(
            set(self.constraints[name]) & set(other.constraints[name]) for name in shared
        )


class FunctionKernel(Kernel):
    """The short form: a function from arrays to arrays."""

    def __init__(
        self, function: Callable[..., Any], wanted: Sequence[str], node: NodeInfo, op: OpDef
    ) -> None:
        super().__init__(node)
        self._function, self._op = function, op
        self._keywords = {name: node.attrs[name] for name in wanted}

    def compute(self, context: ComputeContext) -> None:
        op, attrs = self._op, self.node.attrs
        inputs = op.group(attrs, [context.input(k) for k in range(context.num_inputs)])
        result = self._function(*inputs, **self._keywords)
        for index, value in enumerate(flat_results(op, attrs, result, "the kernel")):
            context.set_output(index, value)


def flat_results(op: OpDef, attrs: Attrs, result: Any, what: str) -> list[Any]:
    """Like `OpDef.flatten`, but it trusts nothing."""
    count = len(op.outputs)
    parts = user_code.counted(result, count, what) if count > 1 else [result][:count]
    flat: list[Any] = []
    for argument, part in zip(op.outputs, parts, strict=True):
        if argument.is_list:
            flat += user_code.counted(part, len(argument.dtypes(attrs)), f"for {argument.name!r}, {what}")
        else:
            flat.append(part)
    return flat


class Instance:
    """A created kernel, behind the checks. It must not refer to its node, whose death is its own."""

    def __init__(self, op: OpDef, definition: KernelDef, node_name: str, attrs: Attrs) -> None:
        self._op = op
        self._attrs = {name: x for name, x in attrs.items() if name not in ("_node", "_context")}
        node = NodeInfo(node_name, op.name, user_code.lent_attrs(attrs, op.attrs))
        self._kernel = user_code.call("creating the kernel", definition.create, node, op)  # type: ignore[arg-type]
        self._takes = [dtypes.resource if a.is_reference else x for a in op.inputs for x in a.dtypes(attrs)]
        self._gives = op.output_dtypes(attrs)
        if type(self._kernel).delete is not Kernel.delete:
            weakref.finalize(self, self._kernel.delete)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The shape function vets the inputs, and then the outputs."""
        promised = self._op.infer(self._attrs, [Static(t, x.shape, x) for t, x in zip(self._takes, inputs)])  # noqa: B905
        context = ComputeContext(inputs, self._gives)
        user_code.call("the kernel", self._kernel.compute, context)
        outputs = context._finish()
        for index, (output, static) in enumerate(zip(outputs, promised, strict=True)):
            if not shapes.compatible(output.shape, static.shape):
                raise InvalidArgumentError(
                    f"the kernel gave output {index} the shape {shapes.show(output.shape)}, "
                    f"but it must be {shapes.show(static.shape)}",
                    fix="make the kernel agree with the op's shape function",
                )
        return outputs
