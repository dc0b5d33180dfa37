"""SavedModels as TF1 writes them from a session and loads them into one."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tailrace.api.control.graph_scopes import group
from tailrace.api.io import gfile
from tailrace.api.io.graphs import write_graph
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.signatures import predict_signature_def
from tailrace.api.v1.training.saver import Saver, import_meta_graph
from tailrace.api.v1.variables import (
    global_variables_initializer,
    local_variables_initializer,
    tables_initializer,
)
from tailrace.core import dtypes, protos
from tailrace.core.errors import FailedPreconditionError, NotFoundError, invalid
from tailrace.formats import saved_model_names as names
from tailrace.formats.checkpoint.locate import SAVED_MODEL_PREFIX
from tailrace.formats.files import PathLike
from tailrace.formats.models import asset_path, contains_saved_model, read_model
from tailrace.graph.build.symbolic import Operation
from tailrace.graph.names import Names
from tailrace.saving.load.loaded_graph import assets_of, init_op_names


class SavedModelBuilder:
    """Its meta graphs share one set of variables, which the first of them saves."""

    def __init__(self, export_dir: PathLike) -> None:
        self._folder = os.fsdecode(export_dir)
        if gfile.exists(self._folder) and gfile.listdir(self._folder):
            cause = f"{self._folder} exists, and is not empty"
            raise FailedPreconditionError(cause, fix="export to a new folder").also(AssertionError)
        gfile.makedirs(self._folder)
        self._model = protos.SavedModel(saved_model_schema_version=names.SAVED_MODEL_SCHEMA_VERSION)
        self._assets: dict[str, str] = {}  # The name of each source's copy.

    def add_meta_graph_and_variables(
        self,
        sess: Any,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Any] | None = None,
        assets_collection: Sequence[Any] | None = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:
        if self._model.meta_graphs:
            raise invalid("the variables are saved already", fix="use add_meta_graph", also=AssertionError)
        with sess.graph.as_default():
            saver = saver or Saver(allow_empty=True)
            saver.save(
                sess,
                os.path.join(self._folder, SAVED_MODEL_PREFIX),
                write_meta_graph=False,
                write_state=False,
            )
            meta_graph = saver.export_meta_graph(
                clear_devices=clear_devices, strip_default_attrs=strip_default_attrs
            )
        self._add(meta_graph, tags, signature_def_map, assets_collection, main_op or legacy_init_op)

    def add_meta_graph(
        self,
        tags: Iterable[str],
        signature_def_map: Mapping[str, Any] | None = None,
        assets_collection: Sequence[Any] | None = None,
        legacy_init_op: Operation | None = None,
        clear_devices: bool = False,
        main_op: Operation | None = None,
        strip_default_attrs: bool = False,
        saver: Saver | None = None,
    ) -> None:
        """The default graph."""
        if not self._model.meta_graphs:
            fix = "call add_meta_graph_and_variables first"
            raise invalid("the variables are not saved yet", fix=fix, also=AssertionError)
        saver = saver or Saver(allow_empty=True)
        meta_graph = saver.export_meta_graph(
            clear_devices=clear_devices, strip_default_attrs=strip_default_attrs
        )
        self._add(meta_graph, tags, signature_def_map, assets_collection, main_op or legacy_init_op)

    def _add(
        self,
        meta_graph: protos.MetaGraphDef,
        tags: Iterable[str],
        signatures: Mapping[str, Any] | None,
        assets: Sequence[Any] | None,
        main_op: Operation | None,
    ) -> None:
        meta_graph.meta_info_def.tags.extend(tags)
        for key, signature in (signatures or {}).items():
            for name, info in (*signature.inputs.items(), *signature.outputs.items()):
                if not (info.WhichOneof("encoding") and info.dtype and info.HasField("tensor_shape")):
                    cause = f"in signature {key!r}, {name!r} lacks a name, a dtype or a shape"
                    raise invalid(cause, fix="use build_tensor_info", also=AssertionError)
            meta_graph.signature_def[key].CopyFrom(signature)
        for tensor in assets or ():
            asset = protos.AssetFileDef(tensor_info={"name": tensor.name}, filename=self._copy(tensor))
            meta_graph.collection_def[names.ASSETS_KEY].any_list.value.add().Pack(asset)
        if main_op is not None:
            if not isinstance(main_op, Operation):
                raise invalid(f"main_op must be an operation, not {main_op!r}", also=TypeError)
            meta_graph.collection_def[names.MAIN_OP_KEY].node_list.value[:] = [main_op.name]
        self._model.meta_graphs.append(meta_graph)

    def _copy(self, path: Any) -> str:
        if getattr(path, "dtype", None) is not dtypes.string or path.static.value is None or path.ndim:
            raise invalid(f"an asset must be a constant that holds a path, not {path!r}", also=TypeError)
        if (source := os.fsdecode(path.static.value.item())) not in self._assets:
            name = Names(self._assets.values(), first_suffix=1).claim(os.path.basename(source))
            gfile.makedirs(folder := os.path.join(self._folder, names.ASSETS_DIRECTORY))
            gfile.copy(source, os.path.join(folder, name))
            self._assets[source] = name
        return self._assets[source]

    def save(self, as_text: bool = False) -> bytes:
        """Gives the path of the file that holds the graphs."""
        name = names.SAVED_MODEL_FILENAME_PBTXT if as_text else names.SAVED_MODEL_FILENAME_PB
        return os.fsencode(write_graph(self._model, self._folder, name, as_text))


def simple_save(
    session: Any,
    export_dir: PathLike,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    legacy_init_op: Operation | None = None,
) -> None:
    signatures = {names.DEFAULT_SERVING_SIGNATURE_DEF_KEY: predict_signature_def(inputs, outputs)}
    builder, assets = SavedModelBuilder(export_dir), session.graph.get_collection(GraphKeys.ASSET_FILEPATHS)
    builder.add_meta_graph_and_variables(session, [names.SERVING], signatures, assets, legacy_init_op, True)
    builder.save()


def load(
    sess: Any, tags: Iterable[str], export_dir: PathLike, import_scope: str | None = None, **saver_kwargs: Any
) -> protos.MetaGraphDef:
    """Like any graph that a session runs, it may read and write any file."""
    if not contains_saved_model(export_dir):
        cause = f"there is no SavedModel in {os.fsdecode(export_dir)}"
        raise NotFoundError(cause, fix="name the folder of saved_model.pb").also(OSError)
    try:
        model = read_model(export_dir, list(tags))
    except NotFoundError as error:
        raise error.also(RuntimeError) from None
    meta_graph, graph = model.meta_graph, sess.graph
    with graph.as_default(), graph.name_scope(import_scope) as prefix:
        saver = import_meta_graph(meta_graph, import_scope=prefix, **saver_kwargs)
    if saver is not None and model.checkpoint is not None:
        saver.restore(sess, model.checkpoint)
    if init_ops := init_op_names(meta_graph):
        paths = {
            prefix + x.tensor_info.name: os.fspath(asset_path(model, x.filename))
            for x in assets_of(meta_graph)
        }
        sess.run([prefix + name for name in init_ops], paths)
    return meta_graph


def main_op() -> Operation | None:
    return group(global_variables_initializer(), local_variables_initializer(), tables_initializer())
