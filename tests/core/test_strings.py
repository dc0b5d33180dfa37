"""Packed strings: both forms hold the same value, and ops that move strings keep them packed."""

import pickle

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.strings import Strings
from tailrace.core.tensor import PackedTensor

TEXTS = np.array([b"", b"a\0", b"\xff", b"four", b"", b"x" * 40], object).reshape(2, 3)
MOVES = {
    "identity": tr.identity,
    "reshape": lambda x: tr.reshape(x, [-1, 2]),
    "expand_and_squeeze": lambda x: tr.squeeze(tr.expand_dims(x, 1)),
    "transpose": tr.transpose,
    "gather": lambda x: tr.gather(x, [2, 2, 0], axis=1),
    "element": lambda x: x[1, 2],
    "nothing": lambda x: x[:0],
    "concat": lambda x: tr.concat([x, tr.constant(TEXTS[:1]), x], 0),
    "unstack": lambda x: tr.unstack(x)[1],
    "tile": lambda x: tr.tile(x, [2, 2]),
}


def packed(objects):
    return PackedTensor(Strings(*Strings.of(objects).packed(), objects.shape))


@pytest.mark.parametrize("name", MOVES)
def test_moving_strings_makes_no_objects(name):
    source = packed(TEXTS)
    result = MOVES[name](source)
    assert not source.strings().has_objects
    assert not result.strings().has_objects
    expected = MOVES[name](tr.constant(TEXTS))
    assert result.shape == expected.shape
    np.testing.assert_array_equal(result.numpy(), expected.numpy())


def test_everything_else_sees_objects():
    for found in (
        tr.Variable(packed(TEXTS)),
        pickle.loads(pickle.dumps(packed(TEXTS))),
        tr.function(lambda x: x)(packed(TEXTS)),
        np.asarray(packed(TEXTS)),
    ):
        assert np.asarray(found).tolist() == TEXTS.tolist()
    assert repr(packed(TEXTS)) == repr(tr.constant(TEXTS))


def test_one_large_string_is_never_copied():
    file = bytes(1 << 20)
    assert tr.tile(tr.reshape(tr.constant(file), [1]), [1000]).numpy()[-1] is file
    assert np.shares_memory(tr.constant(file).strings().packed()[1], np.frombuffer(file, np.uint8))
