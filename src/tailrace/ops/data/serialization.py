"""Elements and the positions of cursors, as bytes.

A component is a TensorProto, as TensorFlow writes it. A position is in a format of our own, since it
describes our cursors: a vector of strings, of which the first is JSON that refers to the others by number.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tailrace.core import dtypes, protos
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import DataLossError, FailedPreconditionError, UnimplementedError
from tailrace.formats.tensors import SavedVariant, decode_tensor, encode_shape, encode_tensor, stored_dtype
from tailrace.ops.data.cursors import State
from tailrace.ops.data.sources import Elements
from tailrace.ops.lists.variants import Optional, Ragged
from tailrace.ops.sparse.serialization import SparsePart

_FORMAT, _VERSION = "tailrace iterator", 1
_TENSOR, _WINDOW = "tensorflow::Tensor", "tailrace::Window"


def _as_saved(value: Any) -> SavedVariant:
    match value:
        case SavedVariant():
            return value
        case Ragged(splits, values):
            return SavedVariant("RaggedTensorVariant", b"", (*splits, values))
        case SparsePart(array):
            return SavedVariant(_TENSOR, b"", (array,))
        case Optional(components):
            held = tuple(x for _, x in components or ())
            return SavedVariant("tensorflow::data::Optional", bytes([components is not None]), held)
        case Elements() if all(len(element) == 1 for element in value.elements):
            return SavedVariant(_WINDOW, b"", tuple(x for (x,) in value.elements))
    raise UnimplementedError(f"an element holds a {type(value).__name__}, which cannot be stored")


def _as_proto(x: Array, dtype: DType | None = None) -> protos.TensorProto:
    if dtype is not dtypes.variant and (not x.dtype.hasobject or all(type(item) is bytes for item in x.flat)):
        return encode_tensor(x, dtype)
    proto = protos.TensorProto(dtype=dtypes.variant.as_datatype_enum, tensor_shape=encode_shape(x.shape))
    for saved in map(_as_saved, x.flat):
        tensors = map(_as_proto, saved.tensors)
        proto.variant_val.add(type_name=saved.type_name, metadata=saved.metadata, tensors=tensors)
    return proto


def encode_component(x: Array, dtype: DType | None = None) -> bytes:
    return _as_proto(x, dtype).SerializeToString()


def _revived(x: Array) -> Array:
    """The variants that ops do not open by themselves."""
    if stored_dtype(x) is not dtypes.variant:
        return x

    def revive(saved: SavedVariant) -> Any:
        if saved.type_name == _TENSOR and len(saved.tensors) == 1:
            return SparsePart(saved.tensors[0], stored_dtype(saved.tensors[0]))
        tensors = tuple(map(_revived, saved.tensors))
        return Elements([(x,) for x in tensors]) if saved.type_name == _WINDOW else saved

    return np.fromiter(map(revive, x.flat), object, x.size).reshape(x.shape)


def decode_component(data: bytes) -> Array:
    return _revived(decode_tensor(protos.parse(protos.TensorProto, data, "a stored element")))


def encode_state(state: State) -> Array:
    parts = [b""]

    def set_aside(value: Array | bytes) -> dict[str, int]:
        parts.append(value if isinstance(value, bytes) else encode_component(value))
        return {"bytes" if isinstance(value, bytes) else "array": len(parts) - 1}

    parts[0] = json.dumps([_FORMAT, _VERSION, state], default=set_aside).encode()
    return np.fromiter(parts, object, len(parts))


def decode_state(parts: Sequence[bytes]) -> State:
    def fetch(reference: dict[str, int]) -> Array | bytes:
        return (
            parts[reference["bytes"]] if "bytes" in reference else decode_component(parts[reference["array"]])
        )

    try:
        name, version, state = json.loads(parts[0], object_hook=fetch)
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise DataLossError(f"the saved position of the iterator is damaged: {error}") from None
    if (name, version) != (_FORMAT, _VERSION):
        raise FailedPreconditionError(
            f"the iterator was saved in format {version}, but this tailrace reads format {_VERSION}",
            fix="restore it with the tailrace that saved it, or leave it out of the Checkpoint",
        )
    return state
