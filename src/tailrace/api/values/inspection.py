"""Ask what a value is, and show it."""

import logging
import pprint
import sys
from typing import Any

import numpy as np

from tailrace.api.control.graph_scopes import runnable
from tailrace.api.values.composite import RaggedTensor, SparseTensor, spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.wrapping import as_tensor, formatted
from tailrace.core import dtypes, nest, protos
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.scope import current
from tailrace.core.tensor import Operand, Tensor, TensorLike, constant
from tailrace.formats.tensors import decode_tensor, encode_tensor
from tailrace.graph.build.symbolic import SymbolicTensor

newaxis = None


def is_tensor(x: Any) -> bool:
    """Variables, and sparse and ragged tensors, count."""
    return isinstance(x, TensorLike | SparseTensor | RaggedTensor)


def is_symbolic_tensor(tensor: Any) -> bool:
    return isinstance(tensor, SymbolicTensor)


def get_static_value(tensor: Any, partial: bool = False) -> Any:
    """The value, or None if it is not known yet. With `partial`, a vector has None for unknown entries."""
    if not isinstance(tensor, Tensor):
        return None if is_tensor(tensor) else tensor
    static = tensor.static
    if static.value is not None:
        return Tensor(static.value, tensor.dtype).numpy()
    return np.array(static.partial, object) if partial and static.partial and tensor.ndim else None


def inside_function() -> bool:
    return (graph := current().graph) is not None and bool(graph.building_function)


def type_spec_from_value(value: Any) -> Any:
    if isinstance(value, nest.Composite):
        return spec_of(value)
    return TensorSpec.from_tensor(as_tensor(value))


def make_tensor_proto(
    values: Any,
    dtype: Any = None,
    shape: Any = None,
    verify_shape: bool = False,
    allow_broadcast: bool = False,
) -> Any:
    """`shape` may rearrange the values, or repeat a single one, unless `verify_shape` is set."""
    if isinstance(values, protos.TensorProto):
        return values
    if verify_shape and shape is not None and constant(values, dtype).shape != shape:
        raise invalid(f"the values do not have the shape {shape}", also=TypeError)
    x = constant(values, dtype, shape)
    return encode_tensor(np.asarray(x), x.dtype)


def make_ndarray(tensor: Any) -> Any:
    """The values of a TensorProto."""
    return np.array(decode_tensor(tensor))


class _Text(str):
    """Shown without quotes inside a list."""

    __repr__ = str.__str__


def _stream_name(stream: Any) -> str:
    if stream is None or stream is sys.stderr:
        return "stderr"
    if stream is sys.stdout:
        return "stdout"
    if not (isinstance(stream, str) and stream.startswith("file://")):
        raise invalid(f"cannot print to {stream!r}", "use sys.stdout, sys.stderr or 'file://PATH'")
    return stream


@runnable
def print(
    *inputs: Any,
    output_stream: Any = None,
    summarize: int | None = 3,
    sep: str = " ",
    end: str = "\n",
    name: str | None = None,
) -> None:
    """Print values, by default to standard error; in a graph, each time that it runs.

    Of each axis, the first and last `summarize` entries are shown, or all for -1.
    """
    stream, text = _stream_name(output_stream), inputs[0] if len(inputs) == 1 else None
    if not (isinstance(text, Operand) and text.dtype is dtypes.string and text.dims == ()):
        placeholder, shown = "{}", sep + "".join(str(x) for x in nest.flatten(inputs)[0] if not is_tensor(x))
        while placeholder in shown or placeholder in str(nest.flatten(inputs)[1]):
            placeholder = f"{{{placeholder}}}"
        tensors: list[Any] = []

        def mark(leaf: Any) -> Any:
            if isinstance(leaf, SparseTensor):
                indices, values, sizes = map(mark, nest.flatten(leaf)[0])
                return f"SparseTensor(indices={indices}, values={values}, shape={sizes})"
            if not isinstance(leaf, Operand | RaggedTensor):
                return leaf
            tensors.append(leaf)
            return _Text(placeholder)

        parts = (x if isinstance(x, str) else pprint.pformat(nest.map_leaves(mark, x, False)) for x in inputs)
        template = sep.join(parts)
        text = formatted(template, tensors, placeholder, summarize)
    raw.PrintV2(text, output_stream=stream, end=end, name=name)


def get_logger() -> logging.Logger:
    return logging.getLogger("tailrace")
