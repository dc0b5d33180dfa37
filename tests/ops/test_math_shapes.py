"""The tables show that inference is never wrong; these rows show that it says all it can."""

import numpy as np
import pytest

import tailrace.ops  # noqa: F401
from tailrace.core import dtypes, registry
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.static import Static
from tailrace.ops.linalg.products import parse_einsum

UNKNOWN = Static(dtypes.float32)
LENIENT = {"incompatible_shape_error": False}


def floats(*shape):
    return Static(dtypes.float32, shape)


def ints(*shape):
    return Static(dtypes.int32, shape)


def axis(value):
    return Static.of(np.array(value, np.int32))


def infer(name, inputs, attrs):
    op = registry.lookup(name)
    return op.infer({key: attr.default for key, attr in op.attrs.items()} | attrs, inputs)[0]


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "shape"),
    [
        ("MatMul", [floats(3, 2), UNKNOWN], {}, (3, None)),
        ("MatMul", [floats(None, 2), floats(2, 4)], {}, (None, 4)),
        ("MatMul", [UNKNOWN, UNKNOWN], {}, (None, None)),
        ("BatchMatMul", [UNKNOWN, floats(5, 2, 4)], {}, (5, None, 4)),
        ("BatchMatMulV2", [floats(None, 1, 3, 2), floats(7, 4, 2)], {"adj_y": True}, (None, 7, 3, 4)),
        ("Einsum", [UNKNOWN, floats(3, 4)], {"N": 2, "equation": "abc,cd->abd"}, (None, None, 4)),
        ("Einsum", [floats(5, None), floats(1, 3)], {"N": 2, "equation": "...i,...i->...i"}, (5, 3)),
        ("BiasAdd", [floats(None, None, 5), floats(3)], {"data_format": "NCHW"}, (None, 3, 5)),
        ("AddN", [floats(2, None), floats(None, 3)], {"N": 2}, (2, 3)),
        ("Select", [floats(2), floats(None, 3), UNKNOWN], {}, (2, 3)),
        ("Equal", [floats(None, 3), floats()], LENIENT, (None, 3)),
        ("Equal", [floats(None), floats(3)], LENIENT, None),
        ("Sum", [floats(None, 2, 3), axis(-1)], {}, (None, 2)),
        ("Sum", [floats(4, 2, 3), ints(2)], {}, (None,)),
        ("Sum", [floats(4, 1), ints(None)], {"keep_dims": True}, (None, 1)),
        ("ArgMax", [floats(4, 2, 3), ints()], {}, (None, None)),
    ],
)
def test_partial_shapes(name, inputs, attrs, shape):
    assert infer(name, inputs, attrs).shape == shape


def test_matmul_names_both_shapes():
    with pytest.raises(InvalidArgumentError, match=r"\[3, 2\] by \[3, 4\]"):
        infer("MatMul", [floats(3, 2), floats(3, 4)], {})


def test_incompatible_comparison_is_a_constant():
    assert infer("NotEqual", [floats(None, 2), floats(3)], LENIENT).value.item() is True


def test_cast_keeps_a_partly_known_shape_vector():
    vector = Static.of_entries(dtypes.int64, (2,), (None, 10))
    assert infer("Cast", [vector], {"DstT": dtypes.int32}).entries() == (None, 10)


def test_ellipses_become_fresh_labels_aligned_on_the_right():
    assert parse_einsum("...ab,b...->a...", [4, 2]) == (["cdab", "bd"], "acd")
