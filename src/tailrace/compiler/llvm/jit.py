"""The calls into LLVM: IR text to an object file, and an object file into this process.

What each needs of the process is checked first, since LLVM would abort or crash without it.
"""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, ParamSpec, Protocol, TypeVar

from tailrace.core.errors import FailedPreconditionError, ResourceExhaustedError
from tailrace.core.process.locks import awaited_by_fork, new_lock
from tailrace.core.process.signals import uninterrupted

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_LLVM_BYTES = 224 << 20  # its library, mapped, and what that allocates as it starts
_WORKING_BYTES = 32 << 20
_BYTES_FOR_A_CHARACTER = 64  # of IR text
_STACK_BYTES = 120 << 10
_OR_INTERPRET = "or unset TAILRACE_JIT to let the interpreter answer"

_KERNEL_PASSES = ("sroa",)  # The emitter has already hoisted and shared what it can.
# LLVM's standard pipeline takes several times as long, for little gain in loops whose accesses are checked.
_ROUTINE_PASSES = (
    *("sroa", "simplify_cfg", "always_inliner", "sroa", "ipsccp", "instruction_combine", "jump_threading"),
    *("dead_arg_elimination", "simplify_cfg", "loop_rotate", "instruction_combine", "simplify_cfg"),
)
_DRAFT_PASSES = ("sroa", "simplify_cfg")
# If one symbol is missing, LLVM silently leaves every external one null, and so this one too.
_PROOF_OF_LINKING = "declare void @abort()\n@is_linked = global ptr @abort"

# It takes the address of a PyMethodDef, the object that the function gets first, and None.
new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)

awaited_by_fork.append(_in_llvm := new_lock())


class Processor(Protocol):
    """LLVM's names for what the code runs on."""

    @property
    def architecture(self) -> str: ...

    @property
    def cpu(self) -> str: ...

    @property
    def features(self) -> str: ...


@cache
def llvm() -> Any:
    """llvmlite's `binding` module."""
    require_room(_LLVM_BYTES)
    require_stack()
    try:
        _open_library()
        from llvmlite import binding
    except (ImportError, OSError) as error:
        raise FailedPreconditionError(
            f"LLVM cannot be loaded ({error})", fix=f"run: pip install llvmlite; {_OR_INTERPRET}"
        ) from None
    return binding


def calls_llvm(run: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A fork or Ctrl-C inside llvmlite could leave its lock held, or free an object twice, so both wait."""

    @wraps(run)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with _in_llvm:
            return run(*arguments, **options)

    return uninterrupted(call)


@calls_llvm
def _open_library() -> None:
    """llvmlite would hold the GIL for the tens of milliseconds that this takes. It reports any failure."""
    import llvmlite

    if hasattr(_libc(), "dlopen"):
        path = os.path.join(os.path.dirname(llvmlite.__file__), "binding", "libllvmlite.so")
        _libc().dlopen(os.fsencode(path), os.RTLD_NOW | os.RTLD_LOCAL)


def host_features() -> dict[str, bool]:
    return calls_llvm(llvm().get_host_cpu_features)()


@cache
def _initialized() -> Any:
    llvm().initialize_all_targets()
    llvm().initialize_all_asmprinters()
    return llvm()


def _machine(target: Processor, effort: int = 2) -> Any:
    require_stack()
    binding = _initialized()
    triple = binding.get_process_triple()
    if not triple.replace("arm64", "aarch64").startswith(target.architecture):
        triple = f"{target.architecture}-unknown-linux-gnu"
    # The large code model lets code, constants and the C library lie anywhere in memory.
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=effort, codemodel="jitdefault", jit=True
    )


def compile_module(text: str, target: Processor) -> bytes:
    """An object file, from the text of kernels."""
    return _compile(text, target, _KERNEL_PASSES, effort=2)


def compile_routines(text: str, target: Processor, is_draft: bool = False) -> bytes:
    """A draft is hardly optimised."""
    return _compile(text, target, _DRAFT_PASSES if is_draft else _ROUTINE_PASSES, 0 if is_draft else 2)


@calls_llvm
def _compile(text: str, target: Processor, pass_names: Sequence[str], effort: int) -> bytes:
    binding = llvm()
    require_room(_WORKING_BYTES + _BYTES_FOR_A_CHARACTER * len(text))
    machine = _machine(target, effort)
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = binding.create_new_module_pass_manager()
        for name in pass_names:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        return machine.emit_object(module)


class Library:
    """Loaded code, which stays in memory as long as this object."""

    @calls_llvm
    def __init__(self, code: bytes, target: Processor, linked: Sequence[bytes] = ()) -> None:
        """`linked` are the object files that the code calls."""
        binding = llvm()
        require_executable_memory()
        require_room(_WORKING_BYTES + 4 * sum(map(len, (code, *linked))))
        self._engine = binding.create_mcjit_compiler(
            binding.parse_assembly(_PROOF_OF_LINKING), _machine(target)
        )
        for data in (*linked, code):
            self._engine.add_object_file(binding.ObjectFileRef.from_data(data))
        self._engine.finalize_object()
        if not ctypes.c_void_p.from_address(self._engine.get_global_value_address("is_linked")).value:
            raise FailedPreconditionError("the code calls a function that the process does not have")

    @calls_llvm
    def address(self, symbol: str) -> int:
        return self._engine.get_function_address(symbol)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # Modules may have lost their names by then.
            calls_llvm(vars(self).clear)()


def require_room(size: int) -> None:
    """The pages are not touched, so this costs nothing, but they count against the process's limits."""
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        raise ResourceExhaustedError(
            f"LLVM needs {size >> 20} MiB of address space, which the process cannot get",
            fix=f"raise its memory limit, {_OR_INTERPRET}",
        ) from None


def require_stack() -> None:
    """Where the C library tells a thread's size."""
    if hasattr(libc := _libc(), "pthread_getattr_np"):
        attributes, size = ctypes.create_string_buffer(128), ctypes.c_size_t(_STACK_BYTES)
        if not libc.pthread_getattr_np(ctypes.c_void_p(threading.get_ident()), attributes):
            libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
            libc.pthread_attr_destroy(attributes)
        if size.value < _STACK_BYTES:
            raise ResourceExhaustedError(
                f"LLVM needs a stack of {_STACK_BYTES >> 10} KiB, but this thread has {size.value >> 10}",
                fix=f"give the thread more, {_OR_INTERPRET}",
            )


def require_executable_memory() -> None:
    """A sandbox may forbid it at any moment, so the answer is not kept."""
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        failed = _libc().mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC)
    if failed:
        raise FailedPreconditionError(
            f"the process may not make memory executable ({os.strerror(ctypes.get_errno())})",
            fix=f"lift MemoryDenyWriteExecute or the SELinux rule for it, {_OR_INTERPRET}",
        )


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
