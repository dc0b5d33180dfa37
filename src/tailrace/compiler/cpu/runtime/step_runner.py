"""The native code that every program shares: the loop over steps, and the threads' side of the pool.

`run` walks a table of steps. For a step worth sharing it gives each thread a range of units and
posts the job. Threads take pieces of their own range, which keeps data in their caches from one
step to the next, and then of the others'. A posted job that a thread has not picked up is taken
back, so a sleeping or preempted thread delays nobody.
"""

import time
from collections.abc import Callable

from tailrace.compiler.cpu.runtime.pool import (
    LINE_WORDS,
    POOL_ALONE_KEY,
    POOL_ASLEEP,
    POOL_CONDITION,
    POOL_JOB,
    POOL_MUTEX,
    POOL_OWNED,
    POOL_SEATS,
    POOL_THREADS,
    FrameField,
    JobField,
    SeatField,
    Status,
    StepField,
)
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
    Int,
    Module,
    Type,
    Value,
    Variable,
)

_IDLE, _POSTED, _RUNNING = range(3)

_SPINS_BEFORE_SLEEP = 1 << 14
_SPINS_BEFORE_YIELD = 1 << 10
_CYCLES_BEFORE_PAUSE = 1 << 27  # A loop returns to Python now and then, so that signals are handled.
# Round to nearest, trap nothing, and flush denormal numbers to zero.
_MXCSR, _FPCR = 0x9FC0, 1 << 24


def runner_module(target: Target) -> Module:
    module = Module()
    functions = {"drain": _drain, "share": _share, "lay_out": _lay_out, "run": _run, "work": _work}
    for name, build in functions.items():
        module.define(build(module, target), name)
    return module


class Words:
    def __init__(self, address: Value) -> None:
        self.code, self.address = address.code, address

    def at(self, word: Int) -> Value:
        return self.code.offset(self.address, I64, int(word) if isinstance(word, int) else word)

    def __getitem__(self, word: Int) -> Value:
        return self.code.load(I64, self.at(word))

    def __setitem__(self, word: Int, value: Int) -> None:
        self.code.store(self.code.integer(value), self.at(word))

    def pointer(self, word: Int) -> Value:
        return self.code.load(PTR, self.at(word))

    def part(self, word: Int) -> "Words":
        return Words(self.at(word))

    def follow(self, word: Int) -> "Words":
        return Words(self.pointer(word))

    def peek(self, word: int) -> Value:
        return self.code.emit(I64, f"load atomic i64, {self.at(word)} seq_cst, align 8")

    def publish(self, word: int, value: int, order: str = "seq_cst") -> None:
        self.code.do(f"store atomic i64 {value}, {self.at(word)} {order}, align 8")

    def add(self, word: int, amount: Value) -> Value:
        return self.code.emit(I64, f"atomicrmw add {self.at(word)}, {amount} monotonic")

    def swap(self, word: int, expected: int, value: int) -> Value:
        """Whether the word was as expected and has been replaced."""
        pair = self.code.emit(I64, f"cmpxchg {self.at(word)}, i64 {expected}, i64 {value} seq_cst seq_cst")
        return self.code.emit(BIT, f"extractvalue {{i64, i1}} {pair.ref}, 1")


def _seat(pool: Words, thread: Value) -> Words:
    return pool.part(thread * LINE_WORDS + POOL_SEATS)


def _relax(code: Code, target: Target, spins: Variable) -> None:
    if target.architecture == "x86_64":
        code.call(VOID, "llvm.x86.sse2.pause")
    else:
        code.call(VOID, "llvm.aarch64.isb", code.constant(I32, 15))
    spins.set(spins.get() + 1)
    with code.when((spins.get() % _SPINS_BEFORE_YIELD).equals(0)):
        code.call(I32, "sched_yield")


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


def _drain(module: Module, target: Target) -> Code:
    """drain(pool, thread): run pieces of the posted job until none is left."""
    code = Code(module, VOID, (PTR, I64))
    pool, thread = Words(code.params[0]), code.params[1]
    job = pool.part(POOL_JOB)
    threads, piece = job[JobField.THREADS], job[JobField.PIECE]
    scratch = code.offset(job.pointer(JobField.SCRATCH), BYTE, thread * job[JobField.SCRATCH_BYTES])
    with code.loop(0, threads) as k:
        seat = _seat(pool, (thread + k) % threads)
        end = seat[SeatField.END]
        with code.forever() as done:
            code.jump_if(seat.peek(SeatField.NEXT) >= end, done)
            begin = seat.add(SeatField.NEXT, piece)
            code.jump_if(begin >= end, done)
            arguments = job.pointer(JobField.ARGUMENTS), begin, (begin + piece).at_most(end), scratch
            code.call(VOID, job.pointer(JobField.KERNEL), *arguments)
    code.finish()
    return code


