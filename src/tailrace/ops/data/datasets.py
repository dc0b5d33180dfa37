"""What a dataset's variant tensor holds, and how the op that makes one is declared.

    @dataset_op("input_dataset: variant, count: int64", **TYPED, metadata="")
    class TakeDataset(Dataset):
        input_dataset: Dataset
        count: int

        def open(self) -> Cursor: ...

The class is a dataclass, and running the op makes an instance. Each field is named after an input, an
attribute or `context`; those that are not needed are left out. An input is checked and converted as its
field's annotation says: to a Dataset or a list of them, or to an int, float, bool or bytes. With any other
annotation it stays an array, or a list of arrays. A function attribute arrives as a `Body`.

A dataset never changes, except for what its passes share, such as a cache.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.caches import cached_property
from tailrace.core.dtypes import Array, DType
from tailrace.core.eager_execution import jit
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, listing
from tailrace.core.opdef import Attrs, Effect, Kernel, OpDef, as_array
from tailrace.core.registry import declare
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.data.cursors import Block, Cursor, Element
from tailrace.ops.lists.variants import expect, open_scalar
from tailrace.ops.random.streams import restart_streams_at

_Class = TypeVar("_Class", bound=type)

AUTOTUNE = -1
INFINITE, UNKNOWN = -1, -2  # cardinalities

# Attributes that many of these ops have.
SHAPES = Attr("list(shape)", minimum=1)
TYPED: Mapping[str, Any] = {"output_types": ANY.list(minimum=1), "output_shapes": SHAPES}
NAMED: Mapping[str, Any] = {**TYPED, "metadata": ""}
FUNCTION, CAPTURES = Attr("func"), ANY.list(minimum=0)


_HARMLESS_OPS: set[str] = set()  # Those whose datasets are repeatable, and give an element without searching.


class Recipe(NamedTuple):
    """The op that made a dataset, from which a graph can make it again."""

    op: OpDef
    attrs: Attrs
    arguments: Sequence[Any]  # an array, or a list of them, for each input


class Body:
    """A function attribute. It is prepared when it is first called, and compiled like any other."""

    def __init__(self, function: Any, context: KernelContext) -> None:
        self.function, self.context = function, context

    @cached_property
    def run(self) -> Callable[..., Sequence[Array]]:
        return self.context.function(self.function)

    @cached_property
    def is_pure(self) -> bool:
        """Whether it matters neither when nor how often it is called."""
        return _is_pure(self.function)

    @cached_property
    def is_identity(self) -> bool:
        def source(x: Any) -> Any:
            while x.node.op_name == "Identity":
                x = x.node.inputs[0]
            return x

        function = self.function
        return function.effect is Effect.NONE and [*map(source, function.results)] == [*function.params]

    @cached_property
    def _seeded(self) -> dict[KernelContext, set[Any]]:
        """The nodes that own seeded streams, by the context that keeps those."""
        found: dict[KernelContext, set[Any]] = {}
        functions = [self.function]
        for node in (node for function in functions for node in function.nodes if not node.is_stub):
            functions += [inner for inner in node.functions if inner not in functions]
            if node.attrs.get("seed") or node.attrs.get("seed2"):
                context = node.attrs.get("_context", self.context)
                found.setdefault(context, set()).add(node.shared_attrs.get("_node", node))
        return found

    def restart_random_ops(self) -> None:
        for context, nodes in self._seeded.items():
            restart_streams_at(context, nodes)

    def over(self, captures: Sequence[Array]) -> Callable[[Element], Element]:
        """As a function of one element, or of whatever else comes before the captures."""
        is_checked = False

        def call(element: Element) -> Element:
            nonlocal is_checked
            if not is_checked:
                check_types([*element, *captures], self.takes, f"function {self.function.name!r}")
                is_checked = True
            return self.run(*element, *captures)

        return call

    def over_blocks(
        self, declared: Sequence[Shape], captures: Sequence[Array]
    ) -> Callable[[Block], Block] | None:
        """As a function of a block of elements with these shapes, if it has such a form."""
        if not jit.is_provided or len(declared) + len(captures) != len(self.takes):
            return None
        key = (Body, *declared, *(x.shape for x in captures))
        if key not in (derived := self.function.derived):
            derived[key] = jit.get().vectorized(self.function, declared, [x.shape for x in captures])
        return derived[key] and Body(derived[key], self.context).over(captures)

    @property
    def takes(self) -> list[DType]:
        return [x.dtype for x in self.function.params]


def _is_pure(function: Any) -> bool:
    """It may make datasets, unless it is given one, of which nothing is known here."""
    allowed = () if any(x.dtype is dtypes.variant for x in function.params) else _HARMLESS_OPS
    return function.effect is Effect.NONE or all(
        not node.is_stub
        and (node.op.effect is Effect.NONE or node.op.is_transient or node.op_name in allowed)
        and all(map(_is_pure, node.functions))
        for node in function.nodes
    )


def check_types(arrays: Sequence[Array], types: Sequence[DType], taker: str) -> None:
    """A graph only claims what its datasets hold."""
    if [x.dtype for x in arrays] != [dtype.numpy for dtype in types]:
        found, wanted = listing(str(x.dtype) for x in arrays), listing(map(str, types))
        raise InvalidArgumentError(f"{taker} takes {wanted}, but the dataset has given {found}")


class Dataset:
    recipe: Recipe | None = None
    is_repeatable: ClassVar[bool] = True  # Not if reading it has an effect, or sees state that may change.
    drops_elements: ClassVar[bool] = False  # If so, it may read any number to give one.

    def open(self) -> Cursor:
        """A new pass. It opens its inputs' now, and does no other work before it is read."""
        raise NotImplementedError

    def _count(self) -> int:
        return UNKNOWN

    @cached_property
    def cardinality(self) -> int:
        return self._count()

    @property
    def declared_shapes(self) -> Sequence[Shape]:
        """Of each component, as its op claims. The ops that do not say read scalars from files."""
        return self.recipe.attrs.get("output_shapes", [()]) if self.recipe else [None]

    def ingredients(self) -> Sequence[object]:
        """All that decides its elements, for its fingerprint."""
        if self.recipe is None:
            raise UnimplementedError(f"a {type(self).__name__} has no fingerprint")
        return self.recipe.op.name, self.recipe.attrs, self.recipe.arguments

    def gatherer(self) -> Callable[[Array], Block] | None:
        """If its elements lie in memory and are `cardinality` many: what takes those at some positions."""
        return None

    def skipping_no_ops(self) -> "Dataset":
        """Its input, if it changes nothing. TensorFlow joins the stages around such a one."""
        return self

    def _parts(self) -> Iterator[Any]:
        for value in list(vars(self).values()):
            yield from value if type(value) is list else (value,)

    def inputs(self) -> list["Dataset"]:
        return [x for x in self._parts() if isinstance(x, Dataset)]

    def stages(self) -> list["Dataset"]:
        """Itself and all that it reads, with each after its inputs."""
        found, waiting = [], [self]
        while waiting:
            found.append(stage := waiting.pop())
            waiting += stage.inputs()
        return found[::-1]

    @cached_property
    def is_pure(self) -> bool:
        """Whether nobody could tell if it were read ahead."""
        return all(
            stage.is_repeatable and all(x.is_pure for x in stage._parts() if isinstance(x, Body))
            for stage in self.stages()
        )

    def restart_random_ops(self) -> None:
        """In TensorFlow, each iterator has the seeded ops of its functions begin their streams anew."""
        for part in (part for stage in self.stages() for part in stage._parts()):
            held = (
                part.item() if type(part) is np.ndarray and part.dtype.hasobject and not part.ndim else None
            )
            if isinstance(part, Body):
                part.restart_random_ops()
            elif isinstance(held, Dataset):  # A function has captured it.
                held.restart_random_ops()

    @cached_property
    def may_search_for_ever(self) -> bool:
        """If so, asking for an element that nobody wants could hang."""
        return any(stage.drops_elements for stage in self.stages())

    def static(self) -> Static:
        return Static(dtypes.variant, ())


