"""Code for every instruction set is generated and assembled, whether or not it can run here."""

import struct

import pytest

from tailrace.compiler.cpu.target import TARGETS, host_architecture
from tailrace.core import errors
from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import Runner
from tests.support.random_graphs import RandomGraph
from tests.support.targets import compile_for

ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


def assert_is_object_for(target, code):
    if code.startswith(b"\x7fELF"):
        assert struct.unpack_from("<H", code, 18)[0] == ELF_MACHINES[target.architecture]
    else:
        assert target.architecture == host_architecture() and code


@pytest.mark.parametrize("name", TARGETS)
def test_every_kind_of_kernel_compiles(name):
    def layers(x):
        same = {"strides": [1, 1, 1, 1], "padding": "SAME"}
        x = raw.DepthwiseConv2dNative(raw.Conv2D(x, noise(3, 3, 32, 35), **same), noise(3, 3, 35, 1), **same)
        return raw.Softmax(raw.Conv2D(raw.Erf(x), noise(1, 1, 35, 21), **same))

    target, shown = TARGETS[name], {}
    program = compile_for(target, layers, [noise(1, 40, 40, 32)], shown.__setitem__)
    assert_is_object_for(target, program.code)
    assert all(word in shown["kernels"] for word in ("winograd", "depthwise", "product", "max over"))
    assert "Softmax" in shown["graph"] and "units" in shown["schedule"] and "define" in shown["llvm"]
    assert_is_object_for(target, program.runtime_code)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_compile_for_neon(seed):
    graph = RandomGraph(seed)
    assert_is_object_for(TARGETS["neon"], compile_for(TARGETS["neon"], graph, graph.inputs).code)


@pytest.mark.parametrize("name", ["TAILRACE_CPU", "TAILRACE_THREADS", "TAILRACE_JIT"])
def test_a_bad_setting_is_named(monkeypatch, name):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    monkeypatch.setenv(name, "lots")
    with pytest.raises(errors.InvalidArgumentError, match=name):
        Runner(lambda x: raw.Neg(x), [noise(2)], None)(noise(2))
