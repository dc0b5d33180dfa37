"""Real models behind the rules of inference: what is checked, what is warm, and what a client may reach."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors
from tailrace.core import protos
from tailrace.core.protos.serving import MultiInferenceRequest, PredictionLog
from tailrace.runtime.jit.bounded_work import is_bounded
from tailrace.runtime.jit.compilation_planner import CompilationPlanner
from tailrace.serving.rest import requests
from tailrace.serving.servables import endpoint, inference
from tailrace.serving.servables.servable import Servable
from tailrace.serving.settings import Loading
from tests.support.scheduled_calls import Client
from tests.support.served_models import write_warm_up_requests
from tests.support.tiers import native_answers

PAIRS = tr.TensorSpec([None, 2], name="x")
EXAMPLES = tr.TensorSpec([None], tr.string, name="inputs")
ROWS = [[1, 2], [3, 4], [5, 6]]
NUMBER = tr.TensorSpec([], tr.int64, name="x")


def f32(*values):
    return np.array(values, np.float32)


def save(path, root=None, edit=None, **signatures):
    traced = {name: tr.function(x[0]).get_concrete_function(*x[1:]) for name, x in signatures.items()}
    tr.saved_model.save(root or tr.Module(), path, signatures=traced)
    if edit:
        saved = protos.SavedModel.FromString((path / "saved_model.pb").read_bytes())
        edit(saved.meta_graphs[0])
        (path / "saved_model.pb").write_bytes(saved.SerializeToString())
    return path


def load(path, **loading):
    return Servable("model", 1, str(path), Loading(**loading))


def answer(call):
    return call.finish(call.endpoint.run(call.arguments))


def predict(servable, name="", only=(), **inputs):
    outputs = answer(inference.predict(servable, name, inputs, only))
    return {key: x.tolist() for key, x in outputs.items()}


def parsed(inputs):
    return tr.io.parse_example(inputs, {"x": tr.io.FixedLenFeature([1], tr.float32)})["x"]


def examples(*values):
    messages = [protos.Example() for _ in values]
    for message, value in zip(messages, values, strict=True):
        message.features.feature["x"].float_list.value.append(value)
    return np.array([x.SerializeToString() for x in messages], object)


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def edit(meta_graph):
        signature = meta_graph.signature_def["serving_default"]
        signature.defaults["k"].CopyFrom(tr.make_tensor_proto(10.0))
        signature.outputs["again"].CopyFrom(signature.outputs["y"])

    def labelled(inputs):
        return {"scores": (x := parsed(inputs)), "classes": tr.strings.as_string(tr.cast(x, tr.int32))}

    path = save(
        tmp_path_factory.mktemp("rules") / "1",
        edit=edit,
        serving_default=(
            lambda x, k: {"y": x * k, "fifth": tr.gather(tr.reshape(x, [-1]), 4)},
            PAIRS,
            tr.TensorSpec([], name="k"),
        ),
        classify=(labelled, EXAMPLES),
        regress=(lambda inputs: {"outputs": parsed(inputs) + 1}, EXAMPLES),
        flat=(lambda inputs: {"scores": parsed(inputs)[:, 0]}, EXAMPLES),
        integers=(lambda inputs: {"outputs": tr.cast(parsed(inputs), tr.int32)}, EXAMPLES),
        first=(lambda inputs: {"outputs": parsed(inputs)[:1]}, EXAMPLES),
    )
    with mock.patch.dict("os.environ", TAILRACE_JIT="never"):
        return load(path)


def test_a_filter_prunes_what_runs_and_a_default_fills_in(model):
    assert predict(model, only=["y", "again"], x=f32([1, 2])) == {"y": [[10, 20]], "again": [[10, 20]]}
    assert predict(model, only=["y"], k=f32(2)[0], x=f32([1, 2])) == {"y": [[2, 4]]}
    with pytest.raises(errors.InvalidArgumentError, match="Gather"):
        predict(model, x=f32([1, 2]))


def test_a_failure_names_the_input_that_does_not_fit_the_signature(model):
    def fix_for(x):
        with pytest.raises(errors.InvalidArgumentError) as raised:
            predict(model, x=x)
        return raised.value.fix or ""

    wanted = "give the input 'x' the signature's shape, [?, 2], rather than "
    assert fix_for(f32([1, 2, 3])) == wanted + "[1, 3]"
    assert fix_for(f32(1, 2)) == wanted + "[2]; a single row needs a list around it"
    assert fix_for(np.zeros((3, 2))) == "send the input 'x' as float32"
    assert "signature" not in fix_for(f32([1, 2]))


@pytest.mark.parametrize(
    ("body", "k"),
    [
        ({"inputs": ROWS}, 10),
        ({"inputs": {"x": ROWS}}, 10),
        ({"inputs": {"x": ROWS, "k": 3}}, 3),
        ({"instances": ROWS}, 10),
        ({"instances": [{"x": row} for row in ROWS]}, 10),
    ],
)
def test_a_default_fills_in_over_rest_too(model, body, k):
    call, _ = requests.predict(model, json.dumps(body).encode(), 1 << 20)
    np.testing.assert_array_equal(answer(call)["y"], np.multiply(ROWS, k))


def test_filters_cannot_fill_memory_or_displace_a_warm_endpoint(model):
    whole = inference.whole_endpoint(model, "")
    first = model.endpoint((), ("0",))
    for k in range(1, 100):
        model.endpoint((), (str(k),))
    assert model.endpoint((), ("0",)) is not first
    assert inference.whole_endpoint(model, "") is whole


def tasks(*described):
    request = MultiInferenceRequest()
    for name, signature, method in described:
        task = request.tasks.add(method_name=f"tensorflow/serving/{method}")
        task.model_spec.name, task.model_spec.signature_name = name, signature
    return request.tasks


def test_classify_regress_and_both_at_once(model):
    both = tasks(("m", "regress", "regress"), ("m", "classify", "classify"))
    regressed, classified = answer(inference.multi_inference(model, both, given := examples(1, 2)))
    assert regressed.tolist() == answer(inference.regress(model, "regress", given)).tolist() == [2, 3]
    for labels, scores in (classified, answer(inference.classify(model, "classify", given))):
        assert (labels.tolist(), scores.tolist()) == ([[b"1"], [b"2"]], [[1], [2]])


X, TWO = f32([1, 2]), examples(1, 2)
REFUSALS = {
    'Serving signature key "other" not found.': (inference.predict, "other", {"x": X}),
    'Serving signature key "__saved_model_init_op" not': (inference.predict, "__saved_model_init_op", {}),
    "input size does not match signature: 3!=2": (inference.predict, "", {"x": X, "k": X, "z": X}),
    "Signature input alias: x(feed name": (inference.predict, "", {"k": X}),
    "Inputs contains invalid name": (inference.predict, "", {"x": X, "z": X}),
    "Expects arg[1] to be float but double is provided": (inference.predict, "", {"x": X.astype(float)}),
    "output tensor alias not found in signature: z": (inference.predict, "", {"x": X}, ["z"]),
    "duplicate output tensor alias: y": (inference.predict, "", {"x": X}, ["y", "y"]),
    "No signature was found with the name: other": (inference.classify, "other", TWO),
    "Expected one input Tensor.": (inference.classify, "", TWO),
    "Expected classification signature outputs to contain": (inference.classify, "regress", TWO),
    "Expected Tensor shape: [batch_size num_classes] but got [2]": (inference.classify, "flat", TWO),
    "Input is empty.": (inference.regress, "regress", examples()),
    "Expected one output Tensor.": (inference.regress, "classify", TWO),
    "No regression outputs found": (inference.regress, "flat", TWO),
    "Expected output Tensor of DT_FLOAT.  Got: DT_INT32": (inference.regress, "integers", TWO),
    "Input batch size did not match output batch size: 2 vs. 1": (inference.regress, "first", TWO),
    "Found ModelSpec with an empty": (inference.multi_inference, tasks(("", "", "regress")), TWO),
    "All ModelSpecs in a": (
        inference.multi_inference,
        tasks(*[(x, "regress", "regress") for x in "ab"]),
        TWO,
    ),
    "Duplicate evaluation of": (inference.multi_inference, tasks(*[("a", "regress", "regress")] * 2), TWO),
    "Unsupported signature method_name": (inference.multi_inference, tasks(("a", "", "predict")), TWO),
    "Metadata field other is not supported": (inference.metadata, ["other"]),
}
OTHER_CODES = {"Serving": errors.FailedPreconditionError, "Unsupported": errors.UnimplementedError}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_begins_as_in_tf_serving(model, message):
    rule, *arguments = REFUSALS[message]
    with pytest.raises(OTHER_CODES.get(message.split()[0], errors.InvalidArgumentError)) as raised:
        answer(rule(model, *arguments))
    assert str(raised.value).startswith(message)


def test_method_names_are_checked_on_request(tmp_path, interpreted):
    def edit(meta_graph):
        meta_graph.signature_def["odd"].method_name = "other"

    regress = (lambda inputs: {"outputs": parsed(inputs)}, EXAMPLES)
    servable = load(save(tmp_path, edit=edit, usual=regress, odd=regress), checks_method_names=True)
    assert predict(servable, "usual", inputs=TWO) == {"outputs": [[1], [2]]}
    with pytest.raises(errors.InvalidArgumentError, match=r"^Expected regression signature method_name"):
        inference.regress(servable, "usual", TWO)
    with pytest.raises(errors.InternalError, match=r"^Expected prediction signature .* Was: other"):
        predict(servable, "odd", inputs=TWO)


@pytest.mark.stress
def test_overlapping_loads_leave_the_switch_interval_as_it_was():
    script = """
