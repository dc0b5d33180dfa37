"""The text file named `checkpoint`, which lists a folder's checkpoints and says which is the newest."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import PureWindowsPath

from google.protobuf import text_format

from tailrace.core import protos
from tailrace.core.errors import invalid
from tailrace.core.paths import urls
from tailrace.formats import files, lock_files
from tailrace.formats.checkpoint import bundle, locate
from tailrace.formats.checkpoint.reader import until_unchanged


def get_checkpoint_state(
    checkpoint_dir: files.PathLike, latest_filename: str | None = None
) -> protos.CheckpointState | None:
    """None if the folder has no such file. Relative paths in it are joined to `checkpoint_dir`."""
    return until_unchanged(partial(_read_state, checkpoint_dir, latest_filename or locate.STATE_FILE))


def _read_state(checkpoint_dir: files.PathLike, name: str) -> protos.CheckpointState | None:
    path = (folder := files.as_path(checkpoint_dir or ".")) / name
    if not files.is_file(path):
        return None
    state = locate.read_state(path)
    if not state.model_checkpoint_path:
        raise invalid(f"{path} names no checkpoint", fix="remove it")
    state.model_checkpoint_path, *state.all_model_checkpoint_paths[:] = (
        urls.join(os.fsdecode(checkpoint_dir), locate.relative_to(folder, named))
        for named in (state.model_checkpoint_path, *state.all_model_checkpoint_paths)
    )
    return state


def latest_checkpoint(checkpoint_dir: files.PathLike, latest_filename: str | None = None) -> str | None:
    """The prefix of the folder's newest checkpoint, or None if it has none."""
    gone = None  # A manager may remove the one that was named, once it has recorded a newer one.
    while (state := get_checkpoint_state(checkpoint_dir, latest_filename)) and state != gone:
        newest: str = state.model_checkpoint_path
        # An absolute path may be from the machine that trained the model.
        name = PureWindowsPath(files.as_path(newest).name).name
        prefixes = (newest, urls.join(os.fsdecode(checkpoint_dir), name))
        if found := files.first_found(*(partial(_if_present, prefix) for prefix in prefixes)):
            return found
        gone = state
    return None


def _if_present(prefix: str) -> str | None:
    return prefix if locate.at_prefix(files.as_path(prefix)) else None


def write_state(prefixes: Sequence[str], timestamps: Sequence[float] = (), last_preserved: float = 0) -> None:
    """Replace the file in one step. The prefixes lie in one folder, and the last is the newest."""
    names = [os.path.basename(prefix) for prefix in prefixes]
    state = protos.CheckpointState(
        model_checkpoint_path=names[-1],
        all_model_checkpoint_paths=names,
        all_model_checkpoint_timestamps=timestamps,
        last_preserved_timestamp=last_preserved,
    )
    index = bundle.index_path(prefixes[-1])
    # Its scratch file is cleared away with the checkpoint's, and so not by a process that saves others here.
    text = text_format.MessageToString(state)
    lock_files.require_held()
    files.replace_bytes(index.with_name(locate.STATE_FILE), text.encode(), beside=index)
