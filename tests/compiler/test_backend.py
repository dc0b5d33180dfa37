"""Compile options, and what a back end and a micro-kernel promise."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tailrace.compiler import backend_for, cache
from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.cpu.runtime import loader
from tailrace.compiler.cpu.target import host_target
from tailrace.compiler.cpu.tiles import selection
from tailrace.compiler.cpu.tiles.micro_kernels.interface import RowTable
from tailrace.compiler.cpu.tiles.micro_kernels.plain import PlainKernel
from tailrace.compiler.llvm import jit
from tailrace.compiler.llvm.builder import I64, PTR, Code, type_of
from tailrace.compiler.lowering.reductions import pointwise
from tailrace.core import dtypes, errors, expr
from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import run_natively
from tests.support.random_graphs import RandomGraph
from tests.support.targets import compile_for


def test_options_that_do_not_exist_are_refused():
    with pytest.raises(errors.InvalidArgumentError, match="precision 'int4'"):
        CompileOptions(precision="int4")
    with pytest.raises(errors.InvalidArgumentError, match="0 threads"):
        CompileOptions(threads=0)
    with pytest.raises(errors.InvalidArgumentError, match="target 'z80'"):
        backend_for("z80")


def test_a_cached_program_serves_only_its_own_options():
    def key(options):
        return cache.for_threads(cache.key("f", [], options), options)

    options = CompileOptions("neon", threads=2)
    others = [replace(options, threads=4), replace(options, target="avx2"), replace(options, target=None)]
    cache.write(key(options), "neon", b"code")
    assert cache.read(key(options), options) == b"code"
    assert not any(cache.read(key(other), other) for other in others)


def test_a_process_that_finds_its_program_cached_generates_no_code():
    script = (
        "import sys, tailrace as tr; print(int(tr.function(lambda x: x * x)(tr.constant(3))), *sys.modules)"
    )
    how = {"env": os.environ | {"TAILRACE_JIT": "always"}, "text": True}
    first, second = (subprocess.check_output([sys.executable, "-c", script], **how).split() for _ in range(2))
    assert first[0] == second[0] == "9" and loader.__name__ in second
    assert Code.__module__ in first and Code.__module__ not in second


@pytest.mark.parametrize(("count", "split_for"), [(1, 2), (2, 2), (3, 4), (16, 16), (48, 64)])
def test_default_options_follow_the_thread_setting(monkeypatch, count, split_for):
    monkeypatch.setenv("TAILRACE_THREADS", str(count))
    assert backend_for().default_options().threads == split_for


def test_more_threads_get_more_units():
    def units(threads):
        program = compile_for(
            host_target(), lambda x, y: x * y, [noise(8, 4096), noise(8, 1)], threads=threads
        )
        return program.call[0].units

    assert units(1) == units(2) == 8 and units(16) >= 4 * 16


def layers(x):
    same = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    x = raw.DepthwiseConv2dNative(raw.Conv2D(x, noise(3, 3, 32, 35), **same), noise(3, 3, 35, 1), **same)
    return raw.Softmax(x), raw.Sum(x, [1, 2]), raw.Tanh(x) * raw.Max(x, [1], keep_dims=True)


@pytest.mark.parametrize("seed", [None, *range(8)])
def test_results_depend_on_no_thread_count(monkeypatch, seed):
    """Neither on the one that a program is compiled for, nor on the one that it runs with."""
    monkeypatch.setattr(loader, "CYCLES_WORTH_A_THREAD", 1)
    body = layers if seed is None else RandomGraph(seed)
    inputs, results = [noise(1, 20, 32, 32)] if seed is None else body.inputs, []
    for compiled_for, run_with in ((1, 1), (64, 1), (1, 5), (64, 5)):
        monkeypatch.setenv("TAILRACE_THREADS", str(run_with))
        program = compile_for(host_target(), body, inputs, threads=compiled_for)
        loaded = backend_for().load(program)
        outputs = loaded.bind([]).run([inputs[k] for k in program.inputs])
        results.append([x.tobytes() for x in outputs])
    assert all(result == results[0] for result in results)


class Widening(PlainKernel):
    """Packs both float32 operands as float64, and sums in that."""

    packs_rows = True

    def pack(self, b, right, batch_rank=0, planes=1):
        return super().pack(b, pointwise(b, lambda x: expr.cast(x, self.operand), right), batch_rank, planes)

    def packed_row_length(self, depth):
        return depth

    def pack_strip(self, e, find, panels, plane, room, is_new):
        code, rows, addresses = e.code, find(), e.code.stack(PTR, 8)
        for r in range(self.rows):
            source, row = (
                code.load_at(PTR, rows.addresses, r),
                code.offset(room, self.vector, r * panels.depth),
            )
            code.store_at(row, addresses, r)
            with code.when(is_new), code.loop(0, panels.depth) as k:
                at = code.load_at(I64, rows.taps, k // rows.run) + k % rows.run
                code.store_at(
                    code.convert("fpext", code.load_at(type_of(dtypes.float32), source, at), "double"), row, k
                )
        return RowTable(addresses, rows.taps, 1, panels.depth, 1)


def test_a_micro_kernel_with_other_types_is_one_class(machine, monkeypatch):
    def choose(target, dtype, sizes, may_pack_rows):
        return Widening.choose(target, dtypes.float64, sizes)

    monkeypatch.setattr(selection, "choose_micro_kernel", choose)
    x, w, bias = noise(45, 300), noise(300, 37, seed=1), noise(37)
    (got,), found = run_natively(lambda x: raw.BiasAdd(raw.MatMul(x, w), bias), x)
    assert len(found.kernels) == 1
    np.testing.assert_array_equal(got, (x.astype(np.float64) @ w).astype(np.float32) + bias)


def test_code_that_calls_a_missing_function_is_not_loaded():
    text = "declare void @lacking()\ndefine void @f() {\n  call void @lacking()\n  ret void\n}"
    with pytest.raises(errors.FailedPreconditionError, match="does not have"):
        jit.Library(jit.compile_module(text, host_target()), host_target())
