"""Record what TensorFlow and Keras do with modules, checkpoints and optimizers, and some of their files.

python -m tools.record_training
"""

import json
import shutil
import tempfile
from pathlib import Path

from tests.support import optimizer_programs as training
from tests.support.checkpoint_programs import PROGRAMS, module, tangle, values
from tools.oracle import tf

RECORDED = Path(__file__).parents[1] / "tests/saving/recorded"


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


def write_files(folder):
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


def main():
    shutil.rmtree(folder := RECORDED / "checkpoints", ignore_errors=True)
    recorded = {
        "programs": {name: outcome_of(program) for name, program in PROGRAMS.items()},
        "optimizers": {name: training.train(tf, name) for name in training.OPTIMIZERS},
        "schedules": {name: training.rates(tf, name) for name in training.SCHEDULES},
        "resumed": write_files(folder),
    }
    lines = [
        f"{json.dumps(f'{group}/{name}')}: {json.dumps(result)}"
        for group, results in recorded.items()
        for name, result in results.items()
    ]
    (RECORDED / "training.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