class Transparent(Dataset):
    """The base of a dataset that has its input's elements."""

    input_dataset: Dataset

    def open(self) -> Cursor:
        return self.input_dataset.open()

    def _count(self) -> int:
        return self.input_dataset.cardinality

    def gatherer(self) -> Callable[[Array], Block] | None:
        return self.input_dataset.gatherer()


def dataset_in(handle: Array) -> Dataset:
    return open_scalar(handle, Dataset)


def only_dataset(element: Element, giver: str) -> Dataset:
    if len(element) != 1 or element[0].ndim or not element[0].dtype.hasobject:
        raise InvalidArgumentError(f"{giver} must give one dataset")
    return expect(element[0].item(), Dataset)


def only_scalar(element: Element, dtype: DType, giver: str) -> Any:
    if len(element) != 1 or element[0].ndim or element[0].dtype != dtype.numpy:
        found = listing(f"{x.dtype}{shapes.show(x.shape)}" for x in element)
        raise InvalidArgumentError(f"{giver} must give one {dtype} scalar, but gave {found}")
    return element[0].item()


def check_positive(name: str, value: int, or_autotune: bool = False) -> None:
    if value < 1 and not (or_autotune and value == AUTOTUNE):
        raise InvalidArgumentError(f"{name} is {value}, but must be positive{' or AUTOTUNE' * or_autotune}")


