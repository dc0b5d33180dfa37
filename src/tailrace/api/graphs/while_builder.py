"""A loop built from two small graphs, which are copied into the graph around TF1's control flow ops."""

from collections.abc import Sequence
from typing import Any, Self

from tailrace.api.graphs.queries import endpoint
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import raw
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation, SymbolicTensor
from tailrace.graph.proto.merging import ImportOptions, import_graph


class WhileBuilder:
    """Build on `cond_inputs` in `cond_graph` and on `body_inputs` in `body_graph`, and set the outputs.

    The graph changes only when `finish` succeeds. As a context manager it aborts unless it has finished.
    """

    def __init__(self, graph: Graph, inputs: Sequence[Any], name: str | None = None) -> None:
        if not inputs:
            raise InvalidArgumentError("a loop needs at least one variable")
        self.graph, self.name = graph, name
        self._initial = [graph.symbol(endpoint(graph, x)) for x in inputs]
        self.cond_graph, self.body_graph = Graph(), Graph()
        self.cond_inputs = self._placeholders(self.cond_graph, "cond_input")
        self.body_inputs = self._placeholders(self.body_graph, "body_input")
        self.cond_output: Any = None
        self.body_outputs: list[Any] = [None] * len(inputs)
        self._is_open = True

    def _placeholders(self, graph: Graph, stem: str) -> list[SymbolicTensor]:
        with graph.as_default():
            return [raw.Placeholder(dtype=x.dtype, name=f"{stem}_{k}") for k, x in enumerate(self._initial)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()

    def abort(self) -> None:
        self._is_open = False

    def finish(self) -> list[SymbolicTensor]:
        """The last values of the variables. The nodes are under `name/cond/` and `name/body/`."""
        if not self._is_open:
            raise FailedPreconditionError("the loop is finished or aborted already")
        if not self.name:
            raise InvalidArgumentError("the loop has no name")
        if self.cond_output is None or any(x is None for x in self.body_outputs):
            raise InvalidArgumentError("the loop's cond_output and each of its body_outputs must be set")
        staged = Graph()
        starts = self._placeholders(staged, "start")
        with staged.as_default():
            exits = self._stage(staged, starts)
        options = ImportOptions(self.name, uniquify_prefix=True, return_tensors=[x.name for x in exits])
        results = _copy(staged, starts, self.graph, self._initial, options)
        self._is_open = False
        return results

    def _stage(self, graph: Graph, starts: Sequence[SymbolicTensor]) -> list[SymbolicTensor]:
        entered = [raw.Enter(x, frame_name="while") for x in starts]
        merged = [raw.Merge([x, x])[0] for x in entered]  # The second input is replaced below.
        (holds,) = self._part("cond", self.cond_graph, self.cond_inputs, [self.cond_output], merged)
        if holds.dtype is not dtypes.bool_ or not shapes.compatible(holds.dims, ()):
            raise InvalidArgumentError(f"the condition must be a bool scalar, not {holds.static}")
        goes_on = raw.LoopCond(holds)
        switches = [raw.Switch(x, goes_on) for x in merged]
        current = [raw.Identity(taken) for _, taken in switches]
        following = self._part("body", self.body_graph, self.body_inputs, self.body_outputs, current)
        if (gives := [x.dtype for x in following]) != (takes := [x.dtype for x in starts]):
            raise InvalidArgumentError(
                f"the body must give the dtypes that it takes, {takes}, but gives {gives}"
            )
        for merge, x in zip(merged, following, strict=True):
            node = merge.output.node
            node.inputs = [node.inputs[0], raw.NextIteration(x).output]
        return [raw.Exit(left) for left, _ in switches]

    def _part(
        self, role: str, source: Graph, params: Sequence[Any], outputs: Sequence[Any], values: Sequence[Any]
    ) -> list[SymbolicTensor]:
        names = [endpoint(source, x).name for x in outputs]
        pivot: Operation = values[0].op  # It brings the nodes that have no inputs into the loop.
        options = ImportOptions(role, control_dependencies=[pivot], return_tensors=names)
        return _copy(source, params, pivot.graph, values, options)


def _copy(
    source: Graph, params: Sequence[Any], destination: Graph, values: Sequence[Any], options: ImportOptions
) -> list[SymbolicTensor]:
    """Import all but the parameters, which are the source's first nodes, and use the values for those."""
    graph_def = source.as_graph_def()
    del graph_def.node[: len(params)]
    for param, value in zip(params, values, strict=True):
        options.input_map[param.name], options.control_map[param.op.name] = value, value.op
    return import_graph(destination, graph_def, options).tensors
