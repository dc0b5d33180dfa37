"""An op's scalar expression gives exactly what its kernel gives, signed zeros and NaN included."""

import math

import numpy as np
import pytest

import tailrace.ops  # noqa: F401
from tailrace.core import dtypes, formulas, registry
from tailrace.core.expr import NATIVE_TYPES, Expr, constant
from tailrace.core.opdef import call_with_attrs
from tailrace.ops.common.numpy_extras import divide_toward_zero
from tests.support.cases import noise
from tests.support.edges import edge_values


def fused_multiply_add(x, factor, addend):
    return (np.float64(x) * factor + addend).astype(x.dtype)


def error_function(name):
    in_double = np.vectorize(getattr(math, name))
    return lambda x: getattr(formulas, name)(x, formulas.NUMPY_OPS) if x.itemsize == 4 else in_double(x)


MEANINGS = {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda x, y: x / y if x.dtype.kind == "f" else divide_toward_zero(x, y),
    "rem": np.fmod,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "max": np.maximum,
    "min": np.minimum,
    "select": np.where,
    "fma": fused_multiply_add,
    "erf": error_function("erf"),
    "erfc": error_function("erfc"),
}


def evaluate(expr, inputs):
    if expr.op == "input":
        return inputs[expr.data]
    if expr.op == "const":
        return expr.dtype.scalar(expr.value)
    operands = [evaluate(argument, inputs) for argument in expr.args]
    if expr.op == "cast":
        return operands[0].astype(expr.dtype.numpy)
    return (MEANINGS.get(expr.op) or getattr(np, expr.op))(*operands)


def variants():
    """Every op that has an expression, with each type that the compiler has."""
    compiled = sorted(NATIVE_TYPES, key=str)
    # Halves are computed in float32, as tests/compiler/test_halves.py checks.
    computed = [dtype for dtype in compiled if dtype not in (dtypes.float16, dtypes.bfloat16)]
    for op in registry.all_ops().values():
        if op.name == "Cast":
            yield from ((op, {"SrcT": source, "DstT": target}) for source in compiled for target in compiled)
        elif op.expr and not op.attrs:
            yield op, {}
        elif (
            op.expr
            and "T" in op.attrs
            and all(argument.type in ("T", dtypes.bool_) for argument in op.inputs)
        ):
            count = {"N": 3} if "N" in op.attrs else {}
            yield from ((op, {"T": t, **count}) for t in computed if t in op.attrs["T"].choices)


def assert_identical(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    if want.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got)[got == 0], np.signbit(want)[want == 0])


@pytest.mark.parametrize(
    ("op", "given"),
    [pytest.param(op, given, id="-".join([op.name, *map(str, given.values())])) for op, given in variants()],
)
def test_expression_matches_kernel(op, given):
    attrs = op.bind(given)
    types = [dtype for argument in op.inputs for dtype in argument.dtypes(attrs)]
    leaves = [Expr("input", dtype, data=index) for index, dtype in enumerate(types)]
    expr = call_with_attrs(op.expr, op.group(attrs, leaves), attrs)
    if op.name == "Pow" and types[0].is_integer:
        assert expr is None  # It could not refuse a negative exponent.
        return
    axes = [edge_values(dtype.numpy.name) for dtype in types]
    if types[-1].is_integer and op.name.endswith(("Div", "Mod")):
        axes[-1] = axes[-1][axes[-1] != 0]
    inputs = [grid.ravel() for grid in np.meshgrid(*axes)]
    with np.errstate(all="ignore"):
        want, got = op.instantiate(attrs)(*inputs), evaluate(expr, inputs)
    assert (expr.dtype,) == op.output_dtypes(attrs)
    assert_identical(got, want)


@pytest.mark.parametrize("exponent", [2, 3])
def test_small_constant_powers_are_products(exponent):
    op, x = registry.lookup("Pow"), edge_values("float32") / 3
    expr = op.expr(Expr("input", dtypes.float32, data=0), constant(exponent, dtypes.float32))
    assert expr.op == "mul"
    assert_identical(evaluate(expr, [x]), op.instantiate({"T": dtypes.float32})(x, np.array(exponent, "f")))


def in_numpy(function, x):
    return function(x, formulas.NUMPY_OPS)


def as_expression(function, x):
    return evaluate(function(Expr("input", dtypes.float32, data=0), formulas.EXPR_OPS), [x])


@pytest.mark.parametrize("run", [in_numpy, as_expression])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions_keep_their_stated_accuracy(name, run):
    x = np.concatenate([np.linspace(-6, 9.1, 100_001), np.geomspace(1e-30, 1, 1000)]).astype(np.float32)
    exact = np.vectorize(getattr(math, name))(x.astype(np.float64))
    units = np.abs(run(getattr(formulas, name), x) - exact) / np.spacing(np.abs(exact).astype(np.float32))
    assert units.max() <= 9


@pytest.mark.parametrize("run", [in_numpy, as_expression])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions_are_exact_at_their_limits(name, run):
    x = np.array([np.nan, -np.inf, -3e38, -4, -0.0, 0, 11, 3e38, np.inf], np.float32)
    with np.errstate(all="ignore"):
        got = run(getattr(formulas, name), x)
    assert_identical(got, np.array([getattr(math, name)(value) for value in x], np.float32))


def test_large_inputs_are_computed_in_blocks_without_seams():
    x = noise(3, 20_001).T
    kernel = registry.lookup("Erfc").instantiate({"T": dtypes.float32})
    assert_identical(kernel(x), np.concatenate([kernel(part) for part in np.array_split(x, 100)]))
