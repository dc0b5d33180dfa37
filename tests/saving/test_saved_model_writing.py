"""What `saved_model.save` and `freeze` write, and what they refuse."""

import shutil

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import errors
from tailrace.formats.models import read_model
from tests.saving import saved_programs as programs
from tests.saving.saved_programs import RECORDED, X
from tests.support.cases import noise
from tests.support.models import calls_of, decode, path_of
from tests.support.recordings import plain

SCALAR = [tr.TensorSpec([])]


def holding(**attributes):
    root = tr.Module()
    vars(root).update(attributes)
    return root


def test_no_path_of_this_machine_is_written(tmp_path):
    programs.written_by(tr, tmp_path)
    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        data = file.read_bytes()
        assert bytes(tmp_path) not in data and bytes(RECORDED.parent) not in data, file


def test_the_same_model_gives_the_same_file(tmp_path):
    for name in "ab":
        root, signatures = programs.build(tr, tmp_path)
        tr.saved_model.save(root, tmp_path / name, signatures)
    assert (tmp_path / "a/saved_model.pb").read_bytes() == (tmp_path / "b/saved_model.pb").read_bytes()


def test_an_untracked_variable_is_named(tmp_path):
    stray = tr.Variable(1.0, name="stray")
    with pytest.raises(AssertionError, match=r"(?s)'f'.*variable 'stray'"):
        tr.saved_model.save(holding(f=tr.function(lambda x: x * stray, SCALAR)), tmp_path / "model")
    assert not list(tmp_path.iterdir()) and not tr.saved_model.contains_saved_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("root", "signatures", "words"),
    [
        ([1], None, "list cannot be saved"),
        (holding(), tr.function(lambda x: x), "does not say what it takes"),
        (holding(), tr.function(lambda x: {"y": [x]}, SCALAR), "'y' is not a tensor"),
        (holding(), {1: tr.function(lambda x: x, SCALAR)}, "key of a signature"),
        (holding(signatures={}), None, "attribute named 'signatures'"),
    ],
)
def test_what_cannot_be_saved(tmp_path, root, signatures, words):
    with pytest.raises(ValueError, match=words):
        tr.saved_model.save(root, tmp_path, signatures)


def test_a_trace_for_a_python_object_is_left_out(tmp_path):
    root = holding(f=tr.function(lambda x, how=abs: x if how is None else how(x)))
    root.f(tr.constant(-1.0)), root.f(tr.constant(-1.0), None)
    with pytest.warns(UserWarning, match="a trace of 'f' is left out"):
        tr.saved_model.save(root, tmp_path)
    assert tr.load(tmp_path).f(-2.0, None) == -2


def test_signature_inputs_get_distinct_names_and_keep_defaults(tmp_path):
    def f(x, x_1, k=tr.constant(5.0)):  # noqa: B008
        return x[0] + 10 * x[1] + 100 * x_1 + 1000 * k, x_1

    tr.saved_model.save(holding(f=tr.function(f, [SCALAR * 2, *SCALAR * 2])), tmp_path)
    signature = tr.load(tmp_path).signatures["serving_default"]
    assert list(signature.inputs) == ["k", "x", "x_1", "x_2"]
    assert signature(x=1, x_2=2, x_1=3)["output_0"] == 5321


def test_variables_that_tracing_makes_are_saved(tmp_path):
    class Lazy(tr.Module):
        @tr.function(input_signature=SCALAR)
        def __call__(self, x):
            if not hasattr(self, "w"):
                self.w = tr.Variable(3.0)
            return x * self.w

    tr.saved_model.save(Lazy(), tmp_path)
    assert tr.load(tmp_path)(2.0) == 6


def test_assets_of_one_name_stay_apart(tmp_path):
    def asset(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "a.txt").write_text(folder.name)
        return tr.saved_model.Asset(folder / "a.txt")

    assets = [asset(tmp_path / "one"), asset(tmp_path / "model" / "assets")]
    read = tr.function(lambda: [tr.raw_ops.ReadFile(filename=x) for x in assets], [])
    tr.saved_model.save(holding(held=assets[:1], read=read), tmp_path / "model")
    for function in (read, tr.load(tmp_path / "model").read):
        assert plain(function()) == ["one", "assets"]


