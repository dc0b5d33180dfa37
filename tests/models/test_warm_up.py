"""After a warm-up no call is interpreted or compiled, in this process or in the next."""

import json
import os
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.cli import main
from tailrace.core.process import determinism
from tailrace.core.protos.serving import PredictionLog
from tailrace.runtime.jit import tiering
from tailrace.runtime.jit.compilation_planner import CompilationPlanner
from tests.support.cases import assert_close, noise
from tests.support.served_models import write_warm_up_requests
from tests.support.tiers import native_answers

pytestmark = pytest.mark.in_background
WEIGHTS = noise(8, 8)
ROWS = tr.TensorSpec([None, None, 8], name="x")
STRINGS = tr.TensorSpec([None], tr.string, name="inputs")


def layer(x):
    return tr.tanh(tr.tensordot(x, WEIGHTS, 1))


def scores(inputs):
    return layer(tr.io.parse_example(inputs, {"x": tr.io.FixedLenFeature([8], tr.float32)})["x"])


def saved(folder, root=None, **bodies):
    signatures = {
        name: tr.function(lambda x, body=body: {"y": body(x)}).get_concrete_function(spec)
        for name, (body, spec) in (bodies or {"serving_default": (layer, ROWS)}).items()
    }
    tr.saved_model.save(root or tr.Module(), folder / "model", signatures=signatures)
    return folder / "model"


def predict(signature, x):
    log = PredictionLog()
    log.predict_log.request.model_spec.signature_name = signature
    log.predict_log.request.inputs["x"].CopyFrom(tr.make_tensor_proto(x))
    return log.SerializeToString()


def assert_ready(call, expected=layer):
    with native_answers() as native, mock.patch.object(CompilationPlanner, "compile", None):
        for shape in ((1, 1), (3, 20), (2, 5)):
            assert_close(call(x := noise(*shape, 8)).numpy(), expected(tr.constant(x)).numpy(), 1e-5)
    assert native == [True] * 3


@pytest.mark.parametrize("requests", [[], [noise(1, 1, 8)], [{"x": noise(4, 9, 8)}]])
def test_a_warm_model_serves_every_length(tmp_path, requests):
    model = tr.load(saved(tmp_path))
    assert model.warm_up(*requests) == ["serving_default"]
    assert_ready(lambda x: model(x=x)["y"])


def test_any_function_can_be_warmed_up():
    function = tr.function(layer, input_signature=[ROWS])
    assert tr.warm_up(function, x=noise(2, 3, 8)).shape == (2, 3, 8)
    assert_ready(function)


def test_made_up_inputs_never_change_a_models_state(tmp_path):
    root = tr.Module()
    root.total = tr.Variable(0.0)

    def checked(x):
        tr.debugging.assert_non_negative(x)
        return x + root.total

    model = tr.load(
        saved(
            tmp_path,
            root,
            checked=(checked, ROWS),
            count=(lambda x: root.total.assign_add(tr.reduce_sum(x)), ROWS),
            draw=(lambda x: x + tr.random.normal([8], seed=1), ROWS),
        )
    )
    assert model.warm_up() == ["checked"] and model.total.numpy() == 0
    with pytest.raises(tr.errors.InvalidArgumentError, match="changes the model's state"):
        model.warm_up(signature="count")
    assert model.warm_up(np.ones((1, 1, 8), "f"), signature="count") == ["count"]
    assert model.total.numpy() == 8


def test_made_up_inputs_grow_and_become_pictures_until_the_model_takes_them(tmp_path):
    patches = (lambda x: tr.nn.space_to_depth(x, 32) * 2, tr.TensorSpec([None, None, None, 1]))
    picture = (lambda x: tr.io.decode_jpeg(x), tr.TensorSpec([], tr.string))
    assert tr.load(saved(tmp_path, patches=patches, picture=picture)).warm_up() == ["patches", "picture"]


def test_inputs_that_cannot_be_made_up_are_asked_for(tmp_path):
    model = tr.load(saved(tmp_path, any_rank=(tr.tanh, tr.TensorSpec(None))))
    with pytest.raises(tr.errors.InvalidArgumentError, match=r"(?s)known rank.*signature='any_rank'"):
        model.warm_up()


def test_a_saved_function_of_the_same_name_stays(tmp_path):
    root = tr.Module()
    root.warm_up = tr.function(lambda: tr.constant(7), input_signature=[])
    assert tr.load(saved(tmp_path, root)).warm_up().numpy() == 7


