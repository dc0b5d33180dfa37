"""Handles, and tensors on the caller's memory."""

import mmap

import numpy as np
import pytest

import tailrace as tr
from tailrace.api.eager import Executor, TensorHandle, wrap_memory
from tailrace.core import errors
from tests.devices.support import CPU, MATRIX


def test_queries(context):
    """EAGER-2, EAGER-3 and EAGER-5."""
    x = TensorHandle(np.zeros((3, 2), np.int64)).copy_to("CPU:2", context)
    assert (x.dtype, x.rank, x.dim(0), x.dim(1), x.num_elements) == (tr.int64, 2, 3, 2, 6)
    assert (x.device_type, x.device_index, x.device, x.backing_device) == ("CPU", 2, f"{CPU}2", f"{CPU}2")
    assert x.dims_on_device == (3, 2)
    for index in (-1, 2):
        with pytest.raises(errors.InvalidArgumentError):
            x.dim(index)


@pytest.mark.parametrize(
    "query",
    [
        *("dtype", "rank", "num_elements", "dims_on_device", "copy", "resolve", "error"),
        *("device", "backing_device", "device_type", "device_index"),
    ],
)
def test_a_null_or_released_handle(query):
    """EAGER-4"""
    released = TensorHandle(1.0)
    released.release()
    for handle in (released, TensorHandle(None)):
        with pytest.raises(errors.InvalidArgumentError):
            getattr(handle, query)()


def test_values_outlive_handles_and_contexts(context):
    """EAGER-6"""
    original = TensorHandle(MATRIX).copy_to("CPU:1", context)
    copy = original.copy()
    assert np.shares_memory(copy, original)
    original.release()
    resolved = copy.resolve()
    copy.release()
    context.close()
    assert type(resolved) is tr.Tensor and resolved.numpy().tolist() == MATRIX


def test_copying_to_a_device(context):
    """EAGER-7"""
    context.soft_placement = True
    x = TensorHandle(MATRIX)
    for name in ("CPU:3", "GPU:0", "NoSuchDevice:0", "/job:other"):
        with pytest.raises(errors.InvalidArgumentError):
            x.copy_to(name, context)
    for name in (f"{CPU}1", "/device:CPU:1", "CPU:1"):
        copy = x.copy_to(name, context)
        assert (copy.device, copy.numpy().tolist()) == (f"{CPU}1", MATRIX)


def test_status_and_printed_form():
    """EAGER-29"""
    good, executor = TensorHandle(np.arange(1000, dtype=np.int32)), Executor()
    assert good.error() is None
    assert str(good) == "TensorHandle([0 1 2 3 4 5 6 7 8 9 ...], shape=(1000,), dtype=int32)"
    assert len(str(TensorHandle("long" * 1000))) < 300
    with pytest.raises(errors.InvalidArgumentError), executor.as_default():
        bad = TensorHandle(tr.reshape(good, [7]))
    assert isinstance(bad.error(), errors.InvalidArgumentError) and "InvalidArgument" in str(bad)


def test_wrapped_memory_is_released_after_its_last_user():
    """EAGER-30"""
    memory, releases = mmap.mmap(-1, 4096), []
    memory[:16] = np.float32(MATRIX).tobytes()
    x = wrap_memory(memory, tr.float32, [2, 2], lambda: releases.append(memory.close()))
    assert np.shares_memory(x, np.frombuffer(memory, np.uint8))
    row, variable = np.asarray(tr.reshape(x, [4])[2:]), tr.Variable(x)
    del x
    assert row.tolist() == MATRIX[1] and not releases
    del row
    assert len(releases) == 1 and memory.closed and variable.numpy().tolist() == MATRIX


@pytest.mark.parametrize(
    ("memory", "dtype", "shape"),
    [
        (bytes(15), "float32", [4]),
        (bytes(16), "string", [1]),
        (bytes(16), "float32", [None]),
        (bytes(16), "float32", [1 << 40, 1 << 22]),
        (np.zeros(8)[::2], "float32", [1]),
        (np.array([b"x"], object), "uint8", [1]),
        (1234, "uint8", [1]),
    ],
)
def test_memory_that_is_refused_is_released_too(memory, dtype, shape):
    """EAGER-30"""
    releases = []
    with pytest.raises(errors.InvalidArgumentError):
        wrap_memory(memory, dtype, shape, lambda: releases.append(1))
    assert releases == [1]


def test_misaligned_memory_is_copied():
    releases = []
    x = wrap_memory(
        memoryview(b"?" + np.float64([1, 2]).tobytes())[1:], "float64", [2], lambda: releases.append(1)
    )
    assert x.numpy().tolist() == [1, 2] and np.asarray(x).flags.aligned and releases == [1]
