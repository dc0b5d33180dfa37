"""How long steps take on several threads, in cycles of a core. It decides how work is split and shared.

It counts uneven shares, work that each thread repeats, forks and joins, and steps that stay on one thread.
It takes each core to keep its speed and its bandwidth however many are busy, and all to be alike and awake.
"""

import math

from tailrace.compiler.ir.program import Step

CYCLES_WORTH_A_THREAD = 4000  # A fork and join grows with the logarithm, so each thread is worth the same.
FAN_OUT = 4  # of the trees in which threads are woken and counted

# What a core reads from its own cache, from the shared one, and from another core's.
OWN_BYTES_A_CYCLE, SHARED_BYTES_A_CYCLE, PASSED_BYTES_A_CYCLE = 56, 24, 12

# About 80 ns. The medians at github.com/nviennot/core-to-core-latency are 46 ns for Graviton3, 51 for a
# Xeon of 32 cores, 68 for a Ryzen of 16, and 115 for an EPYC of 64.
_LINE_TRANSFER_CYCLES = 300
_CYCLES_FOR_A_WATCHER = 20  # Those that wait for the same line get it one after another.
_CLAIM_CYCLES = 100
_STARTS_IN_A_PIECE = 32


def piece_cycles(step: Step) -> int:
    """The least work that a thread should take at a time, so that starting it costs little.

    If the step resumes, only a thread that helps another has to start anew, and it would otherwise be idle.
    """
    return (
        step.start_cycles * (4 if step.resumes else _STARTS_IN_A_PIECE) + _STARTS_IN_A_PIECE * _CLAIM_CYCLES
    )


def fork_and_join_cycles(threads: int) -> int:
    """A job is written and read, and the end is read. At each count, all members may arrive at once."""
    transfers, counted = 3, threads
    while counted > 1:
        transfers, counted = transfers + min(counted, FAN_OUT), math.ceil(counted / FAN_OUT)
    return transfers * _LINE_TRANSFER_CYCLES + threads * _CYCLES_FOR_A_WATCHER


def threads_worth(units: int, cycles: float, threads: int) -> int:
    """As the step runner chooses, where so many are free."""
    return max(min(threads, units, int(cycles) // CYCLES_WORTH_A_THREAD), 1)


def shared_cycles(units: int, cycles: float, start_cycles: float, threads: int) -> float:
    """For a `Step` with these numbers, until its last thread has finished."""
    if (threads := threads_worth(units, cycles, threads)) == 1:
        return cycles
    return math.ceil(units / threads) * cycles / units + start_cycles + fork_and_join_cycles(threads)


def step_cycles(step: Step, threads: int) -> float:
    """In a program for fixed shapes. A step that is not shared finds its data in other cores' caches."""
    if threads_worth(step.units, step.cycles, threads) > 1:
        return shared_cycles(step.units, step.cycles, step.start_cycles, threads)
    return max(step.cycles, step.traffic * (1 - 1 / threads) / PASSED_BYTES_A_CYCLE)
