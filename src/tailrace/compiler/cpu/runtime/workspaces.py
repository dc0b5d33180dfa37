"""Working memory that all programs share: a large call borrows a workspace, and returns it when it ends.

So the process holds as many as it has had calls at once, however many programs it has.
"""

from contextlib import suppress

from tailrace.core.dtypes import Array
from tailrace.core.process import memory_budget
from tailrace.core.process.memory import allocate

_SPARE_SHARE = 8  # When lengths keep growing, it does not move each time. Untouched pages cost nothing.


class Workspace:
    __slots__ = ("__weakref__", "address", "is_kept", "memory")

    def __init__(self, nbytes: int) -> None:
        self.memory = allocate(nbytes + nbytes // _SPARE_SHARE)
        self.address = self.memory.ctypes.data
        self.is_kept = True
        if not memory_budget.charge(self, nbytes):
            self.is_kept = False

    def release(self) -> None:
        self.is_kept = False
        with suppress(ValueError):
            _idle.remove(self)

    def give_back(self) -> None:
        if self.is_kept:
            _idle.append(self)


_idle: list[Workspace] = []


def idle_memory() -> list[Array]:
    return [workspace.memory for workspace in list(_idle)]


def borrow(nbytes: int) -> Workspace:
    with suppress(IndexError):
        if len((workspace := _idle.pop()).memory) >= nbytes:
            return workspace
        del workspace  # Its memory goes first.
    return Workspace(nbytes)
