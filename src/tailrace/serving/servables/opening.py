"""Load a model for a server, which asks more of it than `tr.load` does.

It must be whole now, since a fault that a later request finds is found after the working version has gone.
And it must not need its files again.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from tailrace.core import protos
from tailrace.core.errors import NotFoundError
from tailrace.formats import files
from tailrace.formats.models import SAVED_MODEL_FILES, asset_path
from tailrace.formats.saved_model_names import PREDICT_METHOD_NAME
from tailrace.formats.versions import folder_of
from tailrace.saving.load.loaded_graph import seen_by_the_graph
from tailrace.saving.load.model import LoadedModel, load
from tailrace.saving.load.restore import NOT_STORED
from tailrace.serving.settings import Loading

_SAVED_TABLES = "Mutable"  # Their ops' names start with this.


def open_model(path: str, loading: Loading) -> LoadedModel:
    # A graph file has no tags, and nothing to choose from.
    is_graph_file = (place := files.as_path(path)).name not in SAVED_MODEL_FILES and folder_of(place) != place
    tags = None if is_graph_file and loading.tags == Loading.tags else loading.tags
    loaded = load(
        path,
        tags,
        allow_read=loading.allow_read,
        allow_write=loading.allow_write,
        precision=loading.precision,
    )._loaded_from
    _require_restored(loaded)
    _keep_assets(loaded)
    return loaded


def signature_defs(loaded: LoadedModel) -> dict[str, Any]:
    """Those that were saved, or for a bare graph the one that was inferred."""
    if saved := loaded.file.meta_graph.signature_def:
        return dict(saved)
    return {
        name: protos.SignatureDef(
            inputs=_tensor_infos(x.inputs), outputs=_tensor_infos(x.outputs), method_name=PREDICT_METHOD_NAME
        )
        for name, x in loaded.signatures.items()
    }


def _tensor_infos(specs: Mapping[str, Any]) -> dict[str, protos.TensorInfo]:
    from tailrace.saving.save.serving import tensor_info

    return {key: tensor_info(spec, [spec.name]) for key, spec in specs.items()}


def _require_restored(loaded: LoadedModel) -> None:
    """`tr.load` lets a missing variable fail when it is read, and leaves a saved table empty."""
    if not loaded.file.meta_graph.saver_def.restore_op_name:
        return
    if loaded.checkpoint is None and (
        loaded.states or any(node.op_name.startswith(_SAVED_TABLES) for node in loaded.graph)
    ):
        raise NotFoundError(
            f"the model at {loaded.file.path} has variables, but no checkpoint",
            fix="copy the whole model, with its variables folder and the .index file in that",
        )
    for state in loaded.states.values():
        if state.value is None and state.why_empty.startswith(NOT_STORED):
            raise NotFoundError(
                f"variable {state.name!r} has no value: {state.why_empty}",
                fix="copy the graph and the variables from the same save",
            )


def _keep_assets(loaded: LoadedModel) -> None:
    """Tables are filled as the model loads, but a signature may read a file in each call."""
    graph = loaded.file.meta_graph.graph_def
    nodes = chain(graph.node, *(function.node_def for function in graph.library.function))
    if loaded.assets and any(node.op == "ReadFile" for node in nodes):
        paths = {asset_path(loaded.file, name) for name in loaded.assets.values()}
        loaded.sandbox.kept = {
            seen_by_the_graph(path): files.read_bytes(path, verbatim=True)
            for path in paths
            if files.is_file(path)
        }
