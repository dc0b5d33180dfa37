"""Replay streams of requests, whose shapes change, through tailrace and its peers, from a cold start.

Usage: traffic.py DIR [STREAM ...] [--runtimes a,b] [--passes N] [--json FILE]
DIR is the folder that `setup.sh DIR streams` filled.

Each runtime has a new process and all cores, and tailrace an empty code cache. It answers the stream twice,
with no pause. "Cold" is the load and the first pass, and "Slowest" that pass's worst request but the first.
"Steady" is the mean request of the second pass. A runtime whose answers are not TensorFlow's gets no figures.
"Helper" is the peak of the process in which tailrace compiles, which ends when it is idle. With more
--passes, tailrace goes on, and "Growth" is what its resident memory gains after the second.
"""

import argparse
import json
import os
import pickle
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from measuring import children_megabytes, megabytes, print_table
from peers import Peer, PeerEndedError, run_script

Answer = Callable[[dict[str, np.ndarray]], np.ndarray]
Figures = dict[str, float]

SHARE_THAT_MUST_AGREE = 0.95  # Rounding now and then tips a token or a box.
SECONDS_BETWEEN_LOOKS = 0.5  # at the helper's memory
COLUMNS = {
    "ms": "Steady, ms",
    "cold_s": "Cold, s",
    "slowest_ms": "Slowest, ms",
    "peak_mb": "Peak MB",
    "helper_mb": "Helper MB",
    "growth_mb": "Growth MB",
}


def open_tailrace(path: str) -> Answer:
    import tailrace as tr

    signature = tr.load(path).signatures["serving_default"]
    return lambda request: signature(**request)["y"].numpy()


def open_tensorflow(path: str) -> Answer:
    import tensorflow as tf

    model = tf.saved_model.load(path)

    def answer(request: dict[str, np.ndarray]) -> np.ndarray:
        tensors = {key: tf.constant(x) for key, x in request.items()}
        return model.signatures["serving_default"](**tensors)["y"].numpy()

    return answer


def open_openvino(path: str) -> Answer:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    inference = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda request: inference.infer(request)[0]


RUNTIMES = {"tensorflow": open_tensorflow, "tailrace": open_tailrace, "openvino": open_openvino}


def agree(got: np.ndarray, want: np.ndarray, tolerance: float) -> bool:
    if got.shape != want.shape or want.dtype.kind in "iuO":
        return np.array_equal(got, want)
    got, want = got.astype(np.float32), want.astype(np.float32)
    return bool(np.abs(got - want).max(initial=0) <= tolerance * np.abs(want).max(initial=0))


class Contender:
    def __init__(self, runtime: str, folder: str) -> None:
        self.runtime, self.folder = runtime, Path(folder)
        self.requests = pickle.loads((self.folder / "requests.pickle").read_bytes())
        self.answers: list[np.ndarray] = []
        self.helper_mb = 0.0

    def one_pass(self, answer: Answer, keep: Callable[[np.ndarray], object]) -> list[float]:
        seconds, next_look = [], 0.0
        for request in self.requests:
            start = time.perf_counter()
            result = answer(request)
            seconds.append(time.perf_counter() - start)
            keep(result)
            if start > next_look:
                self.helper_mb = max(self.helper_mb, children_megabytes(os.getpid()))
                next_look = start + SECONDS_BETWEEN_LOOKS
        return seconds

    def replay(self, passes: int) -> Figures:
        requests_mb = sum(x.nbytes for request in self.requests for x in request.values()) / 2**20
        start = time.perf_counter()
        answer = RUNTIMES[self.runtime](str(self.folder / "model"))
        load = time.perf_counter() - start
        first, second = (self.one_pass(answer, self.answers.append) for _ in range(2))
        figures = {
            "ms": 1e3 * statistics.mean(second),
            "cold_s": load + sum(first),
            "slowest_ms": 1e3 * max(first[1:]),
            "peak_mb": megabytes() - requests_mb,
        }
        if self.runtime == "tailrace":
            figures["helper_mb"], before = self.helper_mb, megabytes("VmRSS")
            for _ in range(passes - 2):
                self.one_pass(answer, id)
                figures["growth_mb"] = megabytes("VmRSS") - before
        return figures

    def agrees_with(self, path: str) -> bool:
        """With the answers in this file. The first runtime, TensorFlow, writes it."""
        if self.runtime == "tensorflow":
            Path(path).write_bytes(pickle.dumps(self.answers))
        name = self.folder.name  # Runtimes round few bits at different points.
        tolerance = 0.3 if "bfloat16" in name else 0.05 if "float16" in name or "int8" in name else 1e-3
        pairs = zip(self.answers, pickle.loads(Path(path).read_bytes()), strict=True)
        return statistics.mean(agree(*pair, tolerance) for pair in pairs) >= SHARE_THAT_MUST_AGREE


def measure(root: Path, stream: str, runtimes: list[str], passes: int) -> dict[str, Figures]:
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        for runtime in runtimes:
            peer = Peer.of_runtime(runtime, root, root / "traffic" / stream, TAILRACE_CACHE_DIR=scratch)
            with peer, suppress(PeerEndedError):
                row = peer.ask("replay", passes)
                if peer.ask("agrees_with", f"{scratch}/answers"):
                    figures[runtime] = row
    return figures


def speed_over_fastest_peer(figures: dict[str, Figures]) -> float | None:
    peers = [row["ms"] for runtime, row in figures.items() if runtime != "tailrace"]
    return min(peers) / figures["tailrace"]["ms"] if peers and "tailrace" in figures else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("streams", nargs="*")
    parser.add_argument("--runtimes", default="tailrace,openvino", help="those to run after TensorFlow")
    parser.add_argument("--passes", type=int, default=2)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    runtimes, results = ["tensorflow", *args.runtimes.split(",")], {}
    for stream in args.streams or sorted(path.name for path in (args.dir / "traffic").iterdir()):
        figures = results[stream] = measure(args.dir, stream, runtimes, args.passes)
        rows = ([runtime, *map(figures.get(runtime, {}).get, COLUMNS)] for runtime in runtimes)
        print_table([stream, *COLUMNS.values()], rows)
    speeds = {stream: speed_over_fastest_peer(figures) for stream, figures in results.items()}
    mean = statistics.geometric_mean(speeds.values()) if all(speeds.values()) else None
    print_table(["Stream", "Speed over the fastest peer"], [*speeds.items(), ("Geometric mean", mean)])
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    run_script(main, Contender)
