"""Each level of the compiler as text, for `tailrace bench --show`."""

import re
from collections.abc import Callable, Iterator, Sequence

from tailrace.compiler.ir.index import Atom, Division, Dynamic, Index
from tailrace.compiler.ir.kernels import Block, Buffer, Kernel, KernelProgram, Loop, When, Write
from tailrace.compiler.ir.program import FIRST_ARRAY, Action, Program
from tailrace.core.expr import Expr
from tailrace.graph.nodes import Function, Output

_ENDINGS: dict[int, str] = {
    Action.JUMP: " to {0.target}",
    Action.JUMP_UNLESS: " to {0.target}",
    Action.MEASURE: " as {0.units}",
    Action.ALLOCATE: " of {0.units} bytes",
}


def graph(function: Function, indent: str = "") -> str:
    params = ", ".join(f"{_names([x])}: {x.static}" for x in function.params)
    lines = [f"function {function.name}({params})"]
    for node in function.nodes:
        results = ", ".join(map(str, node.statics))
        lines.append(f"  {node.name} = {node.op_name}({_names(node.inputs)}): {results}")
        lines += [graph(inner, indent + "    ").removeprefix(indent) for inner in node.functions]
    lines.append(f"  return {_names(function.results)}")
    return "\n".join(indent + line for line in lines)


def _names(tensors: Sequence[Output]) -> str:
    """A node's name stands for its first output."""
    return ", ".join(re.sub(r"(:0)+$", "", x.name) for x in tensors)


def kernels(program: KernelProgram) -> str:
    names: dict[object, str] = {}

    def name(buffer: Buffer) -> str:
        return names.setdefault(buffer, f"{buffer.role.value}{len(names)}")

    def lines(block: Block, indent: str) -> Iterator[str]:
        for statement in block.statements:
            if isinstance(statement, Write):
                for kernel in statement.kernels:
                    yield from (indent + line for line in _KernelText(name).lines(statement.out, kernel))
                continue
            parts = [name(x) if isinstance(x, Buffer) else x for x in vars(statement).values()]
            yield " ".join(
                [f"{indent}{type(statement).__name__}", *(str(x) for x in parts if not isinstance(x, Block))]
            )
            if isinstance(statement, Loop | When):
                yield from lines(statement.body, indent + "  ")

    return "\n".join(["prepare", *lines(program.prepare, "  "), "call", *lines(program.call, "  ")])


class _KernelText:
    def __init__(self, buffer_name: Callable[[Buffer], str]) -> None:
        self._buffer = buffer_name
        self._vars: dict[Atom, str] = {}
        self._values: dict[Expr, str] = {}

    def lines(self, out: Buffer, kernel: Kernel) -> Iterator[str]:
        loops = ", ".join(f"{self._atom(var)} < {var.high + 1}" for var in kernel.vars if var.high)
        yield f"for {loops or 'once'}:  # {kernel.labels[0]}"
        if kernel.tile:
            yield f"  tile {kernel.tile} of {', '.join(map(self._buffer, kernel.tile.operands))}"
        for node in dict.fromkeys([*kernel.nodes, *kernel.loads]):
            if node.op != "const":
                yield f"  {self._value(node)} = {self._definition(node)}"
        place = f"{self._buffer(out)}[{self._index(kernel.address)}]"
        yield f"  {place} {kernel.combiner or ''}= {self._value(kernel.value)}"

    def _value(self, node: Expr) -> str:
        return (
            f"{node.value:g}"
            if node.op == "const"
            else self._values.setdefault(node, f"v{len(self._values)}")
        )

    def _definition(self, node: Expr) -> str:
        if node.op == "load":
            return f"{self._buffer(node.data[0])}[{self._index(node.data[1])}]"
        if node.op == "size":
            return str(node.data)
        if node.op == "index":
            return self._index(node.data)
        head = (
            f"{node.data[0]} over {self._atom(node.data[1])} < {node.data[1].extent}"
            if node.op == "reduce"
            else node.op
        )
        return f"{head} {', '.join(map(self._value, node.args))}".strip()

    def _index(self, index: Index) -> str:
        terms = [self._atom(atom) + (f" * {k}" if k != 1 else "") for atom, k in index.terms]
        return " + ".join(terms + ([str(index.constant)] if index.constant or not terms else []))

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Division):
            return f"({self._index(atom.base)}) {'%' if atom.is_remainder else '//'} {atom.divisor}"
        if isinstance(atom, Dynamic):
            return self._value(atom.value)
        return self._vars.setdefault(atom, f"i{len(self._vars)}")


def schedule(plan: Program) -> str:
    roles = ["packed"] * len(plan.packs) + ["weight"] * len(plan.weights)
    roles += ["input"] * len(plan.inputs) + ["output"] * len(plan.outputs)
    roles += ["heap"] * plan.heap_slots
    areas = ["arena", "literals", "sizes", *(f"{role}{k}" for k, role in enumerate(roles, FIRST_ARRAY))]
    lines = [f"arena {plan.arena_bytes} bytes, packed weights {plan.packed_bytes} bytes"]
    for title, steps in (("prepare", plan.prepare), ("call", plan.call)):
        lines.append(title)
        for number, step in enumerate(steps):
            operands = ", ".join(f"{areas[slot]}+{offset}" for slot, offset in step.operands)
            if step.action == Action.RUN:
                lines.append(f"{number:5}  {step.symbol}({operands}) in {step.units} units  # {step.label}")
            else:
                ending = (
                    _ENDINGS.get(step.action, "").format(step)
                    if step.operands or step.action == Action.JUMP
                    else ""
                )
                lines.append(f"{number:5}  {Action(step.action).name.lower()} {operands}{ending}")
    return "\n".join(lines)
