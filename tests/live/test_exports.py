"""Models of many kinds, freshly exported by TensorFlow and Keras, give TensorFlow's answers."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import tailrace as tr
from tailrace.api.values.tensor_spec import TensorSpec

with warnings.catch_warnings(action="ignore"):
    from tests.live.exports.recording import NAMES, record


@pytest.fixture(scope="module", params=NAMES)
def calls(request, tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):  # Only tailrace is held to giving none.
        return record(request.param, tmp_path_factory.mktemp(request.param))


def answers(calls):
    """The outputs of each call by name, with the parts of ragged and sparse ones apart."""
    signature = tr.load(calls[0].path).default_signature  # That of a frozen graph is inferred.
    inputs, outputs = (
        [key.removesuffix(":0") for key in calls[0].spec[side]] for side in ("inputs", "outputs")
    )
    for call in calls:
        results, parts = signature(**dict(zip(inputs, call.inputs, strict=True))), {}
        assert list(results) == outputs
        for key, output in signature.outputs.items():
            tensors = [results[key]] if isinstance(output, TensorSpec) else output.parts_of(results[key])
            parts |= {f"{key}:{k}": np.asarray(x) for k, x in enumerate(tensors)}
        yield parts


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
def test_answers(calls, mode, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", mode)
    for call, outputs in zip(calls, answers(calls), strict=True):
        replace(call, spec={"outputs": list(outputs)}).check(list(outputs.values()))
