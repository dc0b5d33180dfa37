"""Fine-tune benchmark models under tailrace and TensorFlow, save them, and reload them in both.

Usage: fine_tune.py DIR [MODEL ...]
DIR is the folder that setup.sh filled. One program runs under both. It fails unless the losses agree,
and unless the model that tailrace saved gives tailrace's answer in either runtime.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# At ten times this rate MobileNet is chaotic: TensorFlow with and without oneDNN differ by 2e-3.
STEPS, RATE, TOLERANCE = 10, 1e-4, 1e-4
MODELS = ("lstm", "mobilenet_v2", "minilm_1x16")


def inputs_of(tf, folder):
    names = json.loads((folder / "case.json").read_text())["inputs"]
    with np.load(folder / "expected.npz") as arrays:
        return {name: tf.constant(arrays[f"in_{k}"]) for k, name in enumerate(names)}


def train(tf, folder, saved):
    model, inputs = tf.saved_model.load(str(folder / "model")), inputs_of(tf, folder)
    serve = model.signatures["serving_default"]
    weights = [weight for weight in model.weights if weight.trainable]
    target = np.random.default_rng(0).standard_normal(serve(**inputs)["y"].shape, np.float32)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(serve(**inputs)["y"] - target))
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, weights), 1.0)
        for weight, gradient in zip(weights, gradients, strict=True):
            if isinstance(gradient, tf.IndexedSlices):
                weight.scatter_sub(tf.IndexedSlices(RATE * gradient.values, gradient.indices))
            elif gradient is not None:
                weight.assign_sub(RATE * gradient)
        return loss

    losses, seconds = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        losses.append(float(step()))
        seconds.append(time.perf_counter() - start)
    if tf.__name__ == "tailrace":
        tf.saved_model.save(model, saved)
    return {"losses": losses, "seconds": seconds, "y": serve(**inputs)["y"].numpy().tolist()}


def reload(tf, folder, saved):
    model = tf.saved_model.load(saved)
    return model.signatures["serving_default"](**inputs_of(tf, folder))["y"].numpy().tolist()


def difference(a, b):
    return np.abs(np.subtract(a, b)).max() / np.abs(b).max()


def main(root, *names):
    pythons = {"tailrace": sys.executable, "tensorflow": f"{root}/venv/bin/python"}
    env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
    print(f"{'':14}{'first 2 steps, s':>20}{'a step, ms':>20}{'loss':>20}{'relative difference':>30}")
    columns = ["tailrace", "TF"] * 2 + ["first", "last", "losses", "reloaded", "in TF"]
    print(f"{'':14}", *(f"{column:>9}" for column in columns))
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as saved:
            env["TAILRACE_CACHE_DIR"] = f"{saved}/cache"
            ours, theirs, *reloaded = (
                json.loads(
                    subprocess.check_output(
                        [python, __file__, job, runtime, f"{root}/models/{name}", f"{saved}/model"],
                        env=env,
                        stderr=None if runtime == "tailrace" else subprocess.DEVNULL,
                    )
                )
                for job in ("--train", "--reload")
                for runtime, python in pythons.items()
            )
        gaps = [difference(ours["losses"], theirs["losses"]), *(difference(y, ours["y"]) for y in reloaded)]
        first, best = ([f(run["seconds"]) for run in (ours, theirs)] for f in (lambda s: sum(s[:2]), min))
        print(
            f"{name:14}{first[0]:10.2f}{first[1]:10.2f}{1e3 * best[0]:10.2f}{1e3 * best[1]:10.2f}",
            f"{ours['losses'][0]:10.4f}{ours['losses'][-1]:10.4f}",
            "".join(f"{gap:10.1e}" for gap in gaps),
            sep="",
        )
        if not max(gaps) < TOLERANCE:
            sys.exit(f"{name}: the losses or the reloaded answers differ")


if __name__ == "__main__":
    if job := {"--train": train, "--reload": reload}.get(sys.argv[1]):
        print(json.dumps(job(importlib.import_module(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])))
    else:
        main(*sys.argv[1:])
