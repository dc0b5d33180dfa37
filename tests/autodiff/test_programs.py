"""Tapes, traced functions, branches and loops give what TensorFlow gave."""

from functools import partial

import numpy as np
import pytest

import tailrace as tr
from tailrace.runtime.jit.profile import profile
from tests.autodiff.programs import FUNCTIONS, SCRIPTS, W, X, derivatives, gradient_at, recorded
from tests.support.recordings import assert_same_typed, typed


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name, mode, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", mode)
    assert_same_typed(typed(SCRIPTS[name](tr)), recorded()[name])


def eagerly(f, x, w):
    return derivatives(tr, f, x, w)


def tapes_around_a_call(f, x, w):
    return derivatives(tr, tr.function(f), x, w)


def tapes_inside_a_function(f, x, w):
    return tr.function(lambda x: derivatives(tr, f, x, w))(x)


def with_unknown_lengths(f, x, w):
    spec = [tr.TensorSpec([None, 4])]
    return tr.function(lambda x: derivatives(tr, tr.function(f, input_signature=spec), x, w), spec)(x)


def symbolically(f, x, w):
    def both_orders(x):
        y = tr.reduce_sum(tr.sin(f(x)))
        first = [tr.convert_to_tensor(g) for g in tr.gradients(y, [x, w], unconnected_gradients="zero")]
        size = tr.reduce_sum(first[0] * first[0]) + tr.reduce_sum(tr.cos(first[1]))
        return [
            y,
            *first,
            *map(tr.convert_to_tensor, tr.gradients(size, [x, w], unconnected_gradients="zero")),
        ]

    return tr.function(both_orders)(x)


@pytest.mark.parametrize(
    "way", [eagerly, tapes_around_a_call, tapes_inside_a_function, with_unknown_lengths, symbolically]
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives(name, way):
    """GRAD-4, TRACE-1"""
    w = tr.Variable(W)
    assert_same_typed(typed(way(partial(FUNCTIONS[name], tr, w=w), tr.constant(X), w)), recorded()[name])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiled_gradients(name, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    x, w = tr.constant(X), tr.Variable(W)

    @tr.function
    def first_order(x):
        with tr.GradientTape() as tape:
            tape.watch(x)
            y = tr.reduce_sum(tr.sin(FUNCTIONS[name](tr, x, w)))
        return [y, *map(tr.convert_to_tensor, tape.gradient(y, [x, w], unconnected_gradients="zero"))]

    assert_same_typed(typed(first_order(x))["list"], recorded()[name]["list"][:3])
    if name in ("both_branches", "counted_loop", "loop_that_swaps_and_forgets", "recurrence_over_lists"):
        found = profile(first_order.get_concrete_function(x).closure.executable, lambda: first_order(x), 1)
        assert len(found.programs) == 1 and not found.interpreted


def test_upstream_gradients_must_match_the_targets():
    """GRAD-3"""
    x = tr.constant(1.0)
    with tr.GradientTape() as tape:
        tape.watch(x)
        ys = [x * x, x * 3]
    with pytest.raises(tr.errors.InvalidArgumentError, match="1 upstream gradients are given for 2"):
        tape.gradient(ys, x, [x])


def test_our_own_error_classes():
    """GRAD-4, GRAD-7"""
    assert isinstance(SCRIPTS["a_tape_answers_once"](tr)[1], tr.errors.FailedPreconditionError)
    lacking = SCRIPTS["missing_gradients"](tr)[3]
    assert isinstance(lacking, tr.errors.InvalidArgumentError) and "op Lu" in str(lacking)


@pytest.mark.parametrize("stage", [lambda f: f, tr.function], ids=["eager", "traced"])
def test_a_sparse_source_gets_a_sparse_gradient(stage):
    """TensorFlow refuses such a source."""
    x, unused = (tr.SparseTensor([[0, 1], [1, 0]], [2.0, 3.0], [2, 2]) for _ in range(2))

    def gradients(x, unused):
        with tr.GradientTape(persistent=True) as tape:
            tape.watch([x, unused])
            y = tr.sparse.sparse_dense_matmul(x, [[1.0], [5.0]])
        return tape.gradient(y, [x, unused]), tape.gradient(y, unused, unconnected_gradients="zero")

    (found, nothing), zeros = stage(gradients)(x, unused)
    assert tr.sparse.to_dense(found).numpy().tolist() == [[0, 5], [1, 0]] and nothing is None
    assert zeros.values.numpy().tolist() == [0, 0] and np.array_equal(zeros.indices, x.indices)


@pytest.mark.parametrize("stage", [lambda f: f, tr.function], ids=["eager", "traced"])
@pytest.mark.parametrize("name", ["GuaranteeConst", "Snapshot"])
def test_copies_pass_their_gradient_on(name, stage):
    """TensorFlow has none for them."""
    copy = stage(lambda x: getattr(tr.raw_ops, name)(input=x * x))
    assert gradient_at(tr, copy, [1.0, 3.0]).numpy().tolist() == [2, 6]
