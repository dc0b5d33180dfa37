"""A function of a block gives, row by row, what the function of one element gives."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.eager_execution import default_context
from tailrace.graph.passes.vectorize import vectorized
from tests.support.cases import assert_close, noise, strings

# Lengths are equal where that could hide a wrong axis.
INPUTS = {
    "x": noise(3, 3, 3),
    "v": noise(3, 3, seed=1),
    "k": np.array([2, 0, 1], np.int32),
    "s": strings([b"1,a", b"2,B", b"3,c"]),
}
VECTORIZED = [
    "x * v + tr.cast(k, tr.float32), k + tr.range(3), tr.where(v > 0, x, 1.0), tr.constant([1, 2])",
    "tr.reduce_sum(x, 0), tr.reduce_max(x), tr.argmax(x, -1), tr.cumsum(x, 1), tr.reverse(x, [0])",
    "tr.reshape(x, [-1]), x[None], x[..., 1], x[1:, ::-1], v[0], tr.transpose(x), tr.squeeze(x[:1])",
    "tr.stack([v, tr.ones(3)], 1), tr.concat([x, tr.eye(3)], 0), *tr.unstack(x), tr.pad(v, [[1, 0]])",
    "tr.one_hot(k, 3), tr.one_hot([k, k], 3, axis=0), tr.gather(tr.eye(3), k), tr.gather(x, [2, 0], axis=1)",
    "tr.shape(x), tr.zeros_like(v), tr.ensure_shape(v, [3])",
    "tr.expand_dims(v, -2), tr.clip_by_value(x, 0, 1)",
    "*tr.io.decode_csv(tr.strings.lower(s), [0, '']), tr.io.decode_raw(s, tr.uint8), s == '2,B'",
    "tr.debugging.assert_less(x, 99.0) or v,",
]
LEFT_ALONE = ["x @ x,", "v[k],", "tr.range(k),", "tr.random.normal([]) + v,"]


def traced(program):
    specs = [tr.TensorSpec([None] * (x.ndim - 1), tr.constant(x).dtype) for x in INPUTS.values()]
    specs[0] = tr.TensorSpec([3, 3])
    function = tr.function(
        lambda *row: eval(f"({program})", {"tr": tr, **dict(zip(INPUTS, row, strict=True))}), autograph=False
    )
    concrete = function.get_concrete_function(*specs)
    return concrete, vectorized(concrete.closure.function, [x.shape.dims for x in specs], [])


@pytest.mark.parametrize("program", VECTORIZED)
def test_each_row_is_that_of_its_element(program):
    concrete, of_block = traced(program)
    blocks = default_context.function(of_block)(*INPUTS.values())
    for row in range(3):
        results = concrete(*(tr.constant(x[row]) for x in INPUTS.values()))
        for block, result in zip(blocks, results, strict=True):
            assert_close(block[row, ...], np.asarray(result))


@pytest.mark.parametrize("program", LEFT_ALONE)
def test_other_functions_have_no_such_form(program):
    assert traced(program)[1] is None


def test_an_assertion_fails_for_its_own_element_alone():
    def checked(k):
        tr.debugging.assert_none_equal(k % 10, tr.constant(7, tr.int64))
        return k

    kept = tr.data.Dataset.range(99).map(checked).ignore_errors()
    assert list(kept.as_numpy_iterator()) == [k for k in range(99) if k % 10 != 7]


def test_a_map_asks_an_endless_search_for_no_more_than_is_wanted():
    few = tr.data.Dataset.counter().filter(lambda k: k < 3).map(lambda k: k * 2).take(3)
    assert list(few.as_numpy_iterator()) == [0, 2, 4]
