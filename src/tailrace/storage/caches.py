"""The caches of an object store: one of metadata that expires, and one of blocks of contents.

fsspec's own belong to one open file, and know nothing of age, of versions or of other threads.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

from tailrace.core.errors import InternalError, OutOfRangeError
from tailrace.core.process.locks import new_lock

_Value = TypeVar("_Value")
Clock: TypeAlias = Callable[[], float]
Fetch: TypeAlias = Callable[[int, int], bytes]  # From an offset and a size. It gives less only at the end.


class ExpiringCache(Generic[_Value]):
    """An age of 0 stores nothing, and 0 entries sets no limit. None stands for a miss."""

    def __init__(self, max_age: float, max_entries: int, clock: Clock = time.monotonic) -> None:
        self._max_age, self._max_entries, self._clock = max_age, max_entries, clock
        self._entries: OrderedDict[Hashable, tuple[float, _Value]] = OrderedDict()
        self._lock = new_lock()
        self._removals = 0

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            stored_at, value = self._entries[key]
            if self._clock() - stored_at > self._max_age:
                del self._entries[key]
                return None
            self._entries.move_to_end(key)
            return value

    def put(self, key: Hashable, value: _Value) -> None:
        if self._max_age:
            with self._lock:
                self._entries[key] = self._clock(), value
                self._entries.move_to_end(key)
                if 0 < self._max_entries < len(self._entries):
                    self._entries.popitem(last=False)

    def get_or_compute(self, key: Hashable, compute: Callable[[], _Value | None]) -> _Value | None:
        return self.refresh(key, compute) if (value := self.get(key)) is None else value

    def refresh(self, key: Hashable, compute: Callable[[], _Value | None]) -> _Value | None:
        removals = self._removals
        value = compute()
        with self._lock:
            if value is None:
                self._entries.pop(key, None)
            elif removals == self._removals:  # Or else it may predate the change that caused a removal.
                self.put(key, value)
        return value

    def delete(self, key: Hashable) -> bool:
        with self._lock:
            self._removals += 1
            return self._entries.pop(key, None) is not None

    def clear(self) -> None:
        with self._lock:
            self._removals += 1
            self._entries.clear()


@dataclass
class _File:
    signature: Hashable
    blocks: dict[int, Future[bytes]] = field(default_factory=dict)
    fetched_at: dict[int, float] = field(default_factory=dict)  # Of those that have arrived, oldest first.


class BlockCache:
    """Sizes are in bytes. A staleness of 0 never expires. Blocks of two signatures never meet in one read."""

    def __init__(
        self, block_size: int, capacity: int, max_staleness: float = 0, clock: Clock = time.monotonic
    ) -> None:
        self._block_size, self._capacity = block_size, capacity
        self._max_staleness, self._clock = max_staleness, clock
        self._files: dict[str, _File] = {}
        self._sizes: OrderedDict[tuple[str, int], int] = OrderedDict()  # The least recently used first.
        self._size = 0
        self._lock = new_lock()

    @property
    def size(self) -> int:
        with self._lock:
            self._drop_stale()
            return self._size

    def validate(self, name: str, signature: Hashable) -> bool:
        """Whether the file's signature is its first, or unchanged. If not, its blocks are dropped."""
        with self._lock:
            is_valid = name not in self._files or self._files[name].signature == signature
            if not is_valid:
                self.remove(name)
            if self._block_size and self._capacity:
                self._files.setdefault(name, _File(signature))
            return is_valid

    def read(self, name: str, offset: int, size: int, fetch: Fetch, signature: Hashable = None) -> bytes:
        if not size:
            return b""
        if not self._block_size or size > self._capacity:
            return fetch(offset, size)
        with self._lock:
            self._drop_stale()
        parts = []
        for start in range(offset - offset % self._block_size, offset + size, self._block_size):
            block = self._block(name, signature, start, fetch)
            if offset >= start + len(block):
                raise OutOfRangeError(f"{name} ends at {start + len(block)}, so has nothing at {offset}")
            parts.append(block[max(offset - start, 0) : offset + size - start])
            if len(block) < self._block_size:
                break
        return b"".join(parts)

    def _block(self, name: str, signature: Hashable, start: int, fetch: Fetch) -> bytes:
        with self._lock:
            self.validate(name, signature)
            file, ours = self._files[name], Future[bytes]()
            block = file.blocks.setdefault(start, ours)
            if (name, start) in self._sizes:
                self._sizes.move_to_end((name, start))
        if block is ours:
            try:
                self._keep(name, file, start, data := fetch(start, self._block_size))
            except BaseException as error:
                with self._lock:
                    file.blocks.pop(start, None)
                ours.set_exception(error)
                raise
            ours.set_result(data)
        return self._block(name, signature, start, fetch) if block.exception() else block.result()

    def _keep(self, name: str, file: _File, start: int, data: bytes) -> None:
        with self._lock:
            if self._files.get(name) is not file:  # It was dropped meanwhile.
                return
            if len(data) < self._block_size and any(
                later > start and self._sizes[name, later] for later in file.fetched_at
            ):
                raise InternalError(f"{name} ends at {start + len(data)}, before bytes that it gave earlier")
            file.fetched_at[start], self._sizes[name, start] = self._clock(), len(data)
            self._size += len(data)
            while self._size > self._capacity:
                self._evict(*next(iter(self._sizes)))

    def _evict(self, name: str, start: int) -> None:
        file = self._files[name]
        self._size -= self._sizes.pop((name, start))
        del file.blocks[start], file.fetched_at[start]
        if not file.blocks:
            del self._files[name]

    def _drop_stale(self) -> None:
        if self._max_staleness:
            now = self._clock()
            for name, file in list(self._files.items()):
                if now - next(iter(file.fetched_at.values()), now) > self._max_staleness:
                    self.remove(name)

    def remove(self, name: str) -> None:
        with self._lock:
            if file := self._files.pop(name, None):
                self._size -= sum(self._sizes.pop((name, start)) for start in file.fetched_at)

    def clear(self) -> None:
        with self._lock:
            for name in list(self._files):
                self.remove(name)
