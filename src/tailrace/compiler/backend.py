"""What the rest of tailrace may ask of a back end, and the options that a program is compiled with.

    backend = backend_for()
    program = compile_function(function, arguments, backend.default_options())
    loaded = backend.load(program)
    outputs = loaded.bind(weights).run(inputs)

Every process that runs a graph imports this, so it imports the compiler's levels only for their types.
"""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from tailrace.core.dtypes import Array
from tailrace.core.errors import BadSetting, InvalidArgumentError, invalid, listing

if TYPE_CHECKING:
    from tailrace.compiler.ir.kernels import KernelProgram, Write
    from tailrace.compiler.ir.program import Program
    from tailrace.compiler.lowering.builder import Tiles
    from tailrace.compiler.passes.schedule import Launch
    from tailrace.core.routines import Routine

PRECISIONS = ("float32", "fast")


def default_precision() -> str:
    """The one that TAILRACE_PRECISION names."""
    name = os.environ.get("TAILRACE_PRECISION") or "float32"
    if name not in PRECISIONS:
        raise InvalidArgumentError(f"TAILRACE_PRECISION is {name!r}", fix=f"use {listing(PRECISIONS)}").also(
            BadSetting
        )
    return name


def checked_precision(name: str) -> str:
    if not (isinstance(name, str) and name in PRECISIONS):
        raise invalid(f"there is no precision {name!r}", fix=f"use {listing(PRECISIONS)}")
    return name


@dataclass(frozen=True)
class CompileOptions:
    """What decides a program besides its function and arguments. It is part of the key in the cache."""

    # The instruction set. None is the host's, which is found only when it is needed, since that loads LLVM.
    target: str | None = None
    # How many threads the work is split for. The program runs on any number, and gives the same bits.
    threads: int = 1
    precision: str = "float32"  # of products of float32 tensors

    def __post_init__(self) -> None:
        checked_precision(self.precision)
        if self.threads < 1:
            raise InvalidArgumentError(f"cannot compile for {self.threads} threads", fix="use 1 or more")


class Backend(Protocol):
    """One kind of hardware. Only `target`, `code_generator` and `load` may be slow the first time."""

    @property
    def targets(self) -> Collection[str]: ...

    def supports_host(self) -> bool:
        """Whether this machine can run its programs at all."""

    def default_options(self) -> CompileOptions:
        """For programs that this process will run, under its present settings."""

    def target(self, options: CompileOptions) -> str:
        """The target that the options name or stand for."""

    def older_targets(self, options: CompileOptions) -> Sequence[str]:
        """Those whose code runs wherever that of the options' target does, the best first."""

    def gains_by_rounding(self, options: CompileOptions) -> bool:
        """Whether the options' target has a fast precision. If not, that computes in float32."""

    def code_generator(self, options: CompileOptions) -> "CodeGenerator": ...

    def require_loading(self) -> None:
        """Raise an error if the process may not load code just now, so that none is compiled in vain."""

    def load(self, program: "Program") -> "LoadedProgram": ...

    def compile_routines(self, routines: Sequence["Routine[..., Any]"], target: str, is_draft: bool) -> bytes:
        """A draft is quick to compile, rather than to run."""

    def load_routines(self, compiled: bytes, target: str) -> Sequence[Callable[..., Any]]:
        """Each one's `Routine.native`."""


class CodeGenerator(Protocol):
    """A back end's part in one compilation, in the order of use."""

    @property
    def tiles(self) -> "Tiles": ...

    @property
    def lanes(self) -> int:
        """The most consecutive elements that one thread works on at once."""

    def optimize(self, program: "KernelProgram") -> None:
        """Its own passes, which follow fusion."""

    def launch(self, write: "Write") -> list["Launch"]:
        """Generate its kernels' code, and give the steps that run them."""

    def text(self) -> str:
        """The code so far, for people to read."""

    def add_code(self, program: "Program") -> None:
        """Complete the program that was scheduled from those steps."""


class LoadedProgram(Protocol):
    """A program's code, in memory."""

    def serves(self, lengths: Sequence[int]) -> bool:
        """Whether the lengths that a call gives meet a general program's guards."""

    def bind(self, weights: Sequence[Array]) -> "BoundProgram":
        """Pack the arguments that `Program.weights` lists, unless some program has packed them alike."""


class BoundProgram(Protocol):
    """A loaded program with one set of weights. Any number of threads may run it at once."""

    @property
    def newly_packed_bytes(self) -> int:
        """Those that no other program had packed."""

    def memory(self) -> tuple[list[Array], list[Array]]:
        """Its packed weights, and the working memory that awaits its next call. Others may share either."""

    def run(
        self, inputs: Sequence[Array], times: Array | None = None, lengths: tuple[int, ...] = ()
    ) -> list[Array] | None:
        """None means that a guard or a check failed, and the interpreter must answer.

        `lengths` are those that the call gives, which only a general program takes.
        `times`, if given, are the words of a `StepTimes`, in which it records each step.
        """
