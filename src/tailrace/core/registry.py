"""The table of ops by name. Each family of ops is imported when one of its ops is first wanted.

Users add to it at any time, so what has found an op missing can ask to be told when it arrives.
Installed plugins are loaded by `discover`, which is called only where a missing op would be an error.
"""

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from types import FrameType, ModuleType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tailrace.core.errors import AlreadyExistsError, NotFoundError
from tailrace.core.opdef import OpDef, OpRole, kernel_from
from tailrace.core.process.locks import new_lock
from tailrace.core.process.signals import uninterrupted

_Class = TypeVar("_Class", bound=type)
_Holder = TypeVar("_Holder")
_PARTS = ("kernel", "compute", "shape", "expr", "grad", "is_brief")
_FACTS = (
    *("effect", "is_transient", "role", "moves", "takes_packed", "is_listed", "copies_across_devices"),
    "large_from",
)

_declared: dict[str, OpDef] = {}
_declarers: dict[str, ModuleType | None] = {}  # the module whose import declared each op
_homes: dict[str, str] = {}
_roles: dict[str, OpRole] = {}
_imported: set[str] = set()  # the families that are known to be whole
_waiting: dict[str, "WeakKeyDictionary[Any, Callable[[Any], object]]"] = {}
_early_gradients: dict[str, Callable[..., Any]] = {}  # for ops that are yet to be declared
_lock = new_lock()

# While these are empty and false, the runtime does nothing on behalf of plugins.
optimizers: list[Any] = []
has_plugin_ops = False
gradient_revision = 0  # What was differentiated at an earlier one may have lacked a gradient.


def add_family(module: str, names: Iterable[str]) -> None:
    """Say which ops importing the module will declare."""
    _homes.update(dict.fromkeys(names, module))


def add_role(role: OpRole, names: Iterable[str]) -> None:
    """Say which ops will be declared with the role."""
    _roles.update(dict.fromkeys(names, role))


def role_of(name: str) -> OpRole | None:
    """It imports nothing, so a whole graph can be searched without loading ops that will never run."""
    return _roles.get(name)


def declare(name: str, signature: str, attrs: Mapping[str, Any], **parts: Any) -> OpDef:
    """Declare an op from its parts. Families of similar ops call this in a loop."""
    if "compute" in parts:
        parts["kernel"] = kernel_from(parts.pop("compute"))
    return add(OpDef(name, signature, attrs, **parts))


def _is_being_imported(module: ModuleType | None) -> bool:
    return getattr(getattr(module, "__spec__", None), "_initializing", False)


def _running_import() -> ModuleType | None:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    module = sys.modules.get(frame.f_globals.get("__name__", "")) if frame else None
    return module if _is_being_imported(module) else None


def _is_abandoned(name: str) -> bool:
    """Python forgets a module whose import was cut short, so the next import declares its ops again."""
    return (module := _declarers.get(name)) is not None and sys.modules.get(module.__name__) is not module


def add(definition: OpDef) -> OpDef:
    global has_plugin_ops
    name = definition.name
    with _lock:
        if (definition.is_plugin and name in _homes) or (name in _declared and not _is_abandoned(name)):
            raise AlreadyExistsError(f"op {name} is already declared")
        definition.grad = _early_gradients.pop(name, definition.grad)
        _declared[name], _declarers[name] = definition, _running_import()
        has_plugin_ops |= definition.is_plugin
        waiting = list(_waiting.pop(name, {}).items())
    for holder, refresh in waiting:
        refresh(holder)
    return definition


def op(signature: str, /, **attrs: Any) -> Callable[[_Class], _Class]:
    """Declare the op that a class describes (see `opdef`). A variant inherits what it shares."""

    def register(cls: _Class) -> _Class:
        parts = {part: getattr(cls, part) for part in _PARTS + _FACTS if hasattr(cls, part)}
        # Of `kernel` and `compute`, a variant's own replaces whichever it inherits.
        nearest = next(vars(base) for base in cls.__mro__ if vars(base).keys() & {"kernel", "compute"})
        parts.pop("kernel" if "compute" in nearest else "compute", None)
        declare(cls.__name__, signature, attrs, **parts)
        return cls

    return register


@uninterrupted
def _import_family(module: str) -> None:
    if not _is_being_imported(importlib.import_module(module)):  # Its own import may look up an op.
        _imported.add(module)


def find(name: str) -> OpDef | None:
    if (home := _homes.get(name)) and home not in _imported:
        _import_family(home)
    return _declared.get(name)


def find_or_discover(name: str) -> OpDef | None:
    if (definition := find(name)) is None:
        discover()
    return definition or find(name)


def lookup(name: str) -> OpDef:
    definition = find_or_discover(name)
    if definition is None:
        raise NotFoundError(f"there is no op named {name!r}{broken_plugins()}")
    return definition


def all_ops() -> dict[str, OpDef]:
    for module in set(_homes.values()) - _imported:
        _import_family(module)
    return {name: definition for name, definition in sorted(_declared.items()) if definition.is_listed}


def is_missing(name: str, holder: _Holder, refresh: Callable[[_Holder], object]) -> bool:
    """If it is, `refresh` gets the holder once the op is declared, in the order in which holders asked."""
    if find(name):
        return False
    with _lock:
        if missing := name not in _declared:
            _waiting.setdefault(name, WeakKeyDictionary()).setdefault(holder, refresh)
    return missing


def discover() -> None:
    """Load the installed plugins, if that has not been done."""
    from tailrace.core import entry_points

    entry_points.load_all()


def broken_plugins() -> str:
    """What to add to the message about something that is missing."""
    from tailrace.core import entry_points

    return "".join(f"; {failure}" for failure in entry_points.failures)


def set_gradient(name: str, grad: Callable[..., Any]) -> None:
    """The op may be declared later."""
    global gradient_revision
    find(name)
    with _lock:
        if gradient_of(name) is not None:
            raise AlreadyExistsError(f"op {name} has a gradient already").also(KeyError)
        if name in _declared:
            _declared[name].grad = grad
        else:
            _early_gradients[name] = grad
        gradient_revision += 1


def gradient_of(name: str) -> Callable[..., Any] | None:
    return definition.grad if (definition := find(name)) else _early_gradients.get(name)
