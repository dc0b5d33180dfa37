"""Every row of every table gives TensorFlow's outcome on each execution path."""

import random

import numpy as np
import pytest

from tailrace.compiler.lowering.rules import RULES
from tailrace.core import dispatch, dtypes, registry, scope, shapes
from tailrace.core.dispatch import raw
from tailrace.core.errors import OpError
from tailrace.core.static import Static
from tailrace.core.tensor import constant
from tailrace.graph.graph import Graph
from tailrace.runtime.session import Session
from tests.support.cases import assert_same_outcome, read_table, recorded_outcome, table_names

ROWS = [pytest.param(t, name, id=f"{t}-{name}") for t in table_names() for name in read_table(t)]


def eager(case):
    definition, inputs = registry.lookup(case.op), list(case.inputs)
    for i, argument in enumerate(definition.inputs):
        if quantized := case.quantized_type(argument.type):
            inputs[i] = constant(inputs[i], quantized)
    return dispatch.execute(definition, inputs, case.attrs)


def in_graph(case, mode):
    """Inputs that native code must know, such as axes, are constants; the rest are fed."""
    graph, feeds = Graph(), {}
    definition = registry.lookup(case.op)
    constants = RULES[case.op].constants if case.op in RULES else ()
    constants = ("begin", "end", "strides") if callable(constants) else constants

    def to_input(argument, value):
        if isinstance(value, list):
            return [to_input(argument, x) for x in value]
        if argument.name in constants:
            return value
        placeholder = raw.Placeholder(
            dtype=case.quantized_type(argument.type) or dtypes.from_numpy(value.dtype)
        )
        feeds[placeholder.name] = value
        return placeholder

    with graph.as_default():
        outputs = dispatch.execute(
            definition, list(map(to_input, definition.inputs, case.inputs)), case.attrs
        )
    names = [x.name for x in outputs]
    return Session(graph, mode).run(names, feeds, [] if names else [list(graph)[-1].name])


def interpreted(case):
    return in_graph(case, "never")


def compiled(case):
    return in_graph(case, "always")


@pytest.mark.parametrize("run", [eager, interpreted, compiled])
@pytest.mark.parametrize(("table", "name"), ROWS)
def test_matches_tensorflow(table, name, run):
    case = read_table(table)[name]
    try:
        outcome = [np.asarray(x) for x in run(case)][: case.compared]
    except OpError as error:
        outcome = type(error).__name__
    assert_same_outcome(outcome, recorded_outcome(table, name))


@pytest.mark.parametrize(("table", "name"), ROWS)
def test_shape_function_agrees(table, name):
    """SHAPE-1: exact when the inputs are known, and never wrong when they are partly hidden."""
    case, expected = read_table(table)[name], recorded_outcome(table, name)
    if isinstance(expected, str):
        return
    rng = random.Random(name)

    def hide(x):
        some = tuple(rng.choice([dim, None]) for dim in x.shape)
        return rng.choice([x, Static(x.dtype, x.shape), Static(x.dtype, some), Static(x.dtype)])

    def check(bound, inputs, _):
        op, attrs = bound.op, bound.attrs
        known = [Static.of(np.asarray(x), x.dtype) for x in inputs]
        for statics in [known, *([hide(x) for x in known] for _ in range(12))]:
            for inferred, actual in zip(op.infer(attrs, statics)[: case.compared], expected, strict=True):
                assert shapes.compatible(inferred.shape, actual.shape), [str(x) for x in statics]
                assert statics is not known or inferred.rank is not None
        return []

    with scope.intercept(check):
        eager(case)
