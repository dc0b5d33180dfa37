"""Products of integers are exact and wrap, on every target and in the interpreter."""

import itertools

import numpy as np
import pytest

from tailrace.compiler.cpu.target import TARGETS
from tailrace.core.dispatch import raw
from tests.support.graphs import Runner, run_natively
from tests.support.targets import compile_for, use_target

BYTES = list(itertools.product(["int8", "uint8"], repeat=2))
INSTRUCTIONS = {
    "zen5": "vpdpbusd.512",
    "avx512vnni": "vpdpbusd.512",
    "avx512": "pmaddw.d.512",
    "avxvnni": "vpdpbusd.256",
    "avx2": "avx2.pmadd.wd",
    "sse2": "sse2.pmadd.wd",
    "neon": "mul <4 x i32>",
}


def operand(dtype, *shape):
    """Some of its rows and columns are all extremes, whose sums would saturate."""
    limits = np.iinfo(dtype)
    x = np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    x[..., 0, :], x[..., -1, :], x[..., 0], x[..., -1] = limits.min, limits.max, limits.min, limits.max
    return x


def exact(x, y, dtype):
    return (x.astype(np.int64) @ y.astype(np.int64)).astype(dtype)


def product(x, y):
    return raw.BatchMatMulV3(x, y, Tout="int32" if x.dtype.size == 1 else x.dtype)


@pytest.mark.parametrize("cpu", sorted(set(TARGETS) - {"avx512vnni", "avxvnni"}))
def test_bytes_of_either_sign(cpu, monkeypatch):
    use_target(monkeypatch, cpu)
    shapes = [(7, 64, 37), (1, 61, 70), (13, 6, 16), (2, 35, 150)]
    pairs = [(operand(a, m, k), operand(b, k, n)) for (a, b), (m, k, n) in zip(BYTES, shapes, strict=True)]
    results, found = run_natively(
        lambda *xs: [product(x, y) for x, (_, y) in zip(xs, pairs, strict=True)], *(x for x, _ in pairs)
    )
    assert sum("tiles" in str(kernel) for kernel in found.kernels) == len(pairs)
    for got, (x, y) in zip(results, pairs, strict=True):
        np.testing.assert_array_equal(got, exact(x, y, np.int32), strict=True)


@pytest.mark.parametrize("cpu", ["avx2", "zen5"])
def test_batches_of_operands_that_both_change(cpu, monkeypatch):
    use_target(monkeypatch, cpu)
    inputs = [
        operand(t, 2, *shape) for t in ("int8", "int16", "int32", "int64") for shape in ((9, 21), (21, 19))
    ]
    results, _ = run_natively(lambda *xs: list(map(product, xs[::2], xs[1::2])), *inputs)
    for got, x, y in zip(results, inputs[::2], inputs[1::2], strict=True):
        np.testing.assert_array_equal(got, exact(x, y, got.dtype))


@pytest.mark.parametrize("cpu", TARGETS)
def test_each_target_assembles_its_instruction(cpu):
    shown, inputs = {}, [operand("int8", 1, 64), operand("int8", 64, 32)]
    assert compile_for(TARGETS[cpu], product, inputs, shown.__setitem__, weights=[1]).code
    assert INSTRUCTIONS[cpu] in shown["llvm"]


@pytest.mark.parametrize("cpu", ["avx2", "zen5"])
def test_an_einsum_of_bytes_that_were_cast_to_floats(cpu, monkeypatch):
    """As Keras writes a quantized EinsumDense."""

    def body(x, y):
        return raw.Einsum([raw.Cast(side, DstT="float32") for side in (x, y)], equation="abc,bcd->ad")

    x, y, shown = operand("int8", 5, 3, 22), operand("int8", 3, 22, 40), {}
    compile_for(TARGETS[cpu], body, [x, y], shown.__setitem__, weights=[1])
    assert INSTRUCTIONS[cpu] in shown["llvm"]
    use_target(monkeypatch, cpu)
    (got,), _ = run_natively(lambda x: body(x, y), x)
    np.testing.assert_array_equal(got, exact(x.reshape(5, 66), y.reshape(66, 40), np.float32), strict=True)


@pytest.mark.parametrize("mode", ["never", "always"])
def test_a_long_sum_wraps(mode):
    x, y = np.full((2, 40_001), 255, np.uint8), np.full((40_001, 16), 255, np.uint8)
    (got,) = Runner(lambda x: product(x, y), [x], mode)(x)
    assert got.max() < 0
    np.testing.assert_array_equal(got, exact(x, y, np.int32))


@pytest.mark.parametrize("types", [*BYTES, *((t, t) for t in ("int16", "int32", "int64"))], ids="-".join)
def test_the_interpreter_is_exact_through_floats(types):
    x, y = operand(types[0], 2, 5, 2500), operand(types[1], 2500, 6)
    (got,) = Runner(product, [x, y], "never")(x, y)
    np.testing.assert_array_equal(got, exact(x, y, got.dtype))
