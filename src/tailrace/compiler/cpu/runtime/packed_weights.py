"""The process's one copy of each weight in each layout. A copy lasts as long as some program uses it."""

import weakref
from collections.abc import Callable, Collection, Hashable, Sequence

from tailrace.compiler.ir.program import Pack, aligned
from tailrace.core.dtypes import Array
from tailrace.core.process.locks import new_lock
from tailrace.core.process.memory import allocate_lasting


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
    new = {
        key: PackedWeight(allocate_lasting(aligned(pack.nbytes)), [weights[k] for k in pack.weights])
        for key, pack in missing.items()
    }
    copies = [found.get(key) or new[key] for key in keys]
    if missing:
        fill(copies, {step for pack in missing.values() for step in pack.steps})
        _publish(new)
    return copies, sum(copy.memory.nbytes for copy in new.values())


def _publish(new: dict[Hashable, PackedWeight]) -> None:
    global _sweep_at
    with _lock:
        if len(_copies) > _sweep_at:
            for key in [key for key, known in _copies.items() if not known()]:
                del _copies[key]
            _sweep_at = 2 * (len(_copies) + len(new))
        _copies.update({key: weakref.ref(copy) for key, copy in new.items()})
