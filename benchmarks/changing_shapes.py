"""Time 200 calls of MiniLM, each with another batch size and length, from an empty code cache.

Usage: changing_shapes.py DIR [--batch 8] [--length 128]
DIR is the folder that setup.sh filled. The time runs from the first call to the last.
"""

import argparse
import importlib
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CALLS = 200


def work(runtime, model, most_rows, longest):
    module = importlib.import_module(runtime)
    loaded = (module.load if runtime == "tailrace" else module.saved_model.load)(model)
    serve = loaded.signatures["serving_default"]
    pairs = [(batch, length) for batch in range(1, most_rows + 1) for length in range(4, longest + 1)]
    rng, checksum = np.random.default_rng(0), 0.0
    batches = [rng.integers(1000, 20000, shape, np.int32) for shape in random.Random(0).sample(pairs, CALLS)]
    start = time.perf_counter()
    for ids in batches:
        y = serve(input_ids=module.constant(ids), attention_mask=module.constant(np.ones_like(ids)))["y"]
        checksum += float(abs(np.asarray(y)[-1, -1]).sum())
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"seconds": seconds, "peak MiB": peak, "checksum": checksum}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--work", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        work(args.work, str(args.dir / "models/minilm_8x128/model"), args.batch, args.length)
        return
    for runtime, python in (("tailrace", sys.executable), ("tensorflow", args.dir / "venv/bin/python")):
        with tempfile.TemporaryDirectory() as cache:
            env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
            env |= {"TAILRACE_CACHE_DIR": cache, "TF_CPP_MIN_LOG_LEVEL": "3"}
            output = subprocess.check_output([python, *sys.argv, "--work", runtime], env=env)
            disk = sum(path.stat().st_size for path in Path(cache).iterdir()) / 2**20
        figures = json.loads(output) | {"cache MiB": disk}
        print(f"{runtime:12}", ", ".join(f"{name} {value:.2f}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
