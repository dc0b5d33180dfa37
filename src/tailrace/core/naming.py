"""Names for the functions that factories make."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def named(function: _Function, module: str, path: str) -> _Function:
    """Say where the function is found, which is all that pickle stores of it."""
    function.__module__, function.__qualname__, function.__name__ = module, path, path.rpartition(".")[2]
    return function


def name_functions(module: str) -> None:
    """Name each of the module's functions that a factory made after the first variable that holds it."""
    for name, value in vars(sys.modules[module]).items():
        if isinstance(value, FunctionType):
            home = vars(sys.modules[value.__module__])
            if home.get(value.__qualname__) is not value:
                named(value, module, name)
