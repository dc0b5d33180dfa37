"""From the body of a request to a call. Each message starts as TF Serving's does."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pybase64 import b64decode

from tailrace.core import dtypes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, listing
from tailrace.core.protos import Example
from tailrace.core.protos.serving import ClassificationRequest
from tailrace.formats.json_tensors import LISTS, excerpt, is_base64, to_array, to_bytes, type_name
from tailrace.serving.rest import answers
from tailrace.serving.rest.parsing import Body, parse
from tailrace.serving.servables import inference
from tailrace.serving.servables.inference import Call
from tailrace.serving.servables.servable import Servable

# A call, and what writes its result.
Decoded: TypeAlias = tuple[Call[Any], Callable[[Any], bytes]]

_FEATURE_KINDS = {bool: "int64", int: "int64", float: "float", str: "bytes", dict: "bytes"}


class _Inputs(NamedTuple):
    every: dict[str, DType]
    required: dict[str, DType]  # Those without a default.

    def for_keys(self, given: Any) -> dict[str, DType]:
        """Those to read from a request whose first row, or whose columns, are `given`."""
        if len(self.required) == len(self.every):
            return self.every
        if not _is_named(given):
            return self.required or self.every
        return {key: dtype for key, dtype in self.every.items() if key in given or key in self.required}


def predict(servable: Servable, body: Body, memory: int) -> Decoded:
    document = parse(body, memory, with_arrays=True)
    name = _signature_name(document)
    inputs = _inputs(servable, name)
    if "instances" in document:
        if "inputs" in document:
            raise _malformed(
                document,
                "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist",
            )
        return inference.predict(servable, name, _from_rows(document, inputs)), answers.rows
    if "inputs" in document:
        return inference.predict(servable, name, _from_columns(document["inputs"], inputs)), answers.columns
    raise InvalidArgumentError(
        "Missing 'inputs' or 'instances' key", fix='send {"instances": [...]}, with an item for each row'
    )


def classify(servable: Servable, body: Body, memory: int) -> Decoded:
    document = parse(body, memory)
    return inference.classify(servable, _signature_name(document), _examples(document)), answers.classes


def regress(servable: Servable, body: Body, memory: int) -> Decoded:
    document = parse(body, memory)
    return inference.regress(servable, _signature_name(document), _examples(document)), answers.regressions


def _malformed(value: Any, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"JSON Value: {excerpt(value)} {cause}")


def _signature_name(document: dict[str, Any]) -> str:
    if type(name := document.get("signature_name", "")) is not str:
        raise _malformed(document, "not formatted correctly. 'signature_name' key must be a string value.")
    return name if name.isascii() else to_bytes(name).decode(errors="replace")


def _inputs(servable: Servable, name: str) -> _Inputs:
    if (inputs := servable.plans.get((_Inputs, name))) is None:
        missing = 'Serving signature name: "{}" not found in signature def'
        signature = inference.find_signature(servable, name, InvalidArgumentError, missing)
        every = {key: dtypes.from_enum(signature.inputs[key].dtype) for key in sorted(signature.inputs)}
        required = {key: dtype for key, dtype in every.items() if key not in signature.defaults}
        inputs = servable.plans.put((_Inputs, name), _Inputs(every, required))
    return inputs


def _is_named(value: Any) -> bool:
    return type(value) is dict and not is_base64(value)


def _check_single(inputs: Mapping[str, DType], cause: str) -> None:
    if len(inputs) != 1:
        raise InvalidArgumentError(
            f"{cause} as multiple input tensors required as per tensorinfo_map",
            fix=f"name the inputs, which are {listing(inputs)}" if inputs else 'send {"inputs": {}}',
        )


def _from_columns(columns: Any, described: _Inputs) -> dict[str, Array]:
    inputs = described.for_keys(columns)
    if not _is_named(columns):
        _check_single(inputs, "inputs is a plain value/list, but expecting an object")
        columns = dict.fromkeys(inputs, columns)
    arrays = {}
    for key, dtype in inputs.items():
        if key not in columns:
            raise InvalidArgumentError(
                f"Missing named input: {key} in 'inputs' object.", fix=f"give {listing(inputs)}"
            )
        try:
            arrays[key] = to_array(columns[key], dtype, b64decode)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{error.cause}, in input {key!r}", fix=error.fix) from None
    return arrays


def _from_rows(document: dict[str, Any], described: _Inputs) -> dict[str, Array]:
    if type(rows := document["instances"]) not in LISTS:
        raise _malformed(document, "Expecting 'instances' to be an list/array")
    if not len(rows):
        raise _malformed(document, "No values in 'instances' array")
    inputs = described.for_keys(rows[0])
    if not _is_named(rows[0]):
        _check_single(inputs, "instances is a plain list, but expecting list of objects")
        return {key: _column(rows, dtype, None) for key, dtype in inputs.items()}
    keys = inputs.keys()
    for index, row in enumerate(rows):
        if type(row) is not dict or row.keys() != keys:
            raise _wrong_keys(row, index, inputs)
    return {key: _column([row[key] for row in rows], dtype, key) for key, dtype in inputs.items()}


def _wrong_keys(row: Any, index: int, inputs: Mapping[str, DType]) -> InvalidArgumentError:
    if not _is_named(row):
        return InvalidArgumentError(f"Expecting object but got list at item {index} of input list")
    for key in row:
        if key not in inputs:
            cause = f"JSON object: does not have named input: {key[:256]}"
            return _in_row(index, key[:256], cause, f"the inputs are {listing(inputs)}")
    return InvalidArgumentError(
        f"Failed to process element: {index} of 'instances' list. JSON object: {excerpt(row)} "
        f"keys must be equal to: {','.join(inputs)}"
    )


def _in_row(index: int, key: str | None, cause: str, fix: str | None) -> InvalidArgumentError:
    place = f"{index}" if key is None else f"{index} key: {key}"
    return InvalidArgumentError(
        f"Failed to process element: {place} of 'instances' list. Error: INVALID_ARGUMENT: {cause}", fix=fix
    )


def _column(rows: Any, dtype: DType, key: str | None) -> Array:
    try:
        column = to_array(rows, dtype, b64decode)
    except InvalidArgumentError as error:
        raise _blame_row(rows, dtype, key) or error from None
    if not column.ndim:  # Two rows made one complex number.
        raise _blame_row(rows, dtype, key) or _malformed(rows, "is not a list of rows")
    return column


def _blame_row(rows: Any, dtype: DType, key: str | None) -> InvalidArgumentError | None:
    """The error of the first row that is wrong, or unlike those before it."""
    index, stop = 0, len(rows)
    while stop - index > 1:
        middle = (index + stop) // 2
        try:
            to_array([rows[0], *rows[index:middle]] if type(rows) is list else rows[index:middle], dtype)
            index = middle
        except InvalidArgumentError:
            stop = middle
    first, row = (x.item() if isinstance(x, np.generic) else x for x in (rows[0], rows[index]))
    if key is None and _is_named(row):
        return InvalidArgumentError(f"Expecting value/list but got object at item {index} of input list")
    try:
        expected, found = to_array(first, dtype), to_array(row, dtype)
    except InvalidArgumentError as error:
        return _in_row(index, key, error.cause, error.fix)
    if found.shape == expected.shape:
        return None
    if found.size != expected.size:
        cause = f"Expecting tensor size: {expected.size} but got: {found.size}"
    else:
        shapes = [",".join(map(str, array.shape)) for array in (expected, found)]
        cause = "Expecting shape [{}] but got: [{}]".format(*shapes)
    return _in_row(index, key, cause, "pad the rows to one shape, or send them in separate requests")


def _examples(document: dict[str, Any]) -> Array:
    if "examples" not in document:
        raise _malformed(document, "When method is classify, key 'examples' is expected and was not found")
    if type(examples := document["examples"]) is not list:
        raise _malformed(document, "Expecting 'examples' value to be an list/array")
    if not examples:
        raise _malformed(document, "'examples' value is an empty array")
    if "context" not in document:
        return np.fromiter(map(_example, examples), object, len(examples))
    message = ClassificationRequest().input
    message.example_list_with_context.context = _example(document["context"])
    message.example_list_with_context.examples.extend(map(_example, examples))
    return inference.examples_of(message)


def _example(features: Any) -> bytes:
    if type(features) is not dict:
        raise InvalidArgumentError(f"Example must be JSON object but got JSON {type_name(features)}")
    example = Example()
    entries = example.features.feature
    for name, value in features.items():
        try:
            _fill(entries[name], name, value if type(value) is list else [value])
        except (ValueError, SystemError):
            raise InvalidArgumentError(f"Feature: {excerpt(name)} has a name that is not UTF-8") from None
    return example.SerializeToString()


def _fill(feature: Any, name: str, values: list[Any]) -> None:
    kind = _FEATURE_KINDS.get(type(values[0])) if values else None
    for value in values:
        if type(value) not in _FEATURE_KINDS or (type(value) is dict and not is_base64(value)):
            raise InvalidArgumentError(
                f"Feature: {name[:256]} has element with unexpected JSON type: {type_name(value)}"
            )
        if _FEATURE_KINDS[type(value)] != kind:
            raise InvalidArgumentError(
                f"Unexpected element type in feature: {name[:256]} expecting type: {kind}",
                fix="give a feature values of one type, and write each float with a point, as in 1.0",
            )
    if kind == "float":
        feature.float_list.value.extend(values)
    elif kind == "bytes":
        feature.bytes_list.value.extend(map(to_bytes, values))
    elif kind:
        if not -(2**63) <= min(values) <= max(values) < 2**63:
            raise InvalidArgumentError(
                f"Feature: {name[:256]} has uint64_t element. Only int64_t is supported."
            )
        feature.int64_list.value.extend(map(int, values))
