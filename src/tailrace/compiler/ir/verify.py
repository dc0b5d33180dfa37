"""The invariants of each level. A broken one is a bug in tailrace, caught before any code runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Index
from tailrace.compiler.ir.kernels import (
    Block,
    Buffer,
    ExitUnless,
    KernelProgram,
    Loop,
    Move,
    Role,
    When,
    Write,
    steered_by,
)
from tailrace.compiler.ir.program import ARENA, FIRST_ARRAY, MOST_OPERANDS, Action, Program
from tailrace.core.errors import InternalError
from tailrace.core.sizes import measured_in, sample
from tailrace.graph.nodes import Function, Node


def _fail(level: str, place: str, problem: str) -> InternalError:
    fix = "report this; meanwhile TAILRACE_JIT=never runs the model without the compiler"
    return InternalError(f"the compiler's {level} level is inconsistent: {problem}", fix=fix).at(place)


def graph(function: Function, obstacle: Callable[[Node], str | None]) -> None:
    """Every node can be lowered."""
    for node in function.nodes:
        if node.op_name != "Const" and (reason := obstacle(node)):
            raise _fail("graph", node.place, reason)


def kernels(program: KernelProgram) -> None:
    """Buffers are written in full before they are read, and keep their contents until then.

    No address can leave its buffer. That is checked for the samples of Sizes, and so not where a length is
    measured: its sample is made up, and need not meet the guards.
    """
    written = {statement.out for statement in program.call.walk() if isinstance(statement, Move)}
    for write in program.writes():
        out = write.out
        for kernel in write.kernels:
            place = kernel.labels[0]
            if sample(kernel.size) and not measured_in(*kernel.sizes):
                for buffer, address in [(out, kernel.address), *(x.data for x in kernel.loads)]:
                    _check_bounds(place, buffer, address)
            if kernel.value.dtype is not out.dtype or not scalar.free(kernel.value) <= set(kernel.vars):
                raise _fail("kernel", place, "the value has the wrong type or an unbound variable")
            for buffer in kernel.reads:
                if buffer.role in (Role.TEMPORARY, Role.STATE) and buffer not in written:
                    raise _fail("kernel", place, f"{buffer.name} is read before it is written")
        if out.role is not Role.STATE and not write.inherits and _surplus(write):
            raise _fail("kernel", out.name, "its kernels do not cover it once")
        written.add(out)
    sharers: dict[Buffer, set[Buffer]] = {}
    for buffer in written:
        if buffer.home:
            sharers.setdefault(buffer.home, {buffer.home}).add(buffer)
    if sharers:
        _check_intact(program.outputs, _overwritten_after(program.call, sharers, set(), set()), "the results")


def _check_bounds(place: str, buffer: Buffer, address: Index) -> None:
    if measured_in(buffer.size):
        return
    low, high = address.low, address.high
    if (sample(low) < 0 or sample(high) >= sample(buffer.size)) and not measured_in(low, high):
        raise _fail("kernel", place, f"{low}..{high} is outside {buffer.size} elements")


def _surplus(write: Write) -> int:
    """How many more elements it stores than its buffer has, as far as samples can tell."""
    surplus = sum(kernel.size for kernel in write.kernels) - write.out.size
    return 0 if measured_in(surplus) else sample(surplus)


def _overwritten_after(
    block: Block, sharers: Mapping[Buffer, set[Buffer]], before: set[Buffer], at_exit: set[Buffer]
) -> set[Buffer]:
    """The buffers whose memory another may have written to. Those at the loop's exits join `at_exit`."""
    lost = set(before)
    for statement in block.statements:
        if isinstance(statement, Write):
            _check_intact(_needed_by(statement), lost, statement.out.name)
            if statement.kernels:
                lost.update(sharers.get(statement.out.memory, ()))
            lost.discard(statement.out)
            continue
        _check_intact(steered_by(statement), lost, "a check, loop or branch")
        if isinstance(statement, ExitUnless):
            at_exit |= lost
        elif isinstance(statement, When):
            lost |= _overwritten_after(statement.body, sharers, lost, at_exit)
        elif isinstance(statement, Loop):
            after_loop = set[Buffer]()
            for _ in range(2):  # The second turn meets all that any turn leaves behind.
                lost = _overwritten_after(statement.body, sharers, lost, after_loop)
            lost = after_loop
    return lost


def _needed_by(write: Write) -> Iterator[Buffer]:
    if write.inherits:
        yield write.inherits
    for kernel in write.kernels:
        yield from kernel.reads
    if write.kernels and (any(kernel.combiner for kernel in write.kernels) or _surplus(write) < 0):
        yield write.out  # Some of its contents stay.


def _check_intact(needed: Iterable[Buffer], lost: set[Buffer], place: str) -> None:
    for buffer in needed if lost else ():
        if buffer in lost:
            raise _fail(
                "kernel", place, f"{buffer.name} is read after another buffer has written to its memory"
            )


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
