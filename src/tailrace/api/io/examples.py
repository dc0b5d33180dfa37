"""Serialised Example and SequenceExample messages as tensors."""

from collections.abc import Iterator, Mapping
from typing import Any

from tailrace.api.io.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
    as_list,
    partition_keys,
    ragged_from_batch,
    ragged_from_one,
    sparse_from,
)
from tailrace.api.values.composite import RaggedTensor, SparseTensor
from tailrace.api.wrapping import as_index, named_outputs
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor

_ANY_FEATURE = (FixedLenFeature, FixedLenSequenceFeature, VarLenFeature, SparseFeature, RaggedFeature)
_IN_CONTEXT = (FixedLenFeature, VarLenFeature, RaggedFeature)
_IN_SEQUENCE = (FixedLenSequenceFeature, VarLenFeature, RaggedFeature)


def _known_shape(key: str, feature: Any) -> tuple[int, ...]:
    if not shapes.is_known(dims := TensorShape(feature.shape).lengths):
        raise invalid(f"the shape of feature {key!r} is not fully known", "use FixedLenSequenceFeature")
    return dims


def _dense(key: str, feature: Any) -> tuple[shapes.Shape, Tensor]:
    """The shape and the default as the op takes them."""
    dims, dtype, default = _known_shape(key, feature), dtypes.as_dtype(feature.dtype), feature.default_value
    if isinstance(feature, FixedLenFeature):
        value = convert_to_tensor([] if default is None else default, dtype)
        return dims, value if default is None else raw.Reshape(value, as_index(dims))
    if not feature.allow_missing:
        raise invalid(f"feature {key!r} is a sequence, and so must have allow_missing=True")
    blank = "" if dtype is dtypes.string else 0
    return (None, *dims), convert_to_tensor(blank if default is None else default, dtype)


def _note(types: dict[str, Any], key: str, wanted: Any) -> None:
    if types.setdefault(key, wanted) != wanted:
        raise invalid(f"feature {key!r} is asked for both as {types[key]} and as {wanted}")


class _Request:
    """The lists that an op must read for some features, each once, and the features that they make."""

    def __init__(self, features: Mapping[str, Any] | None, kinds: tuple[type, ...]) -> None:
        self.features = dict(sorted((features or {}).items()))
        self.dense: dict[str, Any] = {}
        self.sparse: dict[str, DType] = {}
        self.ragged: dict[str, tuple[DType, DType]] = {}  # Of the values and of the row splits.
        for key, feature in self.features.items():
            if not isinstance(feature, kinds):
                raise invalid(
                    f"feature {key!r} is {feature!r}", f"use {' or '.join(x.__name__ for x in kinds)}"
                )
            self._add(key, feature)

    def _add(self, key: str, feature: Any) -> None:
        dtype = dtypes.as_dtype(feature.dtype)
        if isinstance(feature, VarLenFeature):
            _note(self.sparse, key, dtype)
        elif isinstance(feature, SparseFeature):
            for index_key in as_list(feature.index_key):
                _note(self.sparse, index_key, dtypes.int64)
            _note(self.sparse, feature.value_key, dtype)
        elif isinstance(feature, RaggedFeature):
            splits = dtypes.as_dtype(feature.row_splits_dtype)
            _note(self.ragged, feature.value_key or key, (dtype, splits))
            for partition_key in partition_keys(feature):
                _note(self.ragged, partition_key, (dtypes.int64, splits))
        else:
            self.dense[key] = feature

    def keys(self) -> list[list[str]]:
        return [list(self.sparse), list(self.dense), list(self.ragged)]

    def types(self, prefix: str = "") -> dict[str, list[DType]]:
        return {
            f"{prefix}sparse_types": list(self.sparse.values()),
            f"{prefix}ragged_value_types": [values for values, _ in self.ragged.values()],
            f"{prefix}ragged_split_types": [splits for _, splits in self.ragged.values()],
        }

    def shapes_and_defaults(self) -> tuple[list[shapes.Shape], list[Tensor]]:
        described = [_dense(key, feature) for key, feature in self.dense.items()]
        return [dims for dims, _ in described], [default for _, default in described]

    def results(self, outputs: Any, serialized: Tensor) -> dict[str, Any]:
        """`outputs` has the sparse parts, the dense values, and the ragged ones with each level's splits."""
        sparse = dict(zip(self.sparse, map(SparseTensor, *outputs[:3]), strict=True))
        found = {key: x for key, x in sparse.items() if isinstance(self.features.get(key), VarLenFeature)}
        found |= zip(self.dense, outputs[3], strict=True)
        found |= {k: sparse_from(x, sparse) for k, x in self.features.items() if isinstance(x, SparseFeature)}
        if self.ragged:
            if serialized.dims is None:
                raise invalid(
                    "a RaggedFeature needs the rank of the messages", "declare it with ensure_shape"
                )
            values, *levels = outputs[4:]
            found |= self._ragged(values, levels if serialized.dims else levels[1:])
        return found

    def _ragged(self, values: list[Tensor], levels: list[list[Tensor]]) -> Iterator[tuple[str, Any]]:
        rows: Any = map(RaggedTensor.of_rows, values, levels[-1]) if levels else values
        lists = dict(zip(self.ragged, rows, strict=True))
        for key, feature in self.features.items():
            if isinstance(feature, RaggedFeature):
                result = (ragged_from_batch if levels else ragged_from_one)(key, feature, lists)
                if len(levels) > 1:
                    result = RaggedTensor.of_rows(
                        result, levels[0][list(lists).index(feature.value_key or key)]
                    )
                yield key, result


