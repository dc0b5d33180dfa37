"""State that outlives a call, and the context through which kernels reach it."""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import FailedPreconditionError, UnimplementedError
from tailrace.core.file_policy import FilePolicy
from tailrace.core.locks import new_lock
from tailrace.core.memory import is_unshared
from tailrace.core.shapes import Shape
from tailrace.core.static import Static

_Resource = TypeVar("_Resource")
_versions = itertools.count(1)


class VariableState:
    """A variable's current value. An array that anything else refers to is never changed, but replaced."""

    # The newest version of any variable: while it stands still, nothing derived from one is stale.
    newest_version: ClassVar[int] = 0
    all: ClassVar["weakref.WeakValueDictionary[int, VariableState]"] = weakref.WeakValueDictionary()

    def __init__(self, name: str, dtype: DType, shape: Shape) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape
        self._value: Array | None = None
        self.version = 0
        self.why_empty = "nothing has been assigned to it"
        self.lock = new_lock()  # Held across a read, a change and a write.
        VariableState.all[id(self)] = self

    def static(self) -> Static:
        """That of its handle."""
        return Static(dtypes.resource, (), content=Static(self.dtype, self.shape))

    @property
    def value(self) -> Array | None:
        if (value := self._value) is None:
            with self.lock:  # It may only be being changed.
                return self._value
        return value

    def has_value(self) -> bool:
        return self.value is not None

    def read(self) -> Array:
        value = self.value
        if value is None:
            raise FailedPreconditionError(
                f"variable {self.name!r} has no value: {self.why_empty}",
                fix="load the model with its checkpoint, or run the variable's initializer first",
            )
        return value

    def write(self, value: Array | None) -> None:
        """Take ownership of an array that nothing will write to."""
        version = next(_versions)  # First, so that no thread runs between the new value and its version.
        self._value = value
        self.version = VariableState.newest_version = version

    def change(self, modify: Callable[[Array], object]) -> None:
        """Let `modify` write to the value, which is copied first unless nothing else can see it."""
        with self.lock:
            value, unshared = self.read(), np.empty(0)
            self._value = None  # From here on, nobody gains a reference without the lock.
            try:
                value = value if is_unshared(value, unshared) else value.copy()
                modify(value)
            finally:
                self.write(value)


class Context:
    """What a kernel may use besides its inputs. Each loaded model has its own."""

    def __init__(self) -> None:
        self.resources: dict[Hashable, Any] = {}
        self.files = FilePolicy()

    def resource(self, key: Hashable, create: Callable[[], _Resource]) -> _Resource:
        """The resource with this key, created on first use."""
        found = self.resources.get(key)
        return self.resources.setdefault(key, create()) if found is None else found

    def function(self, function: Any) -> Callable[..., Sequence[Array]]:
        """A function attribute as a callable from arrays to a list of arrays."""
        raise UnimplementedError("functions can be called only from a graph")
