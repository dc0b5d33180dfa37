"""Time the Python API: one program under tailrace and TensorFlow, and its twin in PyTorch.

Usage, with the Python that has tailrace: api.py DIR [--runtimes a,b] [--json FILE]
DIR is the folder that setup.sh filled.
"""

import argparse
import importlib
import json
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import lowest_of_turns, print_table, turn
from peers import Peer, run_script

TURN_SECONDS = 0.1
Jobs = dict[str, Callable[[], Any]]
rng = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


SMALL, LARGE, BATCH = normal(4, 4), normal(2048, 2048), normal(64, 256)
LABELS = rng.integers(0, 10, 64)
IMAGES = normal(64, 28, 28, 1)
MLP = [0.05 * normal(256, 256), 0.05 * normal(256, 128), 0.05 * normal(128, 10)]
CNN = [0.1 * normal(3, 3, 1, 32), 0.05 * normal(3, 3, 32, 64), 0.02 * normal(7 * 7 * 64, 10)]


def tensorflow_jobs(tf: Any, folder: str) -> Jobs:
    small, large, batch, labels, images = map(tf.constant, (SMALL, LARGE, BATCH, LABELS, IMAGES))
    mlp, cnn = [tf.Variable(w) for w in MLP], [tf.Variable(w) for w in CNN]

    def mlp_logits(x: Any) -> Any:
        return tf.nn.relu(tf.nn.relu(x @ mlp[0]) @ mlp[1]) @ mlp[2]

    def cnn_logits(x: Any) -> Any:
        for kernel in cnn[:2]:
            x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")), 2, 2, "VALID")
        return tf.reshape(x, [64, -1]) @ cnn[2]

    def step(logits: Callable[[Any], Any], weights: list[Any], x: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits(x)))
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(1e-4 * gradient)
        return loss

    def small_gradient() -> Any:
        with tf.GradientTape() as tape:
            tape.watch(small)
            y = tf.reduce_sum(tf.tanh(small @ small) * small)
        return tape.gradient(y, small)

    traced_add = tf.function(lambda x: x + x)
    traced_mlp = tf.function(lambda x: step(mlp_logits, mlp, x))
    traced_cnn = tf.function(lambda x: step(cnn_logits, cnn, x))
    checkpoint = tf.train.Checkpoint(weights=[tf.Variable(LARGE + i) for i in range(16)])
    prefix = checkpoint.write(f"{folder}/read")

    def read_checkpoint() -> Any:
        reader = tf.train.load_checkpoint(prefix)
        return [reader.get_tensor(key) for key in reader.get_variable_to_shape_map()]

    return {
        "add 4x4": lambda: small + small,
        "matmul 4x4": lambda: small @ small,
        "slice 4x4": lambda: small[1:3],
        "sum 4x4": lambda: tf.reduce_sum(small, 0),
        "tape 4x4": small_gradient,
        "traced call 4x4": lambda: traced_add(small),
        "tanh 2048x2048": lambda: tf.tanh(large).numpy(),
        "softmax 2048x2048": lambda: tf.nn.softmax(large).numpy(),
        "transpose 2048x2048": lambda: np.ascontiguousarray(tf.transpose(large).numpy()),
        "mlp step, eager": lambda: step(mlp_logits, mlp, batch).numpy(),
        "mlp step, traced": lambda: traced_mlp(batch).numpy(),
        "cnn step, eager": lambda: step(cnn_logits, cnn, images).numpy(),
        "cnn step, traced": lambda: traced_cnn(images).numpy(),
        "checkpoint read 256 MB": read_checkpoint,
    }


def torch_jobs(torch: Any, folder: str) -> Jobs:
    nn = torch.nn.functional
    small, large, batch, labels = map(torch.tensor, (SMALL, LARGE, BATCH, LABELS))
    images = torch.tensor(IMAGES).permute(0, 3, 1, 2)
    mlp = [torch.tensor(w, requires_grad=True) for w in MLP]
    cnn = [torch.tensor(w).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last) for w in CNN[:2]]
    cnn = [w.requires_grad_() for w in (*cnn, torch.tensor(CNN[2]))]
    watched = small.clone().requires_grad_()

    def cnn_logits(x: Any) -> Any:
        for kernel in cnn[:2]:
            x = nn.max_pool2d(nn.conv2d(x, kernel, padding=1).relu(), 2)
        return x.permute(0, 2, 3, 1).reshape(64, -1) @ cnn[2]

    def step(logits: Any, weights: list[Any]) -> None:
        gradients = torch.autograd.grad(nn.cross_entropy(logits, labels), weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=1e-4)

    return {
        "add 4x4": lambda: small + small,
        "matmul 4x4": lambda: small @ small,
        "slice 4x4": lambda: small[1:3],
        "sum 4x4": lambda: small.sum(0),
        "tape 4x4": lambda: torch.autograd.grad(((watched @ watched).tanh() * watched).sum(), watched),
        "tanh 2048x2048": large.tanh,
        "softmax 2048x2048": lambda: large.softmax(-1),
        "transpose 2048x2048": lambda: large.T.contiguous(),
        "mlp step, eager": lambda: step(((batch @ mlp[0]).relu() @ mlp[1]).relu() @ mlp[2], mlp),
        "cnn step, eager": lambda: step(cnn_logits(images), cnn),
    }


class Contender:
    def __init__(self, runtime: str, folder: str) -> None:
        make_jobs = torch_jobs if runtime == "torch" else tensorflow_jobs
        self.jobs = make_jobs(importlib.import_module(runtime), f"{folder}/{runtime}")

    def names(self) -> list[str]:
        return list(self.jobs)

    def turn(self, name: str) -> float:
        return turn(self.jobs[name], TURN_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--runtimes", default="tailrace,tensorflow,torch")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    runtimes = args.runtimes.split(",")

    microseconds = {runtime: {} for runtime in runtimes}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        peers = {x: stack.enter_context(Peer.of_runtime(x, args.dir, folder)) for x in runtimes}
        offered = {runtime: peer.ask("names") for runtime, peer in peers.items()}
        jobs = max(offered.values(), key=len)
        for job in jobs:
            turns = {x: partial(peers[x].ask, "turn", job) for x in runtimes if job in offered[x]}
            for runtime, seconds in lowest_of_turns(turns).items():
                microseconds[runtime][job] = 1e6 * seconds
    rows = [[job, *(figures.get(job) for figures in microseconds.values())] for job in jobs]
    print_table(["Microseconds", *runtimes], rows)
    if args.json:
        args.json.write_text(json.dumps(microseconds, indent=1))


if __name__ == "__main__":
    run_script(main, Contender)