@pytest.mark.parametrize("change", ["nothing", "attribute", "item", "deletion"])
def test_saving_over_the_folder_that_a_model_came_from(tmp_path, change):
    folder = shutil.copytree(RECORDED / "model", tmp_path / "model")
    model = tr.load(folder)
    if change == "attribute":
        model.layers[0].more = tr.Variable(4.0)
    elif change == "item":
        model.layers.append(tr.Variable(4.0))
    elif change == "deletion":
        del model.double
    for count in (8, 9):
        model.embedding.assign_add(tr.ones([3, 2]))
        model.look_up(["red"])
        tr.saved_model.save(model, folder)
        again = tr.load(folder)
        np.testing.assert_array_equal(again.embedding, model.embedding)
        assert again.signatures["look_up"](["red"])["counts"] == count + 1
    found = hasattr(again.layers[0], "more"), len(again.layers) == 3, not hasattr(again, "double")
    assert found == tuple(change == name for name in ("attribute", "item", "deletion"))
    assert (again.file.meta_graph == model.file.meta_graph) == (change == "nothing")


def test_an_unchanged_model_keeps_its_companions_and_other_meta_graphs(tmp_path):
    source = shutil.copytree(path_of("composite_v1"), tmp_path / "source")
    (source / "assets.extra").mkdir()
    for name in ("assets.extra/warmup", "keras_metadata.pb", "notes.txt"):
        (source / name).write_text(name)
    model = tr.load(source, ["serve"])
    tr.saved_model.save(model, tmp_path / "copy", {"renamed": model.default_signature})
    assert read_model(tmp_path / "copy", ["serve"]).tag_sets == model.file.tag_sets
    assert list(tr.load(tmp_path / "copy", ["serve"]).signatures) == ["renamed"]
    assert sorted(
        x.name for x in (tmp_path / "copy").rglob("*") if x.is_file() and "variables" not in x.name
    ) == [
        "keras_metadata.pb",
        "saved_model.pb",
        "warmup",
    ]


def test_a_link_out_of_a_model_is_not_copied(tmp_path):
    source = shutil.copytree(RECORDED / "model", tmp_path / "source")
    (tmp_path / "private").write_text("hush")
    (source / "assets" / "link").symlink_to(tmp_path / "private")
    with pytest.raises(errors.PermissionDeniedError, match="outside"):
        tr.saved_model.save(tr.load(source), tmp_path / "copy")


@pytest.mark.parametrize("name", ["training_v1", "partitioned_v1", "vocabulary", "recurrent"])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_recorded_models_survive(tmp_path, name, is_wrapped):
    model, call = tr.load(path_of(name)), next(call for call in calls_of(name) if "outputs" in call)
    for variable in model.trainable_variables[:1]:
        variable.assign(variable * 2)
    signature = model.signatures[call.get("signature", "serving_default")]
    inputs = {key.removesuffix(":0"): decode(x) for key, x in call["inputs"].items()}
    tr.saved_model.save(holding(base=model) if is_wrapped else model, tmp_path, signature)
    found = tr.load(tmp_path)(**inputs)
    for key, expected in signature(**inputs).items():
        np.testing.assert_array_equal(found[key], expected)


@pytest.mark.parametrize("as_text", [True, False])
def test_freezing(tmp_path, as_text):
    model, gain = tr.load(RECORDED / "model"), tr.Variable(2.0)

    @tr.function(input_signature=[tr.TensorSpec([None, 2], name="x"), tr.TensorSpec([None], tr.int32)])
    def f(x, ids):
        return {"y": tr.cond(ids[0] > 0, lambda: model(x) * gain, lambda: x) + model.recur(ids)}

    path = tr.io.write_graph(tr.freeze(f), tmp_path / "new", "frozen.pb", as_text)
    expected = [f(X, ids)["y"] for ids in ([0, 1], [2])]
    gain.assign(0.0)
    frozen = tr.load(path)
    assert not frozen.variables
    np.testing.assert_allclose([frozen(x=X, ids=ids)["y"] for ids in ([0, 1], [2])], expected, rtol=1e-6)


def test_a_frozen_graph_can_be_differentiated(tmp_path):
    model, x = tr.load(RECORDED / "keras"), tr.constant(noise(3, 2))
    frozen = tr.load(tr.io.write_graph(tr.freeze(model), tmp_path, "frozen.pb", False))
    first, second = (programs.gradients(tr, lambda m=m: m(x)["output_0"], [x])[1] for m in (model, frozen))
    np.testing.assert_allclose(first, second, rtol=1e-6)


def test_what_cannot_be_frozen():
    model = tr.load(RECORDED / "model")
    with pytest.raises(errors.InvalidArgumentError, match="changes the variable 'steps'"):
        tr.freeze(model.__call__.get_concrete_function(X, training=True))
    with pytest.raises(errors.UnimplementedError, match="table"):
        tr.freeze(model.look_up)
