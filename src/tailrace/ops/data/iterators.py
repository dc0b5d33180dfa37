"""The ops that read datasets: iterators, which keep a cursor between calls, and reductions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError, OutOfRangeError
from tailrace.core.opdef import Attrs, Effect, Kernel, as_array
from tailrace.core.process.locks import new_lock
from tailrace.core.registry import op
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops import also_op
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.data.cursors import Cursor, Element
from tailrace.ops.data.datasets import (
    CAPTURES,
    FUNCTION,
    NAMED,
    TYPED,
    Body,
    Dataset,
    check_types,
    dataset_in,
    only_dataset,
)
from tailrace.ops.data.read_ahead import ReadAhead
from tailrace.ops.data.sequences import Strided, serialized_options
from tailrace.ops.data.serialization import decode_state, encode_state
from tailrace.ops.lists.variants import Optional, expect


class IteratorState:
    """What an iterator's handle holds. Any thread may read it."""

    def __init__(self, factory: Callable[[], Dataset] | None = None) -> None:
        """A one-shot iterator makes its own dataset when it is first read."""
        self.dataset: Dataset | None = None
        self.cursor: Cursor | None = None  # None after the end, so that its buffers are freed.
        self.lock, self._factory = new_lock(), factory

    def start(self, dataset: Dataset) -> None:
        dataset.restart_random_ops()
        cursor = open_for_reading(dataset)
        with self.lock:
            self.dataset, self.cursor = dataset, cursor

    def started(self) -> Dataset:
        with self.lock:
            if self.dataset is None and self._factory:
                self.start(self._factory())
            if self.dataset is None:
                raise FailedPreconditionError("the iterator has no dataset", fix="run its initializer first")
            return self.dataset

    def next(self) -> Element | None:
        with self.lock:
            if self.dataset is None:
                self.started()
            if self.cursor is None:
                return None
            if (element := self.cursor.next()) is None:
                self.cursor = None
            return element

    def save(self) -> Array:
        with self.lock:
            self.started()
            return encode_state([] if self.cursor is None else self.cursor.save())

    def cursor_at(self, saved: Array) -> Cursor | None:
        """A new one, at the position that `save` gave for a like dataset."""
        state = decode_state(saved.ravel().tolist())
        cursor = open_for_reading(self.started()) if state else None
        try:
            if cursor:
                cursor.restore(state)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            if isinstance(error, OpError):
                raise
            raise FailedPreconditionError(
                f"the saved position does not suit this iterator: {error}",
                fix="build the dataset as it was when the iterator was saved",
            ) from None
        return cursor

    def move_to(self, cursor: Cursor | None) -> None:
        with self.lock:
            self.cursor = cursor

    def static(self) -> Static:
        return Static(dtypes.resource, ())


def open_for_reading(dataset: Dataset) -> Cursor:
    """As in TensorFlow, it is read ahead unasked if nobody could tell."""
    cursor = dataset.open()
    is_prefetched = isinstance(cursor, ReadAhead) and not cursor.work
    return ReadAhead(cursor) if not is_prefetched and dataset.is_pure else cursor


def iterator_in(handle: Array) -> IteratorState:
    if handle.size != 1 or not isinstance(state := handle.item(), IteratorState):
        raise InvalidArgumentError("the resource is not an iterator")
    return state


def end_of_sequence() -> OutOfRangeError:
    return OutOfRangeError("End of sequence")


def _checker(attrs: Attrs) -> Callable[[Element], Element]:
    """Compiled code will trust the shapes and types that the node declares."""
    accepted = None

    def check(element: Element) -> Element:
        nonlocal accepted
        if (found := [(x.dtype, x.shape) for x in element]) != accepted:
            check_types(element, attrs["output_types"], "the op")
            for x, shape in zip(element, attrs["output_shapes"], strict=True):
                shapes.merge(x.shape, shape, "a component's actual and declared shape")
            accepted = found
        return element

    return check


