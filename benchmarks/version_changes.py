"""Change a served model's version many times while REST and gRPC clients ask it without a pause.

    python benchmarks/version_changes.py [CHANGES]

Each version has some 25 MB of weights, a vocabulary and a graph of its own. Every third is left half copied
for a while, and every tenth is rolled back. An answer holds one number from the graph, one from the weights
and one from the vocabulary, and all must name the same version. It exits with 1 if a request is lost or
answered wrongly, or if the server's memory grows.
"""

import http.client
import json
import multiprocessing
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import servers
from measuring import children_megabytes, megabytes, print_table

import tailrace as tr

INPUTS, UNITS, WORDS = 1024, 6000, 20_000
FEATURES, LAST_WORD = np.full((1, INPUTS), 1 / INPUTS, np.float32), f"word{WORDS - 1}"
HALVED = (
    "assets/words.txt",
    "variables/variables.data-00000-of-00001",
    "saved_model.pb",
    "variables/variables.index",
)
PAUSE_SECONDS = 3.0  # of a copy. The server looks at its files several times meanwhile.
REST_SECONDS = 0.7  # after a change, for the old version to be freed
MOST_SECONDS = 120.0  # for one change
MOST_GROWTH = 10.0  # MB, from the first fifth of the changes to the last

Span = tuple[float, float]
Ask = Callable[[], tuple[int, bool]]  # It gives the version that answered, and whether that was right.


def save(folder: Path, version: int) -> None:
    vocabulary = folder.with_name("words.txt")
    vocabulary.write_text("".join(f"word{number}\n" for number in range(WORDS)))
    model, index = tr.Module(), tr.lookup.TextFileIndex
    model.kernel = tr.Variable(np.full((INPUTS, UNITS + version), version, np.float32))
    model.table = tr.lookup.StaticHashTable(
        tr.lookup.TextFileInitializer(
            str(vocabulary), tr.string, index.WHOLE_LINE, tr.int64, index.LINE_NUMBER
        ),
        -1,
    )
    activation = (tr.nn.relu, tr.abs, tr.nn.elu, lambda x: tr.sqrt(x * x))[version % 4]

    def serve(x: Any, word: Any) -> dict[str, Any]:
        return {
            "graph": tr.fill(tr.shape(word), version),
            "weights": tr.reduce_mean(activation(x @ model.kernel), axis=1),
            "vocabulary": model.table.lookup(word) - (WORDS - 1 - version),
        }

    specs = [tr.TensorSpec([None, INPUTS], tr.float32), tr.TensorSpec([None], tr.string)]
    tr.saved_model.save(model, str(folder), signatures=tr.function(serve, input_signature=specs))


