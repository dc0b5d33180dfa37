"""Time remote ops and transfers beside TensorFlow's, and watch a worker's memory.

Usage: uv run --group tensorflow python -m benchmarks.cluster [--ops N]

Each library's client talks to its own worker.
It runs in a network namespace, since TensorFlow's servers listen on every interface.
"""

import argparse
import sys
from functools import partial

import numpy as np

from benchmarks.measuring import lowest_of_turns, print_table, turn
from benchmarks.peers import SERVE, Peer, run_script
from tests.support.clusters import NO_NAMESPACE, Worker, namespace, run_isolated

DEVICE = "/job:worker/task:0"
JOBS = {"add_and_fetch": "Scalar add and fetch", "round_trip": "64 MiB there and back"}


class Client:
    def __init__(self, runtime, address):
        if runtime == "tensorflow":
            from tools.oracle import tf
        else:
            import tailrace as tf
        tf.config.experimental_connect_to_host(address)
        self.tf, self.large = tf, np.arange(16 << 20, dtype=np.float32)
        with tf.device(DEVICE):
            self.x, self.held, self.variable = tf.identity(1.5), tf.range(2048.0), tf.Variable(0.0)

    def add_and_fetch(self):
        with self.tf.device(DEVICE):
            return (self.x + self.x).numpy()

    def round_trip(self):
        local = self.tf.constant(
            self.large
        )  # A new tensor, since both keep copies of one that they have sent.
        with self.tf.device(DEVICE):
            there = self.tf.negative(local)
        assert np.asarray(there)[-1] == -self.large[-1]

    def turn(self, job):
        return turn(getattr(self, job))

    def run_ops(self, count):
        """Their outputs are too large to travel with the answer, so the worker keeps them."""
        with self.tf.device(DEVICE):
            for _ in range(count // 2):
                self.held = self.held + self.x
                self.variable.assign_add(self.x)


def compare(ops):
    client = partial(Peer, sys.executable, "-m", __spec__.name, SERVE)
    with (
        Worker() as our_worker,
        Worker.of_tensorflow(0, 7000) as their_worker,
        client("tailrace", our_worker.address) as our_client,
        client("tensorflow", their_worker.address) as their_client,
    ):
        rows = []
        for job, title in JOBS.items():
            turns = {peer: partial(peer.ask, "turn", job) for peer in (our_client, their_client)}
            ours, theirs = lowest_of_turns(turns).values()
            rows.append([title, 1e3 * ours, 1e3 * theirs, f"{theirs / ours:.2f}x"])
        print_table(["Milliseconds", "tailrace", "TensorFlow", "Speed"], rows)
        sizes = []
        for count in (2000, *[max(ops // 4, 2)] * 4):
            our_client.ask("run_ops", count)
            sizes.append(our_worker.megabytes)
        print(f"The worker's MiB over {ops:,} ops:", " ".join(f"{size:.1f}" for size in sizes))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ops", type=int, default=100_000)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.isolated:
        compare(options.ops)
    elif namespace():
        print(run_isolated("-m", __spec__.name, "--isolated", *sys.argv[1:], timeout=1800), end="")
    else:
        sys.exit(NO_NAMESPACE)


if __name__ == "__main__":
    run_script(main, Client)
