"""What a table row cannot show about the ops on strings: streams and limits."""

import pytest

from tailrace.core.dispatch import raw
from tailrace.core.errors import PermissionDeniedError, ResourceExhaustedError
from tailrace.core.paths.file_policy import Sandbox
from tailrace.graph.build.graph import Graph
from tests.support.cases import i32, i64, strings
from tests.support.graphs import session_of


def test_print_stops_after_first_n(capsys):
    with (graph := Graph()).as_default():
        x = raw.Print(i32(1), [i32([1, 2, 3, 4])], message="seen ", first_n=2)
    session = session_of(graph, "never")
    for _ in range(3):
        session.run([x.name], {}, [])
    assert capsys.readouterr().err == "seen [1 2 3...]\n" * 2


def test_print_appends_through_the_file_policy(tmp_path):
    path = tmp_path / "log"
    with (graph := Graph()).as_default():
        raw.PrintV2(strings(b"a"), output_stream=f"file://{path}", end="!", name="print")
    session = session_of(graph, "never")
    session.context.files = Sandbox(readable=[str(tmp_path)])
    with pytest.raises(PermissionDeniedError):
        session.run([], {}, ["print"])
    session.context.files = Sandbox(writable=[str(tmp_path)])
    for _ in range(2):
        session.run([], {}, ["print"])
    assert path.read_bytes() == b"a!a!"


def test_small_inputs_cannot_ask_for_endless_text():
    pads = {"separator": "", "left_pad": "", "right_pad": "", "preserve_short_sequences": False}
    with pytest.raises(ResourceExhaustedError):
        raw.StringNGrams(strings([b"a"]), i64([0, 1]), ngram_widths=[10**6], pad_width=-1, **pads)
    with pytest.raises(ResourceExhaustedError):
        raw.AsString(i32([1] * 100), width=10**9)
    with pytest.raises(ResourceExhaustedError):
        raw.SparseCrossV2([], [], [], [i64([[1, 2]])] * 70, strings(b""))


def test_empty_rows_are_filled_among_packed_strings():
    indices, values, shape = raw.StringSplitV2(strings([b"a b", b"", b"c"]), strings(b""))
    filled = raw.SparseFillEmptyRows(indices, values, shape, strings(b"none"))[1]
    assert filled.numpy().tolist() == [b"a", b"b", b"none", b"c"]
