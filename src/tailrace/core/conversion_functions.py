"""Functions that convert the objects of other people's classes to tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid

_BUILT_IN = (int, float, np.generic, np.ndarray)


class _Conversion(NamedTuple):
    priority: int
    base_type: type | tuple[type, ...]
    function: Callable[..., Any]


registered: list[_Conversion] = []


def register_tensor_conversion_function(
    base_type: type | tuple[type, ...], conversion_func: Callable[..., Any], priority: int = 100
) -> None:
    """Let ops take instances of a class, by `conversion_func(value, dtype=None, name=None, as_ref=False)`.

    It gives a tensor, or NotImplemented to pass. Lower priorities are tried first, and then older functions.
    """
    for cls in base_type if isinstance(base_type, tuple) else (base_type,):
        if not isinstance(cls, type):
            raise invalid(f"base_type must be a class or a tuple of classes, but has {cls!r}", also=TypeError)
        if issubclass(cls, _BUILT_IN):
            raise invalid(f"the conversion of {cls.__name__} cannot be replaced", also=TypeError)
    if not callable(conversion_func):
        raise invalid(f"conversion_func must be callable, but is {conversion_func!r}", also=TypeError)
    conversions = [*registered, _Conversion(priority, base_type, conversion_func)]
    registered[:] = sorted(conversions, key=lambda conversion: conversion.priority)


def has_conversion(value: Any) -> bool:
    return any(isinstance(value, conversion.base_type) for conversion in registered)


def convert(value: Any, dtype: DType | None, name: str | None) -> Any:
    """By the value's own method, or the first function that accepts it. NotImplemented if none does."""
    if hasattr(value, "__tf_tensor__"):
        return value.__tf_tensor__(dtype, name)
    return by_registered_function(value, dtype, name)


def by_registered_function(value: Any, dtype: DType | None, name: str | None) -> Any:
    for _, base_type, function in registered:
        if isinstance(value, base_type):
            result = function(value, dtype=dtype, name=name, as_ref=False)
            if result is not NotImplemented:
                return result
    return NotImplemented
