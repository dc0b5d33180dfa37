"""The innermost loops of products. `interface` says what a micro-kernel is, and this chooses one."""

from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.micro_kernels.interface import MicroKernel, ProductShape
from tailrace.compiler.cpu.tiles.micro_kernels.paired import PairedKernel
from tailrace.compiler.cpu.tiles.micro_kernels.plain import PlainKernel
from tailrace.core.dtypes import DType


def choose_micro_kernel(
    target: Target, dtype: DType, sizes: ProductShape, may_pack_rows: bool
) -> MicroKernel:
    """One that packs rows needs them in long runs, and one matrix of weights, which is slow to prepare."""
    plain = PlainKernel.choose(target, dtype, sizes)
    return (may_pack_rows and PairedKernel.instead_of(plain, target, sizes)) or plain
