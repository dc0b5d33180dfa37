"""Lengths that depend on data, inside one program, against the interpreter."""

from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.errors import InvalidArgumentError
from tailrace.runtime.jit.regions import Region
from tests.support.cases import noise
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


BODIES = [coordinates, masked_rows, masks_that_agree, mask_of_a_mask, computed_shapes, computed_slices]
BODIES += [sequence_masks, partitions, empty_results]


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
