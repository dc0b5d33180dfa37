"""Loading objects, and saving them again, against TensorFlow's answers for its own file."""

import contextlib
import inspect
import json
import random
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import errors, protos
from tests.saving import saved_programs as programs
from tests.saving.saved_programs import RECORDED, X
from tests.support.cases import noise
from tests.support.models import calls_of, path_of
from tests.support.recordings import plain


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    programs.written_by(tr, folder := tmp_path_factory.mktemp("written"))
    return folder


@pytest.mark.parametrize("name", programs.USES)
def test_tensorflows_file(name):
    """SM-3, SM-5"""
    programs.assert_as_recorded(
        name, programs.USES[name](tr, tr.saved_model.load(programs.RECORDED / "model"))
    )


@pytest.mark.parametrize("way", programs.WAYS)
@pytest.mark.parametrize("name", programs.USES)
def test_our_files(written, way, name):
    programs.assert_as_recorded(name, programs.USES[name](tr, programs.load_written(tr, written, way)))


@pytest.fixture
def model():
    return tr.load(RECORDED / "model")


def recorded(name):
    return json.loads((RECORDED / "answers.json").read_text())[name]


def test_a_signature_call_revives_nothing():
    program = (
        f"import sys, tailrace as tr; tr.saved_model.load({str(RECORDED / 'keras')!r})(x=[[1., 2.]]);"
        "print(*(name for name in sys.modules if name.startswith('tailrace.')))"
    )
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert "saving.load.model" in imported
    assert not re.search(
        r"reviver|load\.functions|api\.function|api\.state\.variable|autodiff|tracing", imported
    )


def test_what_is_missing_raises_as_in_tensorflow(tmp_path):
    """SM-2"""
    with pytest.raises(OSError, match="holds no saved_model") as raised:
        tr.saved_model.load(tmp_path)
    assert isinstance(raised.value, errors.NotFoundError)
    with pytest.raises(ValueError, match="tags"):
        tr.saved_model.load(RECORDED / "model", tags={"train"})


def test_functions_by_path(model):
    """SM-3"""
    assert model.get_function("layers.1.__call__") is model.layers[1].__call__
    assert model.get_function("signatures.recur")(ids=[1])["output_0"].numpy().tolist() == [4, 6]
    with pytest.raises(errors.NotFoundError, match="'layers' has '0', '1'"):
        model.get_function("layers.2.__call__")
    for path in ("named.a.b/c", "layers", ""):
        with pytest.raises(errors.InvalidArgumentError, match="not a function"):
            model.get_function(path)
    with pytest.raises(AttributeError, match="'layers'"):
        model.layer  # noqa: B018


def test_functions_describe_themselves(model):
    """SM-4"""
    (concrete,) = model.composite.concrete_functions
    specs = tr.RaggedTensorSpec([None, None], tr.int32), tr.SparseTensorSpec([None, 3])
    assert concrete.structured_input_signature == (specs, {}) and model.composite.input_signature == specs
    assert model.composite([[1], []], tr.SparseTensor([], [], [1, 3]))[0].to_list() == [[2], []]
    assert [v.name for v in model.signatures["recur"].trainable_variables] == ["embedding:0", "Variable:0"]
    assert str(inspect.signature(model.nested)) == "(z, a, *more, scale=2, **named)"


def test_arguments_that_suit_no_trace(model):
    with pytest.raises(ValueError, match="traced for False"):
        model(X, training="yes")
    with pytest.raises(ValueError, match=r"must be float32\[\?, 2\]"):
        model.layers[0](np.zeros((2, 3)))
    with pytest.raises(TypeError, match="its parameters are"):
        model.double()
    assert int(model.steps) == int(tr.load(RECORDED / "model").steps)


def test_what_the_saved_call_cannot_take_goes_to_the_signature(tmp_path):
    root = tr.Module()
    root.__call__ = tr.function(lambda inputs: inputs * 2, input_signature=[tr.TensorSpec([2], name="x")])
    tr.saved_model.save(root, tmp_path)
    loaded = tr.load(tmp_path)
    assert loaded([1, 2]).numpy().tolist() == loaded(inputs=np.array([1.0, 2.0])).numpy().tolist() == [2, 4]
    assert loaded(x=[1, 2])["output_0"].numpy().tolist() == [2, 4]
    with pytest.raises(errors.InvalidArgumentError, match="its parameters are"):
        loaded(y=[1, 2])


def test_variable_lists(model):
    keras = tr.load(RECORDED / "keras")
    assert {name: [v.name for v in getattr(keras, name)] for name in recorded("keras")} == recorded("keras")
    assert sum(v is model.layers[0].kernel for v in model.trainable_variables) == 1
    assert len(model.variables) == 6 and not any(v is model.steps for v in model.trainable_variables)


def test_a_saved_attribute_with_the_name_of_a_method():
    assert callable(tr.load(RECORDED / "without_gradients").run)
    assert tr.saved_model.load(RECORDED / "without_gradients").run[0].numpy() == 3


