"""The last level, and what the cache stores: steps over memory at fixed offsets, and their code.

A step names its operands as a slot and a byte offset. The first slots are the areas below; then
come the weights, the inputs and the outputs, one array each.
"""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum

from tailrace.core.dtypes import Array
from tailrace.core.process.memory import ALIGNMENT
from tailrace.core.sizes import Assignment, ceil_div, is_symbolic
from tailrace.core.static import Static

ARENA, PACKED, LITERALS, FIRST_ARRAY = range(4)
MOST_OPERANDS = 1024
_FIELDS_OF_BYTES = ("literals", "code", "runtime_code")


@dataclass(frozen=True)
class ProgramArgument:
    """What a program is compiled for. A variable is passed as its value."""

    static: Static
    is_weight: bool  # It stays the same from call to call, so work on it is done once.
    same_as: int | None = None  # An earlier argument that is the same variable.

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(*(self.static.shape or ()), *(self.static.partial or ()))


class Action(IntEnum):
    RUN = 0
    JUMP = 1
    JUMP_UNLESS = 2
    REQUIRE = 3
    STOP = 4


@dataclass
class Step:
    action: int
    operands: list[tuple[int, int]] = field(default_factory=list)
    target: int = 0  # of a jump
    symbol: str = ""
    units: int = 1  # The kernel runs any range of these, on any thread.
    shares: int = 1  # How many pieces each thread's range is best taken in.
    cycles: int = 0  # An estimate, for one core.
    flops: int = 0
    traffic: int = 0  # bytes read and written
    label: str = ""
    detail: str = ""


@dataclass
class Program:
    weights: list[int]  # positions among the function's arguments
    inputs: list[int]
    outputs: list[tuple[str, list[int]]]  # dtype and shape
    prepare: list[Step]  # Run once for a set of weights; it fills the packed area.
    call: list[Step]
    prepare_arena_bytes: int
    arena_bytes: int
    packed_bytes: int
    literals: bytes
    # Among the literals, the offset of each that depends on the call, and what gives its values.
    varying: list[tuple[int, Callable[[Assignment], Array]]]
    # The rest is added by a back end.
    target: str = ""
    scratch_bytes: int = 0  # for each thread
    code: bytes = b""  # an object file with the kernels
    runtime_code: bytes = b""  # one that runs steps, which spares a later process generating it

    def assigned(self, value: Assignment) -> "Program":
        """A program that was compiled for Sizes, as it is for one call's lengths."""
        literals = bytearray(self.literals)
        for offset, fill in self.varying:
            data = fill(value).tobytes()
            literals[offset : offset + len(data)] = data
        steps = []
        for number, step in enumerate(self.call):
            operands, units = [(slot, value(offset)) for slot, offset in step.operands], value(step.units)
            run = Step(
                step.action, operands, step.target, step.symbol, units, step.shares, value(step.cycles)
            )
            steps.append(run if units else Step(Action.JUMP, target=number + 1))
        outputs = [(dtype, [*map(value, shape)]) for dtype, shape in self.outputs]
        arena = value(self.arena_bytes)
        return replace(
            self, call=steps, outputs=outputs, arena_bytes=arena, literals=bytes(literals), varying=[]
        )

    def to_bytes(self) -> bytes:
        """A line of JSON, which has the length of each field of bytes in its place, and then those."""
        header = json.dumps(vars(self), default=lambda x: len(x) if isinstance(x, bytes) else vars(x))
        return b"".join([header.encode(), b"\n", *(getattr(self, name) for name in _FIELDS_OF_BYTES)])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Program":
        file = io.BytesIO(data)
        plan = json.loads(file.readline())
        plan |= {name: file.read(plan[name]) for name in _FIELDS_OF_BYTES}
        return cls(**plan | {stage: [Step(**step) for step in plan[stage]] for stage in ("prepare", "call")})


def aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT
