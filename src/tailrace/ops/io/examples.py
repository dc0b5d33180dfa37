"""The ops that parse Example and SequenceExample records. They differ in how they are told the keys."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, Attr, Types
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Strings, unpacked
from tailrace.ops.io.features import Group, Parser, output_shapes
from tailrace.ops.text.string_arrays import attr_bytes, scalar_text

_Outputs: TypeAlias = list[list[Any]]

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
# Which of the outputs of a `Parser` the older ops have.
_DENSE_AND_SPARSE = (0, 1, 2, 3)
_WITH_LISTS = (*_DENSE_AND_SPARSE, 6, 7, 8, 9)
_WITH_LENGTHS = (*_WITH_LISTS, 10)


def _scalars(keys: list[Strings]) -> list[bytes]:
    return [scalar_text(key, "a key") for key in keys]


def _items(x: Any) -> list[Any]:
    return unpacked(x).ravel().tolist()


def listed_keys(attrs: Attrs, prefix: str = "") -> list[list[bytes]]:
    """The sparse, dense and ragged keys of an op that has them as attributes."""
    return [
        [*map(attr_bytes, attrs.get(f"{prefix}{kind}_keys", ()))] for kind in ("sparse", "dense", "ragged")
    ]


def _check_records(serialized: Strings, names: Strings, rank: int | None = None) -> None:
    if rank is not None:
        shapes.with_rank(serialized.shape, rank, "serialized")
    if names.size and names.size != serialized.size:
        raise InvalidArgumentError(f"there are {names.size} names for {serialized.size} records")


def group_of(attrs: Attrs, prefix: str = "") -> Group:
    """The features that the attributes with this prefix describe. The ops spell two of those differently."""
    return Group(
        attrs["num_sparse" if "num_sparse" in attrs else f"N{prefix}sparse"],
        attrs[f"{prefix}sparse_types"],
        attrs[f"T{prefix}dense" if f"T{prefix}dense" in attrs else f"{prefix}dense_types"],
        attrs[f"{prefix}dense_shapes"],
        attrs.get(f"{prefix}ragged_value_types", ()),
        attrs.get(f"{prefix}ragged_split_types", ()),
    )


def sequence_groups(attrs: Attrs) -> tuple[Group, Group]:
    features, lists = group_of(attrs, "context_"), group_of(attrs, "feature_list_")
    features.check_fixed(attrs.get("Ncontext_dense", len(features.dense_types)))
    lists.check_fixed(attrs["Nfeature_list_dense"])
    return features, lists


def _described(attrs: Attrs, prefix: str) -> tuple[int, Sequence[Shape], int]:
    """The number of sparse features, the shapes of the dense ones, and the number of ragged ones."""
    names = "sparse_types", "dense_shapes", "ragged_value_types"
    sparse, dense, ragged = (attrs.get(prefix + name, ()) for name in names)
    return len(sparse), dense, len(ragged)


def _shape_function(rank: int | None, outputs: Sequence[int]) -> Callable[..., Any]:
    """For records of this rank, if the op insists on one."""

    def shape(serialized: Static, *_: Any, attrs: Attrs) -> list[list[Shape]]:
        batch = shapes.with_rank_at_most(serialized.shape, 1, "serialized")
        batch = batch if rank is None else shapes.with_rank(batch, rank, "serialized")
        features = output_shapes(batch, *_described(attrs, "" if "Tdense" in attrs else "context_"))
        sparse, dense, ragged = _described(attrs, "feature_list_")
        lists = output_shapes(batch, sparse, dense, ragged, steps=(None,))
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
    takes_packed = True
    shape = _shape_function(1, _DENSE_AND_SPARSE)

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        parse = Parser(group_of(attrs))

        def run(
            serialized: Strings,
            names: Strings,
            sparse: list[Strings],
            dense: list[Strings],
            defaults: list[Any],
        ) -> _Outputs:
            _check_records(serialized, names, rank=1)
            return parse(serialized, (_scalars(sparse), _scalars(dense), ()), defaults)[:4]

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
    takes_packed = True
    shape = _shape_function(None, range(6))

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        parse = Parser(group_of(attrs))

        def run(serialized: Strings, names: Strings, *inputs: Any) -> _Outputs:
            *keys, defaults = inputs
            _check_records(serialized, names)
            return parse(serialized, list(map(_items, keys)), defaults)[:6]

        return run


@op(
    f"serialized: string, dense_defaults: Tdense -> {_outputs('', 'num_sparse', 'Tdense')}",
    num_sparse=_COUNT,
    sparse_keys=_KEYS,
    dense_keys=_KEYS,
    **_EXAMPLE,
)
class ParseSingleExample:
    takes_packed = True
    shape = _shape_function(0, _DENSE_AND_SPARSE)

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        parse, keys = Parser(group_of(attrs)), listed_keys(attrs)

        def run(serialized: Strings, defaults: list[Any]) -> _Outputs:
            shapes.with_rank(serialized.shape, 0, "serialized")
            return parse(serialized, keys, defaults)[:4]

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
    takes_packed = True
    shape = _shape_function(1, _WITH_LENGTHS)

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        parse = Parser(*sequence_groups(attrs))
        keys, list_keys = listed_keys(attrs, "context_"), listed_keys(attrs, "feature_list_")
        optional = set(map(attr_bytes, attrs["feature_list_dense_missing_assumed_empty"]))

        def run(serialized: Strings, names: Strings, defaults: list[Any]) -> _Outputs:
            _check_records(serialized, names, rank=1)
            outputs = parse(serialized, keys, defaults, list_keys, optional)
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
    takes_packed = True
    shape = _shape_function(None, range(14))

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        parse = Parser(*sequence_groups(attrs))

        def run(serialized: Strings, names: Strings, *inputs: Any) -> _Outputs:
            *keys, may_be_missing = map(_items, inputs[:-1])
            _check_records(serialized, names)
            shapes.merge_dim(
                len(may_be_missing), attrs["Nfeature_list_dense"], "the numbers of flags and of dense lists"
            )
            optional = set(compress(keys[4], may_be_missing))
            return parse(serialized, keys[:3], inputs[-1], keys[3:], optional)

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
    takes_packed = True
    shape = _shape_function(0, _WITH_LISTS)

    @staticmethod
    def kernel(attrs: Attrs) -> Kernel:
        parse = Parser(*sequence_groups(attrs))

        def run(serialized: Strings, optional: Strings, *inputs: Any) -> _Outputs:
            *key_inputs, defaults, name = inputs
            _check_records(serialized, name, rank=0)
            shapes.with_rank(name.shape, 0, "debug_name")
            keys = list(map(_scalars, key_inputs))
            outputs = parse(serialized, [*keys[:2], []], defaults, [*keys[2:], []], _items(optional))
            return [outputs[index] for index in _WITH_LISTS]

        return run
