"""`tr.autograph`. Python's control flow is never converted, so there is nothing for these to switch off."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """There are no messages about conversions at any level."""


def _do_not_convert(func: Callable[..., Any] | None = None) -> Callable[..., Any]:
    return _do_not_convert if func is None else func


experimental = SimpleNamespace(do_not_convert=_do_not_convert)
