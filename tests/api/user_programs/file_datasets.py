"""Datasets that read files. An error is recorded as its class, in the place of an element."""

import gzip
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

from tests.api.user_programs.records import _example


@contextmanager
def _files(**contents):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, data in contents.items():
            Path(name).write_bytes(data)
        yield


def _outcomes(tf, dataset, most=40):
    found, elements = [], iter(dataset)
    while len(found) < most:
        try:
            found.append(next(elements))
        except StopIteration:
            break
        except tf.errors.OpError as error:
            found.append(type(error).__name__)
    return [len(found), found]


def _write(tf, name, records, kind=""):
    with tf.io.TFRecordWriter(name, kind) as writer:
        for record in records:
            writer.write(record)


def record_datasets(tf, jit):
    with _files():
        for name, count in {"a": 3, "b": 0, "c": 5, "d": 1, "e": 2}.items():
            _write(tf, name, [f"{name}{k}" for k in range(count)])
        Path("cut").write_bytes(Path("c").read_bytes()[:49])
        names, read = list("abcde"), tf.data.TFRecordDataset
        tf.data.experimental.TFRecordWriter("packed", "ZLIB").write(read(names))
        datasets = [
            *(read(Path("a")), read([["a"], ["c"]]), read("packed", "ZLIB"), read(["cut", "d"])),
            *(read(names, num_parallel_reads=count) for count in (1, 2, 3)),
            read(tf.data.Dataset.list_files("?", seed=1)).shuffle(4, seed=2).batch(3),
        ]
        count = jit(lambda name: read(name).reduce(0, lambda total, _: total + 1))
        return [_outcomes(tf, x) for x in datasets], count(tf.constant("c"))


def line_datasets(tf, jit):
    text = b"\xef\xbb\xbfa\rb\r\n\n\r\nc\0d\nlast"
    with _files(text=text, packed=gzip.compress(text), ended=b"x\n\r", empty=b"", digits=b"0123456789"):
        Path("short").write_bytes(gzip.compress(b"0123456789"))
        lines, fixed = tf.data.TextLineDataset, tf.data.FixedLengthRecordDataset
        datasets = [
            *(lines(["text", "empty", "ended"]), lines("packed", "GZIP").skip(1).batch(3)),
            *(fixed(["digits"] * 2, 3, 1, 3), fixed(["short"] * 2, 3, 1, 1, compression_type="GZIP")),
        ]
        return [_outcomes(tf, x) for x in datasets], [
            _outcomes(tf, x, 1) for x in (lines("no"), fixed("digits", 4))
        ]


def csv_dialects(tf, jit):
    texts = [
        *(b"a,b\n\nc,d\n\n", b"a,b\r\nc,d\re,f", b'"a\nb","c""d"\ne,\n', b'a"x,b\nc,d\n', b"a,"),
        *(
            b'"a"x,b\nc,d\n"e",f\ng,h',
            b'a,"b\nc,d\n',
            b"a,b,c\nd\ne,f\n",
            b'"",NA\n"NA", b\n',
            b'a,"b"\r\nc,"d"',
        ),
    ]
    read, found = tf.data.experimental.CsvDataset, []
    for text in texts:
        with _files(f=text):
            found += [
                _outcomes(tf, read("f", ["-", "-"], na_value="NA", use_quote_delim=x)) for x in (True, False)
            ]
    with _files(f=b'"x\ny";z;w\n1;2.5;a\n;1e3\n 3 ;x;c;d\n4;;"e"\n'):
        options = {"header": True, "field_delim": ";"}
        datasets = [
            read(["f", "f"], [tf.int64, [0.5], tf.string], **options),
            read("f", [0, tf.float64], select_cols=[0, 1], **options),
            read("f", [0, "-"], exclude_cols=[1], **options),
        ]
        return found, [_outcomes(tf, x) for x in datasets]


def csv_batches(tf, jit):
    header = b"small,large,real,huge,text,blank,missing\n"
    rows = [b"%d,3000000000,%d.5,1e39,w%d,,%s\n" % (k, k, k, b"NA" * (k % 2) or b"1") for k in range(9)]
    with _files(
        a=header + b"".join(rows[:5]), b=header + b"".join(rows[5:]), c0=gzip.compress(b"1,x\n2\n3,z")
    ):
        make = tf.data.experimental.make_csv_dataset
        datasets = [
            make("?", 4, na_value="NA", num_epochs=1, shuffle=False),
            make(
                "?", 4, label_name="text", select_columns=["text", 0], shuffle_seed=1, shuffle_buffer_size=3
            ),
            make(["a", "b"], 5, select_columns=[2], num_epochs=2, shuffle_seed=2, num_parallel_reads=2),
            make(
                "c0",
                2,
                ["n", "s"],
                [tf.float32, ""],
                header=False,
                shuffle=False,
                compression_type="GZIP",
                ignore_errors=True,
            ),
        ]
        return [_outcomes(tf, x, 5) for x in datasets], list(datasets[0].element_spec)


def batches_of_examples(tf, jit):
    features = {"n": tf.io.FixedLenFeature([], tf.int64), "tags": tf.io.VarLenFeature(tf.string)}
    with _files():
        for name in range(3):
            _write(tf, str(name), [_example(tf, n=[4 * name + k], tags=[b"t"] * (k + 1)) for k in range(4)])
        make = tf.data.experimental.make_batched_features_dataset
        datasets = [
            make("?", 5, features, label_key="n", num_epochs=2, shuffle_seed=1, reader_num_threads=2),
            make("?", 5, features, shuffle=False),
            tf.data.TFRecordDataset("1").batch(3).apply(tf.data.experimental.parse_example_dataset(features)),
        ]
        return [_outcomes(tf, x, 6) for x in datasets]


def parsing_each_record(tf, jit):
    """Most of these are mapped a block at a time, and the bad ones then again alone."""
    features = {"pixels": tf.io.FixedLenFeature([], tf.string), "n": tf.io.FixedLenFeature([], tf.int64)}

    def parse(record):
        example = tf.io.parse_single_example(record, features)
        image = tf.reshape(tf.io.decode_raw(example["pixels"], tf.uint8), [2, -1])
        return tf.cast(image, tf.float32) / 255, tf.one_hot(example["n"], 3)

    records = [
        _example(tf, pixels=[bytes([k] * (4 + (k == 5) + 2 * (k == 12)))], n=[k % 3]) for k in range(30)
    ]
    with _files():
        _write(tf, "a", [*records[:20], b"bad", *records[20:]])
        sources = [tf.data.TFRecordDataset(["a", "a"], num_parallel_reads=x) for x in (None, 2)]
        return [_outcomes(tf, x.map(parse)) for x in sources]
