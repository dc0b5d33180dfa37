"""The invariants of each level. A broken one is a bug in tailrace, caught before any code runs."""

from collections.abc import Callable

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index
from tailrace.compiler.ir.kernels import Buffer, KernelProgram, Move, Role
from tailrace.compiler.ir.program import ARENA, FIRST_ARRAY, MOST_OPERANDS, Action, Program
from tailrace.core.errors import InternalError
from tailrace.core.sizes import Size, measured_in, sample
from tailrace.graph.nodes import Function, Node


def _fail(level: str, place: str, problem: str) -> InternalError:
    fix = "report this; meanwhile TAILRACE_JIT=never runs the model without the compiler"
    return InternalError(f"the compiler's {level} level is inconsistent: {problem}", fix=fix).at(place)


def graph(function: Function, obstacle: Callable[[Node], str | None]) -> None:
    """Every node can be lowered."""
    for node in function.nodes:
        if node.op_name != "Const" and (reason := obstacle(node)):
            raise _fail("graph", node.place, reason)


def _may_be_made_up(*lengths: object) -> bool:
    """Where some lengths are measured, the samples need not meet the guards."""
    return any(isinstance(n, Size) and n.space.has_measured for n in lengths)


def kernels(program: KernelProgram) -> None:
    """Buffers are written before they are read, in full, and no address can leave its buffer."""
    written = {statement.out for statement in program.call.walk() if isinstance(statement, Move)}
    for write in program.writes():
        out = write.out
        for kernel in write.kernels:
            place = kernel.labels[0]
            accesses: list[tuple[Buffer, Index]] = [(out, kernel.address), *(x.data for x in kernel.loads)]
            for buffer, address in accesses:
                is_made_up = _may_be_made_up(buffer.size, *kernel.sizes)
                if (
                    not is_made_up
                    and sample(kernel.size)
                    and (sample(address.low) < 0 or sample(address.high) >= sample(buffer.size))
                ):
                    raise _fail(
                        "kernel", place, f"{address.low}..{address.high} is outside {buffer.size} elements"
                    )
            if kernel.value.dtype is not out.dtype or not scalar.free(kernel.value) <= set(kernel.vars):
                raise _fail("kernel", place, "the value has the wrong type or an unbound variable")
            for buffer in kernel.reads:
                if buffer.role in (Role.TEMPORARY, Role.STATE) and buffer not in written:
                    raise _fail("kernel", place, f"{buffer.name} is read before it is written")
        surplus = sum(kernel.size for kernel in write.kernels) - out.size
        if out.role is not Role.STATE and sample(surplus) and not _may_be_made_up(surplus):
            raise _fail("kernel", out.name, "its kernels do not cover it once")
        written.add(out)


def schedule(plan: Program) -> None:
    """Jumps land on steps, and operands start inside their areas."""
    for steps, arena in ((plan.prepare, plan.prepare_arena_bytes), (plan.call, plan.arena_bytes)):
        limits = {ARENA: arena} | {slot: pack.nbytes for slot, pack in enumerate(plan.packs, FIRST_ARRAY)}
        for number, step in enumerate(steps):
            if step.action in (Action.JUMP, Action.JUMP_UNLESS) and not 0 <= step.target < len(steps):
                raise _fail("schedule", f"step {number}", "it jumps out of the program")
            if len(step.operands) > MOST_OPERANDS:
                raise _fail("schedule", f"step {number}", "it has too many operands")
            if (
                sample(step.units)
                and not measured_in(step.units)
                and any(
                    slot in limits and not measured_in(offset) and sample(offset) >= sample(limits[slot])
                    for slot, offset in step.operands
                )
            ):
                raise _fail("schedule", f"step {number}", "an operand lies outside its area")