def _one_message(serialized: Any) -> Tensor:
    serialized = convert_to_tensor(serialized, dtypes.string)
    serialized.shape.assert_has_rank(0)
    return serialized if serialized.dims == () else raw.EnsureShape(serialized, shape=())


def parse_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """Each feature of one message, or of a vector of them."""
    if not features:
        raise invalid("there are no features to parse")
    serialized, request = convert_to_tensor(serialized, dtypes.string), _Request(features, _ANY_FEATURE)
    dense_shapes, defaults = request.shapes_and_defaults()
    parsed = named_outputs(
        "ParseExampleV2",
        *(serialized, [] if example_names is None else example_names, *request.keys(), defaults),
        name=name,
        num_sparse=len(request.sparse),
        dense_shapes=dense_shapes,
        **request.types(),
    )
    return request.results(parsed, serialized)


def parse_single_example(
    serialized: Any, features: Mapping[str, Any], example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    return parse_example(_one_message(serialized), features, example_names, name)


def parse_sequence_example(
    serialized: Any,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Tensor]]:
    """The context's features, the feature lists, and how many steps each dense list has."""
    if not (context_features or sequence_features):
        raise invalid("there are no features to parse")
    serialized = convert_to_tensor(serialized, dtypes.string)
    context, lists = _Request(context_features, _IN_CONTEXT), _Request(sequence_features, _IN_SEQUENCE)
    if defaulted := [key for key, feature in lists.dense.items() if feature.default_value is not None]:
        raise invalid(f"the feature list {defaulted[0]!r} cannot have a default_value", "use allow_missing")
    context_shapes, defaults = context.shapes_and_defaults()
    may_be_missing = convert_to_tensor([bool(x.allow_missing) for x in lists.dense.values()], dtypes.bool_)
    parsed = named_outputs(
        "ParseSequenceExampleV2",
        *(serialized, [] if example_names is None else example_names, *context.keys(), *lists.keys()),
        *(may_be_missing, defaults),
        name=name,
        Ncontext_sparse=len(context.sparse),
        context_dense_shapes=context_shapes,
        Nfeature_list_sparse=len(lists.sparse),
        Nfeature_list_dense=len(lists.dense),
        feature_list_dense_types=[x.dtype for x in lists.dense.values()],
        feature_list_dense_shapes=[_known_shape(key, x) for key, x in lists.dense.items()],
        **context.types("context_") | lists.types("feature_list_"),
    )
    return (
        context.results(parsed[:6], serialized),
        lists.results(parsed[6:10] + parsed[11:], serialized),
        dict(zip(lists.dense, parsed.feature_list_dense_lengths, strict=True)),
    )


def parse_single_sequence_example(
    serialized: Any,
    context_features: Mapping[str, Any] | None = None,
    sequence_features: Mapping[str, Any] | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The context's features, and the feature lists."""
    message = _one_message(serialized)
    return parse_sequence_example(message, context_features, sequence_features, example_name, name)[:2]
