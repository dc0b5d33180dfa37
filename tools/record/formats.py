"""Have TensorFlow write the files in tests/formats/recorded, and record what it reads from them.

It first checks that every field and enum value that TensorFlow declares in the files' messages is in
our .proto files, with the same name, number and type.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pool, text_format

from tailrace.core import dtypes, protos
from tests.formats.support import RECORDED, SNAPPY_SAMPLE, describe
from tools.oracle import tf

v1 = tf.compat.v1
MATRIX = np.arange(40, dtype=np.float32).reshape(10, 4)
STRINGS = np.array([[b"", b"a\0b\0"], [b"\xff" * 200, "é".encode()]], object)
V1_DTYPES = (
    "bool complex64 complex128 float16 float32 float64 int8 int16 int32 int64 uint8 uint16 qint32 string"
)
# No model file holds their messages, which have only the fields that tailrace uses, in the types it wants.
PARTIAL_SCHEMAS = {"config.proto", "example.proto", "kernels.proto"}

CONSTANTS = {
    "last_value_repeats": "dtype: DT_INT32 tensor_shape {dim {size: 2} dim {size: 3}} int_val: [1, 2]",
    "one_value_fills": "dtype: DT_FLOAT tensor_shape {dim {size: 2} dim {size: 2}} float_val: -0.0",
    "no_value_is_zero": "dtype: DT_HALF tensor_shape {dim {size: 2}}",
    "no_value_is_blank": "dtype: DT_STRING tensor_shape {dim {size: 2}}",
    "last_string_repeats": r"dtype: DT_STRING tensor_shape {dim {size: 3}} string_val: ['a', 'b\0']",
    "string_scalar": r"dtype: DT_STRING string_val: 'a\0'",
    "complex_pair_repeats": "dtype: DT_COMPLEX64 tensor_shape {dim {size: 3}} scomplex_val: [1, 2, 3, 4]",
    "surplus_is_ignored": "dtype: DT_INT64 tensor_shape {dim {size: 1}} int64_val: [7, 8]",
    "narrow_integers_wrap": "dtype: DT_INT8 tensor_shape {dim {size: 2}} int_val: [200, -129]",
    "half_is_bits": "dtype: DT_HALF tensor_shape {dim {size: 2}} half_val: [15360, 64512]",
    "bfloat16_is_bits": "dtype: DT_BFLOAT16 half_val: 16256",
    "float8_is_bytes": r"dtype: DT_FLOAT8_E5M2 tensor_shape {dim {size: 2}} float8_val: '<\xfc'",
    "largest_uint64": "dtype: DT_UINT64 uint64_val: 18446744073709551615",
    "empty": "dtype: DT_DOUBLE tensor_shape {dim {size: 0} dim {size: 3}}",
    "content_too_short": "dtype: DT_INT32 tensor_shape {dim {size: 2}} tensor_content: 'abcd'",
    "strings_too_short": r"dtype: DT_STRING tensor_shape {dim {size: 2}} tensor_content: '\1\5ab'",
    "unknown_length": "dtype: DT_FLOAT tensor_shape {dim {size: -1}}",
}
LISTED = {
    "DT_DOUBLE double_val": "[0.1, inf]",
    "DT_COMPLEX128 dcomplex_val": "[1, 2, 3, 4]",
    "DT_BOOL bool_val": "[false, true]",
    "DT_UINT32 uint32_val": "[1, 4294967295]",
    **{
        f"DT_{t} int_val": "[1, 100]"
        for t in ["UINT8", "INT16", "UINT16", "QINT8", "QUINT8", "QINT16", "QUINT16", "QINT32"]
    },
}


def check_schema():
    from tensorflow.core.protobuf import tensor_bundle_pb2  # noqa: F401
    from tensorflow.core.util import saved_tensor_slice_pb2  # noqa: F401

    def facts(message):
        for field in message.fields:
            target = field.message_type or field.enum_type
            yield field.name, field.number, field.type, field.is_repeated, field.has_presence
            yield field.name, target and target.full_name
            yield from ((value.name, value.number) for value in getattr(target, "values", ()))

    pending = [
        value.DESCRIPTOR for value in vars(protos).values() if isinstance(value, type(protos.GraphDef))
    ]
    seen = set()
    while pending:
        ours = pending.pop()
        if ours.full_name not in seen and ours.file.name not in PARTIAL_SCHEMAS:
            seen.add(ours.full_name)
            theirs = descriptor_pool.Default().FindMessageTypeByName(ours.full_name)
            if missing := set(facts(theirs)) - set(facts(ours)):
                sys.exit(f"{ours.full_name} lacks {missing}")
            pending += [field.message_type for field in ours.fields if field.message_type]


def samples():
    """A tensor of every dtype that holds plain values."""
    found = {"string": tf.constant(STRINGS)}
    for dtype in dtypes.ALL:
        if dtype.size:
            array = np.array([[0, 1, -2], [3, 96, -7]]).astype(dtype.numpy)
            array = array * (1 + 2j) if dtype.is_complex else array
            found[dtype.name] = tf.constant(array.view(tf.as_dtype(dtype.name).as_numpy_dtype))
    return found


def decoded_constants():
    def parse(text):
        return text_format.Parse(text, tf.make_tensor_proto(0).__class__())

    cases = {name: parse(text) for name, text in CONSTANTS.items()}
    for key, values in LISTED.items():
        dtype, field = key.split()
        cases[f"listed_{dtype}"] = parse(f"dtype: {dtype} tensor_shape {{dim {{size: 2}}}} {field}: {values}")
    for name, value in samples().items():
        cases[f"packed_{name}"] = parse("").FromString(serialize(value))
    return {name: [proto.SerializeToString().hex(), run_constant(proto)] for name, proto in cases.items()}


def run_constant(proto):
    """The runtime's decoding, which differs from that of tf.make_ndarray."""
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            return describe(session.run(tf.raw_ops.Const(value=proto, dtype=proto.dtype)))
    except (ValueError, tf.errors.InvalidArgumentError):
        return "InvalidArgumentError"


