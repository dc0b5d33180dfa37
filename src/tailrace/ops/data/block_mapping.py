"""Call a map's function once for a block of elements, where that cannot be told from a call for each."""

from collections.abc import Callable, Sequence

from tailrace.core import shapes
from tailrace.core.errors import CancelledError, OpError
from tailrace.core.shapes import Shape
from tailrace.ops.data.cursors import Block, BlockCursor, Cursor, Element, bytes_in, rows_of, stacked
from tailrace.ops.data.read_ahead import restored_outcome, saved_outcome

_MOST_ROWS, _MOST_BYTES = 512, 1 << 20  # A block's temporaries stay in the cache.
_GROWTH = 8  # Blocks start small, so that a look at the first elements does not wait for many.
_MOST_PATIENCE = 256  # blocks


class MappedBlocks(BlockCursor):
    """If the call for a block fails, each of its elements gets a call of its own, and so its own error."""

    saved = ("unread", "waiting", "input")

    def __init__(
        self,
        input: Cursor,
        declared: Sequence[Shape],
        for_block: Callable[[Block], Block],
        for_element: Callable[[Element], Element],
    ) -> None:
        self.input, self._declared, self._for_block, self._for_element = (
            input,
            declared,
            for_block,
            for_element,
        )
        self._waiting: list[Element | OpError] = []  # What has been read but not mapped, last first.
        self._size, self._patience, self._blocks_to_skip = 1, 1, 0

    @property
    def waiting(self) -> list[list[object]]:
        return list(map(saved_outcome, self._waiting))

    @waiting.setter
    def waiting(self, states: list[list[object]]) -> None:
        self._waiting = list(map(restored_outcome, states))

    def _gathered(self) -> Block | None:
        """From an input that gives no blocks. What does not fit in one is left waiting."""
        elements: list[Element] = []
        try:
            while len(elements) < self._size and (element := self.input.next()) is not None:
                elements.append(element)
        except BaseException as error:
            if isinstance(error, CancelledError) or not isinstance(error, OpError):
                self._waiting += reversed(elements)
                raise
            self._waiting.append(error)
        try:
            return stacked(elements) if elements else None
        except OpError:
            self._waiting += reversed(elements)
            return None

    def _mapped(self, block: Block) -> Block | None:
        """After each failure it tries less often, since some functions never take a block."""
        if self._blocks_to_skip or not all(
            map(shapes.compatible, self._declared, (x.shape[1:] for x in block))
        ):
            self._blocks_to_skip = max(self._blocks_to_skip - 1, 0)
            return None
        try:
            results = self._for_block(block)
        except CancelledError:
            raise
        except OpError:
            self._blocks_to_skip, self._patience = self._patience - 1, min(2 * self._patience, _MOST_PATIENCE)
            return None
        self._patience = 1
        row_bytes = max(bytes_in([x[:1] for x in (*block, *results)]), 1)
        self._size = max(min(self._size * _GROWTH, _MOST_ROWS, _MOST_BYTES // row_bytes), 1)
        return results

    def refill(self) -> Block | None:
        if not self._waiting:
            block = self.input.block(self._size) if self.input.gives_blocks else self._gathered()
            results = None
            try:
                results = block and self._mapped(block)
            finally:  # Not even Ctrl-C loses a whole block.
                self._waiting += reversed(rows_of(block) if block and not results else [])
            if results:
                return results
        if not self._waiting:
            return None
        if isinstance(outcome := self._waiting.pop(), OpError):
            raise outcome
        return [x[None] for x in self._for_element(outcome)]
