"""Arrays in the files and words of a command line: .npy, .npz, JSON and inline values.

In JSON, bytes that are not UTF-8 text are written {"b64": "..."}, as TensorFlow Serving does.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tailrace.core import errors
from tailrace.core.dtypes import Array
from tailrace.core.paths import urls
from tailrace.formats import files, json_tensors
from tailrace.formats.plain_arrays import storable

SUFFIXES = (".npy", ".npz", ".json")


def _unreadable(error: OSError, path: str) -> errors.OpError:
    kinds = {FileNotFoundError: errors.NotFoundError, PermissionError: errors.PermissionDeniedError}
    kind = kinds.get(type(error), errors.FailedPreconditionError)
    return kind(f"cannot read {path!r}: {error.strerror or error}")


def suffix_of(path: str) -> str:
    name = path.partition("?")[0] if urls.scheme_of(path) in ("http", "https") else path
    return "".join(name.rpartition(".")[1:]).lower()


def _local(path: str) -> Path:
    return Path(urls.local_path(path)).expanduser()


def read_bytes(path: str) -> bytes:
    if urls.is_remote(path):
        return files.read_bytes(files.as_path(path), verbatim=True)
    try:
        return _local(path).read_bytes()
    except OSError as error:
        raise _unreadable(error, path) from None


def parse_json(data: str | bytes, what: str) -> Any:
    def decode(members: dict[str, Any]) -> Any:
        return json_tensors.to_bytes(members) if list(members) == ["b64"] else members

    try:
        return json.loads(data, object_hook=decode)
    except (ValueError, RecursionError, errors.InvalidArgumentError) as error:
        raise errors.InvalidArgumentError(
            f"{what} is not valid JSON: {error}",
            fix="write values as [[1, 2], [3, 4]], with text in double quotes",
        ) from None


def read(path: str) -> Any:
    """One value, or a dict of them by name."""
    if suffix_of(path) == ".json":
        return parse_json(read_bytes(path), repr(path))
    try:
        with io.BytesIO(read_bytes(path)) if urls.is_remote(path) else _local(path).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise _unreadable(error, path) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        # NumPy's own advice here is to allow pickles, which would run whatever the file holds.
        cause = "it holds Python objects, or is not a NumPy file" if "pickle" in str(error) else str(error)
        raise errors.InvalidArgumentError(
            f"cannot read {path!r}: {cause}", fix="save plain arrays with numpy.save or numpy.savez"
        ) from None


def to_json(outputs: Mapping[str, Array]) -> str:
    return json.dumps({name: json_tensors.to_python(array) for name, array in outputs.items()})


def check_destination(path: str, count: int) -> None:
    """Before the model runs, so that a slip costs nothing."""
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise errors.InvalidArgumentError(
            f"the format of {path!r} is unknown", fix="end it in .npz, .npy or .json"
        )
    if suffix == ".npy" and count != 1:
        raise errors.InvalidArgumentError(
            f"a .npy file holds one array, but there are {count}", fix="use .npz"
        )
    check_folder(path)


def check_folder(path: str) -> None:
    folder = _local(path).parent
    if urls.is_remote(path):
        files.is_file(files.as_path(path))  # A wrong scheme, address or key shows now.
    elif not folder.is_dir():
        raise errors.NotFoundError(
            f"cannot write {path!r}: there is no folder {str(folder)!r}",
            fix="create it, or choose another path",
        )


def write(path: str, outputs: Mapping[str, Array]) -> None:
    write_with(path, lambda file: _write_as(suffix_of(path), file, outputs))


def write_with(path: str, fill: Callable[[BinaryIO], None]) -> None:
    """An existing file is replaced only once the new one is whole."""
    files.replace(files.follow_links(files.as_path(path if urls.is_remote(path) else _local(path))), fill)


def _write_as(suffix: str, file: BinaryIO, outputs: Mapping[str, Array]) -> None:
    if suffix == ".json":
        file.write(to_json(outputs).encode() + b"\n")
    elif suffix == ".npy":
        np.save(file, storable(*next(iter(outputs.items()))))
    else:
        with zipfile.ZipFile(file, "w") as archive:  # numpy.savez would take some names for its own options.
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, storable(name, array))
