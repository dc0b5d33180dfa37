"""TensorFlow imports, runs and differentiates what the exporter writes, as it does its own programs."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import registry
from tailrace.graph.build.graph import Graph
from tailrace.graph.proto.exporter import export_graph
from tailrace.graph.proto.messages import export_op
from tools.oracle import op_def, tf

X = np.array([[0.5, -1.0], [2.0, 0.25], [0.1, 0.3]], np.float32)
W = np.array([[1.0, 0.5], [-0.5, 2.0]], np.float32)


def swapping(m, x, w):
    _, a, b = m.while_loop(lambda i, a, b: i < 3, lambda i, a, b: (i + 1, b, a * b), (0, x, x @ w))
    return a + 2.0 * b


def nested(m, x, w):
    w = w * 1  # TensorFlow loses the gradient of a variable in a loaded loop's inner loop, whoever saved it.

    def inner(y):
        return m.while_loop(lambda j, y: j < 2, lambda j, y: (j + 1, m.raw_ops.Tanh(x=y @ w)), (0, y))[1]

    def body(i, y):
        return i + 1, m.cond(i % 2 < 1, lambda: inner(y), lambda: y * x)

    return m.while_loop(lambda i, y: i < 3, body, (0, x))[1]


def listing(m, x, w):
    def body(i, items):
        return i + 1, m.raw_ops.TensorListSetItem(input_handle=items, index=i, item=x[i] * w[0])

    like = {"element_shape": [2], "element_dtype": m.float32}
    items = m.while_loop(lambda i, _: i < 3, body, (0, m.raw_ops.TensorListReserve(num_elements=3, **like)))[
        1
    ]
    return m.raw_ops.TensorListStack(input_handle=items, **like)


def with_gradient(m, x, w):
    with m.GradientTape() as tape:
        tape.watch(x)
        y = swapping(m, x, w)
    return tape.gradient(y, x)


def writing(m, x, w):
    before = x @ w
    w.assign_add(W)
    return before * (x @ w)


PROGRAMS = {
    "plain": lambda m, x, w: m.raw_ops.Softmax(logits=x @ w) * x[:, :1],
    "argument_returned": lambda m, x, w: x,
    "several_outputs": lambda m, x, w: (
        m.raw_ops.TopKV2(input=x @ w, k=1)[0] * m.raw_ops.Split(axis=1, value=x, num_split=2)[1]
    ),
    "cond": lambda m, x, w: m.cond(x[0, 0] > 0, lambda: x @ w, lambda: x),
    "case": lambda m, x, w: m.switch_case(
        m.raw_ops.Size(input=x) - 5, [lambda: x, lambda: x @ w, lambda: -x]
    ),
    "swapping": swapping,
    "nested": nested,
    "listing": listing,
    "with_gradient": with_gradient,
    "writing": writing,
}


def assert_as_in_tensorflow(found, name):
    expected = value_and_gradients(lambda x, w: PROGRAMS[name](tf, x, w))
    for ours, theirs in zip(found, expected, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def value_and_gradients(program):
    x, w = tf.constant(X), tf.Variable(W)
    with tf.GradientTape() as tape:
        tape.watch([x, w])
        y = program(x, w)
    return [y, *map(tf.convert_to_tensor, tape.gradient(y, [x, w], unconnected_gradients="zero"))]


@pytest.mark.parametrize("name", PROGRAMS)
def test_function(name):
    from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObjectGraph
    from tensorflow.python.saved_model.function_deserialization import load_function_def_library
    from tensorflow.python.saved_model.nested_structure_coder import encode_structure

    w = tr.Variable(W)
    traced = tr.function(lambda x: PROGRAMS[name](tr, x, w)).get_concrete_function(tr.TensorSpec([None, 2]))
    data = export_graph([], [traced.closure.function]).SerializeToString()
    library = tf.compat.v1.GraphDef.FromString(data).library
    objects = SavedObjectGraph()
    objects.concrete_functions[traced.name].canonicalized_input_signature.CopyFrom(
        encode_structure(((tf.TensorSpec([None, 2]),), {}))
    )
    objects.concrete_functions[traced.name].output_signature.CopyFrom(encode_structure([tf.TensorSpec(None)]))
    theirs = load_function_def_library(library, objects)[traced.name]

    def call(x, w):
        return theirs._call_flat([x], [w.handle] * len(traced.captured_inputs))[0]

    assert_as_in_tensorflow(value_and_gradients(call), name)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "writing"])
def test_graph(name):
    """GRAPH-9"""
    with Graph().as_default() as graph:
        x = tr.compat.v1.placeholder(tr.float32, [None, 2], "x")
        y = PROGRAMS[name](tr, x, tr.constant(W))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph_def = tf.compat.v1.GraphDef.FromString(export_graph(graph).SerializeToString())
        their_x, their_y = tf.import_graph_def(graph_def, return_elements=["x:0", y.name])
        fetches = [their_y, tf.convert_to_tensor(tf.gradients(their_y, their_x)[0])]
        found = session.run(fetches, {their_x: X})
    assert_as_in_tensorflow(found, name)


def test_what_the_plain_forms_build():
    """GRAPH-14, FUNC-6"""
    with tr.Graph().as_default() as inner:
        x = tr.compat.v1.placeholder(tr.float32, [], "x")
        builder = tr.graphs.NodeBuilder(inner, "LeakyRelu", "y").add_input(x)
        leaky = builder.set_attr("alpha", tr.graphs.AttrParameter("slope")).finish()
    with tr.Graph().as_default() as graph:
        start = tr.Variable(-1.0, name="start")
        loop = tr.graphs.WhileBuilder(graph, [start.read_value()], "loop")
        with loop.cond_graph.as_default():
            loop.cond_output = loop.cond_inputs[0] > -20
        tr.graphs.add_function(loop.body_graph, tr.graphs.to_function(inner, "leaky", [x], leaky.outputs))
        call = tr.graphs.NodeBuilder(loop.body_graph, "leaky", "call").add_input(loop.body_inputs[0])
        loop.body_outputs = call.set_attr("slope", 3.0).finish().outputs
        (y,) = loop.finish()
    for m in (tr, tf):
        with m.Graph().as_default(), m.compat.v1.Session() as session:
            m.import_graph_def(
                m.compat.v1.GraphDef.FromString(graph.as_graph_def().SerializeToString()), name=""
            )
            session.run(start.initializer.name)
            assert session.run(y.name) == -27


def test_op_signatures():
    def outline(message):
        arguments = [
            (x.name, x.type, x.type_attr, x.number_attr, x.type_list_attr, x.is_ref)
            for x in (*message.input_arg, *message.output_arg)
        ]
        return arguments, {x.name: (x.type, x.HasField("default_value")) for x in message.attr}

    for name, op in registry.all_ops().items():
        if theirs := op_def(name):
            assert outline(export_op(op)) == outline(theirs), name
