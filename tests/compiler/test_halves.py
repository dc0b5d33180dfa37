"""float16 and bfloat16 round where TensorFlow rounds, on every target and through every tile."""

import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler.cpu.target import TARGETS
from tailrace.core import dtypes, registry
from tailrace.core.dispatch import raw
from tailrace.ops.common import halves
from tailrace.ops.common.blocks import in_blocks
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.exact_halves import half_holding
from tests.support.cases import noise
from tests.support.graphs import Runner, const, if_else, run_natively, while_loop
from tests.support.targets import compile_for, use_target

HALVES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}
each_half = pytest.mark.parametrize("half", HALVES.values(), ids=HALVES)


def every_value(half):
    return np.arange(1 << 16, dtype=np.uint16).view(half)


def hard_to_round(half):
    """Each value, each tie between neighbours, and the float32 on either side of those."""
    with np.errstate(all="ignore"):
        values = every_value(half).astype(np.float32)
        ties = values[:-1] + (values[1:] - values[:-1]) / 2
        x = np.concatenate([values, ties, np.float32([65520, -65520, 3.4e38, 3.3961775e38])])
    return np.concatenate([(x.view(np.int32) + step).view(np.float32) for step in (-1, 0, 1)])


def assert_same(got, want):
    """Bit for bit, except that all NaNs are alike."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    with np.errstate(all="ignore"):
        a, b = (np.where(x == x, x.view(f"u{x.itemsize}"), 1) for x in (got, want))
    np.testing.assert_array_equal(a, b)


def assert_as_interpreted(body, *inputs):
    results, found = run_natively(body, *inputs)
    for got, want in zip(results, Runner(body, inputs, "never")(*inputs), strict=True):
        assert_same(got, want)
    return " ".join(map(str, found.kernels))


def interpreted(op, x):
    return Runner(lambda x: op(x), [x], "never")(x)[0]


def whole(half, *shape, seed=0):
    """Their float32 sums are exact in any order, and need rounding."""
    return np.rint(9 * noise(*shape, seed=seed)).astype(half)


@each_half
@pytest.mark.parametrize("cpu", ["sse2", "avx2", "avx512"])
def test_casts_of_every_value(cpu, half, monkeypatch):
    use_target(monkeypatch, cpu)
    x, narrow = hard_to_round(half), every_value(half)

    def casts(x, y, same):
        return [tr.cast(x, y.dtype), tr.cast(y, x.dtype), tr.cast(tr.cast(same, y.dtype), x.dtype)]

    results, _ = run_natively(casts, x, narrow, x)
    with np.errstate(all="ignore"):
        assert_same(results[0], x.astype(half))
        assert_same(results[1], narrow.astype(np.float32))
        assert_same(results[2], x.astype(half).astype(np.float32))


def test_the_interpreter_casts_as_numpy_does():
    x = hard_to_round(np.float16)
    with np.errstate(all="ignore"):
        narrow = every_value(np.float16)
        finite = narrow[np.isfinite(narrow)]
        turned = x[: 300 * 400].reshape(300, 400).T, finite.reshape(62, -1).T
        for part in (x, x[abs(x) < 65520], narrow, finite, *turned):
            dtype = np.float32 if part.dtype == np.float16 else np.float16
            assert_same(halves.astype(part, dtype), part.astype(dtype))


@each_half
def test_the_interpreter_looks_up_what_it_would_compute(half):
    x = np.random.default_rng(0).permutation(every_value(half))
    for op in (raw.Tanh, raw.Relu6, raw.IsFinite):
        parts = [interpreted(op, part) for part in np.split(x, 16)]
        assert_same(interpreted(op, x.reshape(256, 256).T).T.ravel(), np.concatenate(parts))


@each_half
@pytest.mark.parametrize("op", [raw.Relu, raw.Relu6])
def test_the_interpreter_rectifies_by_bits(half, op):
    every = every_value(half)
    is_number = ~np.isnan(every.astype(np.float32))
    for x in (every[is_number], every[is_number | np.signbit(every)], every[is_number | ~np.signbit(every)]):
        parts = [interpreted(op, part) for part in np.array_split(x, 16)]
        assert_same(interpreted(op, x), np.concatenate(parts))


@pytest.mark.parametrize(
    "other", [(), (1,), (70,), (1, 1, 70), (31, 70), (31, 1), (60, 31, 70), (1, 1, 1, 70)]
)
def test_blocks_broadcast_as_numpy_does(other):
    rng = np.random.default_rng(0)
    x, y = rng.random((60, 31, 70)), np.asarray(rng.random(other))
    for operands in ((x, y), (y, x), (np.asfortranarray(x), y)):
        np.testing.assert_array_equal(in_blocks(np.subtract, *operands), np.subtract(*operands), strict=True)


@each_half
def test_casts_from_wide_types_go_through_float32(half):
    """The tables allow a half to be off by its last bit, which is all that a single rounding changes."""
    tie = 1 + float(ml_dtypes.finfo(half).eps) / 2
    inputs = [np.array([tie + 2**-30, -tie - 2**-30])]
    inputs += [
        np.array([int(tie * 2**30) + 1], dtype) for dtype in (np.int32, np.uint32, np.int64, np.uint64)
    ]

    def casts(*xs):
        return [tr.cast(x, dtypes.from_numpy(np.dtype(half))) for x in xs]

    assert_as_interpreted(casts, *inputs)
    assert Runner(casts, inputs, "never")(*inputs)[0].tolist() == [1, -1]


def elementwise_variants(dtype):
    """Each op that has a formula for the type, with its defaults and with floats that no half holds."""
    for op in registry.all_ops().values():
        is_uniform = op.expr and all(x.type == "T" and not x.is_list for x in op.inputs)
        if is_uniform and dtype in op.attrs["T"].choices:
            yield op, {}
            if floats := [name for name, attr in op.attrs.items() if attr.kind == "float"]:
                yield from ((op, dict.fromkeys(floats, value)) for value in (0.1, 1.7, -0.3001))


@each_half
def test_every_elementwise_op_rounds_as_the_interpreter_does(half):
    inputs = [(2 * noise(1000, seed=seed)).astype(half) for seed in range(3)]
    variants = list(elementwise_variants(dtypes.from_numpy(np.dtype(half))))

    def body(*xs):
        return [getattr(raw, op.name)(*xs[: len(op.inputs)], **attrs) for op, attrs in variants]

    results, _ = run_natively(body, *inputs)
    assert len(variants) > 60
    for (op, attrs), got, want in zip(variants, results, Runner(body, inputs, "never")(*inputs), strict=True):
        with np.errstate(all="ignore"):
            differs = (got != want) & ((got == got) | (want == want))
        assert differs.sum() <= 4, (op.name, attrs)  # Two approximations may fall on either side of a tie.


@each_half
def test_fused_ops_each_round(half):
    def body(x, y):
        big = x * const(300, half)
        rounded = tr.cast(x / y, tr.float32)
        return [big * big - big, (x + y) - y, rounded, tr.cast(x * y, tr.int32), tr.equal(x + y, y), x // y]

    kernels = assert_as_interpreted(body, noise(5, 37).astype(half), (100 * noise(37, seed=1)).astype(half))
    assert re.search(r"AddV2 Sub", kernels)


@each_half
@pytest.mark.parametrize("cpu", ["sse2", "avx2", "zen5"])
def test_tiles_with_their_epilogues(cpu, half, monkeypatch):
    def layers(x):
        y = raw.Conv2D(x, whole(half, 3, 3, 5, 16), **SAME) * const(1 / 32, half)
        y = raw.Relu6(tr.round(y))
        y = raw.DepthwiseConv2dNative(y, whole(half, 3, 3, 16, 1), **SAME) + whole(half, 16)
        return raw.MaxPool(y, ksize=[1, 2, 2, 1], **SAME)

    use_target(monkeypatch, cpu)
    kernels = assert_as_interpreted(layers, whole(half, 1, 4, 5, 5))
    assert "product" in kernels and "depthwise" in kernels


@each_half
@pytest.mark.parametrize("cpu", ["avx2", "avx512"])
def test_transposes_keep_every_value(cpu, half, monkeypatch):
    use_target(monkeypatch, cpu)
    x = every_value(half)[: 3 * 150 * 145].reshape(3, 150, 145)
    assert_as_interpreted(lambda x: [y := tr.transpose(x, [0, 2, 1]), tr.cast(y, tr.float32)], x)


@pytest.mark.parametrize("depth", [64, 67, 2101])
def test_products_of_bfloat16_take_two_terms_at_once(depth, monkeypatch):
    half, shown = HALVES["bfloat16"], {}
    x, weights = whole(half, 9, depth), whole(half, depth, 70, seed=1)
    x[0, depth // 2], x[1, -1], weights[depth // 2, 3] = np.inf, np.nan, -np.inf
    assert compile_for(TARGETS["zen5"], tr.matmul, [x, weights], shown.__setitem__, weights=[1]).code
    assert "dpbf16ps" in shown["llvm"]
    use_target(monkeypatch, "zen5")
    assert_as_interpreted(lambda x: x @ weights, x)


@pytest.mark.parametrize("dtype", [*HALVES.values(), np.int8, np.uint8])
def test_large_weights_stay_narrow(dtype):
    weights, x = abs(whole(np.float32, 512, 528)).astype(dtype), whole(np.float32, 2, 512)

    def body(x, weights=weights):
        return x @ tr.cast(weights, tr.float32)

    assert_as_interpreted(body, x)
    shown = {}
    compile_for(TARGETS["avx2"], body, [x, weights], shown.__setitem__, weights=[1])
    assert f"packed weights {weights.nbytes} bytes" in shown["schedule"]


@each_half
def test_loops_and_branches_carry_halves(half):
    def turn(k, y, wide):
        y = if_else(tr.equal(k % 2, 0), lambda y: y * const(1.1, half), lambda y: y + const(0.3, half), [y])[
            0
        ]
        return k + 1, y + tr.cast(wide, y.dtype), wide * 1.001

    def body(x):
        return while_loop(lambda k, *_: k < 9, turn, [const(0, np.int32), x, tr.cast(x, tr.float32)])[1:]

    assert_as_interpreted(body, noise(3, 11).astype(half))


@each_half
@pytest.mark.parametrize("cpu", TARGETS)
def test_no_conversion_is_a_call_to_a_library(cpu, half):
    def body(x, y, k):
        others = [tr.cast(y, x.dtype), tr.cast(x, y.dtype), tr.cast(k, x.dtype), tr.cast(x, k.dtype)]
        return [*others, x[0] * x[1], tr.gather(x, k), tr.cumsum(x)]

    inputs = [noise(11).astype(half), noise(2).astype(np.float64), np.arange(3)]
    assert not re.search(rb"__(trunc|extend|gnu_|float|fix)", compile_for(TARGETS[cpu], body, inputs).code)


@each_half
def test_a_half_holds_its_own_values_and_no_others(half):
    values = every_value(half).astype(np.float32)
    weight = np.tile(values[np.isfinite(values)], 2)
    assert half_holding(weight).numpy == half
    for intruder in (1 + 2**-11, 2.0**-25 + 2.0**-35, 65536 + 64):
        weight[-1] = intruder
        assert half_holding(weight) is None


@each_half
def test_a_float32_weight_is_packed_as_halves_while_they_hold_it(half, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    exact, x = noise(512, 600).astype(half).astype(np.float32), noise(3, 512, seed=1)
    weight = tr.Variable(exact)
    function = tr.function(lambda x: x @ weight)
    with mock.patch.object(CompiledRegion, "pack", autospec=True, side_effect=CompiledRegion.pack) as packed:
        for value, share in [(exact, 0.5), (-exact, 0.5), (exact + 1e-3, 1)]:
            weight.assign(value)
            np.testing.assert_allclose(function(x), x.astype(float) @ value, atol=2e-4)
            assert packed.call_args[0][0].program.packed_bytes / value.nbytes == pytest.approx(share, rel=0.1)
