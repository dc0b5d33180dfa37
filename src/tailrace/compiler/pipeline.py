"""The stages of compilation, in order.

    graph     specialize                  known shapes, constants folded
    kernels   lowering, fusion, in_place  loop nests and tiles over buffers
    schedule  schedule, a back end        steps, offsets in memory and object code

Each level is checked by `verify` and can be shown by `printing`.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from tailrace.compiler import backend_for
from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.ir import printing, scalar, verify
from tailrace.compiler.ir.kernels import Buffer, KernelProgram, Role
from tailrace.compiler.ir.program import Program, ProgramArgument
from tailrace.compiler.ir.size_table import SizeTableBuilder
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.halves import narrowed_view
from tailrace.compiler.lowering.rules import (
    draws_in,
    held_shape,
    held_type,
    lower_function,
    shape_obstacle,
    stream_owner,
    strings_read_in,
)
from tailrace.compiler.lowering.string_views import StringView, string_argument, string_result
from tailrace.compiler.lowering.views import View
from tailrace.compiler.passes.fusion import fuse
from tailrace.compiler.passes.in_place import update_in_place
from tailrace.compiler.passes.ordering import reduce_early
from tailrace.compiler.passes.relayout import transpose_small_operands
from tailrace.compiler.passes.schedule import schedule
from tailrace.compiler.passes.specialize import NotCompilableError, specialize
from tailrace.core import dtypes
from tailrace.core.expr import NATIVE_TYPES
from tailrace.core.opdef import OpRole
from tailrace.core.process.collector import pausing_collections
from tailrace.core.process.locks import new_lock
from tailrace.core.sizes import DependsOnDataError, Size, Space
from tailrace.graph.nodes import Function, Node

# Expressions are interned in tables that all compilations share.
_one_at_a_time = new_lock()


@pausing_collections
def compile_function(
    function: Function,
    arguments: Sequence[ProgramArgument],
    options: CompileOptions,
    show: Callable[[str, str], None] | None = None,
) -> Program:
    """The last arguments are the streams of the function's random ops, one for each of `draws_in`.

    `show`, if given, receives the name and text of each level.
    """
    try:
        with _one_at_a_time, scalar.interning():
            return _compile(function, arguments, options, show)
    except DependsOnDataError as error:  # Some rule or tile needs a plain number.
        raise NotCompilableError(error.origin, str(error)) from None


def _compile(
    function: Function,
    arguments: Sequence[ProgramArgument],
    options: CompileOptions,
    show: Callable[[str, str], None] | None,
) -> Program:
    generator = backend_for(options.target).code_generator(options)
    space = _space_of(arguments)
    space.may_divide_by_zero = False
    aliases = {k: a.same_as for k, a in enumerate(arguments) if a.same_as is not None}
    graph = specialize(function, [argument.static for argument in arguments], aliases, space)
    verify.graph(graph, shape_obstacle)
    if not space.has_measured:
        reduce_early(graph)
    space.may_divide_by_zero = True
    kernels, strings = _lower(
        Builder(generator.tiles, space), graph, arguments, list(draws_in(function.nodes))
    )
    fuse(kernels, generator.lanes)
    generator.optimize(kernels)
    transpose_small_operands(kernels)
    update_in_place(kernels)
    verify.kernels(kernels)
    sizes = SizeTableBuilder(space)
    program = schedule(kernels, generator.launch, sizes)
    program.inputs = [k if k < len(arguments) else strings[k - len(arguments)] for k in program.inputs]
    program.string_arguments = strings
    program.string_results = [k for k, x in enumerate(graph.results) if x.dtype is dtypes.string]
    verify.schedule(program)
    if show:
        show("graph", printing.graph(graph))
        show("kernels", printing.kernels(kernels))
        show("schedule", printing.schedule(program))
        show("llvm", generator.text())
    generator.add_code(program)
    program.resolve_sizes(sizes)
    return program


def _space_of(arguments: Sequence[ProgramArgument]) -> Space:
    numbers: Iterator[object] = (
        n for a in arguments for n in (*(a.static.shape or ()), *(a.static.partial or ()))
    )
    return next((n.space for n in numbers if isinstance(n, Size)), None) or Space()


def _lower(
    b: Builder, function: Function, arguments: Sequence[ProgramArgument], draws: Sequence[Node]
) -> tuple[KernelProgram, list[int]]:
    """Also the positions of the string arguments that it reads, whose data follow the other arguments."""
    views, strings, read = list[View](), dict[int, list[Buffer]](), strings_read_in(function)
    looped = {x for node in function.nodes if node.role is OpRole.WHILE for x in node.inputs}
    for param, argument in zip(function.params, arguments, strict=True):
        b.label = param.node.name
        dtype, shape = held_type(param.static), held_shape(param.static) or ()
        if param in read:
            text, own = string_argument(b, shape)
            strings |= {len(views): own} if own else {}
            views.append(text)
        elif dtype not in NATIVE_TYPES or 0 in shape:
            views.append(View.full(shape, 0, dtype if dtype in NATIVE_TYPES else dtypes.bool_))
        else:
            role, block = (Role.WEIGHT, b.prepare) if argument.is_weight else (Role.INPUT, b.call)
            buffer = b.buffer(dtype, math.prod(shape), role, block)
            buffer.narrow_types = frozenset([argument.half] if argument.half else [])
            buffer.enters_a_loop = param in looped
            views.append(View.of(buffer, shape))
    buffers = [strings[k][0] if k in strings else view.buffer for k, view in enumerate(views)]
    buffers += [data for _, data in strings.values()]
    outputs = {}
    for k, draw in enumerate(draws, len(arguments) - len(draws)):
        first = arguments[k].same_as
        views[k] = b.streams[stream_owner(draw)] = b.snapshot(views[k]) if first is None else views[first]
    for result, view in zip(function.results, lower_function(b, function, views), strict=True):
        b.label = f"result {result.name}"
        if isinstance(view, StringView):
            parts = [(x, x.dtype, x.shape) for x in string_result(b, view)]
        else:
            parts = [
                (narrowed_view(view, held_type(result.static)), result.dtype, held_shape(result.static) or ())
            ]
        for part, dtype, shape in parts:
            outputs[out := b.buffer(part.dtype, part.size, Role.OUTPUT)] = dtype.name, list(shape)
            b.store(out, part)
    return KernelProgram(buffers, outputs, b.prepare, b.call), list(strings)
