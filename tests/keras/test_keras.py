"""Keras's own TensorFlow back end gives TensorFlow's results on the stand-in, which must be installed."""

from contextlib import nullcontext

import pytest
import tensorflow as tf

import tailrace as tr
from tests.keras import programs
from tests.support.everyday import assert_same_values, decode
from tests.support.recordings import read_recording


def test_the_stand_in_is_in_use():
    assert tf.Tensor is tr.Tensor
    assert tf.keras.layers.Dense is programs.keras.layers.Dense


def test_an_error_in_a_layer_keeps_its_class_and_cause():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)Embedding\.call.*is 7"):
        tf.keras.layers.Embedding(3, 2)(tf.constant([7]))


@pytest.mark.parametrize("jit", ["never", "blocking"])
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_matches_tensorflow(name, jit, tmp_path, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", jit)
    recorded = [decode(*x) for x in read_recording(programs.RECORDING)[name]]
    with tr.eager.Context(2).as_default() if name == "on_two_replicas" else nullcontext():
        assert_same_values(programs.outcome(name, tmp_path), recorded)
