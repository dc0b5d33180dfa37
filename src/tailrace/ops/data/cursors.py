"""A cursor is one pass over a dataset. Each stage of a pipeline has one, which pulls from its inputs'.

Python spends about as long on an element as on a batch of them, so a cursor that can do so also gives
*blocks*: several elements at once, with each component stacked along a new first axis.

One thread at a time uses a cursor.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tailrace.core import shapes
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from tailrace.core.process.memory import RECYCLED_FROM, recycled

Element: TypeAlias = Sequence[Array]  # An array for each component. Nothing writes to it.
Block: TypeAlias = Sequence[Array]  # The same, for at least one element.
State: TypeAlias = list[Any]  # Nested lists of None, numbers, text, bytes and arrays.


class Cursor:
    gives_blocks = False
    # The attributes that hold its position, each a cursor or a part of a State. None if it cannot be saved.
    saved: ClassVar[tuple[str, ...] | None] = None

    def next(self) -> Element | None:
        """None at the end, and ever after. An OpError stands for one element, and the next call goes on."""
        raise NotImplementedError

    def block(self, most: int) -> Block | None:
        """Like so many calls of `next`, or fewer. It stops before an error, which the next call raises."""
        raise NotImplementedError

    def save(self) -> State:
        """It may share lists with the cursor, so it must be encoded before the cursor moves."""
        if self.saved is None:
            raise UnimplementedError(f"the position of {self.kind} cannot be saved")
        values = (getattr(self, name) for name in self.saved)
        return [self.kind, *(x.save() if isinstance(x, Cursor) else x for x in values)]

    def restore(self, state: State) -> None:
        """Move a cursor that has just been opened to where a like one was."""
        for name, value in zip(self.saved or (), self.opened(state), strict=False):
            if isinstance(present := getattr(self, name), Cursor):
                present.restore(value)
            else:
                setattr(self, name, value)

    def opened(self, state: State) -> State:
        """The parts of a state that a cursor of this kind has saved."""
        if state[0] != self.kind:
            raise FailedPreconditionError(
                f"the saved iterator has the stage {state[0]} where this one has {self.kind}",
                fix="build the dataset as it was when the iterator was saved",
            )
        return state[1:]

    @property
    def kind(self) -> str:
        return type(self).__name__.strip("_")


class BlockCursor(Cursor):
    """A cursor that makes its elements in blocks, of a size that suits it, and hands them out as wanted."""

    gives_blocks = True
    saved: ClassVar[tuple[str, ...] | None] = None  # A subclass that can be saved lists "unread".
    _held: Block = ()
    _position = _length = 0

    def refill(self) -> Block | None:
        """The following elements, perhaps none this time, or None at the end."""
        raise NotImplementedError

    @property
    def unread(self) -> Block:
        return [column[self._position :] for column in self._held]

    @unread.setter
    def unread(self, block: Block) -> None:
        self._held, self._position, self._length = block, 0, len(block[0]) if block else 0

    def _has_more(self) -> bool:
        while self._position == self._length:
            check_cancelled()
            if (block := self.refill()) is None:
                self.unread = ()
                return False
            self.unread = block
        return True

    def next(self) -> Element | None:
        if self._position == self._length and not self._has_more():
            return None
        self._position = (row := self._position) + 1
        return [column[row, ...] for column in self._held]

    def block(self, most: int) -> Block | None:
        if self._position == self._length and not self._has_more():
            return None
        start = self._position
        self._position = stop = min(start + most, self._length)
        return [column[start:stop] for column in self._held]


class Following(Cursor):
    """The base of a cursor that reads one other."""

    saved: ClassVar[tuple[str, ...] | None] = ("input",)

    def __init__(self, input: Cursor) -> None:
        self.input = input


class Selecting(Following):
    """The base of one that only chooses among its input's elements, and so gives blocks if that does."""

    def __init__(self, input: Cursor) -> None:
        self.input, self.gives_blocks = input, input.gives_blocks


def pull(cursor: Cursor, count: int) -> list[Element]:
    """So many elements, or all that are left."""
    elements: list[Element] = []
    following = cursor.next
    while len(elements) < count and (element := following()) is not None:
        elements.append(element)
    return elements


def pull_blocks(block: Callable[[int], Block | None], count: int) -> list[Block]:
    blocks = []
    while count > 0 and (found := block(count)) is not None:
        blocks.append(found)
        count -= len(found[0])
    return blocks


def bytes_in(element: Element) -> int:
    texts = (item for x in element if x.dtype.hasobject for item in x.flat if type(item) is bytes)
    return sum(x.nbytes for x in element) + sum(map(len, texts))


def detached(element: Element) -> Element:
    """For keeping. A row would keep its whole block alive, also if the other rows have been dropped."""
    return [x.copy() if getattr(x.base, "nbytes", 0) > x.nbytes else x for x in element]


def rows_of(block: Block) -> list[Element]:
    return [[column[row, ...] for column in block] for row in range(len(block[0]))]


def stacked(elements: Sequence[Element]) -> Block:
    return [_stack(k, column) for k, column in enumerate(zip(*elements, strict=True))]


def _stack(component: int, parts: Sequence[Array]) -> Array:
    first = parts[0]
    _check_alike(component, [x.shape for x in parts])
    if first.ndim:
        return _concatenated(parts).reshape(len(parts), *first.shape)
    return np.fromiter([x[()] for x in parts], first.dtype, len(parts))


def joined(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    columns = list(zip(*blocks, strict=True))
    for component, parts in enumerate(columns):
        _check_alike(component, [x.shape[1:] for x in parts])
    return list(map(_concatenated, columns))


def _concatenated(parts: Sequence[Array]) -> Array:
    """Faulting in fresh pages for a batch of images can take longer than decoding them."""
    first = parts[0]
    if first.nbytes * len(parts) < RECYCLED_FROM or first.dtype.hasobject:
        return np.concatenate(parts)
    return np.concatenate(parts, out=recycled((sum(map(len, parts)), *first.shape[1:]), first.dtype))


def _check_alike(component: int, found: list[tuple[int, ...]]) -> None:
    if found.count(found[0]) < len(found):
        other = next(shape for shape in found if shape != found[0])
        raise InvalidArgumentError(
            f"tensors of the shapes {shapes.show(found[0])} and {shapes.show(other)} cannot be put in one "
            f"batch (component {component})",
            fix="give them one shape, or use padded_batch or ragged_batch",
        )