import sys
from tailrace.core.process.background import sparing_other_threads
before = sys.getswitchinterval()
with sparing_other_threads(), sparing_other_threads():
    assert sys.getswitchinterval() < before
assert sys.getswitchinterval() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_warm_code_serves_the_declared_shapes_and_others_are_still_right(tmp_path):
    def body(x):
        return {"y": tr.reduce_sum(x, -1) + tr.cast(tr.size(x), tr.float32)}

    servable = load(save(tmp_path, serving_default=(body, PAIRS)))

    def check(*shapes):
        for shape in shapes:
            x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
            assert predict(servable, x=x) == {"y": (x.sum(-1) + x.size).tolist()}

    with native_answers() as native, mock.patch.object(CompilationPlanner, "compile", None):
        check((1, 2), (7, 2), (7, 2))
    assert native == [True] * 3
    assert inference.whole_endpoint(servable, "").prepared.is_predictable()
    check((7, 3), (2,), (1, 2, 2), (0, 2), (7, 3), (7, 2))


def test_a_real_model_is_merged_only_if_its_rows_are_independent(tmp_path, interpreted):
    bodies = {"apart": lambda x: 2 * x, "mixed": lambda x: x - tr.reduce_min(x)}
    servable = load(save(tmp_path, **{k: (lambda x, f=f: {"y": f(x)}, PAIRS) for k, f in bodies.items()}))
    proved = [inference.whole_endpoint(servable, name).prepared.row_shapes for name in bodies]
    assert proved == [[(None, 2)], None]


