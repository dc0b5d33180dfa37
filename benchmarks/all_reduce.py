"""The time of `world.all_reduce` beside that of mpi4py's own blocking call.

Usage: mpiexec -launcher fork -hosts 127.0.0.1 -iface lo -n 2 python benchmarks/all_reduce.py
"""

import time

import numpy as np
from mpi4py import MPI

import tailrace as tr

world = tr.collectives.join_mpi()


def best_microseconds(run, *arguments):
    times = []
    for _ in range(20):
        world.barrier()
        start = time.perf_counter()
        run(*arguments)
        times.append(time.perf_counter() - start)
    return min(times) * 1e6


for size in (4, 1 << 20, 64 << 20):
    array = np.ones(size // 4, np.float32)
    x = tr.constant(array)
    row = {
        "eager": best_microseconds(world.all_reduce, x),
        "function": best_microseconds(tr.function(world.all_reduce), x),
        "mpi4py": best_microseconds(lambda a: MPI.COMM_WORLD.Allreduce(a, np.empty_like(a)), array),
    }
    if world.rank == 0:
        print(f"{size:>9} bytes:", *(f"{name} {micro:.0f} us" for name, micro in row.items()), sep="  ")
