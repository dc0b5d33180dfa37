"""TensorFlow and Keras restore what tailrace wrote, and tailrace a Keras model's checkpoint."""

import numpy as np
import pytest

import tailrace as tr
from tests.support import optimizer_programs as training
from tests.support.checkpoint_programs import module, tangle, values
from tools.oracle import tf

# Keras's own use of NumPy is out of date.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_tensorflow_restores_ours(tmp_path):
    def build(t, start):
        table = t.lookup.experimental.MutableHashTable(t.string, t.int32, -1)
        table.insert(t.constant(["a"]), t.constant([start]))
        return t.train.Checkpoint(tangle(t, start), table=table, text=t.Variable([str(start)]))

    ours, theirs = build(tr, 0), build(tf, 50)
    manager = tr.train.CheckpointManager(ours, tmp_path, 2)
    for _ in range(3):
        manager.save()
    successor = tf.train.CheckpointManager(theirs, tmp_path, 2)
    assert successor.checkpoints == manager.checkpoints
    theirs.restore(successor.latest_checkpoint).assert_consumed()
    assert values(*theirs.root.variables, theirs.text) == values(*ours.root.variables, ours.text)
    assert values(theirs.table[tf.constant("a")]) == [0]
    successor.save()
    assert tr.train.CheckpointManager(ours, tmp_path, 2).checkpoints == successor.checkpoints


@pytest.mark.parametrize("is_built", [True, False])
@pytest.mark.parametrize("name", ["sgd", "momentum", "amsgrad", "schedule"])
def test_keras_resumes_our_training(name, is_built, tmp_path):
    states = []
    for t in (tr, tf):
        optimizer, variables = training.OPTIMIZERS[name](t.optimizers), training.new_variables(t)
        checkpoint = t.train.Checkpoint(model=variables, optimizer=optimizer)
        if t is tr:
            optimizer.apply(training.gradients(t, 0), variables)
            prefix = checkpoint.save(tmp_path / "c")
        else:
            if is_built:
                optimizer.build(variables)
            status = checkpoint.restore(prefix)
        optimizer.apply(training.gradients(t, 1), variables)
        states.append(training.state(optimizer, variables))
    status.assert_consumed()
    for ours, theirs in zip(*states, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_a_keras_layer_is_restored_by_its_structure(tmp_path):
    layer, optimizer = tf.keras.layers.Dense(3), tf.optimizers.Adam()
    layer.build((None, 2))
    optimizer.build(layer.trainable_variables)
    prefix = tf.train.Checkpoint(model=module(tf, layers=[layer]), optimizer=optimizer).save(tmp_path / "c")
    assert not any(key.startswith("model") for key, _ in tf.train.list_variables(prefix))
    dense = module(tr, _kernel=tr.Variable(np.zeros((2, 3), np.float32)), bias=tr.Variable([1.0] * 3))
    tr.train.Checkpoint(model=module(tr, layers=[dense])).restore(prefix)
    assert values(dense._kernel, dense.bias) == values(layer.kernel, layer.bias)
