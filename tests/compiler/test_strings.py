"""Strings and lookups inside compiled programs give what the interpreter gives."""

import random
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.lowering import sparse
from tailrace.core.dispatch import raw
from tailrace.formats.examples import Kind, encode_feature
from tailrace.graph.build.graph import Graph
from tests.support.cases import noise
from tests.support.graphs import Runner, session_of
from tests.support.tiers import interpreted_nodes, native_answers

PIECES = [b"a", b"B", b"ab", b" ", b" ", b",", b"\0", "é".encode(), b"\xff", b"a long piece of text"]
WORDS = np.array([b"a", b"ab", b"", b"aab", b"a long piece of text"], object)
NONE = np.array([], object)


def texts(rng, count):
    return np.array([b"".join(rng.choices(PIECES, k=rng.randrange(5))) for _ in range(count)], object)


def table(keys, values, make=raw.HashTableV2):
    handle = make(key_dtype=tr.as_dtype(keys.dtype), value_dtype=tr.as_dtype(values.dtype))
    raw.LookupTableImportV2(handle, keys, values, name="fill")
    return handle


def edits(x, y):
    parts = raw.Substr(raw.StringStrip(raw.StringUpper(x)), 0, 3, unit="UTF8_CHAR")
    joined = raw.StringJoin([parts, b"<", raw.StringLower(y)], separator="_")
    lengths = raw.StringLength(joined)
    printed = raw.AsString(tr.cast(lengths, tr.float32) / -3, precision=2, width=7)
    grid = raw.ReduceJoin(tr.stack([x, printed, y], 1), -1, separator="; ")
    shown = raw.StringFormat([x[::-1]], template="%s")
    raw.Assert(lengths[0] > 0, [shown], name="check")
    with tr.control_dependencies([x.graph.as_graph_element("check")]):
        grid = grid[:, None] + y[:1] + b"!"
    return joined, grid, raw.NotEqual(x, y), raw.StringToNumber(printed), raw.AsString(lengths)


def moves(x, y):
    both = tr.concat([x[::-1], raw.StringLower(y), [b"end"]], 0)
    chosen = tr.where(tr.equal(x, b""), b"none", raw.StringLower(x))
    kept = tr.gather(chosen, tr.reshape(tr.where(tr.equal(y, b"")), [-1]))
    return tr.stack([both, both], 1), tr.gather(chosen, [0, 0]), tr.shape(both), both[0], tr.tile(kept, [2])


def patterns(x, y):
    swapped = raw.StaticRegexReplace(x, pattern="(a)(b?)", rewrite=r"\2\1\1")
    spaced = raw.RegexReplace(swapped, b"", b"<a long way apart>")
    splits, points = raw.UnicodeDecode(y, input_encoding="UTF-8", replace_control_characters=True)
    encoded = raw.UnicodeEncode(points * 300, splits, output_encoding="UTF-16-BE")
    return spaced, raw.StaticRegexFullMatch(y, pattern=r"[^,]*\bab?"), points, encoded


