"""DLPack, against NumPy and against capsules that are laid out by hand."""

import ctypes
import struct
import weakref

import numpy as np
import pytest

import tailrace as tr
from tailrace.api.experimental.dlpack import from_dlpack, to_dlpack
from tailrace.core import dtypes
from tailrace.core.errors import InvalidArgumentError
from tests.devices.programs import on

# data, device kind and index, rank, type code, bits, lanes, shape, strides, byte offset, manager, deleter
LAYOUT = struct.Struct("PiiiBBHPPQPP")
NAME = b"dltensor"
Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Producer:
    def __init__(self, shape, strides=None, device=1, code=2, bits=32, lanes=1, offset=0):
        self.data, self.deletions = np.arange(24, dtype=np.float32), []
        self._kept = [np.int64(shape), np.int64(strides or []), Deleter(self.deletions.append)]
        addresses = self._kept[0].ctypes.data, self._kept[1].ctypes.data if strides else 0
        deleter = ctypes.cast(self._kept[2], ctypes.c_void_p).value
        fields = (
            self.data.ctypes.data,
            device,
            0,
            len(shape),
            code,
            bits,
            lanes,
            *addresses,
            offset,
            0,
            deleter,
        )
        self.managed = ctypes.create_string_buffer(LAYOUT.pack(*fields))
        self.capsule = new_capsule(ctypes.addressof(self.managed), NAME, None)


def fields_of(capsule):
    return LAYOUT.unpack(ctypes.string_at(pointer_of(capsule, NAME), LAYOUT.size))


def scribble(capsule):
    """As a consumer that writes does."""
    ctypes.memset(fields_of(capsule)[0], 0x7F, 4)


def test_export_shares_memory_and_keeps_it_alive():
    """DLP-1"""
    x = tr.constant(np.ones((2, 1, 3), np.float32))
    view, memory = np.asarray(x), weakref.ref(x._array)
    capsule = to_dlpack(x)
    data, device, _, rank, code, bits, lanes, shape, strides, offset, *_ = fields_of(capsule)
    assert (data + offset, device, rank, code, bits, lanes) == (view.ctypes.data, 1, 3, 2, 32, 1)
    assert [list((ctypes.c_int64 * 3).from_address(at)) for at in (shape, strides)] == [[2, 1, 3], [3, 3, 1]]
    consumer = from_dlpack(capsule)
    del x, view, capsule
    assert np.shares_memory(consumer, memory())
    del consumer
    assert memory() is None


def test_a_view_with_gaps_is_exported_compactly():
    """DLP-1"""
    x = tr.constant(np.arange(6).reshape(2, 3))[:, ::-2]
    y = from_dlpack(to_dlpack(x))
    assert y.numpy().tolist() == [[2, 0], [5, 3]] and np.shares_memory(x, y)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("dtype", [x for x in dtypes.ALL if x.size and not x.is_quantized], ids=str)
def test_round_trip(dtype, shape):
    """DLP-2"""
    x = tr.constant(np.random.default_rng(0).integers(0, 2, shape).astype(dtype.numpy))
    for capsule in (to_dlpack(x), x.__dlpack__(), x.__dlpack__(copy=False, max_version=(1, 0))):
        y = from_dlpack(capsule)
        assert (y.dtype, y.shape, np.asarray(y).tobytes()) == (dtype, shape, np.asarray(x).tobytes())
    if hasattr(np, dtype.name):
        assert np.from_dlpack(x).dtype == dtype.numpy
    elif dtype is tr.bfloat16:
        assert fields_of(to_dlpack(x))[4:7] == (4, 16, 1)


def test_what_cannot_be_exported(context):
    """DLP-2"""

    class Remote(tr.Tensor):
        is_in_host_memory = False

    remote = Remote(np.zeros(1, np.float32), tr.float32)
    with context.as_default():
        members = [on(tr, name, lambda: tr.constant(1.0)) for name in ("CPU:0", "CPU:1")]
        packed = tr.eager.pack_tensors(members)
    for x in (tr.constant("a"), tr.constant(1, tr.qint8), tr.Variable(1.0).handle, remote, packed):
        with pytest.raises(InvalidArgumentError):
            to_dlpack(x)


@pytest.mark.parametrize("strides", [None, [3, 3, 1], [3, 99, 1]])
def test_import(strides):
    """DLP-3 and DLP-4."""
    producer = Producer([2, 1, 3], strides, offset=8)
    row = from_dlpack(producer.capsule)[1, 0]
    assert row.numpy().tolist() == [5, 6, 7] and np.shares_memory(row, producer.data)
    with pytest.raises(InvalidArgumentError, match="consumed"):
        from_dlpack(producer.capsule)
    assert not producer.deletions
    del row
    assert producer.deletions == [ctypes.addressof(producer.managed)]


@pytest.mark.parametrize(
    "changes",
    [
        *({"strides": [1, 2]}, {"strides": [0, 1]}, {"device": 2}, {"code": 3}, {"bits": 24}, {"lanes": 4}),
        *({"shape": [-1, 2]}, {"shape": [1] * 65}, {"shape": [1 << 62, 4]}, {"shape": [0, 1 << 62]}),
    ],
    ids=str,
)
def test_what_cannot_be_imported_stays_the_producers(changes):
    """DLP-3 and DLP-4."""
    producer = Producer(**{"shape": [2, 3]} | changes)
    with pytest.raises(InvalidArgumentError):
        from_dlpack(producer.capsule)
    assert not producer.deletions and fields_of(producer.capsule)


@pytest.mark.parametrize("mode", ["never", "always"])
def test_no_consumer_can_write_to_a_variable(mode, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", mode)
    v = tr.Variable(np.zeros((2, 2), np.float32))
    reads = [v.read_value, lambda: v[1], lambda: tr.reshape(v, [4]), tr.function(v.read_value)]
    reads += [tr.function(lambda: v.assign(v * 2)), lambda: from_dlpack(to_dlpack(v.read_value()))]
    for read in reads * 2:
        scribble(to_dlpack(x := read()))
        assert np.asarray(x).any()
        with tr.eager.Executor().as_default():
            scribble(to_dlpack(read()))
        assert not np.shares_memory(np.from_dlpack(read(), copy=False), v)
        assert not v.numpy().any()


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("size", [2, 1 << 14])
def test_no_producer_can_write_to_a_variable(size, mode, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", mode)
    v = tr.Variable(np.ones(size, np.float32))
    for keep in [tr.Variable, v.assign, tr.function(v.assign), v[:].assign] * 3:
        array = np.zeros(size, np.float32)
        kept = keep(from_dlpack(array.__dlpack__()))
        array += 5
        assert not (kept if isinstance(kept, tr.Variable) else v).numpy().any()
