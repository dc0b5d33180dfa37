"""How the functions of `tr.linalg` recognise a LinearOperator, which is itself written with them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from tailrace.core import nest


class ImplicitMatrix(nest.Composite):
    __slots__ = ()


def or_method(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Given an operator first, its method of this name runs instead, on the other arguments."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def either(*args: Any, **kwargs: Any) -> Any:
            if args and isinstance(args[0], ImplicitMatrix):
                return getattr(args[0], name)(*args[1:], **kwargs)
            return function(*args, **kwargs)

        return either

    return decorate
