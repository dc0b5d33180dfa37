"""The files whose names match a pattern."""

from typing import Any

from tailrace.api.state.variable import Variable
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.wrapping import from_op
from tailrace.core.naming import name_functions
from tailrace.core.scope import current

matching_files = from_op("MatchingFiles", "pattern", doc="Those of one pattern or a vector of them, sorted.")


def match_filenames_once(pattern: Any, name: str | None = None) -> Variable:
    """A variable that holds them. In a graph it is one of the local variables."""
    names = Variable(matching_files(pattern), False, False, name=name or "matching_filenames")
    if (graph := current().graph) is not None and not graph.building_function:
        graph.get_collection_ref(GraphKeys.GLOBAL_VARIABLES).remove(names)
        graph.add_to_collection(GraphKeys.LOCAL_VARIABLES, names)
    return names


name_functions(__name__)
