"""A region as the compiler sees it: a function with no state, whose weights and variables are arguments."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tailrace.compiler import backend_for
from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.ir.program import Program, ProgramArgument
from tailrace.compiler.lowering.rules import constant_inputs, draws_in
from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.opdef import OpRole
from tailrace.core.resources import KernelContext, VariableState
from tailrace.core.static import MAX_FOLDED_SIZE, Static
from tailrace.graph.nodes import Function, Node, placeholder
from tailrace.ops.random.streams import FreshPosition, position_of
from tailrace.ops.state.variables import variable_named_by
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.exact_halves import half_holding
from tailrace.runtime.jit.partition import Piece
from tailrace.runtime.jit.program_store import ProgramStore, Specification, compile_here, compile_in_helper
from tailrace.runtime.jit.shape_patterns import CallShapes, ShapePattern
from tailrace.runtime.jit.variable_writes import VariableWrites

_MOST_FLOATS_IN_CODE = 16  # Larger constants are weights. Integers up to MAX_FOLDED_SIZE may be shapes.


def variable_in(handle: Array) -> VariableState | None:
    return item if handle.size == 1 and isinstance(item := handle.item(), VariableState) else None


class Request(NamedTuple):
    """A program that some call has made due. It holds none of that call's tensors."""

    wanted: Specification
    sources: Sequence[Array | VariableState | None]  # as `CompiledRegion` takes them
    call: CallShapes

    def following(self, pattern: ShapePattern | None) -> "Request":
        return self._replace(wanted=self.wanted._replace(pattern=pattern))


class CompilationUnit:
    def __init__(self, piece: Piece, context: KernelContext, options: CompileOptions | None) -> None:
        self._options = options or backend_for().default_options()
        function, self._fixed = piece.function, piece.fixed
        self._captures = _captures_of(function, context)
        streams = {
            placeholder("stream", dtypes.resource): position_of(node.op_name, node.attrs, context)
            for node in draws_in(function.nodes)
        }
        self._captures |= {x.node: position for x, position in streams.items()}
        params = [*function.params, *(node.outputs[0] for node in self._captures)]
        self._function = Function(function.name, params, function.results, function.targets)
        self._store = ProgramStore(self._function, self._options)
        seeded = [x for x, position in streams.items() if not isinstance(position, FreshPosition)]
        self._writes = VariableWrites(self._function, seeded)
        self._volatile = set(streams.values())  # They change too often to be packed as weights.
        self.why_not_general = ""  # the last failure to compile a general program

    def _describe(self, values: Sequence[Array]) -> list[ProgramArgument] | None:
        """None if a handle is not that of a variable with a value, which is the interpreter's to report."""
        sources, arguments = self._sources(values), list[ProgramArgument]()
        firsts: dict[VariableState, int] = {}
        written = {source for k in self._writes.positions if isinstance(source := sources[k], VariableState)}
        for k, (param, source) in enumerate(zip(self._function.params, sources, strict=True)):
            if param.dtype is dtypes.resource:
                if not isinstance(source, VariableState) or (held := source.value) is None:
                    return None
                static = Static(param.dtype, (), content=Static(source.dtype, held.shape))
                is_weight = source not in self._volatile and source not in written
                first = firsts.setdefault(source, k)
                half = half_holding(held) if is_weight else None
                arguments.append(ProgramArgument(static, is_weight, None if first == k else first, half))
            elif k >= len(values):
                value = param.node.attrs["value"]
                arguments.append(
                    ProgramArgument(Static(param.dtype, value.shape), True, half=half_holding(value))
                )
            else:
                is_fixed = k in self._fixed and values[k].size <= MAX_FOLDED_SIZE
                static = Static(param.dtype, values[k].shape, values[k].copy() if is_fixed else None)
                arguments.append(ProgramArgument(static, False))
        return arguments

    def request(self, values: Sequence[Array], call: CallShapes) -> Request | None:
        """For a program for exactly this call. None where `_describe` gives that."""
        if (concrete := self._describe(values)) is None:
            return None
        return Request(Specification(concrete, call.form[1]), self._sources(values), call)

    def stored(
        self, request: Request, takes_exact: bool, takes_general: bool, takes_stand_ins: bool
    ) -> CompiledRegion | None:
        """Code from the cache on disk that serves the request's call."""
        exact = request.wanted._replace(pattern=None)
        for found, program in self._store.programs_like(exact, takes_exact, takes_general, takes_stand_ins):
            code = self._loaded(program, found, request)
            if found.pattern is None or code.loaded.serves(request.call.numbers):
                return code
        return None

    def built(self, request: Request, compile: Callable[[Specification], Program]) -> CompiledRegion:
        """The very code that is requested, from the cache or else from `compile`."""
        if (program := self._store.load(request.wanted)) is None:
            self._store.save(request.wanted, program := compile(request.wanted))
        return self._loaded(program, request.wanted, request)

    def compile(
        self,
        wanted: Specification,
        show: Callable[[str, str], None] | None = None,
        *,
        in_helper: bool = False,
    ) -> Program:
        """After its results, the program returns what it has changed in variables."""
        function = self._function
        results = [*function.results, *self._writes.results([a.static for a in wanted.concrete])]
        function = Function(function.name, function.params, results, function.targets)
        backend_for(self._options.target).require_loading()
        try:
            if in_helper:
                return compile_in_helper(function, wanted, self._options)
            return compile_here(function, wanted, self._options, show)
        except Exception as error:
            if wanted.pattern:
                self.why_not_general = str(error) or type(error).__name__
            raise

    def _loaded(self, program: Program, specification: Specification, request: Request) -> CompiledRegion:
        return CompiledRegion(program, specification, request.sources, self._volatile, self._writes)

    def _sources(self, values: Sequence[Array]) -> list[Array | VariableState | None]:
        pairs = zip(self._function.params, values, strict=False)
        passed = [variable_in(x) if param.dtype is dtypes.resource else None for param, x in pairs]
        return [*passed, *self._captures.values()]


def _captures_of(function: Function, context: KernelContext) -> dict[Node, Array | VariableState]:
    """Its variables, and its large constants of numbers that the compiler need not know."""
    known = {x.node for node in function.nodes for x in constant_inputs(node)}
    captures: dict[Node, Array | VariableState] = {}
    for node in function.nodes:
        if node.role is OpRole.VARIABLE:
            captures[node] = variable_named_by(node.op, node.attrs, context)
        elif node.op_name == "Const" and node not in known and node.dtypes[0] is not dtypes.string:
            value = node.attrs["value"]
            if node.dtypes[0] is dtypes.resource and (state := variable_in(value)):
                captures[node] = state
            elif value.size > (_MOST_FLOATS_IN_CODE if node.dtypes[0].is_floating else MAX_FOLDED_SIZE):
                captures[node] = value
    return captures
