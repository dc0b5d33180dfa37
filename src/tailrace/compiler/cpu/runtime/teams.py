"""Fork and join in native code: how calls divide the pool's threads into teams, and a team shares a step.

**Teams.** A call takes a *board* at its first step worth sharing. The workers are dealt in turn to the boards
that are taken, and each caller counts as one of the threads. A team is only a plan: the caller runs whatever
nobody else claims, so a worker that is asleep, late or on the wrong board delays nobody.

**Fork.** The caller writes the job on its board, and then a *ticket*: the job's number, seats and pieces for
each seat. That is all, however many threads watch. A seat has the same part of the units in every step, which
keeps the data in its thread's cache. Its thread claims pieces from the front, and others from the back.

**Claims** replace a seat's word, which holds the job's number and the pieces that are left. An older number
means that all are. A job ends only when all its pieces have run, so a claim succeeds only while its ticket is
current, and the job stays unchanged until the claimant reports. A stale ticket can thus claim nothing.

**Join.** Pieces are counted at their seat, and seats up a tree. Whoever completes a count clears it and goes
on to the next. Each addition acquires and releases, so the caller sees all results once the root is complete.

**Sleep.** A thread that has waited long sets the flag of its *bed*, looks once more and sleeps. Others write
first and then read the flag. All four accesses are sequentially consistent, so one side sees the other.
Threads that see a ticket wake their children in a tree of its seats, and so no more than the job can use.
"""

from collections.abc import Callable
from typing import NamedTuple

from tailrace.compiler.cpu.cost_model import FAN_OUT
from tailrace.compiler.cpu.runtime.pool import (
    BOARD_COUNTS,
    BOARD_SEATS,
    BOARD_WORDS,
    BOARDS,
    LINE_WORDS,
    POOL_BEDS,
    POOL_BOARDS,
    POOL_DEALT,
    POOL_TAKEN,
    BedField,
    JobField,
    SeatField,
)
from tailrace.compiler.cpu.runtime.words import Words
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.llvm.builder import BIT, BYTE, I32, I64, PTR, VOID, Code, Int, Module, Value, Variable
from tailrace.core.process.thread_limit import MAX_THREADS

MOST_PIECES = 63  # of a seat
_PIECES, _SEATS = MOST_PIECES + 1, 2 * MAX_THREADS  # The bases of the digits in a ticket and a seat's word.
_SPANS = [FAN_OUT**level for level in range(1, 8) if FAN_OUT**level < MAX_THREADS]  # the seats under a count
_SPINS_BEFORE_SLEEP = 1 << 14
_SPINS_BEFORE_YIELD = 1 << 10


def define_teams(module: Module, target: Target) -> None:
    for name, build in {"wake": _wake, "drain": _drain, "share": _share, "serve": _serve}.items():
        module.define(build(module, target), name)


class Team(NamedTuple):
    """Of the call that has a board. Seat 0 is the caller's, and every `calls`-th worker has another."""

    calls: Value
    position: Value  # among those calls

    @classmethod
    def of(cls, taken: Value, board: Value) -> "Team":
        """`taken` has a bit for each board."""
        code = taken.code
        return cls(code.intrinsic("ctpop", taken), code.intrinsic("ctpop", taken & (_bit(board) - 1)))

    def size(self, available: Value) -> Value:
        return (available + self.calls - 1 - self.position) // self.calls

    def worker(self, seat: Value) -> Value:
        return (seat - 1) * self.calls + self.position + 1


class Caller:
    """A call's side of the pool, inside the function that runs its steps."""

    def __init__(self, pool: Words) -> None:
        self._pool, self._code = pool, pool.code
        self.board = Variable(pool.code.integer(BOARDS))  # which is none

    def team(self) -> tuple[Team, Value]:
        """As the pool is divided just now, and whether there was a board for it."""
        code, pool = self._code, self._pool
        with code.forever() as done:
            code.jump_if(self.board.get() < BOARDS, done)
            taken = pool.peek(POOL_TAKEN, "monotonic")
            free = _lowest_bit(taken + 1)
            code.jump_if(free >= BOARDS, done)
            with code.when(pool.swap(POOL_TAKEN, taken, taken | _bit(free))):
                self.board.set(free)
        # Workers watch a copy, which stays in their caches while one call follows another.
        taken, has_board = pool.peek(POOL_TAKEN, "monotonic"), self.board.get() < BOARDS
        with code.when(has_board & pool.peek(POOL_DEALT, "monotonic").differs(taken)):
            pool.publish(POOL_DEALT, taken, "seq_cst")
        return Team.of(taken | _bit(self.board.get()), self.board.get()), has_board

    def job(self) -> Words:
        return _board(self._pool, self.board.get())

    def share(self, team: Team, seats: Value, pieces: Value) -> None:
        """Run the job that has been written, and wait for its end."""
        self._code.call(VOID, "share", self._pool.address, self.board.get(), *team, seats, pieces)

    def leave(self) -> None:
        with self._code.when(self.board.get() < BOARDS):
            self._pool.update(POOL_TAKEN, "xor", _bit(self.board.get()), "release")


