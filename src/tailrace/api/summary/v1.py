"""TF1's summaries: ops that give serialized summaries, and a writer for what a session returns."""

import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar, Self

from tailrace.api.control.graph_scopes import last_operation, name_scope
from tailrace.api.io.records import tf_record_iterator
from tailrace.api.summary import graphs, kinds, recording, writers
from tailrace.api.v1.default_graph import executing_eagerly_outside_functions, get_default_graph
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.training.global_step import get_global_step
from tailrace.api.wrapping import as_tensor, refuse
from tailrace.core import dtypes, protos
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import FailedPreconditionError, invalid
from tailrace.core.protos.events import (
    Event,
    SessionLog,
    Summary,
    SummaryMetadata,
    TaggedRunMetadata,
)
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.formats import events, files
from tailrace.graph.build.symbolic import default_session


def _clean(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name).lstrip("/")


def _require_graph(what: str, fix: str) -> None:
    if current().graph is None:
        raise FailedPreconditionError(f"{what} needs a graph", fix=fix).also(RuntimeError)


def _summarize(op: Any, name: str, inputs: list[Any], collections: Any, family: str | None) -> Tensor:
    """The tag is the node's name. A family comes first in it too, so that TensorBoard groups by that."""
    family = f"{_clean(family)}/" if family else ""
    with name_scope(family + _clean(name)) as prefix:
        summary: Tensor = op(family + prefix.rstrip("/"), *inputs, name=prefix)
    if graph := current().graph:
        graph.add_to_collections([GraphKeys.SUMMARIES] if collections is None else collections, summary)
    return summary


def _as_in_tf2(
    write: Callable[..., Tensor], name: str, family: str | None, data: Any, **options: Any
) -> Tensor | None:
    """Outside a graph, given a default writer and a global step, TF1's functions write as TF2's do."""
    if not executing_eagerly_outside_functions() or writers.default_writer.get() is None:
        return None
    if (step := get_global_step()) is None:
        warnings.warn("a TF1 summary is not written, since there is no global step", stacklevel=3)
        return None
    with name_scope(family) if family else nullcontext():
        write(name, data, step=step, **options)
    return convert_to_tensor("")


def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Tensor:
    if (written := _as_in_tf2(kinds.scalar, name, family, tensor)) is not None:
        return written
    return _summarize(raw.ScalarSummary, name, [tensor], collections, family)


def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Tensor:
    if (written := _as_in_tf2(kinds.histogram, name, family, values)) is not None:
        return written
    return _summarize(raw.HistogramSummary, name, [values], collections, family)


def image(
    name: str, tensor: Any, max_outputs: int = 3, collections: Any = None, family: str | None = None
) -> Tensor:
    if (written := _as_in_tf2(kinds.image, name, family, tensor, max_outputs=max_outputs)) is not None:
        return written
    return _summarize(partial(raw.ImageSummary, max_images=max_outputs), name, [tensor], collections, family)


def audio(
    name: str,
    tensor: Any,
    sample_rate: Any,
    max_outputs: int = 3,
    collections: Any = None,
    family: str | None = None,
) -> Tensor:
    def write(name: str, data: Any, step: Any) -> Tensor:
        clips, rate = as_tensor(data), converted(as_tensor(sample_rate), dtypes.int32)
        return kinds.audio(name, clips[..., None] if clips.ndim == 2 else clips, rate, step, max_outputs)

    if (written := _as_in_tf2(write, name, family, tensor)) is not None:
        return written
    inputs = [tensor, convert_to_tensor(sample_rate, dtypes.float32)]
    return _summarize(partial(raw.AudioSummaryV2, max_outputs=max_outputs), name, inputs, collections, family)


def tensor_summary(
    name: str,
    tensor: Any,
    summary_description: str | None = None,
    collections: Any = None,
    summary_metadata: Any = None,
    family: str | None = None,
    display_name: str | None = None,
) -> Tensor:
    texts = SummaryMetadata(summary_description=summary_description, display_name=display_name)
    metadata = b"".join(x.SerializeToString() for x in (summary_metadata, texts) if x is not None)
    return _summarize(raw.TensorSummaryV2, name, [tensor, metadata], collections, family)


def text(name: str, tensor: Any, collections: Any = None) -> Tensor:
    if (x := as_tensor(tensor)).dtype is not dtypes.string:
        raise invalid(f"text summary {name!r} needs strings, but was given {x.dtype}")
    if (written := _as_in_tf2(kinds.text, name, None, x)) is not None:
        return written
    return tensor_summary(name, x, None, collections, kinds.metadata_for("text"))


