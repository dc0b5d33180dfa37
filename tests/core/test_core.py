import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import dispatch, errors, registry, scope, shapes
from tailrace.core.attrs import FLOATS
from tailrace.core.convert import to_array
from tailrace.core.opdef import OpDef

STATUSES = (
    "Cancelled Unknown InvalidArgument DeadlineExceeded NotFound AlreadyExists PermissionDenied "
    "ResourceExhausted FailedPrecondition Aborted OutOfRange Unimplemented Internal Unavailable DataLoss "
    "Unauthenticated"
)


def test_one_class_for_each_status_code():
    """CORE-1"""
    for code, name in enumerate(STATUSES.split(), 1):
        assert errors.exception_type_from_error_code(code) is getattr(tr.errors, f"{name}Error")
    with pytest.raises(errors.InvalidArgumentError):
        errors.exception_type_from_error_code(errors.OK)


@pytest.mark.parametrize("first", [ValueError, KeyError, OSError])
@pytest.mark.parametrize("second", [TypeError, OSError, FileNotFoundError])
def test_an_error_can_be_several_builtins(first, second):
    error = errors.NotFoundError("it is gone", fix="look again").at("here").also(first).also(second)
    for each in (error, errors.fresh(error), pickle.loads(pickle.dumps(error))):
        assert all(isinstance(each, cls) for cls in (errors.NotFoundError, first, second))
        assert (each.args, each.places, each.fix) == (("it is gone",), ["here"], "look again")


def test_an_error_gives_place_cause_and_fix_and_survives_pickling():
    """CORE-2"""
    error = errors.NotFoundError("it is gone", fix="put it back").at("node 'a'").at("signature 's'")
    expected = "node 'a' in signature 's'\n  cause: it is gone\n  fix:   put it back"
    assert str(pickle.loads(pickle.dumps(error))) == expected


def test_dtypes():
    """CORE-3; tests/live compares every number with TensorFlow's."""
    assert [
        (t.as_datatype_enum, t.size) for t in (tr.float32, tr.bool, tr.string, tr.resource, tr.variant)
    ] == [
        (1, 4),
        (10, 1),
        (7, 0),
        (20, 0),
        (21, 0),
    ]
    assert (
        tr.as_dtype(np.int16)
        is tr.as_dtype("int16")
        is tr.as_dtype(5)
        is pickle.loads(pickle.dumps(tr.int16))
    )
    assert tr.float32 == np.float32 and tr.float32 != "no such type"


@pytest.mark.parametrize(
    "value", [np.float32(3), np.zeros((2, 0, 3), np.int8), np.array([b"a\0", b"\0\0"], object)]
)
def test_odd_tensors_round_trip(value):
    """CORE-4"""
    for given in (value, value.tolist() if value.size else value):
        back = np.asarray(tr.raw_ops.Identity(input=tr.constant(given)))
        assert (back.dtype, back.shape, back.tolist()) == (value.dtype, value.shape, value.tolist())


def test_rank_is_limited():
    """CORE-4"""
    assert tr.TensorShape([1] * 254).rank == 254
    for make in (tr.TensorShape, lambda shape: tr.constant(0, shape=shape)):
        with pytest.raises(errors.InvalidArgumentError, match="rank"):
            make([1] * 255)


def test_a_bitcast_shares_storage():
    """CORE-5"""
    x = tr.constant([1.0, 2.0])
    assert np.shares_memory(np.asarray(x), np.asarray(tr.raw_ops.Bitcast(input=x, type=tr.uint8)))
    with pytest.raises(errors.InvalidArgumentError):
        tr.raw_ops.Bitcast(input=tr.constant([1.0, 2.0, 3.0]), type=tr.float64)


def test_tensors_are_immutable():
    source = np.ones(3, np.float32)
    tensor, same = tr.constant(source), tr.raw_ops.Identity(input=source)
    source[0] = tensor.numpy()[1] = 7
    if (imported := np.from_dlpack(tensor)).flags.writeable:  # From NumPy 2.2.5 on.
        imported[2] = 7
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(tensor)[0] = 7
    assert tensor.numpy().tolist() == same.numpy().tolist() == [1, 1, 1]


def test_python_values_take_tensorflows_types():
    types = [tr.constant(value).dtype for value in (1, 2**40, 1.5, True, "é", np.float64(1), [[1, 2.5]])]
    assert types == [tr.int32, tr.int64, tr.float32, tr.bool, tr.string, tr.float64, tr.float32]
    assert tr.constant("é").numpy() == "é".encode()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "int32"),
        (2**31, "int32"),
        (-1, "uint8"),
        (2**70, "int64"),
        (np.nan, "int64"),
        (2, "bool"),
        ("1", "float32"),
        (1, "string"),
        (1j, "float32"),
        (None, "float32"),
        ([[1], [1, 2]], "float32"),
        ({}, "int32"),
    ],
)
def test_lossy_conversions_are_refused(value, dtype):
    with pytest.raises(errors.InvalidArgumentError):
        to_array(value, tr.as_dtype(dtype))


def test_shape_algebra():
    """SHAPE-4, SHAPE-5, SHAPE-6"""
    assert tr.TensorShape(None) != tr.TensorShape([]) and tr.TensorShape(None).rank is None
    assert shapes.with_rank(None, 2) == (None, None) and shapes.with_rank_at_most(None, 0) is None
    for check, rank in [(shapes.with_rank, 1), (shapes.with_rank_at_least, 3), (shapes.with_rank_at_most, 1)]:
        with pytest.raises(errors.InvalidArgumentError, match=r"\[2, \?\]"):
            check((2, None), rank)
    assert shapes.subshape((10, 20, 30, 40, 50), 1, -1) == (20, 30, 40)
    assert shapes.concatenate((1,), (), (None, 3)) == (1, None, 3) and shapes.concatenate((1,), None) is None
    assert shapes.broadcast((None, 1, 3), (4, None)) == (None, 4, 3)


def test_declarations_are_checked():
    with pytest.raises(errors.AlreadyExistsError):
        registry.declare(registry.lookup("Identity").name, "->", {}, kernel=lambda: None)
    with pytest.raises(errors.InvalidArgumentError, match="malformed"):
        OpDef("Bad", "x: U -> y: T", {"T": FLOATS}, kernel=lambda: None)
    with pytest.raises(errors.NotFoundError):
        registry.lookup("NoSuchOp")


@pytest.mark.parametrize(
    ("attrs", "error"),
    [({"alpha": "steep"}, errors.InvalidArgumentError), ({"beta": 1.0}, errors.UnimplementedError)],
)
def test_an_attribute_is_never_ignored(attrs, error):
    with pytest.raises(error, match=next(iter(attrs))):
        dispatch.raw.LeakyRelu(features=[1.0], **attrs)


def test_a_handler_sees_its_own_threads_ops():
    seen = []

    def spy(bound, inputs, name):
        seen.append((bound.op.name, bound.attrs["T"]))
        return outer(bound, inputs, name)

    with scope.intercept(spy) as outer:
        total = tr.raw_ops.AddV2(x=tr.constant(1.5), y=2)
        other = threading.Thread(target=lambda: dispatch.raw.Neg(1))
        other.start()
        other.join()
    assert float(total) == 3.5 and seen == [("AddV2", tr.float32)]


def test_importing_is_lazy():
    code = "import sys, tailrace; print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
