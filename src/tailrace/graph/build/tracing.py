"""Run Python code with a graph as the scope, and keep what it did as a function.

    trace = Trace("double")
    with trace.as_default():
        x = trace.parameter(Static(float32, (None,)))
        closure = trace.finish({"y": x + x})
    closure([tensor])["y"]

Tensors from outside that the code uses become further parameters, its captures. They are passed
with every call, so a tape sees them, and so a variable's handle stays the variable's.
"""

import itertools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from types import FrameType
from typing import Any

import numpy as np

from tailrace.core import dispatch, dtypes, nest, registry
from tailrace.core.bound_op import BoundOp, is_differentiable
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import Array
from tailrace.core.eager_execution import default_context, foreign_router, jit
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.paths.file_policy import with_fed_strings
from tailrace.core.scope import PLAIN, Scope, current, entered
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.replay import Replay, inline
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.effects import EffectOrder
from tailrace.graph.inference import Deferred
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder, placeholder_like

_PACKAGE = __file__.removesuffix(os.path.join("graph", "build", "tracing.py"))
_serials = itertools.count(1)


def function_name(stem: str) -> str:
    """A legal name that no other function of this process has."""
    return f"__inference_{re.sub(r'[^A-Za-z0-9_]', '_', stem).removeprefix('__inference_')}_{next(_serials)}"


def _calling_line() -> tuple[str, int] | None:
    """That of the nearest caller outside tailrace."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


class Trace(Graph):
    building_function = True
    is_control_flow = False  # Whether it is a branch, or a loop's body or condition.

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.outer = current()
        if self.outer.graph is not None:  # A plain call is checked again when it is inlined.
            self.deferred = Deferred.BAD_VALUES
        self.params: list[SymbolicTensor] = []
        self.captures: dict[int, tuple[Tensor, Output]] = {}  # by the identity of the outer tensor
        self.examples: dict[Output, Tensor] = {}  # The arguments of the call that is being traced.
        # If a list, it gains the name of each variable that is made while this or an inner trace is open.
        self.new_variables: list[str] | None = None
        self._effects = EffectOrder()

    def parameter(self, static: Static, name: str = "arg") -> SymbolicTensor:
        self.params.append(self.symbol(self._placeholder(static, name)))
        return self.params[-1]

    def _placeholder(self, static: Static, name: str) -> Output:
        output = placeholder_like(self.unique_name(re.sub(r"\W", "_", name, flags=re.ASCII)), static)
        self.insert([output.node])
        return output

    def adopt(self, x: Tensor) -> Output:
        if isinstance(x, SymbolicTensor) and x.graph is self:
            node, value = x.output.node, x.static.value
            if value is None or not node.inputs or node.effect or is_differentiable(x.dtype):
                return x.output
            # Known shape arithmetic becomes a constant, so that its users need not wait for a tensor.
            return self.constant(Tensor(value, x.dtype))
        if id(x) not in self.captures:
            static = x.static
            if static.value is not None and not is_differentiable(x.dtype) and not self._encloses(x):
                return self.constant(Tensor(static.value, x.dtype))
            static = static if isinstance(x, SymbolicTensor) else static.without_value()
            self.captures[id(x)] = x, self._placeholder(static, "capture")
        return self.captures[id(x)][1]

    def _encloses(self, x: Tensor) -> bool:
        """Whether it has escaped from one of this trace's branches or loops, which may never run."""
        graph = x.graph if isinstance(x, SymbolicTensor) else None
        while isinstance(graph, Trace) and graph is not self:
            graph = graph.outer.graph
        return graph is self

    def nodes_behind(self, items: Iterable[Any]) -> list[Node]:
        """A session runs only what is needed, so what waits for a node of its graph captures a sign of it."""
        items, graph = list(items), (outside := outermost()).graph
        if graph is not None and (awaited := [x for x in items if getattr(x, "graph", None) is graph]):
            with entered(outside), graph.control_dependencies(awaited):
                sign = convert_to_tensor(0.0)
            self.adopt(sign)
        return super().nodes_behind(items)

    def added(self, node: Node) -> None:
        self._effects.append(node)
        node.origin = _calling_line()

    def function(self, results: Sequence[Tensor]) -> Function:
        """Its parameters are the declared ones, and then the captures."""
        outputs = [self.adopt(x) for x in results]
        params = [*(x.output for x in self.params), *(inner for _, inner in self.captures.values())]
        function = Function(function_name(self.name), params, outputs, self._effects.last_write)
        function.graph = self
        return function

    def finish(self, returned: Any) -> "Closure":
        """`returned` is any structure of tensors, of values that can become tensors, and of None."""
        leaves, structure = nest.flatten(returned)
        with self.as_default():
            results = [self._result(leaf) for leaf in leaves if leaf is not None]
        function = self.function(results)
        captures = [outer for outer, _ in self.captures.values()]
        return Closure(function, captures, structure, [leaf is not None for leaf in leaves])

    def _result(self, leaf: Any) -> Tensor:
        try:
            return convert_to_tensor(leaf)
        except InvalidArgumentError:
            raise InvalidArgumentError(
                f"{self} returned a {type(leaf).__name__}, which cannot become a tensor",
                fix="return tensors or None, alone or in lists, tuples and dicts",
            ).also(TypeError) from None

    def __str__(self) -> str:
        return f"function {self.name!r}"