class _Reading:
    effect = Effect.WRITES
    grad = no_gradient

    @staticmethod
    def shape(*_: Any, output_types: tuple[DType, ...], output_shapes: tuple[Shape, ...]) -> Sequence[Shape]:
        shapes.merge_dim(
            len(output_types), len(output_shapes), "the lengths of output_types and output_shapes"
        )
        return output_shapes


@also_op("AnonymousIterator", "-> handle: resource", **TYPED)
@op("-> handle: resource", **TYPED)
class AnonymousIteratorV3:
    effect = Effect.READS
    shape = scalar_shape

    @staticmethod
    def kernel() -> Kernel:
        return lambda: as_array(IteratorState())


@op("-> handle: resource, deleter: variant", **TYPED)
class AnonymousIteratorV2:
    effect = Effect.READS

    @staticmethod
    def shape() -> tuple[Shape, Shape]:
        return (), ()

    @staticmethod
    def kernel() -> Kernel:
        return lambda: (as_array(IteratorState()), as_array(Optional(None)))


@op("handle: resource, deleter: variant ->")
class DeleteIterator:
    """It is freed with its last handle."""

    effect = Effect.WRITES

    @staticmethod
    def kernel() -> Kernel:
        return lambda handle, deleter: None


@also_op("Iterator", "-> handle: resource", shared_name=str, container=str, **TYPED)
@also_op(
    "OneShotIterator", "-> handle: resource", dataset_factory=FUNCTION, **TYPED, container="", shared_name=""
)
@op("-> handle: resource", shared_name=str, container=str, **TYPED)
class IteratorV2:
    effect = Effect.READS
    shape = scalar_shape

    @staticmethod
    def kernel(
        shared_name: str, container: str, node: Any, context: KernelContext, dataset_factory: Any = None
    ) -> Kernel:
        def make_dataset() -> Dataset:
            return only_dataset(context.function(dataset_factory)(), "dataset_factory")

        def make() -> IteratorState:
            return IteratorState(make_dataset if dataset_factory else None)

        key = (IteratorState, container, shared_name or node)
        return lambda: as_array(context.resource(key, make) if shared_name or node else make())


@op("dataset: variant, iterator: resource ->")
class MakeIterator:
    effect = Effect.WRITES

    @staticmethod
    def kernel() -> Kernel:
        return lambda dataset, iterator: iterator_in(iterator).start(dataset_in(dataset))


@also_op("IteratorGetNextSync", "iterator: resource -> components: output_types", **TYPED)
@op("iterator: resource -> components: output_types", **TYPED)
class IteratorGetNext(_Reading):
    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        check = _checker(attrs)

        def get_next(iterator: Array) -> Element:
            if (element := iterator_in(iterator).next()) is None:
                raise end_of_sequence()
            return check(element)

        return get_next


@op("iterator: resource -> optional: variant", **TYPED)
class IteratorGetNextAsOptional(_Reading):
    shape = scalar_shape  # type: ignore[assignment]

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        check, types = _checker(attrs), attrs["output_types"]

        def get_next(iterator: Array) -> Array:
            element = iterator_in(iterator).next()
            return as_array(
                Optional(None if element is None else tuple(zip(types, check(element), strict=True)))
            )

        return get_next


@op("resource_handle: resource -> serialized: variant", external_state_policy=0)
class SerializeIterator:
    effect = Effect.READS

    @staticmethod
    def shape(iterator: Static) -> Shape:
        return (None,)

    @staticmethod
    def compute(iterator: Array) -> Array:
        return as_array(Optional(((dtypes.string, iterator_in(iterator).save()),))).reshape(1)


@op("resource_handle: resource, serialized: variant ->")
class DeserializeIterator:
    effect = Effect.WRITES

    @staticmethod
    def compute(iterator: Array, serialized: Array) -> None:
        state, held = iterator_in(iterator), expect(serialized.item(), Optional).components
        if not held or held[0][0] is not dtypes.string:
            raise InvalidArgumentError("the variant is not the position of an iterator")
        state.move_to(state.cursor_at(held[0][1]))


