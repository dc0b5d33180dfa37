"""`tailrace score`, on small models whose answers are plain arithmetic."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import tailrace as tr
from tailrace.cli import main
from tailrace.scoring import calls
from tailrace.scoring.writers import text


def from_examples(examples):
    wanted = {
        "age": tr.io.FixedLenFeature([], tr.int64),
        "weight": tr.io.FixedLenFeature([], tr.float32, 0.5),
        "city": tr.io.FixedLenFeature([1], tr.string, ["nowhere"]),
        "tags": tr.io.RaggedFeature(tr.int64),
    }
    parsed = tr.io.parse_example(examples, wanted)
    total = tr.cast(parsed["age"] + tr.reduce_sum(parsed["tags"], 1), tr.float32) + parsed["weight"]
    return {"total": total, "place": parsed["city"]}


def from_each_example(examples):
    def one(record):
        return tr.io.parse_single_example(record, {"x": tr.io.FixedLenFeature([], tr.float32)})["x"]

    return 2 * tr.map_fn(one, examples, fn_output_signature=tr.float32)


def letters(line):
    words = tr.strings.split(line, "-")
    return {"nested": tr.strings.bytes_split(words), "sparse": words.to_sparse()}


def from_sequences(records):
    return tr.io.parse_sequence_example(records, {"x": tr.io.FixedLenFeature([], tr.float32)})[0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    module, spec, strings = tr.Module(), tr.TensorSpec, tr.TensorSpec([None], tr.string)
    module.count = tr.Variable(0.0)
    place = tr.constant([1.0, 10.0, 100.0])
    signatures = {
        "serving_default": (lambda x: tr.reduce_sum(x * place, 1), spec([None, 3])),
        "two": (
            lambda a, b: {"sum": a + b[:, 0], "pair": tr.stack([a, -a], 1)},
            spec([None]),
            spec([None, 1]),
        ),
        "pixels": (lambda x: tr.reduce_mean(x * 2, [1, 2, 3]), spec([None, 2, 2, 3])),
        "rescaled": (lambda x: tr.reduce_mean(x[..., ::-1] / 127.5, [1, 2, 3]), spec([None, 2, 2, 3])),
        "lookup": (lambda k: tr.gather(place, k), spec([None], tr.int32)),
        "fixed": (lambda x: 2 * x, spec([4, 1])),
        "unbatched": (lambda x: tr.reduce_sum(x * place), spec([3])),
        "whole": (lambda x: tr.reduce_sum(x), spec([None])),
        "lengths": (lambda x: {"mean": tr.reduce_mean(x, 1), "twice": 2 * x}, spec([None, None])),
        "scaled": (lambda x, scale: x * scale, spec([None]), spec([])),
        "centred": (lambda x: x - tr.reduce_mean(x), spec([None])),
        "positive": (lambda x: x[x > 0], spec([None, 3])),
        "neighbour": (lambda x, k: tr.gather(x, k), spec([None]), spec([None], tr.int32)),
        "never_one": (lambda x: tr.squeeze(x)[:, 0], spec([None, 2])),
        "long": (lambda n: tr.zeros([n[0]]), spec([1], tr.int32)),
        "squeezed": (lambda x: tr.squeeze(2 * x), spec([None, 1])),
        "counting": (lambda x: x + module.count.assign_add(1.0), spec([None])),
        "read": (lambda path: tr.io.read_file(path), spec([], tr.string)),
        "words": (lambda line: tr.strings.split(line).to_tensor(), strings),
        "ragged": (lambda x: {"sum": tr.reduce_sum(x, 1), "twice": 2 * x}, tr.RaggedTensorSpec([None, None])),
        "sparse": (lambda x: tr.sparse.reduce_sum(x, 1), tr.SparseTensorSpec([None, None])),
        "letters": (letters, strings),
        "examples": (from_examples, strings),
        "each": (from_each_example, strings),
        "sequences": (from_sequences, strings),
    }
    path = tmp_path_factory.mktemp("score") / "model"
    functions = {name: tr.function(run, input_signature=specs) for name, (run, *specs) in signatures.items()}
    tr.saved_model.save(module, path, functions)
    return str(path)


class Done(NamedTuple):
    out: str
    said: str

    @property
    def lines(self):
        return self.out.split()


@pytest.fixture
def score(model, capsys, monkeypatch, tmp_path):
    """The rows of in.csv are separated by spaces."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TAILRACE_JIT", "never")

    def run(rows, options="", *, status=0, inputs="in.csv"):
        Path("in.csv").write_text("".join(f"{row}\n" for row in rows.split()))
        assert main(["score", model, *inputs.split(), "-o", "-", *options.split()]) == status
        return Done(*capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ("a,id,b,c 1,u,2,3", "", "id,output_0 u,321.0"),
        ("id,a,b,c 007,1,2,3", "--key id", "id,output_0 007,321.0"),
        ("id,a,b,c -1.50,1,2,3", "--columns a:c", "id,output_0 -1.50,321.0"),
        ("id,a,b,c 5,1,2,3", "--columns x=c,a:b --no-keys", "output_0 213.0"),
        ("x_1,n,x_0,x_2 2,5,1,3", "", "n,output_0 5,321.0"),
        ('n,x 5,"[1,2,3]"', "", "n,output_0 5,321.0"),
        ("B,a,sum 1,2,=s", "-s two --key sum,a", "sum,a,pair_0,pair_1,output_sum '=s,2,2.0,-2.0,3.0"),
        ("a 2", "-s two --select pair", "pair_0,pair_1 2.0,-2.0"),
        ("a 2 3", "-s two --select sum --constant b=5", "sum 7.0 8.0"),
        ("x 1 2 3 4 5", "-s fixed", "output_0 2.0 4.0 6.0 8.0 10.0"),
        ("a,b,c 1,2,3 4,5,6", "-s unbatched", "output_0 321.0 654.0"),
        ('x "[1,2]" [5]', "-s whole --no-batch-axis", "output_0 3.0 5.0"),
        ("x 1 2", "-s whole", "output_0 1.0 2.0"),
        ("x,scale 1,2 3,4", "-s scaled", "output_0 2.0 12.0"),
        ("x 1 3", "-s scaled --constant scale=2", "output_0 2.0 6.0"),
        ("x 1 2 3", "-s squeezed --batch-size 2", "output_0 2.0 4.0 6.0"),
        ("a,b,c 1,0,0 1,2,0", "-s positive --batch-size 1", 'output_0 [1.0] "[1.0,2.0]"'),
        ("a,b 1,2 3,4", "-s never_one", "output_0 1.0 3.0"),
        ("x 10 20 30", "-s counting", "output_0 11.0 22.0 33.0"),
        ("id,x a,1 b,2", "-s each", "id,output_0 a,2.0 b,4.0"),
        ('x "[1,2]" [] [4]', "-s ragged", 'sum,twice 3.0,"[2.0,4.0]" 0.0,[] 4.0,[8.0]'),
        ('x "[1,2]" [] [4]', "-s sparse", "output_0 3.0 0.0 4.0"),
        ("a,id,b", "-s two", "id,pair_0,pair_1,sum"),
        (",a,b,c 7,1,2,3", "", "index,output_0 7,321.0"),
        ("a,b,c 1,,3 NA,2,", "--fill 5", "output_0 351.0 525.0"),
        ("a,b 1, ,2", "-s two --select sum --fill nan --fill b=4", "sum 5.0 nan"),
        ("age,weight,city ,,x 1,2,", "-s examples --fill 7 --fill city=y", "place,total x,7.5 y,3.0"),
        ("Who,Sizes,, n,a,b,c u,1,2,3", "", "n,output_0 u,321.0"),
        (",0,1,2 7,1,2,3", "", "index,output_0 7,321.0"),
    ],
)
def test_binding(score, rows, options, expected):
    assert score(rows, options).lines == expected.split()


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ("id,a,b,c 5,1,2,3", "", "4 numeric columns: 'id', 'a', 'b', 'c'|--columns x=FIRST:LAST|--key"),
        (",a,b 0,1,2", "", "takes 3 values|2 numeric columns: 'a', 'b'"),
        ("k 1", "-s lookup --fill nan", "suits no input"),
        ("k 1", "-s lookup --fill k=0.5", "--fill k"),
        ("", "--input-format tfrecord", "in.csv is empty"),
        ("", "-o out.csv", "in.csv is empty"),
        ("a,b 1,2", "--columns a:b", "shape [3]|2 columns"),
        ("a,b,c 1,2,3", "--columns c:a", "'c' comes after 'a'"),
        ("a,b,c 1,2,3", "--columns z=a:c", "no input 'z'|--columns"),
        ("a,b,c 1,2,3", "--key id", "no column 'id'"),
        ("a,c 1,2", "-s two", "no column for the input 'b'|--constant b=VALUE"),
        ("a,b 1,2", "-s two --select total", "no output 'total'|'pair', 'sum'"),
        ("a,b 1,2", "-s two -o out.npy", "one array|--select"),
        ("x 1", "-s fixed --batch-size 2", "takes 4 rows at a time"),
        ("weight 1", "-s examples", "feature 'age'"),
        ("text hello", "-s sequences", "SequenceExamples|TFRecord"),
        ("a,b,c 1,2,3", "-o in.csv", "also an input"),
        ("a,b,c 1,2,3", "-o missing/out.csv", "no folder"),
        ("a,b,c 1,2,3", "-o out.xlsx", "--output-format"),
    ],
)
def test_what_is_unclear_is_refused(score, rows, options, words):
    said = score(rows, options, status=1).said
    assert all(word in said for word in words.split("|")), said
    assert os.listdir() == ["in.csv"]


