"""What the sets of streams share: seeded inputs, and the export of a stream for traffic.py.

A stream is a whole serving model, whose output is `y`, and a list of requests whose shapes change.
Each set is a script, which setup.sh runs: SET.py OUT_DIR [NAME ...].
"""

import pickle
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from exporting import keras

Request = dict[str, np.ndarray]
# What holds the model's state, its function, that function's arguments, and the requests.
Built = tuple[Iterable[Any], Callable[..., tf.Tensor], dict[str, tf.TensorSpec], list[Request]]

_TEXT = """the film was a slow and moving story about two friends who travel across the country although the
acting felt flat and we bought this phone last week but its battery died after one day and nobody answered
our calls"""
WORDS = _TEXT.split()
rng = np.random.default_rng(0)  # It starts again for each stream.


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def sentence(shortest: int, longest: int) -> str:
    start = rng.integers(len(WORDS))
    return " ".join(WORDS[(start + k) % len(WORDS)] for k in range(rng.integers(shortest, longest)))


def picture(height: int, width: int) -> tf.Tensor:
    smooth = tf.image.resize(rng.uniform(0, 255, (height // 24, width // 24, 3)), (height, width), "bicubic")
    return tf.saturate_cast(smooth + 6 * normal(height, width, 3), tf.uint8)


def export(build: Callable[[], Built], folder: Path) -> None:
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
    keras.utils.set_random_seed(0)
    parts, call, specs, requests = build()
    root = tf.Module()
    root.parts = list(parts)
    serve = tf.function(lambda **inputs: {"y": call(**inputs)}).get_concrete_function(**specs)
    tf.saved_model.save(root, str(folder / "model"), signatures=serve)
    (folder / "requests.pickle").write_bytes(pickle.dumps(requests))


def export_streams(streams: dict[str, Callable[[], Built]]) -> None:
    """Those that the command names, or all. One that is already there is kept."""
    out, *names = sys.argv[1:]
    for name in names or streams:
        if not (Path(out) / name / "requests.pickle").exists():
            export(streams[name], Path(out) / name)
        print(name, flush=True)
