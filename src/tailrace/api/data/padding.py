"""The arguments of `padded_batch` and `bucket_by_sequence_length`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.api.data.elements import is_container, map_parts, parts_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.shapes import Dims, Shape, TensorShape
from tailrace.core.tensor import Operand, Tensor
from tailrace.ops.lists import variants


def padded_shapes_for(element_spec: Any, padded_shapes: Any) -> list[Tensor]:
    """A vector for each component, with -1 for a length that is the longest in the batch."""
    for (spec,) in parts_of(element_spec):
        if not isinstance(spec, TensorSpec):
            raise invalid(f"only dense tensors can be padded, but an element has {spec!r}", also=TypeError)
    if padded_shapes is None:
        padded_shapes = map_parts(lambda spec: spec.shape, element_spec)
    return [_padded_shape(spec, given) for spec, given in parts_of(element_spec, padded_shapes)]


def _padded_shape(spec: TensorSpec, given: Any) -> Tensor:
    if isinstance(given, TensorShape | None) and (given := TensorShape(given).lengths) is None:
        raise invalid("a component's rank is unknown", fix="give its shape in padded_shapes")
    if isinstance(given, Operand):
        vector = converted(given.as_tensor(), dtypes.int64)
    else:
        lengths = given if isinstance(given, list | tuple | np.ndarray) else [given]
        vector = convert_to_tensor([-1 if n is None else n for n in lengths], dtypes.int64)
    if vector.ndim not in (1, None):
        raise invalid(f"a padded shape must be a vector, but has the shape {vector.shape}")
    own, padded = spec.shape.lengths, known_shape(vector)
    if own is not None and padded is not None and not _fits(own, padded):
        raise invalid(f"elements of the shape {shapes.show(own)} cannot be padded to {shapes.show(padded)}")
    return vector


def _fits(own: Dims, padded: Dims) -> bool:
    pairs = zip(own, padded, strict=False)
    return len(own) == len(padded) and all(a is None or b is None or a <= b for a, b in pairs)


def known_shape(vector: Tensor) -> Shape:
    entries = vector.static.entries()
    return None if entries is None else tuple(None if n is None or n < 0 else n for n in entries)


def padding_values_for(element_spec: Any, padding_values: Any) -> list[Tensor]:
    """One value may serve all the components. By default they are zeros and empty strings."""
    if not is_container(padding_values):
        padding_values = map_parts(lambda _, value=padding_values: value, element_spec)
    return [_padding_value(spec, given) for spec, given in parts_of(element_spec, padding_values)]


def blank(dtype: DType) -> Tensor:
    if not (dtype.size or dtype is dtypes.string):
        raise invalid(f"a {dtype} component cannot be padded", also=TypeError)
    return convert_to_tensor(variants.blank((), dtype), dtype)


def _padding_value(spec: TensorSpec, given: Any) -> Tensor:
    if given is None:
        return blank(spec.dtype)
    value = convert_to_tensor(given)
    if value.ndim not in (0, None):
        raise invalid(f"a padding value must be a scalar, but has the shape {value.shape}")
    if value.dtype is not spec.dtype:
        raise invalid(f"a {spec.dtype} component cannot be padded with a {value.dtype}", also=TypeError)
    return value


def bucket_of(length: Any, boundaries: Sequence[int]) -> Tensor:
    """How many of the boundaries it has reached."""
    is_reached = convert_to_tensor(boundaries, dtypes.int64) <= converted(
        convert_to_tensor(length), dtypes.int64
    )
    return raw.Sum(raw.Cast(is_reached, DstT=dtypes.int64), 0)


def shapes_up_to_boundary(
    element_spec: Any, padded_shapes: Any, bucket: Tensor, boundaries: Sequence[int]
) -> Any:
    """With the longest length that the bucket takes in the place of each unknown one."""
    message = "with pad_to_bucket_boundary, elements must be shorter than the last boundary"
    raw.Assert(bucket < len(boundaries), [message])
    longest = (
        raw.GatherV2(convert_to_tensor(boundaries, dtypes.int64), raw.Minimum(bucket, len(boundaries) - 1), 0)
        - 1
    )
    vectors = iter(padded_shapes_for(element_spec, padded_shapes))

    def filled(_: TensorSpec) -> Tensor:
        vector = next(vectors)
        return vector if shapes.is_known(known_shape(vector)) else raw.SelectV2(vector < 0, longest, vector)

    return map_parts(filled, element_spec)
