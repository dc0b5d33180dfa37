"""Every op's gradient is TensorFlow's and the numerical checker's, however it is run.

A table is a module here with a dict CASES. `python -m tools.record gradients/TABLE` records it.

    CASES = {
        "broadcast": case("Mul", noise(2, 3), noise(3)),  # as in tests/ops, whose rows can be reused
        "tie": row(case("Maximum", f32([1]), f32([1])), numerical=0),
    }

`case` is from tests.support.cases and `row` from tests.support.gradient_cases. Every float or complex
input is watched, and every such output gets a seeded upstream gradient. The second derivatives are with
respect to the inputs and to those upstream gradients; where TensorFlow has none, the recorder says so and
only the first are checked. A first derivative must be None where TensorFlow's is; in a second one, None
and zeros are the same. `row` takes these options, in which positions count the members of lists singly:

    numerical=0     No numerical check: for a kink, a tie, a value that is not finite, or a gradient that
                    is deliberately not the true one. With 1, only the first derivative is checked.
    tensorflow=0    The same for the comparison with TensorFlow, where it is wrong or has no gradient.
                    The traced runs are then compared with the eager one. Say why in a comment.
    wrt=(0, 2)      Watch only these inputs.
    outputs=(0,)    Differentiate only these outputs.
    constants=(1,)  These inputs stay constants in the runs that feed the others, axes and shapes included.
    sparse=True     The first watched input's gradient must be IndexedSlices.

An op on variables, lists or functions cannot be a row: test it elsewhere, and list it in test_coverage.py.
"""

from functools import cache, partial

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import dispatch, registry
from tailrace.core.dispatch import raw
from tailrace.core.errors import OpError
from tests.support import gradient_cases as cases
from tests.support.cases import TOLERANCES, assert_close
from tests.support.tiers import checked_tier

ROWS = [pytest.param(t, name, id=f"{t}-{name}") for t in cases.table_names() for name in cases.read_table(t)]

# What a trace knows of a shape, whether it is fed the inputs that are not watched, and the highest order.
TRACES = {
    "compiled": (lambda shape: shape, False, 1),
    "unknown_dims": (lambda shape: [None] * len(shape), False, 2),
    "unknown_rank": (lambda shape: None, False, 1),
    "fed_unknown_dims": (lambda shape: [None] * len(shape), True, 1),
    "fed_unknown_rank": (lambda shape: None, True, 2),
}
# How much more a derivative may be off than an op, of which it takes several in another order.
SLACK = (4, 16)
# Rows that are left to the interpreter in part, although all their ops have native rules for their types.
NOT_NATIVE = {
    "the rules take no diagonal but the main one": "diagonals-*_band",
    "or these attributes": "gathering-nd_miss_ignored products-diagonal_times products-trace",
    "or these shapes": "losses-sparse_empty",
}


def run(case, inputs):
    return dispatch.execute(registry.lookup(case.op), inputs, case.attrs)


def operands(row, arrays):
    """The inputs, the upstream gradients, and the weights of the first derivatives."""
    inputs = [*map(tr.constant, arrays)]
    targets, sources = row.targets(run(row.case, row.regrouped(inputs))), [inputs[k] for k in row.watched()]
    assert targets and sources, "the row has nothing to differentiate"
    return inputs, *([*map(tr.constant, cases.seeded_like(*x))] for x in ((targets, 1), (sources, 2)))


def derivatives(row, order, inputs, upstream, weights):
    """A list for each order up to this one."""
    found = [cases.first_derivatives(tr, run, row, inputs, upstream)]
    assert not row.sparse or isinstance(found[0][0], tr.IndexedSlices)
    if order == 2:
        found.append(cases.second_derivatives(tr, run, row, inputs, upstream, weights))
    return [[None if g is None else tr.convert_to_tensor(g) for g in gradients] for gradients in found]


@cache
def expected(table, name):
    """TensorFlow's derivatives. Where the row trusts only the checker, our eager ones stand in."""
    row, recorded = cases.read_table(table)[name], cases.recorded_derivatives(table, name)
    if len(recorded) < row.tensorflow or len(recorded) >= row.numerical:
        assert recorded, "TensorFlow gave no gradient; see what the recorder prints"
        return recorded
    ours = derivatives(row, row.numerical, *operands(row, row.flat_inputs()))
    return [*recorded, *(cases.as_arrays(tr, order) for order in ours[len(recorded) :])]


