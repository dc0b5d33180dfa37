"""The memory of buffers whose sizes a call learns only as it runs.

Each has a slot, whose block is replaced when a step finds it too small. A block has its capacity in the
word before it, so the step runner can check it, and can exchange two blocks, without help.
"""

from tailrace.core.dtypes import Array
from tailrace.core.process import memory_budget
from tailrace.core.process.memory import ALIGNMENT, allocate

_CHARGED_FROM = 256 << 10


class Heap:
    def __init__(self, slots: Array, count: int) -> None:
        """`slots` are a frame's addresses, of which the last so many are the heap's."""
        self._slots = slots
        self._blocks: dict[int, Array] = {}  # by address
        self._idle: list[
            dict[int, Array]
        ] = []  # Between calls the blocks are here, where any thread may drop them.
        self._nbytes = self._charged = 0
        self._first = len(slots) - count

    def begin_call(self) -> None:
        try:
            self._blocks = self._idle.pop()
        except IndexError:
            self._slots[self._first :] = self._nbytes = self._charged = 0

    def grow(self, slot: int, nbytes: int, keeps_contents: bool) -> None:
        """It leaves room to spare, so that a buffer that keeps growing moves only a few times."""
        old = self._blocks.get(before := self._slots.item(slot), allocate(0))
        capacity = max(nbytes, len(old) + len(old) // 2, 1)
        block = allocate(ALIGNMENT + capacity)
        block[:ALIGNMENT].view("i8")[-1], block = capacity, block[ALIGNMENT:]
        if keeps_contents:
            block[: len(old)] = old
        self._slots[slot] = address = block.ctypes.data
        self._blocks[address] = block
        self._blocks.pop(before, None)
        self._nbytes += capacity - len(old)

    def end_call(self) -> None:
        self._idle.append(self._blocks)
        self._blocks = {}
        if self._nbytes != self._charged and self._nbytes >= _CHARGED_FROM:
            self._charged = self._nbytes
            if not memory_budget.charge(self, self._nbytes):
                self.release()

    def release(self) -> None:
        self._charged = 0
        self._idle.clear()
