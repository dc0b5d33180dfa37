"""Find the features that a model parses out of an input of serialized tf.Examples."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Function, Node, Output
from tailrace.ops.io.examples import group_of, listed_keys
from tailrace.ops.io.feature_columns import Layout

_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")
_SEQUENCE_PARSERS = ("ParseSequenceExample", "ParseSequenceExampleV2", "ParseSingleSequenceExample")
# Ops whose outputs hold their first input's strings, besides those that declare it.
_CARRIERS = ("Identity", "EnsureShape", "Reshape", "Squeeze", "ExpandDims")
_LIST_CARRIERS = ("TensorListFromTensor", "TensorListGetItem")


class Feature(NamedTuple):
    key: bytes
    dtype: DType
    shape: shapes.Dims
    is_required: bool
    default: Array | None = None  # If it has one, and that is a constant.


def features_of(function: Function, param: Output) -> dict[str, Feature] | None:
    """By name, or None if the prepared function does not parse it. SequenceExamples give none."""
    if not (parsers := list(_parsers(function, {param}))):
        return None
    found: dict[str, Feature] = {}
    for node in parsers if all(node.op_name in _PARSERS for node in parsers) else ():
        for feature in _parsed_by(node):
            name = feature.key.decode(errors="surrogateescape")
            if name not in found or feature.is_required:
                found[name] = feature
    return found


def _parsers(function: Function, records: set[Output]) -> Iterator[Node]:
    for node in function.nodes:
        if records.isdisjoint(node.inputs):
            continue
        if node.op_name in _PARSERS + _SEQUENCE_PARSERS:
            if node.inputs[0] in records:
                yield node
        elif node.role in (OpRole.WHILE, OpRole.IF, OpRole.CASE):
            arguments = node.inputs if node.role is OpRole.WHILE else node.inputs[1:]
            for inner in node.functions:
                passed = zip(inner.params, arguments, strict=False)
                yield from _parsers(inner, {param for param, x in passed if x in records})
        elif node.op.moves or node.op_name in _CARRIERS + _LIST_CARRIERS:
            records.update(x for x in node.outputs if x.dtype in (dtypes.string, dtypes.variant))


def _constants(tensors: Sequence[Output]) -> list[Array | None]:
    function = Function("constants", [], tensors)
    return [static.value for static in function.infer([])]


def _parsed_by(node: Node) -> Iterator[Feature]:
    group = group_of(node.attrs)
    first_default = len(node.inputs) - len(group.dense_types)
    if node.op_name == "ParseSingleExample":
        keys = listed_keys(node.attrs)
    else:
        given = _constants(node.inputs[2:first_default])
        keys = [value.ravel().tolist() for value in given if value is not None]
        if len(keys) < len(given):  # They are known only when it runs.
            return
        if node.op_name == "ParseExample":
            every = [key for own in keys for key in own]
            keys = [every[: group.sparse_count], every[group.sparse_count :], []]
    defaults = iter(_constants(node.inputs[first_default:]))
    for wanted in group.wanted(keys, is_list=False):
        default = next(defaults) if wanted.layout in (Layout.FIXED, Layout.PADDED) else None
        if wanted.layout is Layout.FIXED:
            is_required = default is not None and not default.size
            yield Feature(wanted.key, wanted.dtype, wanted.dims, is_required, default)
        else:
            yield Feature(wanted.key, wanted.dtype, (None, *wanted.dims), False)
