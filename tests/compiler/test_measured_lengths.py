"""Lengths that depend on data, inside one program, against the interpreter."""

import itertools
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tailrace.core.errors import InvalidArgumentError
from tailrace.runtime.jit.regions import Region
from tests.support.cases import i32, noise
from tests.support.graphs import Runner, fenced_copy, fenced_memory

X = noise(40, 6)


def count_of(x):
    return tr.reduce_sum(tr.cast(x[:, 0] > 0, tr.int32))


def coordinates(x):
    return tr.where(x > 0), tr.where(x[:, 0] > 0), tr.where(tr.reshape(x, [4, 10, 6]) > 0)


def masked_rows(x):
    rows = tr.boolean_mask(x, x[:, 0] > 0)
    return tr.nn.softmax(tr.nn.relu(rows @ noise(6, 20) + 1)), tr.shape(rows), tr.size(rows) > 12


def masks_that_agree(x):
    return tr.boolean_mask(x, x[:, 0] > 0) * tr.boolean_mask(x[:, 1:2], x[:, 0] > 0)


def mask_of_a_mask(x):
    rows = tr.boolean_mask(x, x[:, 0] > 0)
    return tr.boolean_mask(rows, rows[:, 1] > 0)[1:], tr.transpose(rows)[:, :3], rows[-2:], rows[::-1]


def computed_shapes(x):
    n = count_of(x)
    flat = tr.reshape(x[:n], [n * 2, 3])
    return tr.range(n), tr.fill([2, n + 1], 1.5), flat, tr.broadcast_to(x[0], [n, 6]), tr.one_hot([0, 3], n)