def _converted(name: str, annotation: Any, value: Any) -> Any:
    if annotation is Dataset:
        return dataset_in(value)
    if annotation == list[Dataset]:
        return list(map(dataset_in, value))
    if annotation in (int, float, bool, bytes):
        shapes.with_rank(value.shape, 0, name)
        return value.item()
    return value


@dataclass_transform(eq_default=False, kw_only_default=True)
def dataset_op(
    inputs: str, /, *, name: str = "", is_stateful: bool = False, **declared: Any
) -> Callable[[_Class], _Class]:
    """Declare the op that makes a dataset of this class. Another version gives its own `name`.

    `is_stateful` is only what TensorFlow says of the op.
    """

    def register(cls: _Class) -> _Class:
        if "__dataclass_fields__" not in vars(cls):
            dataclass(eq=False, repr=False, kw_only=True)(cls)
        wanted = {field.name: field.type for field in fields(cls)}

        def kernel(attrs: Attrs, context: KernelContext) -> Kernel:
            fixed = {key: attrs[key] for key in op.attrs.keys() & wanted}
            fixed |= {key: Body(fixed[key], context) for key in fixed if op.attrs[key].kind == "func"}
            fixed |= {"context": context} if "context" in wanted else {}

            def make(*arguments: Any) -> Array:
                given = {
                    x.name: _converted(x.name, wanted[x.name], value)
                    for x, value in zip(op.inputs, arguments, strict=True)
                    if x.name in wanted
                }
                dataset = cls(**fixed, **given)
                dataset.recipe = Recipe(op, attrs, arguments)
                return as_array(dataset)

            return make

        op = declare(
            name or cls.__name__,
            f"{inputs} -> handle: variant",
            declared,
            kernel=kernel,
            shape=scalar_shape,
            grad=no_gradient,
            effect=Effect.READS,  # Each run makes a new dataset, with a cache or seeds of its own.
            flags={"is_stateful": is_stateful},
        )
        if issubclass(cls, Dataset) and cls.is_repeatable and not cls.drops_elements:
            _HARMLESS_OPS.add(op.name)
        return cls

    return register
