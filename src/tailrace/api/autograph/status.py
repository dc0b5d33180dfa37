"""Whether the functions that the running code calls are converted, and with which optional features."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tailrace.core.errors import invalid
from tailrace.core.process.with_blocks import call_with, setting


class Feature(Enum):
    """Conversions that are off unless asked for."""

    ALL = "ALL"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"  # Side effects keep their order in any case.
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"  # A tensor's `==` is an op in any case.
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"  # A hint: it would change only the names of inner nodes.

    @classmethod
    def all(cls) -> tuple["Feature", ...]:
        return tuple(cls)

    @classmethod
    def all_but(cls, exclude: Any) -> tuple["Feature", ...]:
        excluded = exclude if isinstance(exclude, list | tuple | set) else [exclude]
        return tuple(x for x in cls if x not in excluded and x is not cls.ALL)


@dataclass(frozen=True)
class Options:
    recursive: bool = True
    features: frozenset[Feature] = frozenset()

    @classmethod
    def of(cls, features: Any, recursive: bool = True) -> "Options":
        """`features` is None, one feature or several."""
        given: list[Any] = [features] if isinstance(features, Feature | str) else list(features or ())
        for feature in given:
            if not isinstance(feature, Feature):
                raise invalid(f"{feature!r} is not an autograph.experimental.Feature")
        return cls(recursive, frozenset(Feature if Feature.ALL in given else given))


class Status(Enum):
    UNSPECIFIED, ENABLED, DISABLED = range(3)


@dataclass(frozen=True)
class ControlStatus:
    status: Status
    options: Options = Options()


DISABLED = ControlStatus(Status.DISABLED)
_current = setting("autograph", ControlStatus(Status.UNSPECIFIED))


def control_status_ctx() -> ControlStatus:
    return _current.get()


def with_status(status: ControlStatus, function: Callable[..., Any], like: Any = None) -> Callable[..., Any]:
    """The function, run with this status. It has the name and signature of `like`, or else its own."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return call_with(_current, status, functools.partial(function, *args, **kwargs))

    # The attributes of a callable object, such as a layer, are not copied.
    described = function if like is None else like
    return functools.update_wrapper(wrapper, described, updated=["__dict__"] * hasattr(described, "__code__"))


def do_not_convert(func: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A decorator. Neither the function nor those that it calls are converted."""
    return do_not_convert if func is None else with_status(DISABLED, func)
