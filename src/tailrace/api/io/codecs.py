"""Files, and tensors from and to bytes."""

from typing import Any

from tailrace.api.io.features import csv_defaults
from tailrace.api.wrapping import from_op
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

_JPEG_OPTIONS = (
    "channels=0, ratio=1, fancy_upscaling=True, try_recover_truncated=False, "
    "acceptable_fraction=1, dct_method=''"
)

read_file = from_op("ReadFile", "filename")
write_file = from_op("WriteFile", "filename, contents")
decode_base64 = from_op("DecodeBase64", "input")
encode_base64 = from_op("EncodeBase64", "input", "pad=False")
decode_compressed = from_op("DecodeCompressed", "bytes", "compression_type=''")
decode_json_example = from_op("DecodeJSONExample", "json_examples")
decode_proto = from_op(
    "DecodeProtoV2",
    "bytes",
    "message_type, field_names, output_types, descriptor_source='local://', message_format='binary', "
    "sanitize=False",
    doc="How many values each field has, and the values, padded to one length.",
    as_tuple=True,
)
encode_proto = from_op(
    "EncodeProto", "sizes, values", "field_names, message_type, descriptor_source='local://'"
)
serialize_tensor = from_op("SerializeTensor", "tensor")
parse_tensor = from_op("ParseTensor", "serialized", "out_type")
decode_bmp = from_op("DecodeBmp", "contents", "channels=0")
decode_gif = from_op("DecodeGif", "contents")
decode_webp = from_op("DecodeWebP", "contents", "channels=0, dtype=uint8")
decode_webp = from_op("DecodeWebP", "contents", "channels=0, dtype=uint8")
decode_png = from_op("DecodePng", "contents", "channels=0, dtype=uint8")
decode_jpeg = from_op("DecodeJpeg", "contents", _JPEG_OPTIONS)
decode_and_crop_jpeg = from_op("DecodeAndCropJpeg", "contents, crop_window", _JPEG_OPTIONS)
extract_jpeg_shape = from_op("ExtractJpegShape", "contents", "output_type=int32")
encode_png = from_op("EncodePng", "image", "compression=-1")
encode_jpeg = from_op(
    "EncodeJpeg",
    "image",
    "format='', quality=95, progressive=False, optimize_size=False, chroma_downsampling=True, "
    "density_unit='in', x_density=300, y_density=300, xmp_metadata=''",
)


def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """Of any format that the other decoders read."""
    return raw.DecodeImage(
        contents, channels=channels, dtype=dtype, expand_animations=expand_animations, name=name
    )


def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: Any = None,
    name: str | None = None,
) -> Tensor:
    """With `fixed_length`, each string is first cut or padded to so many bytes."""
    attrs = {"out_type": out_type, "little_endian": little_endian, "name": name}
    if fixed_length is None:
        return raw.DecodeRaw(input_bytes, **attrs)
    return raw.DecodePaddedRaw(input_bytes, fixed_length, **attrs)


def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
    name: str | None = None,
) -> list[Tensor]:
    """A tensor for each column. A column that is required has an empty default, or a dtype."""
    attrs = {"field_delim": field_delim, "use_quote_delim": use_quote_delim, "na_value": na_value}
    return raw.DecodeCSV(records, csv_defaults(record_defaults), **attrs, select_cols=select_cols, name=name)


def is_jpeg(contents: Any, name: str | None = None) -> Tensor:
    return raw.Equal(raw.Substr(contents, 0, 3), b"\xff\xd8\xff", name=name)


name_functions(__name__)
