"""`numpy()` skips its copy only where nobody else could see a write to the result."""

import sys

import numpy as np
import pytest

import tailrace as tr

SIZES = [1 << 15, 1 << 19]  # The second is in memory that is used again.


def fresh(size):
    x = tr.ones([size])
    for _ in range(3):
        y = tr.exp(x - 1)
    return y


HOLDERS = {
    "variable_name": lambda y: (y, lambda: y.numpy()),
    "bound_method": lambda y: (y, y.numpy),
    "reshaped": lambda y: (y, lambda: tr.reshape(y, [2, -1]).numpy()),
    "identity": lambda y: (y, lambda: tr.identity(y).numpy()),
    "variable": lambda y: (v := tr.Variable(y), lambda: v.read_value().numpy()),
    "view": lambda y: (np.asarray(y), [y].pop),
    "dlpack": lambda y: (np.from_dlpack(y), [y].pop),
    "slice": lambda y: (y[1:], [y].pop),
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", HOLDERS)
def test_no_other_holder_sees_a_write(name, size):
    other, take = HOLDERS[name](fresh(size))
    (take().numpy() if take.__name__ == "pop" else take())[...] = 7
    assert (np.asarray(other) == 1).all()


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="references can be borrowed")
@pytest.mark.parametrize("size", SIZES)
def test_a_temporary_gives_up_its_array(size):
    held = [fresh(size)]
    address = np.asarray(held[0]).ctypes.data
    array = held.pop().numpy()
    assert array.ctypes.data == address and array.flags.writeable
    assert all(fresh(size).numpy().ctypes.data != address for _ in range(3))
