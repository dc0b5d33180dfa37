"""Find attention (a product, a kernel along its rows and a second product) and run it as a pipeline.

The scores, which grow with the square of a sequence's length, then never leave a thread's cache.
"""

import math
from collections import Counter

from tailrace.compiler.cpu.codegen.row_reductions import Phases
from tailrace.compiler.cpu.tiles.gemm import InPlaceGemm
from tailrace.compiler.cpu.tiles.row_pipeline import merge_into_pipeline
from tailrace.compiler.ir.index import position
from tailrace.compiler.ir.kernels import Buffer, KernelProgram, Role, Write
from tailrace.compiler.passes import loops
from tailrace.core.sizes import ceil_div, maximum, surely_below

_LEAST_BYTES = 128 << 10  # Smaller scores stay in the cache anyway.
_BLOCK_BYTES = 32 << 10
_LEAST_ROWS = 24


def pipeline_attention(program: KernelProgram) -> None:
    readers = Counter(x for write in program.writes() for kernel in write.kernels for x in kernel.reads)
    for block in program.blocks()[1:]:
        writes = [s for s in block.statements if isinstance(s, Write) and len(s.kernels) == 1]
        private = {w.out: w for w in writes if w.out.role is Role.TEMPORARY and readers[w.out] == 1}
        for last in writes:
            _pipeline_ending_in(program, last, private)


def _pipeline_ending_in(program: KernelProgram, last: Write, private: dict[Buffer, Write]) -> None:
    """Only where each row needs just one row of the stage before, so that nothing is computed twice."""
    (kernel,), second = last.kernels, last.kernels[0].tile
    if not isinstance(second, InPlaceGemm) or not (weights := private.get(second.product.left)):
        return
    p, middle = second.product, weights.kernels[0]
    if middle.tile or surely_below(weights.out.nbytes, _LEAST_BYTES):
        return
    if middle.address != position(middle.vars) or any(load.data[0] is weights.out for load in kernel.loads):
        return
    middle = loops.simplified(middle)
    if p.run != (p.k, 1) or p.row_address != position(second.rows(kernel).vars) * p.k:
        return
    if not Phases.of(middle, False) or (middle.vars[-1].extent, middle.size) != (p.k, p.batches * p.m * p.k):
        return
    for scores in filter(None, map(private.get, middle.reads)):
        (source,), first = scores.kernels, scores.kernels[0].tile
        if not isinstance(first, InPlaceGemm):
            continue
        is_alike = (first.product.batches, first.product.m, first.product.n) == (p.batches, p.m, p.k)
        is_alike = is_alike and scores.out.nbytes == weights.out.nbytes
        row = position(middle.vars[:-1]) * p.k
        within = [x.data[1] - row for x in middle.loads if x.data[0] is scores.out]
        is_local = all(surely_below(-1, x.low) and surely_below(x.high, p.k) for x in within)
        if is_alike and is_local and source.address == position([*first.rows(source).vars, source.vars[-1]]):
            # Blocks are whole strips of both products, and lie within one matrix.
            even, row_bytes = math.lcm(first.micro.rows, second.micro.rows), p.k * scores.out.dtype.size
            rows = ceil_div(maximum(_BLOCK_BYTES // maximum(row_bytes, 1), _LEAST_ROWS), even) * even
            sizes = f"{p.batches}x{p.m}x{first.product.k}x{p.k}"
            description = f"attention {sizes} in {first.micro} and {second.micro} tiles"
            weights.kernels = [middle]
            merge_into_pipeline(program, [scores, weights, last], description, rows, p.m, p.k)
            return
