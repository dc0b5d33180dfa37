"""`tr.train.CheckpointManager`: a folder of numbered checkpoints, of which only the newest are kept."""

import operator
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tailrace.core.errors import AbortedError, InvalidArgumentError, NotFoundError, invalid
from tailrace.formats import files
from tailrace.formats.checkpoint import bundle, locate, state, writer
from tailrace.saving.checkpoint import deferred
from tailrace.saving.checkpoint.checkpoint import Checkpoint
from tailrace.saving.options import CheckpointOptions


class CheckpointManager:
    """It takes over the checkpoints that an earlier manager left. Several in one folder take turns."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: files.PathLike,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], object] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        for is_wrong, cause in (
            (max_to_keep is not None and max_to_keep <= 0, "max_to_keep must be positive or None"),
            (checkpoint_interval is not None and step_counter is None, "an interval needs a step_counter"),
            (os.path.dirname(checkpoint_name), "checkpoint_name must be a name, not a path"),
        ):
            if is_wrong:
                raise invalid(cause)
        self.checkpoint, self.checkpoint_interval = checkpoint, checkpoint_interval
        self.latest_checkpoint = state.latest_checkpoint(directory)
        self.directory = os.fsdecode(directory)
        self._stem = os.path.join(self.directory, checkpoint_name)
        self._record_path = bundle.index_path(f"{self._stem}-").with_name(locate.STATE_FILE)
        self._max_to_keep, self._hours, self._init_fn = max_to_keep, keep_checkpoint_every_n_hours, init_fn
        self._step_counter, self._last_step = step_counter, last_checkpoint_step
        self._times: dict[str, float] = {}  # of the checkpoints that it may remove, the oldest first
        self._last_preserved = time.time() - 1
        self._recorded = files.revision(self._record_path)
        if found := state.get_checkpoint_state(directory):
            self._take_over(found)

    def _take_over(self, found: Any) -> None:
        now, self._times = time.time(), {}
        self._last_preserved = min(found.last_preserved_timestamp, now)
        for path, saved_at in zip(
            found.all_model_checkpoint_paths, found.all_model_checkpoint_timestamps, strict=False
        ):
            # Whatever the file says, nothing outside the folder is ever removed.
            prefix = os.path.join(self.directory, os.path.basename(path))
            if min(saved_at, now) > self._last_preserved and files.is_file(bundle.index_path(prefix)):
                self._times[prefix] = min(saved_at, now)
        if self.latest_checkpoint is None:
            # It is gone. To start afresh would overwrite the others, so restoring must say so.
            self.latest_checkpoint = found.model_checkpoint_path

    @property
    def checkpoints(self) -> list[str]:
        """The oldest first. Those kept for good by `keep_checkpoint_every_n_hours` are left out."""
        return list(self._times)

    def save(
        self,
        checkpoint_number: Any = None,
        check_interval: bool = True,
        options: CheckpointOptions | None = None,
    ) -> str | None:
        """Give the new checkpoint's prefix, or None if `checkpoint_interval` says that none is due."""
        step = None if self.checkpoint_interval is None else int(self._step_counter)
        if not self._is_due(step, check_interval):
            return None
        chosen = None if checkpoint_number is None else operator.index(checkpoint_number)

        def prefix_for(count: int) -> str:
            return f"{self._stem}-{count if chosen is None else chosen}"

        def save(count: int) -> None:
            self._catch_up()
            prefix = self.checkpoint.write(prefix_for(count), options)
            times = {other: at for other, at in self._times.items() if other != prefix}
            times[prefix] = time.time()
            # The new one is on record before any other goes, and those stay on record until they have.
            self._record(times)
            self._times, self.latest_checkpoint, self._last_step = times, prefix, step

        def retire() -> None:
            if self._max_to_keep and len(self._times) > self._max_to_keep:
                self._retire(list(self._times)[: -self._max_to_keep])

        return prefix_for(self.checkpoint._save_next(self._stem, save, retire))

    def _catch_up(self) -> None:
        """Go on from the record of another manager that has saved under the same name meanwhile."""
        if files.revision(self._record_path) == self._recorded:
            return
        with suppress(InvalidArgumentError):  # A damaged record is about to be replaced.
            found = state.get_checkpoint_state(self.directory)
            if found and found.all_model_checkpoint_timestamps and self._is_ours(found.model_checkpoint_path):
                self._take_over(found)

    def _is_ours(self, prefix: str) -> bool:
        return bool(
            re.fullmatch(re.escape(os.path.basename(self._stem)) + "--?[0-9]+", os.path.basename(prefix))
        )

    def _is_due(self, step: int | None, check_interval: bool) -> bool:
        if step is None or self._last_step is None or self.checkpoint_interval is None:
            return True
        is_early = check_interval and step < self._last_step + self.checkpoint_interval
        return step != self._last_step and not is_early

    def _retire(self, prefixes: list[str]) -> None:
        for prefix in prefixes:
            saved_at = self._times[prefix]
            if self._hours and saved_at - self._hours * 3600 >= self._last_preserved:
                self._last_preserved = saved_at
            else:
                deferred.release(prefix)
                writer.remove_checkpoint(prefix)
            del self._times[prefix]  # Only now, so that the next save removes what Ctrl-C has spared.
        self._record(self._times)

    def _record(self, times: dict[str, float]) -> None:
        state.write_state(list(times), list(times.values()), self._last_preserved)
        self._recorded = files.revision(self._record_path)

    def restore_or_initialize(self) -> str | None:
        """Restore the newest checkpoint and give its prefix. Without one, call `init_fn`."""
        if self.latest_checkpoint is not None:
            self._restore_newest(self.latest_checkpoint)
            if self.checkpoint_interval is not None:
                self._last_step = int(self._step_counter)
        elif self._init_fn is not None:
            self._init_fn()
        return self.latest_checkpoint

    def _restore_newest(self, prefix: str) -> None:
        """Another manager may have retired the one that this knew of."""
        while True:
            try:
                self.checkpoint.restore(prefix)
                self.latest_checkpoint = prefix
                return
            except (NotFoundError, AbortedError):
                newest = state.latest_checkpoint(self.directory)
                if newest is None or newest == prefix or files.revision(bundle.index_path(prefix)):
                    raise
                prefix = newest

    def sync(self) -> None:
        self.checkpoint.sync()
