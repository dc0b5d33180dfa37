"""Strings as containers of binary data: base64, raw numbers and serialized tensors."""

import binascii
import re

import numpy as np

from tailrace.core import dtypes, protos, shapes
from tailrace.core.attrs import ANY, COMPLEX, FLOATS, SIGNED
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.formats.tensors import decode_array_shape, decode_tensor, encode_tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import (
    no_gradient,
)
from tailrace.ops.common.shape_functions import same_shape, scalar_shape
from tailrace.ops.text.string_arrays import each, items, quote, scalar_text

_TO_WEB = bytes.maketrans(b"+/", b"-_")
_FROM_WEB = bytes.maketrans(b"-_", b"+/")
_BASE64 = re.compile(rb"([-\w]*+)(={0,2})")
_RAW_TYPES = FLOATS | SIGNED | dtypes.uint8 | dtypes.uint16


@op("input: string -> output: string", pad=False)
class EncodeBase64:
    shape = same_shape

    @staticmethod
    def kernel(pad: bool) -> Kernel:
        dropped = b"\n" if pad else b"\n="
        return each(lambda data: binascii.b2a_base64(data).translate(_TO_WEB, dropped))


def _from_base64(text: bytes) -> bytes:
    match = _BASE64.fullmatch(text)
    if not match or len(text) % 4 == 1 or (match[2] and len(text) % 4):
        raise InvalidArgumentError(
            f"{quote(text)} is not web-safe base64", fix="encode it with - and _ in place of + and /"
        )
    return binascii.a2b_base64(text.translate(_FROM_WEB) + b"==")


declare(
    "DecodeBase64",
    "input: string -> output: string",
    {},
    kernel=lambda: each(_from_base64),
    shape=same_shape,
)


def _values_in(size: int, dtype: DType) -> int:
    if size % dtype.size:
        raise InvalidArgumentError(f"{size} bytes are not a whole number of {dtype} values")
    return size // dtype.size


def _reinterpret(data: bytes, dtype: DType, little_endian: bool) -> Array:
    if dtype.is_bool:
        return np.frombuffer(data, np.uint8) != 0
    if little_endian:
        return np.frombuffer(data, dtype.numpy)
    word = dtype.size // 2 if dtype.is_complex else dtype.size
    return np.frombuffer(data, f"u{word}").byteswap().view(dtype.numpy)


@op("bytes: string -> output: out_type", out_type=_RAW_TYPES | COMPLEX | dtypes.bool_, little_endian=True)
class DecodeRaw:
    grad = no_gradient

    @staticmethod
    def shape(x: Static) -> Shape:
        return shapes.concatenate(x.shape, (None,))

    @staticmethod
    def compute(x: Array, *, out_type: DType, little_endian: bool) -> Array:
        records = items(x)
        if len(sizes := set(map(len, records))) > 1:
            raise InvalidArgumentError(
                f"the strings must be of one length, but have from {min(sizes)} to {max(sizes)} bytes",
                fix="give a fixed_length, to pad or cut them",
            )
        count = _values_in(max(sizes, default=0), out_type)
        return _reinterpret(b"".join(records), out_type, little_endian).reshape(*x.shape, count)


def _padded_count(length: int, dtype: DType) -> int:
    if length <= 0:
        raise InvalidArgumentError(f"fixed_length must be positive, but is {length}")
    return _values_in(length, dtype)


@op("input_bytes: string, fixed_length: int32 -> output: out_type", out_type=_RAW_TYPES, little_endian=True)
class DecodePaddedRaw:
    grad = no_gradient

    @staticmethod
    def shape(x: Static, fixed_length: Static, *, out_type: DType) -> Shape:
        length = operands.scalar(fixed_length, "fixed_length")
        return shapes.concatenate(x.shape, (None if length is None else _padded_count(length, out_type),))

    @staticmethod
    def compute(x: Array, fixed_length: Array, *, out_type: DType, little_endian: bool) -> Array:
        length = operands.scalar(fixed_length, "fixed_length")
        count = _padded_count(length, out_type)
        data = x.astype(f"S{length}").tobytes()
        return _reinterpret(data, out_type, little_endian).reshape(*x.shape, count)


@op("tensor: T -> serialized: string", T=ANY)
class SerializeTensor:
    shape = scalar_shape

    @staticmethod
    def kernel(T: DType) -> Kernel:
        return lambda x: encode_tensor(x, T).SerializeToString()


def _tensor_proto(serialized: Array, dtype: DType) -> protos.TensorProto:
    proto = protos.parse(protos.TensorProto, scalar_text(serialized, "serialized"), "the string")
    if proto.dtype != dtype.as_datatype_enum:
        raise InvalidArgumentError(
            f"the string holds {protos.dtype_name(proto.dtype)}, but out_type is {dtype}"
        )
    return proto


@op("serialized: string -> output: out_type", out_type=ANY - dtypes.resource - dtypes.variant)
class ParseTensor:
    grad = no_gradient

    @staticmethod
    def shape(serialized: Static, *, out_type: DType) -> Shape:
        operands.check_scalar(serialized, "serialized")
        if serialized.value is None:
            return None
        return decode_array_shape(_tensor_proto(serialized.value, out_type).tensor_shape)

    @staticmethod
    def kernel(out_type: DType) -> Kernel:
        return lambda serialized: decode_tensor(_tensor_proto(serialized, out_type))
