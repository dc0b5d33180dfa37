"""Whole programs as TensorFlow's users write them. Each takes the module, and `jit` to trace with."""

import inspect
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from tests.support import everyday
from tests.support.recordings import read_recording

FOLDER = Path(__file__).parent
MODULES = sorted(path.stem for path in FOLDER.glob("[!_]*.py"))
MODES = ("eager", "traced")


def programs_of(module):
    found = import_module(f"{__name__}.{module}")
    functions = inspect.getmembers(found, inspect.isfunction)
    return {name: f for name, f in functions if f.__module__ == found.__name__ and name[0] != "_"}


def recording(module):
    return FOLDER / "recorded" / f"{module}.json.gz"


PROGRAMS = {name: program for module in MODULES for name, program in programs_of(module).items()}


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
    module = PROGRAMS[name].__module__.rpartition(".")[2]
    outcomes = read_recording(recording(module))
    assert name in outcomes, f"run: python -m tools.record user_programs/{module}"
    return [everyday.decode(*x) for x in outcomes[name][mode]]
