"""The CPU's part in a compilation. Kernels go into one module, where those alike share a function."""

from collections.abc import Hashable
from typing import NamedTuple

from tailrace.compiler.backend import CompileOptions
from tailrace.compiler.cpu.chains import pipeline_chains
from tailrace.compiler.cpu.codegen.emitter import Emitter, Workload
from tailrace.compiler.cpu.codegen.loop_nests import emit_nest
from tailrace.compiler.cpu.codegen.routine_calls import emit_call
from tailrace.compiler.cpu.cost_model import OWN_BYTES_A_CYCLE, PASSED_BYTES_A_CYCLE, SHARED_BYTES_A_CYCLE
from tailrace.compiler.cpu.horizontal_fusion import fuse_horizontally
from tailrace.compiler.cpu.runtime.python_entry import runtime_code
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.base import CpuTile
from tailrace.compiler.cpu.tiles.selection import CpuTiles
from tailrace.compiler.ir.kernel_forms import form_of
from tailrace.compiler.ir.kernels import Buffer, Kernel, KernelProgram, Role, Write
from tailrace.compiler.ir.program import Action, Program, Step, aligned
from tailrace.compiler.ir.routine_call import RoutineCall
from tailrace.compiler.llvm import jit
from tailrace.compiler.llvm.builder import Module
from tailrace.compiler.passes.schedule import Launch
from tailrace.compiler.routines.linking import linked
from tailrace.core.sizes import is_symbolic, lowest, maximum, measured_in, minimum, typical

_CYCLE_PARTS = 256  # An element's cost is counted in so many parts of a cycle.


class _Emitted(NamedTuple):
    symbol: str
    text: str
    workload: Workload
    operands: list[tuple[Buffer, int]]


class CpuCodeGenerator:
    lanes = 16  # as in the widest vectors, so that every target fuses alike

    def __init__(self, target: Target, options: CompileOptions) -> None:
        self.target, self.threads = target, max(options.threads, 2)  # Fewer units would gain nothing.
        self.tiles = CpuTiles(target, options.precision)
        self.module, self._routines = Module(), dict[bytes, None]()
        self.scratch_bytes = self.prepare_scratch_bytes = 0
        self._nests: dict[Hashable, tuple[_Emitted, list[Buffer]]] = {}  # the first of each form

    def optimize(self, program: KernelProgram) -> None:
        pipeline_chains(program, self.target, self.threads)

    def launch(self, write: Write) -> list[Launch]:
        launches = [self._launch(write.out, kernel) for kernel in write.kernels]
        if len(launches) < 2 or not write.out.block.depth:  # A pack's steps are known by their own code.
            return launches
        e = Emitter(self.module, self.target, self.threads)
        return fuse_horizontally(e, write.out, dict(zip(write.kernels, launches, strict=True)))

    def _launch(self, out: Buffer, kernel: Kernel) -> Launch:
        tile = kernel.tile
        symbol, text, workload, operands = self._emit(out, kernel) if tile else self._emit_once(out, kernel)
        own_scratch = aligned(workload.scratch_bytes) if measured_in(workload.scratch_bytes) else 0
        if not own_scratch:
            self.scratch_bytes = maximum(self.scratch_bytes, aligned(workload.scratch_bytes))
        if not is_symbolic(workload.scratch_bytes):
            self.prepare_scratch_bytes = max(self.prepare_scratch_bytes, aligned(workload.scratch_bytes))
        traffic = typical(kernel.size) * out.dtype.size + sum(
            _bytes_read(kernel, buffer) for buffer in kernel.reads
        )
        ops = dict.fromkeys(label.split()[0] for label in kernel.labels)
        is_in_loop = any(x.block.depth > 1 for x in (out, *kernel.reads))
        stays_close = is_in_loop and traffic <= self.target.cache_bytes // 2  # from turn to turn
        rate = OWN_BYTES_A_CYCLE if stays_close else SHARED_BYTES_A_CYCLE
        units, cycles = workload.units, max(typical(workload.cycles), traffic // rate)
        if stays_close:  # Threads would pass what each turn changes back and forth.
            changing = sum(
                typical(x.nbytes) for x in {out, *kernel.reads} if x.block.depth > 1 or x.role is Role.STATE
            )
            cycles = max(cycles - min(changing, traffic) // PASSED_BYTES_A_CYCLE, cycles // 8)
        if is_symbolic(kernel.size):  # A kernel that turns out to be empty has no units.
            units = units if (lowest(kernel.size) or 0) > 0 else units * minimum(kernel.size, 1)
            cycles = kernel.size * (typical(cycles) * _CYCLE_PARTS // typical(kernel.size)) // _CYCLE_PARTS
        if isinstance(tile, RoutineCall) and tile.share:  # It may read little of a large table.
            cycles = workload.cycles
        step = Step(
            Action.RUN,
            symbol=symbol,
            units=units,
            start_cycles=typical(workload.start_cycles),
            resumes=workload.resumes,
            cycles=cycles,
            scratch_bytes=own_scratch,
            flops=tile.flops if tile else kernel.arithmetic,
            traffic=traffic,
            label=kernel.labels[0].partition(" ")[2],
            detail=" ".join(ops) + (f": {tile}" if tile else ""),
        )
        return Launch(step, operands, "" if out.block.depth else f"{self.target.name} {units} {text}")

    def _emit(self, out: Buffer, kernel: Kernel) -> _Emitted:
        e, tile = Emitter(self.module, self.target, self.threads), kernel.tile
        if isinstance(tile, RoutineCall):
            workload = emit_call(e, out, tile, routine := linked(tile.routine, self.target))
            self._routines[routine.code] = None
        else:
            workload = tile.emit(e, out, kernel) if isinstance(tile, CpuTile) else emit_nest(e, out, kernel)
        e.code.finish()
        return _Emitted(self.module.define(e.code), e.code.text(), workload, e.operands)

    def _emit_once(self, out: Buffer, kernel: Kernel) -> _Emitted:
        form, buffers = form_of(out, kernel)
        if (known := self._nests.get(form)) is None:
            known = self._nests[form] = self._emit(out, kernel), buffers
        emitted, own = known[0], dict(zip(known[1], buffers, strict=True))
        return emitted._replace(operands=[(own.get(x, x), offset) for x, offset in emitted.operands])

    def text(self) -> str:
        return self.module.text()

    def add_code(self, program: Program) -> None:
        program.target, program.scratch_bytes = self.target.name, self.scratch_bytes
        program.prepare_scratch_bytes = self.prepare_scratch_bytes
        program.code, program.routines = jit.compile_module(self.text(), self.target), [*self._routines]
        program.runtime_code = runtime_code(self.target)


def _bytes_read(kernel: Kernel, buffer: Buffer) -> int:
    if kernel.tile and buffer in kernel.tile.operands:
        return typical(buffer.nbytes)
    loaded = sum(kernel.evaluations.get(load, 1) for load in kernel.loads if load.data[0] is buffer)
    return min(loaded, typical(buffer.size)) * buffer.dtype.size
