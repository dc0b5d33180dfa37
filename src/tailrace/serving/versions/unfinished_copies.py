"""Tell a version that is still being copied from a whole one.

A checkpoint has checksums, and a SavedModel's graph gives its own length, so either fails to load if it is
cut short. That leaves files of two different saves, and assets: half of a vocabulary loads, and gives
wrong answers. For these there are only signs, of which some are certain.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tailrace.core.errors import DataLossError, FailedPreconditionError, NotFoundError, PermissionDeniedError
from tailrace.formats import files
from tailrace.formats.files import AnyPath
from tailrace.formats.leases import is_open_for_writing
from tailrace.formats.models import SAVED_MODEL_FILES
from tailrace.formats.saved_model_names import ASSETS_DIRECTORY
from tailrace.formats.versions import INDEX, Snapshot, folder_of

_BLOCK_BYTES = 512  # Programs copy in multiples of this.
_COMPARED_BYTES = 4096
_USUAL_SHRINKAGE = 0.9
_UNREADABLE = (NotFoundError, DataLossError, PermissionDeniedError, FailedPreconditionError)


class Doubt(NamedTuple):
    cause: str
    is_certain: bool = False


class Ending(NamedTuple):
    """The part of an asset that shows where a copy stopped."""

    place: str
    size: int
    start: int
    data: bytes  # from `start`
    last_byte: bytes


def assets_in(snapshot: Snapshot) -> list[str]:
    """Without hidden files, such as git and file browsers leave."""
    return [name for name in snapshot if name.startswith(f"{ASSETS_DIRECTORY}/") and "/." not in name]


def open_file_in(path: str, snapshot: Snapshot) -> str | None:
    """One that its writer has not closed yet."""
    model = files.as_path(path)
    if not isinstance(model, Path) or not isinstance(folder := folder_of(model), Path):
        return None
    return next((name for name in snapshot if is_open_for_writing(folder / name)), None)


def doubts_about_overwrite(before: Snapshot, now: Snapshot) -> Iterator[Doubt]:
    """A new save writes its graph, its variables and its assets, and a mixture of two saves may well load."""
    parts = [name for name in (*SAVED_MODEL_FILES, INDEX, *assets_in(now)) if name in before and name in now]
    new = [name for name in parts if before[name] != now[name]]
    if (old := [name for name in parts if name not in new]) and set(new) - set(assets_in(now)):
        yield Doubt(f"{new[0]} has been replaced, but {old[0]} has not")


def endings_of(path: str, snapshot: Snapshot) -> dict[str, Ending]:
    """Of its assets, by name."""
    folder = folder_of(files.as_path(path))
    return {name: ending for name in assets_in(snapshot) if (ending := _ending(folder / name))}


def doubts_about_assets(
    snapshot: Snapshot, endings: Mapping[str, Ending], other_path: str | None, served: Mapping[str, Ending]
) -> Iterator[Doubt]:
    """Versions' assets are often alike, so each is compared with its namesake in another version's folder.

    Without one, it is compared with the ending that the serving version had, whose files may be gone.
    """
    last_touched = max((state.touched for state in snapshot.values()), default=0)
    for name, ours in endings.items():
        other = _ending(files.as_path(other_path) / name, ours.start) if other_path else None
        if not other and (other := served.get(name)):
            other = other._replace(
                place="the one in use", data=other.data if other.start == ours.start else b""
            )
        if doubt := _doubt_about(ours, other, snapshot[name].touched == last_touched):
            yield doubt._replace(cause=f"{name} {doubt.cause}")


def _ending(path: AnyPath, start: int | None = None) -> Ending | None:
    """The last bytes, or else those from `start` with as many again. None if the file cannot be read."""
    with suppress(*_UNREADABLE), files.open_file(path) as file:
        start = max(file.size - _COMPARED_BYTES, 0) if start is None else min(start, file.size)
        data = file.read(start, min(2 * _COMPARED_BYTES, file.size - start))
        return Ending(str(path), file.size, start, data, file.read(file.size - 1, 1) if file.size else b"")
    return None


def _doubt_about(ours: Ending, other: Ending | None, was_written_last: bool) -> Doubt | None:
    end, theirs = ours.data, other.data if other else b""
    if other and (other.size, theirs) == (ours.size, end):
        return None
    is_text = b"\n" in theirs and b"\0" not in theirs
    if end.endswith(b"\0\0\0\0") and (is_text or not end[-_BLOCK_BYTES:].strip(b"\0")):
        return Doubt("ends in zero bytes", is_text)
    if other and other.size > ours.size and theirs.startswith(end):
        # A vocabulary may be cut down on purpose, but not in the middle of a word.
        rest = theirs[len(end) :]
        is_in_a_word = b"\n" in end and not (end[-1:].isspace() or rest[:1].isspace())
        return Doubt(
            f"is only the start of {other.place}", is_text and is_in_a_word and b"\n" in rest.strip()
        )
    if ours.last_byte != b"\n":
        if other and other.last_byte == b"\n":
            return Doubt(f"stops in the middle of a line, unlike {other.place}")
        if ours.size % _BLOCK_BYTES == 0:
            return Doubt(f"stops at exactly {ours.size} bytes")
    if other and was_written_last and max(ours.size, _BLOCK_BYTES) < other.size * _USUAL_SHRINKAGE:
        return Doubt(f"was written last, and is much shorter than {other.place}")
    return None
