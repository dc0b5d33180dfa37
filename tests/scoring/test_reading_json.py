"""JSON Lines, and the other ways in which rows are saved as JSON."""

import json
import math

import pytest

import tailrace as tr
from tailrace.core.errors import InvalidArgumentError
from tailrace.scoring.blocks import Field
from tests.support.read_rows import blocks_in, read, read_all

FIELDS = [Field("id"), Field("n", tr.int32), Field("v", tr.float32, (2,)), Field("s", tr.string)]
OBJECTS = [
    {"id": "007", "n": 3, "v": [1.5, -math.inf], "s": "é\u2028]"},
    {"s": {"b64": "/w=="}, "v": ["1", 2], "N": 4.0, "id": 8, "more": None},
]
ROWS = [(b"007", 3, [1.5, -math.inf], "é\u2028]".encode()), (b"8", 4, [1, 2], b"\xff")]
FIRST, SECOND = (json.dumps(x, ensure_ascii=False) for x in OBJECTS)

SAME = {
    "lines": f"{FIRST}\n{SECOND}\n",
    "windows": f"\ufeff{FIRST}\r\n \r\n{SECOND}",
    "cr_and_commas": f"{FIRST},\r{SECOND},\r",
    "array": f"[{FIRST}, {SECOND}]",
    "array_of_lines": f"[\n{FIRST},\n{SECOND},\n]\n",
    "indented_array": json.dumps(OBJECTS, indent=1),
    "indented_objects": "\n".join(json.dumps(x, indent=1) for x in OBJECTS),
    "request": json.dumps({"signature_name": "a", "instances": OBJECTS}),
}


@pytest.fixture
def save(tmp_path):
    def write(text, name="rows.jsonl"):
        (path := tmp_path / name).write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize("name", SAME)
def test_other_ways_of_saving_give_the_same_rows(name, save, monkeypatch):
    assert read_all(save(SAME[name], "rows"), FIELDS) == ROWS
    for size in (1, 7):
        monkeypatch.setattr("tailrace.scoring.readers.contents.CHUNK_BYTES", size)
        assert read_all(save(SAME[name]), FIELDS) == ROWS


BAD_ROWS = {
    "cut": (FIRST[:-9], "not valid JSON"),
    "two": (FIRST + FIRST, "Extra data"),
    "deep": ("[" * 100_000, "not valid JSON"),
    "not_an_object": ("[1]", "not an object"),
    "null": (FIRST.replace("3", "null"), "no value"),
    "absent": (FIRST.replace('"n"', '"m"'), "no value"),
    "fraction": (FIRST.replace("3", "3.5"), "3.5"),
    "too_large": (FIRST.replace("3", "2147483648"), "2147483648"),
    "text": (FIRST.replace("3", '"three"'), "column 'n'"),
    "shape": (FIRST.replace("1.5,", "1.5, 2,"), "shape [3], but [2]"),
}


@pytest.mark.parametrize("name", BAD_ROWS)
def test_a_bad_row_takes_no_other_along(name, save):
    line, message = BAD_ROWS[name]
    rows, refusals = read(save(f"{FIRST}\n\n{line}\n{SECOND}\n"), FIELDS)
    assert (rows, list(refusals)) == ({1: ROWS[0], 4: ROWS[1]}, [3])
    assert message in refusals[3]
    assert "line 3 of" in refusals[3]


@pytest.mark.parametrize(
    "text", [f"[\n{FIRST},\n{SECOND[:-1]}", f"[\n{FIRST},\n{SECOND}", f"[\n{FIRST}]\n{SECOND}"]
)
def test_an_array_that_does_not_end_with_its_file_is_an_error(text, save):
    with pytest.raises(InvalidArgumentError, match="line 3 of"):
        read(save(text), FIELDS)


def test_broken_lines_that_would_mend_each_other_are_refused(save):
    rows, refusals = read(
        save('{"a": 0}\n{"a": 1, "b": [1\n2]}\n{"a": 2}, 5, {"a": 3}\n'), [Field("a", tr.int8)]
    )
    assert (list(rows), list(refusals)) == ([1], [2, 3, 4])


def test_bare_rows_may_vary_in_shape(save):
    rows, refusals = read(
        save("[[1, 2]]\n[]\n[[1], [2, 3]]\n[[3, 4], [5, 6]]\n"), [Field("value", tr.int8, (None, 2))]
    )
    assert (rows, list(refusals)) == ({1: ([[1, 2]],), 2: ([],), 4: ([[3, 4], [5, 6]],)}, [3])


def test_several_keys_make_one_vector(save):
    path = save('{"a": 1, "b": true}\n{"a": 1}\n')
    rows, refusals = read(path, [Field("x", tr.float32, (2,), parts=("b", "a"))])
    assert rows == {1: ([1, 1],)}
    assert "column 'b' in line 2" in refusals[2]


def test_keys_keep_their_text(save):
    keys = ["1.10", '"1.10"', "123456789012345678901234567890", "null", "[1, 2]"]
    path = save("".join(f'{{"id": {key}}}\n' for key in keys))
    assert read_all(path, [Field("id")]) == [(None if x == "null" else x.strip('"').encode(),) for x in keys]
    assert next(blocks_in(path, [Field("id")])).columns[0].is_literal.tolist() == [
        True,
        False,
        True,
        False,
        True,
    ]
