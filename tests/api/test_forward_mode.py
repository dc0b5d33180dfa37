"""Forward mode agrees with reverse mode where TensorFlow gives no answer to record."""

import weakref

import numpy as np
import pytest

import tailrace as tr
from tests.api.user_programs.forward_mode import _compositions, _gradient


@pytest.mark.parametrize(
    ("composition", "tape_is_outer"), [(0, True), (1, False), (1, True), (2, True), (3, False)]
)
def test_hessian_vector_products_do_not_depend_on_the_order_of_the_blocks(composition, tape_is_outer):
    functions = _compositions(tr)
    f = functions[composition]
    x, v = map(tr.constant, np.random.default_rng(composition).normal(size=(2, 3)))
    untraced = getattr(f, "python_function", f)
    expected = _gradient(tr, lambda x: tr.reduce_sum(_gradient(tr, untraced, x) * v), x)
    accumulator, tape = tr.autodiff.ForwardAccumulator(x, v), tr.GradientTape(persistent=True)
    outer, inner = (tape, accumulator) if tape_is_outer else (accumulator, tape)
    with outer, inner:
        tape.watch(x)
        y = f(x)
        slope = tape.gradient(y, x)
    np.testing.assert_allclose(accumulator.jvp(slope), expected, 1e-9)
    np.testing.assert_allclose(tape.gradient(accumulator.jvp(y), x), expected, 1e-9)


def test_intermediate_values_are_not_kept():
    x = tr.constant([1.0])
    with tr.autodiff.ForwardAccumulator(x, x) as accumulator:
        middle = tr.sin(x)
        held = weakref.ref(middle)
        y = middle * 2
    del middle
    assert held() is None
    np.testing.assert_allclose(accumulator.jvp(y), 2 * np.cos([1.0]), 1e-6)


def test_an_op_without_a_gradient_fails_only_the_tangents_that_need_it():
    x = tr.constant([[2.0, 1.0], [1.0, 3.0]])
    with tr.autodiff.ForwardAccumulator(x, x) as accumulator:
        lacking, plain = tr.raw_ops.TruncateMod(x=x, y=x + 1) * 2, x * 3
    np.testing.assert_allclose(accumulator.jvp(plain), x * 3)
    with pytest.raises(LookupError, match="TruncateMod"):
        accumulator.jvp(lacking)


@pytest.mark.parametrize("tangents", [[1.0, 2.0], [[1.0], 2.0], [1.0]])
def test_bad_primals_and_tangents_are_refused(tangents):
    x = tr.constant(1.0)
    with pytest.raises(ValueError, match=r"twice|shape|structure"):
        tr.autodiff.ForwardAccumulator([x, x], tangents)
