"""Do away with the copies that keep old values safe, where nothing still needs those.

- A tensor that is copied in order to be changed, as a cache is to gain a row, is changed where it lies.
- A loop computes a variable's next value straight into it, and copies a list's new element only once.
- A tile's result takes the place of an operand that its epilogue is the last to read, as a residual sum does.
- A result that other kernels read as well, as an optimizer's new moments are, is computed in its output.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.kernels import (
    Block,
    Buffer,
    ExitUnless,
    Kernel,
    KernelProgram,
    Loop,
    Move,
    Require,
    Role,
    Statement,
    When,
    Write,
    steered_by,
)
from tailrace.core.expr import Expr
from tailrace.core.sizes import measured_in


def update_in_place(program: KernelProgram) -> None:
    first_writes = {write.out: write for write in reversed(program.writes())}
    moved = {x for s in program.call.walk() if isinstance(s, Move) for x in (s.out, s.source)}
    taken: set[Buffer] = set()  # Only one copy may have a source's memory.
    for block in program.blocks()[1:]:
        for copy in block.statements[:]:
            if isinstance(copy, Write) and first_writes[copy.out] is copy and (source := _copied_by(copy)):
                has_fixed_memory = moved.isdisjoint((source, copy.out)) and not measured_in(source.size)
                if has_fixed_memory and not copy.out.is_staging and source not in taken:
                    _take_over(block, copy, source, is_local=first_writes.get(source) in block.statements)
                    taken.update([] if copy.kernels else [source])
    for statement in program.call.walk():
        if isinstance(statement, Loop):
            for commit in reversed(statement.body.statements[:]):
                if isinstance(commit, Write) and (staged := _committed_by(commit)):
                    _merge(statement.body, staged, commit)
            _read_originals(program, statement.body, moved)
    _compute_in_outputs(program, moved)
    _overwrite_operands(program.call, moved)


def _read_originals(program: KernelProgram, body: Block, moved: set[Buffer]) -> None:
    """Drop each copy whose readers are in the same block, and run before its source changes."""
    writes = program.writes()
    writers = Counter(write.out.memory for write in writes)
    readers = Counter(x for write in writes for kernel in write.kernels for x in kernel.reads)
    readers.update(x for statement in program.call.walk() for x in steered_by(statement))
    for copy in body.statements[:]:
        if not (isinstance(copy, Write) and (source := _copied_by(copy))):
            continue
        out = copy.out
        if out.home or writers[out] > 1 or not moved.isdisjoint((source, out)) or measured_in(out.size):
            continue
        following = body.statements[body.statements.index(copy) + 1 :]
        intact = takewhile(partial(_spares, memory=source.memory), following)
        uses = [
            (write, k)
            for write in _writes(list(intact))
            for k, kernel in enumerate(write.kernels)
            if out in kernel.reads and not kernel.tile
        ]
        if len(uses) == readers[out]:
            body.statements.remove(copy)
            readers[source] -= 1
            for write, k in uses:
                readers[source] += source not in write.kernels[k].reads
                write.kernels[k] = _reading_instead(write.kernels[k], out, source)


def _spares(statement: Statement, memory: Buffer) -> bool:
    if isinstance(statement, Write):
        return statement.out.memory is not memory
    return isinstance(statement, Require)


def _reading_instead(kernel: Kernel, copy: Buffer, source: Buffer) -> Kernel:
    replaced: dict[Expr, Expr] = {}
    for load in kernel.loads:  # Inner loads come first, should one address another.
        if load.data[0] is copy:
            replaced[load] = scalar.load(source, scalar.Substitution({}, replaced).index(load.data[1]))
    substitute = scalar.Substitution({}, replaced)
    return replace(kernel, address=substitute.index(kernel.address), value=substitute(kernel.value))


def _compute_in_outputs(program: KernelProgram, moved: set[Buffer]) -> None:
    sharers = defaultdict[Buffer, list[Buffer]](list)
    for write in _writes(program.call.statements):
        if write.out.role is not Role.OUTPUT:
            sharers[write.out.memory].append(write.out)
    changed_later = set[Buffer]()
    for copy in reversed(program.call.statements):
        if isinstance(copy, Write) and (source := _copied_by(copy, Role.OUTPUT)):
            memory, shape = source.memory, program.outputs[copy.out][1]
            if memory in sharers and not (memory in moved or memory in changed_later or measured_in(*shape)):
                for buffer in sharers.pop(memory):
                    buffer.home = copy.out
                copy.kernels, copy.inherits = [], source
        changed_later.update(write.out.memory for write in _writes([copy]))


def _overwrite_operands(block: Block, moved: set[Buffer]) -> None:
    """Writing where it has just read spares a kernel the fetching of other memory, and the cache its room."""
    writes = list(_writes(block.statements))
    writers = Counter(write.out for write in writes)
    shared = moved | {x for write in writes if write.out.home for x in (write.out, write.out.memory)}
    last_reader = {x: statement for statement in block.statements for x in _needed_by(statement)}

    def is_plain(x: Buffer) -> bool:
        is_own = x.role is Role.TEMPORARY and x.block is block and writers[x] == 1 and x not in shared
        return is_own and not measured_in(x.size)

    for write in block.statements:
        if isinstance(write, Write) and len(write.kernels) == 1 and is_plain(out := write.out):
            (kernel,) = write.kernels
            for x in kernel.reads if kernel.tile and not kernel.combiner else ():
                is_spent = is_plain(x) and last_reader[x] is write
                is_alike = (x.size, x.dtype.size) == (out.size, out.dtype.size)
                if is_spent and is_alike and _reads_only_what_it_writes(kernel, x.memory):
                    out.home = x.memory
                    break


def _needed_by(statement: Statement) -> Iterator[Buffer]:
    for inner in statement.body.walk() if isinstance(statement, Loop | When) else ():
        yield from steered_by(inner)
    yield from steered_by(statement)
    for write in _writes([statement]):
        yield from (x for kernel in write.kernels for x in kernel.reads)


def _copied_by(write: Write, role: Role = Role.STATE) -> Buffer | None:
    if len(write.kernels) != 1 or write.out.role is not role:
        return None
    (kernel,) = write.kernels
    if kernel.value.op != "load" or kernel.combiner or kernel.tile:
        return None
    source, address = kernel.value.data
    return source if address == kernel.address and source.size == write.out.size == kernel.size else None


def _committed_by(write: Write) -> Buffer | None:
    return source if (source := _copied_by(write)) and source.is_staging else None


def _take_over(block: Block, copy: Write, source: Buffer, is_local: bool) -> None:
    """Let a copy that goes on to be changed have its source's memory."""
    statements, out = block.statements, copy.out
    at = statements.index(copy)
    later = statements[at + 1 :]
    changes = [s for s in later if any(write.out is out for write in _writes([s]))]
    if not changes or any(_reads(change, source) for change in changes):
        return
    replacements = [write for write in _writes(later) if write.out is source]
    if is_local:
        is_free = not replacements
    else:  # A loop's variable is needed by the next turn or after the last, unless this one replaces it.
        is_free = len(replacements) == 1 and replacements[0] in later and bool(_committed_by(replacements[0]))
        is_free = is_free and not any(isinstance(s, ExitUnless) for s in later)
    if not is_free:
        return
    # The changes wait for the last reader of the old value.
    passed = later[: max((k + 1 for k, s in enumerate(later) if _reads(s, source)), default=0)]
    waiting, others = [s for s in passed if s in changes], [s for s in passed if s not in changes]
    needed = {x.memory for write in _writes(waiting) for kernel in write.kernels for x in kernel.reads}
    if (
        all(isinstance(s, Write) for s in waiting)
        and not any(_reads(s, out) or isinstance(s, ExitUnless) for s in others)
        and needed.isdisjoint(write.out.memory for write in _writes(others))
    ):
        statements[at : at + 1 + len(passed)] = [*others, copy, *waiting]
        copy.kernels, copy.inherits, out.home = [], source, source.memory


