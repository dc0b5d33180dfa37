"""A prepared function that can be called, and the context that its kernels call functions through."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tailrace.core import shapes
from tailrace.core.dtypes import Array
from tailrace.core.process import extras
from tailrace.core.resources import KernelContext
from tailrace.graph.nodes import Function
from tailrace.runtime.interpreter import Callee, Interpreter
from tailrace.runtime.jit.settings import jit_mode

if TYPE_CHECKING:
    from tailrace.runtime.jit.regions import Split

# Below this many elements of inputs and weights, interpreting is quicker than loading the compiler's cache.
_SMALL_JOB = 1 << 20
_SECONDS_WORTH_COMPILING = 0.25


class Executable:
    """`run` takes an array per parameter, and gives one per result."""

    def __init__(self, function: Function, context: "GraphContext", mode: str | None = None) -> None:
        self._mode = mode or context.mode
        self.function, self.context = function, context
        self.split: Split | None = None
        self.run: Callable[..., list[Array]] = self._first_run

    def _first_run(self, *arguments: Array) -> list[Array]:
        mode = self._mode
        if mode == "always" or (mode == "auto" and self._size(arguments) > _SMALL_JOB):
            return self._split_and_run(*arguments)
        interpret = Interpreter(self.function, self.context.reluctant())
        self.run = interpret if mode == "never" else lambda *later: self._split_and_run(*later, has_run=True)
        return interpret(*arguments)

    def _split_and_run(self, *arguments: Array, has_run: bool = False) -> list[Array]:
        extras.import_module("tailrace.compiler.lowering")  # Cut short, it would lack rules for good.
        from tailrace.runtime.jit.partition import Piece
        from tailrace.runtime.jit.regions import Split

        split = self.split = self.split or Split(Piece(self.function, []), self.context, has_run, {})
        self.run = split.run
        return split.run(*arguments)

    def _size(self, arguments: tuple[Array, ...]) -> int:
        held = (
            node.op.infer(node.attrs, [])
            for node in self.function.nodes
            if not node.inputs and not node.functions
        )
        return sum(x.size for x in arguments) + sum(
            shapes.size((x.content or x).shape) or 0 for xs in held for x in xs
        )


class GraphContext(KernelContext):
    def __init__(self, mode: str | None = None, sharing: KernelContext | None = None) -> None:
        super().__init__()
        if sharing:
            self.resources, self.files = sharing.resources, sharing.files
        self.mode = mode or jit_mode()
        self.executables: dict[Function, Executable] = {}

    def reluctant(self) -> KernelContext:
        return _ReluctantContext(self) if self.mode == "auto" else self

    def function(self, function: Function) -> Callee:
        executable = self.executables.get(function) or self.executables.setdefault(
            function, Executable(function, self)
        )
        return lambda *arguments: executable.run(*arguments)


class _ReluctantContext(KernelContext):
    """For interpreting what may later be compiled whole: its loops compile only if they run long."""

    def __init__(self, willing: GraphContext) -> None:
        self.willing = willing

    def __getattr__(self, name: str) -> Any:
        return getattr(self.willing, name)

    def function(self, function: Function) -> Callee:
        return _ReluctantCallee(function, self)


class _ReluctantCallee:
    def __init__(self, function: Function, context: _ReluctantContext) -> None:
        self._function, self._context = function, context
        self._seconds = 0.0

    @cached_property
    def _interpret(self) -> Callee:
        return Interpreter(self._function, self._context)

    @cached_property
    def _compiling(self) -> Callee:
        return self._context.willing.function(self._function)

    def __call__(self, *arguments: Array) -> Sequence[Array]:
        if self._seconds > _SECONDS_WORTH_COMPILING:
            return self._compiling(*arguments)
        start = time.perf_counter()
        results = self._interpret(*arguments)
        self._seconds += time.perf_counter() - start
        return results
