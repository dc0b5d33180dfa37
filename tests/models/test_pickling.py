"""A loaded model is a value that other processes can take."""

import copy
import multiprocessing
import operator
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import tailrace as tr
from tests.support.cases import assert_close
from tests.support.models import calls_of, decode, make_call, path_of

X = np.ones((1, 2), np.float32)


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    "name", ["counter", "vocabulary", "tables_v1", "training_v1", "references_v1", "recurrent"]
)
def test_a_copy_goes_on_where_the_model_was_and_needs_no_files(name, tmp_path):
    home = next(x for x in Path(path_of(name)).parents if x.name == name)
    model = tr.load(shutil.copytree(home, tmp_path / name) / Path(path_of(name)).relative_to(home))
    for file in (tmp_path / name).rglob("*"):
        if file.is_file() and (name, file.name) != ("vocabulary", "words.txt"):  # Each call reads that.
            file.unlink()
    for call in calls_of(name):
        model = copied(model)
        if "error" in call:
            with pytest.raises(getattr(tr.errors, call["error"])):
                make_call(model, call)
            continue
        for key, output in make_call(model, call).items():
            assert_close(np.asarray(output), decode(call["outputs"][key]))


def test_a_copy_has_the_present_values_and_its_own_state(tmp_path):
    model = tr.load(path_of("counter"))
    model.trainable_variables[0].assign([5, 6])
    model.trainable_variables[0].trainable, model.note = False, "tuned"
    other = copy.deepcopy(model)
    other(X)
    assert [int(x(X)["before"]) for x in (model, other)] == [10, 11]
    assert (other.note, other.trainable_variables) == ("tuned", [])
    tr.saved_model.save(other, tmp_path)
    assert [5, 6] in [x.numpy().tolist() for x in tr.load(tmp_path).variables]


def test_what_is_pickled_together_stays_together():
    model = tr.load(path_of("counter"))
    other, signature, signatures = copied((model, model.signatures["serving_default"], model.signatures))
    assert signature is other.signatures["serving_default"] is signatures["serving_default"]


def test_a_saved_function_pickles(tmp_path):
    module = tr.Module()
    module.inner = tr.Module()
    weight = module.inner.weight = tr.Variable(2.0)
    module.inner.scale = tr.function(lambda x: x * weight, [tr.TensorSpec([])])
    tr.saved_model.save(module, tmp_path)
    (model := tr.load(tmp_path)).inner.weight.assign(3.0)
    inner, scale = copied((model.inner, model.inner.scale))
    assert scale(2.0) == 6
    inner.weight.assign(4.0)
    assert scale(2.0) == 8


def test_the_sandbox_goes_along(tmp_path):
    (tmp_path / "secret").write_text("hush")
    feeds = {"folder": str(tmp_path)}
    with pytest.raises(tr.errors.PermissionDeniedError):
        copied(tr.load(path_of("files_v1"))).run("read_derived", feeds)
    assert copied(tr.load(path_of("files_v1"), allow_read=tmp_path)).run("read_derived", feeds) == b"hush"


def test_a_model_that_has_gained_a_variable_is_refused():
    model = tr.load(path_of("counter"))
    model.head = tr.Variable(1.0)
    with pytest.raises(TypeError, match=r"saved_model\.save"):
        pickle.dumps(model)


def test_multiprocessing_takes_a_model():
    model = tr.load(path_of("counter"))
    model(X)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert int(pool.apply(operator.call, (model, X))["before"]) == 11
