"""Ops that are built alike share their checks, and nothing else."""

import gc
import weakref

import numpy as np
import pytest

import tailrace as tr
from tailrace.api.eager import Op
from tailrace.core.errors import InvalidArgumentError
from tailrace.runtime.eager import op_drafts
from tests.devices.support import MATRIX


def test_equal_values_of_other_types_are_still_refused():
    Op("MatMul").set_attr("transpose_a", True)
    Op("Pack").set_attr("axis", 1)
    Op("Squeeze").set_attr("squeeze_dims", [1])
    for name, attr, value in [
        ("MatMul", "transpose_a", 1),
        ("Pack", "axis", 1.0),
        ("Squeeze", "squeeze_dims", [1.0]),
    ]:
        with pytest.raises(InvalidArgumentError, match=attr):
            Op(name).set_attr(attr, value)


def test_the_sign_of_zero_is_kept():
    signs = [np.signbit(Op("LeakyRelu").set_attr("alpha", x).attrs["alpha"]) for x in (0.0, -0.0, 0.0)]
    assert signs == [False, True, False]


def test_an_op_does_not_see_the_steps_of_its_twin():
    first, second = (Op("MatMul").add_input(MATRIX).add_input(MATRIX) for _ in range(2))
    first.set_attr("transpose_a", True)
    x = np.array(MATRIX)
    np.testing.assert_array_equal(first.execute()[0], x.T @ x)
    np.testing.assert_array_equal(second.execute()[0], x @ x)


def test_inputs_are_checked_again_when_they_are_added_one_by_one():
    def total(*values):
        op = Op("AddN").set_attr("N", 2).set_attr("T", tr.float32)
        for x in values:
            op.add_input(tr.constant(x))
        return op.execute()[0].numpy()

    assert total(1.0, 2.0) == 3
    for wrong in [(1.0, 2), (1.0,), (1.0, 2.0, 3.0)]:
        with pytest.raises(InvalidArgumentError):
            total(*wrong)


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(op_drafts, "_MOST_REMEMBERED", 20)
    op = Op("LeakyRelu")
    for k in range(200):
        assert op.set_attr("alpha", float(k)).add_input(tr.constant(-1.0)).execute()[0].numpy() == -k
    del op
    gc.collect()
    assert sum(type(x) is op_drafts.Draft for x in gc.get_objects()) <= 40


def test_an_array_is_not_kept_alive():
    op = Op("Const").set_attr("value", np.ones(3, np.float32)).set_attr("dtype", tr.float32)
    assert op.execute()[0].shape == (3,)
    kept = weakref.ref(op.attrs["value"])
    del op
    assert kept() is None
