"""`tr.train.Checkpoint`: save the values of objects, and restore them into others of the same structure."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tailrace.api.state.trackable import Trackable
from tailrace.api.state.variable import Variable
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import NotFoundError, PermissionDeniedError, UnimplementedError, invalid, listing
from tailrace.core.paths import urls
from tailrace.core.scope import current
from tailrace.formats import files
from tailrace.formats.checkpoint import (
    CheckpointReader,
    bundle,
    load_checkpoint,
    locate,
    open_prefix,
    state,
    until_unchanged,
    writer,
)
from tailrace.formats.models import contains_saved_model
from tailrace.graph.build.tracing import init_scope
from tailrace.saving.checkpoint import deferred
from tailrace.saving.checkpoint.matching import Matches, Pair, Search
from tailrace.saving.checkpoint.restore_status import RestoreStatus, SaveCounter, expects_partial, unmatched
from tailrace.saving.checkpoint.stored_objects import StoredGraph
from tailrace.saving.objects import OBJECT_GRAPH_KEY, ObjectGraph, children_of
from tailrace.saving.options import CheckpointOptions

_TRACKED = (Variable, Trackable, list, tuple, Mapping)


class Checkpoint(Trackable):
    """The keywords, and attributes that are assigned later, name what it saves. `root`'s children do too."""

    def __init__(self, root: Any = None, **children: Any) -> None:
        self._save_counter: Variable | None = None
        self._root = root
        own: dict[str, Any] = {}
        if root is not None:
            _require_tracked("root", root, (Variable, Trackable))
            own = children_of(root)
            children["root"] = root
        for name, child in sorted(children.items()):
            _require_tracked(name, child, _TRACKED)
            if own.get(name, child) is not child and name != "root":
                raise invalid(f"the root has another child named {name!r}", fix="use another keyword")
            if hasattr(Checkpoint, name):
                raise invalid(f"{name!r} is an attribute of Checkpoint itself", fix="use another keyword")
            setattr(self, name, child)
        if isinstance(counter := own.get("save_counter"), Variable):
            self._save_counter = counter

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        own = super()._trackable_children()
        children = {name: x for name, x in own.items() if name not in ("_root", "_save_counter")}
        return children | {"save_counter": self._save_counter}

    @property
    def _top(self) -> Any:
        return self if self._root is None else self._root

    def _graph(self) -> ObjectGraph:
        def children(value: Any) -> dict[str, Any]:
            own = children_of(value)
            added = children_of(self) if value is self._root else {}
            return own | {name: child for name, child in added.items() if name not in own}

        return ObjectGraph(self._top, children)

    @property
    def save_counter(self) -> Variable:
        """How many times `save` has been called, counting those before the checkpoint that was restored."""
        if self._save_counter is None:
            with init_scope():
                self._save_counter = SaveCounter(0, trainable=False, dtype=dtypes.int64, name="save_counter")
        return self._save_counter

    def write(self, file_prefix: Any, options: CheckpointOptions | None = None) -> Any:
        """Write the files PREFIX.index and PREFIX.data-..., and give the prefix.

        If this is interrupted at any moment, the prefix holds its old checkpoint or the new one, whole.
        """
        _check_options(options)
        deferred.catch_up()
        if current().graph:
            return self._write_in_graph(file_prefix)
        prefix = _as_text(file_prefix)
        tensors = self._graph().to_tensors()
        deferred.release(prefix)
        writer.write_checkpoint(prefix, tensors)
        if options is not None:
            options.report_written(prefix)
        return prefix

    def _write_in_graph(self, prefix: Any) -> Any:
        graph = self._graph()
        tensors = {OBJECT_GRAPH_KEY: convert_to_tensor(graph.to_proto().SerializeToString())}
        for node, stored in graph.stored():
            if not isinstance(node.value, Variable):
                raise UnimplementedError(
                    "only variables can be written from a traced function", fix="call write outside it"
                ).at(node.place)
            tensors[node.key(stored)] = node.value.as_tensor()
        prefix = convert_to_tensor(os.fspath(prefix) if isinstance(prefix, os.PathLike) else prefix)
        raw.SaveV2(prefix, list(tensors), [""] * len(tensors), list(tensors.values()))
        return prefix

    def save(self, file_prefix: files.PathLike, options: CheckpointOptions | None = None) -> str:
        """Write to PREFIX-1, then PREFIX-2 and so on, and note it for `latest_checkpoint`."""
        _check_options(options)
        stem = _as_text(file_prefix)
        count = self._save_next(
            stem, lambda count: state.write_state([self.write(f"{stem}-{count}", options)])
        )
        return f"{stem}-{count}"

    def _save_next(
        self, stem: str, save: Callable[[int], object], then: Callable[[], object] = lambda: None
    ) -> int:
        """In one turn, call `save` with the next count, and `then`. If `save` fails, it is not counted."""
        _require_eager("save")

        def count_and_save() -> None:
            before = int(self.save_counter)
            try:
                counts.append(int(self.save_counter.assign_add(1)))
                save(counts[0])
            except BaseException:  # The next save takes its number, and so replaces what it has left.
                self.save_counter.assign(before)
                raise
            then()

        counts: list[int] = []
        writer.extend_series(stem, count_and_save)
        return counts[0]

    def restore(
        self,
        save_path: files.PathLike | None,
        options: CheckpointOptions | None = None,
        *,
        allow_unmatched: bool = False,
    ) -> RestoreStatus:
        """Assign the values of a checkpoint or a SavedModel: all of them, or on any error none.

        A variable for which it has no value is an error, unless `allow_unmatched` is set or the call is
        written `restore(path).expect_partial()`. Variables that are made later get their values then.
        """
        _ = self.save_counter
        return self._restore(save_path, options, allow_unmatched)

    def read(
        self,
        save_path: files.PathLike | None,
        options: CheckpointOptions | None = None,
        *,
        allow_unmatched: bool = False,
    ) -> RestoreStatus:
        """Like `restore`, for what `write` wrote: it makes no `save_counter`."""
        return self._restore(save_path, options, allow_unmatched)

    def _restore(
        self, path: files.PathLike | None, options: CheckpointOptions | None, allow_unmatched: bool
    ) -> RestoreStatus:
        _check_options(options)
        _require_eager("restore")
        if path is None:
            return RestoreStatus(None, self._graph)
        text, caller = _as_text(path), sys._getframe(2)
        return until_unchanged(
            lambda: self._restore_from(_open(text), lambda: allow_unmatched or expects_partial(caller))
        )

    def _restore_from(self, reader: CheckpointReader, may_lack: Callable[[], bool]) -> RestoreStatus:
        matches = Matches(StoredGraph(reader))
        search = Search(matches, [Pair(self._top, 0), Pair(self, 0)])
        lacking = unmatched(self._graph(), search.number_of)
        if lacking and not may_lack():
            unused = matches.stored.with_values() - {pair.number for pair in search.found.values()}
            spare = matches.stored.keys_of(unused)
            error = NotFoundError(
                f"it has no value for {listing(lacking, most=10)}, so nothing was restored"
                + (f"; nothing in the program matches {listing(spare, most=5)}" if spare else ""),
                fix="give objects the attribute names that they were saved with, "
                "or pass allow_unmatched=True to leave those as they are",
            )
            raise error.also(AssertionError).at(matches.stored.place)
        deferred.begin(matches, search, self._top)
        return RestoreStatus(matches, self._graph)

    def sync(self) -> None:
        """There is nothing to wait for: a checkpoint is on the disk when `save` returns."""


