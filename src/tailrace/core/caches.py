"""A cache that cannot grow without limit."""

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedCache(dict[_Key, _Value]):
    """A dict that forgets its older half when it is full. Threads may share it without a lock."""

    __slots__ = ("capacity",)

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity

    def put(self, key: _Key, value: _Value) -> _Value:
        if len(self) >= self.capacity and key not in self:
            for old in list(self)[: (self.capacity + 1) // 2]:
                self.pop(old, None)
        self[key] = value
        return value
