"""How an object of the user's own class tells a function which of its traces suits it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable


class TraceType(ABC):
    """What a trace assumes of an argument. A trace serves every argument whose type is a subtype of its own.

    The argument stays a Python value. To pass tensors inside an object, give it `__tf_flatten__`.
    """

    @abstractmethod
    def is_subtype_of(self, other: "TraceType") -> bool: ...

    @abstractmethod
    def most_specific_common_supertype(self, others: Sequence["TraceType"]) -> "TraceType | None":
        """With `reduce_retracing`, the next trace is made for this type."""

    @abstractmethod
    def placeholder_value(self, placeholder_context: Any) -> Any:
        """What the Python function is given while it is traced."""

    @abstractmethod
    def __hash__(self) -> int: ...

    @abstractmethod
    def __eq__(self, other: object) -> bool: ...

    def to_tensors(self, value: Any) -> list[Any]:
        return []


@runtime_checkable
class SupportsTracingProtocol(Protocol):
    def __tf_tracing_type__(self, context: Any) -> TraceType: ...
