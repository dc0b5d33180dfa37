"""The CPU back end: kernels to LLVM IR to object code, and the native runtime that runs them.

Its parts are imported when they are first used: a program from the cache needs no code generator.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tailrace.compiler.backend import CodeGenerator, CompileOptions, LoadedProgram, default_precision
from tailrace.compiler.cpu.target import TARGETS, host_architecture, host_target
from tailrace.core.process.thread_limit import pool_size

if TYPE_CHECKING:
    from tailrace.compiler.ir.program import Program
    from tailrace.core.routines import Routine


class CpuBackend:
    targets = TARGETS.keys()

    def supports_host(self) -> bool:
        return host_architecture() is not None

    def default_options(self) -> CompileOptions:
        # Rounded up to 2, 4, 8 and so on, so that similar machines and settings share cached programs.
        threads = max(2, 1 << (pool_size() - 1).bit_length())
        return CompileOptions(threads=threads, precision=default_precision())

    def target(self, options: CompileOptions) -> str:
        return options.target or host_target().name

    def older_targets(self, options: CompileOptions) -> Sequence[str]:
        own = TARGETS[self.target(options)]
        alike = [target for target in TARGETS.values() if target.architecture == own.architecture]
        return [target.name for target in alike if set(target.needs) < set(own.needs)]

    def gains_by_rounding(self, options: CompileOptions) -> bool:
        return TARGETS[self.target(options)].gains_by_rounding

    def code_generator(self, options: CompileOptions) -> CodeGenerator:
        from tailrace.compiler.cpu.generator import CpuCodeGenerator

        return CpuCodeGenerator(TARGETS[self.target(options)], options)

    def require_loading(self) -> None:
        from tailrace.compiler.llvm.jit import require_executable_memory

        require_executable_memory()

    def load(self, program: "Program") -> LoadedProgram:
        from tailrace.compiler.cpu.runtime import loader

        return loader.LoadedProgram(program)

    def compile_routines(self, routines: Sequence["Routine[..., Any]"], target: str, is_draft: bool) -> bytes:
        from tailrace.compiler.routines.python_entry import compile_routines

        return compile_routines(routines, TARGETS[target], is_draft)

    def load_routines(self, compiled: bytes, target: str) -> Sequence[Callable[..., Any]]:
        from tailrace.compiler.routines.loader import load

        return load(compiled, TARGETS[target])
