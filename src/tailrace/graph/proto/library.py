"""The functions that a graph's nodes can call by name, and the versions of what it has imported."""

from collections.abc import Iterator
from typing import Any

from tailrace.core import protos, registry
from tailrace.core.errors import InvalidArgumentError
from tailrace.graph.nodes import Function

GRAPH_DEF_VERSION = 2474  # that of TensorFlow 2.22


class FunctionLibrary:
    """Functions that were read from FunctionDefs, by name."""

    functions: dict[str, Any]
    gradients: dict[str, str]  # The name of the gradient of each function that has one.
    registered_gradients: dict[str, str]  # The function for each value of the attribute `_gradient_op_type`.


class GraphLibrary(FunctionLibrary):
    def __init__(self) -> None:
        self.functions, self.gradients, self.registered_gradients = {}, {}, {}
        self._versions = protos.VersionDef(producer=GRAPH_DEF_VERSION)

    def __len__(self) -> int:
        return len(self.functions)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.functions))

    def __getitem__(self, name: str) -> Function:
        if name not in self.functions:
            raise InvalidArgumentError(f"the graph has no function named {name!r}").also(KeyError)
        return self.functions[name]

    def remove(self, name: str) -> None:
        del self.functions[self[name].name]
        self.gradients.pop(name, None)

    def versions(self) -> protos.VersionDef:
        return protos.VersionDef.FromString(self._versions.SerializeToString())

    def check(self, library: FunctionLibrary) -> None:
        """That `merge` would redefine nothing."""
        for name, function in library.functions.items():
            if registry.find(name):
                raise InvalidArgumentError(f"the function {name!r} has the name of an op")
            present = self.functions.get(name, function)
            if present is not function and present.definition != function.definition:
                raise InvalidArgumentError(f"the graph has a different function named {name!r} already")
        for name, gradient in library.gradients.items():
            if (other := self.gradients.get(name, gradient)) != gradient:
                raise InvalidArgumentError(f"the function {name!r} has the gradient {other!r} already")

    def merge(self, library: FunctionLibrary) -> None:
        """Take its functions. From now on it looks names up here."""
        self.check(library)
        self.functions.update(library.functions | self.functions)
        self.gradients.update(library.gradients)
        library.functions, library.gradients = self.functions, self.gradients

    def merge_versions(self, other: protos.VersionDef) -> None:
        own = self._versions
        own.producer = min(own.producer, other.producer)
        own.min_consumer = max(own.min_consumer, other.min_consumer)
        own.bad_consumers[:] = sorted({*own.bad_consumers, *other.bad_consumers})
