"""The process's one copy of each weight in each layout. A copy lasts as long as some program uses it."""

import itertools
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence

from tailrace.compiler.ir.program import Pack, aligned
from tailrace.core.dtypes import Array
from tailrace.core.process.locks import new_lock
from tailrace.core.process.memory import allocate


class PackedWeight:
    __slots__ = ("__weakref__", "memory", "sources")

    def __init__(self, memory: Array, sources: Sequence[Array]) -> None:
        self.memory = memory
        self.sources = sources  # While they are held, nothing writes to them or takes their ids.


# A WeakValueDictionary's callback is Python code, which could swallow Ctrl-C.
_copies: dict[Hashable, weakref.ref[PackedWeight]] = {}
_lock = new_lock()
_sweep_at = 0


def packed_weights(
    packs: Sequence[Pack],
    weights: Sequence[Array],
    fill: Callable[[Sequence[PackedWeight], Collection[int]], object],
) -> tuple[list[PackedWeight], int]:
    """A copy for each pack, and how many bytes are new. `fill` gets the copies and the steps to run."""
    keys = [(pack.recipe, *(id(weights[k]) for k in pack.weights)) for pack in packs]
    found = {key: copy for key in keys if (known := _copies.get(key)) and (copy := known())}
    missing: dict[Hashable, Pack] = {}
    for key, pack in zip(keys, packs, strict=True):
        if key not in found:
            missing.setdefault(key, pack)
    starts = list(itertools.accumulate((aligned(pack.nbytes) for pack in missing.values()), initial=0))
    block = allocate(starts[-1])  # As one block, they get the system's large pages.
    new = {
        key: PackedWeight(block[start:end], [weights[k] for k in pack.weights])
        for (key, pack), (start, end) in zip(missing.items(), itertools.pairwise(starts), strict=True)
    }
    copies = [found.get(key) or new[key] for key in keys]
    if missing:
        fill(copies, {step for pack in missing.values() for step in pack.steps})
        _publish(new)
    return copies, starts[-1]


def _publish(new: dict[Hashable, PackedWeight]) -> None:
    global _sweep_at
    with _lock:
        if len(_copies) > _sweep_at:
            for key in [key for key, known in _copies.items() if not known()]:
                del _copies[key]
            _sweep_at = 2 * (len(_copies) + len(new))
        _copies.update({key: weakref.ref(copy) for key, copy in new.items()})
