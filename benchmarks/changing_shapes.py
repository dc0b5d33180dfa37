"""Time 200 calls, each with another batch size and length, from an empty code cache.

Usage: changing_shapes.py DIR [minilm] [training] [--batch 8] [--length 128]
DIR is the folder that setup.sh filled. The calls are of MiniLM, or are training steps of a small transformer.
The cold time runs from the first call to the last. The steady time is the mean over a later pass.
"""

import argparse
import importlib
import itertools
import random
import tempfile
from pathlib import Path

import numpy as np
from measuring import elapsed, megabytes, print_table
from peers import Peer, run_script

CALLS, WARM_SECONDS = 200, 5
WORDS, WIDTH, HEADS, LAYERS, RATE = 1000, 64, 4, 2, 1e-3


def minilm(tf, folder, _):
    model = (tf.load if tf.__name__ == "tailrace" else tf.saved_model.load)(
        f"{folder}/models/minilm_8x128/model"
    )

    def call(ids):
        inputs = {"input_ids": tf.constant(ids), "attention_mask": tf.constant(np.ones_like(ids))}
        return abs(np.asarray(model.signatures["serving_default"](**inputs)["y"])[-1, -1]).sum()

    return call


def training(tf, _, longest):
    """Adam's steps on a causal language model."""
    rng, weights = np.random.default_rng(0), []

    def weight(*shape, mean=0.0):
        weights.append(tf.Variable(mean + 0.05 * rng.standard_normal(shape, np.float32)))
        return weights[-1]

    def dense(inputs, outputs):
        kernel, bias = weight(inputs, outputs), weight(outputs)
        return lambda x: x @ kernel + bias

    def layer_norm():
        scale, offset = weight(WIDTH, mean=1.0), weight(WIDTH)

        def apply(x):
            mean, variance = tf.nn.moments(x, [-1], keepdims=True)
            return (x - mean) * tf.math.rsqrt(variance + 1e-5) * scale + offset

        return apply

    def block():
        *projections, merge = (dense(WIDTH, WIDTH) for _ in range(4))
        widen, narrow, norms = dense(WIDTH, 4 * WIDTH), dense(4 * WIDTH, WIDTH), (layer_norm(), layer_norm())

        def apply(x):
            rows, length, y = tf.shape(x)[0], tf.shape(x)[1], norms[0](x)
            q, k, v = (tf.reshape(f(y), [rows, length, HEADS, WIDTH // HEADS]) for f in projections)
            scores = tf.einsum("bqhd,bkhd->bhqk", q, k) * (WIDTH // HEADS) ** -0.5
            scores -= 1e9 * (1 - tf.linalg.band_part(tf.ones([length, length]), -1, 0))
            mixed = tf.einsum("bhqk,bkhd->bqhd", tf.nn.softmax(scores), v)
            x += merge(tf.reshape(mixed, [rows, length, WIDTH]))
            return x + narrow(tf.nn.gelu(widen(norms[1](x))))

        return apply

    words, places = weight(WORDS, WIDTH), weight(longest, WIDTH)
    layers = [*(block() for _ in range(LAYERS)), layer_norm(), dense(WIDTH, WORDS)]
    moments, steps = [[tf.Variable(tf.zeros_like(w)) for _ in range(2)] for w in weights], tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def step(ids):
        with tf.GradientTape() as tape:
            x = tf.gather(words, ids[:, :-1]) + places[: tf.shape(ids)[1] - 1]
            for layer in layers:
                x = layer(x)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], x))
        count = steps.assign_add(1.0)
        rate = RATE * tf.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, weights))
        for w, gradient, (mean, square) in zip(weights, gradients, moments, strict=True):
            mean.assign_add(0.1 * (gradient - mean))
            square.assign_add(0.001 * (gradient * gradient - square))
            w.assign_sub(rate * mean / (tf.sqrt(square) + 1e-7))
        return loss

    return lambda ids: step(tf.constant(ids % WORDS))


JOBS = {job.__name__: job for job in (minilm, training)}


class Contender:
    def __init__(self, runtime, folder):
        self.tf, self.folder = importlib.import_module(runtime), folder

    def measure(self, job, most_rows, longest):
        """The cold seconds, the steady milliseconds, the peak MiB, and a checksum of the answers."""
        pairs = [(batch, length) for batch in range(1, most_rows + 1) for length in range(4, longest + 1)]
        rng, shapes = np.random.default_rng(0), random.Random(0).sample(pairs, CALLS)
        batches = [rng.integers(1000, 20000, shape, np.int32) for shape in shapes]
        call, sums = JOBS[job](self.tf, self.folder, longest), []

        def one_pass():
            sums.append(sum(float(call(ids)) for ids in batches))

        cold = spent = elapsed(one_pass)
        while spent < WARM_SECONDS:
            spent += elapsed(one_pass)
        return cold, 1e3 * elapsed(one_pass) / CALLS, megabytes(), f"{sums[0]:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    args, rows = parser.parse_args(), []
    for job, runtime in itertools.product(args.jobs, ("tailrace", "tensorflow")):
        with tempfile.TemporaryDirectory() as cache:
            with Peer.of_runtime(runtime, args.dir, args.dir, TAILRACE_CACHE_DIR=cache) as peer:
                figures = peer.ask("measure", job, args.batch, args.length)
            disk = sum(path.stat().st_size for path in Path(cache).rglob("*")) / 2**20
        rows.append([job, runtime, *figures, disk])
    print_table(["Calls", "Runtime", "Cold, s", "Steady, ms", "Peak MiB", "Checksum", "Cache MiB"], rows)


if __name__ == "__main__":
    run_script(main, Contender)
