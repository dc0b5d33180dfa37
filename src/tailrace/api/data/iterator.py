"""Iterators over datasets. They can be passed to functions, and saved in checkpoints."""

from collections import abc
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from tailrace.api.data.elements import HandleSpec, Layout, map_parts
from tailrace.api.data.optional import Optional
from tailrace.api.state.trackable import StoredState, Trackable
from tailrace.api.v1.session_values import SparseTensorValue
from tailrace.api.values.sparse_tensor import SparseTensor
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.errors import OutOfRangeError
from tailrace.core.nest import Composite
from tailrace.core.scope import PLAIN, current
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.data.iterators import IteratorState, iterator_in


class IteratorSpec(HandleSpec):
    saved_as = "DATA_ITERATOR_SPEC"
    handle_dtype = dtypes.resource

    @property
    def value_type(self) -> type:
        return Iterator

    def _to_components(self, value: "Iterator") -> list[Tensor]:
        return [value._iterator_resource]


class Iterator(abc.Iterator[Any], Composite, Trackable):
    """What `iter(dataset)` gives. Any thread may read it."""

    def __init__(self, handle: Tensor, element_spec: Any) -> None:
        self._iterator_resource, self._layout = handle, Layout(element_spec)
        # With this, eager code needs no op to read it.
        self._state: IteratorState | None = iterator_in(handle._array) if type(handle) is Tensor else None

    @classmethod
    def over(cls, variant_tensor: Tensor, layout: Layout) -> Self:
        handle = raw.AnonymousIteratorV3(**layout.attrs)
        raw.MakeIterator(variant_tensor, handle)
        return cls(handle, layout.spec)

    @property
    def element_spec(self) -> Any:
        return self._layout.spec

    @property
    def _type_spec(self) -> IteratorSpec:
        return IteratorSpec(self.element_spec)

    def __next__(self) -> Any:
        if self._state and current() is PLAIN:
            if (arrays := self._state.next()) is None:
                raise StopIteration
            return self._layout.pack_arrays(arrays)
        try:
            return self.get_next()
        except OutOfRangeError:
            raise StopIteration from None

    def next(self) -> Any:
        return self.__next__()

    def get_next(self, name: str | None = None) -> Any:
        """Raises OutOfRangeError at the end."""
        return self._layout.pack(
            raw.IteratorGetNext(self._iterator_resource, **self._layout.attrs, name=name)
        )

    def get_next_as_optional(self) -> Optional:
        """It is empty at the end."""
        if self._state and current() is PLAIN:
            return Optional.of_arrays(self._state.next(), self._layout)
        return Optional(
            raw.IteratorGetNextAsOptional(self._iterator_resource, **self._layout.attrs), self.element_spec
        )

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        return {}

    def _stored_state(self) -> StoredState | None:
        if (state := self._state) is None:
            return None
        return StoredState(
            "ITERATOR",
            {"_STATE": Static(dtypes.string, (None,))},
            read=lambda: [state.save()],
            write=state.move_to,
            parse=lambda arrays: state.cursor_at(arrays[0]),
            fix="TensorFlow and tailrace cannot restore each other's iterators; leave this one out",
        )


class NumpyIterator(abc.Iterator[Any], Trackable):
    """What `as_numpy_iterator` gives. Its arrays are read-only."""

    def __init__(self, dataset: Any) -> None:
        self._iterator: Iterator = iter(dataset)

    def __next__(self) -> Any:
        return map_parts(_as_numpy, next(self._iterator))

    def next(self) -> Any:
        return self.__next__()

    def save(self) -> Tensor:
        """Its position, for `restore`."""
        return raw.SerializeIterator(self._iterator._iterator_resource)

    def restore(self, state: Tensor) -> None:
        raw.DeserializeIterator(self._iterator._iterator_resource, state)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        return {}

    def _stored_state(self) -> StoredState | None:
        state = self._iterator._stored_state()
        return state and state._replace(attribute="_STATE", parts={"": state.parts["_STATE"]})

    def __repr__(self) -> str:
        return f"NumpyIterator(iterator={self._iterator})"


def _as_numpy(part: Any) -> Any:
    if isinstance(part, Tensor):
        return np.asarray(part) if part.ndim else part.numpy()
    if isinstance(part, SparseTensor):
        return SparseTensorValue(*map(np.asarray, (part.indices, part.values, part.dense_shape)))
    return None if part is None else part.numpy()
