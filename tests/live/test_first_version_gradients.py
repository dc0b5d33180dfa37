"""TF1 models, with their frames, references and TensorArrays, are trained with TensorFlow's gradients."""

import importlib
import warnings

import numpy as np
import pytest

import tailrace as tr
from tests.support.cases import noise
from tools.oracle import tf

v1 = tf.compat.v1
X = noise(2, 3, 4) / 2
MODELS = {}


def model(build):
    MODELS[build.__name__] = build
    return build


def cells():
    return importlib.import_module("tensorflow.python.keras.layers.legacy_rnn.rnn_cell_impl")


def array(size, **options):
    return tf.TensorArray(tf.float32, size, **options)


@model
def dynamic_rnn(x, w):
    outputs, state = v1.nn.dynamic_rnn(cells().LSTMCell(4), x * w[0], [3, 2], dtype=tf.float32)
    return outputs + state.c[:, None]


@model
def bidirectional_rnn(x, w):
    forward, backward = (cells().GRUCell(2) for _ in range(2))
    outputs, _ = v1.nn.bidirectional_dynamic_rnn(forward, backward, x @ w, [1, 3], dtype=tf.float32)
    return tf.concat(outputs, 2)


@model
def nested_maps(x, w):
    return tf.map_fn(lambda rows: tf.scan(lambda total, row: tf.tanh(total * w[1] + row), rows), x)


@model
def growing_array_with_a_branch(x, w):
    def body(k, items):
        return k + 1, items.write(k, tf.cond(x[k, 0, 0] > 0, lambda: x[k] @ w, lambda: x[k] * w[0]))

    _, items = tf.while_loop(lambda k, _: k < tf.shape(x)[0], body, [0, array(0, dynamic_size=True)])
    return items.stack()


@model
def arrays_without_a_loop(x, w):
    items = array(3, clear_after_read=False).unstack(x @ w).write(2, x[0] * x[1])
    return items.gather([2, 0]) * items.read(2)


@model
def concatenated_in_a_loop(x, w):
    _, items = tf.while_loop(
        lambda k, _: k < 2,
        lambda k, items: (k + 1, items.write(k, x[k, k:] @ w)),
        [0, array(2, infer_shape=False)],
    )
    return items.concat()


@model
def split_for_a_loop(x, w):
    items = array(2, infer_shape=False).split(x[0] @ w, [1, 2])
    return tf.while_loop(
        lambda k, _: k < 2, lambda k, y: (k + 1, y * tf.reduce_sum(items.read(k))), [0, tf.constant(0.5)]
    )[1]


@model
def exported_with_its_gradient(x, w):
    y = tf.scan(lambda total, rows: tf.tanh(total @ w + rows), x)
    v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y))
    return y


@model
def counting_its_calls(x, w):
    calls = v1.get_variable("calls", initializer=0.0, trainable=False)
    average = v1.get_variable("average", initializer=np.zeros(4, np.float32), trainable=False)
    with tf.control_dependencies([v1.assign_add(calls, 1.0)]):
        return x @ w + v1.assign(average, tf.reduce_mean(x, [0, 1]))


@pytest.fixture
def frames():
    v1.disable_control_flow_v2()
    with warnings.catch_warnings(action="ignore"):
        yield
    v1.enable_control_flow_v2()


def export(name, use_resource, folder):
    """The graph, TensorFlow's result, and its gradients by the name of each source."""
    with tf.Graph().as_default(), v1.variable_scope("", use_resource=use_resource), v1.Session() as session:
        v1.set_random_seed(1)
        x = v1.placeholder(tf.float32, [None, None, 4], "x")
        y = MODELS[name](x, v1.get_variable("w", initializer=noise(4, 4, seed=1) / 2))
        session.run(v1.global_variables_initializer())
        y = tf.identity(y, "y")
        v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y})
        graph_def = session.graph.as_graph_def().SerializeToString()
        sources = [x, *v1.trainable_variables()]
        found = map(tf.convert_to_tensor, tf.gradients(tf.sin(y), sources))
        return graph_def, *session.run([y, {s.name: g for s, g in zip(sources, found, strict=True)}], {x: X})


@pytest.mark.parametrize("use_resource", [False, True], ids=["references", "resources"])
@pytest.mark.parametrize("name", MODELS)
def test_gradients(name, use_resource, frames, tmp_path):
    """GRAD-2, SM-1"""
    _, expected, gradients = export(name, use_resource, tmp_path / "model")
    loaded = tr.load(tmp_path / "model")

    def differentiate(x):
        with tr.GradientTape() as tape:
            tape.watch(x)
            y = loaded.signatures["serving_default"](x=x)["y"]
            target = tr.sin(y)
        return y, tape.gradient(target, {"x:0": x, **{v.name: v for v in loaded.trainable_variables}})

    for way in (differentiate, tr.function(differentiate)):
        y, found = way(tr.constant(X))
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)
        assert found.keys() == gradients.keys()
        for key, gradient in gradients.items():
            np.testing.assert_allclose(tr.convert_to_tensor(found[key]), gradient, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_gradients_in_an_imported_graph(name, frames, tmp_path):
    """GRAPH-16"""
    graph_def, _, gradients = export(name, False, tmp_path / "model")
    with tr.Graph().as_default(), tr.compat.v1.Session() as session:
        y, *sources = tr.import_graph_def(graph_def, name="", return_elements=["y:0", *gradients])
        session.run("save/restore_all", {"save/Const:0": str(tmp_path / "model/variables/variables")})
        found = session.run([*map(tr.convert_to_tensor, tr.gradients(tr.sin(y), sources))], {"x:0": X})
    for ours, theirs in zip(found, gradients.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
