"""Tensors to and from the bytes of gRPC messages."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from tailrace.core import dtypes, protos
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.protos import serving as messages
from tailrace.formats import tensors, varints
from tailrace.serving.grpc import codec
from tailrace.serving.settings import Limits

NUMERIC = [x for x in dtypes.ALL if x.size]


def tensor(dtype, *sizes, **fields):
    number = dtype if isinstance(dtype, int) else dtype.as_datatype_enum
    return protos.TensorProto(dtype=number, tensor_shape={"dim": [{"size": x} for x in sizes]}, **fields)


def decoded(proto, **limits):
    return codec.decode_inputs({"x": proto}, Limits(**limits))["x"]


def response(array, dtype, as_content=False):
    signature = protos.SignatureDef(outputs={"y": {"dtype": dtype.as_datatype_enum}})
    servable = SimpleNamespace(name="m", version=0, signature_defs={"serving_default": signature})
    data = codec.predict_response(servable, "", as_content, {"y": array})
    return messages.PredictResponse.FromString(data)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_outputs_survive_the_wire_in_both_forms(dtype):
    rng = np.random.default_rng(0)
    for shape in [(), (0, 3), (3, 2), (50, 7)]:
        bits = rng.integers(0, 2 if dtype.is_bool else 256, (*shape[::-1], dtype.size), np.uint8)
        array = bits.view(dtype.numpy)[..., 0].T  # It is not in row order.
        for as_content in (False, True):
            proto = response(array, dtype, as_content).outputs["y"]
            assert proto.dtype == dtype.as_datatype_enum and proto.HasField("tensor_shape")
            assert bool(proto.tensor_content) == (as_content and array.size > 0)
            found = decoded(proto)
            assert (found.dtype, found.shape) == (array.dtype, shape)
            with np.errstate(invalid="ignore"):
                is_number = array == array  # A protobuf runtime may quieten a NaN.
            assert found[is_number].tobytes() == array[is_number].tobytes()


def test_a_response_names_its_model_and_lists_strings():
    answer = response(np.array([[b"a", b"\xff\0"]], object), dtypes.string, as_content=True)
    assert answer.outputs["y"] == tensor(dtypes.string, 1, 2, string_val=[b"a", b"\xff\0"])
    assert answer.model_spec == messages.ModelSpec(name="m", version={}, signature_name="serving_default")


@pytest.mark.parametrize("bits", [0, 7, 8, 14, 15, 31, 63, 64])
def test_arrays_of_varints_match_the_loop(bits):
    rng = random.Random(bits)
    values = [(1 << bits) - 1, *(rng.getrandbits(rng.randint(0, bits)) for _ in range(200))]
    assert varints.encode_array(np.array(values, np.uint64)) == varints.encode(values)


@pytest.mark.parametrize(
    ("proto", "expected"),
    [
        (tensor(dtypes.float32, 2, 2, float_val=[1, 2]), [[1, 2], [2, 2]]),
        (tensor(dtypes.int64, 3), [0, 0, 0]),
        (tensor(dtypes.int32, 1, int_val=[4, 5]), [4]),
        (tensor(dtypes.float16, 2, half_val=[0x3C00]), [1, 1]),
        (tensor(dtypes.string, 2, string_val=[b"a"]), [b"a", b"a"]),
        (tensor(dtypes.string, 2, tensor_content=b"\1\2abc"), [b"a", b"bc"]),
        (tensor(dtypes.bool_, 2, tensor_content=b"\0\7"), [False, True]),
    ],
)
def test_inputs_may_be_abbreviated(proto, expected):
    assert decoded(proto).tolist() == expected
    assert tensors.decode_tensor(proto).tolist() == expected


REFUSED = {
    "huge_fill": (tensor(dtypes.float32, 1 << 40, float_val=[1]), "limit"),
    "huge_but_empty": (tensor(dtypes.float32, 1 << 62, 0, 1 << 62), "limit"),
    "many_strings": (tensor(dtypes.string, 1 << 24, tensor_content=b"\0"), "strings"),
    "long_string_repeated": (tensor(dtypes.string, 1 << 20, string_val=[b"x" * 2000]), "limit"),
    "negative_length": (tensor(dtypes.float32, -1), "fully known"),
    "unknown_rank": (protos.TensorProto(dtype=1, tensor_shape={"unknown_rank": True}), "fully known"),
    "high_rank": (tensor(dtypes.float32, *[1] * 65), "rank"),
    "short_content": (tensor(dtypes.float32, 2, tensor_content=b"1234"), "8 bytes"),
    "half_a_complex": (tensor(dtypes.complex64, 1, scomplex_val=[1]), "pairs"),
    "variant": (tensor(dtypes.variant, variant_val=[{}]), "DT_VARIANT"),
    "resource": (tensor(dtypes.resource, resource_handle_val=[{"name": "v"}]), "DT_RESOURCE"),
    "reference": (tensor(101), "DT_FLOAT_REF"),
    "no_dtype": (tensor(0), "DT_INVALID"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_bad_inputs_are_refused(name):
    proto, reason = REFUSED[name]
    with pytest.raises(InvalidArgumentError, match=f"^tensor parsing error: x: .*{reason}"):
        decoded(proto)


def test_a_tiny_message_cannot_fill_more_than_a_request_may_hold():
    assert decoded(tensor(dtypes.float32, 250, float_val=[1]), request_bytes=1000).nbytes == 1000
    assert decoded(tensor(dtypes.int64, 900, int64_val=[1] * 900), request_bytes=1000).nbytes == 7200
    with pytest.raises(InvalidArgumentError, match="exceed the limit"):
        decoded(tensor(dtypes.float32, 500, float_val=[1]), request_bytes=1000)


def test_the_limit_is_on_all_inputs_together():
    inputs = {"a": tensor(dtypes.float32, 20), "b": tensor(dtypes.float32, 5)}
    assert len(codec.decode_inputs(inputs, Limits(tensor_bytes=100))) == 2
    with pytest.raises(InvalidArgumentError, match="99 bytes"):
        codec.decode_inputs(inputs, Limits(tensor_bytes=99))


def test_fields_are_counted_before_a_large_request_is_parsed(monkeypatch):
    monkeypatch.setattr(codec, "MOST_FIELDS", 40)
    request = messages.PredictRequest(inputs={"x": tensor(dtypes.float32, 500, float_val=range(500))})
    assert codec.parse(type(request), request.SerializeToString()) == request
    request.inputs["x"].variant_val.add(tensors=[{}] * 40)
    with pytest.raises(InvalidArgumentError, match="more than 40"):
        codec.parse(type(request), request.SerializeToString())


def test_damaged_requests_are_decoded_or_refused(monkeypatch):
    monkeypatch.setattr(codec, "MOST_FIELDS", 60)
    rng, refused = random.Random(0), 0
    inputs = {
        "a": tensor(dtypes.int64, 2, 3, int64_val=[-1, 300]),
        "b": tensor(dtypes.string, 2, tensor_content=b"\1\2abc"),
        "c": tensor(dtypes.float16, 2, half_val=[1, 2]),
        "d": tensor(dtypes.complex128, 2, dcomplex_val=[1, 2, 3, 4]),
    }
    whole = messages.PredictRequest(model_spec={"name": "m"}, inputs=inputs).SerializeToString(
        deterministic=True
    )
    assert len(whole) > 2 * codec.MOST_FIELDS
    for _ in range(3000):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([1, 1, 1, 0, 9])] = [
                rng.choice([rng.randrange(256), rng.randrange(26)])
            ]
        try:
            request = codec.parse(messages.PredictRequest, bytes(data))
            arrays = codec.decode_inputs(request.inputs, Limits(tensor_bytes=1 << 16))
            assert sum(x.nbytes for x in arrays.values() if x.dtype != object) <= 1 << 16
        except InvalidArgumentError:
            refused += 1
    assert 500 < refused < 2900
