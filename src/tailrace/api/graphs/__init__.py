"""`tr.graphs`: what TensorFlow offers for graphs only in C, as classes, context managers and exceptions."""

from tailrace.api.graphs.execution import (
    EagerExecution,
    Execution,
    ExecutionOp,
    OutputList,
    TracingExecution,
    run_model,
)
from tailrace.api.graphs.functions import FunctionDefinition, add_function, to_function
from tailrace.api.graphs.gradients import add_gradients
from tailrace.api.graphs.node_builder import AttrParameter, NodeBuilder
from tailrace.api.graphs.queries import (
    AttrMetadata,
    attr_metadata,
    dimensions,
    evaluate_constant,
    input_length,
    output_length,
    rank,
    read_attr,
)
from tailrace.api.graphs.while_builder import WhileBuilder
from tailrace.graph.proto.merging import ImportOptions, ImportResults, import_graph
from tailrace.runtime.sessions.partial_run import PartialRun
from tailrace.runtime.sessions.session import Session

__all__ = [
    "AttrMetadata",
    "AttrParameter",
    "EagerExecution",
    "Execution",
    "ExecutionOp",
    "FunctionDefinition",
    "ImportOptions",
    "ImportResults",
    "NodeBuilder",
    "OutputList",
    "PartialRun",
    "Session",
    "TracingExecution",
    "WhileBuilder",
    "add_function",
    "add_gradients",
    "attr_metadata",
    "dimensions",
    "evaluate_constant",
    "import_graph",
    "input_length",
    "output_length",
    "rank",
    "read_attr",
    "run_model",
    "to_function",
]
