"""What the everyday functions share: wrappers made from ops, and arguments read as TensorFlow reads them."""

import math
import re
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial, wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from tailrace.api.values import RaggedValue, ragged_functions
from tailrace.api.values.composite import RaggedTensor, SparseTensor
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import (
    convert_to_tensor,
    converted,
    execute_grouped,
    function_for,
    raw,
    takes_default_dtype,
)
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, invalid, listing
from tailrace.core.registry import lookup
from tailrace.core.scope import current
from tailrace.core.shapes import TensorShape
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Operand, Tensor

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_WRAPPER = """
def {function}({parameters}, name=None):
    {doc!r}
    return run({arguments}) if name is None else run({arguments}, name=name)
"""


def from_op(
    op_name: str, inputs: str = "x", attrs: str = "", *, doc: str = "", as_tuple: bool = False
) -> Callable[..., Any]:
    """The op as a function: `from_op("Cumsum", "x, axis=0", "exclusive=False, reverse=False")`.

    It is compiled from text, as a named tuple is, so that it has a real signature and costs one call.
    With `as_tuple`, it gives its outputs as `named_outputs` does.
    """
    positional, named = (re.findall(r"(?:^|, )(\w+)", text) for text in (inputs, attrs))
    function = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", re.sub(r"V\d$", "", op_name)).lower()
    source = _WRAPPER.format(
        function=function,
        doc=doc or f"TensorFlow's op {op_name}.",
        parameters=", ".join(filter(None, (inputs, attrs))),
        arguments=", ".join([*positional, *(f"{name}={name}" for name in named)]),
    )
    run = partial(named_outputs, op_name) if as_tuple else function_for(op_name)
    namespace: dict[str, Any] = {"__name__": __name__, "run": run, "inf": math.inf, **dtypes.BY_NAME}
    exec(source, namespace)
    return namespace[function]