def serialize(tensor):
    if tensor.dtype.is_quantized or "float8" in tensor.dtype.name:  # SerializeTensor lacks these.
        return tf.make_tensor_proto(tensor.numpy(), tensor.dtype).SerializeToString()
    return tf.io.serialize_tensor(tensor).numpy()


def snappy_compressed():
    """TensorFlow's public builds never compress an index, but tf.data exposes the same codec."""
    from tensorflow.core.framework import dataset_pb2, tensor_pb2

    element = tf.raw_ops.CompressElement(components=[np.frombuffer(SNAPPY_SAMPLE, np.uint8)])
    variant = tensor_pb2.TensorProto.FromString(serialize(element))
    # The one variant follows its length, which takes two bytes.
    stored = tensor_pb2.VariantTensorDataProto.FromString(variant.tensor_content[2:])
    return dataset_pb2.CompressedElement.FromString(stored.metadata).data.hex()


def save(version, path, rows):
    """Each row is a name, a slice specification and a value."""
    names, specs, values = zip(*rows, strict=True)
    Path(path).parent.mkdir(exist_ok=True)
    if version == 1:
        tf.raw_ops.SaveSlices(filename=path, tensor_names=names, shapes_and_slices=specs, data=values)
    else:
        tf.raw_ops.SaveV2(prefix=path, tensor_names=names, shape_and_slices=specs, tensors=values)


