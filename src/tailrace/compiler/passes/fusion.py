"""Fusion: do away with temporary buffers, so that values stay in registers.

Buffers are visited from last to first, and each meets one of three ends:

- inlined: its readers compute the elements that they need;
- absorbed: its only reader touches each element once, so the reader's work moves into the
  kernels that produce it. This gives a product its epilogue, and lets a producer write straight
  into a padded or concatenated result;
- kept.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from tailrace.compiler.ir.index import Division, Index, Var, extents_of, position, unflatten
from tailrace.compiler.ir.kernels import Buffer, Kernel, KernelProgram, Role, Write, steered_by
from tailrace.compiler.ir.scalar import Substitution, free
from tailrace.compiler.passes import loops
from tailrace.compiler.passes.ordering import shrinks
from tailrace.core.expr import Expr
from tailrace.core.sizes import is_multiple, is_symbolic, typical

MAX_KERNEL_NODES = 160
_MOST_DIVISIONS = 12  # in an address. Reshapes that do not cancel nest them, and simplifying those is slow.
# Scalar operations that may be repeated per element to save storing it and loading it back.
_REPEAT_BUDGET = 20
_TRIVIAL_WORK = 5  # Each reader repeats so much, to load something else that is in memory anyway.
_COST_OF_A_REDUCTION = 12  # besides its terms
# With more work than this in it or in its reader, a reduction stays apart if together they have few shares.
_SERIAL_WORK = 100_000
_ENOUGH_TO_SHARE = 8
_ELEMENTS_IN_A_SHARE = 4096
_TILES_BETWEEN = 3  # a buffer and a reader that is far from it
_FEW_COLUMNS = 8


def fuse(program: KernelProgram, lanes: int) -> None:
    """One thread works on up to `lanes` consecutive elements at once."""
    _Fusion(program, lanes).run()


class _Fusion:
    def __init__(self, program: KernelProgram, lanes: int) -> None:
        self.program, self.lanes = program, lanes
        self.readers: defaultdict[Buffer, dict[Kernel, Write]] = defaultdict(dict)
        self.blocks = {s: block for block in program.blocks() for s in block.statements}
        # Buffers that a tile's epilogue could compute, and what computing each other one afresh would cost.
        self.after_tile: set[Buffer] = set()
        self.chain_cost: dict[Buffer, float] = {}
        kernels = [kernel for write in program.writes() for kernel in write.kernels]
        self.reduced = {x for kernel in kernels if kernel.reduces for x in kernel.reads}
        writes = program.writes()
        tiles = accumulate(int(any(kernel.tile for kernel in write.kernels)) for write in writes)
        self.tiles_until = dict(zip(writes, tiles, strict=True))
        self.first_readers = Counter(x for kernel in kernels for x in kernel.reads)
        self.trivial: dict[Buffer, tuple[float, set[Buffer]]] = {}
        for write in program.writes():
            if write.kernels:
                self._estimate_costs(write)
                self._note_if_trivial(write)

    def _note_if_trivial(self, write: Write) -> None:
        """Whether it is little work on at most one large tensor, which others read too.

        A backward pass reads many such values, as it does a normalised layer's `x - mean`.
        """
        kernel, out = write.kernels[0], write.out
        if len(write.kernels) > 1 or kernel.tile or kernel.reduces or out.role is not Role.TEMPORARY:
            return
        work, sources = kernel.arithmetic / typical(kernel.size), set[Buffer]()
        if kernel.work > (_TRIVIAL_WORK + 2) * typical(kernel.size):
            return
        for source, address in (load.data for load in kernel.loads):
            if 4 * typical(source.size) <= typical(out.size):
                continue
            if address != kernel.address or source.dtype.size > out.dtype.size:
                return
            if source.role is not Role.TEMPORARY or self.first_readers[source] > 1:
                sources.add(source)
            elif source in self.trivial:
                work, sources = work + self.trivial[source][0], sources | self.trivial[source][1]
            else:
                return
        if work <= _TRIVIAL_WORK and len(sources) <= 1:
            self.trivial[out] = work, sources

    def _estimate_costs(self, write: Write) -> None:
        kernel, out = write.kernels[0], write.out
        sources = [x for x in kernel.reads if x.size == out.size and x.block is out.block]
        # An epilogue cannot reduce, so it ends at a buffer that a reduction reads.
        if kernel.tile or any(x in self.after_tile and x not in self.reduced for x in sources):
            self.after_tile.add(out)
        else:
            upstream = max((self.chain_cost.get(x, 0) for x in sources), default=0)
            if kernel.reduces:  # Each term brings its own chain.
                terms = (
                    self.chain_cost.get(x, 0) * typical(x.size) for x in kernel.reads if x.block is out.block
                )
                upstream = max(terms, default=0) / typical(out.size) + _COST_OF_A_REDUCTION
            self.chain_cost[out] = (
                upstream + kernel.work / typical(kernel.size) - 2
            )  # less a load and a store

    def run(self) -> None:
        gone, writes = set(), self.program.writes()
        read = {x for write in writes for kernel in write.kernels for x in kernel.reads}
        read.update(x for statement in self.blocks for x in steered_by(statement))
        for write in reversed(writes):
            is_unread_state = write.out.role is Role.STATE and write.out not in read
            if is_unread_state or (write.out.role is Role.TEMPORARY and self._dissolve(write)):
                gone.add(write)
            else:
                for kernel in write.kernels:
                    self._enrol(kernel, write)
        for block in self.program.blocks():
            block.statements = [s for s in block.statements if s not in gone]

    def _enrol(self, kernel: Kernel, write: Write) -> None:
        for buffer in kernel.reads:
            self.readers[buffer][kernel] = write

    def _replace(self, old: Kernel, new: list[Kernel], write: Write) -> None:
        for buffer in old.reads:
            del self.readers[buffer][old]
        at = write.kernels.index(old)
        write.kernels[at : at + 1] = new
        for kernel in new:
            self._enrol(kernel, write)

    def _dissolve(self, write: Write) -> bool:
        readers = dict(self.readers[write.out])
        if not readers:
            return True
        for reader, owner in readers.items():
            if self.blocks[owner] is not self.blocks[write] or (
                reader.tile and write.out in reader.tile.operands
            ):
                return False
        if self._is_due_sooner(write, readers.values()):
            return False
        producer = write.kernels[0]
        if len(write.kernels) == 1 and not producer.tile and producer.address == position(producer.vars):
            if not self._worth_inlining(write.out, producer, list(readers)):
                return False
            for reader, owner in readers.items():
                self._replace(reader, [_inline(write.out, producer, reader)], owner)
            return True
        if len(readers) > 1:
            return False
        ((reader, owner),) = readers.items()
        if absorbed := _absorb(write, reader):
            self._replace(reader, absorbed, owner)
        return bool(absorbed)

    def _is_due_sooner(self, write: Write, readers: Iterable[Write]) -> bool:
        """Whether fusing would move a sum, such as a weight's gradient, far from its terms."""
        if min(self.tiles_until[reader] for reader in readers) - self.tiles_until[write] < _TILES_BETWEEN:
            return False
        terms = {x for kernel in write.kernels for x in kernel.reads if x.role is Role.TEMPORARY}
        read = sum(typical(x.size) for x in terms if x.block is write.out.block)
        return shrinks(read, typical(write.out.size))

    def _worth_inlining(self, buffer: Buffer, producer: Kernel, readers: list[Kernel]) -> bool:
        evaluations = 0
        for reader in readers:
            loads = _loads_of(buffer, reader)
            if len(reader.nodes) + len(loads) * len(producer.nodes) > MAX_KERNEL_NODES:
                return False
            if _nests_too_deeply([load.data[1] for load in loads], producer):
                return False
            if any(load not in reader.evaluations for load in loads):  # It is part of the address.
                return False
            shares = min((_shares_of(load, reader, self.lanes) for load in loads), default=_ENOUGH_TO_SHARE)
            is_long = producer.work > _SERIAL_WORK and shares < typical(producer.size)
            spreads = reader.work > 4 * _SERIAL_WORK and typical(reader.size) > _ELEMENTS_IN_A_SHARE * shares
            crowded = shares < _ENOUGH_TO_SHARE and (is_long or spreads)
            if producer.reduces and (reader.tile or crowded):
                return False
            evaluations += sum(reader.evaluations[load] for load in loads)
        if buffer in self.trivial and len(readers) > 1:
            return evaluations <= len(readers) * typical(buffer.size)
        if buffer in self.after_tile:
            return len(readers) == 1 and _one_to_one(buffer, readers[0]) is not None
        repeats = evaluations / typical(buffer.size) - 1
        return repeats <= 0 or (
            len(readers) == 1 and repeats * max(self.chain_cost[buffer], 2) <= _REPEAT_BUDGET
        )


