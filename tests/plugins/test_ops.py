"""Declaring ops, their shape functions, and inference."""

import numpy as np
import pytest
from google.protobuf import text_format

import tailrace as tr
from tailrace import errors, plugins
from tailrace.core import protos
from tests.plugins.programs import DECLARATIONS, RECORDING
from tests.support.recordings import read_recording

RECORDED = read_recording(RECORDING)


@pytest.mark.parametrize("name", DECLARATIONS)
def test_specs_mean_what_they_do_in_tensorflow(name):
    """REG-1"""
    function = plugins.register_op(name, *DECLARATIONS[name])
    assert plugins.op_def(name) == text_format.Parse(RECORDED[name], protos.OpDef())
    assert function is getattr(tr.raw_ops, name) and name in dir(tr.raw_ops)


def test_the_op_list_has_our_ops_and_the_users():
    """REG-1"""
    plugins.register_op("Listed", "x: float")
    listed = {op.name: op for op in plugins.op_list().op}
    assert listed["Listed"] == plugins.op_def("Listed") and "MatMul" in listed


@pytest.mark.parametrize(
    "flag", ["is_stateful", "is_commutative", "is_aggregate", "allows_uninitialized_input"]
)
def test_flags_show_in_the_op_def(flag):
    """REG-2"""
    plugins.register_op("Flagged", deprecation=(4, "use Other"), **{flag: True})
    deprecation = {"version": 4, "explanation": "use Other"}
    assert plugins.op_def("Flagged") == protos.OpDef(name="Flagged", deprecation=deprecation, **{flag: True})
    with pytest.raises(errors.NotFoundError):
        plugins.op_def("Unflagged")


def test_an_op_is_declared_once():
    """REG-3"""
    plugins.register_op("Once")
    for name in ("Once", "MatMul"):
        with pytest.raises(errors.AlreadyExistsError):
            plugins.register_op(name)


MALFORMED = [
    *(
        {"inputs": [spec]}
        for spec in ("x", "x: T", "X: float", "x: N * float", "x: Ref(float", "x: float, y: float")
    ),
    *(
        {"attrs": [spec]}
        for spec in (
            *("n", "n: integer", "n: int = 1.5", "n: int >= 2 = 1", "n: float >= 1", "n: list(int) >= -1"),
            *("n: list(int) = 1", "n: int = [1]", "n: {}", "n: {flot}", "n: {'a', float}", "n: {'a'} = 'b'"),
            *(
                "n: list(list(int))",
                "n: string = a",
                "n: type = float",
                "n: int = 1 f: 2",
                "n: {" + "'a" * 999,
            ),
        )
    ),
    {"inputs": ["x: float"], "outputs": ["x: float"]},
    {"inputs": ["x: n"], "attrs": ["n: int"]},
    {"inputs": ["x: n * L"], "attrs": ["n: int", "L: list(type)"]},
    {"inputs": [3]},
    {"name": "lower"},
    {"deprecation": "soon"},
    {"inputs": ["x: float"], "shape": lambda: ()},
]


@pytest.mark.parametrize("declaration", MALFORMED, ids=lambda x: str(x).partition("<")[0][:60])
def test_malformed_declarations_leave_nothing_behind(declaration):
    """REG-3"""
    with pytest.raises(errors.InvalidArgumentError):
        plugins.register_op(**{"name": "Bad", **declaration})
    assert not hasattr(tr.raw_ops, "Bad")


def test_without_a_shape_function_shapes_are_unknown():
    """REG-4, SHAPE-4. A graph can be built with no kernel."""
    vague = plugins.register_op("Vague", "x: float", "y: float")
    scalar = plugins.register_op("Scalar", "x: float", "y: float", shape=lambda x: [])
    with tr.Graph().as_default():
        x = tr.constant([1.0])
        assert (vague(x).shape.rank, scalar(x).shape.rank) == (None, 0)


