import json
import subprocess
import sys

import numpy as np
import pytest

from tailrace.cli import main
from tests.support.models import EXAMPLE, path_of

MODEL, PICTURES = EXAMPLE / "model", EXAMPLE / "pictures.json"


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        out, err = capsys.readouterr()
        assert not (out if status else err)
        return json.loads(out or err) if "--json" in words else out or err

    return run


def test_the_readmes_example():
    done = subprocess.run(
        [sys.executable, "-m", "tailrace", "run", MODEL, "--input", PICTURES], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.endswith("digit  int64[2]\n[7 3]\n")


@pytest.mark.parametrize(
    "word",
    ["pictures=x.npy", "x.npy", "x.npz", "pictures=x.npz", "unnamed.npz", "all.json", "a=b.npy", "inline"],
)
def test_each_form_of_input(cli, tmp_path, word):
    pictures = json.loads(PICTURES.read_text())
    for name in ("x", "a=b"):
        np.save(name, pictures)
    np.savez("x", pictures=pictures)
    np.savez("unnamed", pictures)
    (tmp_path / "all.json").write_text(json.dumps({"pictures": pictures}), "utf-8-sig")
    assert cli("run", MODEL, "-i", f"pictures={pictures}" if word == "inline" else word, "--json")[
        "digit"
    ] == [7, 3]


def test_each_form_of_output(cli, tmp_path):
    for name in ("y.npz", "y.json"):
        assert name in cli("run", MODEL, "-i", PICTURES, "-o", name)
    cli(
        "run",
        MODEL,
        "-i",
        f"serving_default_pictures={PICTURES}",
        "--fetch",
        "StatefulPartitionedCall:1",
        "-o",
        "y.npy",
    )
    with np.load("y.npz") as arrays:
        assert arrays["digit"].tolist() == np.load("y.npy").tolist() == [7, 3]
    assert json.loads((tmp_path / "y.json").read_text())["digit"] == [7, 3]


def test_an_output_may_have_the_longest_name(cli, tmp_path):
    cli("run", MODEL, "-i", PICTURES, "-o", name := "y" * 250 + ".json")
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert "cannot write" in cli("run", MODEL, "-i", PICTURES, "-o", f"y{name}", status=1)


def test_text_inputs_and_outputs(cli, tmp_path):
    (tmp_path / "word").write_bytes(b"cat")
    answers = [
        cli("run", path_of("vocabulary"), "-i", x, "--json")
        for x in ("words=cat", '["cat"]', "@word", '"cat"')
    ]
    assert answers[0] == answers[1] == answers[2] == answers[3] and answers[0]["text"] == "the\ncat\nsat\n"
    (tmp_path / "binary").write_bytes(b"\xff\0")
    fetch = "run", path_of("files_v1"), "--fetch", "read_fed", "-i", 'folder="binary"'
    assert cli(*fetch, "--json") == {"read_fed": {"b64": "/wA="}}
    assert "use .json" in cli(*fetch, "-o", "y.npz", status=1) and not list(tmp_path.glob("*y.npz*"))


@pytest.mark.parametrize(
    "word",
    ["absent.csv", "words=my notes.TXT", "present", "words=data/absent", "./no/such", "memory://a/b", "a.7z"],
)
def test_a_files_name_is_not_taken_for_text(cli, tmp_path, word):
    (tmp_path / "present").touch()
    (tmp_path / "data").mkdir()
    assert "looks like a file's name" in cli("run", path_of("vocabulary"), "-i", word, status=1)


@pytest.mark.parametrize("text", ["The end.", "and/or", "3.14", "well...no", "", '"absent.csv"', '"a.json"'])
def test_text_is_not_taken_for_a_files_name(cli, text):
    plain, listed = (
        cli("run", path_of("vocabulary"), "-i", f"words={x}", "--json") for x in (text, json.dumps([text]))
    )
    assert plain == listed


def test_sparse_and_ragged_values(cli):
    sparse = json.dumps({"indices": [[0]], "values": [2], "dense_shape": [4]})
    got = cli(
        "run",
        path_of("composite_v1"),
        "--tags",
        "serve",
        "-i",
        f"sparse={sparse}",
        "-i",
        "ragged=[[1],[]]",
        "--json",
    )
    assert (got["sparse.values"], got["ragged.flat_values"], got["ragged.row_splits_0"]) == (
        [6],
        [2],
        [0, 1, 1],
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-i", "picture=1"], "'pictures'"),
        (["-i", "pictures=[[1,"], "not valid JSON"),
        (["-i", "pictures=[1]"], "must be [?, 8, 8]"),
        (["-i", "missing.npy"], "missing.npy"),
        (["-i", "text.npy"], "not a NumPy file"),
        (["-i", PICTURES, "-i", PICTURES], "twice"),
        (["-i", PICTURES, "-s", "predict"], "'serving_default'"),
        (["-i", PICTURES, "-o", "y.txt"], ".npz"),
        (["-i", PICTURES, "-o", "y.npy"], "one array"),
        (["-i", PICTURES, "-o", "nowhere/y.npz"], "no folder"),
        ([], "no value is given"),
    ],
)
def test_a_mistake_gets_a_few_lines(cli, tmp_path, words, message):
    (tmp_path / "text.npy").write_text("1, 2, 3, 4, 5")
    text = cli("run", MODEL, *words, status=1)
    assert message in text and text.count("\n") <= 3 and "Traceback" not in text
    assert message in cli("run", MODEL, *words, "--json", status=1)["message"]


