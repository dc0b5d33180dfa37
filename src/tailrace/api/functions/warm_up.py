"""Compile a function before its first real call."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tailrace.core.process.with_blocks import call_with
from tailrace.runtime.jit.tiering import Purpose, purpose

_Result = TypeVar("_Result")


def warm_up(function: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> _Result:
    """Call the function, and wait for the compiled code of every model and traced function that it calls.

    Where their signatures leave lengths open, that code serves other lengths too. It goes into the cache.
    """
    return call_with(purpose, Purpose.WARM_UP, partial(function, *args, **kwargs))
