"""The annotations that an extension type's fields and an overriding function's parameters may have."""

import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tailrace.api.values.composite import RaggedTensor, spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec
from tailrace.core import dtypes, nest
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor

_UNIONS = (typing.Union, types.UnionType)
_PLAIN = (int, float, bool, str, bytes, type(None))
_CONVERSIONS = {TensorShape: TensorShape, DType: dtypes.as_dtype}


class FrozenDict(Mapping[Any, Any]):
    def __init__(self, items: Any = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"FrozenDict({self._items!r})"


def check_annotation(annotation: Any, field: str) -> None:
    if typing.get_origin(annotation) in (*_UNIONS, tuple, Mapping):
        for part in typing.get_args(annotation):
            if part is not ...:
                check_annotation(part, field)
    elif not (
        isinstance(annotation, str | typing.ForwardRef | TensorSpec | None)
        or annotation in (*_PLAIN, *_CONVERSIONS, Tensor)
        or (isinstance(annotation, type) and issubclass(annotation, nest.Composite))
    ):
        fix = (
            "use tensors, composites, shapes, dtypes and plain values, alone or in a Tuple, Mapping or Union"
        )
        raise invalid(f"the field {field!r} cannot be a {annotation!r}", fix, TypeError)


def conformed(value: Any, annotation: Any, field: str, as_spec: bool) -> Any:
    """The value as the annotation wants it. With `as_spec`, specs stand for tensors and composites."""
    try:
        return _conformed(value, annotation, as_spec)
    except (InvalidArgumentError, TypeError, ValueError) as error:
        raise invalid(
            f"the field {field!r} must be a {annotation!r}, not {value!r}", also=TypeError
        ) from error


def _conformed(value: Any, annotation: Any, as_spec: bool) -> Any:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _UNIONS:
        for part in parts[:-1]:
            try:
                return _conformed(value, part, as_spec)
            except (InvalidArgumentError, TypeError, ValueError):
                continue
        return _conformed(value, parts[-1], as_spec)
    if origin is tuple and isinstance(value, Sequence):
        parts = parts[:1] * len(value) if parts[1:] == (...,) else parts
        return tuple(_conformed(*pair, as_spec) for pair in zip(value, parts, strict=True))
    if origin is Mapping and isinstance(value, Mapping):
        keys, items = parts
        return FrozenDict(
            (_conformed(k, keys, as_spec), _conformed(x, items, as_spec)) for k, x in value.items()
        )
    if origin is None and _is_as_wanted(value := _converted(value, annotation, as_spec), annotation, as_spec):
        return value
    raise TypeError(f"a {type(value).__name__} is no {annotation!r}")


def _converted(value: Any, annotation: Any, as_spec: bool) -> Any:
    if annotation in _CONVERSIONS:
        return _CONVERSIONS[annotation](value)
    if annotation is float and type(value) is int:
        return float(value)
    if as_spec or not (annotation is Tensor or isinstance(annotation, TensorSpec)):
        return value
    return convert_to_tensor(value, None if annotation is Tensor else annotation.dtype)


def _is_as_wanted(value: Any, annotation: Any, as_spec: bool) -> bool:
    if isinstance(annotation, TypeSpec):
        return annotation.is_compatible_with(value)
    if as_spec and issubclass(annotation, Tensor | nest.Composite):
        is_dense = annotation is RaggedTensor and isinstance(
            value, TensorSpec
        )  # Its last ragged axis is gone.
        return is_dense or (isinstance(value, TypeSpec) and issubclass(value.value_type, annotation))
    return isinstance(value, annotation)


def described(value: Any) -> Any:
    """A field's value with a spec for each tensor and composite."""
    if isinstance(value, Mapping):
        return FrozenDict((key, described(item)) for key, item in value.items())
    if isinstance(value, tuple):
        return tuple(map(described, value))
    return TensorSpec.from_tensor(value) if isinstance(value, Tensor) else spec_of(value)


def matches(value: Any, annotation: Any) -> bool:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in _UNIONS:
        return any(matches(value, part) for part in parts)
    if origin is list:
        return isinstance(value, list | tuple) and all(matches(item, parts[0]) for item in value)
    return isinstance(value, type(None) if annotation is None else annotation)


def classes_in(annotation: Any) -> list[type]:
    """Those of which `matches` may accept an instance, alone or in a list."""
    if typing.get_origin(annotation) in (*_UNIONS, list):
        return [kind for part in typing.get_args(annotation) for kind in classes_in(part)]
    if not isinstance(annotation, type | None):
        raise invalid(f"cannot dispatch on {annotation!r}", "use a class, or a Union or List of classes")
    return [annotation] if annotation else []
