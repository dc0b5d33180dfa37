"""Ragged tensors behave as the nested lists that they stand for."""

import random

import numpy as np
import pytest

import tailrace as tr


def some_rows(rng):
    return [[rng.randrange(9) for _ in range(rng.randrange(5))] for _ in range(rng.randrange(1, 5))]


def some_slice(rng):
    start, stop = (rng.choice([None, *range(-6, 6)]) for _ in range(2))
    return slice(start, stop, rng.choice([None, 1, 2, -1, -3]))


def test_slices_are_pythons():
    rng = random.Random(0)
    for _ in range(200):
        rows, outer, inner = some_rows(rng), some_slice(rng), some_slice(rng)
        got = tr.ragged.constant(rows, tr.int32)[outer, inner]
        assert got.to_list() == [row[inner] for row in rows[outer]]


def test_rows_join_broadcast_and_reduce():
    rng = random.Random(1)
    for _ in range(50):
        x = tr.ragged.constant(rows := some_rows(rng), tr.int32)
        assert tr.concat([x, x[:, :1]], 1).to_list() == [row + row[:1] for row in rows]
        totals = tr.reduce_sum(x, 1, keepdims=True)
        assert (totals - x).to_list() == [[sum(row) - n for n in row] for row in rows]
        np.testing.assert_array_equal(tr.reduce_sum(x, 0), np.sum(x.to_tensor(), 0))


def test_a_ragged_tensor_goes_through_a_saved_model(tmp_path):
    module = tr.Module()
    spec = tr.RaggedTensorSpec([None, None], tr.int32)
    module.shift = tr.function(lambda x: tr.expand_dims(x[:, 1:] + 1, 1), input_signature=[spec])
    tr.saved_model.save(module, tmp_path / "model")
    shifted = tr.saved_model.load(tmp_path / "model").shift(tr.ragged.constant([[1, 2], [], [3, 4, 5]]))
    assert shifted.to_list() == [[[3]], [[]], [[5, 6]]]
    assert shifted.shape[1] == 1


@pytest.mark.parametrize("rows", [[[1, 2], [3, 4]], [[1], [2, 3, 4]]])
def test_a_signature_checks_rows_that_it_takes_to_be_uniform(rows):
    spec = tr.RaggedTensorSpec([None, 2], tr.int32, ragged_rank=1)
    last = tr.function(lambda x: x[:, 1], input_signature=[spec])
    if len(rows[0]) == 2:
        np.testing.assert_array_equal(last(tr.ragged.constant(rows)), [2, 4])
    else:
        with pytest.raises(tr.errors.InvalidArgumentError, match="length 2"):
            last(tr.ragged.constant(rows))


def test_a_lookup_keeps_the_length_of_uniform_rows():
    table = tr.lookup.StaticHashTable(tr.lookup.KeyValueTensorInitializer(["a"], [1]), -1)
    keys = tr.RaggedTensor.from_uniform_row_length(["a", "b", "c", "a"], 2)
    assert table.lookup(keys).shape.as_list() == keys.shape.as_list() == [2, 2]


def test_selections_are_those_of_lists():
    rng = random.Random(2)
    for _ in range(40):
        x = tr.ragged.constant(rows := some_rows(rng), tr.int32)
        places = [[r, c] for r, row in enumerate(rows) for c, n in enumerate(row) if n > 3]
        assert tr.where(x > 3).numpy().tolist() == places
        assert tr.gather_nd(x, tr.where(x > 3)).numpy().tolist() == [rows[r][c] for r, c in places]
        assert tr.cumsum(x, 1).to_list() == [np.cumsum(row).tolist() for row in rows]
        groups = [rng.randrange(3) for _ in rows]
        parts = [[row for row, k in zip(rows, groups, strict=True) if k == wanted] for wanted in range(3)]
        assert [part.to_list() for part in tr.dynamic_partition(x, groups, 3)] == parts
        assert tr.ragged.stack_dynamic_partitions(x, groups, 3).to_list() == parts
        spread = tr.broadcast_to(tr.constant(groups)[:, None], tr.shape(x))
        assert spread.to_list() == [[k] * len(row) for row, k in zip(rows, groups, strict=True)]
        assert tr.reshape(x.flat_values, tr.shape(x)).to_list() == rows


def test_an_index_cannot_reach_into_the_next_row():
    with pytest.raises(tr.errors.InvalidArgumentError, match="outside its row"):
        tr.gather_nd(tr.ragged.constant([[1], [2, 3]]), [[0, 1]])
