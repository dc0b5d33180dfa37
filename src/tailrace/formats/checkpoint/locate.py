"""Find a checkpoint's files from any of the paths by which people refer to it."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PureWindowsPath

from tailrace.core import protos
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, PermissionDeniedError, listing
from tailrace.core.paths import urls
from tailrace.core.paths.urls import Url
from tailrace.formats import files
from tailrace.formats.checkpoint.table import is_table
from tailrace.formats.files import AnyPath

SAVED_MODEL_PREFIX = "variables/variables"

STATE_FILE = "checkpoint"
_V2_SUFFIX = re.compile(r"(?<=.)\.(index|data-[0-9]{5}-of-[0-9]{5})\Z")
# TensorFlow names a sharded V1 checkpoint by a pattern, with question marks for the shard.
_V1_SUFFIX = re.compile(r"(?<=.)-[0-9?]{5}-of-([0-9?]{5})\Z")


@dataclass(frozen=True)
class Location:
    prefix: AnyPath
    index: AnyPath | None = None  # V2
    shards: tuple[AnyPath, ...] = ()  # V1


def is_checkpoint(path: files.PathLike) -> bool:
    """Whether `load_checkpoint` would find a checkpoint there. It may yet prove damaged."""
    try:
        found = find(files.as_path(path))
    except files.OUTAGES:
        raise
    except OpError:
        return False
    return found.index is not None or is_table(found.shards[0])


def find(path: AnyPath) -> Location:
    if path.name == STATE_FILE and files.is_file(path) and not is_table(path):
        with suppress(PermissionDeniedError):
            if found := at_prefix(path):
                return found
        return _in_folder(path.parent)
    try:
        if found := _at_name(path):
            return found
    except PermissionDeniedError:  # It may be a folder: the rights to that need not reach names beside it.
        with suppress(NotFoundError, PermissionDeniedError):
            return _in_folder(path)
        if not files.names_in(path):
            raise
    is_on_web = isinstance(path, Url) and path.is_web  # There a folder shows only by its files.
    if files.is_folder(path) or (is_on_web and not files.is_file(path)):
        return _in_folder(path)
    if _V2_SUFFIX.search(path.name) and files.is_file(path):
        raise NotFoundError(f"{path.with_suffix('.index')} does not exist", fix="copy it beside its data")
    if files.is_file(path):
        return Location(path, shards=(path,))  # Reading it will say what is wrong with it.
    raise NotFoundError(f"there is no checkpoint at {path}", fix=_suggest(path.parent))


def at_prefix(prefix: AnyPath) -> Location | None:
    """The checkpoint with exactly this prefix: V2 if it has an index, or else V1."""
    return files.first_found(partial(_v2_at, prefix), partial(_v1_at, prefix))


def _v2_at(prefix: AnyPath) -> Location | None:
    index = files.with_ending(prefix, ".index")
    return Location(prefix, index=index) if files.is_file(index) else None


def _v1_at(prefix: AnyPath) -> Location | None:
    if is_table(prefix) and not _V2_SUFFIX.search(prefix.name):
        return Location(prefix, shards=(prefix,))
    names = [name for name in files.names_in(prefix.parent) if name.startswith(prefix.name)]
    counts = {match[1] for name in names if (match := _V1_SUFFIX.match(name, len(prefix.name)))}
    return _sharded(prefix, counts.pop()) if len(counts) == 1 else None


def _sharded(prefix: AnyPath, count: str) -> Location | None:
    """Every shard is listed, present or not, so that a missing one is an error and not a gap."""
    if not count.isdecimal() or not int(count):
        return None
    shards = (files.with_ending(prefix, f"-{i:05}-of-{count}") for i in range(int(count)))
    return Location(prefix, shards=tuple(shards))


def _prefix_of(name: str) -> str:
    match = _V2_SUFFIX.search(name) or _V1_SUFFIX.search(name)
    return name[: match.start()] if match else name


def _at_name(path: AnyPath) -> Location | None:
    """Take a prefix, or the name of one of its files."""
    if not path.name:
        return None
    prefix = path.parent / _prefix_of(path.name)
    # A V2 prefix can itself end like a shard's name.
    return files.first_found(partial(_v2_at, path), partial(at_prefix, prefix))


def _prefixes_in(folder: AnyPath) -> set[str]:
    """Those that show in the names of the files, which an unsharded V1 checkpoint does not."""
    return {_prefix_of(n) for n in files.names_in(folder) if n.endswith(".index") or _V1_SUFFIX.search(n)}


def _suggest(folder: AnyPath, prefixes: set[str] | None = None) -> str:
    if prefixes := prefixes or _prefixes_in(folder):
        return f"give one of the prefixes in {folder}: {listing(sorted(prefixes))}"
    return "give the prefix that a checkpoint's files share, such as model.ckpt for model.ckpt.index"


def read_state(path: AnyPath) -> protos.CheckpointState:
    """The file that says which of a folder's checkpoints is the newest."""
    return protos.parse_text_into(protos.CheckpointState(), files.read_bytes(path), str(path))


def relative_to(folder: AnyPath, named: str) -> str:
    """What to join to the folder for a path in its state file. It never leads to another host or bucket."""
    if (
        isinstance(folder, Url)
        and urls.is_remote(named)
        and (url := Url.parse(named)).origin == folder.origin
    ):
        return posixpath.relpath(url.parent.path or "/", folder.path or "/") + f"/{url.name}"
    is_elsewhere = urls.scheme_of(named) or (isinstance(folder, Url) and PureWindowsPath(named).anchor)
    return PureWindowsPath(named).name if is_elsewhere else named


def _in_folder(folder: AnyPath) -> Location:
    of_model = partial(at_prefix, folder / SAVED_MODEL_PREFIX)
    return files.first_found(partial(_newest_in, folder), of_model) or _only_one_in(folder)


def _newest_in(folder: AnyPath) -> Location | None:
    if files.is_file(state := folder / STATE_FILE) and not is_table(state):
        newest = read_state(state).model_checkpoint_path
        # The path is often absolute, and from the machine that trained the model.
        names = [
            x for x in (relative_to(folder, newest), PureWindowsPath(newest).name) if x and "\0" not in x
        ]
        if found := files.first_found(*(partial(_at_name, folder / name) for name in names)):
            return found
        if isinstance(state, Url):
            files.require_unchanged(state)
        elif read_state(state).model_checkpoint_path != newest:  # A manager has just retired it.
            return _newest_in(folder)
        raise NotFoundError(f"{state} names the checkpoint {newest!r}, which is gone", fix=_suggest(folder))
    return None


def _only_one_in(folder: AnyPath) -> Location:
    prefixes = _prefixes_in(folder)
    if not (prefixes and isinstance(folder, Url)):  # There, a look into each file costs requests.
        prefixes |= {_prefix_of(name) for name in files.names_in(folder) if is_table(folder / name)}
    if len(prefixes) > 1:
        raise InvalidArgumentError(
            f"{folder} holds {len(prefixes)} checkpoints", fix=_suggest(folder, prefixes)
        )
    if prefixes and (found := at_prefix(folder / prefixes.pop())):
        return found
    raise NotFoundError(f"{folder} holds no checkpoint", fix=_suggest(folder))