class _Ticket(NamedTuple):
    job: Value
    seats: Value
    pieces: Value

    @classmethod
    def of(cls, word: Value) -> "_Ticket":
        return cls(word // (_SEATS * _PIECES), word // _PIECES % _SEATS, word % _PIECES)

    @property
    def word(self) -> Value:
        return (self.job * _SEATS + self.seats) * _PIECES + self.pieces


def _bit(number: Value) -> Value:
    return number.code.binary("shl", number.code.integer(1), number)


def _lowest_bit(bits: Value) -> Value:
    return bits.code.intrinsic("cttz", bits, bits.code.constant(BIT, 0))


def _board(pool: Words, number: Value) -> Words:
    return pool.part(number * BOARD_WORDS + POOL_BOARDS)


def _bed(pool: Words, number: Value) -> Words:
    """Those of the boards' callers come first, and then the workers'."""
    return pool.part(number * LINE_WORDS + POOL_BEDS)


def _wait_until(target: Target, bed: Words, is_over: Callable[[], Value]) -> None:
    """Spin for a while, and then sleep. The condition must read with sequential consistency."""
    code, mutex = bed.code, bed.at(BedField.MUTEX)
    spins = Variable(code.integer(0))
    with code.forever() as done:
        code.jump_if(is_over(), done)
        if target.architecture == "x86_64":
            code.call(VOID, "llvm.x86.sse2.pause")
        else:
            code.call(VOID, "llvm.aarch64.isb", code.constant(I32, 15))
        spins.set(spins.get() + 1)
        with code.when((spins.get() % _SPINS_BEFORE_YIELD).equals(0)):
            code.call(I32, "sched_yield")
        with code.when(spins.get() > _SPINS_BEFORE_SLEEP):
            code.call(I32, "pthread_mutex_lock", mutex)
            bed.publish(BedField.ASLEEP, 1, "seq_cst")
            with code.when(is_over().equals(0)), code.forever() as woken:
                code.jump_if(bed.peek(BedField.ASLEEP, "seq_cst").equals(0), woken)
                code.call(I32, "pthread_cond_wait", bed.at(BedField.CONDITION), mutex)
            bed.publish(BedField.ASLEEP, 0, "seq_cst")
            code.call(I32, "pthread_mutex_unlock", mutex)
            spins.set(code.integer(0))


def _wake(module: Module, target: Target) -> Code:
    """wake(bed)"""
    code = Code(module, VOID, (PTR,))
    bed = Words(code.params[0])
    with (
        code.when(bed.peek(BedField.ASLEEP, "seq_cst").differs(0)),
        code.when(bed.update(BedField.ASLEEP, "xchg", 0, "seq_cst").differs(0)),
    ):
        # Once it has let go of the mutex, the sleeper is either waiting or has seen the flag.
        code.call(I32, "pthread_mutex_lock", bed.at(BedField.MUTEX))
        code.call(I32, "pthread_mutex_unlock", bed.at(BedField.MUTEX))
        code.call(I32, "pthread_cond_signal", bed.at(BedField.CONDITION))
    code.finish()
    return code


def _wake_children(pool: Words, team: Team, seat: Value, seats: Value) -> None:
    code, first = pool.code, seat * FAN_OUT + 1
    with code.when(first < seats), code.loop(first, (first + FAN_OUT).at_most(seats)) as child:
        worker = team.worker(child).at_most(MAX_THREADS - 1)  # A worker's idea of its team may be stale.
        code.call(VOID, "wake", _bed(pool, worker + BOARDS).address)


def _drain(module: Module, target: Target) -> Code:
    """drain(pool, board, ticket, seat, thread, is_own): run and report the pieces that are left at a seat."""
    code = Code(module, VOID, (PTR, I64, I64, I64, I64, BIT))
    pool, (board, word, number, thread, is_own) = Words(code.params[0]), code.params[1:]
    job, ticket, finished = _board(pool, board), _Ticket.of(word), Variable(code.integer(0))
    seat, total = job.part(number * LINE_WORDS + BOARD_SEATS), ticket.seats * ticket.pieces
    since, reached = Variable(code.integer(0)), Variable(code.integer(-1))
    untouched = ticket.job * (_PIECES * _PIECES) + ticket.pieces
    with code.forever() as done:
        seen = seat.peek(SeatField.LEFT, "monotonic")
        left = code.select(seen // (_PIECES * _PIECES) < ticket.job, untouched, seen)
        front, back = left // _PIECES % _PIECES, left % _PIECES
        code.jump_if((left // (_PIECES * _PIECES) > ticket.job) | front.equals(back), done)
        # Early claims are long and the last are short. A helper takes more, since each is a new start for it.
        count = code.select(is_own, (back - front).ceil_div(4), (back - front).ceil_div(2))
        rest = code.select(is_own, left + count * _PIECES, left - count)
        with code.when(seat.swap(SeatField.LEFT, seen, rest)):
            first = number * ticket.pieces + code.select(is_own, front, back - count)
            begin, end = ((k * job[JobField.UNITS] + total - 1) // total for k in (first, first + count))
            scratch = code.offset(job.pointer(JobField.SCRATCH), BYTE, thread * job[JobField.SCRATCH_BYTES])
            since.set(code.select(begin.equals(reached.get()), since.get(), begin))
            reached.set(end)
            kernel, arguments = job.pointer(JobField.KERNEL), job.at(JobField.ARGUMENTS)
            code.call(VOID, kernel, arguments, begin, end, scratch, since.get())
            finished.set(finished.get() + count)
    with code.forever() as done:
        code.jump_if(finished.get().equals(0), done)
        with code.when(finished.get() < ticket.pieces):
            _count(seat.part(SeatField.FINISHED), finished.get(), ticket.pieces, done)
        finished.set(code.integer(1))
        for span in _SPANS:
            with code.when(ticket.seats > span):
                members = (ticket.seats - number // span * span).at_most(span)
                node = (number // span + MAX_THREADS // span) * LINE_WORDS + BOARD_COUNTS
                _count(job.part(node), finished.get(), members, done)
                finished.set(members)
        before = job.update(BOARD_COUNTS, "add", finished.get(), "seq_cst")
        with code.when((before + finished.get()).equals(ticket.seats)):
            code.call(VOID, "wake", _bed(pool, board).address)
        code.jump(done)
    code.finish()
    return code


def _count(counter: Words, amount: Value, complete: Int, otherwise: str) -> None:
    """Go on only if this completes the count."""
    counter.code.jump_if((counter.update(0, "add", amount, "acq_rel") + amount).differs(complete), otherwise)
    counter.publish(0, 0, "monotonic")


def _share(module: Module, target: Target) -> Code:
    """share(pool, board, calls, position, seats, pieces)"""
    code = Code(module, VOID, (PTR, I64, I64, I64, I64, I64))
    pool, (board, calls, position, seats, pieces) = Words(code.params[0]), code.params[1:]
    job = _board(pool, board)
    ticket = _Ticket(_Ticket.of(job.peek(JobField.TICKET, "monotonic")).job + 1, seats, pieces).word
    job.publish(JobField.TICKET, ticket, "seq_cst")
    _wake_children(pool, Team(calls, position), code.integer(0), seats)

    def is_over() -> Value:
        return job.peek(BOARD_COUNTS, "seq_cst").equals(seats)

    seat = Variable(code.integer(0))
    with code.forever() as done:  # It looks at the other seats only for as long as it would have to wait.
        code.call(VOID, "drain", pool.address, board, ticket, seat.get(), 0, seat.get().equals(0))
        seat.set(seat.get() + 1)
        code.jump_if(seat.get().equals(seats) | is_over(), done)
    _wait_until(target, _bed(pool, board), is_over)
    job.publish(BOARD_COUNTS, 0, "monotonic")
    code.finish()
    return code


def _serve(module: Module, target: Target) -> Code:
    """serve(pool, worker): a worker's whole life."""
    code = Code(module, VOID, (PTR, I64))
    pool, worker = Words(code.params[0]), code.params[1]
    dealt, board, word, served = (Variable(code.integer(0)) for _ in range(4))
    seat = Variable(code.integer(MAX_THREADS))  # It has none until some call deals.

    def has_job() -> Value:
        with code.when((taken := pool.peek(POOL_DEALT, "seq_cst")).differs(dealt.get())):
            calls, later = code.intrinsic("ctpop", taken), Variable(taken)
            with code.loop(0, calls) as position, code.when(position < (worker - 1) % calls):
                later.set(later.get() & (later.get() - 1))
            board.set(_lowest_bit(later.get()))
            seat.set((worker - 1) // calls + 1)
            dealt.set(taken)
            served.set(code.integer(0))
        job = _board(pool, board.get())
        word.set(job.peek(JobField.TICKET, "seq_cst"))
        return word.get().differs(served.get()) & (seat.get() < _Ticket.of(word.get()).seats)

    with code.forever():
        _wait_until(target, _bed(pool, worker + BOARDS), has_job)
        served.set(word.get())
        job, seats = _board(pool, board.get()), _Ticket.of(word.get()).seats
        _wake_children(pool, Team.of(dealt.get(), board.get()), seat.get(), seats)
        distance = Variable(code.integer(0))
        # Only so many threads have scratch memory. If a later job wrote that number, every claim fails.
        with code.when(worker < job.peek(JobField.AVAILABLE, "monotonic")), code.forever() as done:
            other, is_own = (seat.get() + distance.get()) % seats, distance.get().equals(0)
            code.call(VOID, "drain", pool.address, board.get(), word.get(), other, worker, is_own)
            distance.set((distance.get() * 2).at_least(1))  # It helps a few, both near and far.
            is_stale = job.peek(JobField.TICKET, "monotonic").differs(word.get())
            code.jump_if((distance.get() >= seats) | is_stale, done)
    code.finish()
    return code
