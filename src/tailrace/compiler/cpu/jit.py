"""The calls into LLVM: IR text to an object file, and an object file into this process."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from tailrace.compiler.cpu.prerequisites import (
    calls_llvm,
    llvm,
    require_executable_memory,
    require_room,
    require_stack,
)
from tailrace.compiler.cpu.target import Target, host_architecture

_WORKING_BYTES = 32 << 20
_BYTES_FOR_A_CHARACTER = 64  # of IR text


@cache
def _initialized() -> Any:
    llvm().initialize_all_targets()
    llvm().initialize_all_asmprinters()
    return llvm()


def _machine(target: Target) -> Any:
    require_stack()
    binding = _initialized()
    native = target.architecture == host_architecture()
    triple = binding.get_process_triple() if native else f"{target.architecture}-unknown-linux-gnu"
    # The large code model lets code, constants and the C library lie anywhere in memory.
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, opt=2, codemodel="jitdefault", jit=True
    )


@calls_llvm
def compile_module(text: str, target: Target) -> bytes:
    """The emitter has already hoisted and shared what it can, so only variables need a pass."""
    binding = llvm()
    require_room(_WORKING_BYTES + _BYTES_FOR_A_CHARACTER * len(text))
    machine = _machine(target)
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        return machine.emit_object(module)


class Library:
    """Loaded code, which stays in memory as long as this object."""

    @calls_llvm
    def __init__(self, code: bytes, target: Target) -> None:
        binding = llvm()
        require_executable_memory()
        require_room(_WORKING_BYTES + 4 * len(code))
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    @calls_llvm
    def address(self, symbol: str) -> int:
        return self._engine.get_function_address(symbol)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # Modules may have lost their names by then.
            calls_llvm(vars(self).clear)()
