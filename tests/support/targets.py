"""Compile for any target, and run its kernels here."""

import re
from dataclasses import replace

from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.cpu import target
from tailrace.compiler.ir.program import ProgramArgument
from tailrace.compiler.llvm import builder
from tailrace.compiler.pipeline import compile_function
from tailrace.core import dtypes
from tailrace.core.static import Static
from tailrace.graph.passes.prepare import prepare
from tests.support.graphs import trace


def compile_for(cpu, body, inputs, show=None, weights=(), threads=2, precision="float32"):
    """The inputs at the positions in `weights` are packed once. A `Static` may stand for an input."""
    statics = [x if isinstance(x, Static) else Static(dtypes.from_numpy(x.dtype), x.shape) for x in inputs]
    traced, _ = trace(body, *(x.dtype for x in statics))
    function = prepare("f", {x: x.dtype for x in traced.params}, traced.results)
    arguments = [ProgramArgument(x, k in weights) for k, x in enumerate(statics)]
    return compile_function(function, arguments, CompileOptions(cpu.name, threads, precision), show)


_call = builder.Code.call


def _call_without_x86(code, returns, function, *args):
    """The dot-product instructions, as Intel's manual defines them. LLVM cannot split or expand those."""
    if not (
        isinstance(function, str)
        and function.startswith("llvm.x86.")
        and re.search("pmadd|vpdp|dpbf", function)
    ):
        return _call(code, returns, function, *args)
    if "dpbf16ps" in function:
        total, *factors = args
        words = [code.emit(returns.of("i32"), f"bitcast {x} to {returns.of('i32')}") for x in factors]
        for halves in ([x & ~0xFFFF for x in words], [code.binary("shl", x, 16) for x in words]):
            total = code.fma(*(code.convert("bitcast", x, "float") for x in halves), total)
        return total
    if "vpdpbusd" in function:
        (total, *factors), extensions, count = args, ("zext", "sext"), 4
    elif "vpdpwssd" in function:
        (total, *factors), extensions, count = args, ("sext", "sext"), 2
    else:
        total, factors, extensions, count = code.constant(returns, 0), args, ("sext", "sext"), 2
    terms = builder.Type(f"i{32 // count}", count * returns.lanes)
    a, b = (
        code.convert(extension, code.emit(terms, f"bitcast {x} to {terms}"), "i32")
        for extension, x in zip(extensions, factors, strict=True)
    )
    products = a * b
    for k in range(count):
        total += code.lanes_of(products, range(k, terms.lanes, count))
    return total


def use_target(monkeypatch, name):
    """Where the host lacks its instructions, LLVM splits wide vectors and expands masks."""
    if name not in target.host_targets():
        host = next(iter(target.host_targets().values()))
        emulated = replace(
            target.TARGETS[name], architecture=host.architecture, cpu=host.cpu, needs=host.needs
        )
        monkeypatch.setitem(target.TARGETS, name, emulated)
        monkeypatch.setitem(target.host_targets(), name, emulated)
        monkeypatch.setattr(builder.Code, "keep_alive", lambda *_: None)  # It names whole registers.
        monkeypatch.setattr(builder.Code, "call", _call_without_x86)
    monkeypatch.setenv("TAILRACE_CPU", name)
    return target.TARGETS[name]