def test_later_files_are_matched_by_the_names_that_the_first_one_had(score):
    Path("more.csv").write_text("c,extra,b,a\n3,e,2,1\n")
    done = score("id,a,b,c u,1,2,3", inputs="in.csv more.csv")
    assert done.lines == ["id,output_0", "u,321.0", ",321.0"]
    assert "input 'x' takes the columns 'a', 'b', 'c'" in done.said and "lacks them: 'extra'" in done.said


def test_a_later_file_that_does_not_fit_is_refused_before_any_row_is_scored(score):
    Path("more.csv").write_text("a,c\n1,2\n")
    done = score("a,b 1,2", "-s two", inputs="in.csv in.csv in.csv more.csv", status=1)
    assert not done.out and "more.csv" in done.said


def test_a_later_file_with_other_names_is_not_read_by_position(score):
    Path("more.csv").write_text("p,q,r\n1,2,3\n")
    assert "'a', 'b', 'c' of an earlier file" in score("a,b,c 1,2,3", inputs="in.csv more.csv", status=1).said


def test_a_part_that_is_only_a_header_settles_nothing(score):
    Path("more.csv").write_text("n,a,b,c\nu,1,2,3\n")
    assert score("n,a,b,c", inputs="in.csv more.csv in.csv").lines == ["n,output_0", "u,321.0"]


