"""Time one Keras program on tailrace's stand-in, and on TensorFlow, XLA, JAX and PyTorch.

Usage, with a Python that has tailrace and the stand-in: keras_backends.py DIR [--runtimes a,b] [--models a,b]
DIR is the folder that setup.sh filled. Every process starts with an empty code cache.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import elapsed, lowest_of_turns, megabytes, print_table, turn
from peers import Peer, run_script

BACK_ENDS = {
    "tailrace": "tensorflow",
    "tensorflow": "tensorflow",
    "xla": "tensorflow",
    "jax": "jax",
    "torch": "torch",
}
BATCH = 32
FIRST_EPOCHS = 5
WORDS, LENGTH = 5000, 64


def mlp(layers: Any, x: Any) -> Any:
    for width in (256, 128):
        x = layers.Dropout(0.2)(layers.Dense(width, activation="relu")(x))
    return x


def cnn(layers: Any, x: Any) -> Any:
    for width in (32, 64, 64):
        x = layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same", use_bias=False)(x))
        x = layers.MaxPooling2D()(layers.ReLU()(x))
    return layers.Dense(64, activation="relu")(layers.Flatten()(x))


def lstm(layers: Any, x: Any) -> Any:
    return layers.LSTM(128)(layers.Embedding(WORDS, 64)(x))


def transformer(layers: Any, x: Any) -> Any:
    x = layers.Embedding(WORDS, 128)(x)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.MultiHeadAttention(4, 32)(x, x)))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(256, activation="gelu")(x)))
    return layers.GlobalAveragePooling1D()(x)


# The layers, the shape and dtype of a row, and the steps of an epoch.
MODELS = {
    "mlp": (mlp, (784,), "float32", 400),
    "cnn": (cnn, (32, 32, 3), "float32", 30),
    "lstm": (lstm, (LENGTH,), "int32", 40),
    "transformer": (transformer, (LENGTH,), "int32", 20),
}


class Contender:
    def __init__(self, runtime: str, name: str) -> None:
        import keras

        self.keras, self.name, self.jit_compile = keras, name, runtime == "xla" or "auto"
        _, shape, dtype, self.steps = MODELS[name]
        rng, rows = np.random.default_rng(0), self.steps * BATCH
        self.x = (rng.random((rows, *shape), "float32") * (WORDS if dtype == "int32" else 1)).astype(dtype)
        self.y = rng.integers(10, size=rows)

    def build(self, path: str) -> None:
        keras, (body, shape, dtype, _) = self.keras, MODELS[self.name]
        keras.utils.set_random_seed(0)
        inputs = keras.Input(shape, dtype=dtype)
        self.model = keras.Model(inputs, keras.layers.Dense(10, "softmax")(body(keras.layers, inputs)))
        self.model.save(path)
        loss = "sparse_categorical_crossentropy"
        self.model.compile("adam", loss, metrics=["accuracy"], jit_compile=self.jit_compile)

    def load_and_predict(self, path: str) -> None:
        self.keras.saving.load_model(path).predict(self.x[:1], verbose=0)

    def fit(self, epochs: int) -> float:
        return elapsed(partial(self.model.fit, self.x, self.y, BATCH, epochs, verbose=0))

    def predict(self) -> float:
        return turn(partial(self.model.predict, self.x[:1], verbose=0))

    def megabytes(self) -> float:
        return megabytes()


def measure(folder: Path, runtimes: list[str], name: str) -> dict[str, dict[str, float]]:
    with ExitStack() as stack:

        def start(runtime: str) -> Peer:
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            variables = {"KERAS_BACKEND": BACK_ENDS[runtime], "TAILRACE_CACHE_DIR": cache}
            return Peer.of_runtime(runtime, folder, name, **variables)

        def first_prediction(runtime: str) -> float:
            began = time.perf_counter()
            with start(runtime) as peer:
                peer.ask("load_and_predict", path)
                return time.perf_counter() - began

        path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/model.keras"
        peers, first_fit = {}, {}
        for runtime in runtimes:
            peers[runtime] = stack.enter_context(start(runtime))
            peers[runtime].ask("build", path)
            first_fit[runtime] = peers[runtime].ask("fit", FIRST_EPOCHS)
        epoch = lowest_of_turns({runtime: partial(peer.ask, "fit", 1) for runtime, peer in peers.items()})
        row = lowest_of_turns({runtime: partial(peer.ask, "predict") for runtime, peer in peers.items()})
        return {
            "A step of fit, ms": {runtime: 1e3 * x / MODELS[name][-1] for runtime, x in epoch.items()},
            f"The first {FIRST_EPOCHS} epochs, s": first_fit,
            "predict of one row, ms": {runtime: 1e3 * x for runtime, x in row.items()},
            "Start to first prediction, s": {x: min(first_prediction(x) for _ in "12") for x in runtimes},
            "Peak memory, MB": {runtime: peer.ask("megabytes") for runtime, peer in peers.items()},
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runtimes", default=",".join(BACK_ENDS))
    parser.add_argument("--models", default=",".join(MODELS))
    args = parser.parse_args()
    runtimes = args.runtimes.split(",")
    results = {name: measure(args.folder, runtimes, name) for name in args.models.split(",")}
    for figure in next(iter(results.values())):
        print_table([figure, *runtimes], [[name, *x[figure].values()] for name, x in results.items()])


if __name__ == "__main__":
    run_script(main, Contender)
