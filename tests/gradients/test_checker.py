"""The numerical checker, and `tr.test`."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.support.cases import f32, f64, i32, noise

TINY = [1e-3, 1e-5, 1e-8, 1e-15]
# A function, and the points at which a careless step would go wrong.
AWKWARD = {
    "offset": (lambda x: x + 1, [0, *TINY]),
    "cancelling": (lambda x: raw.Exp(x) - 1, [0, *TINY]),
    "curved": (lambda x: 100 * x * x + x + 1, [0, 1e-8, 1]),
    "log": (lambda x: raw.Log(x), [*TINY, 1, 1e3]),
    "root": (lambda x: raw.Sqrt(x), TINY),
    "pole": (lambda x: 1 / x, [*TINY, -1e-4, 0.1]),
    "kink": (lambda x: raw.Relu(x), [*TINY, -1e-8]),
    "wave": (lambda x: raw.Sin(x), [0, 1e3]),
    "large": (lambda x: x * x, [1e3, 1e10]),
}


def taped(f, inputs, index=0):
    xs = [*map(tr.constant, inputs)]
    with tr.GradientTape() as tape:
        tape.watch(xs[index])
        y = f(*xs)
    return tape.gradient(y, xs[index]).numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-2), ("float64", 1e-4)])
@pytest.mark.parametrize("name", AWKWARD)
def test_agrees_with_the_tape(name, dtype, tolerance):
    """GRAD-14."""
    f, points = AWKWARD[name]
    x = np.array(points, dtype)
    found = tr.test.numerical_gradient(f, [x])
    assert found.dtype == dtype
    np.testing.assert_allclose(found, taped(f, [x]), rtol=tolerance)


def layer(x, w, scale):
    return {"y": raw.Tanh(x @ w), "scaled": w * raw.Cast(scale, DstT=w.dtype), "count": scale}


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("way", ["eager", "of_a_function", "traced", "traced_with_unknown_rank"])
def test_sums_the_outputs_and_has_the_inputs_shape(way, index):
    """GRAD-13."""
    inputs = [noise(2, 3) / 2, noise(3, 4) / 2, i32(3)]

    def check(*xs):
        return tr.test.numerical_gradient(tr.function(layer) if way == "of_a_function" else layer, xs, index)

    signature = [tr.TensorSpec(None, x.dtype) for x in inputs] if way.endswith("rank") else None
    found = (tr.function(check, signature) if way.startswith("traced") else check)(*inputs)
    assert found.shape == inputs[index].shape
    np.testing.assert_allclose(found, taped(layer, inputs, index), atol=1e-2)


def test_takes_scalars_and_empty_tensors():
    """GRAD-13."""
    assert tr.test.numerical_gradient(lambda x, y: x * y, [2.0, 7.0]).numpy() == pytest.approx(7, abs=1e-2)
    assert tr.test.numerical_gradient(abs, [noise(0, 2)]).shape == (0, 2)


def test_uses_the_step_that_it_is_given():
    assert tr.test.numerical_gradient(lambda x: x**3, [f64(0)], delta=0.5).numpy() == 0.25


@pytest.mark.parametrize(
    ("f", "inputs", "options"),
    [
        (abs, [i32([1])], {}),
        (abs, [1j], {}),
        (abs, [1.0], {"index": 1}),
        (abs, [1.0], {"index": -1}),
        (abs, [1.0], {"delta": 0}),
        (abs, f32([1]), {}),
        (lambda x: x > 0, [1.0], {}),
    ],
)
def test_refuses_bad_input(f, inputs, options):
    """GRAD-14."""
    with pytest.raises(tr.errors.InvalidArgumentError):
        tr.test.numerical_gradient(f, inputs, **options)


def test_compute_gradient_exposes_a_wrong_gradient():
    @tr.custom_gradient
    def square(x):
        return x * x, lambda dy: dy * x

    (theoretical,), (numerical,) = tr.test.compute_gradient(square, [f64([1, 3])])
    np.testing.assert_allclose(theoretical, np.diag([1, 3]))
    np.testing.assert_allclose(numerical, np.diag([2, 6]))


def test_compute_gradient_tells_apart_a_tensor_that_is_passed_twice():
    x = tr.constant(f64([2]))
    np.testing.assert_allclose(*tr.test.compute_gradient(lambda a, b: a * b * b, [x, x]))


@pytest.mark.parametrize(("f", "x"), [(abs, f32([1])), (abs, [i32(1)]), (lambda x: x > 0, [1.0])])
def test_compute_gradient_refuses_bad_input(f, x):
    with pytest.raises(tr.errors.InvalidArgumentError):
        tr.test.compute_gradient(f, x)
