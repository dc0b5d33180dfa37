"""Each writer's output is read back by another library."""

import csv
import io
import json

import numpy as np
import pytest

from tailrace.core import protos
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.strings import Strings
from tailrace.formats.tfrecords import records_in
from tailrace.scoring.blocks import Column
from tailrace.scoring.examples import encode_examples
from tailrace.scoring.writers.destination import Destination
from tailrace.scoring.writers.numerals import print_numbers


@pytest.fixture(autouse=True, params=["never", pytest.param("always", marks=pytest.mark.stress)])
def tier(request, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", request.param)


@pytest.fixture
def write(tmp_path):
    def run(name, *tables):
        Destination(str(tmp_path / name)).fill(lambda writer, _: [*map(writer.write, tables)])
        return tmp_path / name

    return run


def texts(*items, **more):
    return Column(Strings.of(np.array(items, object)), **more)


def lists(rows, dtype):
    lengths = np.array([len(row) for row in rows])
    flat = np.array([x for row in rows for x in row], dtype)
    return Column(Strings.of(flat) if dtype is object else flat, np.cumsum([0, *lengths]), lengths[:, None])


def random_texts(seed, count=200):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list("a1 ,;\t\r\n\"\\'=-\x01é€😀"), rng.integers(6))) for _ in range(count)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_have_the_digits_and_the_layout_of_repr(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, -0.0, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 1e23, 0.3]
    powers = [*2.0 ** np.arange(info.minexp, info.maxexp, 7), *10.0 ** np.arange(-7, 19)]
    values = np.concatenate(
        [np.frombuffer(rng.bytes(8000), dtype), dtype([*edges, *powers, *rng.random(200)])]
    )
    assert [x.decode() for x in print_numbers(values).objects()] == [repr(float(str(x))) for x in values]


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_integers(dtype):
    values = np.array([np.iinfo(dtype).min, 0, 9, 10, np.iinfo(dtype).max], dtype)
    assert print_numbers(values).objects().tolist() == [b"%d" % x for x in values.tolist()]


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_csv_holds_any_text(write, name, delimiter):
    items = [f"x{text}" if text else "" for text in random_texts(1)]
    path = write(name, {"a,\tb": texts(*map(str.encode, items))})
    rows = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""), delimiter=delimiter)
    assert list(rows) == [[item] for item in ["a,\tb", *items]]


def test_formulas_stay_text_and_numbers_stay_numbers(write):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "-", "-1e", "-1e+", "-.", '=A("b,c")']
    harmless = ["-1.5", "+7", "-1e-3", "-.5", "-1,5", "a=b", "007"]
    count = len(items := formulas + harmless)
    path = write("a.csv", {"=h": texts(*map(str.encode, items)), "-v": Column(-np.ones((count, 2)))})
    header, *rows = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
    assert header == ["'=h", "'-v_0", "'-v_1"]
    assert rows == [[text, "-1.0", "-1.0"] for text in [*(f"'{x}" for x in formulas), *harmless]]


def test_csv_spreads_fixed_shapes_under_names_of_their_own(write):
    table = {
        "m_0_1": texts(b"k", b"junk", is_missing=np.array([False, True])),
        "m": Column(np.arange(4).reshape(2, 1, 2)),
        "one": Column(np.array([[True], [False]])),
        "v": lists([[b"a", b"b"], []], object),
    }
    assert write("a.csv", table).read_text().splitlines() == [
        "m_0_1,m__0_0,m__0_1,one,v",
        'k,0,1,true,"[""a"",""b""]"',
        ",2,3,false,[]",
    ]


def test_json_lines_hold_any_text(write):
    items = random_texts(2)
    path = write("a.jsonl", {'"': texts(*map(str.encode, items), b"\xff", b"\xed\xa0\x80")})
    binary = [{"b64": "/w=="}, {"b64": "7aCA"}]
    assert [json.loads(line)['"'] for line in path.read_bytes().split(b"\n")[:-1]] == [*items, *binary]


def test_json_lines_keep_literals_nulls_and_shapes(write):
    key = texts(
        b"1.50", b"1.50", b"", is_literal=np.array([True, False, False]), is_missing=np.arange(3) == 2
    )
    table = {"k": key, "v": lists([[np.nan], [], [-np.inf, 2]], np.float32), "e": Column(np.ones((3, 2, 0)))}
    assert write("a.jsonl", table).read_text().splitlines() == [
        '{"k":1.50,"v":[NaN],"e":[[],[]]}',
        '{"k":"1.50","v":[],"e":[[],[]]}',
        '{"k":null,"v":[-Infinity,2.0],"e":[[],[]]}',
    ]


def test_parquet(write):
    parquet = pytest.importorskip("pyarrow.parquet")
    first = {"k": texts(b"a", is_missing=np.array([True])), "b": texts(b"b"), "v": lists([[1, 2]], np.int32)}
    second = {"k": texts("é".encode()), "b": texts(b"\xff"), "v": lists([[]], np.int32)}
    assert parquet.read_table(write("a.parquet", first, second)).to_pylist() == [
        {"k": None, "b": b"b", "v": [1, 2]},
        {"k": "é", "b": b"\xff", "v": []},
    ]


def test_npz_strings_are_as_wide_as_the_longest(write):
    tables = [{"k": texts(x), "v": lists([[1, len(x)]], np.int16)} for x in (b"a", b"longer", b"")]
    with np.load(write("a.npz", *tables)) as arrays:
        assert arrays["k"].tolist() == [b"a", b"longer", b""]
        assert (arrays["v"].dtype, arrays["v"].tolist()) == (np.int16, [[1, 1], [1, 6], [1, 0]])


@pytest.mark.parametrize(
    ("name", "column", "cause"),
    [
        ("a.npy", lists([[1], [1, 2]], int), "changes its shape"),
        ("a.tfrecord", Column(np.array([0.1])), "float64"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(write, tmp_path, name, column, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        write(name, {"y": column})
    assert not list(tmp_path.iterdir())


def test_compressed_records(write):
    path = write("a.tfrecord.gz", {"k": texts(b"a", b"b"), "y": Column(np.array([[True, False]] * 2))})
    last = protos.Example.FromString(list(records_in(path, "GZIP"))[-1]).features.feature
    assert (last["k"].bytes_list.value, last["y"].int64_list.value) == ([b"b"], [1, 0])


def test_examples_are_those_that_protobuf_builds():
    rng, rows = np.random.default_rng(3), 40
    lengths = rng.choice([0, 1, 2, 40], (3, rows))  # Their sizes take one byte, and two.
    values = {
        "bytes_list": [[rng.bytes(rng.choice([0, 3, 500])) for _ in range(n)] for n in lengths[0]],
        "float_list": [rng.normal(size=n).astype(np.float32).tolist() for n in lengths[1]],
        "int64_list": [
            (rng.integers(-(2**63), 2**63, n) >> rng.integers(64, size=n)).tolist() for n in lengths[2]
        ],
    }
    features = {
        kind.encode(): lists(own, dtype)._replace(is_missing=rng.random(rows) < 0.2)
        for (kind, own), dtype in zip(values.items(), (object, np.float32, np.int64), strict=True)
    }
    for row, data in enumerate(encode_examples(features, rows).objects()):
        present = [kind for kind in values if not features[kind.encode()].is_missing[row]]
        expected = protos.Example(features={"feature": {x: {x: {"value": values[x][row]}} for x in present}})
        assert protos.Example.FromString(data) == expected
