"""Transpose a small operand of short sums, as the centres are in a table of distances.

Lanes can then go across the sums with consecutive loads, where each sum would have had to fold its own.
"""

import math
from dataclasses import replace

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, extents_of, position
from tailrace.compiler.ir.kernels import Block, Buffer, Kernel, KernelProgram, Role, Write
from tailrace.core.expr import Expr

_LONGEST_SUM = 64
_FEWEST_LANES = 8
_FEWEST_USES = 32  # of each element


def transpose_small_operands(program: KernelProgram) -> None:
    for block in program.blocks()[1:]:
        for write in [s for s in block.statements if isinstance(s, Write)]:
            for k, kernel in enumerate(write.kernels):
                if (
                    kernel.reduces
                    and kernel.vars
                    and not (kernel.tile or kernel.combiner or kernel.is_symbolic)
                ):
                    copies = {load: copy for load in kernel.loads if (copy := _copy_of(load, kernel, block))}
                    loads = {
                        load: scalar.load(copy.out, copy.kernels[0].address) for load, copy in copies.items()
                    }
                    write.kernels[k] = replace(kernel, value=scalar.Substitution({}, loads)(kernel.value))
                    at = block.statements.index(write)
                    block.statements[at:at] = copies.values()


def _copy_of(load: Expr, kernel: Kernel, block: Block) -> Write | None:
    (source, address), last = load.data, kernel.vars[-1]
    summed = [var for var in address.atoms if var not in kernel.vars]
    if not all(isinstance(atom, Var) for atom in address.atoms) or len(summed) != 1:
        return None
    variables = (*(var for var in kernel.vars[:-1] if var in address.free), *summed, last)
    size = math.prod(extents_of(variables))
    is_across = address.stride(last) not in (0, 1) and last.extent >= _FEWEST_LANES
    if (
        not is_across
        or summed[0].extent > _LONGEST_SUM
        or kernel.evaluations.get(load, 0) < _FEWEST_USES * size
    ):
        return None
    out = Buffer(source.name, source.dtype, size, Role.TEMPORARY, block)
    return Write(out, [Kernel(variables, position(variables), load, kernel.labels[:1])])