def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Tensor:
    _require_graph("summary.merge", "use tf.summary, which needs no merging")
    with name_scope(_clean(name or "Merge")):
        merged: Tensor = raw.MergeSummary(list(inputs), name=name and _clean(name))
    get_default_graph().add_to_collections(collections or [], merged)
    return merged


def merge_all(
    key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """None if the default graph has no summaries."""
    summaries = get_default_graph().get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None


def all_v2_summary_ops() -> list[Tensor] | None:
    """What a session must run for the default graph's calls of `tr.summary` to write."""
    return None if (graph := current().graph) is None else graph.get_collection(recording.V2_SUMMARY_OPS)


def initialize(graph: Any = None, session: Any = None) -> None:
    """Open the files of the default graph's writers, and write `graph` to the default writer."""
    if current().graph is None:
        return
    if (writer := writers.default_writer.get()) is None:
        raise FailedPreconditionError("there is no default summary writer").also(RuntimeError)
    if (session := session or default_session.get()) is None:
        raise invalid("summary.initialize needs a session", "pass one, or call it in a session's block")
    session.run(get_default_graph().get_collection(writers.WRITER_OPENINGS))
    if graph is not None:
        raw.WriteGraphSummary(writer.handle, 0, graphs.serialized_graph(graph))
        session.run(last_operation())


class FileWriter:
    """Writes events to a new file in `logdir`."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        _require_graph("compat.v1.summary.FileWriter", "use tf.summary.create_file_writer")
        refuse(session=session)
        self._logdir, self._suffix, self._limits = os.fspath(logdir), filename_suffix, (max_queue, flush_secs)
        self._file: events.EventFile | None = None
        self._described: set[str] = set()
        self.reopen()
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> str:
        return self._logdir

    def reopen(self) -> None:
        """After `close`, start another file."""
        if self._file is None:
            path = files.as_path(self._logdir) / events.new_file_name(self._suffix or "")
            self._file = events.EventFile(path, *self._limits)

    def add_event(self, event: Event) -> None:
        if self._file is None:
            warnings.warn("the FileWriter is closed, so the event is dropped; call reopen()", stacklevel=2)
        else:
            self._file.write(event)

    def _add(self, step: Any, **content: Any) -> None:
        self.add_event(Event(wall_time=time.time(), step=0 if step is None else int(step), **content))

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """A Summary, or its bytes. Only a tag's first value keeps its metadata."""
        data = summary if isinstance(summary, bytes) else summary.SerializeToString()
        summary = protos.parse(Summary, data, "the summary")
        for value in summary.value:
            if value.tag in self._described:
                value.ClearField("metadata")
            self._described.add(value.tag)
        self._add(global_step, summary=summary)

    def add_session_log(self, session_log: SessionLog, global_step: Any = None) -> None:
        self._add(global_step, session_log=session_log)

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        if graph is not None and graph_def is not None:
            raise invalid("add_graph takes a graph or a graph_def, not both")
        self._add(global_step, graph_def=graphs.serialized_graph(graph_def if graph is None else graph))

    def add_meta_graph(self, meta_graph_def: Any, global_step: Any = None) -> None:
        if not isinstance(meta_graph_def, protos.MetaGraphDef):
            raise invalid(f"expected a MetaGraphDef, not a {type(meta_graph_def).__name__}", also=TypeError)
        self._add(global_step, meta_graph_def=meta_graph_def.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        tagged = TaggedRunMetadata(tag=tag, run_metadata=run_metadata.SerializeToString())
        self._add(global_step, tagged_run_metadata=tagged)

    def flush(self) -> None:
        if self._file:
            self._file.flush()

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class FileWriterCache:
    """One writer for each folder."""

    _writers: ClassVar[dict[str, FileWriter]] = {}

    @classmethod
    def get(cls, logdir: str) -> FileWriter:
        if logdir not in cls._writers:
            cls._writers[logdir] = FileWriter(logdir, get_default_graph())
        return cls._writers[logdir]

    @classmethod
    def clear(cls) -> None:
        while cls._writers:
            cls._writers.popitem()[1].close()


def summary_iterator(path: Any) -> Iterator[Event]:
    """The events of a file. After its end, it gives any that have been added since."""
    return map(partial(protos.parse, Event, what=f"a record of {path}"), tf_record_iterator(path))
