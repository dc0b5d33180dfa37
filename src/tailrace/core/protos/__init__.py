"""The protocol buffer messages of TensorFlow's files, and how to parse them.

    graph = protos.parse(protos.GraphDef, data, "the graph")

The classes live in a descriptor pool of their own, so TensorFlow can be imported beside them.
They are built from `descriptors.binpb` rather than generated code, which would tie them to a range
of protobuf versions. After editing a .proto file here, run `python -m tools.build_protos`.
"""

import os
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2
from google.protobuf.message import DecodeError

from tailrace.core.errors import InvalidArgumentError

_LONGEST_REASON = 300  # The text parser quotes the line at fault, which may hold a whole tensor.


def add_descriptors(folder: str) -> None:
    with open(os.path.join(folder, "descriptors.binpb"), "rb") as stream:
        for file in descriptor_pb2.FileDescriptorSet.FromString(stream.read()).file:
            _pool.AddSerializedFile(file.SerializeToString())


_pool: Any = descriptor_pool.DescriptorPool()
for _standard in (any_pb2, wrappers_pb2):
    _pool.AddSerializedFile(_standard.DESCRIPTOR.serialized_pb)
add_descriptors(os.path.dirname(__file__))


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))


_message = message_class

AssetFileDef: Any = _message("AssetFileDef")
AttrValue: Any = _message("AttrValue")
BundleEntryProto: Any = _message("BundleEntryProto")
BundleHeaderProto: Any = _message("BundleHeaderProto")
CheckpointState: Any = _message("CheckpointState")
CollectionDef: Any = _message("CollectionDef")
ConfigProto: Any = _message("ConfigProto")
Example: Any = _message("Example")
FullTypeDef: Any = _message("FullTypeDef")
FunctionDef: Any = _message("FunctionDef")
FunctionDefLibrary: Any = _message("FunctionDefLibrary")
FunctionSpec: Any = _message("FunctionSpec")
GPUOptions: Any = _message("GPUOptions")
GraphDebugInfo: Any = _message("GraphDebugInfo")
GraphDef: Any = _message("GraphDef")
HandleData: Any = _message("CppShapeInferenceResult.HandleData")
KernelList: Any = _message("KernelList")
MetaGraphDef: Any = _message("MetaGraphDef")
NameAttrList: Any = _message("NameAttrList")
NodeDef: Any = _message("NodeDef")
OpDef: Any = _message("OpDef")
OpList: Any = _message("OpList")
ResourceHandleProto: Any = _message("ResourceHandleProto")
RunOptions: Any = _message("RunOptions")
SavedConcreteFunction: Any = _message("SavedConcreteFunction")
SavedModel: Any = _message("SavedModel")
SavedObject: Any = _message("SavedObject")
SavedObjectGraph: Any = _message("SavedObjectGraph")
SavedTensorSlices: Any = _message("SavedTensorSlices")
SaverDef: Any = _message("SaverDef")
SequenceExample: Any = _message("SequenceExample")
SignatureDef: Any = _message("SignatureDef")
StructuredValue: Any = _message("StructuredValue")
TensorInfo: Any = _message("TensorInfo")
TensorProperties: Any = _message("TensorProperties")
TensorProto: Any = _message("TensorProto")
TensorShapeProto: Any = _message("TensorShapeProto")
TensorSliceProto: Any = _message("TensorSliceProto")
TensorSpecProto: Any = _message("TensorSpecProto")
TrackableObjectGraph: Any = _message("TrackableObjectGraph")
TypeSpecProto: Any = _message("TypeSpecProto")
VariableDef: Any = _message("VariableDef")
VariantTensorDataProto: Any = _message("VariantTensorDataProto")
VersionDef: Any = _message("VersionDef")


def named(name: str) -> Any:
    """A message's class, or a dtype's number, by the name that generated code would give it."""
    try:
        if name.startswith("DT_"):
            return _pool.FindEnumTypeByName("tensorflow.DataType").values_by_name[name].number
        return message_class(name)
    except KeyError:
        raise AttributeError(name) from None


def dtype_name(number: int) -> str:
    """A dtype number as the text format spells it, such as DT_FLOAT."""
    value = _pool.FindEnumTypeByName("tensorflow.DataType").values_by_number.get(number)
    return str(number) if value is None else value.name


def parse(cls: Any, data: bytes, what: str) -> Any:
    """Parse the binary format. `what` names the data in the error."""
    return parse_into(cls(), data, what)


def parse_into(message: Any, data: bytes, what: str) -> Any:
    """Parse the binary format into an empty message, which may be a field of another."""
    try:
        message.MergeFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise InvalidArgumentError(
            f"{what} is not a valid {message.DESCRIPTOR.name}: it is truncated, damaged or something else",
            fix="compare its size with the original's, and copy or export it again",
        ) from None
    return message


def parse_text_into(message: Any, data: bytes, what: str) -> Any:
    """Parse the text format into an empty message. An unknown field is an error."""
    from google.protobuf import text_format

    # The parser takes quadratic time over a run of escaped backslashes, but not over their octal form.
    data = data.replace(b"\\\\", rb"\134")
    try:
        return text_format.Parse(data.decode("utf-8-sig"), message, descriptor_pool=_pool)
    # An unknown escape in a string is a warning, which the caller's filters may raise.
    except (text_format.ParseError, ValueError, RecursionError, DeprecationWarning) as error:
        reason = str(error)
    if len(reason) > _LONGEST_REASON:
        reason = f"{reason[: _LONGEST_REASON // 2]} ... {reason[-_LONGEST_REASON // 2 :]}"
    raise InvalidArgumentError(
        f"{what} is not a valid {message.DESCRIPTOR.name} in text format: {reason}",
        fix="correct the text at that place, or export it in binary format",
    )