def _share(module: Module, target: Target) -> Code:
    """share(frame, step, arguments, threads, scratch, scratch_bytes): run a step on several threads."""
    code = Code(module, VOID, (PTR, PTR, PTR, I64, I64, I64))
    frame, step = Words(code.params[0]), Words(code.params[1])
    pool, sizes = frame.follow(FrameField.POOL), frame.follow(FrameField.SLOTS + SIZES)
    job, units, threads = pool.part(POOL_JOB), sizes[step[StepField.UNITS]], code.params[3]
    own_cycles = sizes[step[StepField.CYCLES]] // threads
    pieces = threads * (own_cycles // step[StepField.PIECE_CYCLES]).at_least(1).at_most(8)
    job[JobField.KERNEL], job[JobField.ARGUMENTS] = step[StepField.TARGET], code.params[2]
    job[JobField.THREADS], job[JobField.PIECE] = threads, (units + pieces - 1) // pieces
    job[JobField.SCRATCH], job[JobField.SCRATCH_BYTES] = code.params[4:]
    with code.loop(0, threads) as t:
        seat = _seat(pool, t)
        seat[SeatField.NEXT], seat[SeatField.END] = units * t // threads, units * (t + 1) // threads
    with code.loop(1, threads) as t:
        _seat(pool, t).publish(SeatField.STATE, _POSTED)
    with code.when(pool.peek(POOL_ASLEEP).differs(0)):
        code.call(I32, "pthread_mutex_lock", pool.at(POOL_MUTEX))
        pool.publish(POOL_ASLEEP, 0)
        code.call(I32, "pthread_mutex_unlock", pool.at(POOL_MUTEX))
        code.call(I32, "pthread_cond_broadcast", pool.at(POOL_CONDITION))
    code.call(VOID, "drain", pool.address, 0)
    with code.loop(1, threads) as t:
        seat, spins = _seat(pool, t), Variable(code.integer(0))
        with code.forever() as done:
            state = seat.peek(SeatField.STATE)
            code.jump_if(state.equals(_IDLE), done)
            with code.when(state.equals(_POSTED)):
                code.jump_if(seat.swap(SeatField.STATE, _POSTED, _IDLE), done)
            _relax(code, target, spins)
    code.finish()
    return code


def _work(module: Module, target: Target) -> Code:
    """work(pool, thread): a pool thread's whole life. It spins for a while after a job, then sleeps."""
    code = Code(module, VOID, (PTR, I64))
    pool, thread = Words(code.params[0]), code.params[1]
    seat, spins = _seat(pool, thread), Variable(code.integer(0))
    _set_float_mode(code, target)
    with code.forever():
        with code.when(seat.peek(SeatField.STATE).equals(_POSTED)):
            with code.when(seat.swap(SeatField.STATE, _POSTED, _RUNNING)):
                code.call(VOID, "drain", pool.address, thread)
                seat.publish(SeatField.STATE, _IDLE, "release")
            spins.set(code.integer(0))
        _relax(code, target, spins)
        with code.when(spins.get() > _SPINS_BEFORE_SLEEP):
            code.call(I32, "pthread_mutex_lock", pool.at(POOL_MUTEX))
            pool.publish(POOL_ASLEEP, 1)
            with code.when(seat.peek(SeatField.STATE).differs(_POSTED)):
                code.call(I32, "pthread_cond_wait", pool.at(POOL_CONDITION), pool.at(POOL_MUTEX))
            code.call(I32, "pthread_mutex_unlock", pool.at(POOL_MUTEX))
            spins.set(code.integer(0))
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
    # While another call has the pool, this one runs alone.
    owns = Variable(code.constant(BIT, 0))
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
            threads = (cycles // frame[FrameField.GRAIN]).at_most(units).at_most(available)
            with code.when(threads > pool[POOL_THREADS]):
                frame[FrameField.NEXT], frame[FrameField.WANTED] = number, threads
                leave_if(code.constant(BIT, 1), Status.SHORT_OF_THREADS)
            with code.when(profiling):
                started.set(_now(code))
            wanted, own_bytes = threads > 1, sizes[step[StepField.SCRATCH_BYTES]]
            last = arguments[(step[StepField.COUNT] - 1).at_least(0)]
            scratch = code.select(own_bytes > 0, last, frame[FrameField.SCRATCH])
            scratch_bytes = code.select(own_bytes > 0, own_bytes, frame[FrameField.SCRATCH_BYTES])
            with code.when(wanted & owns.get().equals(0)):
                owns.set(pool.swap(POOL_OWNED, 0, 1))
            shared = wanted & owns.get()
            with code.when(shared):
                code.call(
                    VOID,
                    "share",
                    frame.address,
                    step.address,
                    arguments.address,
                    threads,
                    scratch,
                    scratch_bytes,
                )
            with code.when(shared.equals(0)):
                whole = arguments.address, 0, units, code.convert("inttoptr", scratch, "ptr")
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
    with code.when(owns.get()):
        pool.publish(POOL_OWNED, 0, "release")
    restore()
    code.finish(status.get())
    return code
