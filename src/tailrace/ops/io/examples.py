"""The ops that parse Example and SequenceExample records. They differ in how they are told the keys."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.io.features import Group, output_shapes, parse
from tailrace.ops.text.string_arrays import attr_bytes, items, scalar_text

_Types: TypeAlias = Sequence[DType]
_Shapes: TypeAlias = Sequence[Shape]
_Outputs: TypeAlias = list[Sequence[Array]]

_VALUES = Types(dtypes.float32, dtypes.int64, dtypes.string)
_COUNT, _KEYS = Attr("int", minimum=0), Attr("list(string)", minimum=0)
_EXAMPLE = {
    "sparse_types": _VALUES.list(0),
    "Tdense": _VALUES.list(0),
    "dense_shapes": Attr("list(shape)", minimum=0),
}

_SOME_COUNT, _SOME_SHAPES = Attr("int", 0, minimum=0), Attr("list(shape)", (), minimum=0)
_SOME_VALUES, _SOME_SPLITS = (Attr("list(type)", (), types.members, 0) for types in (_VALUES, INDEX))
_SEQUENCE = {
    **dict.fromkeys(["Ncontext_sparse", "Nfeature_list_sparse", "Nfeature_list_dense"], _SOME_COUNT),
    **dict.fromkeys(["context_sparse_types", "Tcontext_dense"], _SOME_VALUES),
    **dict.fromkeys(["feature_list_sparse_types", "feature_list_dense_types"], _SOME_VALUES),
    **dict.fromkeys(["context_dense_shapes", "feature_list_dense_shapes"], _SOME_SHAPES),
}


def _outputs(prefix: str, sparse_count: str, dense_types: str) -> str:
    return (
        f"{prefix}sparse_indices: {sparse_count}*int64, {prefix}sparse_values: {prefix}sparse_types, "
        f"{prefix}sparse_shapes: {sparse_count}*int64, {prefix}dense_values: {dense_types}"
    )


_CONTEXT_OUTPUTS = _outputs("context_", "Ncontext_sparse", "Tcontext_dense")
_LIST_OUTPUTS = _outputs("feature_list_", "Nfeature_list_sparse", "feature_list_dense_types")
_LENGTHS = "feature_list_dense_lengths: Nfeature_list_dense*int64"
# Which of the outputs of `parse` the older ops have.
_DENSE_AND_SPARSE = (0, 1, 2, 3)
_WITH_LISTS = (*_DENSE_AND_SPARSE, 6, 7, 8, 9)
_WITH_LENGTHS = (*_WITH_LISTS, 10)


def _scalars(keys: list[Array]) -> list[bytes]:
    return [scalar_text(key, "a key") for key in keys]


def _encoded(*keys: Sequence[str]) -> list[list[bytes]]:
    return [*(list(map(attr_bytes, group)) for group in keys), []]


def _check_records(serialized: Array, names: Array, rank: int | None = None) -> None:
    if rank is not None:
        shapes.with_rank(serialized.shape, rank, "serialized")
    if names.size and names.size != serialized.size:
        raise InvalidArgumentError(f"there are {names.size} names for {serialized.size} records")


def _shape_function(rank: int | None, outputs: Sequence[int]) -> Callable[..., Any]:
    """For records of this rank, if the op insists on one. An op has only some of the attributes."""

    def shape(
        serialized: Static,
        *_: Any,
        sparse_types: _Types = (),
        dense_shapes: _Shapes = (),
        ragged_value_types: _Types = (),
        context_sparse_types: _Types = (),
        context_dense_shapes: _Shapes = (),
        context_ragged_value_types: _Types = (),
        feature_list_sparse_types: _Types = (),
        feature_list_dense_shapes: _Shapes = (),
        feature_list_ragged_value_types: _Types = (),
    ) -> list[list[Shape]]:
        batch = shapes.with_rank_at_most(serialized.shape, 1, "serialized")
        batch = batch if rank is None else shapes.with_rank(batch, rank, "serialized")
        features = output_shapes(
            batch,
            len(sparse_types or context_sparse_types),
            dense_shapes or context_dense_shapes,
            len(ragged_value_types or context_ragged_value_types),
        )
        dense, ragged = feature_list_dense_shapes, len(feature_list_ragged_value_types)
        lists = output_shapes(batch, len(feature_list_sparse_types), dense, ragged, steps=(None,))
        every: list[Any] = [*features, *lists[:4], [batch] * len(dense), *lists[4:], [(None,)] * ragged]
        return [every[index] for index in outputs]

    return shape


@op(
    "serialized: string, names: string, sparse_keys: Nsparse*string, dense_keys: Ndense*string, "
    f"dense_defaults: Tdense -> {_outputs('', 'Nsparse', 'Tdense')}",
    Nsparse=_COUNT,
    Ndense=_COUNT,
    **_EXAMPLE,
)
class ParseExample:
    shape = _shape_function(1, _DENSE_AND_SPARSE)

    @staticmethod
    def kernel(Nsparse: int, sparse_types: _Types, Tdense: _Types, dense_shapes: _Shapes) -> Kernel:
        features = Group(Nsparse, sparse_types, Tdense, dense_shapes)

        def run(
            serialized: Array, names: Array, sparse: list[Array], dense: list[Array], defaults: list[Array]
        ) -> _Outputs:
            _check_records(serialized, names, rank=1)
            return parse(serialized, features, (_scalars(sparse), _scalars(dense), ()), defaults)[:4]

        return run


@op(
    "serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string, "
    f"dense_defaults: Tdense -> {_outputs('', 'num_sparse', 'Tdense')}, "
    "ragged_values: ragged_value_types, ragged_row_splits: ragged_split_types",
    num_sparse=_COUNT,
    ragged_value_types=_VALUES.list(0),
    ragged_split_types=INDEX.list(0),
    **_EXAMPLE,
)
class ParseExampleV2:
    shape = _shape_function(None, range(6))

    @staticmethod
    def kernel(
        num_sparse: int,
        sparse_types: _Types,
        Tdense: _Types,
        dense_shapes: _Shapes,
        ragged_value_types: _Types,
        ragged_split_types: _Types,
    ) -> Kernel:
        features = Group(
            num_sparse, sparse_types, Tdense, dense_shapes, ragged_value_types, ragged_split_types
        )

        def run(serialized: Array, names: Array, *inputs: Any) -> _Outputs:
            *keys, defaults = inputs
            _check_records(serialized, names)
            return parse(serialized, features, list(map(items, keys)), defaults)

        return run


@op(
    f"serialized: string, dense_defaults: Tdense -> {_outputs('', 'num_sparse', 'Tdense')}",
    num_sparse=_COUNT,
    sparse_keys=_KEYS,
    dense_keys=_KEYS,
    **_EXAMPLE,
)
class ParseSingleExample:
    shape = _shape_function(0, _DENSE_AND_SPARSE)

    @staticmethod
    def kernel(
        num_sparse: int,
        sparse_keys: Sequence[str],
        dense_keys: Sequence[str],
        sparse_types: _Types,
        Tdense: _Types,
        dense_shapes: _Shapes,
    ) -> Kernel:
        features, keys = (
            Group(num_sparse, sparse_types, Tdense, dense_shapes),
            _encoded(sparse_keys, dense_keys),
        )

        def run(serialized: Array, defaults: list[Array]) -> _Outputs:
            shapes.with_rank(serialized.shape, 0, "serialized")
            return parse(serialized, features, keys, defaults)[:4]

        return run


@op(
    "serialized: string, debug_name: string, context_dense_defaults: Tcontext_dense -> "
    f"{_CONTEXT_OUTPUTS}, {_LIST_OUTPUTS}, {_LENGTHS}",
    feature_list_dense_missing_assumed_empty=_KEYS,
    context_sparse_keys=_KEYS,
    context_dense_keys=_KEYS,
    feature_list_sparse_keys=_KEYS,
    feature_list_dense_keys=_KEYS,
    Ncontext_dense=_SOME_COUNT,
    **_SEQUENCE,
)
class ParseSequenceExample:
    shape = _shape_function(1, _WITH_LENGTHS)

    @staticmethod
    def kernel(
        feature_list_dense_missing_assumed_empty: Sequence[str],
        context_sparse_keys: Sequence[str],
        context_dense_keys: Sequence[str],
        feature_list_sparse_keys: Sequence[str],
        feature_list_dense_keys: Sequence[str],
        Ncontext_sparse: int,
        Ncontext_dense: int,
        context_sparse_types: _Types,
        Tcontext_dense: _Types,
        context_dense_shapes: _Shapes,
        Nfeature_list_sparse: int,
        Nfeature_list_dense: int,
        feature_list_sparse_types: _Types,
        feature_list_dense_types: _Types,
        feature_list_dense_shapes: _Shapes,
    ) -> Kernel:
        features = Group(Ncontext_sparse, context_sparse_types, Tcontext_dense, context_dense_shapes)
        lists = Group(
            Nfeature_list_sparse,
            feature_list_sparse_types,
            feature_list_dense_types,
            feature_list_dense_shapes,
        )
        features.check_fixed(Ncontext_dense)
        lists.check_fixed(Nfeature_list_dense)
        keys = _encoded(context_sparse_keys, context_dense_keys)
        list_keys = _encoded(feature_list_sparse_keys, feature_list_dense_keys)
        optional = set(map(attr_bytes, feature_list_dense_missing_assumed_empty))

        def run(serialized: Array, names: Array, defaults: list[Array]) -> _Outputs:
            _check_records(serialized, names, rank=1)
            outputs = parse(serialized, features, keys, defaults, lists, list_keys, optional)
            return [outputs[index] for index in _WITH_LENGTHS]

        return run


@op(
    "serialized: string, debug_name: string, context_sparse_keys: string, context_dense_keys: string, "
    "context_ragged_keys: string, feature_list_sparse_keys: string, feature_list_dense_keys: string, "
    "feature_list_ragged_keys: string, feature_list_dense_missing_assumed_empty: bool, "
    f"context_dense_defaults: Tcontext_dense -> {_CONTEXT_OUTPUTS}, "
    "context_ragged_values: context_ragged_value_types, "
    f"context_ragged_row_splits: context_ragged_split_types, {_LIST_OUTPUTS}, {_LENGTHS}, "
    "feature_list_ragged_values: feature_list_ragged_value_types, "
    "feature_list_ragged_outer_splits: feature_list_ragged_split_types, "
    "feature_list_ragged_inner_splits: feature_list_ragged_split_types",
    context_ragged_value_types=_SOME_VALUES,
    context_ragged_split_types=_SOME_SPLITS,
    feature_list_ragged_value_types=_SOME_VALUES,
    feature_list_ragged_split_types=_SOME_SPLITS,
    **_SEQUENCE,
)
class ParseSequenceExampleV2:
    shape = _shape_function(None, range(14))

    @staticmethod
    def kernel(
        Ncontext_sparse: int,
        context_sparse_types: _Types,
        Tcontext_dense: _Types,
        context_dense_shapes: _Shapes,
        context_ragged_value_types: _Types,
        context_ragged_split_types: _Types,
        Nfeature_list_sparse: int,
        Nfeature_list_dense: int,
        feature_list_sparse_types: _Types,
        feature_list_dense_types: _Types,
        feature_list_dense_shapes: _Shapes,
        feature_list_ragged_value_types: _Types,
        feature_list_ragged_split_types: _Types,
    ) -> Kernel:
        features = Group(
            Ncontext_sparse,
            context_sparse_types,
            Tcontext_dense,
            context_dense_shapes,
            context_ragged_value_types,
            context_ragged_split_types,
        )
        lists = Group(
            Nfeature_list_sparse,
            feature_list_sparse_types,
            feature_list_dense_types,
            feature_list_dense_shapes,
            feature_list_ragged_value_types,
            feature_list_ragged_split_types,
        )
        features.check_fixed(len(Tcontext_dense))
        lists.check_fixed(Nfeature_list_dense)

        def run(serialized: Array, names: Array, *inputs: Any) -> _Outputs:
            *keys, may_be_missing = map(items, inputs[:-1])
            _check_records(serialized, names)
            shapes.merge_dim(
                len(may_be_missing), Nfeature_list_dense, "the numbers of flags and of dense lists"
            )
            optional = set(compress(keys[4], may_be_missing))
            return parse(serialized, features, keys[:3], inputs[-1], lists, keys[3:], optional)

        return run


@op(
    "serialized: string, feature_list_dense_missing_assumed_empty: string, "
    "context_sparse_keys: Ncontext_sparse*string, context_dense_keys: Ncontext_dense*string, "
    "feature_list_sparse_keys: Nfeature_list_sparse*string, "
    "feature_list_dense_keys: Nfeature_list_dense*string, context_dense_defaults: Tcontext_dense, "
    f"debug_name: string -> {_CONTEXT_OUTPUTS}, {_LIST_OUTPUTS}",
    Ncontext_dense=_SOME_COUNT,
    **_SEQUENCE,
)
class ParseSingleSequenceExample:
    shape = _shape_function(0, _WITH_LISTS)

    @staticmethod
    def kernel(
        Ncontext_sparse: int,
        Ncontext_dense: int,
        context_sparse_types: _Types,
        Tcontext_dense: _Types,
        context_dense_shapes: _Shapes,
        Nfeature_list_sparse: int,
        Nfeature_list_dense: int,
        feature_list_sparse_types: _Types,
        feature_list_dense_types: _Types,
        feature_list_dense_shapes: _Shapes,
    ) -> Kernel:
        features = Group(Ncontext_sparse, context_sparse_types, Tcontext_dense, context_dense_shapes)
        lists = Group(
            Nfeature_list_sparse,
            feature_list_sparse_types,
            feature_list_dense_types,
            feature_list_dense_shapes,
        )
        features.check_fixed(Ncontext_dense)
        lists.check_fixed(Nfeature_list_dense)

        def run(serialized: Array, optional: Array, *inputs: Any) -> _Outputs:
            *key_inputs, defaults, name = inputs
            _check_records(serialized, name, rank=0)
            shapes.with_rank(name.shape, 0, "debug_name")
            keys = list(map(_scalars, key_inputs))
            outputs = parse(
                serialized, features, [*keys[:2], []], defaults, lists, [*keys[2:], []], items(optional)
            )
            return [outputs[index] for index in _WITH_LISTS]

        return run