def test_each_kind_of_warm_up_request_is_replayed(tmp_path):
    root = tr.Module()
    root.seen = tr.Variable(0.0)
    count = (lambda x: root.seen.assign_add(tr.reduce_sum(tr.abs(scores(x)))), STRINGS)
    path = saved(tmp_path, root, serving_default=(layer, ROWS), count=count)
    example = tr.train.Example()
    example.features.feature["x"].float_list.value.extend(range(8))
    logs = [PredictionLog() for _ in range(3)]
    logs[0].classify_log.request.model_spec.signature_name = "count"
    logs[0].classify_log.request.input.example_list.examples.extend([example.SerializeToString()] * 2)
    logs[1].regress_log.request.model_spec.signature_name = "count"
    shared = logs[1].regress_log.request.input.example_list_with_context
    shared.context = example.SerializeToString()
    shared.examples.extend([b""] * 3)
    logs[2].multi_inference_log.request.tasks.add().model_spec.signature_name = "count"
    logs[2].multi_inference_log.request.input.example_list.examples.append(example.SerializeToString())
    write_warm_up_requests(path, predict("", noise(2, 3, 8)), *(log.SerializeToString() for log in logs))
    model = tr.load(path)
    assert model.warm_up() == ["serving_default", "count"]
    assert_close(model.seen.numpy(), 6 * np.abs(np.tanh(np.arange(8, dtype="f") @ WEIGHTS)).sum(), 1e-5)
    assert_ready(lambda x: model(x=x)["y"])


def test_a_models_own_requests_grant_it_no_files(tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    path = saved(tmp_path, read=(tr.io.read_file, tr.TensorSpec([], tr.string, name="x")))
    write_warm_up_requests(path, predict("read", str(secret)))
    with pytest.raises(tr.errors.PermissionDeniedError):
        tr.load(path).warm_up()
    assert tr.load(path).warm_up(str(secret)) == ["read"]


@pytest.mark.parametrize(
    ("records", "spoil", "message"),
    [
        ([predict("", noise(1, 1, 8))], lambda data: data[:-3], "truncated"),
        ([predict("", noise(1, 1, 8))], lambda data: data[:-9] + b"?" + data[-8:], "offset 0 .* checksum"),
        ([b""], lambda data: b"\x1f\x8b" + data, "no record at offset 0"),
        ([b"\xff"], bytes, "record 1 of .*not a valid PredictionLog"),
        ([b""], bytes, "record 1 of .*not the log of a Predict"),
        ([predict("", noise(1, 1, 8)), predict("other", 1.0)], bytes, "record 2 of .*no signature 'other'"),
        ([predict("", noise(1, 3))], bytes, "record 1 of .*its shape is"),
        ([predict("", noise(1, 1, 8))] * 1001, bytes, "over 1000 records"),
    ],
)
def test_a_bad_warm_up_file_is_named(tmp_path, monkeypatch, records, spoil, message):
    monkeypatch.setenv("TAILRACE_JIT", "never")
    file = write_warm_up_requests(path := saved(tmp_path), *records)
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(tr.errors.OpError, match=f"(?s){message}"):
        tr.load(path).warm_up()


def test_compile_fills_a_cache_that_can_be_moved(tmp_path, monkeypatch, capsys):
    path = saved(tmp_path)
    with mock.patch.dict(os.environ):
        assert main(["compile", str(path), "--cache", str(tmp_path / "built"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["signatures"] == {"serving_default": "made-up inputs"}
    monkeypatch.setenv("TAILRACE_CACHE_DIR", str((tmp_path / "built").rename(tmp_path / "shipped")))
    monkeypatch.setattr(tiering, "_SMALL_JOB", -1)
    model = tr.load(path.rename(tmp_path / "elsewhere"))
    assert_ready(lambda x: model(x=x)["y"])


@mock.patch.dict(os.environ)
def test_compile_says_what_it_could_not_do(tmp_path, capsys):
    path = str(saved(tmp_path, any_rank=(tr.tanh, tr.TensorSpec(None)), rows=(layer, ROWS)))
    assert main(["compile", path]) == 1
    out, err = capsys.readouterr()
    assert "rows" in out and "--signature any_rank --input" in err
    assert main(["compile", path, "--signature", "any_rank", "--input", "[1, 2]"]) == 0
    assert main(["compile", path, "--cache", f"{path}/saved_model.pb/code"]) == 1
    assert "saved_model.pb/code" in capsys.readouterr().err


def test_determinism_compiles_at_the_first_call_and_wants_seeds(monkeypatch):
    monkeypatch.setattr(determinism, "is_enabled", False)
    tr.config.experimental.enable_op_determinism()
    function = tr.function(layer, input_signature=[ROWS])
    with native_answers() as native:
        function(noise(2, 3, 8))
    assert native == [True]
    assert_ready(function)
    tr.random.set_seed(None)
    for draw in (lambda: tr.random.normal([2]), tr.random.Generator.from_non_deterministic_state):
        with pytest.raises(RuntimeError, match="need a seed"):
            draw()
    with pytest.raises(tr.errors.InvalidArgumentError, match="need a seed"):
        tr.raw_ops.RandomUniform(shape=[2], dtype=tr.float32)
    assert tr.random.normal([2], seed=1).shape == (2,)
