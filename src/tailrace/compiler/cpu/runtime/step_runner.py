"""The native code that every program shares: the loop over a table of steps, which runs or shares each."""

import time
from collections.abc import Callable

from tailrace.compiler.cpu.runtime.pool import (
    POOL_ALONE_KEY,
    POOL_THREADS,
    FrameField,
    JobField,
    Status,
    StepField,
)
from tailrace.compiler.cpu.runtime.teams import MOST_PIECES, Caller, define_teams
from tailrace.compiler.cpu.runtime.words import Words
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.ir.program import MOST_OPERANDS, SIZES, Action, Purpose
from tailrace.compiler.ir.size_table import Opcode
from tailrace.compiler.ir.step_times import FIRST_STEP, LOG_END, LOG_FIELDS, LOG_NEXT, TOTAL
from tailrace.compiler.llvm.builder import (
    BIT,
    BYTE,
    I32,
    I64,
    PTR,
    VOID,
    Code,
    Module,
    Type,
    Value,
    Variable,
)

_CYCLES_BEFORE_PAUSE = 1 << 27  # A loop returns to Python now and then, so that signals are handled.
# Round to nearest, trap nothing, and flush denormal numbers to zero.
_MXCSR, _FPCR = 0x9FC0, 1 << 24


def runner_module(target: Target) -> Module:
    module = Module()
    define_teams(module, target)
    for name, build in {"lay_out": _lay_out, "run": _run, "work": _work}.items():
        module.define(build(module, target), name)
    return module


def _set_float_mode(code: Code, target: Target) -> Callable[[], object]:
    """That of TensorFlow's threads, whatever the caller's is. Gives what restores the previous mode."""
    if target.architecture == "aarch64":
        mode = code.call(I64, "llvm.aarch64.get.fpcr")
        code.call(VOID, "llvm.aarch64.set.fpcr", code.integer(_FPCR))
        return lambda: code.call(VOID, "llvm.aarch64.set.fpcr", mode)
    before, after = code.stack(I32), code.stack(I32)
    code.call(VOID, "llvm.x86.sse.stmxcsr", before)
    code.store(code.constant(I32, _MXCSR), after)
    code.call(VOID, "llvm.x86.sse.ldmxcsr", after)
    return lambda: code.call(VOID, "llvm.x86.sse.ldmxcsr", before)


def _work(module: Module, target: Target) -> Code:
    """work(pool, worker): what a thread of the pool runs."""
    code = Code(module, VOID, (PTR, I64))
    _set_float_mode(code, target)
    code.call(VOID, "serve", *code.params)
    code.finish()
    return code


def _now(code: Code) -> Value:
    clock = Words(code.stack(I64, 2))
    code.call(I32, "clock_gettime", code.constant(I32, time.CLOCK_MONOTONIC), clock.address)
    return clock[0] * 1_000_000_000 + clock[1]


def _lay_out(module: Module, target: Target) -> Code:
    """lay_out(instructions, words): run a size table's instructions up to END, and say if they accept."""
    code = Code(module, I64, (PTR, PTR))
    words, upcoming = Words(code.params[1]), Variable(code.params[0])
    accepts, result = Variable(code.integer(0)), Variable(code.integer(0))
    with code.forever() as done:
        instruction = Words(upcoming.get())
        upcoming.set(instruction.at(4))
        opcode = instruction[0]
        with code.when(opcode.equals(Opcode.END)):
            accepts.set(code.integer(1))
            code.jump(done)
        a, b = words[instruction[2]], words[instruction[3]]
        result.set(code.select(opcode.equals(Opcode.MIN), a.at_most(b), a.at_least(b)))
        for checked, name in ((Opcode.ADD, "sadd"), (Opcode.MULTIPLY, "smul")):
            with code.when(opcode.equals(checked)):
                pair = code.call(Type("{i64, i1}"), f"llvm.{name}.with.overflow.i64", a, b)
                code.jump_if(code.emit(BIT, f"extractvalue {pair}, 1"), done)
                result.set(code.emit(I64, f"extractvalue {pair}, 0"))
        with code.when(opcode.equals(Opcode.FLOOR)):
            divisor = b.at_least(1)
            is_rounded_up = code.binary("srem", a, divisor) < 0
            result.set(code.binary("sdiv", a, divisor) - code.convert("zext", is_rounded_up, "i64"))
        code.jump_if(opcode.equals(Opcode.AT_LEAST) & (a < b), done)
        words[instruction[1]] = result.get()
    code.finish(accepts.get())
    return code