def outermost() -> Scope:
    """The scope in which the outermost function is being traced, without its tapes."""
    scope = current()
    while isinstance(scope.graph, Trace):
        scope = scope.graph.outer
    return scope.replace(layers=())


def note_new_variable(name: str) -> None:
    graph = current().graph
    while isinstance(graph, Trace):
        if graph.new_variables is not None:
            graph.new_variables.append(name)
            return
        graph = graph.outer.graph


def init_scope() -> AbstractContextManager[Scope]:
    """Inside this block, ops step out of any function that is being traced, and no tape sees them."""
    return entered(outermost())


def lifted(x: Tensor) -> Tensor:
    """A tensor of a function that is being traced, computed now and outside it."""
    if not (isinstance(x, SymbolicTensor) and isinstance(trace := x.graph, Trace)):
        return x
    outer = {inner: external for external, inner in trace.captures.values()} | trace.examples
    needed = in_order([x.output.node], lambda node: [y.node for y in node.inputs])
    given = {y: lifted(outer[y]) for node in needed for y in node.outputs if y in outer}
    with init_scope():
        return Replay(given).value(x.output)


class Closure:
    """A function with its captures, and the structure that its results go into."""

    # If so, a loaded model may read the files that the arguments name. Captures and residuals may be the
    # model's own strings, and so may the arguments of a gradient.
    is_called_by_user = False
    argument_shapes: Sequence[Shape] = ()  # What its callers check, if the parameters do not say.

    def __init__(
        self,
        function: Function,
        captures: Sequence[Tensor],
        structure: nest.Structure,
        is_tensor: Sequence[bool],
    ) -> None:
        """`is_tensor` is false for the leaves of the structure that are None."""
        self.function, self.captures = function, captures
        self.structure, self.is_tensor = structure, is_tensor
        is_flat = all(is_tensor) and all(child is nest.LEAF for child in structure.children)
        # From the results to the value that the traced code returned.
        self.pack: Callable[[Any], Any] = (is_flat and structure.build) or partial(
            _fill, structure, is_tensor
        )

    def __call__(self, values: Collection[Any]) -> Any:
        """Takes a tensor or an array for each parameter, of that parameter's dtype."""
        if current() is PLAIN and not (foreign_router.is_provided and self._involves_another_device(values)):
            return self._pack_arrays(self.executable.call(values))
        return self.pack(self.call_flat([x if type(x) is Tensor else convert_to_tensor(x) for x in values]))

    @cached_property
    def executable(self) -> Any:
        """What runs when no tape, trace or device has to see the call."""
        return jit.get().executable_for(self.closed, default_context, self.is_called_by_user)

    @cached_property
    def belongs_to_a_graph(self) -> bool:
        """It has captured tensors of the graph that it was traced in, and so can be called only there."""
        return any(isinstance(x, SymbolicTensor) for x in self.captures)

    def _involves_another_device(self, values: Collection[Any]) -> bool:
        inputs = [*(x for x in values if isinstance(x, Tensor)), *self.captures]
        return foreign_router.get().is_needed(self._call_op, inputs)

    @cached_property
    def _pack_arrays(self) -> Callable[[list[Array]], Any]:
        types, pack = [x.dtype for x in self.function.results], self.pack
        if self.structure is nest.LEAF and types:
            return lambda arrays: Tensor(arrays[0], types[0])
        return lambda arrays: pack([*map(Tensor, arrays, types)])

    def call_flat(self, arguments: Sequence[Tensor]) -> Sequence[Tensor]:
        inputs = [*arguments, *self.captures]
        if isinstance(current().graph, Trace):
            # The results are new tensors, so that a tape can tell one from the argument that it passes on.
            return [raw.Identity(x, name="result") for x in inline(self.function, inputs)]
        if current().graph is None and self._fed:
            fed = [arguments[k]._array for k in self._fed if arguments[k].settled().owner is None]
            return with_fed_strings(lambda *_: dispatch.apply(self._call_op, inputs), fed, range(len(fed)))
        return dispatch.apply(self._call_op, inputs)

    @cached_property
    def _fed(self) -> list[int]:
        declared = self.function.params[: len(self.function.params) - len(self.captures)]
        return [k for k, x in enumerate(declared) if x.dtype is dtypes.string and self.is_called_by_user]

    @cached_property
    def _call_op(self) -> BoundOp:
        return call_op(self.function)

    @cached_property
    def closed(self) -> Function:
        """The function with its captures as constants, which the compiler can treat as weights."""
        count = len(self.function.params) - len(self.captures)
        own = self.function.params[:count]
        declared = self.argument_shapes or [x.static.shape for x in own]
        params = [placeholder(x.node.name, x.dtype, shape) for x, shape in zip(own, declared, strict=True)]
        held = [
            Output(Node(param.node.name, "Const", (), {"value": np.asarray(x), "dtype": x.dtype}), 0)
            for param, x in zip(self.function.params[count:], self.captures, strict=True)
        ]
        bound = self._call_op
        call = Node("", bound.op.name, [*params, *held], bound.attrs)
        closed = Function(self.function.name, params, call.outputs, [call])
        closed.precision = self.function.precision
        return closed

    def over(self, captures: Sequence[Tensor], returns_them: bool = False) -> Function:
        """The function as one that takes these captures, among which are its own."""
        function, count = self.function, len(self.function.params) - len(self.captures)
        own = dict(zip(map(id, self.captures), function.params[count:], strict=True))
        params = [
            own.get(id(x)) or placeholder_like(f"unused_{k}", x.static.without_value())
            for k, x in enumerate(captures)
        ]
        results = [*function.results, *(params if returns_them else ())]
        wider = Function(function.name, [*function.params[:count], *params], results, function.targets)
        wider.graph = function.graph
        return wider


def _fill(structure: nest.Structure, is_tensor: Sequence[bool], results: Sequence[Any]) -> Any:
    rest = iter(results)
    return structure.fill(next(rest) if is_result else None for is_result in is_tensor)


def call_op(function: Function) -> BoundOp:
    op = registry.lookup("StatefulPartitionedCall")
    takes, gives = ([x.dtype for x in part] for part in (function.params, function.results))
    return BoundOp(op, op.bind({"f": function, "Tin": takes, "Tout": gives}))


def trace(
    name: str, body: Callable[..., Any], statics: Sequence[Static] = (), *, is_control_flow: bool = False
) -> Closure:
    """The body as a function of parameters like these."""
    graph = Trace(name)
    graph.is_control_flow = is_control_flow
    with graph.as_default():
        return graph.finish(body(*[graph.parameter(static) for static in statics]))