def copy(source: Path, target: Path, halved: str | None) -> None:
    """In place and in any order. Of one file, only a part is there until a pause has passed."""
    names = sorted(path.relative_to(source) for path in source.rglob("*") if path.is_file())
    rng = random.Random(target.name)
    for name in rng.sample(names, len(names)):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)
        if str(name) == halved:
            os.truncate(target / name, rng.randrange((source / name).stat().st_size // 2))
    if halved:
        time.sleep(PAUSE_SECONDS)
        shutil.copyfile(source / halved, target / halved)


def checked(version: int, outputs: dict[str, Any]) -> tuple[int, bool]:
    return version, len(outputs) == 3 and all(abs(x[0] - version) < 0.01 for x in outputs.values())


def rest_client(address: str) -> Ask:
    connection = http.client.HTTPConnection(address, timeout=MOST_SECONDS)
    body = json.dumps({"inputs": {"x": FEATURES.tolist(), "word": [LAST_WORD]}}).encode()

    def ask() -> tuple[int, bool]:
        connection.request("POST", "/v1/models/model:predict", body)
        if "outputs" not in (answer := json.load(connection.getresponse())):
            raise RuntimeError(answer)
        return checked(answer["outputs"]["graph"][0], answer["outputs"])

    return ask


def grpc_client(address: str) -> Ask:
    import grpc

    from tailrace.core.protos.serving import PredictRequest, PredictResponse
    from tailrace.formats.tensors import decode_tensor

    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    inputs = {"x": tr.make_tensor_proto(FEATURES), "word": tr.make_tensor_proto([LAST_WORD])}
    request = PredictRequest(model_spec={"name": "model"}, inputs=inputs).SerializeToString()

    def ask() -> tuple[int, bool]:
        answer = PredictResponse.FromString(predict(request, timeout=MOST_SECONDS))
        outputs = {key: decode_tensor(x) for key, x in answer.outputs.items()}
        return checked(answer.model_spec.version.value, outputs)

    return ask


def keep_asking(connect: Callable[[str], Ask], address: str, latest: Any, stop: Any, results: Any) -> None:
    """A client's whole life, in a process of its own. `latest` is the version that last answered it."""
    ask, spans, lost, wrong = connect(address), [], 0, 0
    ask()
    while not stop.is_set():
        start = time.monotonic()
        try:
            latest.value, is_right = ask()
            wrong += not is_right
        except Exception as error:
            if (lost := lost + 1) == 1:
                print(error, file=sys.stderr)
        spans.append((start, time.monotonic()))
    results.put((connect.__name__, spans, lost, wrong))


def wait_for(version: int, latest: list[Any]) -> None:
    end = time.monotonic() + MOST_SECONDS
    while any(seen.value != version for seen in latest):
        if time.monotonic() > end:
            sys.exit(f"version {version} never answered")
        time.sleep(0.02)


def change_versions(base: Path, changes: int, latest: list[Any], server: int) -> list[tuple[float, float]]:
    """The memory of the server and of its compiler after each change."""
    draft, kept, memory = base.with_name("draft"), [1], []
    for version in range(2, changes + 2):
        if version % 10 == 0:
            shutil.rmtree(base / str(kept.pop()))
        else:
            save(draft, version)
            copy(draft, base / str(version), None if version % 3 else HALVED[version // 3 % len(HALVED)])
            kept.append(version)
        wait_for(kept[-1], latest)
        if len(kept) > 2:
            shutil.rmtree(base / str(kept.pop(0)))
        time.sleep(REST_SECONDS)
        memory.append((megabytes("VmRSS", str(server)), children_megabytes(server, "VmRSS")))
    return memory


def main(changes: int = 50) -> int:
    context = multiprocessing.get_context("spawn")
    stop, results = context.Event(), context.Queue()
    with tempfile.TemporaryDirectory() as folder:
        (base := Path(folder, "model")).mkdir()
        save(draft := Path(folder, "draft"), 1)
        copy(draft, base / "1", None)
        with servers.serving(base) as server:
            latest = [context.RawValue("q", 0), context.RawValue("q", 0)]
            for connect, address, seen in zip(
                (rest_client, grpc_client), (server.rest, server.grpc), latest, strict=True
            ):
                arguments = connect, address, seen, stop, results
                context.Process(target=keep_asking, args=arguments, daemon=True).start()
            wait_for(1, latest)
            time.sleep(PAUSE_SECONDS)
            calm_until = time.monotonic()
            memory = change_versions(base, changes, latest, server.pid)
            stop.set()
            clients = sorted(results.get(timeout=MOST_SECONDS) for _ in latest)
            peak = megabytes("VmHWM", str(server.pid))

    def milliseconds(spans: list[Span], is_calm: bool) -> list[float]:
        times = [1e3 * (end - start) for start, end in spans if (end < calm_until) == is_calm]
        return list(map(float, np.percentile(times, [50, 99, 100])))

    heads = ["Client", "Requests", "Lost", "Wrong"]
    heads += [f"{when}: {x} ms" for when in ("Before", "During") for x in ("median", "p99", "slowest")]
    rows = [
        [name, len(spans), lost, wrong, *milliseconds(spans, True), *milliseconds(spans, False)]
        for name, spans, lost, wrong in clients
    ]
    print_table(heads, rows)
    fifths = np.array_split(np.array(memory), min(5, changes))
    ours, compilers = ([float(statistics.median(part[:, k])) for part in fifths] for k in (0, 1))
    heads = ["Resident MB", *(f"Fifth {number}" for number in range(1, len(fifths) + 1)), "Peak"]
    print_table(heads, [["server", *ours, peak], ["its compiler", *compilers, max(x for _, x in memory)]])
    return int(any(lost or wrong for _, _, lost, wrong in clients) or ours[-1] > ours[0] + MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
