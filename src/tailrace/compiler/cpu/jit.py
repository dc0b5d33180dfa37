"""The calls into LLVM: IR text to an object file, and an object file into this process."""

from functools import cache

from llvmlite import binding

from tailrace.compiler.cpu.target import Target, host_architecture
from tailrace.core.locks import awaited_by_fork
from tailrace.core.signals import uninterrupted

# Every call into LLVM holds this. Ctrl-C inside llvmlite could leave it held, or free an object twice.
awaited_by_fork.append(binding.ffi.lib._lock)


@cache
def _initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def _machine(target: Target) -> binding.TargetMachine:
    _initialize()
    native = target.architecture == host_architecture()
    triple = binding.get_process_triple() if native else f"{target.architecture}-unknown-linux-gnu"
    # The large code model lets code, constants and the C library lie anywhere in memory.
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, opt=2, codemodel="jitdefault", jit=True
    )


@uninterrupted
def compile_module(text: str, target: Target) -> bytes:
    """The emitter has already hoisted and shared what it can, so only variables need a pass."""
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

    @uninterrupted
    def __init__(self, code: bytes, target: Target) -> None:
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    @uninterrupted
    def address(self, symbol: str) -> int:
        return self._engine.get_function_address(symbol)

    @uninterrupted
    def __del__(self) -> None:
        vars(self).clear()
