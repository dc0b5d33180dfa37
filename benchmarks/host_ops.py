"""Time string, table, parsing, sparse and ragged ops on 100,000 rows beside TensorFlow.

Usage: uv run --group tensorflow python benchmarks/host_ops.py [TEXT]

TEXT selects the rows whose names hold it. Both runtimes run each op eagerly on tensors of their
own, so neither pays for converting strings. Their results must agree.
"""

import os
import statistics
import sys
from functools import partial
from typing import Any

import numpy as np
from measuring import Job, print_table, time_jobs

import tailrace as tr

os.environ.setdefault("TAILRACE_JIT", "blocking")  # The first turn compiles, rather than the background.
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
    words, integers = tokens[:ROWS], random.integers(0, 10**9, ROWS)
    row_ids = np.repeat(np.arange(ROWS), np.diff(splits))
    indices = np.stack([row_ids, np.arange(len(tokens)) - splits[row_ids]], 1)
    samples = list(zip(numbers[:1000].tolist(), map(list, rows), integers.tolist(), strict=False))
    return {
        "vocabulary": vocabulary,
        "numbering": np.arange(len(vocabulary)),
        # Separate objects, as they would be if read from a file.
        "words": b" ".join(words).split(),
        "tokens": b" ".join(tokens).split(),
        "splits": splits,
        "sentences": [b"%s, %s." % (row[0].title(), b" ".join(row[1:])) for row in rows],
        "ids": [b"user-%d" % number for number in integers],
        "digits": [b"%d" % number for number in integers],
        "integers": integers,
        "floats": numbers[:, 0].astype(np.float32),
        "token_ids": random.choice(len(vocabulary), len(tokens), p=weights / weights.sum()),
        "row_ids": row_ids,
        "indices": indices,
        "some_indices": indices[row_ids % 10 > 0],
        "shape": np.array([ROWS, np.diff(splits).max()]),
        "shuffled": random.permutation(ROWS),
        "embeddings": random.integers(-9, 10, (len(vocabulary), 16)).astype(np.float32),
        "numerals": [b"%g" % number for number in numbers[:, 0]],
        "lines": [b"%d,%g,%g,%s" % (at, *numbers[at, :2], words[at]) for at in range(ROWS)],
        "quoted": [b'%d,"%s, ""%s"""' % (at, row[0], row[1]) for at, row in enumerate(rows)],
        "examples": [make_example(row) for row, *_ in samples] * (ROWS // 1000),
        "visits": [make_visit(*sample) for sample in samples] * (ROWS // 1000),
        "sessions": [make_session(*sample) for sample in samples] * (ROWS // 1000),
    }


def make_example(numbers: list[float]) -> bytes:
    example = tf.train.Example()
    for index, number in enumerate(numbers):
        example.features.feature[f"feature_{index}"].float_list.value.append(number)
    return example.SerializeToString()


def make_visit(numbers: list[float], words: list[bytes], user: int) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    features["user"].bytes_list.value.append(b"user-%d" % user)
    features["words"].bytes_list.value.extend(words)
    features["items"].int64_list.value.extend(int(abs(x) * 100) for x in numbers[: len(words)])
    features["unused"].float_list.value.extend(numbers)
    return example.SerializeToString()


def make_session(numbers: list[float], words: list[bytes], user: int) -> bytes:
    example = tf.train.SequenceExample()
    example.context.feature["user"].int64_list.value.append(user)
    for word, number in zip(words, numbers, strict=False):
        example.feature_lists.feature_list["words"].feature.add().bytes_list.value.append(word)
        example.feature_lists.feature_list["scores"].feature.add().float_list.value.append(number)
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
    by_number = ops.HashTableV2(key_dtype=runtime.int64, value_dtype=runtime.string, shared_name="inverse")
    ops.LookupTableImportV2(table_handle=by_number, keys=data["numbering"], values=data["vocabulary"])
    splits, token_ids, indices, shape = data["splits"], data["token_ids"], data["indices"], data["shape"]
    columns_of = partial(ops.Reshape, shape=[-1, 1])
    crossed = {"indices": [indices], "values": [data["tokens"]], "shapes": [shape]}
    crossed["dense_inputs"] = [columns_of(tensor=ids)]
    no_id, one_for_each = tensor(np.int64(0)), ops.Fill(dims=[len(columns["some_indices"])], value=no_text)
    match, replace = ops.StaticRegexFullMatch, partial(ops.StaticRegexReplace, input=sentences)
    return {
        "Regex full match, words": partial(match, input=words, pattern="[a-m].*[aeiou]"),
        "Regex full match, ids": partial(match, input=ids, pattern=r"(user|bot)-\d{9}"),
        "Regex replace, punctuation": partial(replace, pattern=PUNCTUATION, rewrite=""),
        "Regex replace, white space": partial(replace, pattern=r"\s+", rewrite=" "),
        "Regex replace, groups": partial(replace, pattern=r"^(\w+), (\w+)", rewrite=r"\2 \1"),
        "Lower case": partial(ops.StringLower, input=sentences),
        "Split": partial(ops.StringSplitV2, input=sentences, sep=no_text),
        "Split at a separator": partial(ops.StringSplitV2, input=sentences, sep=tensor(b", ")),
        "Upper case, UTF-8": partial(ops.StringUpper, input=sentences, encoding="utf-8"),
        "Strip": partial(ops.StringStrip, input=sentences),
        "Length": partial(ops.StringLength, input=sentences),
        "Decode UTF-8": partial(ops.UnicodeDecode, input=sentences, input_encoding="UTF-8"),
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
        "Join rows": partial(
            ops.ReduceJoin,
            inputs=ops.Reshape(tensor=words, shape=[-1, 4]),
            reduction_indices=1,
            separator=" ",
        ),
        "Substring": partial(ops.Substr, input=sentences, pos=0, len=8),
        "Fast hash": partial(ops.StringToHashBucketFast, input=ids, num_buckets=1000),
        "Strong hash": partial(ops.StringToHashBucketStrong, input=ids, num_buckets=1000, key=[1, 2]),
        "Hashed cross": partial(
            ops.SparseCross,
            **crossed,
            hashed_output=True,
            num_buckets=1000,
            hash_key=1,
            out_type=runtime.int64,
            internal_type=runtime.int64,
        ),
        "Cross of strings": partial(ops.SparseCrossV2, **crossed, sep=tensor(b"_X_")),
        "To integer": partial(ops.StringToNumber, string_tensor=data["digits"], out_type=runtime.int64),
        "From integer": partial(ops.AsString, input=data["integers"]),
        "From float": partial(ops.AsString, input=data["floats"]),
        "To number": partial(ops.StringToNumber, string_tensor=data["numerals"]),
        "Table lookup": partial(
            ops.LookupTableFindV2, table_handle=table, keys=words, default_value=np.int64(-1)
        ),
        "Table lookup, integers": partial(
            ops.LookupTableFindV2, table_handle=by_number, keys=token_ids, default_value=no_text
        ),
        "CSV, quoted": partial(ops.DecodeCSV, records=data["quoted"], record_defaults=[no_id, no_text]),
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
        "Parse examples, sparse and ragged": partial(
            ops.ParseExampleV2,
            serialized=data["visits"],
            names=no_texts,
            sparse_keys=tensor([b"words"]),
            dense_keys=tensor([b"user"]),
            ragged_keys=tensor([b"items"]),
            dense_defaults=[no_text],
            num_sparse=1,
            sparse_types=[runtime.string],
            ragged_value_types=[runtime.int64],
            ragged_split_types=[runtime.int64],
            dense_shapes=[[]],
        ),
        "Parse sequence examples": partial(
            ops.ParseSequenceExampleV2,
            serialized=data["sessions"],
            debug_name=no_texts,
            context_sparse_keys=no_texts,
            context_dense_keys=tensor([b"user"]),
            context_ragged_keys=no_texts,
            feature_list_sparse_keys=tensor([b"words"]),
            feature_list_dense_keys=tensor([b"scores"]),
            feature_list_ragged_keys=no_texts,
            feature_list_dense_missing_assumed_empty=[False],
            context_dense_defaults=[no_id],
            context_dense_shapes=[[]],
            Nfeature_list_sparse=1,
            Nfeature_list_dense=1,
            feature_list_sparse_types=[runtime.string],
            feature_list_dense_types=[runtime.float32],
            feature_list_dense_shapes=[[]],
        ),
        "Unique strings": partial(ops.Unique, x=words),
        "Unique integers": partial(ops.Unique, x=token_ids),
        "Sparse, fill empty rows": partial(
            ops.SparseFillEmptyRows,
            indices=data["some_indices"],
            values=one_for_each,
            dense_shape=shape,
            default_value=no_text,
        ),
        "Sparse, reshape": partial(
            ops.SparseReshape, input_indices=indices, input_shape=shape, new_shape=[-1, 4]
        ),
        "Sparse to dense": partial(
            ops.SparseToDense,
            sparse_indices=indices,
            output_shape=shape,
            sparse_values=token_ids,
            default_value=no_id,
        ),
        "Sparse, sum of embeddings": partial(
            ops.SparseSegmentSum, data=data["embeddings"], indices=token_ids, segment_ids=data["row_ids"]
        ),
        "Ragged to dense": partial(
            ops.RaggedTensorToTensor,
            shape=np.int64(-1),
            values=token_ids,
            default_value=no_id,
            row_partition_tensors=[splits],
            row_partition_types=["ROW_SPLITS"],
        ),
        "Ragged to sparse": partial(
            ops.RaggedTensorToSparse, rt_nested_splits=[splits], rt_dense_values=token_ids
        ),
        "Ragged gather": partial(
            ops.RaggedGather,
            params_nested_splits=[splits],
            params_dense_values=token_ids,
            indices=data["shuffled"],
            OUTPUT_RAGGED_RANK=1,
        ),
    }


def main(only: str = "") -> None:
    columns = make_columns()
    our_jobs, their_jobs = make_jobs(tr, columns), make_jobs(tf, columns)
    rows, speeds = [], []
    for name in our_jobs:
        if only.lower() not in name.lower():
            continue
        jobs = our_jobs[name], their_jobs[name]
        for actual, expected in zip(*(tf.nest.flatten(job()) for job in jobs), strict=True):
            np.testing.assert_array_equal(actual.numpy(), expected.numpy(), name)
        ours, theirs = time_jobs(dict(enumerate(jobs)), TURN_SECONDS).values()
        rows.append([name, 1e3 * ours, 1e3 * theirs, f"{theirs / ours:.2f}x"])
        speeds.append(theirs / ours)
    rows.append(["Geometric mean", "", "", f"{statistics.geometric_mean(speeds):.2f}x"])
    print_table([f"Op, on {ROWS:,} rows", "tailrace ms", "TensorFlow ms", "Speed"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
