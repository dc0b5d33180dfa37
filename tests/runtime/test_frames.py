"""TF1 loops and conditionals, built node by node as TensorFlow's Python would."""

import numpy as np
import pytest

from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.graph.nodes import new_node
from tailrace.runtime.jit.tiering import POLICIES
from tests.support.cases import f32, i32
from tests.support.graphs import Runner, const, trace

every_mode = pytest.mark.parametrize("mode", POLICIES)


def times(frame, steps, step, x):
    """A loop that applies `step` to x and the number of steps."""
    limit = raw.Enter(steps, frame_name=frame, is_constant=True)
    enters = [raw.Enter(value, frame_name=frame) for value in (raw.Sub(steps, steps), x)]
    merges = [raw.Merge([enter, enter])[0] for enter in enters]
    goes_on = raw.LoopCond(raw.Less(merges[0], limit))
    (_, count), (final, x) = (raw.Switch(merge, goes_on) for merge in merges)
    following = raw.AddV2(count, raw.OnesLike(count)), step(x, limit)
    for merge, enter, value in zip(merges, enters, following, strict=True):
        merge.output.node.inputs = [enter.output, raw.NextIteration(value).output]
    return raw.Exit(final)


def after(first, x):
    copy = raw.Identity(x)
    copy.output.node.control_inputs = [first.output.node]
    return copy


@every_mode
def test_nested_loops_in_a_branch(mode):
    def body(x, n):
        taken = raw.Greater(n, 1)
        (skipped, x), (_, n) = raw.Switch(x, taken), raw.Switch(n, taken)
        doubled = times("outer", n, lambda x, n: times("inner", n, lambda x, _: raw.AddV2(x, x), x), x)
        return raw.Merge([skipped, doubled])[0]

    run = Runner(body, [f32(1), i32(0)], mode)
    assert [run(f32(1), i32(n))[0] for n in (1, 2, 3)] == [1, 2**4, 2**9]


@every_mode
def test_a_later_conditional_sees_the_same_random_numbers(mode):
    """As the gradient of a dropout in a conditional does."""

    def body(x, taken):
        skipped, x = raw.Switch(x, taken)
        mask = raw.RandomUniform(raw.Shape(x), dtype=dtypes.float32)
        forward = raw.Merge([skipped, raw.Mul(x, mask)])[0]
        skipped, slope = raw.Switch(forward, taken)
        return forward, raw.Merge([raw.Neg(skipped), raw.Mul(slope, mask)])[0]

    x = f32([1, 1, 1])
    run = Runner(body, [x, np.array(True)], mode)
    for _ in range(3):
        mask, squared = run(x, np.array(True))
        np.testing.assert_array_equal(squared, mask * mask)
        np.testing.assert_array_equal(run(x, np.array(False)), [x, -x])


@every_mode
def test_a_tensor_array_shows_a_write_that_was_only_waited_for(mode):
    def body(x, n):
        handle, flow = raw.TensorArrayV3(1, dtype=dtypes.float32, element_shape=[])
        written = raw.TensorArrayWriteV3(handle, 0, times("loop", n, lambda x, _: raw.AddV2(x, x), x), flow)
        index = after(raw.Identity(written), const(0, np.int32))
        return raw.TensorArrayReadV3(handle, index, flow, dtype=dtypes.float32)

    assert Runner(body, [f32(1), i32(0)], mode)(f32(1), i32(3))[0] == 8


@every_mode
def test_a_called_loop_in_a_branch(mode):
    def doubling(x, n):
        return times("loop", n, lambda x, _: raw.AddV2(x, x), x)

    def body(x, n):
        skipped, x = raw.Switch(x, raw.Greater(n, 1))
        callee = trace(doubling, x.dtype, n.dtype)[0]
        attrs = {"f": callee, "Tin": [x.dtype, n.dtype], "Tout": [x.dtype]}
        call = new_node("call", "PartitionedCall", [x.output, n.output], **attrs)
        return raw.Merge([skipped, *map(x.graph.symbol, call.outputs)])[0]

    run = Runner(body, [f32(1), i32(0)], mode)
    assert [run(f32(1), i32(n))[0] for n in (1, 2, 3)] == [1, 4, 8]


@every_mode
def test_a_loop_whose_body_was_optimised_away(mode):
    def body(x, goes_on):
        x, goes_on = (raw.Enter(value, frame_name="loop") for value in (x, goes_on))
        return raw.Exit(raw.Switch(x, raw.LoopCond(goes_on))[0])

    assert Runner(body, [f32(1), np.array(False)], mode)(f32(7), np.array(False))[0] == 7


@every_mode
def test_a_loop_that_lost_only_some_of_its_merges(mode):
    def body(x, n):
        final = times("loop", n, lambda x, _: raw.AddV2(x, x), x)
        goes_on = x.graph.symbol(final.output.node.inputs[0].node.inputs[1])
        return final, raw.Exit(raw.Switch(raw.Enter(raw.Neg(x), frame_name="loop"), goes_on)[0])

    assert list(Runner(body, [f32(1), i32(0)], mode)(f32(7), i32(0))) == [7, -7]


@every_mode
@pytest.mark.parametrize("count", [1, 3, 70])
def test_a_lowered_case(mode, count):
    def body(x, index):
        xs, ys = (
            map(
                x.graph.symbol,
                new_node("case", "_SwitchN", [y.output, index.output], T=y.dtype, num_outs=count).outputs,
            )
            for y in (x, raw.Square(x))
        )
        return raw.Merge([raw.AddV2(raw.Mul(x, k), y) for k, (x, y) in enumerate(zip(xs, ys, strict=True))])

    run = Runner(body, [f32(1), i32(0)], mode)
    for index in range(-1, count + 1):
        k = index if 0 <= index < count else count - 1
        assert list(run(f32(2), i32(index))) == [2 * k + 4, k]