def test_checkpoints_have_tensorflows_keys(model, tmp_path):
    model.look_up(["red"])
    prefix = tr.train.Checkpoint(model=model).write(tmp_path / "c")
    assert [key for key, _ in tr.train.list_variables(prefix)] == recorded("keys")
    tr.train.Checkpoint(model=(fresh := tr.load(RECORDED / "model"))).restore(prefix).assert_consumed()
    assert fresh.signatures["look_up"](["red"])["counts"].numpy().tolist() == [9]


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_gradient_that_was_not_saved_is_an_error(is_traced, is_saved_again, tmp_path):
    model = tr.load(RECORDED / "without_gradients")
    if is_saved_again:
        model.head = tr.Variable(0.0)
        tr.saved_model.save(model, tmp_path)
        model = tr.load(tmp_path)

    def gradient(variable):
        with tr.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variable)
            y = model(1.0)
        return tape.gradient(y, variable), y

    gradient = tr.function(gradient) if is_traced else gradient
    with pytest.raises(LookupError, match="was not saved"):
        gradient(model.before)
    found, y = gradient(model.after)
    np.testing.assert_allclose(found, y / 3, rtol=1e-6)


def differentiated(call):
    def gradient(x, *more):
        with tr.GradientTape() as tape:
            tape.watch(x)
            y = call(x, *more)
        return (y + tape.gradient(y, x, unconnected_gradients="zero")) / 2

    return gradient


def as_initial_value(call):
    made = []
    return tr.function(lambda x: made or made.append(tr.Variable(call(x))))


SCOPES = {
    "plain": lambda call: call,
    "taped": differentiated,
    "traced": tr.function,
    "taped in a trace": lambda call: tr.function(differentiated(call)),
    "traced under a tape": lambda call: differentiated(tr.function(call)),
    "in a branch": lambda call: tr.function(
        lambda x, *more: tr.cond(x > 0, lambda: call(x, *more), lambda: x)
    ),
    "as an initial value": as_initial_value,
}


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("name", ["direct", "branching", "backward", "signature"])
def test_the_sandbox_holds_wherever_a_function_is_called(name, scope, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret.txt").write_text("hush")

    def call(**options):
        model = tr.load(RECORDED / "hostile", **options)
        function = (lambda x: model(x=x)["output_0"]) if name == "signature" else getattr(model, name)
        return SCOPES[scope](differentiated(function) if name == "backward" else function)(tr.constant(1.0))

    with pytest.raises(errors.PermissionDeniedError, match=r"secret\.txt"):
        call()
    call(allow_read=tmp_path)


@pytest.mark.parametrize("scope", list(SCOPES)[:-1])
def test_a_path_that_the_caller_passes_may_be_read(scope, tmp_path):
    (tmp_path / "file").write_text("four")
    model = tr.load(RECORDED / "hostile")
    for call in (model.fed, lambda x, name: model.signatures["fed"](x=x, name=name)["output_0"]):
        assert SCOPES[scope](call)(tr.constant(1.0), tr.constant(str(tmp_path / "file"))) == 4


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_tf1_graph_has_the_gradient_that_tensorflow_put_in_it(is_traced):
    model, x = tr.load(path_of("training_v1")), noise(2, 2, 3)
    (step,) = (
        node for node in model.graph if node.op_name == "ApplyMomentum" and node.inputs[0].node.name == "w"
    )
    expected = model.run(step.inputs[3].name, {"x": x})

    def gradient(x):
        with tr.GradientTape() as tape:
            loss = model(x)["loss"]
        return tape.gradient(loss, next(v for v in model.trainable_variables if v.name == "w:0"))

    np.testing.assert_allclose((tr.function(gradient) if is_traced else gradient)(x), expected, rtol=1e-5)


def test_a_signature_with_composites_and_defaults_in_a_trace():
    signature = tr.load(path_of("composite_v1"), ["serve"]).signatures["serving_default"]
    given, expected = calls_of("composite_v1").values()
    rows = tr.RaggedTensor.from_row_splits([1, 2, 3], [0, 2, 2, 3])
    found = tr.function(lambda **inputs: signature(**inputs))(
        sparse=tr.SparseTensor(*given["sparse"]), ragged=rows
    )
    assert plain([*found["sparse"]]) == expected["sparse"] and found["ragged"].to_list() == expected["ragged"]


@pytest.mark.parametrize("seed", range(30))
def test_a_damaged_object_graph_gives_errors_of_ours(seed, tmp_path):
    folder, rng = shutil.copytree(RECORDED / "model", tmp_path / "model"), random.Random(seed)
    saved = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    objects = saved.meta_graphs[0].object_graph_def
    numbers = [-1, 10**6, *range(len(objects.nodes))]
    for node in rng.sample(list(objects.nodes), 6):
        for child in node.children[:1]:
            child.node_id, child.local_name = rng.choice(numbers), rng.choice([child.local_name, "9" * 12])
    for name in rng.sample(sorted(objects.concrete_functions), 6):
        bound = objects.concrete_functions[name].bound_inputs
        bound[:] = [rng.choice(numbers), *bound[rng.randrange(2) :]]
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    model = tr.load(folder)
    assert model.signatures["recur"]([1])["output_0"].numpy().tolist() == [4, 6]
    for number in range(len(objects.nodes)):
        with contextlib.suppress(errors.OpError):
            for concrete in getattr(model._loaded_from.reviver.get(number), "concrete_functions", ()):
                concrete.closure  # noqa: B018


@pytest.mark.parametrize("is_traced", [False, True])
def test_tf1s_own_ways_to_give_a_gradient(is_traced):
    """A function with a gradient function, and an op whose gradient is overridden."""
    gradient = lambda x: programs.gradients(tr, lambda: model(x)["y"], [x])  # noqa: E731
    model = tr.load(RECORDED / "overridden.pb")
    found = (tr.function(gradient) if is_traced else gradient)(tr.constant(2.0))
    programs.assert_as_recorded("overridden", found)
