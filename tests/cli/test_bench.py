"""`tailrace bench`: its account of a call, its changing shapes and its trace."""

import itertools
import json

import numpy as np
import pytest

import tailrace as tr
from tailrace.cli import bench
from tailrace.cli.bench_inputs import Requests
from tailrace.cli.layers import layer_of
from tailrace.runtime.jit import compilation_unit
from tailrace.runtime.jit.program_store import compile_here
from tailrace.runtime.jit.tiering import TieringPolicy
from tests.cli.test_commands import MODEL, cli  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A native layer, and then a loop of three turns that has an op with no native form."""
    model = tr.Module()
    model.w = tr.Variable(np.eye(64, 160, dtype=np.float32))

    @tr.function(
        input_signature=[tr.TensorSpec([None, 64], name="x"), tr.TensorSpec([None, None], name="mask")]
    )
    def serve(x, mask):
        x = tr.tanh(x @ model.w) + tr.reduce_sum(mask, 1, keepdims=True)

        def turn(k, x):
            return k + 1, tr.raw_ops.CumulativeLogsumexp(x=tr.tanh(x * 2 + 1), axis=1)

        return tr.while_loop(lambda k, _: k < 3, turn, [0, x])[1]

    tr.saved_model.save(model, path := tmp_path_factory.mktemp("mixed"), signatures=serve)
    return path


def test_the_parts_add_up_to_the_call(cli, mixed):
    report = cli("bench", mixed, "--shape", "x=8,64", "--seconds", "0.01", "--json")
    assert report["native_programs"] > report["general_programs"] == 0
    parts = [report[f"{part}_seconds"] for part in ("native", "interpreted", "overhead")]
    assert min(parts) > 0 and sum(parts) == pytest.approx(report["profiled_seconds"])
    assert sum(layer["seconds"] for layer in report["layers"]) == pytest.approx(sum(parts[:2]))
    (inner,) = (node for node in report["interpreted"] if node["op"] == "CumulativeLogsumexp")
    assert inner["runs"] == 3 and inner["seconds"] > 0 and "no native form" in inner["reason"]
    assert all(node["seconds"] >= 0 for node in report["interpreted"])
    assert report["peak_bytes"] > report["weight_bytes"] >= report["packed_bytes"] >= 4 * 64 * 64


def test_without_the_compiler_every_node_has_its_time(cli, mixed, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")
    shown = cli("bench", mixed, "--seconds", "0.01", "--by", "layer")
    assert "TAILRACE_JIT is never" in shown and "Layers" in shown and "MatMul" in shown


def test_the_refusal_of_general_code_is_given_as_the_reason(cli, mixed, monkeypatch):
    def exact_only(function, wanted, *rest):
        if wanted.pattern:
            raise RuntimeError("no room for sizes")
        return compile_here(function, wanted, *rest)

    monkeypatch.setattr(compilation_unit, "compile_here", exact_only)
    monkeypatch.setattr(compilation_unit, "compile_in_helper", exact_only)
    monkeypatch.setattr(TieringPolicy, "reason_to_interpret", lambda self, error: str(error))
    monkeypatch.setattr(TieringPolicy, "should_specialize", lambda *_, **__: False)
    report = cli("bench", mixed, "--shape", "x=1:99,64", "--seconds", "0.01", "--json")
    (product,) = (node for node in report["interpreted"] if node["op"] == "MatMul")
    assert "a general program was refused: no room for sizes" in product["reason"]


@pytest.mark.parametrize("most", [25, 10_000])
def test_a_trace_nests_and_has_a_bounded_size(cli, mixed, monkeypatch, most):
    monkeypatch.setattr(bench, "MOST_SPANS", most)
    cli("bench", mixed, "--seconds", "0.05", "--trace", "trace.json")
    with open("trace.json") as file:
        events = [event for event in json.load(file)["traceEvents"] if event["ph"] == "X"]
    assert len(events) <= most and {event["cat"] for event in events} == {"call", "native", "interpreted"}
    open_until = []
    for event in events:
        start, end = round(1000 * event["ts"]), round(1000 * (event["ts"] + event["dur"]))
        open_until = [until for until in open_until if until > start]
        assert (event["cat"] == "call") == (not open_until) and end <= min(open_until, default=end)
        open_until.append(end)


def test_inputs_share_a_named_length_and_every_run_draws_the_same(mixed):
    def shapes():
        words = ["x=n,64", "mask=n,8:32:8"], ["n=1:5"]
        requests = Requests(tr.load(mixed).default_signature, {}, *words)
        return [(r["x"].shape[0], *r["mask"].shape) for r in itertools.islice(requests, 200)]

    drawn = shapes()
    assert drawn == shapes() and set(drawn) == {(n, n, k) for n in range(1, 6) for k in (8, 16, 24, 32)}


def test_changing_shapes_are_reported_with_the_slowest(cli):
    report = cli(
        "bench", MODEL, "--length", "n=1:9", "--shape", "pictures=n,8x8", "--seconds", "0.01", "--json"
    )
    seconds = report["seconds"]
    assert report["inputs"] == {"pictures": ["n=1:9", 8, 8]} and report["kernels"]
    assert report["general_programs"] and not report["interpreted"]
    assert seconds["min"] <= seconds["mean"] <= seconds["max"] >= seconds["p99"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--shape pictures=9:2,8,8", "holds no length"),
        ("--shape pictures=1:,8,8", "cannot read the shape"),
        ("--shape pictures=n,8,8", "no length is named 'n'"),
        ("--shape pictures=1,1:8,8", "axis 1 of input 'pictures' cannot change"),
        ("--shape pictures=1:999999999999999999,8,8", "cannot make input"),
        ("--length n=1:4", "no shape uses"),
        ("--length 1:4", "cannot read the length"),
        ("--length n=1 --length n=2", "given twice"),
        ("--trace absent/trace.json", "no folder"),
        ("--trace .", "does not name a file"),
        ("--trace t.json --show llvm", "no trace to write"),
    ],
)
def test_a_bad_flag_is_told_with_its_fix(cli, words, cause):
    message = cli("bench", MODEL, *words.split(), status=1)
    assert cause in message and "fix:" in message


@pytest.mark.parametrize(
    ("node", "layer"),
    [
        ("StatefulPartitionedCall/StatefulPartitionedCall_1/net/dense/Tensordot/MatMul", "net/dense"),
        ("PartitionedCall/MatMul_1", "MatMul_1"),
        ("einsum/Einsum", "einsum"),
    ],
)
def test_layers_have_their_authors_names(node, layer):
    assert layer_of(node) == layer
