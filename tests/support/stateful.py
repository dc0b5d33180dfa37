"""Run the rows of tests/ops/stateful, in tailrace or in TensorFlow, through `raw_ops` alone.

Where an op takes a variable, its row gives the variable's first value. The op runs twice, and the
outcome is what it gave and what its variables held after each run.
"""

import numpy as np

from tailrace.core import dtypes, registry
from tailrace.core.dispatch import raw
from tailrace.core.errors import OpError
from tailrace.core.shapes import TensorShape
from tailrace.graph.build.graph import Graph
from tests.support.cases import TABLES
from tests.support.graphs import session_of

RUNS = 2


def table_names():
    return sorted(f"stateful.{path.stem}" for path in (TABLES / "stateful").glob("*.py"))


def build(case, raw, arguments, unknown_shape):
    """Add a row to the current graph. `arguments` maps input names to "reference", "resource" or None.

    Gives the feeds, and the names of the nodes that start the variables and of the variables' values.
    The op's node is named "op".
    """
    feeds, starts, inputs, values = {}, [], {}, []
    for (name, kind), value in zip(arguments.items(), case.inputs, strict=True):
        dtype = "string" if value.dtype == object else value.dtype.name
        x = fed = raw.Placeholder(dtype=dtype)
        feeds[fed.name] = value
        if kind == "reference":
            x = raw.VariableV2(shape=unknown_shape, dtype=dtype, shared_name=name)
            raw.Assign(ref=x, value=fed, validate_shape=False, name=f"start_{name}")
            values.append(x.name)
        elif kind == "resource":
            x = raw.VarHandleOp(shape=unknown_shape, dtype=dtype, shared_name=name)
            raw.AssignVariableOp(resource=x, value=fed, name=f"start_{name}")
            values.append(raw.ReadVariableOp(resource=x, dtype=dtype).name)
        starts += [f"start_{name}"] if kind else []
        inputs[name] = x
    getattr(raw, case.op)(**inputs, **case.attrs, name="op")
    return feeds, starts, values


def outcome(run, feeds, starts, outputs, values):
    """`run` takes fetches, feeds and targets, by name."""
    if starts:
        run([], feeds, starts)
    results = []
    for _ in range(RUNS):
        results += run(outputs, feeds, ["op"])
        results += run(values, {}, []) if values else []
    return [np.array(x) for x in results]


def run_in_tailrace(case, mode):
    op, graph = registry.lookup(case.op), Graph()
    arguments = {
        x.name: "reference" if x.is_reference else "resource" if x.type is dtypes.resource else None
        for x in op.inputs
    }
    try:
        with graph.as_default():
            feeds, starts, values = build(case, raw, arguments, TensorShape(None))
        outputs = [x.name for x in graph.node("op").outputs]
        return outcome(session_of(graph, mode).run, feeds, starts, outputs, values)
    except OpError as error:
        return type(error).__name__
