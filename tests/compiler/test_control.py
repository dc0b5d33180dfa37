"""Loops, branches, lists and checks inside one native program."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import dtypes, errors
from tailrace.core.dispatch import raw
from tests.support.cases import f32, i32, noise
from tests.support.graphs import Runner, assert_compiles, const, if_else, trace, while_loop

FLOAT = {"element_dtype": dtypes.float32}


def counted(steps, step, state):
    def body(i, n, *rest):
        return raw.AddV2(i, 1), n, *step(i, *rest)

    return while_loop(lambda i, n, *_: raw.Less(i, n), body, [const(0, np.int32), steps, *state])[2:]


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_recurrence_over_lists(machine, steps):
    def cell(i, h, inputs, outputs, w):
        h = raw.Tanh(raw.AddV2(raw.MatMul(raw.TensorListGetItem(inputs, i, [-1, 9], **FLOAT), w), h))
        return h, inputs, raw.TensorListSetItem(outputs, i, h), w

    def rnn(x, h, n):
        lists = raw.TensorListFromTensor(x, [-1, 9]), raw.TensorListReserve([-1, 19], 5, **FLOAT)
        h, _, outputs, _ = counted(n, cell, [h, *lists, const(noise(9, 19))])
        return h, raw.TensorListStack(outputs, [3, 19], **FLOAT)

    assert_compiles(rnn, noise(5, 3, 9), noise(3, 19), i32(steps))


def test_loop_variables_change_together(machine):
    def step(_, a, b, c):
        return b, raw.Transpose(a, [1, 0]), raw.AddV2(raw.ReverseV2(c, [0]), a)

    assert_compiles(
        lambda n, *state: counted(n, step, state), i32(5), *(noise(17, 17, seed=s) for s in range(3))
    )


def test_a_list_can_be_read_while_it_is_written(machine):
    def step(i, items):
        get = lambda source, k: raw.TensorListGetItem(source, k, -1, **FLOAT)  # noqa: E731
        changed = raw.TensorListSetItem(
            items, raw.AddV2(i, 1), raw.AddV2(get(items, i), get(items, raw.AddV2(i, 1)))
        )
        return [raw.TensorListSetItem(changed, 0, get(changed, raw.AddV2(i, 1)))]

    def running_sum(x, n):
        return raw.TensorListStack(counted(n, step, [raw.TensorListFromTensor(x, -1)])[0], -1, **FLOAT)

    assert_compiles(running_sum, noise(6, 5), i32(5))


def test_nested_loops_and_branches(machine):
    def inner(j, x, scale):
        halve, grow = (lambda v, s: raw.Mul(v, 0.5)), (lambda v, s: raw.AddV2(v, raw.Exp(s)))
        return if_else(raw.Greater(raw.Max(x, 0), 3), halve, grow, [x, scale])[0], scale

    def outer(i, x, scale):
        return counted(i, inner, [x, raw.Mul(scale, raw.Cast(i, DstT=dtypes.float32))])[0], scale

    assert_compiles(
        lambda n, x, scale: counted(n, outer, [x, scale])[0], i32(6), noise(37), noise(37, seed=1) / 8
    )


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 9])
def test_case(index):
    branches = [trace(lambda x, op=op: op(x), dtypes.float32)[0] for op in (raw.Neg, raw.Abs, raw.Square)]
    assert_compiles(
        lambda k, x: raw.Case(k, [x], branches=branches, Tout=[dtypes.float32]), i32(index), noise(4)
    )


def test_invariant_work_leaves_the_loop():
    def step(_, x, w):
        return raw.AddV2(x, raw.Erf(w)), w

    found = assert_compiles(
        lambda n, x, w: counted(n, step, [x, w])[0], i32(10), noise(40), noise(40, seed=1)
    )
    assert [kernel.runs for kernel in found.kernels if "Erf" in kernel.step.detail] == [1]


@pytest.mark.parametrize("direction", [1, -1])
def test_products_of_each_turns_input_are_taken_before_the_loop(machine, direction):
    def step(_, at, h, inputs):
        row = raw.MatMul(raw.TensorListGetItem(inputs, at, [-1, 9], **FLOAT), noise(9, 19))
        return raw.AddV2(at, direction), raw.Tanh(raw.AddV2(row, raw.MatMul(h, noise(19, 19)))), inputs

    def rnn(x, h, first, n):
        return counted(n, step, [first, h, raw.TensorListFromTensor(x, [-1, 9])])[1]

    found = assert_compiles(rnn, noise(7, 3, 9), noise(3, 19), i32(3 - 2 * direction), i32(5))
    assert sorted(kernel.runs for kernel in found.kernels if "MatMul" in kernel.step.detail) == [1, 5]


STEPS = {
    "elementwise": lambda a, b: (raw.AddV2(a, b), raw.Mul(b, 0.5)),
    "later_reader": lambda a, b: (raw.Mul(a, 0.5), raw.AddV2(a, b)),
    "own_neighbours": lambda a, b: (raw.AddV2(a, raw.ReverseV2(a, [1])), b),
    "own_sum": lambda a, b: (raw.Sub(a, raw.Mean(a, [1], keep_dims=True)), b),
    "own_product": lambda a, b: (raw.AddV2(a, raw.Tanh(raw.MatMul(a, b))), b),
    "product_then_self": lambda a, b: (raw.AddV2(a, raw.MatMul(b, b)), raw.Neg(b)),
}


@pytest.mark.parametrize("name", STEPS)
def test_state_is_updated_in_place_only_where_that_is_safe(machine, name):
    a, b = noise(37, 37), noise(37, 37, seed=1) / 8
    assert_compiles(lambda n, *state: counted(n, lambda _, *x: STEPS[name](*x), state), i32(4), a, b)


def guarded(x, k):
    raw.Assert(raw.Less(k, 3), [const(b"too large:", object), k])
    return raw.Neg(x)


CHECKED = {
    "gather": (lambda x, k: raw.GatherV2(x, k, 0), 3, "is 3"),
    "gather_negative": (lambda x, k: raw.GatherV2(x, k, 0), -1, "is -1"),
    "unused_part_of_gather": (
        lambda x, k: raw.Unpack(raw.GatherV2(x, raw.Pack([0, k]), 0), num=2)[0],
        7,
        "is 7",
    ),
    "index": (
        lambda x, k: raw.StridedSlice(x, raw.Pack([k]), raw.Pack([k]), [1], shrink_axis_mask=1),
        -4,
        "-4",
    ),
    "window": (lambda x, k: raw.Slice(x, raw.Pack([k]), [1]), 3, "3"),
    "divisor": (lambda x, k: raw.FloorDiv(raw.Cast(x, DstT=dtypes.int32), k), 0, "zero"),
    "assertion": (guarded, 4, "too large: 4"),
    "list": (
        lambda x, k: raw.TensorListGetItem(raw.TensorListFromTensor(x, -1), k, -1, **FLOAT),
        3,
        "index 3",
    ),
}


@pytest.mark.parametrize("name", CHECKED)
def test_checks_raise_the_interpreters_errors(name):
    """CORE-2"""
    body, bad, words = CHECKED[name]
    x, messages = f32([1, 2, 3]), []
    assert_compiles(body, x, i32(2))
    for mode in ("always", "never"):
        runner = Runner(body, [x, i32(0)], mode)
        with pytest.raises(errors.InvalidArgumentError, match=words) as caught:
            runner(x, i32(bad))
        messages.append(str(caught.value))
        assert len(runner(x, i32(2))) == 1
    assert messages[0] == messages[1] and messages[0].startswith("node ")


def test_a_check_in_the_branch_not_taken_is_silent():
    def lookup(x, k):
        return if_else(
            raw.Less(k, 3), lambda x, k: raw.GatherV2(x, k, 0), lambda x, k: const(0, np.float32), [x, k]
        )

    assert_compiles(lookup, f32([1, 2, 3]), i32(1000))


@pytest.mark.parametrize("k", [0, 2, -1])
def test_indexing_by_a_computed_position(machine, k):
    def pick(x, k):
        begin, end = raw.Pack([1, k]), raw.Pack([0, raw.AddV2(k, 1)])
        column = raw.StridedSlice(x, begin, end, [2, 1], end_mask=1, shrink_axis_mask=2)
        return column, raw.Slice(x, raw.Pack([raw.Abs(k), 0, raw.Abs(k)]), [3, -1, 17])

    assert_compiles(pick, noise(7, 3, 21), i32(k))


@pytest.mark.parametrize("row", [(), (1,), (37,), (3, 16)])
@pytest.mark.parametrize("same", [False, True])
def test_scatters_with_repeated_positions(machine, row, same):
    def scatters(x, ids):
        ids = raw.ZerosLike(ids) if same else ids
        places, data = (
            raw.ExpandDims(raw.Abs(ids), 1),
            raw.Transpose(raw.Tanh(x), np.roll(range(1 + len(row)), 1)),
        )
        sums = raw.UnsortedSegmentSum(data, ids, 21)
        replaced = raw.TensorScatterUpdate(sums, places, data)
        corner = raw.Fill([1 + len(row)], raw.Max(ids, 0))
        return (
            raw.Relu(sums),
            raw.TensorScatterSub(replaced, places, data),
            raw.XlaDynamicUpdateSlice(data, sums, corner),
        )

    assert_compiles(scatters, noise(*row, 200), noise(200, dtype="int32"))


def test_variables_that_start_as_one_tensor_go_their_own_ways():
    def body(x):
        start = tr.tanh(x @ noise(8, 8))
        return tr.while_loop(lambda i, *_: i < 3, lambda i, h, c: (i + 1, h * c, c + 1), (0, start, start))

    assert_compiles(body, noise(5, 8))
