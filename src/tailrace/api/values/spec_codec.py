"""How specs are written to files, which the package `saving` knows."""

from typing import Any, Protocol

from tailrace.core.providers import Provided


class SpecCodec(Protocol):
    def encode(self, value: Any) -> Any: ...

    def decode(self, proto: Any) -> Any: ...


spec_codec = Provided[SpecCodec]()
