"""`tr.graphs`: what TensorFlow offers for graphs only in C, as classes, context managers and exceptions."""

from tailrace.api.graphs.execution import EagerExecution as EagerExecution
from tailrace.api.graphs.execution import Execution as Execution
from tailrace.api.graphs.execution import ExecutionOp as ExecutionOp
from tailrace.api.graphs.execution import OutputList as OutputList
from tailrace.api.graphs.execution import TracingExecution as TracingExecution
from tailrace.api.graphs.execution import run_model as run_model
from tailrace.api.graphs.functions import FunctionDefinition as FunctionDefinition
from tailrace.api.graphs.functions import add_function as add_function
from tailrace.api.graphs.functions import to_function as to_function
from tailrace.api.graphs.gradients import add_gradients as add_gradients
from tailrace.api.graphs.node_builder import AttrParameter as AttrParameter
from tailrace.api.graphs.node_builder import NodeBuilder as NodeBuilder
from tailrace.api.graphs.queries import AttrMetadata as AttrMetadata
from tailrace.api.graphs.queries import attr_metadata as attr_metadata
from tailrace.api.graphs.queries import dimensions as dimensions
from tailrace.api.graphs.queries import evaluate_constant as evaluate_constant
from tailrace.api.graphs.queries import input_length as input_length
from tailrace.api.graphs.queries import output_length as output_length
from tailrace.api.graphs.queries import rank as rank
from tailrace.api.graphs.queries import read_attr as read_attr
from tailrace.api.graphs.while_builder import WhileBuilder as WhileBuilder
from tailrace.graph.proto.merging import ImportOptions as ImportOptions
from tailrace.graph.proto.merging import ImportResults as ImportResults
from tailrace.graph.proto.merging import import_graph as import_graph
from tailrace.runtime.sessions.partial_run import PartialRun as PartialRun
from tailrace.runtime.sessions.session import Session as Session
