import numpy as np
from google.protobuf import descriptor_pb2, text_format

from tests.support.cases import case, f32, i32, i64, strings

FILE = """file { name: "a" message_type { name: "M"
    field { name: "id" number: 1 type: TYPE_SINT32 label: LABEL_OPTIONAL default_value: "7" }
    field { name: "x" number: 2 type: TYPE_FLOAT label: LABEL_REPEATED options { packed: true } }
    field { name: "name" number: 3 type: TYPE_STRING label: LABEL_OPTIONAL default_value: "none" }
    field { name: "parts" number: 4 type: TYPE_MESSAGE type_name: "M" label: LABEL_REPEATED }
} }"""
SOURCE = b"bytes://" + text_format.Parse(FILE, descriptor_pb2.FileDescriptorSet()).SerializeToString()
OWN = {"message_type": "M", "descriptor_source": SOURCE}
TYPES = {"name": "string", "id": "int64", "x": "float32", "parts": "string"}
MESSAGES = strings(
    [[b"\x08\x01\x08\x03\x15\0\0\x80?\x12\x04\0\0\0@", b""], [b"\x1a\x01a", b'"\x02\x08\x02"\0']]
)


def decode(x, types=TYPES, **attrs):
    return case("DecodeProtoV2", x, field_names=list(types), output_types=list(types.values()), **OWN | attrs)


def encode(sizes):
    values = [i64([[-2], [5]]), f32([[1, 2], [3, 4]]), strings([[b"\x08\x02"], [b""]])]
    return case("EncodeProto", i32(sizes), values, field_names=["id", "x", "parts"], **OWN)


CASES = {
    "last_value_defaults_and_padding": decode(MESSAGES),
    "sanitized": decode(MESSAGES[0, 0, ...], sanitize=True),
    "text": decode(strings([b"id: 3 x: 1 x: 2"]), message_format="text"),
    "built_in_type": decode(
        strings(b"\x08\x01"),
        {"dtype": "int32"},
        message_type="tensorflow.TensorProto",
        descriptor_source="local://",
    ),
    "unknown_type": decode(MESSAGES, message_type="N"),
    "unknown_field": decode(MESSAGES, {"y": "int32"}),
    "wrong_dtype": decode(MESSAGES, {"x": "int32"}),
    "truncated": decode(strings([b"\x1a\x05a"])),
    "encode": encode([[1, 2, 1], [0, 0, 1]]),
    "more_than_there_are": encode([[1, 3, 1], [0, 0, 1]]),
    "sizes_of_another_shape": encode(np.ones((2, 2))),
}
