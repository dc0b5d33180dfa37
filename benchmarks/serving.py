"""Measure what a server depends on: idle CPU, throughput among processes, and flat memory.

Usage: serving.py DIR
DIR is the folder that setup.sh filled.
"""

import gc
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import Case, open_tailrace
from measuring import print_table

SECONDS = 4


def warmed(folder):
    case = Case.read(folder)
    run = open_tailrace(case)
    for _ in range(3):
        case.check(run(case.inputs))
    return case, run


def resident():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def count_calls(case, run):
    calls, end = 0, time.perf_counter() + SECONDS
    while time.perf_counter() < end:
        results = run(case.inputs)
        calls += 1
    case.check(results)
    return calls / SECONDS


def serve(folder, everyone, rates):
    case, run = warmed(folder)
    everyone.wait()
    rates.put(count_calls(case, run))


def throughput(folder, processes):
    context = multiprocessing.get_context("spawn")
    everyone, rates = context.Barrier(processes), context.Queue()
    workers = [context.Process(target=serve, args=(folder, everyone, rates)) for _ in range(processes)]
    for worker in workers:
        worker.start()
    total = sum(rates.get(timeout=120) for _ in workers)
    for worker in workers:
        worker.join()
    return total


def main():
    models, rates = Path(sys.argv[1]) / "models", []
    for name in ("mobilenet_v2", "minilm_1x16", "resnet50"):
        one, four = (throughput(models / name, count) for count in (1, 4))
        case, run = warmed(models / name)
        with ThreadPoolExecutor(8) as threads:
            eight = sum(threads.map(count_calls, [case] * 8, [run] * 8))
        rates.append([name, one, f"{four / one:.2f}x", f"{eight / one:.2f}x"])
    print_table(["Model", "Calls a second", "4 processes", "8 threads"], rates)
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(2)
    print(f"Idle for 2 s: {1000 * (time.process_time() - start):.1f} ms of CPU\n")
    case, run = warmed(models / "mlp")
    before = resident()
    for _ in range(100_000):
        run(case.inputs)
    growth = [["100,000 calls", f"{before:.1f}", f"{resident():.1f}"]]
    for name in ("lstm", "mobilenet_v2"):
        sizes = [warmed(models / name) and resident() for _ in range(210)]
        growth.append([f"200 loads of {name}, each run", f"{sizes[9]:.1f}", f"{sizes[-1]:.1f}"])
    print_table(["Memory", "MiB before", "MiB after"], growth)


if __name__ == "__main__":
    main()
