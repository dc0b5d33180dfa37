"""Check the compiler's approximations on every float32, which takes some minutes for each.

Usage: uv run --group test python -m tools.check_functions [NAME ...]
TAILRACE_CPU chooses the instruction set. Results depend only on whether it has fused multiply-adds.
"""

import sys

import numpy as np

from tests.support.function_promises import PROMISES, broken_promises
from tests.support.graphs import Runner

BLOCK = 1 << 16


def check(name):
    offsets, broken = np.arange(BLOCK, dtype=np.uint32), {}
    run = Runner(lambda x: PROMISES[name].op(x), [offsets.view(np.float32)], "always")
    for start in range(0, 1 << 32, BLOCK):
        x = (offsets + np.uint32(start)).view(np.float32)
        broken = broken_promises(name, x, *run(x)) | broken
    print(f"{name}: {broken or 'keeps its promises'}", flush=True)
    return not broken


if __name__ == "__main__":
    sys.exit(not all([*map(check, sys.argv[1:] or PROMISES)]))
