"""Nested Python values, as a SavedModel stores the arguments and results of its functions."""

import inspect
from collections import namedtuple
from collections.abc import Mapping
from functools import lru_cache
from inspect import Parameter
from typing import Any

import numpy as np

from tailrace.api.values.composite import (
    IndexedSlicesSpec,
    RaggedTensorSpec,
    SparseTensorSpec,
    as_parts,
    spec_of,
)
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import REGISTERED, TypeSpec, registered_name
from tailrace.core import dtypes, nest, protos
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor
from tailrace.formats.tensors import decode_shape, decode_tensor, encode_shape, encode_tensor

ANY_ARGUMENTS = inspect.Signature(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)
_DATA_SPECS = ("DatasetSpec", "IteratorSpec", "OptionalSpec", "tf.NoneTensorSpec")
_PLAIN_FIELDS = {bool: "bool_value", int: "int64_value", float: "float64_value", str: "string_value"}


class UnsaveableError(UnimplementedError):
    """A value has no form in the file."""


class VariableSpec(TensorSpec):
    """An argument that is a variable, which the function takes by its handle."""

    def __init__(self, held: TensorSpec, trainable: bool = True) -> None:
        super().__init__((), dtypes.resource)
        self.held, self.trainable = held, trainable


def expanded(value: Any) -> Any:
    """With a TensorSpec for each tensor of a composite."""
    return nest.map_leaves(as_parts, value, expand_composites=False)


