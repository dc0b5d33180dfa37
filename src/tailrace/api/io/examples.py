"""Serialised Example messages as tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.api.values.composite import SparseTensor
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_index, named_outputs, refuse
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor


class FixedLenFeature(NamedTuple):
    """Without a default, it is required."""

    shape: Any
    dtype: Any
    default_value: Any = None


class FixedLenSequenceFeature(NamedTuple):
    """Any number of blocks of this shape. Shorter sequences are padded with the default."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, as a sparse tensor."""

    dtype: Any


class RaggedFeature(NamedTuple):
    """Any number of values: a vector for one message, and a ragged tensor for several."""

    dtype: Any
    value_key: str | None = None
    partitions: Any = ()
    row_splits_dtype: Any = dtypes.int32
    validate: bool = False


def _dense(key: str, feature: Any) -> tuple[shapes.Shape, Tensor]:
    """The shape and the default as the op takes them."""
    if not isinstance(feature, FixedLenFeature | FixedLenSequenceFeature):
        raise invalid(f"feature {key!r} is {feature!r}", "use FixedLenFeature or VarLenFeature")
    dims, dtype = TensorShape(feature.shape).dims, dtypes.as_dtype(feature.dtype)
    default = feature.default_value
    if not shapes.is_known(dims):
        raise invalid(f"the shape of feature {key!r} is not fully known", "use FixedLenSequenceFeature")
    if isinstance(feature, FixedLenFeature):
        value = convert_to_tensor([] if default is None else default, dtype)
        return dims, value if default is None else raw.Reshape(value, as_index(dims))
    if not feature.allow_missing:
        raise invalid(f"feature {key!r} is a sequence, and so must have allow_missing=True")
    blank = "" if dtype is dtypes.string else 0
    return (None, *dims), convert_to_tensor(blank if default is None else default, dtype)


def parse_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """Each feature of one message, or of a vector of them."""
    if not features:
        raise invalid("there are no features to parse")
    serialized = convert_to_tensor(serialized, dtypes.string)
    sparse = sorted(key for key, feature in features.items() if isinstance(feature, VarLenFeature))
    ragged = {key: feature for key, feature in sorted(features.items()) if isinstance(feature, RaggedFeature)}
    refuse(partitions=any(feature.partitions for feature in ragged.values()))
    dense = {key: _dense(key, features[key]) for key in sorted(features.keys() - {*sparse, *ragged})}
    names, defaults = [] if example_names is None else example_names, [value for _, value in dense.values()]
    ragged_keys = [x.value_key or key for key, x in ragged.items()]
    parsed = named_outputs(
        "ParseExampleV2",
        *(serialized, names, sparse, list(dense), ragged_keys, defaults),
        name=name,
        num_sparse=len(sparse),
        sparse_types=[features[key].dtype for key in sparse],
        dense_shapes=[dims for dims, _ in dense.values()],
        ragged_value_types=[x.dtype for x in ragged.values()],
        ragged_split_types=[x.row_splits_dtype for x in ragged.values()],
    )
    values = [*map(SparseTensor, *parsed[:3]), *parsed.dense_values]
    is_one = serialized.dims == ()
    values += parsed.ragged_values if is_one else map(RaggedTensor.of_rows, *parsed[4:])
    return dict(zip([*sparse, *dense, *ragged], values, strict=True))


def parse_single_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    serialized = convert_to_tensor(serialized, dtypes.string)
    serialized.shape.assert_has_rank(0)
    return parse_example(raw.EnsureShape(serialized, shape=()), features, example_names, name)
