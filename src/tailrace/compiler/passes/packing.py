"""Describe how each packed buffer is made, so that programs that make it alike can share one copy.

Such a buffer is filled once, when weights are prepared, and read by every call. Its recipe is a digest of the
code that fills it and of all that the code reads, in which the weights appear only by their order.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tailrace.compiler.ir.kernels import Buffer
from tailrace.compiler.ir.program import Pack


class Filling(NamedTuple):
    """A step that prepares weights."""

    out: Buffer
    code: str  # All that decides what it computes from its operands.
    operands: Sequence[tuple[Buffer, int]]


def describe_packs(
    fillings: Sequence[Filling], packed: Collection[Buffer], weights: Mapping[Buffer, int]
) -> list[Pack]:
    """Each buffer is filled before any step reads it. `weights` numbers them as `Pack.weights` does."""
    digests = defaultdict[Buffer, str](str)
    sources = defaultdict[Buffer, dict[int, int]](dict)  # Each weight that it depends on, with its turn.
    steps = defaultdict[Buffer, set[int]](set)
    for buffer, number in weights.items():
        sources[buffer][number] = 0
    for number, (out, code, operands) in enumerate(fillings):
        own, described = sources[out], list[object]()
        for x, offset in operands:
            turns = [own.setdefault(weight, len(own)) for weight in list(sources[x])]
            constants = x.sizes if x.data is None else hashlib.sha256(x.data.tobytes()).digest()
            described.append((x is out, digests[x], turns, constants, x.nbytes, offset))
            steps[out] |= set() if x in packed else steps[x]
        steps[out].add(number)
        digests[out] = hashlib.sha256(repr((digests[out], code, described)).encode()).hexdigest()
    return [Pack(x.nbytes, digests[x][:32], list(sources[x]), sorted(steps[x])) for x in packed]
