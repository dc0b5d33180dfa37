"""Flatten blocks into steps and jumps, and give every buffer its place in memory."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tailrace.compiler.ir.kernels import (
    Block,
    Buffer,
    Check,
    ExitUnless,
    KernelProgram,
    Loop,
    Measure,
    Move,
    Require,
    Role,
    Write,
)
from tailrace.compiler.ir.program import (
    ARENA,
    FIRST_ARRAY,
    LITERALS,
    SIZES,
    Action,
    Program,
    Purpose,
    Step,
    aligned,
)
from tailrace.compiler.ir.size_table import SizeTableBuilder
from tailrace.compiler.passes.packing import Filling, describe_packs
from tailrace.core import dtypes
from tailrace.core.sizes import Size, is_symbolic, maximum, measured_in, typical


@dataclass
class Launch:
    """A step whose operands are still buffers, each with a byte offset."""

    step: Step
    operands: Sequence[tuple[Buffer, int]] = ()
    code: str = ""  # Equal for any two that compute the same from the same operands, in any program.


@dataclass
class Stage:
    launches: list[Launch] = field(default_factory=list)
    outs: list[Buffer] = field(default_factory=list)  # what each of its kernels writes
    loops: list[range] = field(default_factory=list)  # inner ones first
    heap: set[Buffer] = field(default_factory=set)  # Those whose sizes are measured.

    def buffers(self) -> dict[Buffer, None]:
        return {buffer: None for launch in self.launches for buffer, _ in launch.operands}


def schedule(
    program: KernelProgram, emit: Callable[[Write], list[Launch]], sizes: SizeTableBuilder
) -> Program:
    """All of the program but its code, which `emit` gathers."""
    prepare, call = (
        _linearize(program.prepare, emit, sizes, {}),
        _linearize(program.call, emit, sizes, program.outputs),
    )
    early, late = prepare.buffers(), call.buffers()
    used = early | late
    arrays = [
        x for role in (Role.WEIGHT, Role.INPUT) for x in program.arguments if x in used and x.role is role
    ]
    arrays += program.outputs
    fillings = [
        Filling(out, launch.code, launch.operands)
        for out, launch in zip(prepare.outs, prepare.launches, strict=False)
    ]
    packed = {x: None for x in prepare.outs if x in late}
    places = {buffer: (FIRST_ARRAY + slot, 0) for slot, buffer in enumerate([*packed, *arrays])}
    literals = bytearray()
    for buffer in used:
        if buffer.sizes is not None:
            places[buffer] = SIZES, sizes.run(buffer.sizes) * buffer.dtype.size
        elif buffer.data is not None:
            places[buffer] = LITERALS, len(literals)
            literals += buffer.data.tobytes().ljust(aligned(buffer.nbytes), b"\0")
    homes, rooms = _share_compartments({b: span for b, span in _lifetimes(call).items() if b in call.heap})
    places |= {buffer: (FIRST_ARRAY + len(packed) + len(arrays) + home, 0) for buffer, home in homes.items()}
    arenas = []
    for stage in (prepare, call):
        offsets, size = plan_arena({b: span for b, span in _lifetimes(stage).items() if b not in places})
        places |= {buffer: (ARENA, offset) for buffer, offset in offsets.items()}
        arenas.append(size)
        for launch in stage.launches:
            launch.step.operands = [(places[x][0], places[x][1] + offset) for x, offset in launch.operands]
    positions = {buffer: k for k, buffer in enumerate(program.arguments)}
    return Program(
        weights=[positions[x] for x in arrays if x.role is Role.WEIGHT],
        inputs=[positions[x] for x in arrays if x.role is Role.INPUT],
        outputs=list(program.outputs.values()),
        prepare=[launch.step for launch in prepare.launches],
        call=[launch.step for launch in call.launches],
        prepare_arena_bytes=arenas[0],
        arena_bytes=arenas[1],
        packs=describe_packs(fillings, packed, {x: k for k, x in enumerate(arrays) if x.role is Role.WEIGHT}),
        literals=bytes(literals),
        heap_slots=len(rooms),
    )


def _linearize(
    root: Block,
    emit: Callable[[Write], list[Launch]],
    sizes: SizeTableBuilder,
    outputs: Mapping[Buffer, tuple[str, list[int]]],
) -> Stage:
    stage = Stage()
    launches = stage.launches
    moved = {x for s in root.walk() if isinstance(s, Move) for x in (s.out, s.source)}
    late_outputs = {x: None for x, (_, shape) in outputs.items() if measured_in(*shape)}
    checks: list[tuple[list[Size], int]] = []

    def allocate(buffer: Buffer, nbytes: int, purpose: Purpose) -> None:
        launches.append(Launch(Step(Action.ALLOCATE, target=purpose, units=nbytes), [(buffer, 0)]))
        if purpose is not Purpose.OUTPUT:
            stage.heap.add(buffer)

    def write(statement: Write) -> None:
        out = statement.out
        if out in late_outputs:
            del late_outputs[out]
            allocate(out, out.nbytes, Purpose.OUTPUT)
        elif statement.extends_to is not None:
            allocate(out, statement.extends_to * out.dtype.size, Purpose.EXTENSION)
        elif out.role is not Role.OUTPUT and (out in moved or measured_in(out.size)):
            allocate(out, out.nbytes, Purpose.BUFFER)
        for launch in emit(statement):
            if nbytes := launch.step.scratch_bytes:
                allocate(
                    own := Buffer("scratch", dtypes.uint8, nbytes, Role.STATE, root), nbytes, Purpose.SCRATCH
                )
                launch.operands = [*launch.operands, (own, 0)]
            launches.append(launch)
            stage.outs.append(out)

    def control(action: Action, flag: Buffer | None = None, target: int = 0) -> Step:
        launches.append(Launch(Step(action, target=target), [(flag, 0)] if flag else []))
        return launches[-1].step

    def visit(block: Block, exits: list[Step]) -> None:
        for statement in block.statements:
            if isinstance(statement, Write):
                write(statement)
            elif isinstance(statement, Measure):
                step = control(Action.MEASURE, statement.source, sizes.open_section(statement.length))
                step.units = statement.length  # type: ignore[assignment]
            elif isinstance(statement, Check):
                checks.append((statement.guards, section := sizes.open_section(None)))
                control(Action.MEASURE, target=section)
            elif isinstance(statement, Move):
                launches.append(Launch(Step(Action.EXCHANGE), [(statement.out, 0), (statement.source, 0)]))
                stage.heap |= {statement.out, statement.source}
            elif isinstance(statement, Require):
                control(Action.REQUIRE, statement.flag)
            elif isinstance(statement, ExitUnless):
                exits.append(control(Action.JUMP_UNLESS, statement.flag))
            else:
                start = len(launches)
                leaving = [] if isinstance(statement, Loop) else [control(Action.JUMP_UNLESS, statement.flag)]
                visit(statement.body, leaving)
                if isinstance(statement, Loop):
                    control(Action.JUMP, target=start)
                    stage.loops.append(range(start, len(launches)))
                for jump in leaving:
                    jump.target = len(launches)

    visit(root, [])
    for unwritten in late_outputs:
        allocate(unwritten, 0, Purpose.OUTPUT)
    for guards, section in checks:
        sizes.check(guards, section)
    control(Action.STOP)
    stage.outs = [x.memory for x in stage.outs]
    for launch in launches:
        launch.operands = [(x.memory, offset) for x, offset in launch.operands]
    return stage


def _lifetimes(stage: Stage) -> dict[Buffer, range]:
    """From the first step that touches a buffer to the last, in order of the first."""
    spans: dict[Buffer, range] = {}
    for time, launch in enumerate(stage.launches):
        for buffer, _ in launch.operands:
            spans[buffer] = range(spans[buffer].start if buffer in spans else time, time + 1)
    for loop in stage.loops:  # What enters a loop is needed again on every turn.
        for buffer, span in spans.items():
            if span.start < loop.start < span.stop:
                spans[buffer] = range(span.start, max(span.stop, loop.stop))
    return spans


def plan_arena(lifetimes: dict[Buffer, range]) -> tuple[dict[Buffer, int], int]:
    """Put each buffer in the lowest gap that fits, which keeps the working set small."""
    if is_symbolic(*(buffer.size for buffer in lifetimes)):
        return _plan_compartments(lifetimes)
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end and time of death
    size = 0
    for buffer, span in lifetimes.items():
        live = sorted(entry for entry in live if entry[2] > span.start)
        offset, needed = 0, aligned(buffer.nbytes)
        for start, end, _ in live:
            if start - offset >= needed:
                break
            offset = end
        offsets[buffer] = offset
        live.append((offset, offset + needed, span.stop))
        size = max(size, offset + needed)
    return offsets, size


def _plan_compartments(lifetimes: dict[Buffer, range]) -> tuple[dict[Buffer, int], int]:
    """Where sizes vary, each compartment is as large as the largest buffer in it."""
    homes, rooms = _share_compartments(lifetimes)
    sizes = (functools.reduce(maximum, [aligned(buffer.nbytes) for buffer in room]) for room in rooms)
    starts = list(itertools.accumulate(sizes, initial=0))
    return {buffer: starts[home] for buffer, home in homes.items()}, starts[-1]


def _share_compartments(lifetimes: dict[Buffer, range]) -> tuple[dict[Buffer, int], list[list[Buffer]]]:
    """Buffers of about one size take turns in a compartment. Gives that of each, and those in each."""
    rooms: list[list[Buffer]] = []
    sizes: list[int] = []
    homes = {}
    for buffer, span in lifetimes.items():
        needed = typical(buffer.nbytes)
        free = [k for k, room in enumerate(rooms) if lifetimes[room[-1]].stop <= span.start]
        home = homes[buffer] = min(free, key=lambda k: abs(sizes[k] - needed), default=len(rooms))
        if not free:
            rooms.append([])
            sizes.append(0)
        rooms[home].append(buffer)
        sizes[home] = max(sizes[home], needed)
    return homes, rooms
