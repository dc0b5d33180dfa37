"""`tr.strings`. What splits text gives a vector for one string, and a ragged tensor for several."""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.api.math.reductions import reduced_axes
from tailrace.api.ragged.partitions import as_ragged_or_tensor, rank, segment_ids_to_row_splits, with_levels
from tailrace.api.values.composite import RaggedTensor
from tailrace.api.wrapping import (
    as_index,
    as_tensor,
    elementwise,
    formatted,
    from_op,
    lengths_of,
    over_values,
    reshaped,
)
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Operand, Tensor

__all__ = [
    *("as_string", "bytes_split", "format", "join", "length", "lower", "ngrams", "reduce_join"),
    *("regex_full_match", "regex_replace", "split", "strip", "substr", "to_hash_bucket"),
    *("to_hash_bucket_fast", "to_hash_bucket_strong", "to_number", "unicode_decode", "unicode_encode"),
    *("unicode_split", "unsorted_segment_join", "upper", "unicode_script", "unicode_transcode"),
    *("unicode_decode_with_offsets", "unicode_split_with_offsets"),
]


def _elementwise(op_name: str, inputs: str, attrs: str = "") -> Callable[..., Any]:
    return over_values(from_op(op_name, inputs, attrs))


as_string = _elementwise(
    "AsString", "input", "precision=-1, scientific=False, shortest=False, width=-1, fill=''"
)
join = from_op("StringJoin", "inputs", "separator=''")
length = _elementwise("StringLength", "input", "unit='BYTE'")
lower, upper = (_elementwise(name, "input", "encoding=''") for name in ("StringLower", "StringUpper"))
regex_full_match = _elementwise("RegexFullMatch", "input, pattern")
regex_replace = _elementwise("RegexReplace", "input, pattern, rewrite", "replace_global=True")
strip = _elementwise("StringStrip", "input")
substr = from_op("Substr", "input, pos, len", "unit='BYTE'")
to_hash_bucket = _elementwise("StringToHashBucket", "input", "num_buckets")
to_hash_bucket_fast = _elementwise("StringToHashBucketFast", "input", "num_buckets")
to_hash_bucket_strong = _elementwise("StringToHashBucketStrong", "input", "num_buckets, key")
to_number = _elementwise("StringToNumber", "input", "out_type=float32")
unicode_script = _elementwise("UnicodeScript", "input")
unicode_transcode = _elementwise(
    "UnicodeTranscode",
    "input",
    "input_encoding, output_encoding, errors='replace', "
    "replacement_char=65533, replace_control_characters=False",
)
unsorted_segment_join = from_op("UnsortedSegmentJoin", "inputs, segment_ids, num_segments", "separator=''")


def format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None
) -> Tensor:
    """The template with a tensor, or each of a list, in place of the placeholders."""
    inputs = [inputs] if isinstance(inputs, Operand | RaggedTensor) else list(inputs)
    if (count := template.count(placeholder)) != len(inputs):
        raise invalid(f"the template has {count} placeholders for {len(inputs)} tensors")
    return formatted(template, inputs, placeholder, summarize, name)


def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: str | None = None
) -> Any:
    """Of a ragged tensor, only along the last axis."""
    if isinstance(inputs, RaggedTensor) and axis is None and not keepdims:
        inputs = inputs.flat_values
    if isinstance(inputs, RaggedTensor) and axis in (-1, (inputs.shape.rank or 0) - 1) and not keepdims:
        if isinstance(inputs.values, RaggedTensor) or as_tensor(inputs.values).ndim != 1:
            joined = reduce_join(inputs.values, -1, separator=separator, name=name)
            return RaggedTensor.of_rows(joined, inputs.row_splits)
        return unsorted_segment_join(inputs.values, inputs.value_rowids(), inputs.nrows(), separator, name)
    x = as_tensor(inputs)
    axes = reduced_axes(x, axis)
    axes = axes[::-1] if axis is None else axes  # The first of them is joined first.
    return raw.ReduceJoin(x, axes, keep_dims=bool(keepdims), separator=separator, name=name)


def _regrouped(pieces: Tensor, splits: Tensor, text: Tensor) -> Any:
    """The pieces of each string, given where they start, in the arrangement of the strings."""
    sizes = lengths_of(text, "splitting text")
    result: Any = RaggedTensor.of_rows(pieces, splits) if sizes else pieces
    for axis in range(len(sizes) - 1, 0, -1):
        rows, width = (
            converted(x, dtypes.int64) for x in (raw.Prod(as_index(sizes[:axis]), 0), as_index(sizes[axis]))
        )
        result = RaggedTensor.of_rows(result, raw.Range(0, rows + 1, 1) * width)
    return result


