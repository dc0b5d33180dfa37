"""Recognise the files that people mistake for TensorFlow models, to say what to do with each."""

import re
from typing import NamedTuple

from tailrace.core.errors import InvalidArgumentError
from tailrace.formats.files import AnyPath


class _ForeignFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    signature: bytes | None  # A pattern for the file's first bytes.
    fix: str


_EXPORT = "load it in Keras and write a SavedModel with model.export(folder)"
_ORIGINAL = "use the SavedModel or frozen graph that it was converted from"
_FORMATS = (
    _ForeignFormat("a Keras HDF5 file", (".h5", ".hdf5"), rb"\x89HDF\r\n", _EXPORT),
    _ForeignFormat("a Keras archive", (".keras",), None, _EXPORT),
    _ForeignFormat("a TensorFlow Lite model", (".tflite",), rb".\x00\x00\x00TFL3", _ORIGINAL),
    # ONNX starts with its version, from 3 up, where a SavedModel has the version 1.
    _ForeignFormat("an ONNX model", (".onnx",), rb"\x08[\x03-\x1f][\x12\x1a\x3a]", _ORIGINAL),
    _ForeignFormat("an archive", (".zip", ".tar", ".gz", ".tgz"), rb"PK\x03\x04|\x1f\x8b", "unpack it first"),
    _ForeignFormat("a web page", (), rb"(?i)\s*<(!doctype html|html)", "download the raw file, not its page"),
)


def refuse(path: AnyPath, head: bytes) -> None:
    """Raise if the name or the first bytes belong to another format."""
    found = _by_name(path.name) or next(
        (known for known in _FORMATS if known.signature and re.match(known.signature, head, re.DOTALL)), None
    )
    if found:
        raise InvalidArgumentError(f"{path} is {found.name}, which tailrace does not read", fix=found.fix)


def fix_for_name(name: str) -> str | None:
    found = _by_name(name)
    return f"{name} is {found.name}: {found.fix}" if found else None


def _by_name(name: str) -> _ForeignFormat | None:
    return next((known for known in _FORMATS if name.lower().endswith(known.suffixes)), None)
