"""One general program answers for every length from 1 up, whatever sample it was compiled with."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler import backend_for
from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.ir.program import ProgramArgument
from tailrace.compiler.pipeline import compile_function
from tailrace.core.sizes import Space
from tailrace.core.static import Static
from tailrace.graph.passes.prepare import prepare
from tests.support.cases import noise
from tests.support.graphs import Runner, fenced_copy, fenced_memory, trace
from tests.support.targets import compile_for


def general(body, sample, rest, target=None):
    """For an input whose leading lengths vary. Gives the program, and a way to run it natively."""
    space, (traced, _) = Space(), trace(body, tr.float32)
    shape = (*(space.given(k, n) for k, n in enumerate(sample)), *rest)
    function = prepare("f", {x: x.dtype for x in traced.params}, traced.results)
    arguments = [ProgramArgument(Static(tr.float32, shape), False)]
    program = compile_function(function, arguments, CompileOptions(target, 2))
    bound = backend_for().load(program).bind([])
    return program, lambda x: bound.run([fenced_copy(x)], None, x.shape[: len(sample)])


def assert_serves(body, sample, rest, calls):
    with fenced_memory():
        program, run = general(body, sample, rest)
        interpreted = Runner(body, [noise(*sample, *rest)], "never")
        for lengths in calls:
            results = run(x := noise(*lengths, *rest))
            assert results is not None, f"{lengths} were refused"
            for got, want in zip(results, interpreted(x), strict=True):
                np.testing.assert_allclose(got, want, rtol=0, atol=3e-5 * abs(want).max(initial=1))
    return program


@pytest.mark.parametrize("columns", [10, 80, 168])
def test_a_product_of_any_number_of_rows(machine, columns):
    assert_serves(
        lambda x: tr.nn.relu(x @ noise(40, columns)), [37], [40], [[n] for n in (*range(1, 14), 2000)]
    )


def test_large_weights_meet_any_number_of_rows_in_blocks():
    weights = noise(900, 192)
    assert_serves(lambda x: x @ weights, [13], [900], [[n] for n in (1, 13, 76, 85, 99, 170, 401)])


def test_attention_is_a_pipeline_at_every_length():
    def attend(x):
        return tr.nn.softmax(tr.matmul(x, tr.sin(x), transpose_b=True)) @ tr.cos(x)

    program = assert_serves(attend, [3, 37], [16], [(1, 1), (2, 3), (1, 16), (3, 25), (2, 97), (1, 401)])
    assert any("pipeline" in step.detail for step in program.call)


def test_windows_over_an_image_of_any_size():
    def network(x):
        x = tr.nn.depthwise_conv2d(x, noise(3, 3, 8, 1), [1, 2, 2, 1], "SAME")
        y = tr.nn.conv2d(tr.nn.max_pool2d(x, 2, 2, "SAME"), noise(1, 1, 8, 8), 2, "SAME")
        size = tr.shape(y) * [1, 2, 2, 1]
        return x, tr.nn.conv2d_transpose(y, noise(3, 3, 8, 8), size, 2)

    assert_serves(network, [3, 37, 41], [8], [(1, 1, 1), (2, 2, 9), (1, 7, 11), (1, 8, 12), (2, 16, 30)])


@pytest.mark.parametrize("mode", ["REFLECT", "CONSTANT"])
def test_an_image_is_padded_to_a_multiple_whether_or_not_it_is_one(mode):
    def network(x):
        rows, columns = -tr.shape(x)[1] % 4, -tr.shape(x)[2] % 4
        margins = [[0, 0], [0, rows], [columns // 2, columns - columns // 2], [0, 0]]
        y = tr.nn.conv2d(tr.pad(x, margins, mode), noise(3, 3, 3, 4), 1, "SAME")
        return tr.nn.conv2d(tr.concat([tr.sin(y), y], -1), noise(3, 3, 8, 4), 2, "SAME")

    assert_serves(network, [3, 37, 41], [3], [(1, 4, 4), (2, 5, 6), (1, 8, 7), (3, 7, 12), (1, 30, 33)])


def test_a_transposed_convolution_restores_odd_and_even_sizes():
    def network(x):
        y = tr.nn.conv2d_transpose(x[:, ::2, ::2], noise(3, 3, 8, 8), tr.shape(x), 2)
        return tr.nn.relu(y + noise(8))

    assert_serves(network, [3, 37, 41], [8], [(1, 2, 2), (2, 5, 6), (1, 8, 7), (3, 9, 13)])


def test_the_gradient_of_a_filter_for_any_batch():
    def gradient(x):
        attrs = {"filter_sizes": [3, 3, 8, 8], "strides": [1] * 4, "padding": "SAME"}
        return tr.raw_ops.Conv2DBackpropFilter(input=x, out_backprop=tr.sin(x), **attrs)

    assert_serves(gradient, [3], [5, 6, 8], [[1], [2], [16]])


@pytest.mark.parametrize("sample", [37, 5001])
def test_reductions_of_any_length(sample):
    def totals(x):
        return tr.reduce_sum(x), tr.reduce_mean(x, 0), tr.reduce_max(x), tr.nn.softmax(tr.reshape(x, [1, -1]))

    assert_serves(totals, [sample], [3], [[n] for n in (1, 2, 341, 1023, 1024, 1025, 2048, 20_001)])


def test_a_weight_is_packed_alike_for_any_rows():
    def packs(rows):
        program = compile_for(
            loader.TARGETS["avx2"], tr.matmul, [noise(rows, 64), noise(64, 96)], weights=[1]
        )
        return program.packs

    assert packs(1) == packs(2) == packs(5) == packs(100)
