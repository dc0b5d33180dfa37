"""The kernel that calls a routine: it gathers the arguments' words, and notes whether the call succeeded."""

from typing import Any

from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.ir.index import ZERO
from tailrace.compiler.ir.kernels import Buffer
from tailrace.compiler.ir.routine_call import Argument, Elements, RoutineCall, Scratch, Share
from tailrace.compiler.llvm.builder import BIT, I64, PTR, Value
from tailrace.compiler.routines.linking import LinkedRoutine
from tailrace.compiler.routines.values import write_words
from tailrace.core.expr import Expr
from tailrace.core.sizes import typical

_CYCLES_FOR_AN_ELEMENT = 4
_CYCLES_TO_START = 1000
_MOST_ELEMENTS_COUNTED = 1 << 14  # A larger operand is probably a table.


def emit_call(e: Emitter, flag: Buffer, call: RoutineCall, routine: LinkedRoutine) -> Workload:
    code = e.code

    def words(argument: Argument) -> list[Value]:
        if isinstance(argument, Elements):
            buffer, size = argument.buffer, code.integer(argument.buffer.size * argument.parts)
            address = e.address(buffer, ZERO) if buffer.size else Value(code, PTR, "null")
            return [address, size, size if argument.is_written else code.integer(0)]
        if isinstance(argument, Share):
            return [e.begin, e.end]
        if isinstance(argument, Scratch):
            return [e.scratch, *[code.integer(argument.size)] * 2]
        if isinstance(argument, Expr):
            return [e.value(argument)]
        parts: Any = [word for part in argument for word in words(part)]
        if isinstance(argument, tuple):
            return parts
        write_words(code, parts, items := code.stack(I64, max(len(parts), 1)))
        return [items, code.integer(len(argument))]

    no_record, results = Value(code, PTR, "null"), e.address(call.results, ZERO)
    has_succeeded = code.call(BIT, routine.symbol, no_record, results, *words(call.arguments))
    scratch_bytes = sum(x.size * x.dtype.size for x in call.arguments if isinstance(x, Scratch))
    outcome, place = code.convert("zext", has_succeeded, "i8"), e.address(flag, ZERO)
    if share := call.share:
        with code.when(outcome.equals(0)):
            code.store(outcome, place)
        return Workload(share.units, share.cycles, _CYCLES_TO_START, scratch_bytes)
    code.store(outcome, place)
    elements = sum(min(typical(buffer.size), _MOST_ELEMENTS_COUNTED) for buffer in call.operands)
    return Workload(1, _CYCLES_FOR_AN_ELEMENT * elements, scratch_bytes=scratch_bytes)
