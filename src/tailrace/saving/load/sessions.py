"""Load a SavedModel into the caller's own graph and session, as TensorFlow's C API does.

The graph then has static shapes and can be built on. The model stays in its sandbox, but its saver may
write a checkpoint where the caller tells it to.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tailrace.core import dtypes, protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from tailrace.core.paths.file_policy import Sandbox
from tailrace.core.process.with_blocks import call_with
from tailrace.formats.models import ModelFile, contains_saved_model
from tailrace.graph.nodes import Function
from tailrace.graph.proto.merging import import_graph, own_copy, split_name
from tailrace.graph.proto.messages import new_node_def
from tailrace.runtime.sessions.session import Session
from tailrace.saving.load.model import LoadedModel, read_and_use, set_up

_Result = TypeVar("_Result")

# After the prefix: a checkpoint's files, or the folder in which savers first write its parts.
_CHECKPOINT_FILES = r"\.(index|data-\d+-of-\d+)"
_SAVED_UNDER = re.compile(rf"{_CHECKPOINT_FILES}|_temp(_[0-9a-f]+)?(/part(-\d+-of-\d+)?{_CHECKPOINT_FILES})?")
_fed_prefixes: ContextVar[Sequence[str]] = ContextVar("fed_prefixes", default=())


def _allowed(verb: str) -> list[str]:
    """C has no argument for these."""
    return list(filter(None, os.environ.get(f"TAILRACE_ALLOW_{verb}", "").split(os.pathsep)))


@contextmanager
def _advising(verb: str) -> Iterator[None]:
    try:
        yield
    except PermissionDeniedError as error:
        error.fix = f"if you trust it, list the file or its folder in TAILRACE_ALLOW_{verb}"
        raise


class SaverSandbox(Sandbox):
    """A graph may have several savers and names only one, so a saver's input is told by what it is not.

    It is any string scalar that is fed to a tensor outside the signatures. Data that a client passes to a
    signature never names a file to write, and whatever is fed, only a checkpoint's files can be written.
    """

    def __init__(self, file: ModelFile) -> None:
        super().__init__(_allowed("READ"), _allowed("WRITE"))
        signatures = file.meta_graph.signature_def.values()
        self._data = {split_name(x.name) for signature in signatures for x in signature.inputs.values()}

    for_reading = _advising("READ")(Sandbox.for_reading)
    for_reading_checkpoint = _advising("READ")(Sandbox.for_reading_checkpoint)
    for_writing = _advising("WRITE")(Sandbox.for_writing)

    def granting(
        self, run: Callable[[list[Array]], _Result], feeds: Mapping[str, dtypes.DType]
    ) -> Callable[[list[Array]], _Result]:
        """`run`, which takes a value for each feed, with leave to save where those say."""
        positions = [
            k
            for k, (name, dtype) in enumerate(feeds.items())
            if dtype is dtypes.string and split_name(name) not in self._data
        ]

        def granted(values: list[Array]) -> _Result:
            prefixes = [os.fsdecode(values[k].item()) for k in positions if values[k].size == 1]
            return call_with(_fed_prefixes, prefixes, run, values)

        return granted if positions else run

    def is_callers_checkpoint(self, path: bytes) -> bool:
        from tailrace.formats.checkpoint.bundle import index_path

        name = os.fsdecode(path)
        stems = (os.fspath(index_path(x)).removesuffix(".index") for x in _fed_prefixes.get() if x)
        return any(name.startswith(stem) and _SAVED_UNDER.fullmatch(name, len(stem)) for stem in stems)


class _SessionModel(LoadedModel):
    def _import(self) -> Mapping[str, Function]:
        graph_def = self.file.meta_graph.graph_def
        if paths := self._asset_paths():
            graph_def = own_copy(graph_def)
            for node in graph_def.node:
                if (path := paths.get(node.name)) is not None:
                    node.CopyFrom(new_node_def("Const", node.name, value=path, dtype=dtypes.string))
        import_graph(self.graph, graph_def)
        return self.graph.library.functions


def load_into(session: Session, folder: str, tags: Sequence[str]) -> protos.MetaGraphDef:
    """The session's graph must be empty, and is so again after a failure. Saved devices need not exist."""
    graph = session.graph
    if graph.nodes or len(graph.library):
        raise InvalidArgumentError("a SavedModel can be loaded only into an empty graph")
    if not contains_saved_model(folder):
        raise NotFoundError(f"there is no SavedModel in {folder!r}", fix="name the folder of saved_model.pb")

    def empty() -> None:
        graph.nodes.clear()
        graph.library.functions.clear()
        session.context.resources.clear()

    def load(file: ModelFile) -> protos.MetaGraphDef:
        empty()  # A save may have spoiled an earlier attempt.
        set_up(file, lambda: _SessionModel(file, SaverSandbox(file), session), None)
        return file.meta_graph

    session.config.allow_soft_placement = True
    try:
        return read_and_use(folder, tags, load)
    except BaseException:
        empty()
        raise
