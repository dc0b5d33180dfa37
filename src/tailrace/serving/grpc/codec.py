"""From the bytes of a gRPC request to arrays, and from results to the bytes of a response.

A message can describe far more than it holds: two bytes make an empty tensor, and one value can fill any
shape. So fields are counted before a large request is parsed, and shapes are checked before tensors are made.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tailrace.core import dtypes, protos, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import DataLossError, InvalidArgumentError, OpError
from tailrace.core.protos import serving as messages
from tailrace.formats import tensors, varints
from tailrace.serving.servables.inference import DEFAULT_SIGNATURE, Classified
from tailrace.serving.servables.servable import Servable
from tailrace.serving.settings import Limits

MOST_FIELDS = 1 << 20  # Each string or example is one, and so is a packed list of any length.
MOST_INPUTS = 10_000
LONGEST_NAMES = 4096

_HIGHEST_RANK = 64
_INPUT_DTYPES = {x.as_datatype_enum: x for x in dtypes.ALL if x.is_numpy_compatible}
_STORES_QUANTIZED = frozenset(x.numpy for x in dtypes.ALL if x.is_quantized)
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 3: 0, 4: 0, 5: 4}
_OUTPUTS, _ENTRY_KEY, _ENTRY_VALUE, _TENSOR_CONTENT = 1, 1, 2, 4  # field numbers


def parse(cls: Any, data: bytes) -> Any:
    try:
        if len(data) > 2 * MOST_FIELDS:
            _count_fields(data, cls.DESCRIPTOR)
        return cls.FromString(data)
    except (DecodeError, UnicodeDecodeError, DataLossError):
        raise InvalidArgumentError(
            f"the request is not a valid {cls.DESCRIPTOR.name}",
            fix="send it with stubs that were generated from TF Serving's .proto files",
        ) from None


def _count_fields(data: bytes, descriptor: Any) -> None:
    spans, left = [(descriptor, 0, len(data))], MOST_FIELDS
    while spans:
        descriptor, at, stop = spans.pop()
        inner = {x.number: x.message_type for x in descriptor.fields if x.message_type}
        while at < stop:
            if (left := left - 1) < 0:
                raise InvalidArgumentError(
                    f"the request has more than {MOST_FIELDS} strings, examples and other fields",
                    fix="split it into smaller requests",
                )
            tag, at = (data[at], at + 1) if data[at] < 0x80 else varints.read(data, at)
            if tag & 7 in _FIXED_SIZES:
                at += _FIXED_SIZES[tag & 7]
                continue
            value, at = (data[at], at + 1) if at < stop and data[at] < 0x80 else varints.read(data, at)
            if tag & 7 != _VARINT:
                if tag & 7 != _DELIMITED or at + value > stop:
                    raise DecodeError
                if value and tag >> 3 in inner:
                    spans.append((inner[tag >> 3], at, at + value))
                at += value


def check_name_size(size: int) -> None:
    """Names are kept, and quoted in errors."""
    if size > LONGEST_NAMES:
        raise InvalidArgumentError(f"a name in the request is longer than {LONGEST_NAMES} bytes")


def decode_inputs(inputs: Mapping[str, Any], limits: Limits) -> dict[str, Array]:
    if len(inputs) > MOST_INPUTS:
        raise InvalidArgumentError(f"the request has {len(inputs)} inputs, and the limit is {MOST_INPUTS}")
    arrays, size, strings, most = {}, 0, 0, min(limits.tensor_bytes, limits.request_bytes)
    for key in inputs:
        check_name_size(len(key))
        try:
            proto = inputs[key]
            if (dtype := _INPUT_DTYPES.get(proto.dtype)) is None:
                raise InvalidArgumentError(
                    f"a request cannot hold a tensor of dtype {protos.dtype_name(proto.dtype)}",
                    fix="set the dtype that the model's metadata gives",
                )
            if len(described := proto.tensor_shape.SerializeToString()) > LONGEST_NAMES:
                raise InvalidArgumentError(f"its shape takes more than {LONGEST_NAMES} bytes")
            shape, count = _shape_and_count(described)
            if dtype.size:
                size += count * dtype.size
            elif (strings := strings + count) > MOST_FIELDS:
                raise _too_large(shape, f"{MOST_FIELDS} strings")
            elif 0 < (listed := len(proto.string_val)) < count:
                size += (count - listed) * len(proto.string_val[-1])
            if size > most and size > (most := _most_decoded_bytes(inputs, limits)):
                raise _too_large(shape, f"{most} bytes")
            arrays[key] = tensors.decode_values(proto, dtype, shape)
        except OpError as error:
            raise InvalidArgumentError(f"tensor parsing error: {key}: {error.cause}", fix=error.fix) from None
    return arrays


def _most_decoded_bytes(inputs: Mapping[str, Any], limits: Limits) -> int:
    """A byte on the wire makes at most eight. Filling a shape may add only what a request could have sent."""
    sent = sum(proto.ByteSize() for proto in inputs.values())
    return min(limits.tensor_bytes, 8 * sent + limits.request_bytes)


@lru_cache(1024)
def _shape_and_count(described: bytes) -> tuple[tuple[int, ...], int]:
    """The count leaves out empty dimensions, which a model may well drop."""
    proto = protos.TensorShapeProto.FromString(described)
    shape = tuple(dim.size for dim in proto.dim)
    if len(shape) > _HIGHEST_RANK:
        raise InvalidArgumentError(f"its rank is {len(shape)}, and the limit is {_HIGHEST_RANK}")
    if proto.unknown_rank or min(shape, default=0) < 0:
        raise InvalidArgumentError("its shape must be fully known", fix="give the length of each dimension")
    return shape, math.prod(filter(None, shape))


def _too_large(shape: tuple[int, ...], limit: str) -> OpError:
    return InvalidArgumentError(
        f"with its shape of {shapes.show(shape)}, the inputs exceed the limit of {limit}",
        fix="split the request into smaller ones",
    )


def predict_response(
    servable: Servable, signature: str, as_content: bool, outputs: Mapping[str, Array]
) -> bytes:
    """Numbers go straight from the arrays to the wire, since filling a repeated field is slow."""
    parts = [_predict_spec(servable.name, servable.version, signature)]
    for key, array in outputs.items():
        dtype = _dtype_of(array.dtype)
        if array.dtype in _STORES_QUANTIZED:
            declared = servable.signature_defs[signature or DEFAULT_SIGNATURE].outputs[key].dtype
            dtype = stated if (stated := _INPUT_DTYPES.get(declared, dtype)).is_quantized else dtype
        if not dtype.size:
            tensor = tensors.encode_tensor(array, dtype).SerializeToString()
            parts += _entry_head(key, len(tensor)), tensor
        else:
            field, values = (
                (_TENSOR_CONTENT, array.tobytes()) if as_content else tensors.listed_field(array, dtype)
            )
            parts += _output_head(key, dtype, array.shape, field, len(values)), values
    return b"".join(parts)


_dtype_of = lru_cache(dtypes.from_numpy)


@lru_cache(1024)
def _predict_spec(name: str, version: int, signature: str) -> bytes:
    """Joining serialized messages merges them."""
    return messages.PredictResponse(model_spec=_spec(name, version, signature)).SerializeToString()


@lru_cache(4096)
def _output_head(key: str, dtype: DType, shape: tuple[int, ...], field: int, size: int) -> bytes:
    """All of an entry of `outputs` but the `size` bytes of its values."""
    proto = protos.TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=tensors.encode_shape(shape))
    tensor = proto.SerializeToString() + varints.field_head(field, size)
    return _entry_head(key, len(tensor) + size) + tensor


def _entry_head(key: str, size: int) -> bytes:
    name = key.encode()
    entry = varints.field_head(_ENTRY_KEY, len(name)) + name + varints.field_head(_ENTRY_VALUE, size)
    return varints.field_head(_OUTPUTS, len(entry) + size) + entry


def _spec(name: str, version: int, signature: str) -> dict[str, Any]:
    return {"name": name, "version": {"value": version}, "signature_name": signature or DEFAULT_SIGNATURE}


def classify_response(servable: Servable, signature: str, result: Classified) -> bytes:
    response = messages.ClassificationResponse(model_spec=_spec(servable.name, servable.version, signature))
    _add_classes(response.result, result)
    return response.SerializeToString()


def regress_response(servable: Servable, signature: str, result: Array) -> bytes:
    response = messages.RegressionResponse(model_spec=_spec(servable.name, servable.version, signature))
    _add_values(response.result, result)
    return response.SerializeToString()


def multi_inference_response(
    servable: Servable, signatures: Sequence[str], results: Sequence[Classified | Array]
) -> bytes:
    response = messages.MultiInferenceResponse()
    for signature, result in zip(signatures, results, strict=True):
        answer = response.results.add(model_spec=_spec(servable.name, servable.version, signature))
        if isinstance(result, Classified):
            _add_classes(answer.classification_result, result)
        else:
            _add_values(answer.regression_result, result)
    return response.SerializeToString()


def _add_classes(message: Any, result: Classified) -> None:
    message.SetInParent()
    shape = next(x.shape for x in result if x is not None)
    labels = np.full(shape, b"", object) if result.labels is None else result.labels
    scores = np.zeros(shape) if result.scores is None else result.scores
    for row in zip(labels.tolist(), scores.tolist(), strict=True):
        add = message.classifications.add().classes.add
        for label, score in zip(*row, strict=True):
            try:
                add(label=label, score=score)
            except ValueError:
                raise InvalidArgumentError(
                    f"the class label {label[:100]!r} is not UTF-8, which a response requires",
                    fix="call Predict, which gives the labels as bytes",
                ) from None


def _add_values(message: Any, values: Array) -> None:
    message.SetInParent()
    add = message.regressions.add
    for value in values.tolist():
        add(value=value)
