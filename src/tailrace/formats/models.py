"""Find and parse a model: a SavedModel, a GraphDef or a MetaGraphDef, in binary or text format.

    model = read_model("export/1", tags=["serve"])
    model.meta_graph.signature_def, model.checkpoint

A file's contents decide what it is, since TensorFlow writes text to files named .pb and meta
graphs to any name. No variable is read, and the graph itself is not checked.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

from tailrace.core import protos
from tailrace.core.errors import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
    listing,
)
from tailrace.core.paths.urls import Url
from tailrace.formats import files, foreign
from tailrace.formats.checkpoint import is_checkpoint, locate
from tailrace.formats.files import AnyPath

Kind: TypeAlias = Literal["saved_model", "graph", "meta_graph"]

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")
_MESSAGES: dict[Kind, Any] = {
    "saved_model": protos.SavedModel,
    "graph": protos.GraphDef,
    "meta_graph": protos.MetaGraphDef,
}
_KIND_OF_FIELD = {
    field.name.encode(): kind for kind, cls in _MESSAGES.items() for field in cls.DESCRIPTOR.fields
}
_FIRST_TEXT_FIELD = re.compile(rb"(?:\s++|#[^\n]*+)*+(\w++)\s*+[:{<]")
_OP_NAME = re.compile(r"[\w>.]+")
_VARIABLE_OPS = ("VarHandleOp", "Variable", "VariableV2")
_HEAD_BYTES = 64
_MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit.

_MODEL_FIX = "give a SavedModel's folder, or a .pb, .pbtxt or .meta file"
_CHECKPOINT_FIX = (
    "a checkpoint holds values but no graph: load the .meta file or SavedModel that it belongs to, "
    "or read it with tr.train.load_checkpoint"
)


@dataclass(frozen=True, eq=False)
class ModelFile:
    kind: Kind
    path: AnyPath  # The SavedModel's folder, or else the file.
    meta_graph: protos.MetaGraphDef
    tag_sets: tuple[tuple[str, ...], ...]  # Of every meta graph in the file, each sorted.
    checkpoint: str | Url | None  # The prefix of the variables saved with the model.
    meta_graphs: Sequence[protos.MetaGraphDef]  # All in the file, the chosen one among them.

    def __repr__(self) -> str:
        return f"<ModelFile: {self.kind} at {self.path}>"  # The graph's text can run to gigabytes.


def read_model(path: files.PathLike, tags: Sequence[str] | None = None) -> ModelFile:
    """Tags may be left out when there is one meta graph. A bare graph has the empty tag set."""
    file = _find_file(files.as_path(path))
    kind, meta_graphs = _parse(file)
    tag_sets = tuple(_tag_set(meta_graph.meta_info_def.tags) for meta_graph in meta_graphs)
    meta_graph = meta_graphs[_choose(file, tag_sets, tags)]
    prefix = {
        "saved_model": file.parent / locate.SAVED_MODEL_PREFIX,
        "meta_graph": file.with_suffix("") if file.suffix else None,
    }.get(kind)
    prefix = prefix if prefix and _has_checkpoint(meta_graph, prefix) else None
    checkpoint = str(prefix) if isinstance(prefix, Path) else prefix
    home = file.parent if kind == "saved_model" else file
    return ModelFile(kind, home, meta_graph, tag_sets, checkpoint, meta_graphs)


def _has_checkpoint(meta_graph: protos.MetaGraphDef, prefix: AnyPath) -> bool:
    try:
        return locate.at_prefix(prefix) is not None
    except PermissionDeniedError:  # A bucket may say that of a missing file. If one is needed, a read will.
        return meta_graph.HasField("saver_def") or any(
            x.op in _VARIABLE_OPS for x in meta_graph.graph_def.node
        )


def asset_path(model: ModelFile, filename: str) -> AnyPath:
    """Where an asset is. A model may name no file outside its own folder."""
    folder = model.path if model.kind == "saved_model" else model.path.parent
    if not filename or "\0" in filename:
        raise InvalidArgumentError(f"{filename!r} is not the name of an asset")
    relative = Path(os.path.normpath(Path("assets", filename)))
    path, root = folder / relative, files.follow_links(folder)
    roots = [root, *(_blob_stores(root) if isinstance(root, Path) else ())]
    if (
        relative.anchor
        or ".." in relative.parts
        or not any(map(files.follow_links(path).is_relative_to, roots))
    ):
        raise PermissionDeniedError(
            f"the asset {filename!r} leads outside the model's folder, {folder}",
            fix="if you trust the model, put a copy of the file in its assets folder",
        )
    if not files.exists(path):
        raise NotFoundError(
            f"the model's asset {path} does not exist", fix="copy the whole model, with its assets folder"
        )
    return path


def contains_saved_model(export_dir: files.PathLike) -> bool:
    """Whether the folder has a saved_model.pb or a saved_model.pbtxt. It may yet prove damaged."""
    return _saved_model_file(files.as_path(export_dir)) is not None


def version_at(path: Path) -> tuple[object, ...]:
    """It changes whenever a save replaces the SavedModel in this folder, or its variables."""
    return tuple(
        files.identity(path / name) for name in (SAVED_MODEL_FILES[0], f"{locate.SAVED_MODEL_PREFIX}.index")
    )


def _blob_stores(folder: Path) -> list[Path]:
    """In a Hugging Face cache, a file under REPOSITORY/snapshots links into REPOSITORY/blobs.

    From there it may lead on into the blobs that all of the cache's repositories share.
    """
    return [
        home / "blobs"
        for parent in folder.parents
        for home in (parent.parent, parent.parent.parent)
        if parent.name == "snapshots"
        and parent.parent.name.startswith(("models--", "datasets--", "spaces--"))
    ]


def _saved_model_file(folder: AnyPath) -> AnyPath | None:
    def if_present(name: str) -> AnyPath | None:
        return folder / name if files.is_file(folder / name) else None

    return files.first_found(*(partial(if_present, name) for name in SAVED_MODEL_FILES))


def _find_file(path: AnyPath) -> AnyPath:
    if isinstance(path, Url) and (found := _guess_file(path)):
        return found
    if files.is_folder(path):
        if file := _saved_model_file(path):
            return file
        raise _no_model_in(path)
    if is_checkpoint(path):
        raise InvalidArgumentError(f"{path} is a checkpoint, not a model", fix=_CHECKPOINT_FIX)
    if not files.exists(path):
        raise NotFoundError(f"{path} does not exist", fix=_MODEL_FIX)
    return path


def _guess_file(url: Url) -> AnyPath | None:
    """In the fewest requests, and without a listing, which the web lacks and a bucket may not allow."""
    if url.suffix in _GRAPH_SUFFIXES and files.is_file(url):
        return url
    try:
        return _saved_model_file(url)
    except PermissionDeniedError:  # A signed URL may be good for one file only.
        if not files.is_file(url):
            raise
        return url


def _no_model_in(folder: AnyPath) -> NotFoundError | UnimplementedError:
    names = files.names_in(folder)
    if "saved_model.cpb" in names:
        return UnimplementedError(
            f"{folder} holds a chunked SavedModel", fix="save it without experimental_image_format"
        )
    if inner := [name for name in names if _saved_model_file(folder / name)]:
        newest = max(inner, key=lambda name: (name.isdecimal(), len(name), name))
        fix = f"give one of the folders inside it ({listing(inner, most=5)}), such as {folder / newest}"
    elif graphs := [name for name in names if name.endswith(_GRAPH_SUFFIXES)]:
        fix = f"to load a graph file, give its own path; the folder has {listing(graphs, most=5)}"
    elif is_checkpoint(folder):
        fix = _CHECKPOINT_FIX
    else:
        fix = next(filter(None, map(foreign.fix_for_name, names)), _MODEL_FIX)
    return NotFoundError(f"{folder} holds no saved_model.pb or saved_model.pbtxt", fix=fix)


def _parse(file: AnyPath) -> tuple[Kind, Sequence[protos.MetaGraphDef]]:
    with files.open_file(file) as source:
        foreign.refuse(file, source.read(0, min(source.size, _HEAD_BYTES)))
        if not source.size:
            raise InvalidArgumentError(f"{file} is empty", fix="copy or export it again")
        if source.size > _MAX_FILE_BYTES:
            raise InvalidArgumentError(f"{file} is over 2 GiB, which no graph file can be", fix=_MODEL_FIX)
        data = source.read(0, source.size)
    first_field = _FIRST_TEXT_FIELD.match(data)
    if first_field and first_field[1] in _KIND_OF_FIELD:
        kind = _KIND_OF_FIELD[first_field[1]]
        return kind, _parse_as(kind, file, data, is_text=True)
    # The tag of a SavedModel's first field, its schema version, can start neither of the others.
    if file.name in SAVED_MODEL_FILES or data.startswith(b"\x08"):
        kinds: list[Kind] = ["saved_model", "graph"]
    else:
        kinds = ["meta_graph", "graph"] if file.suffix == ".meta" else ["graph", "meta_graph"]
    failures = []
    for kind in kinds:
        try:
            return kind, _parse_as(kind, file, data, is_text=False)
        except InvalidArgumentError as error:
            failures.append(error)
    if file.suffix == ".pbtxt":  # Its first field is misspelt, and the text parser can say where.
        return kinds[0], _parse_as(kinds[0], file, data, is_text=True)
    raise failures[0]


def _parse_as(kind: Kind, file: AnyPath, data: bytes, is_text: bool) -> Sequence[protos.MetaGraphDef]:
    parse_into = protos.parse_text_into if is_text else protos.parse_into
    if kind == "saved_model":
        meta_graphs = parse_into(protos.SavedModel(), data, str(file)).meta_graphs
    else:
        meta_graphs = [protos.MetaGraphDef()]
        # Parsing a graph in place spares a copy of its weights.
        parse_into(meta_graphs[0].graph_def if kind == "graph" else meta_graphs[0], data, str(file))
    if not any(_is_graph(meta_graph.graph_def, is_text) for meta_graph in meta_graphs):
        raise InvalidArgumentError(
            f"{file} holds no graph: it is truncated, or not a TensorFlow model", fix=_MODEL_FIX
        )
    return meta_graphs


def _is_graph(graph: protos.GraphDef, is_text: bool) -> bool:
    """The binary format has no signature, so another message can parse as a graph, but not a sane one."""
    if not graph.node:
        return graph.versions.producer > 0 or any(f.node_def for f in graph.library.function)
    return is_text or _OP_NAME.fullmatch(graph.node[0].op) is not None


def _tag_set(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(tags)))


def _choose(file: AnyPath, tag_sets: Sequence[tuple[str, ...]], tags: Sequence[str] | None) -> int:
    fix = f"pass one of its tag sets as tags: {listing(map(list, tag_sets))}"
    if tags is None:
        if len(tag_sets) > 1:
            raise InvalidArgumentError(f"{file} holds {len(tag_sets)} meta graphs", fix=fix)
        return 0
    wanted = _tag_set([tags] if isinstance(tags, str) else tags)
    if wanted not in tag_sets:
        raise NotFoundError(f"{file} has no meta graph with exactly the tags {list(wanted)}", fix=fix)
    return tag_sets.index(wanted)
