"""TF1's functions on the files of a checkpoint, and on the file that lists a folder's checkpoints."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from tailrace.api.io import gfile
from tailrace.api.io.graphs import write_graph
from tailrace.core import protos
from tailrace.core.errors import UnimplementedError, invalid
from tailrace.core.paths.urls import is_remote
from tailrace.formats import files
from tailrace.formats.checkpoint import bundle, locate, writer


def generate_checkpoint_state_proto(
    save_dir: str,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> protos.CheckpointState:
    """Relative paths become relative to `save_dir`."""
    paths = list(all_model_checkpoint_paths or ())
    paths += [] if paths[-1:] == [model_checkpoint_path] else [model_checkpoint_path]
    if all_model_checkpoint_timestamps and len(all_model_checkpoint_timestamps) != len(paths):
        raise invalid(f"{len(paths)} checkpoints need as many timestamps")
    if not os.path.isabs(save_dir):
        paths = [x if os.path.isabs(x) else _relative(x, save_dir) for x in paths]
    return protos.CheckpointState(
        model_checkpoint_path=paths[-1],
        all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=all_model_checkpoint_timestamps,
        last_preserved_timestamp=last_preserved_timestamp,
    )


def _relative(path: str, folder: str) -> str:
    if is_remote(path) and not path.startswith(f"{folder}/"):
        return path
    return os.path.relpath(path, folder or ".")


def update_checkpoint_state(
    save_dir: str,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
    *,
    save_relative_paths: bool = False,
) -> None:
    name, paths = latest_filename or locate.STATE_FILE, all_model_checkpoint_paths
    if os.path.join(save_dir, name) == model_checkpoint_path:
        cause = f"{model_checkpoint_path} is the file that lists the checkpoints"
        raise invalid(cause, fix="save under another name", also=RuntimeError)
    times = all_model_checkpoint_timestamps, last_preserved_timestamp
    state = generate_checkpoint_state_proto(save_dir, model_checkpoint_path, paths, *times)
    if save_relative_paths:
        listed = state.all_model_checkpoint_paths
        listed[:] = [_relative(x, save_dir) if os.path.isabs(x) else x for x in listed]
        state.model_checkpoint_path = listed[-1]
    write_graph(state, save_dir, name)


def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    return locate.at_prefix(files.as_path(checkpoint_prefix)) is not None


def get_checkpoint_mtimes(checkpoint_prefixes: Iterable[str]) -> list[float]:
    """Of those that exist."""
    indices = (f"{prefix}.index" for prefix in checkpoint_prefixes)
    return [gfile.stat(index).mtime_nsec / 1e9 for index in indices if gfile.exists(index)]


def remove_checkpoint(
    checkpoint_prefix: str, checkpoint_format_version: int = 2, meta_graph_suffix: str = "meta"
) -> None:
    require_second_format(checkpoint_format_version)
    if files.is_file(bundle.index_path(checkpoint_prefix)):
        writer.remove_checkpoint(checkpoint_prefix)
    files.discard(files.as_path(f"{checkpoint_prefix}.{meta_graph_suffix}"))


def require_second_format(version: int) -> None:
    if version != protos.SaverDef.V2:
        raise UnimplementedError("checkpoints are written only in the format V2", fix="leave the version out")
