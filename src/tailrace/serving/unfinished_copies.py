"""Tell a version that is still being copied from a whole one.

A checkpoint has checksums, and a SavedModel's graph gives its own length, so either fails to load if it is
cut short. That leaves files that are missing, files of two different saves, and assets: half of a vocabulary
loads, and gives wrong answers. For these there are only signs, of which some are certain.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tailrace.core.errors import DataLossError, NotFoundError, PermissionDeniedError
from tailrace.formats import files
from tailrace.formats.files import AnyPath
from tailrace.formats.leases import is_open_for_writing
from tailrace.formats.models import SAVED_MODEL_FILES, contains_saved_model, read_model
from tailrace.formats.saved_model_names import ASSETS_DIRECTORY
from tailrace.formats.versions import INDEX, Snapshot, folder_of

_BLOCK_BYTES = 512  # Programs copy in multiples of this.
_COMPARED_BYTES = 4096
_SAVED_STATE = ("VarHandleOp", "Variable", "Mutable")  # The last begins the names of tables.


class Doubt(NamedTuple):
    cause: str
    is_certain: bool = False


def require_checkpoint(path: str, tags: Sequence[str]) -> None:
    """A SavedModel loads without one, but then lacks its weights, or has empty tables."""
    folder = files.as_path(path)
    with suppress(PermissionDeniedError):  # A bucket may say that of a missing file, and so will the load.
        if files.is_file(folder / INDEX) or not contains_saved_model(folder):
            return
        model = read_model(folder, tags)
        graph = model.meta_graph
        has_state = any(node.op.startswith(_SAVED_STATE) for node in graph.graph_def.node)
        if model.checkpoint is None and graph.saver_def.restore_op_name and has_state:
            raise NotFoundError(
                f"the model has variables, but {folder / INDEX} does not exist",
                fix="copy the whole model, with its variables folder",
            )


def assets_in(snapshot: Snapshot) -> list[str]:
    """Without hidden files, such as git and file browsers leave."""
    return [name for name in snapshot if name.startswith(f"{ASSETS_DIRECTORY}/") and "/." not in name]


def open_file_in(path: str, snapshot: Snapshot) -> str | None:
    """One that its writer has not closed yet."""
    model = files.as_path(path)
    if not isinstance(model, Path) or not isinstance(folder := folder_of(model), Path):
        return None
    return next((name for name in snapshot if is_open_for_writing(folder / name)), None)


def doubt_about_overwrite(before: Snapshot, now: Snapshot) -> Doubt | None:
    """A new save writes its graph, its variables and its assets, and a mixture of two saves may well load."""
    parts = [name for name in (*SAVED_MODEL_FILES, INDEX, *assets_in(now)) if name in before and name in now]
    new = [name for name in parts if before[name] != now[name]]
    if (old := [name for name in parts if name not in new]) and set(new) - set(assets_in(now)):
        return Doubt(f"{new[0]} has been replaced, but {old[0]} has not")
    return None


def doubt_about_assets(path: str, snapshot: Snapshot, other_path: str | None) -> Doubt | None:
    """The gravest. `other_path` is that of another version, whose assets are often the same."""
    folder, other = folder_of(files.as_path(path)), files.as_path(other_path) if other_path else None
    doubts = (_doubt_about(name, folder / name, other and other / name) for name in assets_in(snapshot))
    return max(filter(None, doubts), key=lambda doubt: doubt.is_certain, default=None)


def _doubt_about(name: str, asset: AnyPath, counterpart: AnyPath | None) -> Doubt | None:
    with files.open_file(asset) as file:
        size, start = file.size, max(file.size - _COMPARED_BYTES, 0)
        end = file.read(start, size - start)
    other = b""  # Its bytes from the same place on.
    if counterpart:
        with suppress(NotFoundError, DataLossError), files.open_file(counterpart) as file:
            other = file.read(start, min(2 * _COMPARED_BYTES, max(file.size - start, 0)))
            if other == end:
                return None
    is_text = b"\n" in other and b"\0" not in other
    if end.endswith(b"\0\0\0\0") and (is_text or not end[-_BLOCK_BYTES:].strip(b"\0")):
        return Doubt(f"{name} ends in zero bytes", is_text)
    if other and other.startswith(end):
        # A vocabulary may be cut down on purpose, but not in the middle of a word.
        rest = other[len(end) :]
        is_in_mid_word = b"\n" in end and not (end[-1:].isspace() or rest[:1].isspace())
        return Doubt(
            f"{name} is only the start of {counterpart}", is_text and is_in_mid_word and b"\n" in rest.strip()
        )
    if size % _BLOCK_BYTES == 0 and not end.endswith(b"\n"):
        return Doubt(f"{name} stops at exactly {size} bytes")
    return None
