"""Whole models give TensorFlow's answers, call after call."""

import pickle
import shutil

import numpy as np
import pytest

import tailrace as tr
from tailrace.runtime.jit.profile import profile
from tests.support.cases import assert_close
from tests.support.models import calls_of, decode, make_call, path_of

MODELS = [
    "counter",
    "recurrent",
    "vocabulary",
    "partitioned_v1",
    "training_v1",
    "conditionals_v1",
    "loops_v1",
    "tables_v1",
    "arrays_v1",
    "references_v1",
    "functional",
    "retired_v1",
    "replicas",
    "keywords",
    "iterator_v1",
]


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
@pytest.mark.parametrize("name", MODELS)
def test_answers(name, mode, monkeypatch):
    """SM-1, SM-5, RUN-1, RUN-5"""
    monkeypatch.setenv("TAILRACE_JIT", mode)
    model = tr.load(path_of(name))
    for call in calls_of(name):
        if "error" in call:
            with pytest.raises(getattr(tr.errors, call["error"])):
                make_call(model, call)
            continue
        outputs = make_call(model, call)
        assert outputs.keys() == call["outputs"].keys()
        for key, expected in call["outputs"].items():
            assert_close(np.asarray(outputs[key]), decode(expected))


@pytest.mark.parametrize(
    ("name", "number"), [("recurrent", 0), ("loops_v1", 1), ("loops_v1", 2), ("loops_v1", 3)]
)
def test_loops_of_both_generations_are_one_native_program(name, number):
    model, call = tr.load(path_of(name)), calls_of(name)[number]
    for _ in range(2):
        make_call(model, call)
    if "signature" in call:
        executable = model.default_signature.executable(call["inputs"])
    else:
        (executable,) = (x.__self__ for x in model.session._calls.values() if hasattr(x, "__self__"))
    found = profile(executable, lambda: make_call(model, call), 1)
    assert not found.interpreted and len(found.programs) == 1


def test_sparse_ragged_and_default_inputs():
    """SM-4"""
    recorded = calls_of("composite_v1")
    signature = tr.load(path_of("composite_v1"), ["serve"]).signatures["serving_default"]
    sparse, rows = tr.SparseTensor(*recorded["inputs"]["sparse"]), recorded["inputs"]["ragged"]
    for ragged in (rows, tr.RaggedTensor.from_row_splits([1, 2, 3], [0, 2, 2, 3])):
        got = signature(sparse=sparse, ragged=ragged)
        assert [part.numpy().tolist() for part in got["sparse"]] == recorded["outputs"]["sparse"]
        assert got["ragged"].to_list() == recorded["outputs"]["ragged"]
        assert got["sums"].numpy().tolist() == recorded["outputs"]["sums"]
    assert signature(sparse=sparse, ragged=[[]], scale=0)["sparse"].values.numpy().tolist() == [0, 0]
    for wrong, words in [({"sparse": [1.0]}, "expected a sparse"), ({"ragged": [1, 2]}, "expected a ragged")]:
        with pytest.raises(tr.errors.InvalidArgumentError, match=words):
            signature(**{"sparse": sparse, "ragged": rows} | wrong)


@pytest.mark.parametrize("name", ["total", "doubled"])
def test_a_signature_is_refused_if_its_part_of_the_init_op_cannot_run(name, tmp_path):
    graph = shutil.copytree(path_of("iterator_v1"), tmp_path / "model") / "saved_model.pb"
    graph.write_bytes(graph.read_bytes().replace(b"ReduceDataset", b"ReduceNothing"))
    model = tr.load(graph.parent)
    assert model.signatures["starts"](ids=[1])["y"].numpy().tolist() == [3]
    with pytest.raises(tr.errors.UnimplementedError, match="ReduceNothing"):
        model.signatures[name](ids=[1])


def test_replicas_are_one_variable(tmp_path):
    model, x = tr.load(path_of("replicas")), np.zeros((1, 4), np.float32)
    tr.saved_model.save(model, tmp_path / "again")
    for copy in (model, pickle.loads(pickle.dumps(model)), tr.load(tmp_path / "again")):
        copy.mean.assign([5, 7])
        assert (
            copy.default_signature(x=x)["output_0"].numpy().tolist()
            == copy.f(x).numpy().tolist()
            == [[-5, -7]]
        )


def test_an_input_has_one_value_however_it_is_spelled():
    with pytest.raises(tr.errors.InvalidArgumentError, match="two names"):
        tr.load(path_of("keywords"))(**{"image/raw": [1, 2], "image_raw": [1, 2], "2nd": [3, 4]})