@op("resource_handle: resource -> string_handle: string")
class IteratorToStringHandle:
    effect = Effect.READS
    shape = scalar_shape

    @staticmethod
    def kernel(context: KernelContext) -> Kernel:
        def name_of(iterator: Array) -> Array:
            name = b"iterator %d" % id(state := iterator_in(iterator))
            context.resources[IteratorState, name] = state
            return as_array(name)

        return name_of


_MAYBE_TYPED = {
    "output_types": Attr("list(type)", (), minimum=0),
    "output_shapes": Attr("list(shape)", (), minimum=0),
}


@also_op("IteratorFromStringHandle", "string_handle: string -> resource_handle: resource", **_MAYBE_TYPED)
@op("string_handle: string -> resource_handle: resource", **_MAYBE_TYPED)
class IteratorFromStringHandleV2:
    """The op that reads the iterator checks its types and shapes."""

    effect = Effect.READS
    shape = scalar_shape

    @staticmethod
    def kernel(context: KernelContext) -> Kernel:
        def find(name: Array) -> Array:
            if (state := context.resources.get((IteratorState, name.item()))) is None:
                raise InvalidArgumentError(f"no iterator of this session has the handle {name.item()!r}")
            return as_array(state)

        return find


@op("dataset: variant -> components: output_types", **NAMED)
class DatasetToSingleElement(_Reading):
    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        check = _checker(attrs)

        def only_element(dataset: Array) -> Element:
            cursor = dataset_in(dataset).open()
            if (element := cursor.next()) is None or cursor.next() is not None:
                found = "none" if element is None else "more"
                raise InvalidArgumentError(f"the dataset must have one element, but has {found}")
            return check(element)

        return only_element


@op("dataset: variant, index: int64 -> components: output_types", **TYPED)
class GetElementAtIndex(_Reading):
    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        check = _checker(attrs)

        def element_at(handle: Array, index: Array) -> Element:
            shapes.with_rank(index.shape, 0, "the index")
            dataset, position = dataset_in(handle), int(index)
            if (count := dataset.cardinality) < 0:
                raise FailedPreconditionError("random access needs a dataset of a known, finite length")
            element = Strided(dataset.open(), position, 1).next() if 0 <= position < count else None
            if element is None:
                raise OutOfRangeError(f"the index is {position}, but the dataset has {count} elements")
            return check(element)

        return element_at


@op(
    "input_dataset: variant, initial_state: Tstate, other_arguments: Targuments -> components: output_types",
    f=FUNCTION,
    Tstate=ANY.list(minimum=1),
    Targuments=CAPTURES,
    **NAMED,
    use_inter_op_parallelism=True,
)
class ReduceDataset(_Reading):
    @staticmethod
    def kernel(f: Any, attrs: Attrs, context: KernelContext) -> Kernel:
        body, check = Body(f, context), _checker(attrs)

        def reduce(dataset: Array, state: Element, captures: Sequence[Array]) -> Element:
            step, cursor = body.over(captures), open_for_reading(dataset_in(dataset))
            while (element := cursor.next()) is not None:
                check_cancelled()
                state = step([*state, *element])
            return check(state)

        return reduce


@op("input_dataset: variant -> cardinality: int64", cardinality_options="")
class DatasetCardinality:
    shape = scalar_shape

    @staticmethod
    def compute(dataset: Array) -> Array:
        return np.array(min(dataset_in(dataset).cardinality, 2**63 - 1), np.int64)


@op("input_dataset: variant -> serialized_options: string")
class GetOptions:
    shape = scalar_shape

    @staticmethod
    def compute(dataset: Array) -> Array:
        return as_array(serialized_options(dataset_in(dataset)))
