"""The bodies of answers. A float has the fewest digits that give it back exactly."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from google.protobuf import json_format

from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.protos.serving import SignatureDefMap
from tailrace.formats.json_tensors import is_bytes_name, to_pairs, to_python
from tailrace.serving.metrics import CODE_NAMES
from tailrace.serving.servables.inference import Classified

_NUMPY = orjson.OPT_SERIALIZE_NUMPY
# The only float32 whose shortest digits give its neighbour to a client that reads them as a double first.
_AMBIGUOUS, _UNAMBIGUOUS = b"7.038531e-26", b"7.0385307e-26"
_SPECIAL_WORDS = np.array([b"-Infinity", b"NaN", b"Infinity"], object)  # so that no value needs its own
_LONGEST_ERROR = 4096


def rows(outputs: Mapping[str, Array]) -> bytes:
    count = None
    for name, array in outputs.items():
        if not array.ndim:
            cause = "has no shape information"
        elif count not in (None, len(array)):
            cause = f"has inconsistent batch size: {len(array)} expecting: {count}"
        else:
            count = len(array)
            continue
        raise InvalidArgumentError(
            f"Tensor name: {name} {cause}", fix='send "inputs" in place of "instances", to get whole tensors'
        )
    values = _writable(outputs)
    if len(values) == 1:
        return _dump({"predictions": values[0]})
    return _dump({"predictions": [dict(zip(outputs, row, strict=True)) for row in zip(*values, strict=True)]})


def columns(outputs: Mapping[str, Array]) -> bytes:
    values = _writable(outputs)
    return _dump({"outputs": values[0] if len(values) == 1 else dict(zip(outputs, values, strict=True))})


def classes(result: Classified) -> bytes:
    scores: Any = result.scores
    labels: Any = result.labels
    if scores is None:
        scores = np.zeros(labels.shape, np.float32)
    names = [[""] * scores.shape[1]] * len(scores) if labels is None else to_python(labels)
    return _dump({"results": [list(zip(*row, strict=True)) for row in zip(names, scores, strict=True)]})


def regressions(values: Array) -> bytes:
    return _dump({"results": np.ascontiguousarray(values)})


def _writable(outputs: Mapping[str, Array]) -> list[Any]:
    if not outputs:
        raise InvalidArgumentError("Cannot convert empty tensor map to JSON")
    values = []
    for name, array in outputs.items():
        if array.dtype.hasobject or not array.size:
            values.append(to_python(array, is_bytes_name(name)))
            continue
        if array.dtype.kind == "c":
            array = to_pairs(array)
        elif array.dtype.kind not in "biu" and array.itemsize < 4:
            array = array.astype(np.float32)
        values.append(np.ascontiguousarray(array) if array.ndim else array[()])
    return values


def _dump(document: Any) -> bytes:
    text = orjson.dumps(document, _to_number, _NUMPY)
    if b"null" in text or _AMBIGUOUS in text:
        # Without the option, the library hands each array and NumPy scalar back.
        try:
            return orjson.dumps(document, default=_exactly)
        except orjson.JSONEncodeError as error:  # It wraps what that raises, such as a MemoryError.
            raise error.__cause__ or error from None
    return text


def _to_number(scalar: Any) -> Any:
    """The library knows only one of NumPy's two scalar types for 64-bit integers."""
    return scalar.item()


def _exactly(values: Any) -> orjson.Fragment:
    """The library writes null for NaN and the infinities."""
    text = orjson.dumps(values, _to_number, _NUMPY)
    if values.dtype == np.float32:
        text = text.replace(_AMBIGUOUS, _UNAMBIGUOUS)
    if b"null" in text:
        special = np.ravel(values)[~np.isfinite(np.ravel(values))]
        words = _SPECIAL_WORDS[np.isnan(special) + np.uint8(2) * (special > 0)]
        text = text.replace(b"null", b"%b") % tuple(words)
    return orjson.Fragment(text)


def status(response: Any) -> bytes:
    document = _fields(response)
    for version in document["model_version_status"]:
        if "status" in version:
            version["status"]["error_code"] = CODE_NAMES[version["status"]["error_code"]]
    return _indented(document)


def metadata(response: Any) -> bytes:
    signatures = SignatureDefMap.FromString(response.metadata["signature_def"].value)
    return _indented(
        {"model_spec": _fields(response.model_spec), "metadata": {"signature_def": _fields(signatures)}}
    )


def _fields(message: Any) -> Any:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _indented(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def error(message: str) -> bytes:
    """On one line, since JSON would show the breaks as escapes."""
    line = re.sub(r"(\.?)\n  (cause|fix): +", lambda m: f"{m[1] or ';'} {m[2]}: ", message[:_LONGEST_ERROR])
    return orjson.dumps({"error": line.encode(errors="backslashreplace").decode()})
