"""`tr.train.experimental`."""

from abc import ABC, abstractmethod

from tailrace.api.state.trackable import StoredState, Trackable
from tailrace.core import dtypes
from tailrace.core.convert import to_array
from tailrace.core.static import Static

__all__ = ["PythonState"]


class PythonState(Trackable, ABC):
    """Subclass it to keep any Python state in a checkpoint, as a string."""

    @abstractmethod
    def serialize(self) -> str | bytes: ...

    @abstractmethod
    def deserialize(self, string_value: bytes) -> None: ...

    def _stored_state(self) -> StoredState:
        return StoredState(
            "py_state",
            {"": Static(dtypes.string, ())},
            lambda: [to_array(self.serialize(), dtypes.string)],
            lambda arrays: self.deserialize(arrays[0].item()),
        )
