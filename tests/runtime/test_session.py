"""Graphs from text, run by name."""

import numpy as np
import pytest

from tailrace.core import dtypes, errors, protos
from tailrace.core.dispatch import raw
from tailrace.graph.build.graph import Graph
from tailrace.graph.proto.importer import import_graph_def
from tailrace.runtime.sessions.session import Session

FLOAT = "attr { key: 'T' value { type: DT_FLOAT } }"


def node(name, op, *inputs, attrs=FLOAT, field="node"):
    return f"{field} {{ name: '{name}' op: '{op}' {' '.join(f'input: {x!r}' for x in inputs)} {attrs} }}"


def placeholder(name, shape="unknown_rank: true"):
    dtype = FLOAT.replace("'T'", "'dtype'")
    return node(name, "Placeholder", attrs=f"{dtype} attr {{ key: 'shape' value {{ shape {{ {shape} }} }} }}")


def function(name, *body, returns):
    signature = (
        f"name: '{name}' input_arg {{ name: 'x' type: DT_FLOAT }} output_arg {{ name: 'y' type: DT_FLOAT }}"
    )
    return (
        f"function {{ signature {{ {signature} }} {' '.join(body)} ret {{ key: 'y' value: '{returns}' }} }}"
    )


def graph_def(*parts, producer=100):
    text = " ".join([*parts, f"versions {{ producer: {producer} }}"])
    return protos.parse_text_into(protos.GraphDef(), text.encode(), "a graph")


def session_of(*parts, **options):
    graph = Graph()
    import_graph_def(graph, graph_def(*parts, **options))
    return Session(graph, is_loaded=True)


@pytest.fixture
def session():
    return session_of(
        placeholder("x", "dim { size: -1 }"),
        placeholder("unused"),
        node("square", "Square", "x"),
        node("sum", "AddV2", "square", "x"),
        node("exotic", "Frobnicate", "sum"),
        node("stranger", "Transmogrify", "exotic:1"),
        node("last", "Neg", "stranger"),
    )


def test_only_what_is_needed_runs(session):
    """RUN-1"""
    assert [y.tolist() for y in session.run(["sum:0", "square", "sum:0"], {"x:0": [3]})] == [[12], [9], [12]]
    assert session.run(["sum"], {"x": [3], "square": [1]})[0] == 4
    assert session.run([], {"x": [3]}, ["sum"]) == []


def test_unknown_ops_fail_together_and_can_be_fed(session):
    with pytest.raises(errors.UnimplementedError, match=r"Frobnicate \(node 'exotic'\), Transmogrify"):
        session.run(["last"], {"x": [1]})
    assert session.run(["last"], {"stranger:0": 2})[0] == np.float32(-2)


@pytest.mark.parametrize(
    ("fetches", "feeds", "error", "words"),
    [
        (["sum"], {}, errors.InvalidArgumentError, "placeholder 'x'"),
        (["sum"], {"x": ["text"]}, errors.InvalidArgumentError, "float32"),
        (["sum"], {"x": [1], "x:0": [1]}, errors.InvalidArgumentError, "twice"),
        ([], {"x": [1]}, errors.InvalidArgumentError, "nothing"),
        (["sum:1"], {"x": [1]}, errors.OutOfRangeError, "sum:1"),
        (["sqare"], {"x": [1]}, errors.NotFoundError, "did you mean 'square'"),
        (["sum"], {"x": 1}, errors.InvalidArgumentError, "batch axis"),
    ],
)
def test_bad_requests(session, fetches, feeds, error, words):
    """RUN-2, RUN-3"""
    with pytest.raises(error, match=words):
        session.run(fetches, feeds)


def test_a_scalar_shape_once_meant_unknown():
    """RUN-3"""
    parts = placeholder("x", ""), node("y", "Neg", "x")
    assert session_of(*parts, producer=21).run(["y"], {"x": [1, 2]})[0].shape == (2,)
    with pytest.raises(errors.InvalidArgumentError, match="shape"):
        session_of(*parts, producer=22).run(["y"], {"x": [1, 2]})


