"""Records, written, found and parsed."""

import gzip
import tempfile
import zlib
from pathlib import Path


def _features(tf, values):
    def feature(items):
        kind = {bytes: "bytes", float: "float", int: "int64"}[type(items[0])]
        return tf.train.Feature(**{f"{kind}_list": {"value": items}})

    return {key: feature(items) for key, items in values.items()}


def _example(tf, **values):
    return tf.train.Example(features={"feature": _features(tf, values)}).SerializeToString()


def _sequence(tf, context, **steps):
    lists = {key: {"feature": _features(tf, dict(enumerate(x))).values()} for key, x in steps.items()}
    parts = {"context": {"feature": _features(tf, context)}, "feature_lists": {"feature_list": lists}}
    return tf.train.SequenceExample(**parts).SerializeToString()


def record_files(tf, jit):
    contents = []
    with tempfile.TemporaryDirectory() as folder:
        for kind, inflate in {"": bytes, "GZIP": gzip.decompress, "ZLIB": zlib.decompress}.items():
            options = tf.io.TFRecordOptions(kind, compression_level=1)
            with tf.io.TFRecordWriter(path := f"{folder}/{kind}.rec", options) as writer:
                for record in (b"", "é", b"\0" * 300):
                    writer.write(record)
                    writer.flush()
            contents.append(inflate(Path(path).read_bytes()))
        found = jit(lambda: tf.io.matching_files([f"{folder}/Z*", f"{folder}/*.rec"]))()
        once = tf.io.match_filenames_once(f"{folder}/G???.rec")
        return contents, [tf.strings.regex_replace(x, ".*/", "") for x in (found, once)]


def sparse_features(tf, jit):
    records = [_example(tf, i=[3, 1], j=[0, 2], v=[0.5, 2.0]), b"", _example(tf, i=[4], j=[1], v=[7.0])]
    features = {
        "vector": tf.io.SparseFeature("i", "v", tf.float32, 5),
        "matrix": tf.io.SparseFeature(["i", "j"], "v", tf.float32, [5, 3], already_sorted=True),
        "j": tf.io.VarLenFeature(tf.int64),
    }

    @jit
    def parse(batch):
        parsed = tf.io.parse_example(batch, features)
        rows = tf.io.serialize_many_sparse(parsed["vector"])
        again = tf.io.deserialize_many_sparse(rows, tf.float32, 2)
        return parsed, tf.io.parse_single_example(batch[0], features), again, tf.io.serialize_sparse(again)

    return parse(tf.constant(records))


def ragged_features(tf, jit):
    ragged = tf.io.RaggedFeature
    first = {"splits": [0, 2, 2, 4], "lengths": [2, 0, 2], "starts": [0, 2, 2], "limits": [2, 2, 4]}
    second = {"splits": [0, 2], "lengths": [2], "starts": [0], "limits": [2], "ids": [1, 1], "outer": [0, 1]}
    records = [
        _example(tf, v=[1, 2, 3, 4], ids=[0, 0, 2, 2], outer=[1, 2], **first),
        _example(tf, splits=[0]),
        _example(tf, v=[5, 6], **second),
    ]
    divisions = [
        *([ragged.RowSplits("splits")], [ragged.RowLengths("lengths")], [ragged.RowStarts("starts")]),
        *([ragged.RowLimits("limits")], [ragged.ValueRowIds("ids")], [ragged.UniformRowLength(2)], []),
        [ragged.RowLengths("outer"), ragged.RowSplits("splits")],
        [ragged.UniformRowLength(1), ragged.RowLengths("lengths"), ragged.UniformRowLength(1)],
    ]
    features = {f"f{k}": ragged(tf.int64, "v", x, validate=k % 2 == 0) for k, x in enumerate(divisions)}
    parse = jit(lambda x: (tf.io.parse_example(x, features), tf.io.parse_single_example(x[0], features)))
    return parse(tf.constant(records))


def sequence_examples(tf, jit):
    records = [
        _sequence(
            tf,
            {"id": [7], "tags": [b"a", b"b"], "more": [b"d"]},
            x=[[1.0, 2.0], [3.0, 4.0]],
            w=[[1, 2, 3], [4]],
            n=[[1, 2], [1]],
        ),
        _sequence(tf, {"tags": [b"c"]}, x=[[5.0, 6.0]], s=[[8], [9, 9]]),
    ]
    context = {
        "id": tf.io.FixedLenFeature([], tf.int64, -1),
        "tags": tf.io.VarLenFeature(tf.string),
        "listed": tf.io.RaggedFeature(tf.string, "more"),
    }
    lists = {
        "x": tf.io.FixedLenSequenceFeature([2], tf.float32),
        "absent": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
        "s": tf.io.VarLenFeature(tf.int64),
        "w": tf.io.RaggedFeature(tf.int64),
        "words": tf.io.RaggedFeature(tf.int64, "w", [tf.io.RaggedFeature.RowLengths("n")]),
    }

    @jit
    def parse(batch):
        one = tf.io.parse_single_sequence_example(batch[0], context, lists)
        return one, tf.io.parse_sequence_example(batch, context, lists)

    return parse(tf.constant(records))


def character_offsets(tf, jit):
    @jit
    def split(text):
        words = tf.strings.split(text)
        codes, offsets = tf.strings.unicode_decode_with_offsets(words, "UTF-8")
        pieces = [tf.strings.unicode_split_with_offsets(x, "UTF-8") for x in (text, text[0], text[None])]
        wide = tf.strings.unicode_transcode(words, "UTF-8", "UTF-16-BE")
        return codes, offsets, pieces, wide, tf.strings.unicode_script(codes)

    return split(tf.constant(["né 世界", "", "да😀"]))


def examples_in_json(tf, jit):
    lists = '"i": {"int64List": {"value": ["-1", 2]}}, "f": {"float_list": {"value": [0.1, "NaN"]}}'
    features = {"i": tf.io.VarLenFeature(tf.int64), "f": tf.io.VarLenFeature(tf.float32)}
    parse = jit(lambda text: tf.io.parse_example(tf.io.decode_json_example(text), features))
    return parse(tf.constant(['{"features": {"feature": {' + lists + "}}}", "{}"]))
