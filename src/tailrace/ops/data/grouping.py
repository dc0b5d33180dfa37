"""Stages that collect elements into windows, each a dataset of its own, or reduce them by a key."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tailrace.core import dtypes
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.opdef import as_array
from tailrace.ops.data.cursors import Cursor, Element, Following, State
from tailrace.ops.data.datasets import (
    CAPTURES,
    FUNCTION,
    NAMED,
    TYPED,
    Body,
    Dataset,
    check_positive,
    dataset_op,
    only_dataset,
    only_scalar,
)
from tailrace.ops.data.sequences import Strided
from tailrace.ops.data.sources import Elements, Listed


@dataset_op("input_dataset: variant, size: int64, shift: int64, stride: int64, drop_remainder: bool", **NAMED)
class WindowDataset(Dataset):
    input_dataset: Dataset
    size: int
    shift: int
    stride: int
    drop_remainder: bool

    def __post_init__(self) -> None:
        for name in ("size", "shift", "stride"):
            check_positive(name, getattr(self, name))
        self.span = (self.size - 1) * self.stride + 1

    def _count(self) -> int:
        if (count := self.input_dataset.cardinality) < 0:
            return count
        return len(range(0, count - self.span + 1 if self.drop_remainder else count, self.shift))

    def open(self) -> Cursor:
        return _Windows(self)


class _Windows(Cursor):
    saved = ("buffer", "input")

    def __init__(self, dataset: WindowDataset) -> None:
        self._dataset, self.input = dataset, Strided(dataset.input_dataset.open(), 0, 1)
        self.buffer: list[Element] = []

    def next(self) -> Element | None:
        dataset, buffer = self._dataset, self.buffer
        while len(buffer) < dataset.span and (element := self.input.next()) is not None:
            buffer.append(element)
        if len(buffer) < (dataset.span if dataset.drop_remainder else 1):
            return None
        window, self.input.to_skip = buffer[:: dataset.stride], max(dataset.shift - len(buffer), 0)
        del buffer[: dataset.shift]
        return [as_array(Elements([(x,) for x in column])) for column in zip(*window, strict=True)]


def _calling(*functions: str) -> tuple[str, dict[str, Any]]:
    """The inputs and attributes of an op with these functions."""
    inputs = [f"{name}_other_arguments: T{name}_other_arguments" for name in functions]
    attrs = dict.fromkeys(functions, FUNCTION) | {f"T{name}_other_arguments": CAPTURES for name in functions}
    return ", ".join(["input_dataset: variant", *inputs]), attrs


_WINDOW_INPUTS, _WINDOW_ATTRS = _calling("key_func", "reduce_func", "window_size_func")
_REDUCER_INPUTS, _REDUCER_ATTRS = _calling("key_func", "init_func", "reduce_func", "finalize_func")


@dataset_op(_WINDOW_INPUTS, **_WINDOW_ATTRS, **NAMED)
class GroupByWindowDataset(Dataset):
    drops_elements = True
    input_dataset: Dataset
    key_func: Body
    key_func_other_arguments: list[Array]
    reduce_func: Body
    reduce_func_other_arguments: list[Array]
    window_size_func: Body
    window_size_func_other_arguments: list[Array]

    def open(self) -> Cursor:
        return _GroupByWindow(self)


class _ByKey(Following):
    def __init__(self, input: Cursor, key_of: Callable[[Element], Element]) -> None:
        super().__init__(input)
        self._key_of, self.by_key = key_of, dict[int, Any]()

    def key_of(self, element: Element) -> int:
        check_cancelled()
        return only_scalar(self._key_of(element), dtypes.int64, "key_func")

    @property
    def groups(self) -> State:
        return list(self.by_key.items())

    @groups.setter
    def groups(self, pairs: State) -> None:
        self.by_key = dict(pairs)


def _as_key(key: int) -> Array:
    return np.array(key, np.int64)


class _GroupByWindow(_ByKey):
    """When the input ends, the windows that are not full follow in the order of their keys."""

    saved = ("groups", "window", "input", "reduced")

    def __init__(self, dataset: GroupByWindowDataset) -> None:
        super().__init__(
            dataset.input_dataset.open(), dataset.key_func.over(dataset.key_func_other_arguments)
        )
        self._reduce = dataset.reduce_func.over(dataset.reduce_func_other_arguments)
        self._size_for = dataset.window_size_func.over(dataset.window_size_func_other_arguments)
        self._sizes: dict[int, int] = {}
        self._window: State = []
        self.reduced: Cursor = Listed(())

    @property
    def window(self) -> State:
        """The key and the elements from which `reduced` was made."""
        return self._window

    @window.setter
    def window(self, window: State) -> None:
        if window:
            key, elements = self._window = window
            result = self._reduce([_as_key(key), as_array(Elements(elements))])
            self.reduced = only_dataset(result, "reduce_func").open()

    def next(self) -> Element | None:
        while (element := self.reduced.next()) is None and (key := self._due_key()) is not None:
            self.window = [key, self.by_key.pop(key)]
        return element

    def _due_key(self) -> int | None:
        while (element := self.input.next()) is not None:
            if (key := self.key_of(element)) not in self._sizes:
                size = only_scalar(self._size_for([_as_key(key)]), dtypes.int64, "window_size_func")
                check_positive("the size of a window", size)
                self._sizes[key] = size
            (group := self.by_key.setdefault(key, [])).append(element)
            if len(group) >= self._sizes[key]:
                return key
        return min(self.by_key, default=None)


@dataset_op(_REDUCER_INPUTS, is_stateful=True, **_REDUCER_ATTRS, **TYPED)
class GroupByReducerDataset(Dataset):
    input_dataset: Dataset
    key_func: Body
    key_func_other_arguments: list[Array]
    init_func: Body
    init_func_other_arguments: list[Array]
    reduce_func: Body
    reduce_func_other_arguments: list[Array]
    finalize_func: Body
    finalize_func_other_arguments: list[Array]

    def open(self) -> Cursor:
        return _GroupByReducer(self)


class _GroupByReducer(_ByKey):
    saved = ("groups", "input")

    def __init__(self, dataset: GroupByReducerDataset) -> None:
        super().__init__(
            dataset.input_dataset.open(), dataset.key_func.over(dataset.key_func_other_arguments)
        )
        self._start = dataset.init_func.over(dataset.init_func_other_arguments)
        self._reduce = dataset.reduce_func.over(dataset.reduce_func_other_arguments)
        self._finalize = dataset.finalize_func.over(dataset.finalize_func_other_arguments)
        self._keys_left: list[int] = []

    def next(self) -> Element | None:
        while (element := self.input.next()) is not None:
            key = self.key_of(element)
            self.by_key[key] = self._reduce(
                [*(self.by_key.get(key) or self._start([_as_key(key)])), *element]
            )
        self._keys_left = self._keys_left or sorted(self.by_key, reverse=True)
        return self._finalize(self.by_key.pop(self._keys_left.pop())) if self._keys_left else None
