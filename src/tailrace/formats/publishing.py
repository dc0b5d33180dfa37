"""Put a SavedModel in a folder, so that an interruption leaves the old one or the new one, whole.

The model is first written to a hidden folder beside the target. A new target is that folder, renamed.
A folder without a model is given the files one by one, the graph last.

To replace a model, the hidden folder gets hard links to all the target's other files, and the two are
exchanged in one rename. That completes the save. The original, now out of sight, is then brought up to
date and exchanged back, so it keeps its owner and permissions and stays the working directory of whoever
is in it. Where no exchange is possible, only the variables may differ: a checkpoint replaces itself safely.

That holds for a URL too, where the files are written directly and the graph last.

A save holds the target's lock from start to end.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path

from google.protobuf.message import EncodeError

from tailrace.core import protos
from tailrace.core.errors import (
    AbortedError,
    FailedPreconditionError,
    OpError,
    PermissionDeniedError,
    ResourceExhaustedError,
)
from tailrace.core.paths.urls import Url
from tailrace.formats import files, folders, lock_files
from tailrace.formats.checkpoint.locate import SAVED_MODEL_PREFIX
from tailrace.formats.checkpoint.writer import Saved, merge_checkpoints, write_checkpoint
from tailrace.formats.files import AnyPath
from tailrace.formats.models import SAVED_MODEL_FILES, contains_saved_model

_GRAPH = Path(SAVED_MODEL_FILES[0])
_FINGERPRINT = "fingerprint.pb"  # A checksum of the old version, which TensorFlow can do without.
_DESCRIPTIONS = (*SAVED_MODEL_FILES, _FINGERPRINT)
_VARIABLES = re.compile(re.escape(SAVED_MODEL_PREFIX) + r"\.(index|data-[0-9]+-of-[0-9]+)")
_LONGEST_STEM = 50


def write_saved_model(
    path: files.PathLike, model: protos.SavedModel, tensors: Iterable[Saved], copies: Mapping[Path, AnyPath]
) -> None:
    """`copies` has the source of each further file, such as an asset, by its place in the folder."""
    target, graph = files.follow_links(files.as_path(path)), serialized(model)
    is_taken = files.is_file(target) if isinstance(target, Url) else files.exists(target)
    if is_taken and not files.is_folder(target):
        raise FailedPreconditionError(
            f"{target} is a file, but a SavedModel is a folder", fix="choose another path"
        )
    if isinstance(target, Url):
        files.make_folder(target)
        lock_files.while_held(target / _GRAPH, partial(_upload, target, graph, tensors, copies))
        return
    if files.exists(target) and not os.access(target, os.W_OK):
        raise PermissionDeniedError(f"cannot write to {target}: it is read-only")
    is_confined = files.exists(target) and (os.path.ismount(target) or not os.access(target.parent, os.W_OK))
    stem = (target if is_confined else target.parent) / target.name[:_LONGEST_STEM]

    def save() -> None:
        with _hidden_folder(stem, like=target) as staged:
            for place, source in copies.items():
                files.make_folder((staged / place).parent)
                files.copy(source, staged / place)
            write_checkpoint(str(staged / SAVED_MODEL_PREFIX), tensors)
            with files.create_file(staged / _GRAPH) as stream:
                stream.write(graph)
            _publish(staged, target, copies)

    files.make_folder(stem.parent)
    lock_files.while_held(files.with_ending(stem, ".saving"), save)


def _upload(target: Url, graph: bytes, tensors: Iterable[Saved], copies: Mapping[Path, AnyPath]) -> None:
    if is_replacement := contains_saved_model(target):
        new = ((place, files.read_bytes(source, verbatim=True)) for place, source in copies.items())
        _require_same(target, chain([(_GRAPH, graph)], new), "its storage cannot exchange two folders")
    files.remove(target / _FINGERPRINT)
    for place, source in () if is_replacement else copies.items():
        lock_files.require_held()
        files.make_folder((target / place).parent)
        files.copy(source, target / place)
    write_checkpoint(os.fspath(target / SAVED_MODEL_PREFIX), tensors)
    if not is_replacement:
        lock_files.require_held()
        files.replace_bytes(target / _GRAPH, graph)


def serialized(message: protos.SavedModel | protos.GraphDef) -> bytes:
    try:
        if len(data := message.SerializeToString(deterministic=True)) < 2**31:
            return data
    except EncodeError:
        pass
    raise ResourceExhaustedError(
        "the graph is over 2 GiB, which no graph file can be",
        fix="keep large tensors in variables, not constants",
    )


@contextmanager
def _hidden_folder(stem: Path, like: Path) -> Iterator[Path]:
    """The caller holds the lock, so any other such folder is what a killed save has left."""
    for name in files.names_in(stem.parent):
        is_ours = re.fullmatch(rf"\.{re.escape(stem.name)}\.[0-9a-f]{{16}}\.saving", name)
        if is_ours and not files.is_link(stem.parent / name):
            folders.discard_tree(stem.parent / name)
    folder = stem.parent / f".{stem.name}.{os.urandom(8).hex()}.saving"
    try:
        folders.create_folder(folder, like)
        yield folder
    finally:
        folders.discard_tree(folder)


def _publish(staged: Path, target: Path, copies: Iterable[Path]) -> None:
    known = set(copies)
    new = [place for place, _ in files.walk(staged) if _is_replaced(place, known)]
    if not files.exists(target):
        _sync(staged)
        lock_files.require_held()
        try:
            return files.rename(staged, target)
        except OpError:
            if not files.is_folder(target):  # Otherwise another program has just made it.
                raise
    return folders.while_locked(target, partial(_replace, staged, target, new))  # A load may hold it up.


def _replace(staged: Path, target: Path, new: list[Path]) -> None:
    lock_files.require_held()
    for folder in {target / parent for place in new for parent in place.parents[:-1]}:
        if files.is_link(folder) or (files.exists(folder) and not files.is_folder(folder)):
            raise FailedPreconditionError(
                f"{folder} is a link or a file, where the model needs a folder of its own",
                fix="move it away, or save to another path",
            )
    if not contains_saved_model(target):
        return _install(staged, target, new)
    try:
        return _exchange(staged, target, new)
    except (ResourceExhaustedError, AbortedError):
        raise
    except OpError as error:
        return _replace_variables(staged, target, new, error.cause)


def _is_replaced(place: Path, new: Iterable[Path]) -> bool:
    return place in new or str(place) in _DESCRIPTIONS or bool(_VARIABLES.fullmatch(place.as_posix()))


def _install(source: Path, folder: Path, new: list[Path]) -> None:
    """The folder holds no model until it holds all of the new one."""
    stale = [Path("variables", name) for name in files.names_in(folder / "variables")]
    for place in [*map(Path, _DESCRIPTIONS), *stale]:
        if _is_replaced(place, ()):
            files.remove(folder / place)
    for parent in {place.parent for place in new}:
        names = "|".join(re.escape(place.name) for place in new if place.parent == parent)
        files.discard_scratch(folder / parent, re.compile(names))
    for place in sorted(new, key=lambda place: place == _GRAPH):
        files.make_folder((folder / place).parent)
        files.duplicate(source / place, folder / place)


def _exchange(staged: Path, target: Path, new: list[Path]) -> None:
    if staged.parent == target:
        raise FailedPreconditionError("it is a mount point, or the folder above it is read-only")
    replaced, carried = set(new), set()
    for place, is_folder in files.walk(target):
        if is_folder:
            if not files.is_folder(staged / place):
                folders.create_folder(staged / place, like=target / place)
        elif not _is_replaced(place, replaced):
            folders.link(target / place, staged / place)
            carried.add((place, folders.inode(staged / place)))
    _sync(staged)
    lock_files.require_held()
    folders.exchange(staged, target)
    with suppress(OpError):  # The save is complete whether or not this works.
        _install(target, staged, new)
        lock_files.require_held()
        folders.exchange(staged, target)
    with suppress(OpError):  # What another program has written meanwhile is in the folder that is to go.
        for place, is_folder in files.walk(staged):
            if is_folder:
                files.make_folder(target / place)
            elif _is_replaced(place, replaced) or files.scratch_for(place.name):
                continue
            elif (place, folders.inode(staged / place)) not in carried:
                files.rename(staged / place, target / place)


def _sync(folder: Path) -> None:
    for inner in [*(folder / place for place, is_folder in files.walk(folder) if is_folder), folder]:
        files.sync_folder(inner)


def _replace_variables(staged: Path, target: Path, new: list[Path], obstacle: str) -> None:
    others = [place for place in new if not _VARIABLES.fullmatch(place.as_posix())]
    _require_same(target, ((x, files.read_bytes(staged / x, verbatim=True)) for x in others), obstacle)
    files.remove(target / _FINGERPRINT)
    merge_checkpoints([str(staged / SAVED_MODEL_PREFIX)], str(target / SAVED_MODEL_PREFIX), lambda path: None)


def _require_same(target: AnyPath, contents: Iterable[tuple[Path, bytes]], obstacle: str) -> None:
    if not all(files.is_file(target / place) and _is_same(data, target / place) for place, data in contents):
        raise FailedPreconditionError(
            f"{target} holds another model, and cannot be replaced in one step: {obstacle}",
            fix="save to a new folder, or delete the old model first; an interruption would mix the two",
        )


def _is_same(first: bytes, old: AnyPath) -> bool:
    second = files.read_bytes(old, verbatim=True)
    if first == second or old.name != _GRAPH.name:
        return first == second
    with suppress(OpError):  # TensorFlow writes the entries of a map in any order.
        return first == serialized(protos.parse(protos.SavedModel, second, str(old)))
    return False
