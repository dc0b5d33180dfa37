"""The everyday functions have the parameters of TensorFlow's, in its order and with its defaults."""

import inspect

import pytest

import tailrace as tr
from tests.support.namespaces import NAMESPACES, public_names
from tools.oracle import tf

HOMES = (
    *("arrays.creation", "arrays.selection", "arrays.shaping"),
    "debugging",
    "state.initializers",
    "values.inspection",
    "linalg",
    "control.mapping",
    "math",
    "control.tensor_array",
    "wrapping",
)
# Theirs takes a flag for partitioned variables, which belong to distribution strategies.
SHORTER = {"constant_initializer"}


def callables():
    for namespace in ["", *NAMESPACES]:
        ours, theirs = (getattr(module, namespace) if namespace else module for module in (tr, tf))
        for name in public_names(ours):
            value = getattr(ours, name)
            home = getattr(value, "__module__", "").removeprefix("tailrace.api.")
            if callable(value) and name not in SHORTER and (namespace or home.startswith(HOMES)):
                yield pytest.param(value, getattr(theirs, name, None), id=f"{namespace}.{name}")
    for cls in (tr.TensorArray, tr.random.Generator):
        theirs = getattr(tf, cls.__name__, tf.random.Generator)
        for name in vars(cls).keys() & vars(theirs).keys():
            if callable(getattr(cls, name)) and name[0] != "_":
                yield pytest.param(getattr(cls, name), getattr(theirs, name), id=f"{cls.__name__}.{name}")


def parameters(function):
    """Those that TensorFlow reads from **kwargs are named here, as keyword-only ones."""
    found = inspect.signature(function).parameters.values()
    return [
        (x.name, getattr(x.default, "name", None) or getattr(x.default, "__name__", x.default))
        for x in found
        if x.kind not in (x.VAR_KEYWORD, x.KEYWORD_ONLY)
    ]


@pytest.mark.parametrize(("ours", "theirs"), sorted(callables(), key=lambda case: case.id))
def test_same_parameters(ours, theirs):
    assert parameters(ours) == parameters(theirs)
