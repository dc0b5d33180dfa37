"""Exports are loaded, called and saved again in each way. tools/check_resaving.py does this for a corpus.

Set TAILRACE_ALL_EXPORTS=1 to check every export, which takes minutes.
"""

import os
import warnings

import numpy as np
import pytest

import tailrace as tr
from tools.check_resaving import WAYS, Copies
from tools.oracle import tf

with warnings.catch_warnings(action="ignore"):
    from tests.live.exports.recording import NAMES, record

QUICK = ["batched_for_serving", "feature_space", "v1_feature_columns"]
TENSORFLOW_CANNOT_DIFFERENTIATE = {
    "keras2_convolutions": "a grouped convolution outside XLA",
    "keras3_convolutions": "a grouped convolution outside XLA",
    "sparse_signature": "DeserializeSparse",
}


@pytest.fixture(scope="module", params=NAMES if os.environ.get("TAILRACE_ALL_EXPORTS") else QUICK)
def export(request, tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        return request.param, record(request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
def test_a_copy_goes_on_where_the_model_was(export, way, tmp_path):
    """SM-1, SM-3, SM-5"""
    name, calls = export
    if way is Copies.trained and name in TENSORFLOW_CANNOT_DIFFERENTIATE:
        pytest.skip(f"TensorFlow has no gradient for {TENSORFLOW_CANNOT_DIFFERENTIATE[name]}")
    if way(Copies(calls[:3], calls[3:5], tmp_path)) is False:
        pytest.skip("it does not apply to this model")


def test_tensorflow_runs_a_grouped_convolution_with_a_bias(tmp_path):
    root, rng = tr.Module(), np.random.default_rng(0)
    image, filters, bias = (rng.standard_normal(s, np.float32) for s in [(2, 5, 5, 4), (3, 3, 2, 6), 6])
    root.serve = tr.function(
        lambda x: tr.nn.relu(tr.nn.bias_add(tr.nn.conv2d(x, filters, 1, "SAME"), bias)),
        [tr.TensorSpec([None, 5, 5, 4])],
    )
    tr.saved_model.save(root, tmp_path)
    np.testing.assert_allclose(tf.saved_model.load(str(tmp_path)).serve(image), root.serve(image), atol=1e-5)