def test_inference_runs_no_kernel():
    """SHAPE-1"""
    plugins.register_op(
        "Tally",
        ["x: T", "n: int32"],
        "y: T",
        "T: type",
        shape=lambda x, n: [*x, None if n.value is None else int(n.value)],
    )
    plugins.register_op("Same", "x: float", "y: float", shape=lambda x: x)
    plugins.register_kernel("Same")(lambda x: 1 / 0)
    assert plugins.infer_shapes("Tally", [[None, 2], [3]]) == [[None, 2, None]]
    assert plugins.infer_shapes("Tally", [tr.TensorSpec([5], tr.int64), np.int32(7)]) == [[5, 7]]
    assert plugins.infer_shapes("Same", [tr.constant([1.0])]) == [[1]]
    assert tr.function(lambda: tr.raw_ops.Same([1.0])).get_concrete_function().outputs[0].shape == [1]


@pytest.mark.parametrize(
    ("a", "b", "product"),
    [
        ([3, 2], [2, 4], [3, 4]),
        ([3, 2], None, [3, None]),
        ([None, 2], [2, 4], [None, 4]),
        (None, None, [None] * 2),
    ],
)
def test_inference_for_matmul(a, b, product):
    """SHAPE-2"""
    assert plugins.infer_shapes("MatMul", [a, b]) == [product]


def test_inference_finds_faults():
    """SHAPE-2"""
    assert plugins.infer_shapes("MatMul", [[3, 2], [3, 4]], transpose_a=True) == [[2, 4]]
    for inputs in ([[3, 2], [3, 4]], [[3, 2]], ["ab", None], [np.zeros((1, 1)), tr.ones([1, 1])]):
        with pytest.raises(errors.InvalidArgumentError, match="MatMul"):
            plugins.infer_shapes("MatMul", inputs)


def test_constants_count():
    """SHAPE-3"""
    assert plugins.infer_shapes("Reshape", [None, tr.constant([1, 6])]) == [[1, 6]]
    assert plugins.infer_shapes("Fill", [tr.constant([1, 1, 6]), None]) == [[1, 1, 6]]
    assert plugins.infer_shapes("ConcatV2", [[1, 2], [3, 2], np.int32(0)]) == [[4, 2]]
    make = plugins.register_op("Make", "dims: int32", "y: float", shape=lambda dims: dims.as_shape())
    traced = tr.function(lambda x: make(tr.shape(x))).get_concrete_function(tr.TensorSpec([None, 6]))
    assert traced.outputs[0].shape == [None, 6]


@pytest.mark.parametrize(
    ("check", "rank"), [("with_rank", 1), ("with_rank_at_least", 3), ("with_rank_at_most", 1)]
)
def test_shape_functions_assert_ranks(check, rank):
    """SHAPE-5"""
    ranked = plugins.register_op("Ranked", "x: float", "y: float", shape=lambda x: getattr(x, check)(rank))
    plugins.register_kernel("Ranked")(lambda x: x)
    assert plugins.infer_shapes("Ranked", [None])[0].is_compatible_with([1] * rank)
    for run in (ranked, tr.function(ranked)):
        with pytest.raises(errors.InvalidArgumentError, match="rank"):
            run(tr.ones([2, 2]))


def test_shape_functions_build_shapes():
    """SHAPE-6"""

    def shape(x, *, T):
        return [], [x[0]], x[1:-1], x[:1].concatenate([T.size]), [x[-1:], None]

    outputs = ["a: T", "b: T", "c: T", "d: T", "e: N * T"]
    plugins.register_op("Parts", "x: T", outputs, ["T: type", "N: int = 2"], shape=shape)
    found = plugins.infer_shapes("Parts", [[10, 20, 30, 40, 50]], T=tr.float64)
    assert found == [[], [10], [20, 30, 40], [10, 8], [50], None]


@pytest.mark.parametrize("result", [3, "ab", [1.5], [-2], [[1]]])
def test_what_is_not_a_shape_is_refused(result):
    plugins.register_op("Odd", [], "y: float", shape=lambda: result)
    with pytest.raises(errors.InvalidArgumentError, match="Odd"):
        plugins.infer_shapes("Odd", [])


def test_libraries_cannot_be_loaded(tmp_path):
    """REG-8"""
    with pytest.raises(errors.NotFoundError):
        tr.load_op_library(tmp_path / "ops.so")
    (tmp_path / "ops.so").write_bytes(b"\x7fELF")
    with pytest.raises(errors.UnimplementedError, match=r"C\+\+"):
        tr.load_op_library(str(tmp_path / "ops.so"))
