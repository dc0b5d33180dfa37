"""The dataset of what a Python generator yields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tailrace.api.data.elements import Layout, parts_of
from tailrace.api.functions.py_function import numpy_function
from tailrace.api.plugins import user_code
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import as_array
from tailrace.core.tensor import Tensor
from tailrace.ops.data.cursors import Cursor, Element
from tailrace.ops.data.datasets import Dataset

_END = object()


def generated(generator: Callable[..., Iterable[Any]], args: Sequence[Any], layout: Layout) -> Tensor:
    """Its variant tensor. Like any op that calls Python, the one that makes it cannot be saved."""

    def start(*values: Any) -> Iterator[Any]:
        return iter(generator(*[x[()] if isinstance(x, np.ndarray) else x for x in values]))

    def make(*values: Any) -> Tensor:
        return Tensor(as_array(_Generated(start, values, layout)), dtypes.variant)

    variant = numpy_function(make, list(args), dtypes.variant)
    variant.set_shape(())
    return variant


class _Generated(Dataset):
    is_repeatable = False

    def __init__(self, start: Callable[..., Iterator[Any]], args: Sequence[Any], layout: Layout) -> None:
        self.start, self.args, self._layout = start, args, layout

    def ingredients(self) -> Sequence[object]:
        return self.start, *map(np.asarray, self.args)

    def open(self) -> Cursor:
        return _Generator(self)

    def converted(self, item: Any) -> Element:
        layout = self._layout
        try:
            pairs = parts_of(layout.spec, item)
            if layout.is_dense:
                return [self._array(spec, part) for spec, part in pairs]
            for spec, part in pairs:
                if not (part is None or isinstance(spec, TensorSpec) or spec.is_compatible_with(part)):
                    raise InvalidArgumentError(f"{part!r} does not fit {spec!r}")
            tensors = layout.flatten(item)
            return [self._array(spec, x) for spec, x in zip(layout.flat, tensors, strict=True)]
        except InvalidArgumentError as error:
            raise error.at(f"what the generator yielded for {layout.spec!r}") from None

    def _array(self, spec: TensorSpec, part: Any) -> Any:
        if spec.dtype.size and part is not None:  # As in TensorFlow, numbers are cast, whatever is lost.
            array = np.array(part, spec.dtype.numpy, order="C")
        else:
            array = convert_to_tensor(part, spec.dtype)._array
        if array.shape != spec.shape.lengths:
            shapes.merge(array.shape, spec.shape.lengths, "its shape and the declared one")
        return array


class _Generator(Cursor):
    def __init__(self, dataset: _Generated) -> None:
        self._dataset = dataset
        self._items: Iterator[Any] | None = None

    def next(self) -> Element | None:
        return user_code.call("the generator", self._following)

    def _following(self) -> Element | None:
        if self._items is None:
            self._items = iter(())  # If starting fails, that is the only element.
            self._items = self._dataset.start(*self._dataset.args)
        if (item := next(self._items, _END)) is not _END:
            return self._dataset.converted(item)
        self._items = iter(())
        return None