def _merge(body: Block, staged: Buffer, commit: Write) -> None:
    statements, state = body.statements, commit.out.memory
    stage = next((s for s in statements if isinstance(s, Write) and s.out is staged), None)
    if stage is None:
        return
    if (source := _copied_by(stage)) and source.memory is state:  # It has been changed in place.
        statements.remove(stage)
        if source is commit.out:
            statements.remove(commit)
        else:
            commit.kernels, commit.inherits = [], source
    elif all(_reads_only_what_it_writes(kernel, state) for kernel in stage.kernels) and not any(
        _uses(write, state)
        for write in _writes(statements[statements.index(stage) + 1 :])
        if write is not commit
    ):
        stage.out = commit.out
        statements.remove(commit)


def _reads_only_what_it_writes(kernel: Kernel, memory: Buffer) -> bool:
    if kernel.tile and any(
        x.memory is memory for x in (kernel.reads if kernel.tile.may_repeat else kernel.tile.operands)
    ):
        return False
    return all(load.data[1] == kernel.address for load in kernel.loads if load.data[0].memory is memory)


def _writes(statements: Sequence[Statement]) -> Iterator[Write]:
    for statement in statements:
        if isinstance(statement, Write):
            yield statement
        elif isinstance(statement, Loop | When):
            yield from _writes(statement.body.statements)


def _reads(statement: Statement, buffer: Buffer) -> bool:
    return any(buffer in kernel.reads for write in _writes([statement]) for kernel in write.kernels)


def _uses(write: Write, memory: Buffer) -> bool:
    return any(x.memory is memory for kernel in write.kernels for x in (write.out, *kernel.reads))