def write_checkpoints():
    everything = samples()
    odd = [("scalar", "", 2.5), ("text", "", b"a\0"), ("empty", "", np.zeros((0, 3), np.float32))]
    save(2, "v2/ckpt", [(name, "", value) for name, value in everything.items()] + odd)
    save(1, "v1/ckpt", [(name, "", everything[name]) for name in V1_DTYPES.split()] + odd)

    line = np.arange(200, dtype=np.uint8)  # Its offsets take more than one byte in a key.
    shards = [
        [("rows", "10 4 0,3:-", MATRIX[:3]), ("columns", "10 4 -:0,1", MATRIX[:, :1])],
        [("rows", "10 4 3,7:-", MATRIX[3:]), ("columns", "10 4 -:1,3", MATRIX[:, 1:])],
    ]
    shards[0] += [("line", "200 0,130", line[:130]), ("first", "", 1)]
    shards[1] += [("line", "200 130,70", line[130:]), ("second", "", 2)]
    for number, rows in enumerate(shards):
        # TensorFlow cannot read sliced strings back from V2.
        words = ("words", f"2 2 {number},1:-", STRINGS[number : number + 1])
        save(1, f"v1_sharded/ckpt-{number:05}-of-00002", [*rows, words])
        save(2, f"parts/{number}", rows)
    os.mkdir("v2_sharded")
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=["parts/0", "parts/1"], destination_prefix="v2_sharded/ckpt"
    )
    for version in (1, 2):
        save(version, f"v{version}_gap/ckpt", shards[0][:1])

    def restore(prefix, name, dtype):
        """The Python reader lacks some dtypes, and V1 slices."""
        (value,) = tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
        )
        return describe(value.numpy())

    recorded = {}
    for folder in ("v1", "v2", "v1_sharded", "v2_sharded"):
        prefix = f"{folder}/ckpt" + ("-?????-of-00002" if folder == "v1_sharded" else "")
        reader = tf.train.load_checkpoint(prefix)
        types = reader.get_variable_to_dtype_map()
        recorded[folder] = {
            "shapes": reader.get_variable_to_shape_map(),
            "dtypes": {name: dtype.name for name, dtype in types.items()},
            "values": {name: restore(prefix, name, dtype) for name, dtype in types.items()},
        }
    recorded["v2"]["debug"] = tf.train.load_checkpoint("v2/ckpt").debug_string().decode()
    return recorded


def write_tf1_models():
    Path("words.txt").write_text("one\ntwo\n")
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 2], name="x")
        tf.multiply(x, [2.0, 3.0], name="y")
        tf.constant(b"\\\\x5\\", name="backslashes")
        tf.raw_ops.EmptyTensorList(element_shape=[2], max_num_elements=-1, element_dtype=tf.float32)
        definition = graph.as_graph_def()
        definition.debug_info.files.append("model.py")
        definition.debug_info.frames_by_id[2**63].line = 3
        tf.io.write_graph(definition, "graph", "graph.pb", as_text=False)
        tf.io.write_graph(definition, "graph", "graph.pbtxt")

    with tf.Graph().as_default(), v1.Session() as session:
        session.run(v1.Variable([1.0, 2.0], name="w", use_resource=False).initializer)
        saver = v1.train.Saver(save_relative_paths=True)
        for step in (1, 2):
            saver.save(session, "training/model.ckpt", global_step=step, write_meta_graph=step == 2)
        for folder, as_text in (("tf1", False), ("tf1_text", True)):
            builder = v1.saved_model.Builder(folder)
            assets = [tf.constant("words.txt")]
            builder.add_meta_graph_and_variables(session, ["serve"], assets_collection=assets, saver=saver)
            for tags in () if as_text else (["serve", "gpu"], []):
                builder.add_meta_graph(tags, saver=saver)
            builder.save(as_text=as_text)


def write_tf2_model():
    module = tf.Module()
    module.w = tf.Variable([1.0, 2.0])
    module.f = tf.function(lambda x: x * module.w, input_signature=[tf.TensorSpec([2])], autograph=False)
    tf.saved_model.save(module, "tf2")
    os.remove("tf2/fingerprint.pb")


def record_formats():
    check_schema()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # Relative paths keep this machine's folders out of the files.
        recorded = {
            "constants": decoded_constants(),
            "snappy": snappy_compressed(),
            "checkpoints": write_checkpoints(),
        }
        write_tf1_models()
        write_tf2_model()
        os.remove("words.txt")
        Path("expected.json").write_text(json.dumps(recorded, indent=1, sort_keys=True) + "\n")
        shutil.rmtree(RECORDED, ignore_errors=True)
        shutil.copytree(scratch, RECORDED)
        os.chdir(RECORDED)
    # Git must not convert line endings in any of these.
    Path(".gitattributes").write_text("* -text\n")
