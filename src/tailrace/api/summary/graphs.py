"""Graphs for TensorBoard: one that is given, or those of the functions that are called during a trace."""

import warnings
from collections.abc import Sequence
from typing import Any

from tailrace.api.summary.kinds import metadata_for
from tailrace.api.summary.recording import should_record_summaries, summary_scope, write
from tailrace.api.summary.writers import default_writer
from tailrace.api.wrapping import refuse
from tailrace.core import protos
from tailrace.core.bound_op import BoundOp
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.opdef import OpRole
from tailrace.core.protos.events import TracedGraphs
from tailrace.core.scope import Handler, current, switch
from tailrace.core.tensor import Tensor
from tailrace.graph.build.graph import Graph


def serialized_graph(graph: Any) -> bytes:
    if not isinstance(graph, Graph | protos.GraphDef):
        raise invalid(f"expected a Graph or a GraphDef, but got a {type(graph).__name__}").also(TypeError)
    return (graph.as_graph_def(add_shapes=True) if isinstance(graph, Graph) else graph).SerializeToString()


def graph(graph_data: Any) -> Tensor:
    """Write a Graph or a GraphDef, and say whether that was done."""
    if current().graph is not None:
        raise invalid("summary.graph cannot be called while a graph is built", "call it eagerly")
    if (is_written := should_record_summaries()) and (writer := default_writer.get()):
        raw.WriteGraphSummary(writer.handle, 0, serialized_graph(graph_data))
    return is_written


class _CallRecorder:
    """A layer of the scope, so that calls cost nothing more while there is no trace."""

    def __init__(self) -> None:
        self.graphs: dict[Graph, None] = {}

    def around(self, proceed: Handler) -> Handler:
        def handle(bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
            if bound.op.role is OpRole.CALL and (called := bound.attrs["f"].graph) is not None:
                self.graphs[called] = None
            return proceed(bound, inputs, name)

        return handle


def _recorder() -> _CallRecorder | None:
    return next((layer for layer in current().layers if isinstance(layer, _CallRecorder)), None)


def _is_eager(what: str) -> bool:
    if current().graph is not None:
        warnings.warn(f"summary.{what} does nothing while a graph is built", stacklevel=3)
    return current().graph is None


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: str | None = None) -> None:
    """From now on, note the graph of each function that this thread calls. There is no profiler."""
    refuse(profiler=profiler)
    if _is_eager("trace_on") and graph and not _recorder():
        switch(current().replace(layers=(*current().layers, _CallRecorder())))


def trace_off() -> None:
    if recorder := _recorder():
        switch(current().replace(layers=tuple(x for x in current().layers if x is not recorder)))


def trace_export(name: str, step: Any = None, profiler_outdir: str | None = None) -> None:
    """Write the graphs that have been noted, and end the trace."""
    if not _is_eager("trace_export"):
        return
    if (recorder := _recorder()) is None:
        raise invalid("there is no trace to export", "call summary.trace_on first")
    traced = TracedGraphs()
    for called in recorder.graphs:
        traced.function_graphs.add().pre_optimization_graph.MergeFromString(serialized_graph(called))
    with summary_scope(name, "graph_run_metadata_graph_summary") as (tag, _):
        write(tag, traced.SerializeToString(), step, metadata_for("graph_run_metadata_graph", content=b"1"))
    trace_off()
