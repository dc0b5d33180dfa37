"""Graph optimizers."""

from pathlib import Path

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors, plugins

v1 = tr.compat.v1
DIGITS = Path(__file__).parents[2] / "examples/digits/model"


def replacing(old, new):
    def optimize(graph_def, item):
        for node in [*graph_def.node, *(x for f in graph_def.library.function for x in f.node_def)]:
            node.op = new if node.op == old else node.op
        return graph_def

    return optimize


def run_sine():
    with tr.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tr.float32, [None, 2], name="x")
        return session.run(tr.identity(tr.sin(x, name="sine"), name="y"), {x: [[0, 0]]}).tolist()


def test_optimizers_apply_in_order_and_by_device_type():
    """REG-9"""
    first = plugins.register_optimizer("CPU")(replacing("Sin", "Cos"))
    plugins.register_optimizer("CPU")(replacing("Cos", "Sigmoid"))
    plugins.register_optimizer("GPU")(lambda graph_def, item: 1 / 0)
    assert run_sine() == [[0.5, 0.5]]
    plugins.unregister_optimizer(first)
    assert run_sine() == [[0, 0]]


def test_an_optimizer_needs_a_type_and_a_callback():
    """REG-9"""
    for device_type, optimize in [("", print), (None, print), (print, print), ("CPU", None)]:
        with pytest.raises(errors.FailedPreconditionError):
            plugins.register_optimizer(device_type)(optimize)


def fail(graph_def, item):
    raise errors.AbortedError("my own words")


def retype(graph_def, item):
    for node in graph_def.node:
        if node.name == "y":
            node.op = "IsNan"
    return graph_def


@pytest.mark.parametrize(
    ("optimize", "error", "words"),
    [
        (fail, errors.AbortedError, "my own words"),
        (lambda graph_def, item: 1 / 0, ZeroDivisionError, "zero"),
        (lambda graph_def, item: None, errors.InvalidArgumentError, "expected a GraphDef"),
        (lambda graph_def, item: plugins.GraphDef(), errors.InvalidArgumentError, "dropped 'x', 'y'"),
        (replacing("Sin", "Absent"), errors.NotFoundError, "Absent"),
        (replacing("Sin", "AddV2"), errors.InvalidArgumentError, "2 inputs"),
        (retype, errors.InvalidArgumentError, "from float32 to bool"),
    ],
)
def test_errors_propagate(optimize, error, words):
    """REG-9"""
    plugins.register_optimizer("CPU")(optimize)
    with pytest.raises(error, match=words):
        run_sine()


def test_what_an_optimizer_can_ask():
    """REG-10"""
    items = []
    plugins.register_optimizer("CPU")(lambda graph_def, item: items.append((graph_def, item)) or graph_def)
    run_sine()
    _, item = items.pop()
    assert (item.feed_nodes, item.fetch_nodes, item.nodes_to_preserve) == (["x"], ["y"], ["x", "y"])
    assert item.input_properties("sine") == item.output_properties("sine") == [(tr.float32, [None, 2])]
    assert item.op_def("Sin") == plugins.op_def("Sin")
    for ask in (item.op_def, item.output_properties):
        with pytest.raises(errors.NotFoundError):
            ask("absent")
    tr.function(lambda x: tr.cond(x > 0, lambda: x, lambda: -x))(tr.constant(1.0))
    graph_def, item = items.pop()
    signature = graph_def.library.function[0].signature
    assert item.op_def(signature.name) == signature and item.output_properties("output") == [(tr.float32, [])]


def test_a_loaded_model_is_seen_inlined_and_can_be_given_a_users_op():
    """REG-9"""
    pictures = np.random.default_rng(0).uniform(0, 16, (2, 8, 8)).astype(np.float32)
    expected, calls = tr.load(DIGITS).signatures["serving_default"](pictures), []
    plugins.register_op("MyRelu", "features: T", "activations: T", "T: type")
    plugins.register_kernel("MyRelu")(lambda x: calls.append(1) or np.maximum(x, 0))
    plugins.register_optimizer("CPU")(replacing("Relu", "MyRelu"))
    signature = tr.load(DIGITS).signatures["serving_default"]
    for _ in range(3):
        for key, value in signature(pictures).items():
            np.testing.assert_allclose(value, expected[key], rtol=1e-4, atol=1e-6)
    assert len(calls) == 6


def test_what_no_graph_def_can_hold_comes_through():
    """Variables, Python functions and the order of effects, in loops too."""

    def optimize(graph_def, item):
        assert int(tr.function(lambda: tr.constant(1))()) == 1  # This is not optimized in its turn.
        return replacing("Sin", "Cos")(graph_def, item)

    plugins.register_optimizer("CPU")(optimize)
    v, seen = tr.Variable(0.0), []

    def turn(k):
        v.assign_add(tr.sin(v * 0))
        tr.numpy_function(seen.append, [v], [])
        return (k + 1,)

    @tr.function
    def f(n):
        before = v.read_value()
        tr.while_loop(lambda k: k < n, turn, [0])
        return before, v.read_value(), n

    assert np.array([f(tr.constant(2)) for _ in range(2)]).tolist() == [[0, 2, 2], [2, 4, 2]]
    assert seen == [1, 2, 3, 4]


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_model_stays_in_its_sandbox(tmp_path, is_renamed):
    def optimize(graph_def, item):
        for node in graph_def.node if is_renamed else ():
            node.input[:] = ["other" if name == "read" else name for name in node.input]
            node.name = "other" if node.name == "read" else node.name
        return graph_def

    (tmp_path / "private").write_text("mine")
    with tr.Graph().as_default() as graph:
        tr.raw_ops.StringLength(input=tr.raw_ops.ReadFile(filename=str(tmp_path / "private"), name="read"))
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    plugins.register_optimizer("CPU")(optimize)
    model = tr.load(tmp_path / "model.pb")
    for call in (model, tr.function(lambda: model())):
        with pytest.raises(errors.PermissionDeniedError):
            call()