def tokens(x, y):
    indices, words, shape = raw.StringSplitV2(raw.StringLower(x), b"")
    handle = table(WORDS, np.arange(5))
    ids = raw.LookupTableFindV2(handle, words, np.int64(7))
    lengths = raw.DenseBincount(indices[:, 0], shape[0], np.zeros(0, np.int64))
    splits = tr.concat([np.zeros(1, np.int64), tr.cumsum(lengths)], 0)
    rule = {"separator": "+", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": True}
    return (
        *raw.StringNGrams(words, splits, ngram_widths=[2, 3], pad_width=1, **rule),
        raw.SparseToDense(indices, shape, words, b"-"),
        raw.RaggedBincount(splits, ids, raw.LookupTableSizeV2(handle), tr.cast(ids, tr.float32)),
        raw.SparseBincount(indices, ids, shape, np.int64(3), np.zeros(0, np.int32), binary_output=True),
    )


def crosses(x, y):
    indices, words, shape = raw.StringSplit(x, b", ")
    rule = {"hashed_output": True, "hash_key": 7, "internal_type": tr.int64}
    lengths = tr.cast(raw.StringLength(y), tr.int64)[:, None]
    names = raw.LookupTableFindV2(table(np.arange(5), WORDS), lengths, b"many")
    splits = tr.range(tr.size(x) + 1) * 2
    pairs = tr.reshape(tr.stack([x, y], 1), [-1])
    ragged = {
        "input_order": "DR",
        "out_values_type": tr.int64,
        "out_row_splits_type": tr.int32,
        "hash_key": 3,
    }
    return (
        *raw.SparseCross([indices], [words], [shape], [lengths], num_buckets=0, out_type=tr.int64, **rule),
        *raw.SparseCross(
            [], [], [], [x[:, None], tr.stack([x, y], 1)], num_buckets=9, out_type=tr.int64, **rule
        ),
        *raw.SparseCrossV2([indices], [words], [shape], [names], b"&"),
        *raw.RaggedCross(
            [pairs], [splits], [], [], [], [lengths], hashed_output=True, num_buckets=50, **ragged
        ),
    )


def examples(x, y):
    keys = [[b"words"], [b"one", b"words", b"pairs", b"numbers"], [b"numbers"]]
    defaults = [b"none", b"pad", np.float32(-1), np.int64(0)]
    return tr.nest.flatten(
        raw.ParseExampleV2(
            *(x, NONE, *(np.array(some, object) for some in keys), defaults),
            num_sparse=1,
            sparse_types=[tr.string],
            ragged_value_types=[tr.int64],
            ragged_split_types=[tr.int32],
            dense_shapes=[[], [None], [None, 2], [None]],
        )
    )


def sequences(x, y):
    keys = [[], [b"one"], [], [b"words"], [b"one"], [b"numbers"]]
    return tr.nest.flatten(
        raw.ParseSequenceExampleV2(
            *(x, NONE, *(np.array(some, object) for some in keys), [True], [b"none"]),
            context_dense_shapes=[[]],
            Nfeature_list_sparse=1,
            feature_list_sparse_types=[tr.string],
            Nfeature_list_dense=1,
            feature_list_dense_types=[tr.string],
            feature_list_dense_shapes=[[]],
            feature_list_ragged_value_types=[tr.int64],
            feature_list_ragged_split_types=[tr.int32],
        )
    )


def some_examples(rng, count):
    def field(number, content):
        size = len(content)
        return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + content

    def some_of(values):
        return b"".join(
            field(1, field(1, key) + field(2, x)) for key, x in values.items() if rng.random() < 0.7
        )

    def example():
        features = {
            b"one": encode_feature(Kind.BYTES, texts(rng, 1)),
            b"words": encode_feature(Kind.BYTES, texts(rng, rng.randrange(3))),
            b"pairs": encode_feature(Kind.FLOAT, np.arange(2 * rng.randrange(3), dtype=np.float32)),
            b"numbers": encode_feature(Kind.INT64, np.arange(rng.randrange(4)) - 1),
        }
        lists = {key: field(1, value) * rng.randrange(4) for key, value in features.items()}
        return field(1, some_of(features)) + field(2, some_of(lists))

    return np.array([example() for _ in range(count)], object)


def lines(x, y):
    return raw.DecodeCSV(x, [np.int32([4]), np.array([b"?"], object), np.float64([]), np.float32([0.5])])


def some_lines(rng, count):
    choices = [b"", b"-12"], [b"", b"ab", b'"a,""b"'], [b"1e3", b" 2"], [b"", b"0.1"]
    return np.array([b",".join(map(rng.choice, choices)) for _ in range(count)], object)


def sessions_for(build, *modes):
    with (graph := Graph()).as_default():
        inputs = [raw.Placeholder(dtype=tr.string, shape=[None], name=name) for name in "xy"]
        fetches = [x.name for x in build(*inputs)]
    sessions = [session_of(graph, mode) for mode in modes]
    for session in sessions if any(node.name == "fill" for node in graph) else ():
        session.run([], {}, ["fill"])
    return fetches, sessions


@pytest.mark.parametrize("build", [edits, moves, patterns, tokens, crosses, examples, sequences, lines])
def test_native_code_serves_all_lengths(build):
    fetches, (interpreted, compiled) = sessions_for(build, "never", "blocking")
    rng, make = (
        random.Random(0),
        {examples: some_examples, sequences: some_examples, lines: some_lines}.get(build, texts),
    )
    calls = [{"x:0": make(rng, n), "y:0": make(rng, n)} for n in (5, 7, 3, 1, 2, 40, 9, 150, 1, 4)]
    if build is not lines:
        calls.append(dict.fromkeys(["x:0", "y:0"], np.array([b""] * 6, object)))
    with interpreted_nodes() as nodes:
        for k, feeds in enumerate(calls):
            expected = interpreted.run(fetches, feeds, [])
            nodes.clear()
            for actual, value in zip(compiled.run(fetches, feeds, []), expected, strict=True):
                np.testing.assert_array_equal(actual, value, strict=True)
            assert k < 2 or not [node.op_name for node in nodes]


@pytest.mark.parametrize("build", [examples, sequences])
def test_threads_share_a_batch_of_records(build, monkeypatch):
    monkeypatch.setenv("TAILRACE_THREADS", "3")
    fetches, (interpreted, compiled) = sessions_for(build, "never", "always")
    records = some_examples(random.Random(1), 330)
    expected = interpreted.run(fetches, {"x:0": records}, [])
    with native_answers() as answers:
        for actual, value in zip(compiled.run(fetches, {"x:0": records}, []), expected, strict=True):
            np.testing.assert_array_equal(actual, value, strict=True)
    assert answers
    for row in (0, 170, 329):
        damaged = records.copy()
        damaged[row] = b"\x0a\x05\xff"
        with pytest.raises(tr.errors.InvalidArgumentError):
            compiled.run(fetches, {"x:0": damaged}, [])


def test_threads_share_segments_of_any_length(monkeypatch):
    monkeypatch.setenv("TAILRACE_THREADS", "3")
    ids = np.repeat([0, 2, 3, 4, 7, 8, 9], [1, 699, 1, 2000, 99, 699, 701])
    data = noise(len(ids), 5)
    interpreted, compiled = (Runner(raw.SegmentMean, [data, ids], mode) for mode in ("never", "always"))
    with native_answers() as answers:
        np.testing.assert_array_equal(compiled(data, ids)[0], interpreted(data, ids)[0])
    assert answers
    for at in (700, 1400, 2100, 3500):  # where a thread's share starts
        with pytest.raises(tr.errors.InvalidArgumentError):
            compiled(data, np.where(np.arange(len(ids)) == at, 1, ids))


def test_an_error_is_the_interpreters():
    fetches, (session,) = sessions_for(lambda x, y: [raw.Substr(x + y, 3, 1, name="cut")], "always")
    with pytest.raises(tr.errors.InvalidArgumentError, match=r"(?s)'cut'.*position 3 is outside 'aa'"):
        session.run(fetches, {"x:0": WORDS[:1], "y:0": WORDS[:1]}, [])


def test_objects_that_are_not_bytes_are_checked_on_every_call():
    fetches, (session,) = sessions_for(lambda x, y: [raw.StringLength(x)], "always")
    for given, expected in [(b"ab", 2), (b"", 0), ("é", 2)]:
        assert session.run(fetches, {"x:0": np.array([given], object)}, [])[0].tolist() == [expected]
    with pytest.raises(tr.errors.InvalidArgumentError, match="expected text or bytes"):
        session.run(fetches, {"x:0": np.fromiter([np.empty((9, 0))], object)}, [])


def test_a_table_that_changes_gives_no_stale_answers():
    def look_up(x, y):
        handle = table(WORDS, np.arange(5), raw.MutableHashTableV2)
        raw.LookupTableInsertV2(handle, y, np.int64([9]), name="insert")
        return [raw.LookupTableFindV2(handle, raw.StringLower(x), np.int64(-1)) * 2 + 1]

    fetches, (session,) = sessions_for(look_up, "always")
    feeds = {"x:0": np.array([b"AB", b"NEW"], object)}
    assert session.run(fetches, feeds, [])[0].tolist() == [3, -1]
    session.run([], {"y:0": np.array([b"new"], object)}, ["insert"])
    assert session.run(fetches, feeds, [])[0].tolist() == [3, 19]


def test_strings_that_are_only_moved_are_not_copied():
    fetches, (session,) = sessions_for(lambda x, y: [tr.gather(tr.concat([x, y], 0), [4, 0])], "always")
    assert session.run(fetches, {"x:0": WORDS, "y:0": WORDS}, [])[0][0] is WORDS[4]


def test_a_bag_of_embeddings_is_summed_from_its_table():
    def bags(x, y):
        indices, words, _ = raw.StringSplitV2(x, b"")
        ids, numbers = raw.Unique(tr.cast(raw.StringLength(words), tr.int64))
        rows = tr.gather(np.arange(12, dtype=np.float32).reshape(4, 3), ids, name="rows")
        return [raw.SparseSegmentMean(rows, numbers, indices[:, 0])]

    fetches, (interpreted, compiled) = sessions_for(bags, "never", "always")
    feeds = {"x:0": np.array([b"abc a abc", b"", b"ab a"], object)}
    with mock.patch.object(sparse, "call", wraps=sparse.call) as calls:
        (actual,) = compiled.run(fetches, feeds, [])
    np.testing.assert_array_equal(actual, interpreted.run(fetches, feeds, [])[0])
    assert [given.args[1].function.__name__ for given in calls.mock_calls] == ["sum_segments"]
    with pytest.raises(tr.errors.InvalidArgumentError, match="'rows'"):
        compiled.run(fetches, {"x:0": np.array([b"abcd", b"", b""], object)}, [])