def _open(path: str) -> CheckpointReader:
    """A SavedModel's folder means its variables, whatever other checkpoints lie in it."""
    folder, index = files.as_path(path), bundle.index_path(path)
    is_model = has_index = False
    with suppress(PermissionDeniedError):  # Without the right to list, that is how a bucket says no.
        is_model = contains_saved_model(folder)
    if is_model:
        return load_checkpoint(folder / locate.SAVED_MODEL_PREFIX)
    with suppress(PermissionDeniedError):
        has_index = files.is_file(index)
    if has_index:  # The prefix may end in a slash, and so look like a folder.
        prefix = path if urls.is_remote(path) else str(index).removesuffix(".index")
        return open_prefix(prefix, vet=lambda _: None)
    return load_checkpoint(path)


def _as_text(prefix: Any) -> str:
    if getattr(prefix, "dtype", None) is dtypes.string:
        prefix = prefix.numpy()
    files.as_path(prefix)
    return os.fsdecode(prefix)


def _require_tracked(name: str, value: Any, kinds: tuple[type, ...]) -> None:
    if not isinstance(value, kinds):
        raise invalid(
            f"a Checkpoint cannot save {name!r}, which is a {type(value).__name__}",
            fix="give it a Variable, a Module, an optimizer or a loaded model",
        )


def _require_eager(verb: str) -> None:
    if current().graph:
        raise UnimplementedError(
            f"a Checkpoint cannot {verb} while a function or a graph is being built",
            fix="call it outside; only `write` can be traced",
        ).also(NotImplementedError)


def _check_options(options: object) -> None:
    if not isinstance(options, CheckpointOptions | None):
        raise invalid(f"options must be CheckpointOptions, not {options!r}", also=TypeError)