def decode(proto: protos.StructuredValue) -> Any:
    kind = proto.WhichOneof("kind")
    value: Any = getattr(proto, kind) if kind else None
    match kind:
        case None | "none_value":
            return None
        case "list_value":
            return list(map(decode, value.values))
        case "tuple_value":
            return tuple(map(decode, value.values))
        case "dict_value":
            return {key: decode(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            fields = tuple(pair.key for pair in value.values)
            return _named_tuple(value.name, fields)(*(decode(pair.value) for pair in value.values))
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return TensorSpec(decode_shape(value.shape), dtypes.from_enum(value.dtype), value.name or None)
        case "type_spec_value":
            return _decode_type_spec(value)
        case "tensor_shape_value":
            return TensorShape(decode_shape(value))
        case "tensor_dtype_value":
            return dtypes.from_enum(value)
        case "tensor_value":
            return Tensor(decode_tensor(value), dtypes.from_enum(value.dtype))
        case "numpy_value":
            return decode_tensor(value)
    return value


@lru_cache(maxsize=256)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    cls = namedtuple("Saved", fields, rename=True)  # type: ignore[misc]
    cls.__name__ = cls.__qualname__ = name.replace("\0", "")
    return cls


def _decode_type_spec(proto: protos.TypeSpecProto) -> Any:
    state, kind = decode(proto.type_state), proto.type_spec_class
    try:
        if kind == proto.SPARSE_TENSOR_SPEC:
            return SparseTensorSpec(*state)
        if kind == proto.RAGGED_TENSOR_SPEC:
            return RaggedTensorSpec(*state) if state[2] else TensorSpec(*state[:2])
        if kind == proto.VARIABLE_SPEC:
            return VariableSpec(TensorSpec(*state[:2]), *state[2:3])
        if kind == proto.INDEXED_SLICES_SPEC:
            return IndexedSlicesSpec(*state)
        if proto.type_spec_class_name in _DATA_SPECS:
            from tailrace.api.data import DatasetSpec, IteratorSpec
            from tailrace.api.data.optional import OptionalSpec  # These imports register NoneTensorSpec too.

            for spec_class in (DatasetSpec, IteratorSpec, OptionalSpec):
                if proto.TypeSpecClass.Value(spec_class.saved_as) == kind:
                    return spec_class(*state)
        if (
            kind in (proto.REGISTERED_TYPE_SPEC, proto.EXTENSION_TYPE_SPEC)
            and proto.type_spec_class_name in REGISTERED
        ):
            return REGISTERED[proto.type_spec_class_name]._deserialize(state)
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise InvalidArgumentError(f"a saved {proto.type_spec_class_name} is malformed: {error}") from None
    # The class of any other composite exists only in the program that saved it. Its tensors stand for it.
    return tuple(leaf for leaf in nest.flatten(expanded(state))[0] if isinstance(leaf, TensorSpec))


def encode(value: Any) -> protos.StructuredValue:
    proto, value = protos.StructuredValue(), spec_of(value)
    if value is None:
        proto.none_value.SetInParent()
    elif field := next((name for kind, name in _PLAIN_FIELDS.items() if isinstance(value, kind)), None):
        try:
            setattr(proto, field, value)
        except ValueError:
            raise UnsaveableError(f"the value {value!r} cannot be saved") from None
    elif isinstance(value, VariableSpec) or (
        isinstance(value, TypeSpec) and not isinstance(value, TensorSpec)
    ):
        proto.type_spec_value.CopyFrom(encode_type_spec(value))
    elif isinstance(value, TensorSpec):
        spec = proto.tensor_spec_value
        spec.name, spec.dtype = value.name or "", value.dtype.as_datatype_enum
        spec.shape.CopyFrom(encode_shape(value.shape.lengths))
    elif isinstance(value, TensorShape):
        proto.tensor_shape_value.CopyFrom(encode_shape(value.lengths))
    elif isinstance(value, DType):
        proto.tensor_dtype_value = value.as_datatype_enum
    elif isinstance(value, Tensor):
        proto.tensor_value.CopyFrom(encode_tensor(np.asarray(value), value.dtype))
    elif isinstance(value, np.ndarray | np.generic):
        proto.numpy_value.CopyFrom(encode_tensor(np.asarray(value)))
    else:
        _encode_container(value, proto)
    return proto


def _encode_container(value: Any, proto: protos.StructuredValue) -> None:
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        proto.named_tuple_value.name = type(value).__name__
        for key, item in zip(value._fields, value, strict=True):
            proto.named_tuple_value.values.add(key=key, value=encode(item))
    elif isinstance(value, list | tuple):
        sequence = proto.list_value if isinstance(value, list) else proto.tuple_value
        sequence.SetInParent()
        sequence.values.extend(map(encode, value))
    elif isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        proto.dict_value.SetInParent()
        for key, item in value.items():
            proto.dict_value.fields[key].CopyFrom(encode(item))
    else:
        kind = "dict with keys that are not strings" if isinstance(value, Mapping) else type(value).__name__
        raise UnsaveableError(
            f"a {kind} cannot be saved",
            fix="use tensors, numbers, strings and None, alone or in lists, tuples and dicts",
        )


def encode_type_spec(spec: Any) -> protos.TypeSpecProto:
    state: tuple[Any, ...]
    if isinstance(spec, SparseTensorSpec):
        kind, state, count = "SPARSE_TENSOR", (spec.shape, spec.dtype), 3
    elif isinstance(spec, RaggedTensorSpec):
        state = spec.shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype
        kind, count = "RAGGED_TENSOR", len(spec.components)
    elif isinstance(spec, VariableSpec):
        kind, state, count = "VARIABLE", (spec.held.shape, spec.held.dtype, spec.trainable, None), 1
    elif isinstance(spec, IndexedSlicesSpec):
        kind, state, count = "INDEXED_SLICES", spec._serialize(), len(spec.components)
    elif saved_as := getattr(spec, "saved_as", None):
        return protos.TypeSpecProto(
            type_spec_class=saved_as,
            type_state=encode(spec._serialize()),
            type_spec_class_name=type(spec).__name__,
            num_flat_components=1,
        )
    elif type(spec) in REGISTERED.values():
        return protos.TypeSpecProto(
            type_spec_class="EXTENSION_TYPE_SPEC"
            if hasattr(spec, "_fields_of_type")
            else "REGISTERED_TYPE_SPEC",
            type_state=encode(spec._serialize()),
            type_spec_class_name=registered_name(type(spec)),
            num_flat_components=len(nest.flatten(as_parts(spec))[0]),
        )
    else:
        raise UnsaveableError(
            f"a value of {type(spec).__qualname__} cannot be saved", fix="give an extension type a `__name__`"
        )
    return protos.TypeSpecProto(
        type_spec_class=f"{kind}_SPEC",
        type_state=encode(state),
        type_spec_class_name=f"{kind.title().replace('_', '')}Spec",
        num_flat_components=count,
    )


def decode_signature(spec: protos.FunctionSpec) -> inspect.Signature:
    """The Python parameters of a saved function, without `self`."""
    try:
        names, varargs, varkw, defaults, keyword_only, keyword_defaults, *_ = decode(spec.fullargspec)
        given = dict(zip(reversed(names), reversed(defaults or ()), strict=False)) | (keyword_defaults or {})
        kinds = {
            Parameter.POSITIONAL_OR_KEYWORD: names[1:] if spec.is_method or names[:1] == ["self"] else names,
            Parameter.VAR_POSITIONAL: [varargs] if varargs else [],
            Parameter.KEYWORD_ONLY: keyword_only or [],
            Parameter.VAR_KEYWORD: [varkw] if varkw else [],
        }
        return inspect.Signature(
            [
                Parameter(name, kind, default=given.get(name, Parameter.empty))
                for kind, listed in kinds.items()
                for name in listed
            ]
        )
    except (TypeError, ValueError):  # None was saved, or its names are not Python's.
        return ANY_ARGUMENTS


def encode_signature(signature: inspect.Signature, input_signature: Any = None) -> protos.FunctionSpec:
    def named(*kinds: Any) -> list[str]:
        return [name for name, parameter in signature.parameters.items() if parameter.kind in kinds]

    defaults = {name: x.default for name, x in signature.parameters.items() if x.default is not x.empty}
    positional = named(Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    keyword_only = named(Parameter.KEYWORD_ONLY)
    described = inspect.FullArgSpec(
        args=positional,
        varargs=next(iter(named(Parameter.VAR_POSITIONAL)), None),
        varkw=next(iter(named(Parameter.VAR_KEYWORD)), None),
        defaults=tuple(defaults[name] for name in positional if name in defaults) or None,
        kwonlyargs=keyword_only,
        kwonlydefaults={name: defaults[name] for name in keyword_only if name in defaults} or None,
        annotations={},
    )
    return protos.FunctionSpec(fullargspec=encode(described), input_signature=encode(input_signature))
