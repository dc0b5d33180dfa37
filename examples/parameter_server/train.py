"""Fit a small network whose variables are on a parameter server, with two workers that share each batch.

python train.py
"""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np

import tailrace as tr

WORKERS = ["/job:worker/task:0", "/job:worker/task:1"]


@contextmanager
def local_worker():
    """On other machines, run `tailrace worker --listen ...` there instead."""
    command = [sys.executable, "-m", "tailrace", "worker", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["address"]
        finally:
            process.terminate()


def train(steps=200):
    random = np.random.default_rng(0)
    with tr.device("/job:ps"):
        hidden = tr.Variable(random.normal(0, 0.5, (8, 64)).astype(np.float32))
        readout = tr.Variable(random.normal(0, 0.1, (64, 1)).astype(np.float32))
        optimizer = tr.optimizers.Adam(0.01)
    variables = [hidden, readout]

    @tr.function
    def step(shards):
        """One function for all tasks. The workers' parts run at the same time, each compiled."""
        losses, gradients = [], []
        for worker, (x, y) in zip(WORKERS, shards, strict=True):
            with tr.device(worker):
                with tr.GradientTape() as tape:
                    losses.append(tr.reduce_mean((tr.tanh(x @ hidden) @ readout - y) ** 2))
                gradients.append(tape.gradient(losses[-1], variables))
        with tr.device("/job:ps"):
            means = [tr.add_n(list(parts)) / len(WORKERS) for parts in zip(*gradients, strict=True)]
            optimizer.apply_gradients(zip(means, variables, strict=True))
            return tr.reduce_mean(losses)

    for number in range(steps + 1):
        inputs = random.normal(size=(len(WORKERS), 64, 8)).astype(np.float32)
        loss = step([(tr.constant(x), tr.constant(np.sin(x[:, :1]) + x[:, 1:2] / 2)) for x in inputs])
        if number % 50 == 0:
            print(f"step {number:3}: loss {loss:.4f}")


if __name__ == "__main__":
    with ExitStack() as stack:
        ps, *workers = [stack.enter_context(local_worker()) for _ in range(3)]
        tr.config.experimental_connect_to_cluster(tr.train.ClusterSpec({"ps": [ps], "worker": workers}))
        stack.callback(tr.cluster.Cluster.of().disconnect)
        train()
