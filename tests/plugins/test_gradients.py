"""Registered gradients, and Python functions as ops."""

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors, plugins
from tests.plugins import programs
from tests.plugins.programs import gradient
from tests.support.recordings import plain, read_recording

RECORDED = read_recording(programs.RECORDING)
STAGES = pytest.mark.parametrize("stage", [lambda f: f, tr.function], ids=["eager", "traced"])


@pytest.fixture
def power():
    function = plugins.register_op("Power", "x: T", "y: T", ["T: type", "n: int = 3"], shape=lambda x: x)
    plugins.register_kernel("Power")(lambda x, n: x**n)
    return function


def power_gradient(op, dy):
    n = op.get_attr("n")
    return dy * n * tr.raw_ops.Power(op.inputs[0], n=n - 1)


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_programs_match_tensorflow(name, is_traced):
    assert programs.outcome(programs.PROGRAMS[name], tr, is_traced) == RECORDED[name][is_traced]


def test_a_gradient_is_registered_once(power):
    """GRAD-6"""
    with pytest.raises(errors.NotFoundError):
        plugins.lookup_gradient("Power")
    tr.RegisterGradient("Power")(power_gradient)
    tr.no_gradient("NotYetDeclared")
    for name in ("Power", "Exp", "ZerosLike", "NotYetDeclared"):
        with pytest.raises(errors.AlreadyExistsError):
            tr.RegisterGradient(name)(power_gradient)
        with pytest.raises(KeyError):
            tr.no_gradient(name)


@STAGES
def test_a_gradient_can_borrow_another(stage):
    """GRAD-6. It is registered before its op."""
    tr.RegisterGradient("Product")(plugins.lookup_gradient("Mul"))
    product = plugins.register_op("Product", ["x: T", "y: T"], "z: T", "T: type")
    plugins.register_kernel("Product")(np.multiply)
    assert [g.numpy().tolist() for g in gradient(tr, stage(product), [2.0, 3.0], 4.0)[1]] == [[4, 4], 5]


def test_a_gradient_sees_what_it_does_in_tensorflow():
    """GRAD-8"""
    assert plain(programs.seen_by_gradient(tr), programs.describe) == RECORDED["seen_by_gradient"]


@STAGES
def test_a_gradient_sees_inputs_outputs_and_default_attributes(stage):
    """GRAD-8"""
    attrs = ["T: type", "s: string = 'a'", "ks: list(int) = [1, 2]"]
    fork = plugins.register_op("Fork", "x: T", ["a: T", "b: T", "n: int32"], attrs)
    plugins.register_kernel("Fork")(lambda x: (x * 2, x * 3, x.size))

    @tr.RegisterGradient("Fork")
    def _(op, da, db, dn):
        assert [op.type, *map(op.get_attr, ["T", "s", "ks"]), dn] == ["Fork", tr.float32, b"a", [1, 2], None]
        with pytest.raises(ValueError):
            op.get_attr("absent")
        return da * op.outputs[0] / op.inputs[0] + db * 3

    assert gradient(tr, stage(lambda x: fork(x).a), [5.0])[1][0].numpy() == [2]


@STAGES
def test_higher_orders_and_the_checker_agree(power, stage):
    tr.RegisterGradient("Power")(power_gradient)
    x, f = tr.constant([1.5, -2.0], tr.float64), stage(lambda x: power(x))
    np.testing.assert_allclose(*tr.test.compute_gradient(f, [x]), atol=1e-5)
    with tr.GradientTape() as outer:
        outer.watch(x)
        with tr.GradientTape() as inner:
            inner.watch(x)
            y = f(x)
        dx = inner.gradient(y, x)
    assert outer.gradient(dx, x).numpy().tolist() == [9, -12]


@STAGES
def test_a_gradient_may_come_after_it_was_missed(power, stage):
    """GRAD-7"""
    f = stage(lambda x: tr.cond(x > 0, lambda: power(x), lambda: tr.constant(0.0)))
    with pytest.raises(LookupError, match="Power"):
        gradient(tr, f, 2.0)
    tr.RegisterGradient("Power")(power_gradient)
    assert float(gradient(tr, f, 2.0)[1][0]) == 12


@STAGES
def test_no_gradient(power, stage):
    """GRAD-7"""
    tr.no_gradient("Power")
    assert float(gradient(tr, stage(lambda x: power(x) + x), 2.0)[1][0]) == 1


@pytest.mark.parametrize(
    "wrong", [lambda op, dy: (dy, dy), lambda op, dy: dy[:1], lambda op, dy: tr.cast(dy, tr.float64)]
)
@STAGES
def test_wrong_gradients_are_refused(power, stage, wrong):
    tr.RegisterGradient("Power")(wrong)
    with pytest.raises(errors.InvalidArgumentError, match="gradient of op Power"):
        gradient(tr, stage(lambda x: power(x)), [1.0, 2.0])


def test_each_turn_of_a_loop_keeps_its_own_python_tape():
    def f(x, sin):
        return tr.while_loop(lambda k, x: k < 3, lambda k, x: (k + 1, tr.reshape(sin(x), [])), (0, x))[1]

    traced = tr.function(lambda x: f(x, tr.py_function(Tout=tr.float32)(tr.sin)))
    np.testing.assert_allclose(
        gradient(tr, traced, 1.0)[1], gradient(tr, lambda x: f(x, tr.sin), 1.0)[1], 1e-6
    )


def test_py_function_has_no_silent_second_derivative():
    x = tr.constant(2.0)
    with tr.GradientTape() as outer:
        outer.watch(x)
        with tr.GradientTape() as inner:
            inner.watch(x)
            y = tr.py_function(lambda a: a**3, [x], tr.float32)
        dx = inner.gradient(y, x)
    with pytest.raises(errors.UnimplementedError, match="first derivative"):
        outer.gradient(dx, x)


@pytest.mark.parametrize("wrap", [tr.py_function, tr.numpy_function])
def test_python_functions_neither_reach_files_nor_come_from_them(wrap, tmp_path):
    traced = tr.function(lambda x: wrap(abs, [x], tr.float32)).get_concrete_function(tr.TensorSpec([]))
    with pytest.raises(errors.UnimplementedError, match="cannot be saved"):
        traced.graph.as_graph_def()
    op_type = traced.outputs[0].op.inputs[0].op.type
    (path := tmp_path / "model.pbtxt").write_text(f"""node {{ name: "y" op: "{op_type}"
        attr {{ key: "Tin" value {{ list {{}} }} }}
        attr {{ key: "Tout" value {{ list {{ type: DT_FLOAT }} }} }}
        attr {{ key: "_callback" value {{ s: "abs" }} }} }}""")
    with pytest.raises(errors.UnimplementedError, match="only py_function"):
        tr.load(path).run("y:0")


def test_recompute_grad_keeps_nothing_and_runs_again():
    calls, x = [], tr.constant(3.0)
    square = tr.recompute_grad(lambda a, b, by: calls.append(1) or a * b * by)
    with tr.GradientTape() as tape:
        tape.watch(x)
        y = square(x, x, by=2.0)
    assert len(tape._tape.records) == len(calls) == 1
    assert (float(tape.gradient(y, x)), len(calls)) == (12, 2)
