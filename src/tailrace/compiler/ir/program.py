"""The last level, and what the cache stores: steps over memory at fixed offsets, and their code.

A step names its operands as a slot and a byte offset. The first slots are the areas below; then
come the packed buffers, the weights, the inputs and the outputs, one array each. Last come the slots of the
heap, for buffers whose sizes are measured while the program runs.

While a general program is compiled, its numbers may be Sizes. Once it is finished they are Words of its
size table instead, so that it is all data.
"""

import io
import json
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from tailrace.compiler.ir.size_table import SizeTable, SizeTableBuilder, Word
from tailrace.core.dtypes import DType
from tailrace.core.process.memory import ALIGNMENT
from tailrace.core.sizes import ceil_div, is_symbolic, typical
from tailrace.core.static import Static

ARENA, LITERALS, SIZES, FIRST_ARRAY = range(4)
MOST_OPERANDS = 1024
_FIELDS_OF_BYTES = ("literals", "code", "runtime_code")


@dataclass(frozen=True)
class ProgramArgument:
    """What a program is compiled for. A variable is passed as its value."""

    static: Static
    is_weight: bool  # It stays the same from call to call, so work on it is done once.
    same_as: int | None = None  # An earlier argument that is the same variable.
    half: DType | None = None  # A type that holds each element of a float32 weight exactly.

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(*(self.static.shape or ()), *(self.static.partial or ()))


class Action(IntEnum):
    RUN = 0
    JUMP = 1
    JUMP_UNLESS = 2
    REQUIRE = 3
    STOP = 4
    # Copy the operand, if there is one, to the word `units`. Then run section `target` of the size table.
    MEASURE = 5
    ALLOCATE = 6  # Make sure that the operand's slot has `units` bytes, for the Purpose in `target`.
    EXCHANGE = 7  # Each operand's slot gets the other's memory.


class Purpose(IntEnum):
    BUFFER = 0
    EXTENSION = 1  # The buffer keeps its contents.
    SCRATCH = 2  # Every thread needs that many bytes.
    OUTPUT = 3


@dataclass
class Step:
    action: int
    operands: list[tuple[int, int]] = field(default_factory=list)
    target: int = 0  # of a jump
    symbol: str = ""
    units: int = 1  # The kernel runs any range of these, on any thread.
    cycles: int = 0  # An estimate, for one core.
    start_cycles: int = 0  # What each further range of units adds, as by packing an operand again.
    resumes: bool = False  # Whether a range adds nothing if it follows on from its thread's last.
    scratch_bytes: int = 0  # for each thread, if its last operand is scratch memory of its own
    flops: int = 0
    traffic: int = 0  # bytes read and written
    label: str = ""
    detail: str = ""


@dataclass
class Pack:
    """A buffer that is made from weights once, and read by every call."""

    nbytes: int
    recipe: str  # Packs with the same recipe, made from the same weights, hold the same bytes.
    weights: list[int]  # positions in `Program.weights`
    steps: list[int]  # Those of `Program.prepare` that fill it, once the earlier packs are there.


@dataclass
class Program:
    weights: list[int]  # positions among the function's arguments
    inputs: list[int]
    outputs: list[tuple[str, list[int]]]  # dtype and shape
    prepare: list[Step]  # Run once for a set of weights; it fills the packs.
    call: list[Step]
    prepare_arena_bytes: int
    arena_bytes: int
    packs: list[Pack]
    literals: bytes
    sizes: SizeTable = field(default_factory=SizeTable)  # Its words are the area SIZES.
    heap_slots: int = 0
    # A string argument is in `inputs` for its offsets, and then again if the program reads its data.
    string_arguments: list[int] = field(default_factory=list)
    # Each of these results is two outputs: where its strings end, and their data.
    string_results: list[int] = field(default_factory=list)
    # The rest is added by a back end.
    target: str = ""
    scratch_bytes: int = 0  # for each thread
    prepare_scratch_bytes: int = 0
    code: bytes = b""  # an object file with the kernels
    routines: list[bytes] = field(default_factory=list)  # one for each routine that they call
    runtime_code: bytes = b""  # one that runs steps, which spares a later process generating it

    def resolve_sizes(self, table: SizeTableBuilder) -> None:
        """Replace every Size, and add the table that computes them."""
        reference = table.reference
        for step in self.call:
            step.operands = [(slot, reference(offset)) for slot, offset in step.operands]
            step.units, step.cycles = reference(step.units), reference(step.cycles)
            step.scratch_bytes = reference(step.scratch_bytes)
            step.flops, step.traffic = typical(step.flops), typical(step.traffic)
        self.outputs = [(dtype, [*map(reference, shape)]) for dtype, shape in self.outputs]
        self.arena_bytes, self.scratch_bytes = reference(self.arena_bytes), reference(self.scratch_bytes)
        self.sizes = table.finish()

    @property
    def packed_bytes(self) -> int:
        distinct = {(pack.recipe, *pack.weights): pack.nbytes for pack in self.packs}
        return sum(distinct.values())

    def to_bytes(self) -> bytes:
        """A line of JSON, which has the length of each field of bytes in its place, and then those."""
        header = json.dumps(vars(self), default=lambda x: len(x) if isinstance(x, bytes) else vars(x))
        return b"".join(
            [header.encode(), b"\n", *(getattr(self, name) for name in _FIELDS_OF_BYTES), *self.routines]
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Program":
        file = io.BytesIO(data)
        plan = json.loads(file.readline(), object_hook=_revived)
        plan |= {name: file.read(plan[name]) for name in _FIELDS_OF_BYTES}
        plan["routines"] = [*map(file.read, plan["routines"])]
        plan |= {stage: [Step(**step) for step in plan[stage]] for stage in ("prepare", "call")}
        plan["packs"] = [Pack(**pack) for pack in plan["packs"]]
        return cls(**plan | {"sizes": SizeTable(**plan["sizes"])})


def _revived(fields: dict[str, Any]) -> Any:
    return Word(**fields) if "number" in fields else fields


def aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT
