import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tailrace.core.errors import PermissionDeniedError
from tailrace.core.paths.file_policy import Sandbox
from tailrace.graph.build.graph import Graph
from tests.support.cases import i64, strings
from tests.support.graphs import session_of
from tests.support.recordings import read_recording
from tests.support.table_scripts import RECORDING, SCRIPTS, WORDS, run_script

RECORDED = read_recording(RECORDING)


@pytest.mark.parametrize("name", SCRIPTS)
def test_matches_tensorflow(name, tmp_path):
    assert run_script(name, tr, tmp_path) == RECORDED[name]


def test_reference_table_keeps_its_entries_between_calls():
    with (graph := Graph()).as_default():
        handle = raw.MutableHashTable(key_dtype="string", value_dtype="int64")
        found = raw.LookupTableFind(handle, WORDS, i64(0))
        raw.LookupTableInsert(handle, WORDS, values := i64([1, 2, 3]), name="insert")
    session = session_of(graph, "never")
    assert not session.run([found.name], {}, [])[0].any()
    session.run([], {}, ["insert"])
    assert session.run([found.name], {}, [])[0].tolist() == values.tolist()


def test_vocabulary_is_read_through_the_file_policy(tmp_path):
    (path := tmp_path / "words.txt").write_text("a\n")
    with (graph := Graph()).as_default():
        handle = raw.HashTable(key_dtype="string", value_dtype="int64")
        raw.InitializeTableFromTextFile(
            handle, strings(bytes(path)), key_index=-2, value_index=-1, name="init"
        )
    session = session_of(graph, "never")
    session.context.files = Sandbox()
    with pytest.raises(PermissionDeniedError):
        session.run([], {}, ["init"])
    session.context.files = Sandbox(readable=[str(tmp_path)])
    session.run([], {}, ["init"])
