"""The middle level: buffers, the kernels that fill them, and the blocks that kernels run in.

A kernel is a nest of loops that stores a scalar expression at an address. It may be built around
a tile, a matrix product that the back end computes in registers; the expression is then the
tile's epilogue. Kernels never fail and never read out of bounds, so they may run speculatively.
Whatever can go wrong is a `Require` on a flag that some kernel computed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Protocol, TypeAlias

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Division, Index, Var, extents_of
from tailrace.core.caches import cached_property
from tailrace.core.dtypes import Array, DType
from tailrace.core.expr import Expr
from tailrace.core.sizes import Size, typical


class Role(Enum):
    INPUT = "input"
    WEIGHT = "weight"  # An argument that stays the same from call to call.
    OUTPUT = "output"
    LITERAL = "literal"
    TEMPORARY = "temporary"  # Written once, so fusion may do away with it.
    STATE = "state"  # Must exist in memory: a loop variable, a branch's result or a flag.


@dataclass(eq=False)
class Buffer:
    """Elements in row-major order."""

    name: str
    dtype: DType
    size: int
    role: Role
    block: "Block"  # Its contents stay the same while this block runs once.
    data: Array | None = None  # of a literal
    sizes: list[int] | None = None  # the int64 elements of a literal that depends on Sizes
    narrow_types: frozenset[DType] = frozenset()  # Those that are known to hold every element exactly.
    enters_a_loop: bool = False  # It is an argument of the program, and an input of one of its loops.
    is_staging: bool = False  # It holds a loop variable's next value, and only the copy to that reads it.
    home: "Buffer | None" = None  # One whose memory it has taken over, contents and all.

    @property
    def memory(self) -> "Buffer":
        return self.home or self

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size


class Tile(Protocol):
    """A back end's own loops for a product, a scan or the like. Its columns are the last variable."""

    @property
    def operands(self) -> Sequence[Buffer]: ...

    @property
    def flops(self) -> int: ...

    @property
    def may_repeat(self) -> bool:
        """Whether it may store an element twice."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """for vars: out[address] = value"""

    vars: tuple[Var, ...]
    address: Index
    value: Expr
    labels: tuple[str, ...]  # The nodes that it came from, the chief one first.
    tile: Tile | None = None
    # If set, addresses may repeat: the loops run in order, and each value is combined with what is there.
    combiner: str | None = None  # an operation, or "replace"

    @property
    def size(self) -> int:
        return math.prod(extents_of(self.vars))

    @cached_property
    def nodes(self) -> list[Expr]:
        return scalar.walk(self.value)

    @cached_property
    def loads(self) -> list[Expr]:
        """Those in its value, and in its address if that is computed."""
        in_address = scalar.walk(scalar.index_value(self.address))
        return [node for node in (*self.nodes, *in_address) if node.op == "load"]

    @cached_property
    def reads(self) -> list[Buffer]:
        return list(
            dict.fromkeys([*(self.tile.operands if self.tile else ()), *(x.data[0] for x in self.loads)])
        )

    @property
    def is_symbolic(self) -> bool:
        return bool(self.sizes)

    @cached_property
    def sizes(self) -> list[Any]:
        """Those of its numbers that are known only in a call."""
        indices = [self.address, *filter(None, map(scalar.index_of, self.nodes))]
        divisions = [atom for index in indices for atom in index.atoms if isinstance(atom, Division)]
        indices += [atom.base for atom in divisions]
        numbers: tuple[Any, ...] = (
            *extents_of(self.vars),
            *(node.data for node in self.nodes if node.op == "size"),
            *(node.data[1].extent for node in self.nodes if node.op == "reduce"),
            *(atom.divisor for atom in divisions),
            *(number for index in indices for number in (index.constant, *dict(index.terms).values())),
        )
        return [number for number in numbers if type(number) is Size]

    @cached_property
    def reduces(self) -> bool:
        return any(node.op == "reduce" for node in self.nodes)

    @cached_property
    def evaluations(self) -> dict[Expr, int]:
        """How often each expression is computed."""
        counts: dict[Expr, int] = {}
        for node, loops in scalar.placements(self.value, self.vars):
            counts[node] = counts.get(node, 0) + math.prod([typical(var.extent) for var in loops])
        return counts

    @property
    def arithmetic(self) -> int:
        """Operations on floats, apart from the tile's."""
        return sum(count for node, count in self.evaluations.items() if node.args and node.dtype.is_floating)

    @cached_property
    def work(self) -> int:
        """Scalar operations, apart from the tile's."""
        return typical(self.size) + sum(count * scalar.cost(node) for node, count in self.evaluations.items())


@dataclass(eq=False)
class Write:
    """Kernels that fill disjoint parts of a buffer."""

    out: Buffer
    kernels: list[Kernel]
    extends_to: int | None = None  # The buffer first grows to so many elements, and keeps those that it has.
    inherits: Buffer | None = None  # It has no kernels, since this buffer's contents lie in the same memory.


@dataclass(eq=False)
class Require:
    """Give the call to the interpreter unless the flag is set; it raises the proper error."""

    flag: Buffer


@dataclass(eq=False)
class ExitUnless:
    """Leave the innermost loop unless the flag is set."""

    flag: Buffer


@dataclass(eq=False)
class Measure:
    """From here on, the length is the int64 in the buffer."""

    source: Buffer
    length: Size


@dataclass(eq=False)
class Check:
    """Give the call to the interpreter if one of these is negative. Only the rest of the block needs them."""

    guards: list[Size]


@dataclass(eq=False)
class Move:
    """A buffer takes over the memory of another, whatever its size, which is not read again."""

    out: Buffer
    source: Buffer


@dataclass(eq=False)
class Loop:
    body: "Block"


@dataclass(eq=False)
class When:
    flag: Buffer
    body: "Block"


Statement: TypeAlias = Write | Require | ExitUnless | Measure | Check | Move | Loop | When


def steered_by(statement: Statement) -> list[Buffer]:
    """What the statement itself reads, apart from its kernels and its body."""
    if isinstance(statement, Measure | Move):
        return [statement.source]
    return [] if isinstance(statement, Write | Check | Loop) else [statement.flag]


@dataclass(eq=False)
class Block:
    depth: int  # 0 prepares the weights, 1 is a call, and deeper ones are its loops and branches.
    statements: list[Statement] = field(default_factory=list)

    def walk(self) -> Iterator[Statement]:
        for statement in self.statements:
            yield statement
            if isinstance(statement, Loop | When):
                yield from statement.body.walk()


@dataclass
class KernelProgram:
    arguments: list[Buffer | None]  # None where the function needs only the shape
    outputs: dict[Buffer, tuple[str, list[int]]]  # each with its result's dtype and shape
    prepare: Block
    call: Block

    def writes(self) -> list[Write]:
        return [s for block in (self.prepare, self.call) for s in block.walk() if isinstance(s, Write)]

    def blocks(self) -> list[Block]:
        return [self.prepare, self.call, *(s.body for s in self.call.walk() if isinstance(s, Loop | When))]