def _is_short(frame: Words, step: Words, block: Value, nbytes: Value) -> Value:
    """Whether the caller must supply memory. A block of the heap has its capacity just before it."""
    code, purpose = frame.code, step[StepField.TARGET]
    is_short = Variable(block.equals(0) | purpose.equals(Purpose.OUTPUT))
    with code.when(is_short.get().equals(0)):
        users = code.select(purpose.equals(Purpose.SCRATCH), frame[FrameField.AVAILABLE], 1)
        is_short.set(Words(code.convert("inttoptr", block, "ptr"))[-1] // users < nbytes)
    return is_short.get()


def _record(times: Words, step: Value, start: Value) -> None:
    """Note in a `StepTimes` that the step has just ended."""
    end, totals = _now(times.code), times.part(step * 2 + FIRST_STEP)
    totals[0] += end - start
    totals[1] += 1
    times[TOTAL] += end - start
    with times.code.when(times[LOG_NEXT] < times[LOG_END]):
        entry = times.part(times[LOG_NEXT])
        entry[0], entry[1], entry[2] = step, start, end
        times[LOG_NEXT] += LOG_FIELDS


def _run(module: Module, target: Target) -> Code:
    """run(frame): run steps from the frame's next one, and give a Status."""
    code = Code(module, I64, (PTR,))
    frame = Words(code.params[0])
    slots = frame.part(FrameField.SLOTS)
    sizes = slots.follow(SIZES)
    steps, pool = frame.follow(FrameField.STEPS), frame.follow(FrameField.POOL)
    restore = _set_float_mode(code, target)
    is_alone = code.call(I64, "pthread_getspecific", pool[POOL_ALONE_KEY]).differs(0)
    available = code.select(is_alone, code.integer(1), frame[FrameField.AVAILABLE])
    caller = Caller(pool)
    arguments, times = Words(code.stack(I64, MOST_OPERANDS)), frame.follow(FrameField.TIMES)
    profiling = frame[FrameField.TIMES].differs(0)
    upcoming = Variable(frame[FrameField.NEXT])
    status, spent, started = (Variable(code.integer(0)) for _ in range(3))
    frame[FrameField.NEXT] = 0

    def leave_if(condition: Value, outcome: int) -> None:
        status.set(code.integer(int(outcome)))
        code.jump_if(condition, done)

    with code.forever() as done:
        number = upcoming.get()
        upcoming.set(number + 1)
        step = steps.part(number * len(StepField))
        action, operands = step[StepField.ACTION], steps.part(step[StepField.OPERANDS])
        leave_if(action.equals(Action.STOP), Status.DONE)
        with code.when(step[StepField.COUNT] > 0), code.loop(0, step[StepField.COUNT]) as k:
            arguments[k] = slots[operands[k * 2]] + sizes[operands[k * 2 + 1]]
        units, cycles = sizes[step[StepField.UNITS]], sizes[step[StepField.CYCLES]].at_most(1 << 40)
        with code.when(action.equals(Action.RUN) & (units > 0)):
            with code.when(profiling):
                started.set(_now(code))
            count, own_bytes = step[StepField.COUNT], sizes[step[StepField.SCRATCH_BYTES]]
            scratch = code.select(
                own_bytes > 0, arguments[(count - 1).at_least(0)], frame[FrameField.SCRATCH]
            )
            seats, grain = Variable(code.integer(1)), frame[FrameField.GRAIN]
            with code.when((cycles >= grain * 2) & (units > 1) & (available > 1)):
                team, has_board = caller.team()
                with code.when(has_board):
                    seats.set((cycles // grain).at_most(units).at_most(team.size(available)))
                with code.when(seats.get() > 1):
                    with code.when((last := team.worker(seats.get() - 1)) >= pool[POOL_THREADS]):
                        frame[FrameField.NEXT], frame[FrameField.WANTED] = number, last + 1
                        leave_if(code.constant(BIT, 1), Status.SHORT_OF_THREADS)
                    pieces = (cycles // step[StepField.PIECE_CYCLES]).at_most(units) // seats.get()
                    scratch_bytes = code.select(own_bytes > 0, own_bytes, frame[FrameField.SCRATCH_BYTES])
                    job = caller.job()
                    with code.when(count > 0), code.loop(0, count) as k:
                        job[k + JobField.ARGUMENTS.value] = arguments[k]
                    job[JobField.KERNEL], job[JobField.UNITS] = step[StepField.TARGET], units
                    job[JobField.SCRATCH], job[JobField.SCRATCH_BYTES] = scratch, scratch_bytes
                    job.publish(JobField.AVAILABLE, available, "monotonic")
                    caller.share(team, seats.get(), pieces.at_least(1).at_most(MOST_PIECES))
            with code.when(seats.get() <= 1):
                whole = arguments.address, 0, units, code.convert("inttoptr", scratch, "ptr"), 0
                code.call(VOID, step.pointer(StepField.TARGET), *whole)
            with code.when(profiling):
                _record(times, number, started.get())
            spent.set(spent.get() + cycles + 32)
        with code.when(action.equals(Action.JUMP)):
            upcoming.set(step[StepField.TARGET])
            with code.when(spent.get() > _CYCLES_BEFORE_PAUSE):
                frame[FrameField.NEXT] = upcoming.get()
                leave_if(code.constant(BIT, 1), Status.PAUSED)
        with (
            code.when(action.equals(Action.JUMP_UNLESS) | action.equals(Action.REQUIRE)),
            code.when(code.load(BYTE, arguments.pointer(0)).equals(0)),
        ):
            leave_if(action.equals(Action.REQUIRE), Status.DEFERRED)
            upcoming.set(step[StepField.TARGET])
        with code.when(action.equals(Action.MEASURE)):
            with code.when(step[StepField.COUNT] > 0):
                sizes[step[StepField.UNITS]] = arguments.follow(0)[0]
            section = frame.follow(FrameField.INSTRUCTIONS).at(step[StepField.TARGET])
            leave_if(code.call(I64, "lay_out", section, sizes.address).equals(0), Status.DEFERRED)
        with (
            code.when(action.equals(Action.ALLOCATE)),
            code.when(_is_short(frame, step, arguments[0], units)),
        ):
            frame[FrameField.NEXT] = number + 1
            leave_if(code.constant(BIT, 1), Status.SHORT_OF_MEMORY)
        with code.when(action.equals(Action.EXCHANGE)):
            slots[operands[0]], slots[operands[2]] = arguments[1], arguments[0]
    caller.leave()
    restore()
    code.finish(status.get())
    return code