def _from_sparse(sparse: Sequence[Tensor], text: Tensor) -> Any:
    indices, pieces, dense_shape = sparse
    return _regrouped(pieces, segment_ids_to_row_splits(indices[:, 0], dense_shape[0]), text)


@elementwise(1)
def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """As Python's: by default at runs of white space."""
    text = convert_to_tensor(input, dtypes.string)
    sparse = raw.StringSplitV2(reshaped(text, [-1]), "" if sep is None else sep, maxsplit=maxsplit, name=name)
    return _from_sparse(sparse, text)


@elementwise(1)
def bytes_split(input: Any, name: str | None = None) -> Any:
    text = convert_to_tensor(input, dtypes.string)
    return _from_sparse(raw.StringSplit(reshaped(text, [-1]), "", skip_empty=False, name=name), text)


def _decoded(op: Callable[..., Any], input: Any, *settings: Any) -> list[Any]:
    """Each of the op's outputs that has a value for every character, in the arrangement of the strings."""
    if isinstance(input, RaggedTensor):
        return [input.with_flat_values(x) for x in _decoded(op, input.flat_values, *settings)]
    names = "input_encoding", "errors", "replacement_char", "replace_control_characters", "name"
    text = convert_to_tensor(input, dtypes.string)
    splits, *outputs = op(reshaped(text, [-1]), **dict(zip(names, settings, strict=True)))
    return [_regrouped(x, splits, text) for x in outputs]


def unicode_decode(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Any:
    settings = input_encoding, errors, replacement_char, replace_control_characters, name
    return _decoded(raw.UnicodeDecode, input, *settings)[0]


def unicode_decode_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The code points, and the byte of its string at which each starts."""
    settings = input_encoding, errors, replacement_char, replace_control_characters, name
    codes, offsets = _decoded(raw.UnicodeDecodeWithOffsets, input, *settings)
    return codes, offsets


@over_values
def _characters(codes: Tensor, *settings: Any) -> Tensor:
    return unicode_encode(codes[:, None], *settings)


def unicode_split(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> Any:
    """Into characters."""
    settings = input_encoding, errors, replacement_char
    return _characters(unicode_decode(input, *settings), *settings, name)


def unicode_split_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The characters, and the byte of its string at which each starts."""
    settings = input_encoding, errors, replacement_char
    codes, offsets = unicode_decode_with_offsets(input, *settings)
    return _characters(codes, *settings, name), offsets


def unicode_encode(
    input: Any,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> Any:
    """A string from the code points along the last axis."""
    attrs = {"errors": errors, "replacement_char": replacement_char, "output_encoding": output_encoding}
    if isinstance(input, RaggedTensor):
        if isinstance(input.values, RaggedTensor) or as_tensor(input.values).ndim != 1:
            inner = unicode_encode(input.values, output_encoding, errors, replacement_char, name)
            return RaggedTensor.of_rows(inner, input.row_splits)
        return raw.UnicodeEncode(input.values, input.row_splits, **attrs, name=name)
    codes = convert_to_tensor(input, dtypes.int32)
    if codes.dims == ():
        raise invalid("unicode_encode takes code points along an axis, not one number")
    *outer, width = lengths_of(codes, "unicode_encode")
    splits = raw.Range(0, raw.Prod(as_index(outer), 0) + 1, 1) * width
    return reshaped(raw.UnicodeEncode(reshaped(codes, [-1]), splits, **attrs, name=name), outer)


def ngrams(
    data: Any,
    ngram_width: Any,
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Any:
    """Runs of neighbours along the last axis, joined. A dense tensor gives a dense one."""
    left, right = pad_values if isinstance(pad_values, list | tuple) else [pad_values or ""] * 2
    widths = list(ngram_width) if isinstance(ngram_width, list | tuple) else [ngram_width]
    if padding_width is not None and (pad_values is None or padding_width < 1):
        raise invalid("padding_width must be 1 or more, and needs pad_values")
    if min(widths, default=0) < 1:
        raise invalid(f"each ngram_width must be 1 or more, but they are {widths}")
    outer = as_ragged_or_tensor(data)
    is_vector = rank(outer) == 1
    rows = with_levels(outer[None] if is_vector else outer, max(rank(outer) - 1, 1))
    *splits, innermost = rows.nested_row_splits
    values, innermost = raw.StringNGrams(
        rows.flat_values,
        innermost,
        separator=separator,
        ngram_widths=widths,
        left_pad=left,
        right_pad=right,
        pad_width=0 if pad_values is None else padding_width or -1,
        preserve_short_sequences=preserve_short_sequences,
        name=name,
    )
    result = RaggedTensor(values, [*splits, innermost])
    return result if isinstance(data, RaggedTensor) else values if is_vector else result.to_tensor()


name_functions(__name__)
