"""Compare fast precision with float32, in speed and in error, on models with their published weights.

Usage: precision.py DIR [MODEL ...]
DIR is the folder that `setup.sh DIR published_streams` filled. The error is the norm of the difference from
float32's results over their norm, for all of a model's requests. Each must be within its limit.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
from measuring import print_table, time_jobs

import tailrace as tr

LIMITS = {"resnet50": 4.8e-4, "distilbert": 1.26e-3, "distilgpt2": 4.8e-3}


def answers(model, requests):
    return [model(**request)["y"].numpy() for request in requests]


def compare(folder):
    requests, jobs = pickle.loads((folder / "requests.pickle").read_bytes()), {}
    for precision in ("float32", "fast"):
        model = tr.load(folder / "model", precision=precision)
        model.warm_up(*requests)
        jobs[precision] = partial(answers, model, requests)
    plain, fast = (np.concatenate([y.ravel() for y in job()], dtype=np.float64) for job in jobs.values())
    times = [1e3 * seconds / len(requests) for seconds in time_jobs(jobs).values()]
    return *times, times[0] / times[1], np.linalg.norm(fast - plain) / np.linalg.norm(plain)


def main():
    found = {name: compare(Path(sys.argv[1], "traffic", name)) for name in sys.argv[2:] or LIMITS}
    rows = [[name, *speed, f"{error:.1e}", f"{LIMITS[name]:.1e}"] for name, (*speed, error) in found.items()]
    print_table(["Model", "float32, ms", "fast, ms", "Gain", "Error", "Limit"], rows)
    sys.exit(not all(error <= LIMITS[name] for name, (*_, error) in found.items()))


if __name__ == "__main__":
    main()
