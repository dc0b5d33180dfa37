"""Flatten blocks into steps and jumps, and give every buffer its place in memory."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tailrace.compiler.ir.kernels import (
    Block,
    Buffer,
    ExitUnless,
    Kernel,
    KernelProgram,
    Loop,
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
    Step,
    aligned,
)
from tailrace.compiler.ir.size_table import SizeTableBuilder
from tailrace.compiler.passes.packing import Filling, describe_packs
from tailrace.core.sizes import is_symbolic, maximum, typical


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

    def buffers(self) -> dict[Buffer, None]:
        return {buffer: None for launch in self.launches for buffer, _ in launch.operands}


def schedule(
    program: KernelProgram, emit: Callable[[Buffer, Kernel], Launch], sizes: SizeTableBuilder
) -> Program:
    """All of the program but its code, which `emit` gathers."""
    prepare, call = _linearize(program.prepare, emit), _linearize(program.call, emit)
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
    )


def _linearize(root: Block, emit: Callable[[Buffer, Kernel], Launch]) -> Stage:
    stage = Stage()
    launches = stage.launches

    def control(action: Action, flag: Buffer | None = None, target: int = 0) -> Step:
        launches.append(Launch(Step(action, target=target), [(flag, 0)] if flag else []))
        return launches[-1].step

    def visit(block: Block, exits: list[Step]) -> None:
        for statement in block.statements:
            if isinstance(statement, Write):
                launches.extend(emit(statement.out, kernel) for kernel in statement.kernels)
                stage.outs += [statement.out] * len(statement.kernels)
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
    control(Action.STOP)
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
    """Where sizes vary, buffers take turns in compartments, each as large as its largest."""
    sizes: list[int] = []
    free_from: list[int] = []
    homes = {}
    for buffer, span in lifetimes.items():
        needed = aligned(buffer.nbytes)
        free = [k for k, time in enumerate(free_from) if time <= span.start]
        home = homes[buffer] = min(
            free, key=lambda k: abs(typical(sizes[k]) - typical(needed)), default=len(sizes)
        )
        sizes[home : home + 1] = [maximum(sizes[home], needed) if free else needed]
        free_from[home : home + 1] = [span.stop]
    starts = list(itertools.accumulate(sizes, initial=0))
    return {buffer: starts[home] for buffer, home in homes.items()}, starts[-1]
