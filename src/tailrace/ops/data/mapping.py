"""Stages that call a function on each element."""

import math
from collections.abc import Callable, Sequence

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OutOfRangeError
from tailrace.core.process import determinism
from tailrace.core.shapes import Shape
from tailrace.ops.data.block_mapping import MappedBlocks
from tailrace.ops.data.cursors import Cursor, Element, Following
from tailrace.ops.data.datasets import (
    AUTOTUNE,
    CAPTURES,
    FUNCTION,
    NAMED,
    UNKNOWN,
    Body,
    Dataset,
    check_positive,
    dataset_op,
    only_scalar,
)
from tailrace.ops.data.read_ahead import Pace, ReadAhead, threads_for

CALLING = "input_dataset: variant, other_arguments: Targuments"
_MOST_STACKED_VALUES = 4096
_MAP = {"f": FUNCTION, "Targuments": CAPTURES, **NAMED, "use_inter_op_parallelism": True}


def _never_ending(call: Callable[[Element], Element]) -> Callable[[Element], Element]:
    """Whoever reads an iterator takes OutOfRangeError for its end."""

    def run(element: Element) -> Element:
        try:
            return call(element)
        except OutOfRangeError as error:
            raise InvalidArgumentError(f"the function raised OutOfRangeError: {error.message}") from None

    return run


def _are_small(declared: Sequence[Shape]) -> bool:
    """Whether stacking such elements costs less than a call for each."""
    return all(shapes.is_known(shape) and math.prod(shape) <= _MOST_STACKED_VALUES for shape in declared)


class _EndingAtOutOfRange(Following):
    """In TF1 a function ends its dataset by raising that."""

    saved = ("has_ended", "input")
    has_ended = False

    def next(self) -> Element | None:
        try:
            return None if self.has_ended else self.input.next()
        except OutOfRangeError:
            self.has_ended = True
            return None


@dataset_op(
    f"{CALLING}, num_parallel_calls: int64",
    name="ParallelMapDatasetV2",
    **_MAP,
    deterministic="default",
    preserve_cardinality=False,
    use_unbounded_threadpool=False,
)
@dataset_op(
    f"{CALLING}, num_parallel_calls: int32",
    name="ParallelMapDataset",
    **_MAP,
    sloppy=False,
    preserve_cardinality=False,
)
@dataset_op(CALLING, **_MAP, preserve_cardinality=False, force_synchronous=False)
class MapDataset(Dataset):
    input_dataset: Dataset
    other_arguments: list[Array]
    f: Body
    preserve_cardinality: bool
    num_parallel_calls: int = None  # type: ignore[assignment]
    force_synchronous: bool = False

    def __post_init__(self) -> None:
        if self.num_parallel_calls is not None:
            check_positive("num_parallel_calls", self.num_parallel_calls, or_autotune=True)

    def _count(self) -> int:
        return self.input_dataset.cardinality if self.preserve_cardinality else UNKNOWN

    def skipping_no_ops(self) -> Dataset:
        return self.input_dataset.skipping_no_ops() if self.f.is_identity else self

    def _threads(self) -> int:
        """As in TensorFlow, a map may be parallel unasked if nobody could tell."""
        if self.num_parallel_calls is None:
            return threads_for(AUTOTUNE) if self.is_pure and not self.force_synchronous else 0
        return 0 if determinism.is_enabled and not self.f.is_pure else threads_for(self.num_parallel_calls)

    def _may_take_blocks(self, input: Cursor) -> bool:
        source = self.input_dataset
        has_blocks = input.gives_blocks or (
            _are_small(source.declared_shapes) and not source.may_search_for_ever
        )
        return has_blocks and self.preserve_cardinality and self.is_pure

    def open(self) -> Cursor:
        call = self.f.over(self.other_arguments)
        call = _never_ending(call) if self.preserve_cardinality else call
        input, declared = self.input_dataset.open(), self.input_dataset.declared_shapes
        if self._may_take_blocks(input) and (for_block := self.f.over_blocks(declared, self.other_arguments)):
            return MappedBlocks(input, declared, for_block, call)
        cursor = ReadAhead(input, Pace(self._threads()), work=call)
        return cursor if self.preserve_cardinality else _EndingAtOutOfRange(cursor)


@dataset_op(CALLING, predicate=FUNCTION, Targuments=CAPTURES, **NAMED)
class FilterDataset(Dataset):
    input_dataset: Dataset
    other_arguments: list[Array]
    predicate: Body
    drops_elements = True

    def open(self) -> Cursor:
        return _Filter(self.input_dataset.open(), self.predicate.over(self.other_arguments))


@dataset_op(CALLING, predicate=FUNCTION, Targuments=CAPTURES, **NAMED)
class TakeWhileDataset(FilterDataset):
    def open(self) -> Cursor:
        return _TakeWhile(self.input_dataset.open(), self.predicate.over(self.other_arguments))


class _Testing(Following):
    def __init__(self, input: Cursor, predicate: Callable[[Element], Element]) -> None:
        super().__init__(input)
        self._predicate = predicate

    def passes(self, element: Element) -> bool:
        return only_scalar(self._predicate(element), dtypes.bool_, "the predicate")


class _Filter(_Testing):
    def next(self) -> Element | None:
        while (element := self.input.next()) is not None and not self.passes(element):
            check_cancelled()
        return element


class _TakeWhile(_Testing):
    saved = ("has_ended", "input")
    has_ended = False

    def next(self) -> Element | None:
        element = None if self.has_ended else self.input.next()
        self.has_ended = element is None or not self.passes(element)
        return None if self.has_ended else element


@dataset_op(
    "input_dataset: variant, initial_state: Tstate, other_arguments: Targuments",
    f=FUNCTION,
    Tstate=ANY.list(minimum=1),
    Targuments=CAPTURES,
    **NAMED,
    preserve_cardinality=False,
    use_default_device=True,
)
class ScanDataset(Dataset):
    input_dataset: Dataset
    initial_state: list[Array]
    other_arguments: list[Array]
    f: Body
    preserve_cardinality: bool

    def _count(self) -> int:
        return self.input_dataset.cardinality if self.preserve_cardinality else UNKNOWN

    def open(self) -> Cursor:
        call = self.f.over(self.other_arguments)
        call = _never_ending(call) if self.preserve_cardinality else call
        cursor = _Scan(self.input_dataset.open(), call, self.initial_state)
        return cursor if self.preserve_cardinality else _EndingAtOutOfRange(cursor)


class _Scan(Following):
    saved = ("carried", "input")

    def __init__(self, input: Cursor, step: Callable[[Element], Element], initial: Sequence[Array]) -> None:
        super().__init__(input)
        self._step, self.carried = step, initial

    def next(self) -> Element | None:
        if (element := self.input.next()) is None:
            return None
        results, count = self._step([*self.carried, *element]), len(self.carried)
        self.carried = results[:count]
        return results[count:]
