"""`experimental.numpy` against NumPy on random cases, and what turning its behaviour on must leave alone."""

import itertools

import numpy as np
import pytest

import tailrace as tr

tnp = tr.experimental.numpy
pytestmark = pytest.mark.usefixtures("restores_tensor_behavior")


def test_promotion_is_numpys():
    kinds = [*map(np.dtype, "?bBhHiIlLefdFD"), True, 1, 1.0, 1j]
    for types in itertools.combinations_with_replacement(kinds, 3):
        assert tnp.result_type(*types).name == np.result_type(*types).name, types


def random_key(rng, shape):
    """Without single integers, which TensorFlow and NumPy place differently."""
    terms = []
    for length in shape[: rng.integers(1, len(shape) + 1)]:
        mask = rng.permutation(length) < 2
        positions = rng.integers(-length, length, [(2,), (1,), (3, 1)][rng.integers(3)])
        choices = [slice(None), slice(1, None), slice(None, None, -2), mask, positions, positions.tolist()]
        terms += [choices[rng.integers(len(choices))], *[None] * (rng.random() < 0.15)]
    if rng.random() < 0.3:
        terms.append(...)
    return tuple(terms)


def test_indexing_is_numpys():
    tnp.experimental_enable_numpy_behavior()
    rng, array = np.random.default_rng(0), np.arange(120).reshape(2, 3, 4, 5)
    for _ in range(200):
        key = random_key(rng, array.shape)
        np.testing.assert_array_equal(tr.constant(array)[key].numpy(), array[key], str(key), strict=True)


@pytest.mark.parametrize("key", [([0], [0], [0]), [True], (..., ..., [0]), [0.5]])
def test_bad_keys_are_refused(key):
    tnp.experimental_enable_numpy_behavior()
    with pytest.raises(IndexError):
        tr.ones([2, 3])[key]


def test_gradients_keep_their_dtype_when_python_floats_are_strong():
    tnp.experimental_enable_numpy_behavior(prefer_float32=True)
    x = tr.constant([4.0], tr.float16)
    with tr.GradientTape() as tape:
        tape.watch(x)
        y = tr.math.erf(tr.sqrt(x)) + tr.nn.gelu(x)
    assert y.dtype == tape.gradient(y, x).dtype == tr.float16


def test_modes_other_than_legacy():
    for mode in ("safe", "all"):
        with pytest.raises(tr.errors.UnimplementedError, match="weakly typed"):
            tnp.experimental_enable_numpy_behavior(dtype_conversion_mode=mode)
    assert not hasattr(tr.ones([1]), "T")
    tnp.experimental_enable_numpy_behavior(dtype_conversion_mode="off")
    with pytest.raises(tr.errors.InvalidArgumentError):
        tr.ones([1]).T + tr.ones([1], tr.int32)
