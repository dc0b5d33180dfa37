"""Caches that cannot grow without limit."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_shape_caches: list[Any] = []

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """For objects that come in thousands. It lacks the slow lock of Python 3.11's."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

        def __get__(self, instance: Any, _: Any = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._name, self._compute(instance))


def shape_cache(function: _Function) -> _Function:
    """For a function of shapes. Given Sizes, its results hold only as long as the guards that it added."""
    _shape_caches.append(cached := lru_cache(1024)(function))
    return cast(_Function, cached)


def forget_shapes() -> None:
    for cached in _shape_caches:
        cached.cache_clear()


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