def test_inspect_a_saved_model(cli):
    report = cli("inspect", MODEL, "--json")
    assert report["signatures"]["serving_default"]["inputs"]["pictures"]["shape"] == [None, 8, 8]
    assert (report["ops"]["Conv2D"], len(report["variables"]), report["unsupported"]) == (2, 5, [])
    assert "float32[?, 8, 8]" in cli("inspect", MODEL)


def test_inspect_infers_a_graphs_ends_and_lists_what_it_lacks(cli):
    (signature,) = cli("inspect", path_of("training_v1"), "--json")["signatures"].values()
    assert signature["inferred"] and list(signature["inputs"]) == ["x"] and "loss" in signature["outputs"]
    assert "Unsupported: PyFunc" in cli("inspect", path_of("files_v1"))


def test_inspect_a_checkpoint_or_one_of_several_meta_graphs(cli):
    report = cli("inspect", path_of("training_v1").with_suffix(".index"), "--json")
    assert report["variables"][0] == {"name": "w", "dtype": "float32", "shape": [3, 3]}
    assert "gpu" in cli("inspect", path_of("composite_v1"), status=1)
    assert "ragged int32" in cli("inspect", path_of("composite_v1"), "--tags", "serve")


def test_names_from_a_model_stay_text(cli, tmp_path):
    attrs = "attr { key: 'dtype' value { type: DT_FLOAT } }"
    name = "[bold]\\033[2J"
    (tmp_path / "g.pbtxt").write_text(
        f"node {{ name: '{name}' op: 'Placeholder' {attrs} }} node {{ name: 'y' op: 'Z' input: '{name}' }}"
    )
    assert "[bold]\\x1b[2J" in cli("inspect", "g.pbtxt")


def test_bench(cli):
    report = cli("bench", MODEL, "--shape", "pictures=3,8,8", "--seconds", "0.01", "--json")
    assert (report["native_programs"], report["interpreted"], report["inputs"]) == (
        1,
        [],
        {"pictures": [3, 8, 8]},
    )
    assert any(
        "product 192x9x16" in kernel["kernel"] and kernel["gflops"] > 0 for kernel in report["kernels"]
    )
    assert "GFLOP/s" in cli("bench", MODEL, "--seconds", "0.01")
    mixed = cli("bench", path_of("vocabulary"), "--seconds", "0.01")
    assert "None_Lookup" in mixed and "ReadFile" in mixed and "no back end" not in mixed
    assert "tile product" in cli("bench", MODEL, "--show", "kernels")