def assert_same(found, wanted):
    for order, (gradients, references) in enumerate(zip(found, wanted, strict=True)):
        for k, (got, want) in enumerate(zip(cases.as_arrays(tr, gradients), references, strict=True)):
            if got is None or want is None:
                other = want if got is None else got
                assert other is None or (order and not other.any()), f"order {order + 1}, source {k}"
            elif order and not (abs(want) > tolerance(want)).any():  # What cancels leaves only rounding.
                assert_close(got + np.ones_like(got), want + np.ones_like(want), tolerance(want) * SLACK[1])
            else:
                assert_close(got, want, tolerance(want) * SLACK[order])


def tolerance(x):
    return TOLERANCES.get(x.dtype.name, 1e-11)


@pytest.mark.parametrize(("table", "name"), ROWS)
def test_eager(table, name):
    """GRAD-10, GRAD-11, GRAD-12."""
    row, wanted = cases.read_table(table)[name], expected(table, name)
    assert_same(derivatives(row, len(wanted), *operands(row, row.flat_inputs())), wanted)


@pytest.mark.parametrize("trace", TRACES)
@pytest.mark.parametrize(("table", "name"), ROWS)
def test_traced(table, name, trace, monkeypatch):
    """GRAD-10, GRAD-11, GRAD-12."""
    monkeypatch.setenv("TAILRACE_JIT", "always" if trace == "compiled" else "never")
    (known_of, feeds_all, order), row = TRACES[trace], cases.read_table(table)[name]
    wanted = expected(table, name)[:order]
    inputs, upstream, weights = operands(row, row.flat_inputs())
    fed = [k for k in range(len(inputs)) if k in row.watched() or (feeds_all and k not in row.constants)]

    def body(values, upstream, weights):
        given = dict(zip(fed, values, strict=True))
        inner = [given[k] if k in given else tr.constant(x) for k, x in enumerate(row.flat_inputs())]
        return derivatives(row, len(wanted), inner, upstream, weights)

    arguments = [inputs[k] for k in fed], upstream, weights
    signature = [[tr.TensorSpec(known_of(x.dims), x.dtype) for x in group] for group in arguments]
    with checked_tier(f"{table}-{name}", NOT_NATIVE, trace == "compiled"):
        assert_same(tr.function(body, input_signature=signature)(*arguments), wanted)


def widened(x):
    return x.astype("complex128" if x.dtype.kind == "c" else "float64") if cases.is_inexact(x.dtype) else x


def inner_product(tensors, others):
    pairs = [(x, y) for x, y in zip(tensors, others, strict=True) if x is not None]
    return sum(
        (np.vdot(widened(np.asarray(x)), widened(np.asarray(y))).real for x, y in pairs), np.float64(0)
    )


@pytest.mark.parametrize(
    ("table", "name"), [p for p in ROWS if cases.read_table(p.values[0])[p.values[1]].numerical]
)
def test_agrees_with_the_checker(table, name):
    """GRAD-14: along a random direction for each source, in double precision if the op has it."""
    row = cases.read_table(table)[name]
    try:
        inputs, upstream, weights = operands(row, map(widened, row.flat_inputs()))
    except OpError:
        inputs, upstream, weights = operands(row, row.flat_inputs())
    sources = [*(inputs[k] for k in row.watched()), *upstream]
    is_double = all(x.dtype in (tr.float64, tr.complex128) for x in sources)
    delta, bound = (1e-6, 1e-5) if is_double else (1e-3, 1e-2)
    directions = [*map(tr.constant, cases.seeded_like(sources, 3))]

    def value(order, k, distance):
        moved = sources[k] + raw.Cast(distance, DstT=sources[k].dtype) * directions[k]
        xs, dys = ([moved if x is sources[k] else x for x in group] for group in (inputs, upstream))
        if order == 1:
            return inner_product(row.targets(run(row.case, row.regrouped(xs))), dys)
        return inner_product(derivatives(row, 1, xs, dys, weights)[0], weights)

    highest = min(row.numerical, len(expected(table, name)))
    for order, gradients in enumerate(derivatives(row, highest, inputs, upstream, weights), 1):
        for k, gradient in enumerate(gradients):
            if order == 2 or gradient is not None:  # That None is right, the recording says.
                slope = tr.test.numerical_gradient(partial(value, order, k), [np.float64(0)], delta=delta)
                along = inner_product([gradient], [directions[k]])
                assert along == pytest.approx(float(slope), rel=bound, abs=bound), (
                    f"order {order}, source {k}"
                )
