"""Summaries, read back from their event files. TensorFlow needs TensorBoard to record these."""

import tempfile
from pathlib import Path

import numpy as np

from tests.support.cases import noise


def _described(tf, value):
    """Image files are decoded, since their bytes depend on the encoder."""
    kind, plugin = value.WhichOneof("value"), value.metadata.plugin_data.plugin_name
    found = [value.tag, kind, value.metadata.SerializeToString()]
    if kind == "image":
        return [
            *found,
            value.image.height,
            value.image.colorspace,
            tf.io.decode_png(value.image.encoded_image_string),
        ]
    if kind != "tensor":
        return [*found, value.SerializeToString()]
    x = tf.io.parse_tensor(value.tensor.SerializeToString(), tf.as_dtype(value.tensor.dtype))
    if plugin == "images":
        return [*found, x[:2], *map(tf.io.decode_png, x[2:])]
    return [*found, b"MatMul" in x.numpy() if plugin.startswith("graph") else x]


def _events(tf, folder):
    (path,) = Path(folder).iterdir()
    return [
        [event.step, event.WhichOneof("what"), [_described(tf, value) for value in event.summary.value]]
        for event in tf.compat.v1.train.summary_iterator(str(path))
    ]


def summaries_of_each_kind(tf, jit):
    @jit
    def log(x, step):
        with tf.name_scope("layer"):
            written = tf.summary.scalar("mean (all)", tf.reduce_mean(x), step, description="*of x*")
        tf.summary.scalar("count", 3, 1)
        for values, buckets in ((x, None), (x[:0], 2), (tf.ones(3, tf.int32), 3), (x, 0), ([1, np.nan], 2)):
            tf.summary.histogram("x", values, step, buckets)
        tf.summary.image("pictures", x, step, max_outputs=2)
        tf.summary.audio("sounds", x[..., 0], 8000, step, max_outputs=1)
        tf.summary.text("table", [["a", "é"]], step)
        tf.summary.write("plain", x > 0, step)
        tf.summary.experimental.write_raw_pb(tf.raw_ops.ScalarSummary(tags="old", values=2.0), step)
        return written

    with tempfile.TemporaryDirectory() as folder:
        with tf.summary.create_file_writer(folder).as_default():
            written = log(tf.constant(noise(3, 2, 4, 3)), tf.constant(5, tf.int64))
        return written, _events(tf, folder), tf.summary.scalar("nowhere", 1, 0)


def summaries_now_and_then(tf, jit):
    step = tf.Variable(0, dtype=tf.int64)
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder, max_queue=100)

        @jit
        def train():
            step.assign_add(1)
            with writer.as_default(step), tf.summary.record_if(lambda: step % 2 == 0):
                with tf.summary.record_if(False):
                    tf.summary.scalar("never", 0)
                return tf.summary.scalar("twice", step * 2), tf.summary.should_record_summaries()

        written = [train() for _ in range(5)]
        writer.close()
        return written, _events(tf, folder), tf.summary.experimental.get_step() is None


def summaries_of_graphs(tf, jit):
    square = tf.function(lambda x: x @ x, autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        with tf.summary.create_file_writer(folder).as_default(2):
            tf.summary.graph(square.get_concrete_function(tf.eye(3)).graph)
            tf.summary.trace_on()
            square(tf.eye(2))
            tf.summary.trace_export("calls")
        return _events(tf, folder)


def summaries_from_a_session(tf, jit):
    v1, pictures = tf.compat.v1, noise(2, 3, 2, 3)
    pictures[0, 0, 0, 1] = np.inf
    with tempfile.TemporaryDirectory() as folder:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, [2, 3, 2, 3])
            with tf.name_scope("net"):
                for family in (None, None, "group"):
                    v1.summary.scalar("the max", x[1, 0, 0, 0], family=family)
            v1.summary.histogram("x", x[1])
            v1.summary.image("signed", x)
            v1.summary.image("positive", abs(x), 1)
            v1.summary.audio("sound", x[1], 100)
            v1.summary.text("note", tf.constant("hello"))
            with v1.Session() as session, v1.summary.FileWriter(folder, graph) as writer:
                for step in range(2):
                    writer.add_summary(session.run(v1.summary.merge_all(), {x: pictures}), step)
                writer.add_summary(v1.Summary(value=[v1.Summary.Value(tag="by hand", simple_value=1)]))
        return [x for x in _events(tf, folder) if x[1] != "meta_graph_def"]


def new_summaries_from_a_session(tf, jit):
    v1 = tf.compat.v1
    with tempfile.TemporaryDirectory() as folder:
        with tf.Graph().as_default(), v1.Session() as session:
            writer = tf.summary.create_file_writer(folder)
            with writer.as_default():
                tf.summary.scalar("fed", x := v1.placeholder(tf.float32, []), 3)
            session.run(writer.init())
            session.run(v1.summary.all_v2_summary_ops(), {x: 2})
            session.run(writer.flush())
        return _events(tf, folder)
