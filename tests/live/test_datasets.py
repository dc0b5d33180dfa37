"""Input pipelines against TensorFlow: random ones, and those that one library saves and the other loads.

TAILRACE_PIPELINES says how many random ones there are.
"""

import os

import numpy as np
import pytest

import tailrace as tr
from tests.support import pipelines
from tools.oracle import tf

PIPELINES = int(os.environ.get("TAILRACE_PIPELINES", "60"))
BOTH_WAYS = pytest.mark.parametrize(
    ("writer", "reader"), [(tf, tr), (tr, tf)], ids=["to_tailrace", "from_it"]
)

pytestmark = pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")


@pytest.mark.parametrize("seed", range(100, 100 + PIPELINES))
def test_a_random_pipeline_agrees(seed):
    (ours, stages), (theirs, _) = (pipelines.pipeline(library, seed) for library in (tr, tf))
    assert pipelines.outcome(tr, ours) == pipelines.outcome(tf, theirs), stages


def model_with_datasets(tf):
    Dataset, model = tf.data.Dataset, tf.Module()
    model.scale = tf.Variable(2, dtype=tf.int64)
    rows = Dataset.from_tensor_slices(tf.ragged.constant([[1, 2], [], [3]], tf.int64))
    model.held = rows.map(tf.reduce_sum).concatenate(Dataset.range(4).shuffle(4, 1, False)).cache()
    count, numbers = tf.TensorSpec([], tf.int64), tf.data.DatasetSpec(tf.TensorSpec([], tf.int64))

    def digits(dataset):
        return dataset.reduce(np.int64(0), lambda total, x: total * 10 + x)

    def built(n):
        windows = Dataset.range(n).map(lambda x: x * model.scale, 2).shuffle(3, 1).window(2)
        return windows.interleave(lambda x: x.repeat(2), 2).filter(lambda x: x != 4).prefetch(1)

    def looped(n):
        total = np.int64(0)
        for batch in Dataset.range(n).batch(2).enumerate():
            total += batch[0] * tf.reduce_sum(batch[1])
        return total

    model.digits = tf.function(digits, input_signature=[numbers])
    model.built = tf.function(built, input_signature=[count])
    model.looped = tf.function(looped, input_signature=[count])
    model.following = tf.function(
        lambda iterator: iterator.get_next_as_optional(), input_signature=[tf.data.IteratorSpec(count)]
    )
    model.serve = tf.function(lambda n: {"y": digits(model.held) + digits(built(n))}, input_signature=[count])
    return model


def answers(tf, model, signature):
    five = tf.constant(5, tf.int64)
    model.scale.assign(3)
    results = [
        *model.built(five),
        model.digits(tf.data.Dataset.range(4)),
        model.looped(five),
        model.following(iter(tf.data.Dataset.range(7, 9))).get_value(),
        model.serve(five)["y"],
        signature(n=five)["y"],
    ]
    return list(map(int, results))


@BOTH_WAYS
def test_a_model_with_datasets_loads(writer, reader, tmp_path):
    model = model_with_datasets(writer)
    writer.saved_model.save(model, str(tmp_path), model.serve)
    loaded = reader.saved_model.load(str(tmp_path))
    assert answers(reader, loaded, loaded.signatures["serving_default"]) == answers(
        writer, model, model.serve
    )


@BOTH_WAYS
@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_a_saved_dataset_loads(writer, reader, compression, tmp_path):
    def element(x):
        return x, {"r": writer.ragged.range([x]), "s": writer.sparse.from_dense([x, 1]), "t": "a", "n": None}

    writer.data.Dataset.range(9).map(element).save(str(tmp_path), compression, lambda x, _: x % 3)
    found = [x.data.Dataset.load(str(tmp_path), compression=compression) for x in (reader, writer)]
    assert pipelines.outcome(reader, found[0]) == pipelines.outcome(writer, found[1])


def test_an_iterator_that_tensorflow_saved_is_refused(tmp_path):
    path = tf.train.Checkpoint(iterator=iter(tf.data.Dataset.range(3))).write(str(tmp_path / "a"))
    with pytest.raises(tr.errors.InvalidArgumentError, match="each other's iterators"):
        tr.train.Checkpoint(iterator=iter(tr.data.Dataset.range(3))).read(path)
