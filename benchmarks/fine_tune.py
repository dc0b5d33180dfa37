"""Fine-tune benchmark models under tailrace and TensorFlow, save them, and reload them in both.

Usage: fine_tune.py DIR [MODEL ...]
DIR is the folder that setup.sh filled. One program runs under both. It fails unless the losses agree,
and unless the model that tailrace saved gives tailrace's answer in either runtime.
"""

import importlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import elapsed, print_table, time_jobs
from peers import Peer, run_script

# At ten times this rate MobileNet is chaotic: TensorFlow with and without oneDNN differ by 2e-3.
STEPS, RATE, TOLERANCE = 10, 1e-4, 1e-4
MODELS = ("lstm", "mobilenet_v2", "minilm_1x16")


class Contender:
    def __init__(self, runtime, folder, saved):
        self.tf, self.folder, self.saved = importlib.import_module(runtime), Path(folder), saved
        names = json.loads((self.folder / "case.json").read_text())["inputs"]
        with np.load(self.folder / "expected.npz") as arrays:
            self.inputs = {name: self.tf.constant(arrays[f"in_{k}"]) for k, name in enumerate(names)}

    def answer(self, model):
        return model.signatures["serving_default"](**self.inputs)["y"].numpy().tolist()

    def train(self):
        tf, inputs = self.tf, self.inputs
        model = tf.saved_model.load(str(self.folder / "model"))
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

        losses = []
        first = elapsed(lambda: losses.append(float(step())), 2)
        losses += [float(step()) for _ in range(STEPS - 2)]
        if tf.__name__ == "tailrace":
            tf.saved_model.save(model, self.saved)
        outcome = {"losses": losses, "y": self.answer(model), "first": first}
        return outcome | time_jobs({"later": lambda: float(step())})  # Last, since it goes on training.

    def reload(self):
        return self.answer(self.tf.saved_model.load(self.saved))


def difference(a, b):
    return float(np.abs(np.subtract(a, b)).max() / np.abs(b).max())


def train_and_reload(root, model):
    """The outcomes of training in each runtime, then each one's answer from the model that tailrace saved."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = root / "models" / model, f"{scratch}/model"
        for method in ("train", "reload"):
            for runtime in ("tailrace", "tensorflow"):
                with Peer.of_runtime(runtime, root, *paths, TAILRACE_CACHE_DIR=f"{scratch}/cache") as peer:
                    yield peer.ask(method)


def main():
    root, *models = sys.argv[1:]
    times, checks, wrong = [], [], []
    for model in models or MODELS:
        ours, theirs, *reloaded = train_and_reload(Path(root), model)
        gaps = [difference(ours["losses"], theirs["losses"]), *(difference(y, ours["y"]) for y in reloaded)]
        times.append([model, ours["first"], theirs["first"], 1e3 * ours["later"], 1e3 * theirs["later"]])
        checks.append([model, f"{ours['losses'][0]:.4f} to {ours['losses'][-1]:.4f}", *gaps])
        if not max(gaps) < TOLERANCE:
            wrong.append(model)
    print_table(["Model", "First two steps, s", "TensorFlow", "A later step, ms", "TensorFlow"], times)
    print_table(
        ["Model", "Loss", "Relative difference: losses", "Reloaded", "Reloaded in TensorFlow"], checks
    )
    if wrong:
        sys.exit(f"{', '.join(wrong)}: the losses or the reloaded answers differ")


if __name__ == "__main__":
    run_script(main, Contender)
