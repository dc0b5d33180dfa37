"""Loading and calling, with the mistakes that people make."""

import shutil

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import errors, protos
from tests.support.cases import noise
from tests.support.models import EXAMPLE, RECORDED, path_of


@pytest.fixture
def digits():
    return tr.load(EXAMPLE / "model")


def copy_of(name, tmp_path):
    return shutil.copytree(RECORDED / name / "model", tmp_path / name)


def test_signatures_describe_themselves(digits):
    """SM-4"""
    (signature,) = digits.signatures.values()
    assert signature.structured_input_signature == (
        (),
        {"pictures": tr.TensorSpec([None, 8, 8], tr.float32, "pictures")},
    )
    assert {key: (spec.dtype, spec.shape) for key, spec in signature.outputs.items()} == {
        "confidence": (tr.float32, [None]),
        "digit": (tr.int64, [None]),
    }
    assert "predict" not in digits.signatures and digits.signatures.get("predict") is None
    with pytest.raises(errors.NotFoundError, match="'serving_default'"):
        digits.signatures["predict"]


def test_an_absent_shape_in_a_signature_is_unknown(digits, tmp_path):
    """RUN-3"""
    file = shutil.copytree(EXAMPLE / "model", tmp_path / "model") / "saved_model.pb"
    saved = protos.SavedModel.FromString(file.read_bytes())
    ((key, info),) = saved.meta_graphs[0].signature_def["serving_default"].inputs.items()
    info.ClearField("tensor_shape")
    file.write_bytes(saved.SerializeToString())
    signature, x = tr.load(file.parent).signatures["serving_default"], noise(2, 8, 8)
    assert signature.inputs[key].shape.rank is None
    for name, y in digits.signatures["serving_default"](x).items():
        np.testing.assert_array_equal(signature(x)[name], y)


def test_tags():
    """SM-1, SM-2"""
    path = path_of("composite_v1")
    assert (
        len(tr.load(path, ["serve"]).signatures) == 1 and len(tr.load(path, ["gpu", "serve"]).signatures) == 0
    )
    with pytest.raises(errors.NotFoundError, match="gpu"):
        tr.load(path, ["train"])


def test_any_reasonable_input_gives_the_same_answer(digits):
    x = np.round(abs(noise(3, 8, 8)) * 8)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    strided = np.repeat(x, 2, 2)[..., ::2]
    forms = [x.tolist(), x.astype(np.float64), x.astype(">f4"), x.astype(np.uint8), np.asfortranarray(x)]
    expected = [digits(pictures=x)["confidence"].numpy() for _ in range(2)][1]
    for form in [*forms, unaligned, strided, x[::-1].copy()[::-1], tr.constant(x)]:
        np.testing.assert_array_equal(digits(pictures=form)["confidence"], expected)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"picture": noise(1, 8, 8)}, "no input 'picture'.*\n.*'pictures'"),
        ({}, "no value is given for 'pictures'"),
        ({"pictures": noise(1, 8, 9)}, r"\[1, 8, 9\], but must be \[\?, 8, 8\]"),
    ],
)
def test_a_bad_call_says_what_to_do(digits, inputs, words):
    with pytest.raises(errors.InvalidArgumentError, match=words):
        digits(**inputs)


def test_two_loads_share_nothing():
    """SM-5"""
    first, second = (tr.load(path_of("counter")) for _ in range(2))
    first(noise(1, 2))
    assert [int(model(noise(1, 2))["before"]) for model in (first, second)] == [11, 10]
    assert [variable.name for variable in first.trainable_variables] == ["scale:0"]


def test_the_callers_array_is_never_kept():
    model, scale = tr.load(path_of("counter")), noise(2)
    for _ in range(3):
        given = scale.copy()
        result = model.signatures["rescale"](scale=given)["scale"]
        given[:] = 0
        np.testing.assert_array_equal([result, *model.trainable_variables], [scale, scale])


def test_a_variable_without_a_value_fails_only_when_read(tmp_path):
    path = copy_of("training_v1", tmp_path)
    for file in path.glob("trained.[di]*"):
        file.unlink()
    model = tr.load(path / "trained.meta")
    assert model.run("x", {"x": noise(1, 2, 3)}).shape == (1, 2, 3)
    with pytest.raises(errors.FailedPreconditionError, match="'w' has no value"):
        model.run("loss", {"x": noise(1, 2, 3)})


def test_with_no_saver_variables_are_restored_by_name(tmp_path):
    meta = protos.parse(protos.MetaGraphDef, path_of("training_v1").read_bytes(), "a meta graph")
    (tmp_path / "graph.pb").write_bytes(meta.graph_def.SerializeToString())
    models = (
        tr.load(tmp_path / "graph.pb", checkpoint=path_of("training_v1").parent),
        tr.load(path_of("training_v1")),
    )
    first, second = (model.run("loss", {"x": noise(2, 2, 3)}) for model in models)
    assert first == second == models[0](noise(2, 2, 3))["loss"].numpy()


def test_another_exports_variables_are_noticed(tmp_path):
    path = copy_of("recurrent", tmp_path)
    shutil.rmtree(path / "variables")
    shutil.copytree(path_of("vocabulary") / "variables", path / "variables")
    with pytest.raises(errors.FailedPreconditionError, match="the checkpoint has no tensor"):
        tr.load(path)(ids=[[1]])


def test_a_missing_asset_is_named(tmp_path):
    path = copy_of("vocabulary", tmp_path)
    (path / "assets" / "words.txt").unlink()
    with pytest.raises(errors.NotFoundError, match=r"words\.txt"):
        tr.load(path)
