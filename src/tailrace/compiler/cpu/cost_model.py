"""How long a step takes on several threads, in cycles of a core. It decides how work is split and shared."""

import math

CYCLES_WORTH_A_THREAD = 4000
LINE_TRANSFER_CYCLES = 300
FAN_OUT = 4  # of the trees in which threads are woken and counted
SHARED_BYTES_A_CYCLE = 24  # that a core reads from the shared cache


def fork_and_join_cycles(threads: int) -> float:
    return LINE_TRANSFER_CYCLES * (2 + 2 * math.log2(threads))


def shared_cycles(units: int, cycles: float, start_cycles: float, threads: int) -> float:
    """For a `Step` with these numbers, where up to so many threads are free."""
    threads = min(threads, units, int(cycles // CYCLES_WORTH_A_THREAD))
    if threads <= 1:
        return cycles
    return math.ceil(units / threads) * cycles / units + start_cycles + fork_and_join_cycles(threads)