def computed_slices(x):
    n = count_of(x)
    return x[:n], x[n:], x[n // 2 : n, 1], x[2, :n], tr.slice(x, [n, 1], [-1, 2]), tr.slice(x, [0, 0], [n, 2])


def sequence_masks(x):
    return tr.sequence_mask(tr.stack([count_of(x), count_of(x[:7])]))


def partitions(x):
    ids = tr.cast(x[:, 0] > 0, tr.int32) + tr.cast(x[:, 0] > 1, tr.int32)
    parts, places = tr.dynamic_partition(x, ids, 3), tr.dynamic_partition(tr.range(40), ids, 3)
    return *parts, tr.dynamic_stitch(places, [part * k for k, part in enumerate(parts)])


def empty_results(x):
    return tr.boolean_mask(x, x[:, 0] > 0)[:, :0]


def sums_of_masked_rows(x):
    rows = tr.boolean_mask(x, x[:, 0] > 0)
    return (
        tr.reduce_sum(rows),
        tr.reduce_mean(rows, 0),
        tr.reduce_max(rows, 0),
        tr.cumsum(rows),
        tr.reduce_any(rows > 1),
    )


def joined_and_padded(x):
    rows, n = tr.boolean_mask(x, x[:, 0] > 0), count_of(x)
    padded = tr.pad(rows, [[1, 40 - tr.shape(rows)[0]], [0, 1]])
    return padded, tr.concat([rows, x[:2], x[:n]], 0), tr.tile(x[:2], [n, 2]), tr.stack([rows, -rows], 1)


def growing_caches(x):
    def turn(i, state, keys, values):
        keys, values = (
            tr.concat([cache, (state @ noise(6, 6, seed=k))[:, None]], 1)
            for k, cache in enumerate((keys, values))
        )
        scores = tr.nn.softmax(tr.einsum("bd,bnd->bn", state, keys) + x[: i + 1, 1])
        return i + 1, tr.tanh(tr.einsum("bn,bnd->bd", scores, values) + x[i : i + 1]), keys, values

    empty, n = tr.zeros([2, 0, 6]), count_of(x[:12])
    invariants = [tr.TensorShape(dims) for dims in ([], [None, 6], [2, None, 6], [2, None, 6])]
    _, state, keys, values = tr.while_loop(lambda i, *_: i < n, turn, (0, x[:2], empty, empty), invariants)
    return state, keys + values


def a_shrinking_variable(x):
    def turn(rows, total):
        rest = rows[1:]
        return tr.boolean_mask(rest, rest[:, 1] > rows[0, 1] - 1), total + rows[0]

    invariants = [tr.TensorShape([None, 6]), tr.TensorShape([6])]
    state = tr.boolean_mask(x, x[:, 0] > 0), x[0]
    return tr.while_loop(lambda rows, _: tr.shape(rows)[0] > 0, turn, state, invariants)


def a_search_in_each_turn(x):
    def turn(i, total):
        return i + 1, total + tr.cast(tr.reduce_sum(tr.where(x[i] > 0)), tr.float32) + tr.reduce_sum(x[:i], 0)

    return tr.while_loop(lambda i, _: i < 9, turn, (0, x[0]))[1]


def a_growing_array(x):
    array, n = tr.TensorArray(tr.float32, 0, dynamic_size=True, element_shape=[6]), count_of(x)
    _, array = tr.while_loop(lambda i, _: i < n, lambda i, a: (i + 1, a.write(2 * i, x[i] * 2)), (0, array))
    return array.stack(), array.size()


def a_stack(x):
    raw, n = tr.raw_ops, count_of(x)
    empty = raw.EmptyTensorList(element_shape=[6], max_num_elements=-1, element_dtype=tr.float32)

    def push(i, items):
        return i + 1, raw.TensorListPushBack(input_handle=items, tensor=x[i])

    def pop(i, items, total):
        items, item = raw.TensorListPopBack(input_handle=items, element_shape=[6], element_dtype=tr.float32)
        return i - 1, items, total / 2 + item

    i, items = tr.while_loop(lambda i, _: i < n, push, (0, empty))
    return tr.while_loop(lambda i, *_: i > 0, pop, (i, items, x[0]))[2]


def branches_of_different_lengths(x):
    rows = tr.boolean_mask(x, x[:, 0] > 0)
    return tr.cond(tr.shape(rows)[0] > 0, lambda: (rows * rows[0], rows[1:]), lambda: (x[:3], x[:5]))


BODIES = [coordinates, masked_rows, masks_that_agree, mask_of_a_mask, computed_shapes, computed_slices]
BODIES += [sequence_masks, partitions, empty_results, sums_of_masked_rows, joined_and_padded]
BODIES += [growing_caches, a_shrinking_variable, a_search_in_each_turn, a_growing_array, a_stack]
BODIES += [branches_of_different_lengths]


def shaped(body):
    def with_shape(x):
        x.set_shape([None, 6])
        return body(x)

    return with_shape


def assert_same(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("body", BODIES)
def test_one_program_answers_whatever_the_data(body):
    """Some rows are positive, then none, then all."""
    calls = [X, -abs(X), X - 1, abs(X) + 0.1, X]
    compiled, interpreted = (Runner(shaped(body), [X], mode) for mode in ("always", "never"))
    wanted = [interpreted(x) for x in calls]
    with fenced_memory(), mock.patch.object(Region, "_interpret", side_effect=AssertionError("interpreted")):
        for x, want in zip(calls, wanted, strict=True):
            assert_same(compiled(fenced_copy(x)), want)
        found = compiled.profile(X)
    assert not found.interpreted and len(found.programs) == 1


def assert_native_for_each(body, calls):
    compiled, interpreted = (Runner(body, calls[0], mode) for mode in ("always", "never"))
    wanted = [interpreted(*inputs) for inputs in calls]
    with fenced_memory(), mock.patch.object(Region, "_interpret", side_effect=AssertionError("interpreted")):
        for inputs, want in zip(calls, wanted, strict=True):
            assert_same(compiled(*map(fenced_copy, inputs)), want)
        assert not compiled.profile(*calls[-1]).interpreted


def test_the_bounds_of_a_slice_may_have_either_sign():
    def body(x, j, k):
        parts = x[k:], x[:k], x[-k:], x[j:k], x[j : k - 2 : 2], x[j:k:-1], x[k::-2], x[:k:-1], x[:, j:][:k]
        return *(part * 2 for part in parts), tr.reshape(x[j:k], [-1]) + 1

    bounds = [3, -3, 0, -1, 1, 5, -5, 6, -6, 90, -90]
    assert_native_for_each(body, [(X[:5], i32(j), i32(k)) for j, k in itertools.product(bounds, repeat=2)])


def test_a_slice_of_nothing_is_empty():
    compiled = Runner(lambda x, j, k: tr.concat([x[j:k], x[-3:k]], 0) * 2, [X, i32(0), i32(0)], "always")
    assert compiled(X[:0], i32(-3), i32(2))[0].shape == (0, 6)


def test_other_positions_may_be_negative():
    def body(x, k):
        band = raw.MatrixBandPart(x, k, -k)
        back = raw.StridedSliceGrad(tr.shape(x), k[None], i32([4]), i32([1]), x[k:4])
        return x[k : k + 1] * x, x[k, k:] * 2, tr.range(k, 4) * 2, band, back

    assert_native_for_each(body, [(X[:5], i32(k)) for k in (2, -2, 0, -5, 4)])


def test_a_slice_from_the_last_element_to_the_first_is_empty():
    compiled = Runner(lambda x, k: x[k : k + 1] * 2, [X, i32(0)], "always")
    for k in (3, -1, -41, 40):
        assert_same(compiled(X, i32(k)), [X[k : k + 1] * 2])


DEDUCING = {
    "reshape": (tr.reshape, [[4, 6], [-1, 2], [8, -1], [-1, 24]], [[-1, -1], [-1, 5], [-1, 0], [-2, 12]]),
    "slice": (lambda x, n: tr.slice(x, [1, 2], n), [[2, 2], [-1, 1], [0, -1], [-1, -1]], [[-2, 1], [-1, 5]]),
    "split": (
        lambda x, n: raw.SplitV(x, n, i32(-1), num_split=2)[1],
        [[2, 4], [-1, 1], [6, -1]],
        [[-1, -1], [-1, 7], [-2, 8]],
    ),
}


@pytest.mark.parametrize("name", DEDUCING)
def test_a_fed_length_may_be_left_to_deduce(name):
    op, valid, invalid = DEDUCING[name]

    def body(x, lengths):
        return op(x, lengths) * 2

    assert_native_for_each(body, [(X[:4], i32(lengths)) for lengths in valid])
    compiled = Runner(body, [X[:4], i32(valid[0])], "always")
    for lengths in invalid:
        with pytest.raises(InvalidArgumentError):
            compiled(X[:4], i32(lengths))


def test_a_reshape_of_one_element_or_none_deduces_as_the_interpreter_does():
    compiled = Runner(lambda x, lengths: tr.reshape(x, lengths) * 2, [X, i32([1, 1])], "always")
    assert compiled(X[:0], i32([0, -1]))[0].shape == (0, 6)
    with pytest.raises(InvalidArgumentError):
        compiled(X[:1, :1], i32([-1, -1]))


def test_lengths_that_were_assumed_equal_may_differ():
    def body(x):
        return tr.boolean_mask(x, x[:, 0] > 0) + tr.boolean_mask(x, x[:, 1] > 0)

    compiled, x = Runner(shaped(body), [X], "always"), -np.ones((5, 6), np.float32)
    x[:3, 0] = x[4, 1] = 2
    assert_same(compiled(x), [x[:3] + x[4]])
    x[3, 1] = 2
    with pytest.raises(InvalidArgumentError, match="cannot be broadcast"):
        compiled(x)


@pytest.mark.parametrize("length", [-1, 2**40, 2**62])
def test_a_bad_length_gets_the_interpreters_error(length):
    def body(n):
        return tr.fill(tr.stack([n * 1, n + 2]), 1.0) * 2 + 1

    compiled, interpreted = (Runner(body, [np.array(3)], mode) for mode in ("always", "never"))
    assert_same(compiled(np.array(3)), interpreted(np.array(3)))
    errors = []
    for run in (compiled, interpreted):
        with pytest.raises(tr.errors.OpError) as caught:
            run(np.array(length))
        errors.append((caught.type, caught.value.cause))
    assert errors[0] == errors[1]
    assert_same(compiled(np.array(2)), interpreted(np.array(2)))
