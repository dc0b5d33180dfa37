"""Time 200 calls of MiniLM, each with another batch size and length, from an empty code cache.

Usage: changing_shapes.py DIR [--batch 8] [--length 128]
DIR is the folder that setup.sh filled. The time runs from the first call to the last.
"""

import argparse
import importlib
import random
import resource
import tempfile
from pathlib import Path

import numpy as np
from measuring import elapsed, print_table
from peers import Peer, run_script

CALLS = 200


class Contender:
    def __init__(self, runtime, model):
        self.tf = importlib.import_module(runtime)
        self.model = (self.tf.load if runtime == "tailrace" else self.tf.saved_model.load)(model)

    def measure(self, most_rows, longest):
        """The seconds, the peak MiB, and a checksum of the answers."""
        serve, constant = self.model.signatures["serving_default"], self.tf.constant
        pairs = [(batch, length) for batch in range(1, most_rows + 1) for length in range(4, longest + 1)]
        rng, shapes, sums = np.random.default_rng(0), random.Random(0).sample(pairs, CALLS), []
        batches = iter([rng.integers(1000, 20000, shape, np.int32) for shape in shapes])

        def call():
            ids = next(batches)
            y = serve(input_ids=constant(ids), attention_mask=constant(np.ones_like(ids)))["y"]
            sums.append(float(abs(np.asarray(y)[-1, -1]).sum()))

        seconds = elapsed(call, CALLS)
        return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, f"{sum(sums):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    args = parser.parse_args()
    model, rows = args.dir / "models/minilm_8x128/model", []
    for runtime in ("tailrace", "tensorflow"):
        with tempfile.TemporaryDirectory() as cache:
            with Peer.of_runtime(runtime, args.dir, model, TAILRACE_CACHE_DIR=cache) as peer:
                figures = peer.ask("measure", args.batch, args.length)
            disk = sum(path.stat().st_size for path in Path(cache).iterdir()) / 2**20
        rows.append([runtime, *figures, disk])
    print_table(["Runtime", "Seconds", "Peak MiB", "Checksum", "Cache MiB"], rows)


if __name__ == "__main__":
    run_script(main, Contender)
