"""`tr.compat.v1.flags`: Abseil's flags, which here parse the command line when one is first read."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from tailrace.core.process.extras import require

_flags = require("absl.flags", "compat.v1.flags")
_RENAMED = {"flag_name": "name", "default_value": "default", "docstring": "help"}
_flags.disclaim_key_flags()  # A flag belongs to the module that called, for --help.


class _ParsedOnDemand:
    def __getattr__(self, name: str) -> Any:
        if name in _flags.FLAGS and not _flags.FLAGS.is_parsed():
            _flags.FLAGS(sys.argv, known_only=True)
        return getattr(_flags.FLAGS, name)

    def __getattribute__(self, name: str) -> Any:
        return vars(_flags.FLAGS) if name == "__dict__" else super().__getattribute__(name)


def _forwarding(method: str) -> Callable[..., Any]:
    return lambda _, *args, **kwargs: getattr(_flags.FLAGS, method)(*args, **kwargs)


for _name in ("setattr", "delattr", "dir", "getitem", "setitem", "contains", "len", "iter", "str", "call"):
    setattr(_ParsedOnDemand, f"__{_name}__", _forwarding(f"__{_name}__"))

FLAGS: Any = _ParsedOnDemand()


def _with_old_parameters(define: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(define)
    def call(*args: Any, **kwargs: Any) -> Any:
        return define(*args, **{_RENAMED.get(name, name): value for name, value in kwargs.items()})

    return call


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    has_old_parameters = name.removeprefix("DEFINE_") in ("string", "boolean", "bool", "float", "integer")
    return _with_old_parameters(getattr(_flags, name)) if has_old_parameters else getattr(_flags, name)
