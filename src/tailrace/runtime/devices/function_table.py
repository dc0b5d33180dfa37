"""The functions that a context can run by name."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from tailrace.core import registry
from tailrace.core.errors import InvalidArgumentError, NotFoundError, invalid
from tailrace.core.process.locks import new_lock
from tailrace.graph.nodes import Function

if TYPE_CHECKING:
    from tailrace.core import protos


def as_function(value: Any) -> Function | None:
    """A graph's function as it is, or that of a concrete function, whose captures are its last parameters."""
    function = value.closure.function if hasattr(value, "closure") else value
    return function if isinstance(function, Function) else None


class FunctionTable:
    def __init__(self) -> None:
        self._functions: dict[str, Function] = {}
        self._counts: Counter[str] = Counter()
        self._lock = new_lock()

    def __contains__(self, name: object) -> bool:
        return name in self._functions

    def __getitem__(self, name: str) -> Function:
        if (function := self._functions.get(name)) is None:
            raise NotFoundError(f"no function named {name!r} is registered")
        return function

    def add(self, function: Any) -> str:
        """Register a function, a concrete function, or a FunctionDef or its bytes. Gives its name.

        The same one may be added again, and then needs as many removals.
        """
        function = as_function(function) or self._imported(function)
        name = function.name
        if not name or registry.find(name):
            reason = "an op has that name" if name else "it needs a name"
            raise InvalidArgumentError(f"a function cannot be registered as {name!r}: {reason}")
        with self._lock:
            known = self._functions.setdefault(name, function)
            if known is not function and _serialized(known) != _serialized(function):
                raise InvalidArgumentError(
                    f"a different function named {name!r} is registered", fix="rename it, or remove that one"
                )
            self._counts[name] += 1
        return name

    def remove(self, name: str) -> None:
        with self._lock:
            if name not in self._functions:
                raise InvalidArgumentError(
                    f"no function named {name!r} is registered, so none can be removed"
                )
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._functions[name], self._counts[name]

    def definition(self, name: str) -> "protos.FunctionDef":
        return _definition(self[name])

    def _imported(self, definition: Any) -> Function:
        from tailrace.core import protos
        from tailrace.graph.proto.importer import ImportedFunction, ImportedLibrary

        data = definition.SerializeToString() if hasattr(definition, "SerializeToString") else definition
        if not isinstance(data, bytes | bytearray | memoryview):
            raise invalid(
                f"a {type(definition).__name__} cannot be registered as a function",
                fix="pass the result of get_concrete_function, or a FunctionDef",
                also=TypeError,
            )
        library = ImportedLibrary()  # It finds those that are registered when it is asked, in any order.
        library.functions = self._functions  # type: ignore[assignment]
        return ImportedFunction(protos.parse(protos.FunctionDef, bytes(data), "the function"), library)


def _definition(function: Function) -> "protos.FunctionDef":
    from tailrace.core import protos
    from tailrace.graph.proto.exporter import Exporter

    if function.definition is not None:
        return protos.FunctionDef.FromString(function.definition.SerializeToString())
    exporter = Exporter()
    return exporter.definitions[exporter.add_function(function)]


def _serialized(function: Function) -> bytes:
    return _definition(function).SerializeToString(deterministic=True)
