"""Only the interpreter shows the message of an assertion, so native code does not format it."""

import numpy as np

from tailrace.core import dtypes
from tailrace.graph.nodes import Function, Node


def messages_in(function: Function) -> set[Node]:
    """The nodes that format text for assertions alone."""
    found = {node for node in function.nodes if node.op_name == "StringFormat"}
    readers = (node for node in function.nodes if found and node.op_name != "Assert")
    return found - {x.node for node in readers for x in node.inputs} - {x.node for x in function.results}


def empty_message(node: Node) -> Node:
    return Node(node.name, "Const", (), {"value": np.array(b"", object), "dtype": dtypes.string})
