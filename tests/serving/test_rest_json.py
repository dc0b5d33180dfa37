"""Tensors to JSON and back, on each of the parser's paths."""

import json
import random

import numpy as np
import pytest

from tailrace.core import dtypes
from tailrace.core.errors import InvalidArgumentError
from tailrace.formats.json_tensors import decode_base64, to_array
from tailrace.serving.rest import answers
from tailrace.serving.rest.parsing import parse

NUMERIC = [dtype for dtype in dtypes.ALL if dtype.size]


def read(text, dtype, padding):
    """Padding makes a body large, and so its lists of numbers arrays."""
    return to_array(parse(text + b" " * padding, 1 << 30, with_arrays=True)["outputs"], dtype)


@pytest.mark.parametrize("padding", [0, 5000])
@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_any_bits_come_back_exactly(dtype, padding):
    rng = np.random.default_rng(dtype.as_datatype_enum)
    for shape in [(), (1,), (3, 2), (2, 1, 3), (2, 0)][: 4 if dtype.is_complex else 5] * 4:
        bits = rng.integers(0, 2 if dtype.is_bool else 256, int(np.prod(shape)) * dtype.size, np.uint8)
        array = bits.view(dtype.numpy).reshape(shape[::-1]).T
        with np.errstate(invalid="ignore"):
            found = read(answers.columns({"y": array}), dtype, padding)
            assert (found.dtype, found.shape) == (array.dtype, array.shape)
            is_number = array == array
            assert found[is_number].tobytes() == array[is_number].tobytes()
            assert np.array_equal(found == found, is_number)


def test_a_lack_of_memory_keeps_its_kind(monkeypatch):
    monkeypatch.setattr(answers, "_exactly", lambda _: bytes(1 << 62))
    with pytest.raises(MemoryError):
        answers.columns({"y": np.float32([np.nan])})


def test_floats_at_the_edges():
    edges = np.array([0x15AE43FD, 0x95AE43FD, 1, 0x80000000, 0x7F7FFFFF], np.uint32).view(np.float32)
    found = json.loads(answers.columns({"y": edges}))["outputs"]
    assert np.array(found, np.float32).tobytes() == edges.tobytes()


def test_special_values_in_rows_leave_strings_alone():
    outputs = {
        "a": np.array([np.nan, 0.1], np.float32),
        "b": np.array([[-np.inf], [1]]),
        "c": np.array([1, 2], np.longlong),
    }
    assert answers.rows({**outputs, "s": np.array([b"null", b"%b"], object)}) == (
        b'{"predictions":[{"a":NaN,"b":[-Infinity],"c":1,"s":"null"},{"a":0.1,"b":[1.0],"c":2,"s":"%b"}]}'
    )


@pytest.mark.parametrize("padding", [0, 5000])
@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        ("[[1, 2], [3], [4, 5, 6]]", "float32"),
        ("[[1, 2], [3, [4]]]", "float32"),
        ("[[1, 2, 3], [4, [], [5, 6]]]", "int32"),
        ("[1, []]", "int32"),
        ("[[1], 2]", "int32"),
        ("[1, true]", "float32"),
        ("[1, null]", "float32"),
        ('[1, "2"]', "float32"),
        ("[1, 2.0]", "int64"),
        ("[1, 256]", "uint8"),
        ("[-1]", "uint64"),
        (f"[{2**64}]", "uint64"),
        (f"[{2**63}]", "int64"),
        (f"[{10**400}]", "float64"),
        ("[0, 1]", "bool"),
        ("[1]", "string"),
        ('[{"b64": 1}]', "string"),
        ('[{"b64": "", "more": 1}]', "string"),
        ("[1, 2, 3]", "complex64"),
    ],
    ids=lambda value: value[:30],
)
def test_nothing_is_coerced(text, dtype, padding):
    with pytest.raises(InvalidArgumentError):
        read(b'{"outputs": %b}' % text.encode(), dtypes.as_dtype(dtype), padding)


def test_base64_may_lack_padding_and_have_lines():
    assert [decode_base64(text) for text in ("YQ==", "YQ", "YW\nJj\n", "")] == [b"a", b"a", b"abc", b""]
    for text in ("Y", "YQ==YQ==", "-_-_", "é"):
        with pytest.raises(InvalidArgumentError, match="Unable to base64 decode"):
            decode_base64(text)


def test_arrays_from_the_parser_change_no_outcome():
    rng = random.Random(0)

    def tensor(shape):
        if rng.random() < 0.03:
            return rng.choice([[], [1], [[1, 2]], 3, True, None, "[", 2**63, 2**53 + 1, 300, 0.5, {"a": [1]}])
        return [tensor(shape[1:]) for _ in range(shape[0])] if shape else rng.randrange(100)

    def outcome(*arguments):
        try:
            array = read(*arguments)
        except InvalidArgumentError:
            return None
        return array.shape, array.tobytes()

    outcomes = []
    for _ in range(1500):
        text = json.dumps({"outputs": tensor([rng.randint(1, 3) for _ in range(rng.randint(1, 3))])}).encode()
        dtype = rng.choice([dtypes.float32, dtypes.int64, dtypes.uint8, dtypes.uint64])
        outcomes.append(outcome(text, dtype, 0))
        assert outcome(text, dtype, 5000) == outcomes[-1], text
    assert 100 < outcomes.count(None) < 1000