def test_only_a_models_own_requests_change_its_state_or_fail_its_load(tmp_path, interpreted):
    def logged(signature, x):
        log = PredictionLog()
        log.predict_log.request.model_spec.signature_name = signature
        log.predict_log.request.inputs["x"].CopyFrom(tr.make_tensor_proto(np.int64(x)))
        return log.SerializeToString()

    root = tr.Module()
    root.total = tr.Variable(np.int64(0))
    add, pick = lambda x: {"y": root.total.assign_add(x)}, lambda x: {"y": tr.gather([7], x)}
    path, zero = save(tmp_path, root, add=(add, NUMBER), pick=(pick, NUMBER)), np.array(0)
    assert predict(load(path), "add", x=zero) == {"y": 0}
    write_warm_up_requests(path, logged("add", 5))
    assert predict(load(path, warm_up_iterations=2), "add", x=zero) == {"y": 10}
    write_warm_up_requests(path, logged("add", 5), logged("pick", 3))
    with pytest.raises(errors.InvalidArgumentError, match="record 2 of"):
        load(path)
    assert predict(load(path, replays_warm_up_requests=False), "add", x=zero) == {"y": 0}


def test_the_log_says_why_a_signature_stays_cold(tmp_path, interpreted, caplog):
    caplog.set_level("INFO")
    servable = load(save(tmp_path, serving_default=(lambda x: {"y": tr.strings.to_number(x)}, EXAMPLES)))
    assert servable.sample is None
    assert "took no made-up inputs" in caplog.text
    assert "StringToNumber" in caplog.text


def test_a_missing_op_fails_the_load_unless_the_default_signature_does_without(tmp_path, interpreted):
    def edit(meta_graph):
        for function in meta_graph.graph_def.library.function:
            for node in function.node_def:
                node.op = "Mystery" if node.op == "Tanh" else node.op

    odd, plain = (lambda x: {"y": tr.tanh(x)}, PAIRS), (lambda x: {"y": -x}, PAIRS)
    for name, signatures in (("a", {"serving_default": odd, "other": plain}), ("b", {"only": odd})):
        with pytest.raises(errors.UnimplementedError, match="Mystery"):
            load(save(tmp_path / name, edit=edit, **signatures))
    servable = load(save(tmp_path / "c", edit=edit, serving_default=plain, other=odd))
    assert predict(servable, x=X) == {"y": [[-1, -2]]}
    with pytest.raises(errors.UnimplementedError, match="Mystery"):
        predict(servable, "other", x=X)


