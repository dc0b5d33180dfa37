"""Time string, table and parsing ops on 100,000 rows beside TensorFlow.

Usage: uv run --group tensorflow python benchmarks/host_ops.py [TEXT]

TEXT selects the rows whose names hold it. Both runtimes run each op eagerly on tensors of their
own, so neither pays for converting strings. Their results must agree.
"""

import os
import sys
from functools import partial
from typing import Any

import numpy as np
from measuring import Job, print_table, time_jobs

import tailrace as tr

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
import tensorflow as tf

ROWS, WORDS, FEATURES = 100_000, 20_000, 12
TURN_SECONDS = 0.1
PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'  # What Keras's TextVectorization strips.


def make_columns() -> dict[str, Any]:
    """Words repeat by Zipf's law, while sentences, ids and records hardly ever do."""
    random = np.random.default_rng(0)
    letters = [random.integers(97, 123, size, np.uint8).tobytes() for size in random.integers(3, 11, WORDS)]
    vocabulary = np.array(list(dict.fromkeys(letters)), object)
    weights = 1 / np.arange(1, len(vocabulary) + 1)
    splits = np.append(0, random.integers(3, 12, ROWS).cumsum())
    tokens = random.choice(vocabulary, splits[-1], p=weights / weights.sum())
    rows = np.split(tokens, splits[1:-1])
    numbers = random.normal(0, 100, (ROWS, FEATURES)).round(2)
    words = tokens[:ROWS]
    return {
        "vocabulary": vocabulary,
        "numbering": np.arange(len(vocabulary)),
        # Separate objects, as they would be if read from a file.
        "words": b" ".join(words).split(),
        "tokens": b" ".join(tokens).split(),
        "splits": splits,
        "sentences": [b"%s, %s." % (row[0].title(), b" ".join(row[1:])) for row in rows],
        "ids": [b"user-%d" % number for number in random.integers(0, 10**9, ROWS)],
        "numerals": [b"%g" % number for number in numbers[:, 0]],
        "lines": [b"%d,%g,%g,%s" % (at, *numbers[at, :2], words[at]) for at in range(ROWS)],
        "examples": [make_example(row) for row in numbers[:1000].tolist()] * (ROWS // 1000),
    }


def make_example(numbers: list[float]) -> bytes:
    example = tf.train.Example()
    for index, number in enumerate(numbers):
        example.features.feature[f"feature_{index}"].float_list.value.append(number)
    return example.SerializeToString()


def make_jobs(runtime: Any, columns: dict[str, Any]) -> dict[str, Job]:
    ops = runtime.raw_ops

    def tensor(x: Any) -> Any:
        return ops.Identity(input=np.array(x, object) if isinstance(x, list | bytes) else x)

    data = {name: tensor(column) for name, column in columns.items()}
    words, sentences, ids = data["words"], data["sentences"], data["ids"]
    no_text, zero = tensor(b""), np.zeros((), np.float32)
    no_texts = ops.Fill(dims=[0], value=no_text)
    table = ops.HashTableV2(key_dtype=runtime.string, value_dtype=runtime.int64, shared_name="vocabulary")
    ops.LookupTableImportV2(table_handle=table, keys=data["vocabulary"], values=data["numbering"])
    match, replace = ops.StaticRegexFullMatch, partial(ops.StaticRegexReplace, input=sentences)
    return {
        "Regex full match, words": partial(match, input=words, pattern="[a-m].*[aeiou]"),
        "Regex full match, ids": partial(match, input=ids, pattern=r"(user|bot)-\d{9}"),
        "Regex replace, punctuation": partial(replace, pattern=PUNCTUATION, rewrite=""),
        "Regex replace, white space": partial(replace, pattern=r"\s+", rewrite=" "),
        "Regex replace, groups": partial(replace, pattern=r"^(\w+), (\w+)", rewrite=r"\2 \1"),
        "Lower case": partial(ops.StringLower, input=sentences),
        "Split": partial(ops.StringSplitV2, input=sentences, sep=no_text),
        "Unigrams and bigrams": partial(
            ops.StringNGrams,
            data=data["tokens"],
            data_splits=data["splits"],
            separator=" ",
            ngram_widths=[1, 2],
            left_pad="",
            right_pad="",
            pad_width=0,
            preserve_short_sequences=False,
        ),
        "Join": partial(ops.StringJoin, inputs=[words, ids], separator="_"),
        "Substring": partial(ops.Substr, input=sentences, pos=0, len=8),
        "Fast hash": partial(ops.StringToHashBucketFast, input=ids, num_buckets=1000),
        "To number": partial(ops.StringToNumber, string_tensor=data["numerals"]),
        "Table lookup": partial(
            ops.LookupTableFindV2, table_handle=table, keys=words, default_value=np.int64(-1)
        ),
        "CSV, 4 columns": partial(
            ops.DecodeCSV,
            records=data["lines"],
            record_defaults=[np.zeros((), np.int64), zero, zero, no_text],
        ),
        f"Parse examples, {FEATURES} dense features": partial(
            ops.ParseExampleV2,
            serialized=data["examples"],
            names=no_texts,
            sparse_keys=no_texts,
            dense_keys=tensor([b"feature_%d" % index for index in range(FEATURES)]),
            ragged_keys=no_texts,
            dense_defaults=[zero] * FEATURES,
            num_sparse=0,
            sparse_types=[],
            ragged_value_types=[],
            ragged_split_types=[],
            dense_shapes=[[]] * FEATURES,
        ),
    }


def main(only: str = "") -> None:
    columns = make_columns()
    our_jobs, their_jobs = make_jobs(tr, columns), make_jobs(tf, columns)
    rows = []
    for name in our_jobs:
        if only.lower() not in name.lower():
            continue
        jobs = our_jobs[name], their_jobs[name]
        for actual, expected in zip(*(tf.nest.flatten(job()) for job in jobs), strict=True):
            np.testing.assert_array_equal(actual.numpy(), expected.numpy(), name)
        ours, theirs = time_jobs(dict(enumerate(jobs)), TURN_SECONDS).values()
        rows.append([name, 1e3 * ours, 1e3 * theirs, f"{theirs / ours:.2f}x"])
    print_table([f"Op, on {ROWS:,} rows", "tailrace ms", "TensorFlow ms", "Speed"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
