"""TensorFlow's side of scoring.py: it makes the models and the files, scores them, and compares answers.

The script that scores is written for speed. It batches lines before it parses them, parses in parallel and
prefetches. It builds tf.Examples and formats the output with ops, so Python touches no single row.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

BATCH = 4096
NUMBERS, CATEGORIES = [f"n{k}" for k in range(13)], [f"c{k}" for k in range(6)]
COLUMNS = {"numeric": NUMBERS, "examples": NUMBERS + CATEGORIES}
WORDS, EMBEDDING = 2000, 8


def export(name: str, words: list[str], path: Path) -> None:
    """Each ends in dense layers of 128 and 64 units. One looks up three strings, and hashes three."""
    import tensorflow as tf

    rng, module = np.random.default_rng(0), tf.Module()

    def weights(*shape: int) -> tf.Variable:
        return tf.Variable(rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32))

    widths = [len(NUMBERS) + (name == "examples") * len(CATEGORIES) * EMBEDDING, 128, 64, 1]
    module.layers = [(weights(a, b), weights(b)) for a, b in pairwise(widths)]

    def dense(x):
        for kernel, bias in module.layers[:-1]:
            x = tf.nn.relu(x @ kernel + bias)
        return {"score": tf.sigmoid(x @ module.layers[-1][0] + module.layers[-1][1])}

    def from_examples(examples):
        wanted = {key: tf.io.FixedLenFeature([], tf.float32) for key in NUMBERS}
        wanted |= {key: tf.io.FixedLenFeature([], tf.string) for key in CATEGORIES}
        parsed = tf.io.parse_example(examples, wanted)
        ids = [module.table.lookup(parsed[key]) for key in CATEGORIES[:3]]
        ids += [tf.strings.to_hash_bucket_fast(parsed[key], WORDS) for key in CATEGORIES[3:]]
        embedded = [40 * tf.gather(table, own) for table, own in zip(module.embeddings, ids, strict=True)]
        return dense(tf.concat([tf.stack([parsed[key] for key in NUMBERS], 1), *embedded], 1))

    if name == "numeric":
        function = tf.function(dense, input_signature=[tf.TensorSpec([None, len(NUMBERS)], name="x")])
    else:
        known = sorted(set(words))
        initializer = tf.lookup.KeyValueTensorInitializer(known, np.arange(len(known)))
        module.table = tf.lookup.StaticHashTable(initializer, 0)
        module.embeddings = [weights(WORDS, EMBEDDING) for _ in CATEGORIES]
        function = tf.function(from_examples, input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    tf.saved_model.save(module, str(path), function)


def prepare(folder: str, *sizes: str) -> None:
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghij"), rng.integers(4, 12))) for _ in range(WORDS)]
    numbers = np.array([f"{x:.4f}" for x in rng.normal(size=1 << 16)], object)
    for name, columns in COLUMNS.items():
        export(name, words, Path(folder, name))
        for rows in map(int, sizes):
            cells = [[f"row{k}" for k in range(rows)]]
            cells += [rng.choice(numbers if x in NUMBERS else np.array(words, object), rows) for x in columns]
            with open(f"{folder}/{name}-{rows}.csv", "w") as file:
                print("id", *columns, sep=",", file=file)
                file.writelines(",".join(row) + "\n" for row in zip(*cells, strict=True))


def score(name: str, model: str, table: str, output: str) -> None:
    import tensorflow as tf

    loaded, columns = tf.saved_model.load(model), COLUMNS[name]

    def message(kind: str, **fields):
        """For each row. A field has a column for each of its values."""
        sizes = tf.tile(
            [[x.shape[1] for x in fields.values()]], [tf.shape(next(iter(fields.values())))[0], 1]
        )
        return tf.io.encode_proto(sizes, list(fields.values()), list(fields), f"tensorflow.{kind}")[:, None]

    def examples(values):
        entries = []
        for key, x in zip(columns, values, strict=True):
            kind, field = ("FloatList", "float_list") if key in NUMBERS else ("BytesList", "bytes_list")
            feature = message("Feature", **{field: message(kind, value=x[:, None])})
            keys = tf.fill([tf.size(x), 1], key)
            entries.append(message("Features.FeatureEntry", key=keys, value=feature))
        return message("Example", features=message("Features", feature=tf.concat(entries, 1)))[:, 0]

    def parse(lines):
        ids, *values = tf.io.decode_csv(lines, ["", *(0.0 if x in NUMBERS else "" for x in columns)])
        return ids, tf.stack(values, 1) if name == "numeric" else examples(values)

    @tf.function(reduce_retracing=True)
    def scored_lines(ids, x):
        scores = loaded.signatures["serving_default"](x)["score"][:, 0]
        texts = tf.strings.as_string(scores, precision=9, shortest=True)
        return tf.strings.reduce_join(tf.strings.join([ids, ",", texts, "\n"]))

    batches = tf.data.TextLineDataset(table, buffer_size=1 << 20).skip(1).batch(BATCH)
    with open(output, "wb") as file:
        file.write(b"id,score\n")
        for ids, x in batches.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE):
            file.write(scored_lines(ids, x).numpy())


def compare(expected: str, *others: str) -> None:
    wanted, *found = (np.loadtxt(x, "U16,f4", delimiter=",", skiprows=1) for x in (expected, *others))
    for own in found:
        np.testing.assert_array_equal(own["f0"], wanted["f0"])
        np.testing.assert_allclose(own["f1"], wanted["f1"], rtol=0, atol=1e-5)


if __name__ == "__main__":
    {"prepare": prepare, "score": score, "compare": compare}[sys.argv[1]](*sys.argv[2:])
