"""A service that a layer needs and a layer above it supplies.

The lower layer declares what it needs, with its type: `jit = Provided[Jit]()`. A higher layer says how to get
it, with `jit.provide(load)`, so every import still points down and nothing is loaded before it is used.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

_Service = TypeVar("_Service")


class Provided(Generic[_Service]):
    def __init__(self) -> None:
        self.is_provided = False
        self._service: _Service | None = None

    def provide(self, load: Callable[[], _Service]) -> None:
        """Threads may call `load` at once, so it must always give the same service."""
        self._load, self._service = load, None
        self.is_provided = True

    def get(self) -> _Service:
        if (service := self._service) is None:
            service = self._service = self._load()
        return service