def _loads_of(buffer: Buffer, kernel: Kernel) -> list[Expr]:
    return [load for load in kernel.loads if load.data[0] is buffer]


def _nests_too_deeply(addresses: Sequence[Index], inner: Kernel) -> bool:
    def divisions(indices: Iterable[Index]) -> int:
        return max((sum(isinstance(atom, Division) for atom in x.atoms) for x in indices), default=0)

    return divisions(addresses) + divisions(load.data[1] for load in inner.loads) > _MOST_DIVISIONS


def _shares_of(load: Expr, kernel: Kernel, lanes: int) -> int:
    """Among how many threads the work could be divided if it were done where this load is."""
    inner = max((k + 1 for k, var in enumerate(kernel.vars) if var in free(load)), default=0)
    places = math.prod(map(typical, extents_of(kernel.vars[:inner])))
    is_across_lanes = (
        inner == len(kernel.vars) > 0
        and not free(load) <= set(kernel.vars)
        and load.data[1].stride(kernel.vars[-1]) == 1
    )
    return -(-places // lanes) if is_across_lanes else places


def _inline(buffer: Buffer, producer: Kernel, reader: Kernel) -> Kernel:
    def element(address: Index) -> Expr:
        indices = unflatten(address, extents_of(producer.vars))
        return Substitution(dict(zip(producer.vars, indices, strict=True)))(producer.value)

    replaced: dict[Expr, Expr] = {}
    for load in _loads_of(buffer, reader):  # Inner loads come first, should one address another.
        replaced[load] = element(Substitution({}, replaced).index(load.data[1]))
    labels = reader.labels + producer.labels if reader.tile else producer.labels + reader.labels
    return replace(reader, value=Substitution({}, replaced)(reader.value), labels=labels)


def _one_to_one(buffer: Buffer, reader: Kernel) -> tuple[Kernel, dict[Var, int]] | None:
    """If each iteration reads its own element of the buffer and all are read: the stride of each loop."""
    if reader.tile or reader.combiner or reader.reduces or reader.size != buffer.size:
        return None
    while True:
        loads = _loads_of(buffer, reader)
        if len(loads) != 1 or loads[0] not in reader.evaluations:
            return None
        address = loads[0].data[1]
        if (split := loops.split_divided(reader, [address])) is None:
            break
        reader = split
    strides: dict[Var, int] = {}
    covered = 1
    for atom, k in reversed(address.terms):
        if not isinstance(atom, Var) or k != covered:
            return None
        strides[atom] = k
        covered *= atom.extent
    return (reader, strides) if covered == buffer.size else None


def _absorb(write: Write, reader: Kernel) -> list[Kernel]:
    # Where a piece's place varies, the digits of its address cannot be told apart, so fewer are better.
    is_shifted = is_symbolic(*(piece.address.constant for piece in write.kernels))
    if is_shifted and not (reader.tile or reader.combiner or reader.reduces):
        reader = loops.simplified(reader)
    found = _one_to_one(write.out, reader)
    if found is None or len(write.kernels) * (len(reader.nodes) - 1) > 2 * MAX_KERNEL_NODES:
        return []
    reader, strides = found
    (load,) = _loads_of(write.out, reader)
    absorbed = []
    for piece in write.kernels:
        values = {var: piece.address // stride % var.extent for var, stride in strides.items()}
        if is_shifted and strides:  # The address lies within the buffer, although that cannot be proved.
            *_, outermost = strides
            values[outermost] = piece.address // strides[outermost]
        substitute = Substitution(values, {load: piece.value})
        address, value = substitute.index(reader.address), substitute(reader.value)
        if _scatters(address, piece.vars[-1]) if piece.tile else _divides_often(address, piece.vars):
            return []
        absorbed.append(replace(piece, address=address, value=value, labels=piece.labels + reader.labels))
    return absorbed


def _divides_often(address: Index, variables: Sequence[Var]) -> bool:
    """Offsets that vary can leave divisions by lengths. Around short rows they cost more than a copy."""
    divided = [x.free for x in address.atoms if isinstance(x, Division) and is_symbolic(x.divisor)]
    inner = max((k + 1 for k, var in enumerate(variables) for x in divided if var in x), default=0)
    return inner > 0 and typical(math.prod(extents_of(variables[inner:]))) <= _FEW_COLUMNS


def _scatters(address: Index, column: Var) -> bool:
    """Whether a tile's columns would land far apart. A kernel of its own transposes them much faster."""
    if not is_multiple(column.extent, _FEW_COLUMNS):
        return typical(column.extent) > _FEW_COLUMNS and address.stride(column) not in (1, None)
    high, low = Var(column.extent // _FEW_COLUMNS), Var(_FEW_COLUMNS)
    return Substitution({column: high.index * _FEW_COLUMNS + low.index}).index(address).stride(low) not in (
        1,
        None,
    )