def test_a_clients_string_grants_no_file(tmp_path, interpreted):
    def joined(dataset):
        return dataset.reduce(tr.constant(""), lambda a, b: tr.strings.join([a, b]))

    def mapped(x):
        paths = tr.data.Dataset.from_tensor_slices([x])
        return joined(paths.map(tr.io.read_file, num_parallel_calls=2).prefetch(1))

    readers = {
        "direct": tr.io.read_file,
        "nested": lambda x: tr.function(tr.io.read_file)(x),
        "branch": lambda x: tr.cond(tr.strings.length(x) > 0, lambda: tr.io.read_file(x), lambda: x),
        "loop": lambda x: tr.map_fn(tr.io.read_file, tr.stack([x, x]))[0],
        "lines": lambda x: joined(tr.data.TextLineDataset(x)),
        "mapped": mapped,
        "listed": lambda x: tr.io.matching_files(x),
    }
    spec, secret = tr.TensorSpec([], tr.string, "x"), tmp_path / "secret"
    secret.write_text("hush")
    path = save(tmp_path / "1", **{k: (lambda x, f=f: {"y": f(x)}, spec) for k, f in readers.items()})
    guarded, allowed, local = load(path), load(path, allow_read=(str(secret),)), tr.load(path)
    x = np.array(bytes(secret), object)
    with Client() as client:
        for name in readers:
            expected = np.array(local.signatures[name](x=x)["y"].numpy(), object).tolist()
            assert predict(allowed, name, x=x) == {"y": expected}
            with pytest.raises(errors.PermissionDeniedError):
                client.run(inference.predict(guarded, name, {"x": x}))


@pytest.mark.parametrize("mode", ["never", pytest.param("always", marks=pytest.mark.stress)])
def test_an_endless_loop_is_cancelled_and_a_huge_tensor_refused(tmp_path, monkeypatch, mode):
    def count_down(x):
        return {"y": tr.while_loop(lambda n: n != 0, lambda n: [n - 1], [x])[0]}

    monkeypatch.setenv("TAILRACE_JIT", mode)
    servable = load(save(tmp_path, loop=(count_down, NUMBER), range=(lambda x: {"y": tr.range(x)}, NUMBER)))
    with Client() as client:
        with pytest.raises(errors.ResourceExhaustedError):
            client.run(inference.predict(servable, "range", {"x": np.array(1 << 55)}))
        with pytest.raises(errors.DeadlineExceededError):
            client.run(inference.predict(servable, "loop", {"x": np.array(-1)}), 0.05)
        assert client.run(inference.predict(servable, "loop", {"x": np.array(3)})) == {"y": 0}
        assert client.scheduler.drain(120)


def sparse_ids(x):
    return tr.io.parse_example(x, {"ids": tr.io.VarLenFeature(tr.int64)})["ids"]


IDS = tr.TensorSpec([None], tr.int32)
WORK = {
    "lengths_from_shapes": (lambda x: tr.fill(tr.shape(x), 1) + x, IDS, True),
    "selection": (lambda x: tr.unique(tr.boolean_mask(x, x > 0))[0], IDS, True),
    "assertion": (lambda x: (tr.debugging.assert_positive(x), -x)[1], IDS, True),
    "lengths_from_counts": (lambda x: tr.sparse.to_dense(sparse_ids(x)), EXAMPLES, True),
    "lengths_from_values": (lambda x: tr.fill(x, 1), IDS, False),
    "lengths_from_parsed_values": (lambda x: tr.range(sparse_ids(x).values[0]), EXAMPLES, False),
    "segments": (lambda x: tr.math.segment_sum(x, x), IDS, False),
    "loop": (lambda x: tr.while_loop(lambda y: y[0] > 0, lambda y: [y - 1], [x])[0], IDS, False),
}


@pytest.mark.parametrize("name", WORK)
def test_work_is_bounded_unless_values_can_ask_for_more(tmp_path, name):
    body, spec, expected = WORK[name]
    signature = tr.load(save(tmp_path, only=(lambda x: {"y": body(x)}, spec))).signatures["only"]
    assert is_bounded(signature.executable(signature.inputs).function) == expected


@pytest.mark.stress
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_an_allocation_beyond_a_containers_memory_fails_cleanly():
    script = """
import numpy as np, pytest
from tailrace.core.process import allocation_limit
allocation_limit.machine_memory, allocation_limit.thread_count = lambda: 1 << 30, lambda: 1
allocation_limit.limit_allocations()
np.empty(1 << 29, np.uint8)
pytest.raises(MemoryError, np.empty, 1 << 31, np.uint8)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_each_servable_compiles_in_its_own_precision(tmp_path):
    path = save(tmp_path, serving_default=(lambda x: {"y": x + 1}, PAIRS))
    for precision in ("fast", "float32"):
        with mock.patch.object(endpoint, "Executable", wraps=endpoint.Executable) as made:
            load(path, precision=precision)
        assert {call.args[1].precision for call in made.call_args_list} == {precision}
