"""Ops that turn each string into another form of the same data."""

from google.protobuf import json_format

from tailrace.core import protos
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.formats import streams
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text.string_arrays import check_room, each, quote


@op("bytes: string -> output: string", compression_type="")
class DecodeCompressed:
    shape = same_shape

    @staticmethod
    def kernel(compression_type: str) -> Kernel:
        def inflate(data: bytes) -> bytes:
            blocks, size = [], 0
            for block in streams.inflated([data], compression_type, "the string"):
                blocks.append(block)
                check_room(size := size + len(block), "the inflated string")
            return b"".join(blocks)

        return each(inflate) if streams.checked_compression(compression_type) else lambda x: x


def _from_json(text: bytes) -> bytes:
    try:
        return json_format.Parse(text, protos.Example()).SerializeToString(deterministic=True)
    except (json_format.ParseError, ValueError, TypeError, RecursionError) as error:
        raise InvalidArgumentError(f"{quote(text)} is not an Example in JSON: {error!s:.300}") from None


@op("json_examples: string -> binary_examples: string")
class DecodeJSONExample:
    shape = same_shape

    @staticmethod
    def kernel() -> Kernel:
        return each(_from_json)
