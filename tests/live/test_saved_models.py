"""TensorFlow loads what tailrace writes, and gives the answers that it gives for its own file."""

import numpy as np
import pytest

import tailrace as tr
from tests.saving import saved_programs as programs
from tests.support.models import calls_of, decode, make_call, path_of
from tools.oracle import tf

v1 = tf.compat.v1


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    programs.written_by(tr, folder := tmp_path_factory.mktemp("written"))
    return folder


@pytest.mark.parametrize("way", ["new", "ours_extended", "theirs_extended", "wrapped"])
def test_objects(written, way):
    """SM-3"""
    loaded = programs.load_written(tf, written, way)
    start = tf.train.Checkpoint(loaded).write(str(written / "start"))
    for name, use in programs.USES.items():
        programs.assert_as_recorded(name, use(tf, loaded))
        tf.train.Checkpoint(loaded).read(start).assert_consumed()


def test_tensorflow_saves_it_again(written, tmp_path):
    loaded = tf.saved_model.load(str(written / "new"))
    tf.saved_model.save(loaded, str(tmp_path), dict(loaded.signatures))
    for name in ("tables_are_shared_with_signatures", "custom_gradients", "training"):
        programs.assert_as_recorded(name, programs.USES[name](tr, tr.saved_model.load(tmp_path)))


def served(folder, key, **inputs):
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def[key]
        fetches = {name: info.name for name, info in signature.outputs.items()}
        return session.run(fetches, {signature.inputs[name].name: x for name, x in inputs.items()})


def assert_same(theirs, ours):
    assert theirs.keys() == ours.keys()
    for key, value in theirs.items():
        value, own = np.asarray(value), np.asarray(ours[key].numpy())
        if value.dtype.kind == "f":
            np.testing.assert_allclose(value, own, rtol=1e-5, atol=1e-6)
        else:
            assert value.tolist() == own.tolist()


@pytest.mark.parametrize("way", programs.WAYS[:-1])
def test_the_v1_loader(written, way):
    """SM-1"""
    for key, inputs in {"look_up": {"words": ["red", "x"]}, "recur": {"ids": [0, 2]}}.items():
        assert_same(served(written / way, key, **inputs), tr.load(written / way).signatures[key](**inputs))


def test_a_checkpoint_reads_its_variables(written, tmp_path):
    root, _ = programs.build(tf, tmp_path)
    root.embedding.assign(tf.zeros([3, 2]))
    root.counts.remove(tf.constant(["red"]))
    tf.train.Checkpoint(root).restore(str(written / "new")).expect_partial()
    assert root.embedding[2, 1] == 6 and root.counts.lookup(tf.constant("red")) == 7


def test_training_goes_on_with_the_optimizers_state(tmp_path):
    root = tr.Module()
    root.base, root.head, root.optimizer = (
        tr.load(programs.RECORDED / "model"),
        tr.Variable(1.5),
        tr.optimizers.Adam(0.1),
    )

    @tr.function(input_signature=[tr.TensorSpec([2, 2], name="input:x")])
    def train(x):
        with tr.GradientTape() as tape:
            loss = tr.reduce_sum(
                (root.base(x) + root.base.custom(x) + root.base.recur([0, 1])) ** 2 * root.head
            )
        variables = [root.head, *root.base.trainable_variables]
        root.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    root.train = train
    train(programs.X)
    tr.saved_model.save(root, tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    calls = loaded.train, lambda x: loaded.signatures["serving_default"](**{"input:x": x})["output_0"]
    for call in calls * 2:
        np.testing.assert_allclose(call(tf.constant(programs.X)), train(programs.X), rtol=1e-4)


@pytest.mark.parametrize("name", ["references_v1", "loops_v1", "conditionals_v1", "training_v1"])
def test_tf1_models(name, tmp_path):
    """The recorded calls set and change the variables. After a save, both go through them once more."""
    model, calls = tr.load(path_of(name)), [call for call in calls_of(name) if "outputs" in call]
    for call in calls:
        make_call(model, call)
    tr.saved_model.save(model, tmp_path)
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(tmp_path))
        for call in [call for call in calls if call.get("fetches")]:
            feeds = {key: decode(x) for key, x in call["inputs"].items()}
            theirs, _ = session.run([{x: x for x in call["fetches"]}, call["targets"]], feeds)
            assert_same(theirs, {key: tr.constant(x) for key, x in make_call(model, call).items()})


def test_a_graph_without_a_saver_can_be_trained_further(tmp_path):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        w = v1.get_variable("w", initializer=[1.0, 2.0], use_resource=True)
        tf.multiply(v1.placeholder(tf.float32, [2], "x"), w, name="y")
        tf.io.write_graph(
            v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["y"]), str(tmp_path), "graph.pbtxt"
        )
        session.run(w.initializer)
        prefix = v1.train.Saver().save(session, str(tmp_path / "values"))
    tr.saved_model.save(tr.load(tmp_path / "graph.pbtxt", checkpoint=prefix), tmp_path / "saved")
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    with tf.GradientTape() as tape:
        tape.watch(loaded.variables)
        y = loaded.signatures["serving_default"](x=tf.constant([3.0, 4.0]))["y"]
    assert y.numpy().tolist() == [3, 8] and tape.gradient(y, loaded.variables)[0].numpy().tolist() == [3, 4]


@pytest.mark.parametrize("as_text", [True, False])
def test_a_frozen_graph(tmp_path, as_text):
    from google.protobuf import text_format

    model = tr.load(programs.RECORDED / "model")
    with open(tr.io.write_graph(tr.freeze(model.recur), tmp_path, "frozen", as_text), "rb") as stream:
        data = stream.read()
    graph_def = text_format.Parse(data, v1.GraphDef()) if as_text else v1.GraphDef.FromString(data)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        np.testing.assert_allclose(session.run("output_0:0", {"ids:0": [2, 0, 1]}), model.recur([2, 0, 1]))


def test_tf1_tables_that_are_made_inside_a_function(tmp_path):
    """Two models name their tables alike, and each is filled outside the function that reads it."""

    def table():
        return tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int32, shared_name="words")

    def find(x):
        return tf.raw_ops.LookupTableFindV2(table_handle=table(), keys=x, default_value=-1)

    for value in (1, 2):
        with tf.Graph().as_default(), v1.Session() as session:
            fill = tf.raw_ops.LookupTableImportV2(table_handle=table(), keys=["a"], values=[value])
            x = v1.placeholder(tf.string, [None])
            y = tf.function(find, autograph=False)(x)
            v1.saved_model.simple_save(session, str(tmp_path / str(value)), {"x": x}, {"y": y}, fill)
    root = tr.Module()
    root.models = [tr.load(tmp_path / name) for name in "12"]
    root.both = tr.function(
        lambda x: tr.stack([model.signatures["serving_default"](x=x)["y"] for model in root.models]),
        [tr.TensorSpec([None], tr.string)],
    )
    tr.saved_model.save(root, folder := tmp_path / "wrapped")
    found = [
        root.both(["a", "b"]).numpy(),
        *(m.saved_model.load(str(folder)).both(m.constant(["a", "b"])).numpy() for m in (tr, tf)),
        served(folder, "serving_default", x=["a", "b"])["output_0"],
    ]
    assert [y.tolist() for y in found] == [[[1, -1], [2, -1]]] * 4