def test_a_fed_tensor_is_fetched_as_a_copy(session):
    """RUN-4"""
    x = np.ones(2, np.float32)
    for _ in range(3):
        first, second = session.run(["x", "x"], {"x": x})
        assert (
            first.tolist() == [1, 1]
            and not np.shares_memory(first, x)
            and not np.shares_memory(first, second)
        )


def test_nodes_added_later_run(session):
    """RUN-5"""
    session.run(["sum"], {"x": [1]})
    import_graph_def(session.graph, graph_def(node("imported", "Neg", "sum")))
    with session.graph.as_default():
        raw.Mul(session.graph.symbol(session.graph.tensor("imported")), 10, name="built")
    assert session.run(["built"], {"x": [2]})[0] == -60


CALL = node("y", "f", "x", attrs="")
BROKEN = {
    "cycle": ([node("y", "Neg", "z"), node("z", "Neg", "y")], "its own output"),
    "missing_input": ([node("y", "Neg", "nowhere")], "nowhere"),
    "missing_attribute": ([node("y", "Neg", "x", attrs="")], "'T'"),
    "wrong_dtype": ([node("y", "Neg", "x", attrs=FLOAT.replace("FLOAT", "INT32"))], "must be int32"),
    "input_count": ([node("y", "AddV2", "x")], "2 inputs"),
    "huge_list": (
        [node("y", "AddN", "x", attrs=FLOAT + " attr { key: 'N' value { i: 9000000000 } }")],
        "limit",
    ),
    "unknown_attribute": (
        [node("y", "Neg", "x", attrs=FLOAT + " attr { key: 'mode' value { i: 1 } }")],
        "'mode'",
    ),
    "stray_exit": ([node("y", "Exit", "x")], "frame"),
    "recursion": (
        [
            CALL,
            "library {",
            function("f", node("a", "f", "x", attrs="", field="node_def"), returns="a:y:0"),
            "}",
        ],
        "itself",
    ),
    "bad_result": ([CALL, "library {", function("f", returns="nothing:y:0"), "}"], "nothing"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_malformed_graph_is_refused_with_its_place(name):
    """CORE-2"""
    parts, words = BROKEN[name]
    with pytest.raises(errors.OpError, match=words) as caught:
        session_of(placeholder("x"), *parts).run(["y"], {"x": 1})
    assert not isinstance(caught.value, errors.InternalError)


@pytest.mark.parametrize(
    ("depth", "calls", "words"), [(40, 2, "nodes once calls are inlined"), (2000, 1, "nested")]
)
def test_functions_cannot_blow_up(depth, calls, words):
    def level(k):
        chain = [
            node(f"n{j}", f"f{k + 1}", f"n{j - 1}:y:0" if j else "x", attrs="", field="node_def")
            for j in range(calls)
        ]
        return function(f"f{k}", *chain, returns=f"n{calls - 1}:y:0")

    library = ["library {", *map(level, range(depth)), function(f"f{depth}", returns="x"), "}"]
    with pytest.raises(errors.ResourceExhaustedError, match=words):
        session_of(placeholder("x"), node("y", "f0", "x", attrs=""), *library).run(["y"], {"x": 1})


def test_shape_arithmetic_is_followed():
    """SHAPE-3"""
    with Graph().as_default():
        x = raw.Placeholder(dtype=dtypes.float32, shape=[None, 2, 3])
        batch, rows, _ = raw.Unpack(raw.Shape(x), num=3)
        assert raw.Reshape(x, raw.Pack([batch, 3, rows])).static.shape == (None, 3, 2)
        assert raw.Fill(raw.ConcatV2([[1], raw.Shape(x)], 0), 0.0).static.shape == (1, None, 2, 3)
