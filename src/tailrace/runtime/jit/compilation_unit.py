"""A region as the compiler sees it: a function with no state, whose weights and variables are arguments."""

from collections.abc import Callable, Sequence
from functools import cached_property

from tailrace.compiler import backend_for, cache
from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.ir.program import Program, ProgramArgument
from tailrace.compiler.lowering.rules import held_type
from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.opdef import OpRole
from tailrace.core.resources import KernelContext, VariableState
from tailrace.core.static import MAX_FOLDED_SIZE, Static
from tailrace.graph.nodes import Function, Node
from tailrace.ops.state.variables import variable_named_by
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.partition import Piece
from tailrace.runtime.jit.tier_assignment import written_handles

_MOST_FLOATS_IN_CODE = 16  # Larger constants are weights. Integers up to MAX_FOLDED_SIZE may be shapes.


def variable_in(handle: Array) -> VariableState | None:
    return item if handle.size == 1 and isinstance(item := handle.item(), VariableState) else None


class CompilationUnit:
    def __init__(self, piece: Piece, context: KernelContext, options: CompileOptions | None) -> None:
        self._options = options or backend_for().default_options()
        function, self._fixed = piece.function, piece.fixed
        self._captures = _captures_of(function, context)
        params = [*function.params, *(node.outputs[0] for node in self._captures)]
        self._function = Function(function.name, params, function.results, function.targets)
        written = set(written_handles(function))
        self._written = [k for k, param in enumerate(params) if param in written]
        self._volatile: set[VariableState] = set()  # They change too often to be packed as weights.

    def describe(self, values: Sequence[Array]) -> list[ProgramArgument] | None:
        """None if a handle is not that of a variable with a value, which is the interpreter's to report."""
        sources, arguments = self._sources(values), list[ProgramArgument]()
        firsts: dict[VariableState, int] = {}
        written = {source for k in self._written if isinstance(source := sources[k], VariableState)}
        for k, (param, source) in enumerate(zip(self._function.params, sources, strict=True)):
            if param.dtype is dtypes.resource:
                if not isinstance(source, VariableState) or (held := source.value) is None:
                    return None
                static = Static(param.dtype, (), content=Static(source.dtype, held.shape))
                is_weight = source not in self._volatile and source not in written
                first = firsts.setdefault(source, k)
                arguments.append(ProgramArgument(static, is_weight, None if first == k else first))
            elif k >= len(values):
                arguments.append(ProgramArgument(Static(param.dtype, param.node.attrs["value"].shape), True))
            else:
                is_fixed = k in self._fixed and values[k].size <= MAX_FOLDED_SIZE
                static = Static(param.dtype, values[k].shape, values[k].copy() if is_fixed else None)
                arguments.append(ProgramArgument(static, False))
        return arguments

    def cached(
        self, arguments: Sequence[ProgramArgument], compile: Callable[[], Program] | None
    ) -> Program | None:
        """The program from the cache on disk, or else from `compile`, if that is given."""
        key = cache.key(self._fingerprint, arguments, self._options)
        if (program := cache.load(key, self._options)) is None and compile:
            cache.store(key, program := compile())
        return program

    def compile(
        self, arguments: Sequence[ProgramArgument], show: Callable[[str, str], None] | None
    ) -> Program:
        """After its results, the program returns the last value of each variable that it changes."""
        from tailrace.compiler.pipeline import compile_function

        backend_for(self._options.target).require_loading()
        function, results = self._function, list(self._function.results)
        for k in self._written:
            attrs = {"dtype": held_type(arguments[k].static)}
            read = Node("new_value", "ReadVariableOp", [function.params[k]], attrs, function.targets)
            results += read.outputs
        function = Function(function.name, function.params, results, function.targets)
        return compile_function(function, arguments, self._options, show)

    def load(
        self, program: Program, arguments: Sequence[ProgramArgument], values: Sequence[Array]
    ) -> CompiledRegion:
        return CompiledRegion(program, arguments, self._sources(values), self._volatile, self._written)

    @cached_property
    def _fingerprint(self) -> str:
        return cache.fingerprint(self._function)

    def _sources(self, values: Sequence[Array]) -> list[Array | VariableState | None]:
        pairs = zip(self._function.params, values, strict=False)
        passed = [variable_in(x) if param.dtype is dtypes.resource else None for param, x in pairs]
        return [*passed, *self._captures.values()]


def _captures_of(function: Function, context: KernelContext) -> dict[Node, Array | VariableState]:
    """Its variables and large constants."""
    captures: dict[Node, Array | VariableState] = {}
    for node in function.nodes:
        if node.role is OpRole.VARIABLE:
            captures[node] = variable_named_by(node.op, node.attrs, context)
        elif node.op_name == "Const":
            value = node.attrs["value"]
            if node.dtypes[0] is dtypes.resource and (state := variable_in(value)):
                captures[node] = state
            elif value.size > (_MOST_FLOATS_IN_CODE if node.dtypes[0].is_floating else MAX_FOLDED_SIZE):
                captures[node] = value
    return captures
