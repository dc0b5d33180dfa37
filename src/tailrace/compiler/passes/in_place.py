"""Let a loop compute a variable's next value straight into it, where nothing still needs the old one."""

from tailrace.compiler.ir.kernels import (
    Block,
    Buffer,
    Kernel,
    KernelProgram,
    Loop,
    Role,
    Statement,
    When,
    Write,
)


def update_in_place(program: KernelProgram) -> None:
    for statement in program.call.walk():
        if isinstance(statement, Loop):
            for commit in reversed(statement.body.statements[:]):
                if isinstance(commit, Write) and (staged := _copied_by(commit)):
                    _merge(statement.body, staged, commit)


def _copied_by(write: Write) -> Buffer | None:
    kernel, *others = write.kernels
    if others or write.out.role is not Role.STATE or kernel.value.op != "load":
        return None
    source, address = kernel.value.data
    is_whole = address == kernel.address and source.size == write.out.size == kernel.size
    return source if is_whole and source.is_staging else None


def _merge(body: Block, staged: Buffer, commit: Write) -> None:
    statements, state = body.statements, commit.out
    stage = next((s for s in statements if isinstance(s, Write) and s.out is staged), None)
    if stage is None or not all(_reads_only_what_it_writes(kernel, state) for kernel in stage.kernels):
        return
    if not any(_reads(later, state) for later in statements[statements.index(stage) + 1 :]):
        stage.out = state
        statements.remove(commit)


def _reads_only_what_it_writes(kernel: Kernel, state: Buffer) -> bool:
    if kernel.tile and state in kernel.reads and (kernel.tile.may_repeat or state in kernel.tile.operands):
        return False
    return all(load.data[1] == kernel.address for load in kernel.loads if load.data[0] is state)


def _reads(statement: Statement, buffer: Buffer) -> bool:
    if isinstance(statement, Write):
        return any(buffer in kernel.reads for kernel in statement.kernels)
    inner = statement.body.statements if isinstance(statement, Loop | When) else ()
    return any(_reads(part, buffer) for part in inner)
