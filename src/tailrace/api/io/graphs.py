"""`tr.io.write_graph`."""

import os
from typing import Any

from google.protobuf import text_format

from tailrace.core.errors import invalid
from tailrace.formats import files
from tailrace.formats.publishing import serialized


def write_graph(graph_or_graph_def: Any, logdir: files.PathLike, name: str, as_text: bool = True) -> str:
    """Write a GraphDef to `logdir/name`, which is replaced in one step. Gives that path."""
    graph_def = getattr(graph_or_graph_def, "as_graph_def", lambda: graph_or_graph_def)()
    if not hasattr(graph_def, "SerializeToString"):
        raise invalid(
            f"expected a graph or a GraphDef, but got a {type(graph_def).__name__}",
            fix="freeze a function first",
            also=TypeError,
        )
    path = os.path.join(logdir, name)
    file = files.follow_links(files.as_path(path))
    files.make_folder(file.parent)
    files.replace_bytes(file, text_format.MessageToBytes(graph_def) if as_text else serialized(graph_def))
    return path
