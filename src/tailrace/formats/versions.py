"""The numbered versions of a model: the folders inside one base folder, as TF Serving lays them out.

    versions_in(files.as_path("models/ranker"))  # {12: .../00000012, 7: .../7}

Nothing is cached, so asking again shows what has changed.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tailrace.core.errors import PermissionDeniedError
from tailrace.core.paths.urls import Url
from tailrace.formats import files
from tailrace.formats.checkpoint.locate import SAVED_MODEL_PREFIX
from tailrace.formats.files import AnyPath
from tailrace.formats.models import SAVED_MODEL_FILES
from tailrace.formats.saved_model_names import ASSETS_DIRECTORY, VARIABLES_DIRECTORY

INDEX = f"{SAVED_MODEL_PREFIX}.index"
_NUMBER = re.compile(r"0*([0-9]{1,19})")
_HIGHEST = 2**63 - 1
_FOLDERS = (VARIABLES_DIRECTORY, ASSETS_DIRECTORY, "assets.extra")


class FileState(NamedTuple):
    revision: object
    touched: float  # When it was last written, in seconds by the clock of whatever stores it.


Snapshot: TypeAlias = dict[str, FileState]  # By each file's place in `folder_of` its model.


def versions_in(base: AnyPath) -> dict[int, AnyPath]:
    """Newest first. Files and folders with other names are passed over. Of `7` and `007`, `7` counts."""
    found = {}
    for name in sorted(files.all_names_in(base), key=len, reverse=True):
        match = _NUMBER.fullmatch(name)
        # In a bucket, it would take a request to tell each folder from a file.
        if match and int(match[1]) <= _HIGHEST and (isinstance(base, Url) or files.is_folder(base / name)):
            found[int(match[1])] = base / name
    return dict(sorted(found.items(), reverse=True))


def folder_of(model: AnyPath) -> AnyPath:
    with suppress(PermissionDeniedError):  # Without the right to list, a bucket says that of a missing file.
        if files.is_file(model):
            return model.parent
    return model


def snapshot(path: files.PathLike) -> Snapshot:
    """The state of every file that loading this model may read. Links are followed."""
    model = files.as_path(os.fspath(path))  # A URL that is parsed anew has seen no file yet.
    folder = folder_of(model)
    states = {name: _state(folder / name) for name in dict.fromkeys(_names(model, folder))}
    return {name: state for name, state in states.items() if state}


def _names(model: AnyPath, folder: AnyPath) -> Iterator[str]:
    if model != folder:
        yield model.name
        if model.name not in SAVED_MODEL_FILES:
            if model.suffix == ".meta":
                prefix = model.name.removesuffix("meta")
                yield from (name for name in files.names_in(folder) if name.startswith(prefix))
            return
    yield from (*SAVED_MODEL_FILES, INDEX)  # The web has no listings.
    for name in _FOLDERS:
        if isinstance(folder, Url) or files.is_folder(folder / name):
            inside = files.walk(folder / name)
            yield from (f"{name}/{place.as_posix()}" for place, is_folder in inside if not is_folder)


def _state(path: AnyPath) -> FileState | None:
    revision = None
    with suppress(PermissionDeniedError):  # If the file is needed, loading will say so.
        revision = files.revision(path)
    if not revision:
        return None
    # Copying programs set a file's time of modification back, but cannot set this one.
    touched = files.changed_at(path) if isinstance(path, Path) else revision.modified
    return FileState(revision, touched / 1e9)