def test_an_empty_file_among_others_is_passed_over(score):
    Path("more.csv").write_text("k\n1\n")
    assert score("", "-s lookup", inputs="in.csv more.csv").lines == ["output_0", "10.0"]


def test_the_folders_of_a_partitioned_table_are_columns(score):
    for folder in ("t/day=a%2Fb/b=01", "t/day=__HIVE_DEFAULT_PARTITION__/b=2.5"):
        Path(folder).mkdir(parents=True)
        Path(folder, "part-0.csv").write_text("a\n10\nbad\n20\n")
    for inputs in ("t", "t/*/*/*.csv"):
        done = score("", "-s two --select sum --skip-bad-rows", inputs=inputs)
        assert done.lines == ["day,sum", ",12.5", ",22.5", "a/b,11.0", "a/b,21.0"]
        assert "skipped line 3 of t/day=a%2Fb/b=01/part-0.csv" in done.said


@pytest.mark.parametrize(
    ("last", "rows", "note"), [("Total,4,6", 2, "left out"), ("Total,5,7", 3, "scored like any row")]
)
def test_totals_are_left_out_only_if_they_add_up(score, last, rows, note):
    done = score(f"firm,a,b x,1,2 y,3,4 {last} ,,", "-s two")
    assert len(done.lines) == 1 + rows and "line 4 of in.csv" in done.said and note in done.said


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
def test_members_of_nested_columns_may_be_named(score, name):
    rows = [{"user": {"id": "u", "last": {"k": 2}}}, {"user": None}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    if name == "in.parquet":
        parquet = pytest.importorskip("pyarrow.parquet")
        parquet.write_table(pytest.importorskip("pyarrow").Table.from_pylist(rows), name)
    done = score("", "-s lookup --columns k=user.last.k --key user.id --fill 1", inputs=name)
    assert done.lines == ["user.id,output_0", "u,100.0", ",10.0"]
    assert "no column 'user.k'" in score("", "-s lookup --columns k=user.k", inputs=name, status=1).said


def test_a_null_in_json_is_filled(score):
    Path("in.jsonl").write_text('{"x": null}\n{"x": [1, 2, 3]}\n')
    assert score("", "--fill 2", inputs="in.jsonl").lines == ["output_0", "222.0", "321.0"]


@pytest.mark.parametrize("signature", ["pixels", "rescaled"])
def test_pixels_are_scaled_only_once(score, signature):
    Path("white.png").write_bytes(tr.io.encode_png(np.full((2, 2, 3), 255, np.uint8)).numpy())
    assert score("", f"-s {signature} --no-keys", inputs="white.png").lines == ["output_0", "2.0"]


def test_a_table_that_pandas_wrote_by_columns_names_the_fix(score):
    Path("in.json").write_text('{"k": {"0": 1, "1": 2}}')
    assert "orient='records'" in score("", "-s lookup", inputs="in.json", status=1).said


def test_a_key_may_be_absent_from_the_first_rows_of_json(score):
    Path("in.jsonl").write_text('{"k": 1}\n')
    done = score("", "-s lookup --key id --output-format jsonl", inputs="in.jsonl")
    assert done.lines == ['{"id":null,"output_0":10.0}'] and "have no column 'id'" in done.said


def test_examples_are_built_from_columns_and_defaults_are_named(score):
    done = score('id,age,city,tags a,30,Oslo,"[1,2]" b,40,,', "-s examples")
    assert done.lines == ["id,place,total", "a,Oslo,33.5", "b,nowhere,40.5"]
    assert "take their defaults: 'weight' (0.5)\n" in done.said
    assert score("weight 1", "-s examples --constant age=2 --constant city=Rome").lines[1] == "Rome,3.0"


def test_records_pass_straight_through(score):
    with tr.io.TFRecordWriter("in.tfrecord") as writer:
        features = {"age": {"int64_list": {"value": [3]}}, "id": {"bytes_list": {"value": [b"a"]}}}
        writer.write(tr.train.Example(features={"feature": features}).SerializeToString())
    done = score("", "-s examples", inputs="in.tfrecord")
    assert done.lines == ["id,place,total", "a,nowhere,3.5"] and "'weight' (0.5)" in done.said


@pytest.mark.parametrize("seed", range(2))
def test_rows_of_different_lengths_keep_their_order_and_are_not_padded(score, monkeypatch, seed):
    monkeypatch.setattr(calls, "_MOST_ROWS", 4)
    rng = np.random.default_rng(seed)
    rows = [(12 * rng.integers(9, size=rng.integers(1, 5))).tolist() for _ in range(150)]
    Path("in.jsonl").write_text("".join(json.dumps({"n": n, "x": x}) + "\n" for n, x in enumerate(rows)))
    done = score("", "-s lengths --output-format jsonl", inputs="in.jsonl")
    expected = [{"n": n, "mean": np.mean(x), "twice": [2 * v for v in x]} for n, x in enumerate(rows)]
    assert list(map(json.loads, done.lines)) == expected and "note" not in done.said


def test_a_model_that_mixes_rows_gets_them_alone_unless_batches_are_asked_for(score):
    alone, batched = score("x 1 3", "-s centred"), score("x 1 3", "-s centred --batch-size 2")
    assert alone.lines[1:] == ["0.0", "0.0"] and "each row is scored alone" in alone.said
    assert batched.lines[1:] == ["-1.0", "1.0"] and "depends on the other rows" in batched.said


@pytest.mark.parametrize("rows", ["x,k 10,1 20,1", "x,k 10,2 20,2 30,2"])
def test_a_row_that_fails_alone_does_not_get_a_neighbours_answer(score, rows):
    assert "line 2 of in.csv" in score(rows, "-s neighbour", status=1).said


def test_an_output_whose_length_fits_the_batch_by_chance_is_not_cut_into_rows(score):
    done = score("a,b,c" + " 1,2,0 0,0,0" * 8, "-s positive --batch-size 2")
    assert done.lines[1:] == ['"[1.0,2.0]"', "[]"] * 8 and "no batch axis" in done.said


def test_large_outputs_of_an_unknown_size_are_written_a_few_at_a_time(score, monkeypatch):
    counts = []
    monkeypatch.setattr(text.CsvWriter, "write", lambda _, table: counts.append(table["id"].values.size))
    score("id,n" + " a,1000000" * 20, "-s long")
    assert counts == [8, *[2] * 6]


def test_an_output_is_not_padded_to_its_neighbours_length(score):
    Path("in.txt").write_text("a b\nc\n")
    done = score("", "-s words --output-format jsonl", inputs="in.txt")
    assert done.lines == ['{"output_0":["a","b"]}', '{"output_0":["c"]}']


def test_ragged_and_sparse_outputs(score):
    assert list(map(json.loads, score("line ab-c d", "-s letters --output-format jsonl").lines)) == [
        {"nested": [["a", "b"], ["c"]], "sparse.indices": [0, 1], "sparse.values": ["ab", "c"]},
        {"nested": [["d"]], "sparse.indices": [0], "sparse.values": ["d"]},
    ]


def test_an_image_that_the_model_refuses_is_named(score):
    Path("photos").mkdir()
    Path("photos/cat.png").write_bytes(b"not a path")
    assert "in photos/cat.png" in score("", "-s read", inputs="photos", status=1).said


def test_the_first_bad_row_stops_the_job_and_the_old_output_stays(score):
    Path("out.csv").write_text("old")
    said = score("k 0 1 7 two 2", "-s lookup -o out.csv", status=1).said
    assert "line 4 of in.csv" in said and "--skip-bad-rows" in said
    assert Path("out.csv").read_text() == "old" and sorted(os.listdir()) == ["in.csv", "out.csv"]


def test_bad_rows_are_skipped_and_listed(score, monkeypatch):
    monkeypatch.setattr(calls, "_MOST_ROWS", 4)
    cells = np.random.default_rng(0).choice(["0", "1", "2", "7", "x"], 200, p=[0.3, 0.3, 0.3, 0.05, 0.05])
    rows = "n,k " + " ".join(f"{n},{k}" for n, k in enumerate(cells))
    done = score(rows, "-s lookup --skip-bad-rows --json -o out.csv")
    good = [f"{n},{10.0 ** int(k)}" for n, k in enumerate(cells) if k in "012"]
    assert Path("out.csv").read_text().split() == ["n,output_0", *good]
    summary = json.loads(done.out)
    assert (summary["rows"], summary["skipped_rows"]) == (len(good), 200 - len(good))
    bad = [f"line {n + 2} of in.csv" for n, k in enumerate(cells) if k in "7x"]
    assert [entry["row"] for entry in summary["skipped"]] == bad
    assert [json.loads(line)["skipped"] for line in done.said.splitlines()] == summary["skipped"]


def test_a_job_with_no_good_row_fails(score):
    assert "no good row" in score("k 7 8", "-s lookup --skip-bad-rows -o out.csv", status=1).said
    assert os.listdir() == ["in.csv"]


def test_a_path_in_the_data_grants_no_access(score):
    Path("secret").write_text("contents")
    assert "--allow-read" in score("path secret", "-s read", status=1).said
    assert score("path secret", "-s read --allow-read .").lines == ["output_0", "contents"]


def test_a_link_is_written_through_and_permissions_stay(score):
    Path("real.npy").touch(0o600)
    Path("out.npy").symlink_to("real.npy")
    assert "leaves out 'id'" in score("id,k a,1 b,2", "-s lookup -o out.npy").said
    assert np.load("real.npy").tolist() == [10, 100] and Path("real.npy").stat().st_mode & 0o777 == 0o600


def test_the_draft_of_a_private_file_is_private(score, monkeypatch):
    drafts = []
    monkeypatch.setattr(text.CsvWriter, "write", lambda *_: drafts.extend(map(os.stat, Path().glob(".*"))))
    Path("out.csv").touch(0o600)
    score("k 1", "-s lookup -o out.csv")
    assert [status.st_mode & 0o777 for status in drafts] == [0o600]


def test_a_full_disk_leaves_no_litter(score, monkeypatch):
    def write(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(text.CsvWriter, "write", write)
    assert (
        "ResourceExhaustedError: cannot write out.csv" in score("k 1", "-s lookup -o out.csv", status=1).said
    )
    assert os.listdir() == ["in.csv"]


def test_a_pipe_is_written_in_place(score):
    os.mkfifo("pipe")
    received = []
    (
        reader := threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    ).start()
    score("k 1", "-s lookup -o pipe")
    reader.join(60)
    assert received == ["output_0\n10.0\n"] and Path("pipe").is_fifo()


def test_a_url_is_replaced_only_by_a_whole_output(score, tmp_path):
    url = f"memory://{tmp_path.name}/out.csv"
    score("k 1", f"-s lookup -o {url}")
    score("k 2 7", f"-s lookup -o {url}", status=1)
    with tr.io.gfile.GFile(url) as file:
        assert file.read() == "output_0\n10.0\n"
    assert tr.io.gfile.listdir(f"memory://{tmp_path.name}") == ["out.csv"]


@pytest.mark.stress
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_old_output_and_no_litter(model, tmp_path, number):
    (output := tmp_path / "out.csv").write_text("old")
    command = [sys.executable, "-m", "tailrace", "score", model, "-", "-s", "lookup", "-o", output]

    def as_at_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--skip-bad-rows"], preexec_fn=as_at_a_terminal, **pipes) as process:
        process.stdin.write(b"k\n1\n7\n")
        process.stdin.flush()
        # It then waits for more rows. During an import, Python may swallow a signal's exception.
        assert any(b"skipped" in line for line in process.stderr)
        assert len(os.listdir(tmp_path)) == 2
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert output.read_text() == "old" and os.listdir(tmp_path) == ["out.csv"]
