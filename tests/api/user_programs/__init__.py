"""Whole programs as TensorFlow's users write them. Each takes the module, and `jit` to trace with."""

import inspect
from functools import partial
from pathlib import Path

import numpy as np

from tests.api.user_programs import data, numerics, training
from tests.support import everyday
from tests.support.recordings import read_recording

RECORDING = Path(__file__).with_name("recorded.json.gz")
MODES = ("eager", "traced")
PROGRAMS = {
    name: program
    for module in (training, numerics, data)
    for name, program in inspect.getmembers(module, inspect.isfunction)
    if program.__module__ == module.__name__
}


def _untraced(function=None, **_):
    return function or _untraced


def outcome(tf, name, mode):
    jit = _untraced if mode == "eager" else partial(tf.function, autograph=False)
    tf.random.set_seed(everyday.SEED)
    try:
        results = everyday.tensors_in(tf, PROGRAMS[name](tf, jit))
    finally:
        tf.random.set_seed(None)
    return [np.asarray(y.numpy(), object if y.dtype == tf.string else None) for y in results]


def recorded(name, mode):
    assert name in read_recording(RECORDING), "run: python -m tools.record user_programs"
    return [everyday.decode(*x) for x in read_recording(RECORDING)[name][mode]]
