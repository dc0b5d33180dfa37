"""Time remote ops and transfers beside TensorFlow's, and watch a worker's memory.

Usage: uv run --group tensorflow python -m benchmarks.cluster [--rounds N] [--ops N]

Each library's client talks to its own worker. They take turns, and each figure is the best round's median.
It runs in a network namespace, since TensorFlow's servers listen on every interface.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import numpy as np

from tests.support.clusters import NO_NAMESPACE, Worker, namespace, run_isolated

DEVICE = "/job:worker/task:0"


def median_ms(run, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def be_the_client(kind, address):
    if kind == "tensorflow":
        from tools.oracle import tf
    else:
        import tailrace as tf
    tf.config.experimental_connect_to_host(address)
    large = np.arange(16 << 20, dtype=np.float32)
    with tf.device(DEVICE):
        x, held, variable = tf.identity(1.5), tf.range(2048.0), tf.Variable(0.0)

    def op_and_fetch():
        with tf.device(DEVICE):
            return (x + x).numpy()

    def round_trip():
        local = tf.constant(large)  # A new tensor, since both keep their copies of one that they have sent.
        with tf.device(DEVICE):
            there = tf.negative(local)
        assert np.asarray(there)[-1] == -large[-1]

    for line in sys.stdin:
        if count := int(
            line
        ):  # Outputs that are too large to travel with the answer, so the worker keeps them.
            with tf.device(DEVICE):
                for _ in range(count // 2):
                    held = held + x
                    variable.assign_add(x)
            print("null", flush=True)
        else:
            print(json.dumps([median_ms(op_and_fetch, 1000), median_ms(round_trip, 5)]), flush=True)


def ask(client, count=0):
    print(count, file=client.stdin, flush=True)
    return json.loads(client.stdout.readline())


def compare(rounds, ops):
    with Worker() as ours, Worker.of_tensorflow(0, 7000) as theirs:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        clients = [
            subprocess.Popen([sys.executable, "-m", __spec__.name, "--client", kind, worker.address], **pipes)
            for kind, worker in (("tailrace", ours), ("tensorflow", theirs))
        ]
        best = np.min([list(map(ask, clients)) for _ in range(rounds)], axis=0)
        print(f"{'ms':24}{'tailrace':>10}{'TensorFlow':>12}{'ratio':>8}")
        for name, (a, b) in zip(("scalar add and fetch", "64 MiB there and back"), best.T, strict=True):
            print(f"{name:24}{a:10.3f}{b:12.3f}{a / b:8.2f}")
        ask(clients[0], 2000)
        sizes = [ours.megabytes]
        for _ in range(4):
            ask(clients[0], max(ops // 4, 2))
            sizes.append(ours.megabytes)
        print(f"worker's MiB over {ops} ops:", " ".join(f"{size:.1f}" for size in sizes))
        for client in clients:
            client.communicate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ops", type=int, default=100_000)
    parser.add_argument("--client", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        be_the_client(*options.client)
    elif options.isolated:
        compare(options.rounds, options.ops)
    elif namespace():
        print(run_isolated("-m", __spec__.name, "--isolated", *sys.argv[1:], timeout=1800), end="")
    else:
        sys.exit(NO_NAMESPACE)
