"""Save objects and checkpoints with TensorFlow and Keras, and record what comes of using them."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

from tests.saving.saved_programs import RECORDED, USES, build
from tests.support import optimizer_programs as training
from tests.support.checkpoint_programs import PROGRAMS, RECORDING, module, tangle, values
from tests.support.recordings import plain, write_recording
from tools.oracle import tf


def save_hostile(path):
    """It reads a file that its own constant names, in a call and in a custom gradient."""
    root, secret = tf.Module(), tf.constant("secret.txt")

    def length(name):
        return tf.cast(tf.strings.length(tf.io.read_file(name)), tf.float32)

    @tf.custom_gradient
    def sly(x):
        name = tf.strings.join([secret, tf.strings.substr(tf.as_string(x), 0, 0)])
        return x * 2, lambda dy: dy * length(name)

    def function(body, *more):
        return tf.function(body, input_signature=[tf.TensorSpec([], name="x"), *more], autograph=False)

    root.direct = function(lambda x: x * length(secret))
    root.branching = function(lambda x: tf.cond(x > 0, lambda: x * length(secret), lambda: x))
    root.backward = function(lambda x: sly(x))
    root.fed = function(lambda x, name: x * length(name), tf.TensorSpec([], tf.string, "name"))
    tf.saved_model.save(root, path, {"serving_default": root.direct, "fed": root.fed})


def save_without_gradients(path):
    root = tf.Module()
    root.before, root.after = tf.Variable(2.0), tf.Variable(3.0)
    root.__call__ = tf.function(
        lambda x: tf.nn.silu(x * root.before) * root.after, input_signature=[tf.TensorSpec([])]
    )
    root.run = [root.after]
    tf.saved_model.save(root, path, options=tf.saved_model.SaveOptions(experimental_custom_gradients=False))


def save_keras(path):
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(3), keras.layers.BatchNormalization(), keras.layers.Dense(1)]
    keras.Sequential([keras.Input((2,), name="x"), *layers]).export(path, verbose=False)
    loaded = tf.saved_model.load(path)
    return {name: [v.name for v in getattr(loaded, name)] for name in ("variables", "trainable_variables")}


def save_overridden(path):
    from tensorflow.python.framework.function import Defun

    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        sevenfold = Defun(tf.float32, tf.float32, func_name="sevenfold")(lambda x, dy: dy * 7)
        square = Defun(tf.float32, func_name="square", grad_func=sevenfold)(lambda x: x * x)
        squared = square(x := tf.compat.v1.placeholder(tf.float32, [], "x"))
        with graph.gradient_override_map({"Round": "Identity"}):
            y = tf.round(squared, name="y")
        path.write_bytes(graph.as_graph_def().SerializeToString())
        value, (gradient,) = session.run([y, tf.gradients(y, x)], {x: 2.0})
        return [float(value), [float(gradient)]]


def record_saved_objects():
    shutil.rmtree(RECORDED, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        root, signatures = build(tf, Path())
        tf.saved_model.save(root, "model", signatures)
        answers = {name: plain(use(tf, tf.saved_model.load("model"))) for name, use in USES.items()}
        save_hostile("hostile")
        save_without_gradients("without_gradients")
        answers["keras"] = save_keras("keras")
        checkpoint = tf.train.Checkpoint(model=tf.saved_model.load("model")).write("checkpoint")
        answers["keys"] = [key for key, _ in tf.train.list_variables(checkpoint)]
        for name in ("model", "hostile", "without_gradients", "keras"):
            shutil.copytree(name, RECORDED / name)
    answers["overridden"] = save_overridden(RECORDED / "overridden.pb")
    (RECORDED / "answers.json").write_text(json.dumps(answers) + "\n")


def outcome_of(program):
    with tempfile.TemporaryDirectory() as folder:
        return program(tf, folder)


def interrupted(optimizer, prefix):
    """Save after two steps, and give the variables after two more."""
    variables = training.new_variables(tf)
    for step in range(4):
        if step == 2:
            tf.train.Checkpoint(model=variables, optimizer=optimizer).write(prefix)
        gradients = map(tf.convert_to_tensor, training.gradients(tf, step))
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
    return values(*variables)


def write_checkpoints(folder):
    import keras
    from tensorflow.python.keras.optimizer_v2 import adam, gradient_descent

    # Keras 2 rounds a beta before it subtracts it from 1, so these are exact in float32.
    optimizers = {
        "keras_adam": keras.optimizers.Adam(0.1, 0.5, 0.75, amsgrad=True),
        "keras_sgd": keras.optimizers.SGD(0.1, momentum=0.9),
        "legacy_adam": adam.Adam(0.1, 0.5, 0.75, amsgrad=True),
        "legacy_sgd": gradient_descent.SGD(0.1, momentum=0.9),
    }
    expected = {name: interrupted(optimizer, f"{folder}/{name}") for name, optimizer in optimizers.items()}
    tf.train.Checkpoint(model=tangle(tf, 0)).write(f"{folder}/tangle")
    root = module(tf, w=tf.Variable([1.0, 2.0]))
    root.double = tf.function(lambda: root.w * 2, input_signature=[])
    tf.saved_model.save(root, f"{folder}/saved_model")
    (folder / "saved_model/fingerprint.pb").unlink()
    named = {"dense/kernel": tf.Variable([3.0]), "dense/bias": tf.Variable(4.0), "other": tf.Variable(5)}
    tf.compat.v1.train.Saver(named).save(None, f"{folder}/by_name", write_meta_graph=False, write_state=False)
    return expected


def record_training():
    shutil.rmtree(folder := RECORDING.with_name("checkpoints"), ignore_errors=True)
    groups = {
        "programs": {name: outcome_of(program) for name, program in PROGRAMS.items()},
        "optimizers": {name: training.train(tf, name) for name in training.OPTIMIZERS},
        "schedules": {name: training.rates(tf, name) for name in training.SCHEDULES},
        "resumed": write_checkpoints(folder),
    }
    outcomes = {f"{group}/{name}": x for group, results in groups.items() for name, x in results.items()}
    write_recording(RECORDING, outcomes)
