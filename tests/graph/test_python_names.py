"""Graphs and sessions under TensorFlow's Python names give what TensorFlow gives."""

import numpy as np
import pytest

import tailrace as tr
import tailrace.compat.v1 as v1
from tests.support.graph_programs import FIRST_VERSION_GRAPH, PROGRAMS, RECORDING, describe
from tests.support.recordings import plain, read_recording

RECORDED = read_recording(RECORDING)


def assert_same(ours, theirs):
    """An error of ours must be caught by the nearest of its classes that both libraries have."""
    if isinstance(theirs, dict) and "raises" in theirs:
        wanted = next(x for x in theirs["raises"] if hasattr(tr.errors, x) or x in __builtins__)
        assert isinstance(ours, dict) and wanted in ours["raises"], (ours, wanted)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list):
        assert isinstance(ours, list) and len(ours) == len(theirs), (ours, theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    """GRAPH-3, GRAPH-7, GRAPH-12, GRAPH-16, RUN-1, RUN-2, RUN-3, RUN-5, RUN-6, RUN-7, RUN-8"""
    assert_same(plain(PROGRAMS[name](tr), describe), RECORDED[name])


@pytest.fixture
def first_version():
    with tr.Graph().as_default() as graph:
        tr.import_graph_def(FIRST_VERSION_GRAPH.read_bytes(), name="")
        yield graph.get_tensor_by_name


def test_shapes_pass_through_references_and_loops(first_version):
    """GRAPH-5"""
    assert [first_version(name).shape.as_list() for name in ("grown:0", "y:0", "w:0")] == [[None], [2], [2]]
    assert (first_version("w:0") * 2).dtype is tr.float32


def test_gradients_pass_through_references_and_loops(first_version):
    x, w, y = map(first_version, ("x:0", "w:0", "y:0"))
    with v1.Session() as session:
        session.run("w/Assign")
        found = session.run([y, *tr.gradients(y, [x, w])], {x: [1.5, -1]})
        assert_same(plain(found, describe), RECORDED["first_version_graph"])
        assert session.run(v1.assign_add(w, [1, 1])).tolist() == [3, 4] == session.run(w).tolist()


def test_a_loop_can_be_imported_twice(first_version):
    graph_def = v1.get_default_graph().as_graph_def()
    (again,) = tr.import_graph_def(graph_def, {"x": first_version("grown:0")[:2]}, ["grown:0"], name="")
    with v1.Session() as session:
        assert session.run(again, {"x:0": [1, 2]}).tolist() == [1, 2] * 8


def test_an_op_that_tailrace_lacks_fails_only_if_it_runs(first_version):
    """GRAPH-12"""
    queued = first_version("queued:0")
    assert (queued.dtype, queued.op.type) == (tr.int64, "QueueDequeueV2")
    with v1.Session() as session:
        assert session.run("negated:0", {queued: 4}) == -4
        with pytest.raises(tr.errors.UnimplementedError, match="QueueDequeueV2"):
            session.run("negated:0")


def test_a_read_that_was_built_first_sees_the_old_value():
    with tr.Graph().as_default(), v1.Session() as session:
        a = tr.Variable(2.0)
        b = tr.Variable(a + 1)
        old_a, old_b = a.read_value(), b.read_value()
        swap = tr.group(a.assign(old_b), b.assign(old_a))
        session.run(v1.global_variables_initializer())
        for expected in ([3, 2], [2, 3], [3, 2]):
            session.run(swap)
            assert session.run([a, b]) == expected


def test_an_eager_variable_cannot_be_written_to_a_file():
    v = tr.Variable(np.float32(1))
    with (
        tr.Graph().as_default() as graph,
        pytest.raises(tr.errors.UnimplementedError, match="eager variable"),
    ):
        tr.negative(v)
        graph.as_graph_def()


def test_a_name_whose_meaning_has_changed_is_refused():
    with pytest.raises(AttributeError, match="fractional_avg_pool"):
        v1.nn.fractional_avg_pool  # noqa: B018
    with pytest.raises(tr.errors.UnimplementedError, match="shards"):
        v1.nn.embedding_lookup([tr.ones([2, 2]), tr.ones([2, 2])], [0])
