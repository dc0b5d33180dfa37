"""The time of `world.all_reduce` beside that of mpi4py's own blocking call.

Usage: mpiexec -launcher fork -hosts 127.0.0.1 -iface lo -n 2 python benchmarks/all_reduce.py
"""

from functools import partial

import numpy as np
from measuring import counted_turn, lowest_of_turns, print_table
from mpi4py import MPI

import tailrace as tr

CALLS = 20  # In a turn.


def main():
    world, rows = tr.collectives.join_mpi(), []

    def take_turn(job):
        world.barrier()
        return counted_turn(job, CALLS)

    for size in (4, 1 << 20, 64 << 20):
        array = np.ones(size // 4, np.float32)
        x = tr.constant(array)
        jobs = {
            "eager": partial(world.all_reduce, x),
            "function": partial(tr.function(world.all_reduce), x),
            "mpi4py": lambda array=array: MPI.COMM_WORLD.Allreduce(array, np.empty_like(array)),
        }
        seconds = lowest_of_turns({name: partial(take_turn, job) for name, job in jobs.items()})
        rows.append([f"{size:,} bytes", *(1e6 * time for time in seconds.values())])
    if world.rank == 0:
        print_table(["Microseconds", *jobs], rows)


if __name__ == "__main__":
    main()
