"""Time input pipelines that read files, as users write them, under tailrace and TensorFlow.

Usage, with the Python that has tailrace: pipelines.py DIR [--runtimes a,b] [--only WORD] [--json FILE]
DIR is the folder that setup.sh filled. A figure is for one whole pass, from making the iterator on.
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
from measuring import elapsed, lowest_of_turns, print_table
from peers import Peer, run_script

RECORDS = {"jpeg": 256, "raw": 8000, "table": 8000, "text": 20000, "csv": 20000}
NUMBERS, CATEGORIES = [f"n{k}" for k in range(13)], [f"c{k}" for k in range(6)]


def write_files(tf: Any, folder: str) -> None:
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghij"), rng.integers(2, 9))).title() for _ in range(2000)]

    def photo() -> bytes:
        """Smooth shapes with some grain, in the sizes of ImageNet's files."""
        size = rng.integers(300, 400), rng.integers(400, 500)
        pixels = tf.image.resize(255 * rng.random((12, 16, 3)), size).numpy() + rng.normal(0, 8, (*size, 3))
        return tf.io.encode_jpeg(pixels.clip(0, 255).astype(np.uint8), quality=90).numpy()

    def row() -> dict[str, Any]:
        return {x: rng.normal() for x in NUMBERS} | {
            x: words[rng.integers(2000)].encode() for x in CATEGORIES
        }

    def write_records(name: str, features: Callable[[], dict[str, Any]]) -> None:
        with tf.io.TFRecordWriter(f"{folder}/{name}") as writer:
            for _ in range(RECORDS[name]):
                example = tf.train.Example()
                for key, value in (features() | {"label": int(rng.integers(10))}).items():
                    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(value)]
                    getattr(example.features.feature[key], kind).value.append(value)
                writer.write(example.SerializeToString())

    write_records("jpeg", lambda: {"image": photo()})
    write_records("raw", lambda: {"image": rng.bytes(32 * 32 * 3)})
    write_records("table", row)
    lines = (" ".join(words[k] for k in rng.integers(2000, size=12)) for _ in range(RECORDS["text"]))
    Path(folder, "text").write_text("\n".join(lines))
    table = rng.normal(size=(RECORDS["csv"], len(NUMBERS)))
    np.savetxt(f"{folder}/csv", table, "%.4f", ",", header=",".join(NUMBERS), comments="")


def pipelines(tf: Any, folder: str) -> dict[str, Callable[[], Any]]:
    """Each name starts with that of the file that it reads."""
    one, automatic = partial(tf.io.FixedLenFeature, []), tf.data.AUTOTUNE
    labelled = {"image": one(tf.string), "label": one(tf.int64)}
    columns = {x: one(tf.float32) for x in NUMBERS} | {x: one(tf.string) for x in CATEGORIES}
    columns["label"] = one(tf.int64)

    def jpeg(record: Any) -> Any:
        example = tf.io.parse_single_example(record, labelled)
        image = tf.image.resize(tf.io.decode_jpeg(example["image"], channels=3), [224, 224])
        return image / 255.0, example["label"]

    def raw(record: Any) -> Any:
        example = tf.io.parse_single_example(record, labelled)
        image = tf.reshape(tf.io.decode_raw(example["image"], tf.uint8), [32, 32, 3])
        return tf.cast(image, tf.float32) / 255.0, tf.cast(example["label"], tf.int32)

    def augmented(record: Any) -> Any:
        image, label = raw(record)
        return tf.image.random_flip_left_right(tf.image.random_crop(image, [28, 28, 3])), label

    def table(records: Any) -> Any:
        example = tf.io.parse_example(records, columns)
        return example, example.pop("label")

    def tokens(line: Any) -> Any:
        return tf.strings.to_hash_bucket_fast(tf.strings.split(tf.strings.lower(line)), 10000)

    def each(name: str, parse: Any, batch: int, calls: int | None = None) -> Any:
        parsed = tf.data.TFRecordDataset(f"{folder}/{name}").map(parse, num_parallel_calls=calls)
        return parsed.shuffle(RECORDS[name] // 8).batch(batch).prefetch(automatic)

    def interleaved() -> Any:
        shards = tf.data.Dataset.from_tensor_slices([f"{folder}/table"] * 4)
        records = shards.interleave(tf.data.TFRecordDataset, 4, num_parallel_calls=automatic).take(
            RECORDS["table"]
        )
        return records.shuffle(1000).map(table, automatic).batch(256).prefetch(automatic)

    def by_batch() -> Any:
        return (
            tf.data.TFRecordDataset(f"{folder}/table").shuffle(1000).batch(256).map(table).prefetch(automatic)
        )

    def lines() -> Any:
        return tf.data.TextLineDataset(f"{folder}/text").shuffle(1000)

    return {
        "jpeg: decode and resize": partial(each, "jpeg", jpeg, 32),
        "jpeg: the same in parallel": partial(each, "jpeg", jpeg, 32, automatic),
        "raw: decode 32x32x3": partial(each, "raw", raw, 128),
        "raw: the same in parallel": partial(each, "raw", raw, 128, automatic),
        "raw: random crop and flip": partial(each, "raw", augmented, 128, automatic),
        "table: parse each record": partial(each, "table", table, 256),
        "table: the same in parallel": partial(each, "table", table, 256, automatic),
        "table: interleave four files": interleaved,
        "table: parse each batch": by_batch,
        "text: lines": lambda: lines().batch(256).prefetch(automatic),
        "text: split and hash": lambda: lines().map(tokens).padded_batch(256).prefetch(automatic),
        "csv: make_csv_dataset": partial(
            tf.data.experimental.make_csv_dataset, f"{folder}/csv", 256, num_epochs=1
        ),
    }


class Contender:
    def __init__(self, runtime: str, folder: str) -> None:
        self.tf, self.folder = importlib.import_module(runtime), folder
        self.builders, self.dataset = pipelines(self.tf, folder), None

    def write(self) -> list[str]:
        write_files(self.tf, self.folder)
        return list(self.builders)

    def build(self, name: str) -> float:
        """The seconds of the first pass."""
        self.dataset = self.builders[name]()
        return self.turn()

    def turn(self) -> float:
        return elapsed(lambda: sum(1 for _ in self.dataset))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--runtimes", default="tailrace,tensorflow")
    parser.add_argument("--only", default="", help="just the pipelines with this in their names")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    runtimes = args.runtimes.split(",")

    microseconds = {}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        peers = {x: stack.enter_context(Peer.of_runtime(x, args.dir, folder)) for x in runtimes}
        for name in (name for name in peers[runtimes[0]].ask("write") if args.only in name):
            first = {f"{x}, first pass": peer.ask("build", name) for x, peer in peers.items()}
            seconds = lowest_of_turns({x: partial(peer.ask, "turn") for x, peer in peers.items()}) | first
            microseconds[name] = {x: 1e6 * s / RECORDS[name.partition(":")[0]] for x, s in seconds.items()}
    heads = next(iter(microseconds.values()), {})
    print_table(["Microseconds a record", *heads], [[x, *row.values()] for x, row in microseconds.items()])
    if args.json:
        args.json.write_text(json.dumps(microseconds, indent=1))


if __name__ == "__main__":
    run_script(main, Contender)
