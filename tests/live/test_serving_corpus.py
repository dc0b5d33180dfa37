"""The corpus's models that were made for TF Serving, in the real command and in TensorFlow."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.live.model_server import assert_close, config_text, from_json, served, tensorflow_session

# isort: split
from tensorflow_serving.apis import classification_pb2, input_pb2, regression_pb2

ROOT = Path(__file__).parents[2]
CORPUS = (ROOT / os.environ.get("CORPUS_RUNNER", "../shared/conformance.py")).resolve().parent / "corpus"
CASES = {
    file.parent.name: case
    for file in sorted(CORPUS.glob("*/case.json"))
    if file.parent.name.startswith(("serving_", "tfx_", "sts_", "ml4ir_"))
    and (case := json.loads(file.read_text()))["kind"] == "saved_model"
    and case["tags"] == ["serve"]
}
pytestmark = pytest.mark.skipif(not CASES, reason="the corpus is not beside CORPUS_RUNNER")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    file = tmp_path_factory.mktemp("corpus") / "models.config"
    file.write_text(config_text(**{name: CORPUS / name / case["path"] for name, case in CASES.items()}))
    with served(f"--model_config_file={file}") as client:
        yield client


def inputs_of(name):
    def decoded(x):
        is_hex = x.dtype.kind == "U"
        return np.array([bytes.fromhex(text) for text in x.flat], object).reshape(x.shape) if is_hex else x

    with np.load(CORPUS / name / "expected.npz") as arrays:
        return {key: decoded(arrays[f"in_{i}"]) for i, key in enumerate(CASES[name]["inputs"])}


@pytest.mark.parametrize("name", CASES)
def test_it_answers_as_tensorflow_does(client, name):
    """Both sides get the same calls in the same order, since some models count."""
    signature, inputs = CASES[name]["signature"], inputs_of(name)
    with tensorflow_session(CORPUS / name / CASES[name]["path"]) as (signatures, run):
        found, expected = client.predict(inputs, name=name, signature_name=signature), run(signature, inputs)
        assert found.keys() == expected.keys()
        for key, y in expected.items():
            assert_close(found[key], y)

        found = client.rest(f"{name}:predict", {"signature_name": signature, "inputs": inputs})["outputs"]
        for key, y in (expected := run(signature, inputs)).items():
            assert_close(from_json(found if len(expected) == 1 else found[key], y), y)

        if list(inputs) in (["inputs"], ["examples"]):
            check_examples(client, name, *inputs.values(), signatures, run)


def check_examples(client, name, examples, signatures, run):
    """With each signature that classifies or regresses them."""
    given = input_pb2.Input()
    for example in examples:
        given.example_list.examples.add().ParseFromString(example)
    for key, signature in signatures.items():
        takes_examples = list(signature.inputs) == ["inputs"] and signature.inputs["inputs"].dtype == 7
        fields = {"model_spec": {"name": name, "signature_name": key}, "input": given}
        if takes_examples and signature.method_name.endswith("/regress"):
            if (expected := run(key, {"inputs": examples})["outputs"]).size == len(examples):
                result = client.prediction.Regress(regression_pb2.RegressionRequest(**fields), 60).result
                assert_close(np.float32([x.value for x in result.regressions]), expected.ravel())
        elif takes_examples and signature.method_name.endswith("/classify"):
            expected = run(key, {"inputs": examples})
            result = client.prediction.Classify(classification_pb2.ClassificationRequest(**fields), 60).result
            rows = [row.classes for row in result.classifications]
            assert_close(np.float32([[x.score for x in row] for row in rows]), expected["scores"])
            if "classes" in expected:
                assert [[x.label.encode() for x in row] for row in rows] == expected["classes"].tolist()
