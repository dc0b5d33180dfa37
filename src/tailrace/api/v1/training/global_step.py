"""The variable that counts a graph's training steps."""

from typing import Any

from tailrace.api.state.variable import VariableAggregation
from tailrace.api.v1 import initializers
from tailrace.api.v1.graph_collections import root_graph
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.variable_defs import as_variable
from tailrace.api.v1.variable_scopes import get_variable
from tailrace.core import dtypes
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.core.tensor import Operand
from tailrace.graph.build.graph import Graph


def assert_global_step(global_step_tensor: Any) -> None:
    step = global_step_tensor
    if not (isinstance(step, Operand) and step.dtype.is_integer and step.ndim in (0, None)):
        raise invalid(f"the global step must be an integer scalar, not {step!r}", also=TypeError)


def get_global_step(graph: Graph | None = None) -> Any:
    """The one in the collection GLOBAL_STEP, or else the variable or tensor named global_step, or None."""
    graph = graph or root_graph()
    found = graph.get_collection(GraphKeys.GLOBAL_STEP)
    if not found and "global_step" in graph.nodes:
        found = [as_variable(graph.get_tensor_by_name("global_step:0"))]
    if len(found) != 1:
        return None
    assert_global_step(found[0])
    return found[0]


def create_global_step(graph: Graph | None = None) -> Any:
    if get_global_step(graph) is not None:
        raise invalid("the graph has a global step already", fix="use get_or_create_global_step")
    if graph is not None and current().graph is not None and graph is not root_graph():
        with graph.as_default():
            return create_global_step()
    step = get_variable(
        "global_step",
        [],
        dtypes.int64,
        initializers.Zeros,
        trainable=False,
        aggregation=VariableAggregation.ONLY_FIRST_REPLICA,
    )
    (graph or root_graph()).add_to_collection(GraphKeys.GLOBAL_STEP, step)
    return step


def get_or_create_global_step(graph: Graph | None = None) -> Any:
    return create_global_step(graph) if (step := get_global_step(graph)) is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    is_in_graph = isinstance(global_step_tensor, str) or hasattr(global_step_tensor, "graph")
    return int(sess.run(global_step_tensor) if is_in_graph else global_step_tensor)
