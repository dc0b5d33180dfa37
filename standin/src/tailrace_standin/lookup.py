"""What a dotted path under `tensorflow` stands for.

In order: an entry of `aliases.py`; the public name that TensorFlow also gives to a private one; or else the
attribute of its parent, starting from `tailrace`. `tensorflow_names.txt` has TensorFlow's side of this.
"""

import functools
import os
import pkgutil
from types import ModuleType, SimpleNamespace
from typing import Any

import tailrace
from tailrace_standin.aliases import ALIASES, CONSTANTS, EMPTY_MODULES, OUT_OF_SCOPE, SAME_AS

_PRIVATE = ("__internal__", "compiler", "core", "python")
_FOLDER = SimpleNamespace()  # A module that has only what the tables put in it.


class LeftOutError(AttributeError):
    """TensorFlow has the name, and tailrace does not."""


def is_namespace(value: Any) -> bool:
    return isinstance(value, ModuleType | SimpleNamespace)


@functools.cache
def _recorded() -> dict[str, str]:
    with open(os.path.join(os.path.dirname(__file__), "tensorflow_names.txt"), encoding="utf-8") as stream:
        return dict(line.split(":", 1) for line in stream if not line.startswith("#"))


@functools.cache
def _tensorflow_names(module: str) -> dict[str, str]:
    """The names in one of TensorFlow's modules. In a private module, each has its public path."""
    return dict(word.partition("=")[::2] for word in _recorded().get(module, "").split())


@functools.cache
def _private_modules() -> frozenset[str]:
    paths = [*(f"{module}." for module in _recorded()), *ALIASES, *SAME_AS]
    parts = [path.split(".") for path in paths if path.startswith(_PRIVATE)]
    return frozenset(".".join(part[:k]) for part in parts for k in range(1, len(part)))


def _is_generated(module: str) -> bool:
    """Whether it is one of the modules that have a function for each op."""
    package, _, name = module.rpartition(".")
    return package == "python.ops" and name.startswith("gen_") and name.endswith("_ops")


def is_public_module(path: str) -> bool:
    """In TensorFlow."""
    return _canonical(path) in public_modules()


@functools.cache
def _ops_by_letters() -> dict[str, str]:
    """TensorFlow's generated modules spell `MatMul` as `mat_mul`, and `Sum` as `_sum`."""
    from tailrace.ops.catalog import FAMILIES

    return {name.lower(): name for names in FAMILIES.values() for name in names.split()}


def _canonical(path: str) -> str:
    """Without the detours that lead back to the same names, such as `compat.v2`."""
    parts = path.split(".")
    for k in range(1, len(parts) + 1):
        if (same := SAME_AS.get(".".join(parts[:k]))) is not None:
            return _canonical(".".join([*filter(None, [same]), *parts[k:]]))
    return path


def find(path: str) -> Any:
    """Raises AttributeError if there is no such name."""
    if not (path := _canonical(path)):
        return tailrace
    if path in CONSTANTS:
        return CONSTANTS[path]
    if path in ALIASES:
        return pkgutil.resolve_name(ALIASES[path])
    parent, _, name = path.rpartition(".")
    is_private = path.partition(".")[0] in _PRIVATE
    if path in EMPTY_MODULES or (is_private and path in _private_modules()) or _is_generated(path):
        return _FOLDER
    theirs = _tensorflow_names(parent)
    if is_private and theirs.get(name):
        return find(theirs[name])
    if _is_generated(parent) and (op := _ops_by_letters().get(name.replace("_", "").lower())):
        return getattr(tailrace.raw_ops, op)
    holder = find(parent)
    # tailrace's own additions stay hidden, since programs tell TensorFlow's versions apart with hasattr.
    is_hidden = (name not in theirs and bool(theirs)) or (name.startswith("__") and name != "__version__")
    try:
        if not is_hidden:
            return _message_or_constant(name) if parent.endswith("_pb2") else getattr(holder, name)
    except AttributeError as error:
        if name in theirs:
            raise _left_out(path, is_private) from error
    if is_private and not name.startswith("__"):
        raise _left_out(path, is_private)
    module = ".".join(filter(None, ["tensorflow", parent]))
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _message_or_constant(name: str) -> Any:
    from tailrace.core import protos

    return protos.named(name)


def _left_out(path: str, is_private: bool) -> LeftOutError:
    advice = OUT_OF_SCOPE.get(path.removeprefix("compat.v1.")) or (
        "It has few of TensorFlow's private names; use a public one."
        if is_private
        else "See docs/standing-in.md in tailrace for what it has."
    )
    return LeftOutError(
        f"tensorflow.{path} is left out of tailrace, which stands in for TensorFlow here. {advice}"
    )


def names_in(module: str) -> list[str]:
    """Those that `find` finds. Listing a namespace does not import Keras."""
    module = _canonical(module)
    prefix = f"{module}.".lstrip(".")
    listed = {path.rpartition(".") for path in (*ALIASES, *CONSTANTS, *SAME_AS)}
    own = {name for parent, _, name in listed if parent == module}
    candidates = _tensorflow_names(module) or [x for x in dir(find(module)) if not x.startswith("_")]
    return sorted(own | {name for name in candidates if name not in own and _exists(prefix + name)})


def _exists(path: str) -> bool:
    try:
        find(path)
    except AttributeError:
        return False
    return True


def public_modules() -> list[str]:
    """TensorFlow's, each before those that it holds."""
    return sorted(module for module in _recorded() if module.partition(".")[0] not in _PRIVATE)


def left_out_of(module: str) -> list[str]:
    """The names in one of TensorFlow's public modules that `find` does not find."""
    return sorted(_tensorflow_names(module).keys() - names_in(module))
