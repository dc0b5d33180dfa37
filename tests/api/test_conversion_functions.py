"""Registered functions convert other classes' objects wherever a tensor is taken."""

import pytest

import tailrace as tr
from tailrace.core import conversion_functions


class Box:
    def __init__(self, content):
        self.content = content


@pytest.fixture(autouse=True)
def forget_registrations(monkeypatch):
    monkeypatch.setattr(conversion_functions, "registered", [])


def unbox(value, dtype=None, name=None, as_ref=False):
    return tr.convert_to_tensor(value.content, dtype)


def test_ops_operators_and_lists_take_the_objects():
    tr.register_tensor_conversion_function(Box, unbox)
    x = tr.constant(2.0)
    with tr.GradientTape() as tape:
        tape.watch(x)
        y = tr.reduce_sum([Box(x), Box(3)]) * Box(x)
    assert (float(y), float(tape.gradient(y, x))) == (10, 7)


def test_lower_priorities_come_first_and_may_pass():
    tr.register_tensor_conversion_function(Box, unbox)
    tr.register_tensor_conversion_function(
        (Box,), lambda value, **_: NotImplemented if value.content else tr.constant(-1), priority=1
    )
    assert [int(tr.convert_to_tensor(Box(n))) for n in (0, 5)] == [-1, 5]


def test_a_result_that_is_no_tensor_is_refused():
    tr.register_tensor_conversion_function(Box, lambda value, **_: value.content)
    with pytest.raises(RuntimeError, match="converting a Box gave a int"):
        tr.convert_to_tensor(Box(1))


@pytest.mark.parametrize(("base_type", "function"), [(float, unbox), ("Box", unbox), (Box, None)])
def test_bad_registrations_are_refused(base_type, function):
    with pytest.raises(TypeError):
        tr.register_tensor_conversion_function(base_type, function)
