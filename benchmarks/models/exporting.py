"""What the sets of benchmark models share: ways to build one, and its export as a folder that cases.py reads.

Each set is a script, which setup.sh runs: SET.py OUT_DIR [NAME ...]. It needs tensorflow-cpu and tf-keras.
Weights are seeded and batch norms calibrated, so that the outputs depend on every layer.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras

layers = keras.layers
Inputs = dict[str, np.ndarray]
Built = tuple[tf.Module, Callable[..., tf.Tensor], Inputs]


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def calibrate(model: keras.Model, x: np.ndarray) -> keras.Model:
    for norm in model.submodules:
        if isinstance(norm, layers.BatchNormalization):
            norm.momentum = 0.0
    model(x, training=True)
    return model


def from_keras(model: keras.Model, x: np.ndarray) -> Built:
    calibrate(model, normal(4, *x.shape[1:]))
    return model, lambda x: model(x, training=False), {"x": x}


def image_classifier(application: Callable[..., keras.Model], batch: int = 1) -> Built:
    model = application(weights=None, classifier_activation=None)
    return from_keras(model, normal(batch, *model.input_shape[1:]))


def stack(x: np.ndarray, *parts: layers.Layer) -> Built:
    return from_keras(keras.Sequential(parts), x)


def functional(x: np.ndarray, body: Callable[[tf.Tensor], tf.Tensor]) -> Built:
    given = keras.Input(x.shape[1:])
    return from_keras(keras.Model(given, body(given)), x)


def export(build: Callable[[], Built], folder: Path) -> None:
    keras.utils.set_random_seed(0)
    model, call, inputs = build()
    specs = []
    for name, value in inputs.items():
        free = 2 if value.dtype.kind == "i" else 1  # batch, and a token sequence's length
        specs.append(tf.TensorSpec([None] * free + list(value.shape[free:]), value.dtype, name))
    serve = tf.function(lambda *args: {"y": call(*args)}, input_signature=specs)
    root = tf.Module()
    root.weights = list(model.variables)
    tf.saved_model.save(root, str(folder / "model"), signatures=serve)

    arrays = {f"in_{i}": value for i, value in enumerate(inputs.values())}
    np.savez(folder / "expected.npz", out_0=serve(*inputs.values())["y"].numpy(), **arrays)
    case = {
        "kind": "saved_model",
        "path": "model",
        "tags": ["serve"],
        "signature": "serving_default",
        "inputs": list(inputs),
        "outputs": ["y"],
    }
    (folder / "case.json").write_text(json.dumps(case, indent=1))


def export_set(models: dict[str, Callable[[], Built]]) -> None:
    """Those that the command names, or all. One that is already there is kept."""
    out, *names = sys.argv[1:]
    for name in names or models:
        if not (Path(out) / name / "case.json").exists():
            export(models[name], Path(out) / name)
        print(name, flush=True)
