"""The table of ops by name. Each family of ops is imported when one of its ops is first wanted."""

import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from tailrace.core.errors import AlreadyExistsError, NotFoundError
from tailrace.core.opdef import OpDef

_Class = TypeVar("_Class", bound=type)
_PARTS = ("kernel", "shape", "expr", "grad", "effect", "moves")

_declared: dict[str, OpDef] = {}
_homes: dict[str, str] = {}


def add_family(module: str, names: Iterable[str]) -> None:
    """Say which ops importing the module will declare."""
    _homes.update(dict.fromkeys(names, module))


def declare(name: str, signature: str, attrs: Mapping[str, Any], **parts: Any) -> OpDef:
    """Declare an op from its parts. Families of similar ops call this in a loop."""
    if name in _declared:
        raise AlreadyExistsError(f"op {name} is already declared")
    definition = _declared[name] = OpDef(name, signature, attrs, **parts)
    return definition


def op(signature: str, /, **attrs: Any) -> Callable[[_Class], _Class]:
    """Declare the op that a class describes (see `opdef`). A variant inherits what it shares."""

    def register(cls: _Class) -> _Class:
        parts = {part: getattr(cls, part) for part in _PARTS if hasattr(cls, part)}
        declare(cls.__name__, signature, attrs, **parts)
        return cls

    return register


def find(name: str) -> OpDef | None:
    if name not in _declared and name in _homes:
        importlib.import_module(_homes[name])
    return _declared.get(name)


def lookup(name: str) -> OpDef:
    definition = find(name)
    if definition is None:
        raise NotFoundError(f"there is no op named {name!r}")
    return definition


def all_ops() -> dict[str, OpDef]:
    for module in set(_homes.values()):
        importlib.import_module(module)
    return dict(sorted(_declared.items()))
