"""The objects that a checkpoint was written from, and the checks that its values must pass."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from tailrace.api.state.trackable import StoredState
from tailrace.core import dtypes, protos, shapes
from tailrace.core.dtypes import Array
from tailrace.core.errors import DataLossError, InvalidArgumentError, OpError
from tailrace.formats.checkpoint import CheckpointReader
from tailrace.formats.checkpoint.stored import parse_record
from tailrace.graph.passes.reachability import ancestors
from tailrace.saving.objects import OBJECT_GRAPH_KEY, VARIABLE_VALUE


@dataclass
class StoredObject:
    children: dict[str, int] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)  # by attribute
    slots: dict[tuple[int, str], int] = field(default_factory=dict)  # by variable and name

    def keys_for(self, state: StoredState) -> list[str] | None:
        """One for each of the state's tensors, or None if this object has no such state."""
        if state.attribute in self.keys:
            return [self.keys[state.attribute] + suffix for suffix in state.parts]
        if self.keys.keys() >= state.parts.keys():  # Some writers make each tensor an attribute.
            return [self.keys[suffix] for suffix in state.parts]
        return None


class StoredGraph:
    """A checkpoint without an object graph, as TF1 wrote them, has its tensors as children of the root."""

    def __init__(self, reader: CheckpointReader) -> None:
        self.reader = reader
        self.is_by_name = not reader.has_tensor(OBJECT_GRAPH_KEY)
        self.objects = _by_name(reader.names()) if self.is_by_name else _parse(reader)
        self._in_memory: dict[str, Array] = {}

    def with_values(self) -> set[int]:
        return {number for number, stored in enumerate(self.objects) if stored.keys}

    def leading_to(self, numbers: Iterable[int]) -> set[int]:
        return ancestors(numbers, [[*x.children.values(), *x.slots.values()] for x in self.objects])

    def keys_of(self, numbers: Iterable[int]) -> list[str]:
        return [key for number in sorted(numbers) for key in self.objects[number].keys.values()]

    def check(self, state: StoredState, keys: list[str]) -> None:
        """From the index alone."""
        for key, wanted in zip(keys, state.parts.values(), strict=True):
            dtype, shape = self.reader.dtype(key), self.reader.shape(key)
            try:
                if dtype is not wanted.dtype:
                    raise InvalidArgumentError(f"it is {wanted.dtype} in the program, but {dtype} was saved")
                shapes.merge(wanted.shape, shape, "its shapes in the program and in the checkpoint")
            except OpError as error:
                error.fix = state.fix
                raise error.also(ValueError).at(f"tensor {key!r}").at(self.place) from None
        if len({self.reader.shape(key)[:1] for key in keys}) > 1:
            raise DataLossError(f"the tensors {keys} differ in length").at(self.place)

    def reading_ahead(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        return self.reader.reading_ahead(key for key in keys if key not in self._in_memory)

    def read(self, key: str) -> Array:
        return self._in_memory.pop(key) if key in self._in_memory else self.reader.read(key)

    def keep_in_memory(self, numbers: Iterable[int]) -> None:
        """Read these objects' values now, since the files are about to go."""
        for key in self.keys_of(numbers):
            for name in (key, f"{key}-keys", f"{key}-values", f"{key}_STATE"):
                if self.reader.has_tensor(name):
                    self._in_memory[name] = self.read(name)

    @property
    def place(self) -> str:
        return f"checkpoint {self.reader.prefix}"


def _by_name(names: list[str]) -> list[StoredObject]:
    root = StoredObject({name: number for number, name in enumerate(names, 1)})
    return [root, *(StoredObject(keys={VARIABLE_VALUE: name}) for name in names)]


def _parse(reader: CheckpointReader) -> list[StoredObject]:
    what = f"the object graph of checkpoint {reader.prefix}"
    if (reader.dtype(OBJECT_GRAPH_KEY), reader.shape(OBJECT_GRAPH_KEY)) != (dtypes.string, ()):
        raise DataLossError(f"{what} is not a string")
    objects = [
        StoredObject(
            {child.local_name: child.node_id for child in node.children},
            # Keras 2 stored each layer's configuration, which nothing restores.
            {x.name: x.checkpoint_key for x in node.attributes if x.name != "OBJECT_CONFIG_JSON"},
            {
                (x.original_variable_node_id, x.slot_name): x.slot_variable_node_id
                for x in node.slot_variables
            },
        )
        for node in parse_record(protos.TrackableObjectGraph, reader.get_tensor(OBJECT_GRAPH_KEY), what).nodes
    ]
    for number in [0, *(k for x in objects for k in (*x.children.values(), *x.slots.values()))]:
        if not 0 <= number < len(objects):
            raise DataLossError(f"{what} refers to object {number}, but has {len(objects)}")
    return objects