def named_outputs(op_name: str, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
    """Apply an op with several outputs, and give them as a named tuple."""
    return _outputs_class(op_name)(*execute_grouped(lookup(op_name), inputs, attrs, name))


@lru_cache
def _outputs_class(op_name: str) -> Any:
    return namedtuple(op_name, [x.name for x in lookup(op_name).outputs])


@contextmanager
def as_value_error(place: str) -> Iterator[None]:
    """For checks that TensorFlow makes in Python."""
    try:
        yield
    except InvalidArgumentError as error:
        raise error.also(ValueError).at(place) from None


def refuse(**arguments: Any) -> None:
    """For arguments of TensorFlow's that are implemented only at their default, None or False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise UnimplementedError(f"the argument {name!r} is not supported", fix="leave it out")


def check_choice(name: str, value: Any, choices: Any) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise invalid(f"{name} is {value!r}, but must be one of {listing(choices)}")


def as_tensor(value: Any) -> Tensor:
    return value.as_tensor() if isinstance(value, Operand) else convert_to_tensor(value)


@lru_cache(4096)
def plain_index(values: int | tuple[int, ...]) -> Tensor:
    """An eager tensor, which ops take by their shortest path, and which any graph can adopt."""
    array = np.array(values, np.int64)
    is_narrow = not array.size or np.abs(array).max() < 2**31
    return Tensor(array.astype(np.int32), dtypes.int32) if is_narrow else Tensor(array, dtypes.int64)


def index_constant(values: int | tuple[int, ...]) -> Tensor:
    scope, tensor = current(), plain_index(values)
    return scope.literal(tensor) if scope.device and scope.graph is None else tensor


def as_index(value: Any) -> Tensor:
    """An axis, axes or a shape as a tensor. An empty list is one of integers."""
    if type(value) is int:
        return index_constant(value)
    if isinstance(value, TensorShape):
        value = value.lengths or () if value else [None]
    if isinstance(value, list | tuple | range):
        if {int}.issuperset(map(type, value)):
            return index_constant(tuple(value))
        if any(entry is None for entry in value):
            cause = f"a shape or list of axes has an unknown entry: {list(value)}"
            raise invalid(cause, "use shape(x)[k] rather than x.shape[k]").also(TypeError)
    elif isinstance(value, RaggedValue):  # The op that refuses it lets it take over.
        return cast(Tensor, value)
    tensor = as_tensor(value)
    are_python_truths = tensor.dtype.is_bool and not hasattr(value, "dtype")
    if are_python_truths or (tensor.dtype not in (dtypes.int32, dtypes.int64) and takes_default_dtype(value)):
        return convert_to_tensor(value, dtypes.int32)
    return index_constant(()) if tensor.dims == (0,) and not tensor.dtype.is_integer else tensor


def as_shape(value: Any) -> Tensor:
    """One number stands for a vector of that length."""
    sizes = as_index(value)
    return (
        raw.Reshape(sizes, index_constant((1,))) if isinstance(sizes, Tensor) and sizes.dims == () else sizes
    )


def static_value(value: Any) -> Any:
    """As a Python number or list, or None if a graph cannot know it yet."""
    if value is None or type(value) is int:
        return value
    array = as_index(value).static.value
    return None if array is None else array.tolist()


def rank_of(x: Operand, place: str) -> int:
    if (rank := x.ndim) is None:
        raise invalid("the rank of the input is unknown", "declare it with ensure_shape").at(place)
    return rank


def axis_of(axis: Any, rank: int, place: str) -> int:
    """A constant axis, counted from the front."""
    if not isinstance(number := static_value(axis), int):
        raise invalid(f"the axis must be a constant integer, but is {axis!r}").at(place)
    with as_value_error(place):
        return shapes.normalize_axis(number, rank)


def length_of(x: Tensor, axis: int) -> Any:
    """An int where the length is known, else a tensor."""
    known = None if (dims := x.dims) is None else dims[axis]
    return raw.Shape(x)[axis] if known is None else known


def lengths_of(x: Tensor, place: str) -> list[Any]:
    return [length_of(x, axis) for axis in range(rank_of(x, place))]


def reshaped(x: Tensor, sizes: Sequence[Any]) -> Tensor:
    return raw.Reshape(x, as_index(sizes))


def with_last_axes(x: Tensor, count: int, sizes: Sequence[Any]) -> Tensor:
    """Reshape the last `count` axes alone. The rank need not be known."""
    if x.ndim is None:
        return raw.Reshape(x, raw.ConcatV2([raw.Shape(x)[:-count], as_index(sizes)], 0))
    return reshaped(x, [*(length_of(x, axis) for axis in range(x.ndim - count)), *sizes])


def moved_axis(x: Tensor, source: int, destination: int) -> Tensor:
    """The other axes keep their order."""
    if source == destination:
        return x
    if (rank := x.ndim) is None:
        count = raw.Rank(x)
        moved, place, others = source % count, destination % count, raw.Range(0, count - 1, 1)
        others += converted(others >= moved, dtypes.int32)
        return raw.Transpose(x, raw.ConcatV2([others[:place], moved[None], others[place:]], 0))
    source, destination = (axis_of(axis, rank, "moving an axis") for axis in (source, destination))
    order = list(range(rank))
    order.insert(destination, order.pop(source))
    return x if order == sorted(order) else raw.Transpose(x, as_index(order))


def as_rows(x: Tensor) -> Tensor:
    """A matrix with the same last axis."""
    if x.ndim == 2:
        return x
    outer = shapes.size(shapes.subshape(x.dims, 0, -1))
    return reshaped(x, [raw.Prod(raw.Shape(x)[:-1], 0) if outer is None else outer, length_of(x, -1)])


def values_of(x: Any) -> Tensor:
    """Of IndexedSlices, the rows that they hold."""
    return x.values if isinstance(x, IndexedSlices) else as_tensor(x)


def with_values(x: Any, values: Tensor) -> Any:
    """The inverse of `values_of`."""
    return IndexedSlices(values, x.indices, x.dense_shape) if isinstance(x, IndexedSlices) else values


def formatted(
    template: str, inputs: Sequence[Any], placeholder: str, summarize: int | None, name: str | None = None
) -> Tensor:
    """The template with a dense or ragged tensor in the place of each placeholder."""
    if not any(isinstance(x, RaggedTensor) for x in inputs):
        return raw.StringFormat(
            inputs, template=template, placeholder=placeholder, summarize=summarize, name=name
        )
    texts = [
        ragged_functions.get()["as_text"](x, 3 if summarize is None else summarize)
        if isinstance(x, RaggedTensor)
        else formatted("{}", [x], "{}", summarize)
        for x in inputs
    ]
    pairs = zip(template.split(placeholder), [*texts, ""], strict=True)
    return raw.StringJoin([piece for pair in pairs for piece in pair], name=name)


def over_values(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """Let a function of each element take a sparse or ragged first argument, and give one like it."""

    @wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if not args or not isinstance(x := args[0], SparseTensor | RaggedTensor):
            return function(*args, **kwargs)
        return x.with_values(mapped(x.values, *args[1:], **kwargs))

    return mapped


def _with_fallback(
    function: Callable[_Parameters, _Result], fallback: Callable[..., Any]
) -> Callable[_Parameters, _Result]:
    """Only once the function has refused its arguments are they searched, so dense calls stay cheap."""

    @wraps(function)
    def either(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except InvalidArgumentError:
            if not any(isinstance(x, RaggedTensor) for x in nest.flatten((args, kwargs), False)[0]):
                raise
        return fallback(*args, **kwargs)

    return either


def or_ragged(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Given a ragged tensor, its namesake in `ragged.table` runs instead."""

    def namesake(*args: Any, **kwargs: Any) -> Any:
        return ragged_functions.get()[function.__name__](*args, **kwargs)

    return _with_fallback(function, namesake)


def elementwise(count: int) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """The first `count` arguments may be ragged, and broadcast against each other."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        def on_values(*args: Any, **kwargs: Any) -> Any:
            call = signature(function).bind(*args, **kwargs)
            dense: Callable[..., Any] = function
            return ragged_functions.get()["broadcast"](
                lambda *values: dense(*values, *call.args[count:], **call.kwargs), *call.args[:count]
            )

        return _with_fallback(function, on_values)

    return decorate
