"""Load a model: import its graph, restore its variables and run its init op."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from tailrace.api.variable import Variable
from tailrace.core import dtypes, protos
from tailrace.core.errors import NotFoundError, OpError, listing
from tailrace.core.file_policy import Sandbox
from tailrace.core.opdef import as_array
from tailrace.core.resources import VariableState
from tailrace.formats.checkpoint import load_checkpoint
from tailrace.formats.files import PathLike, as_path
from tailrace.formats.models import ModelFile, asset_path, read_model
from tailrace.graph.graph import Graph
from tailrace.graph.importer import import_graph_def
from tailrace.graph.nodes import Node
from tailrace.graph.prepare import stubs
from tailrace.ops.variables import HANDLE_OPS, variable_named_by
from tailrace.runtime.session import Session
from tailrace.saving import restore
from tailrace.saving.endpoints import inferred_signature
from tailrace.saving.signatures import Signature, Signatures, from_proto

DEFAULT_SIGNATURE = "serving_default"
_INIT_SIGNATURE = "__saved_model_init_op"
_INTERNAL_SIGNATURES = (_INIT_SIGNATURE, "__saved_model_train_op")
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def load(
    path: PathLike,
    tags: Sequence[str] | None = None,
    *,
    checkpoint: PathLike | None = None,
    allow_read: Iterable[PathLike] | PathLike = (),
    allow_write: Iterable[PathLike] | PathLike = (),
) -> "Model":
    """Load a SavedModel, a GraphDef (.pb or .pbtxt) or a .meta file.

    `tags` choose among a SavedModel's meta graphs. `checkpoint` gives the variables' values, in
    place of those saved with the model. The model's ops may read its own assets and checkpoint and
    files whose paths are fed to it; `allow_read` and `allow_write` name other files or folders.
    """
    sandbox = Sandbox(_paths(allow_read), _paths(allow_write))
    return from_file(read_model(path, tags), checkpoint, sandbox)


def _paths(given: Iterable[PathLike] | PathLike) -> list[str]:
    return [str(as_path(path)) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


def from_file(
    file: ModelFile, checkpoint: PathLike | None, sandbox: Sandbox, *, initialize: bool = True
) -> "Model":
    """Without `initialize`, the model's init op does not run."""
    try:
        model = Model(file, sandbox)
        model._substitute_assets()
        model._restore(file.checkpoint if checkpoint is None else checkpoint)
        if initialize:
            model._initialize()
    except OpError as error:
        raise error.at(f"model {str(file.path)!r}") from None
    return model


class Model:
    """A loaded model. It shares no state with any other, and any number of threads may call it."""

    def __init__(self, file: ModelFile, sandbox: Sandbox) -> None:
        self.file = file
        self.graph = Graph()
        self.session = Session(self.graph)
        import_graph_def(self.graph, file.meta_graph.graph_def, self.session.context)
        self._sandbox = self.session.context.files = sandbox

    @cached_property
    def signatures(self) -> Signatures:
        """Those that were saved. A bare graph gets one, inferred from its placeholders and unread tensors."""
        saved = self.file.meta_graph.signature_def
        if not saved and self.file.kind != "saved_model":
            return Signatures([DEFAULT_SIGNATURE], lambda name: inferred_signature(name, self.session))
        names = sorted(name for name in saved if name not in _INTERNAL_SIGNATURES)
        return Signatures(names, lambda name: from_proto(name, saved[name], self.session))

    @cached_property
    def default_signature(self) -> Signature:
        signatures = self.signatures
        if DEFAULT_SIGNATURE in signatures or len(signatures) == 1:
            return signatures.get(DEFAULT_SIGNATURE) or next(iter(signatures.values()))
        fix = (
            f"choose one of its signatures: {listing(signatures)}"
            if signatures
            else "feed and fetch tensors by name"
        )
        raise NotFoundError("the model has no default signature", fix=fix)

    def __call__(self, /, *only: Any, **inputs: Any) -> dict[str, Any]:
        """Call the default signature, or the only one."""
        return self.default_signature(*only, **inputs)

    def run(
        self,
        fetches: str | Sequence[str],
        feeds: Mapping[str, Any] | None = None,
        targets: Sequence[str] = (),
    ) -> Any:
        """Compute tensors by name, given others. `targets` are nodes to run for their effects.

        Gives a list of arrays, or one array if `fetches` is one name.
        """
        targets = [targets] if isinstance(targets, str) else targets
        if isinstance(fetches, str):
            return self.session.run([fetches], feeds, targets)[0]
        return self.session.run(fetches, feeds, targets)

    @cached_property
    def variables(self) -> list[Variable]:
        trainable = self._trainable_names()
        return [Variable.of_state(state, name in trainable) for name, state in self._states.items()]

    @property
    def trainable_variables(self) -> list[Variable]:
        return [variable for variable in self.variables if variable.trainable]

    @cached_property
    def _states(self) -> dict[str, VariableState]:
        return {
            node.name: variable_named_by(node.op, node.attrs, self.session.context)
            for node in self.graph
            if node.op_name in HANDLE_OPS
        }

    def _collection(self, name: str) -> Any:
        collections = self.file.meta_graph.collection_def
        return collections[name] if name in collections else protos.CollectionDef()

    def _trainable_names(self) -> set[str]:
        listed = self._collection("trainable_variables").bytes_list.value
        names = {
            protos.parse(protos.VariableDef, data, "a variable").variable_name.removesuffix(":0")
            for data in listed
        }
        objects = self.file.meta_graph.object_graph_def.nodes
        return names | {node.variable.name for node in objects if node.variable.trainable}

    def _restore(self, checkpoint: PathLike | None) -> None:
        if checkpoint is None:
            for state in self._states.values():
                state.why_empty = "the model has no checkpoint beside it"
            return
        reader = load_checkpoint(checkpoint)
        self._sandbox.checkpoints.append(str(reader.prefix))
        if restore_op := self.file.meta_graph.saver_def.restore_op_name:
            restore.restore_with_saver(self.session, restore_op, reader)
        else:
            restore.restore_by_name(list(self._states.values()), reader)

    def _substitute_assets(self) -> None:
        """Before any node has looked up its inputs, so that all of them see the real paths."""
        for tensor, filename in self.assets.items():
            path = asset_path(self.file, filename)
            self._sandbox.readable.append(os.path.realpath(path))
            name = self.graph.node(tensor.partition(":")[0]).name
            attrs = {"value": as_array(os.fsencode(path)), "dtype": dtypes.string}
            self.graph.nodes[name] = Node(name, "Const", (), attrs)

    def _initialize(self) -> None:
        if roots := self.init_ops:
            self.session.unsupported_setup = stubs(roots, {})
            if not self.session.unsupported_setup:
                self.session.prepare([], [], [node.name for node in roots], once=True)(())

    @property
    def init_ops(self) -> list[Node]:
        saved = self.file.meta_graph.signature_def
        outputs = saved[_INIT_SIGNATURE].outputs.values() if _INIT_SIGNATURE in saved else ()
        names = [info.name for info in outputs]
        for collection in _INIT_COLLECTIONS:
            names = names or list(self._collection(collection).node_list.value)
        return [self.graph.node(name.partition(":")[0]) for name in names]

    @property
    def assets(self) -> dict[str, str]:
        """The name of the file whose path each tensor holds."""
        packed = self._collection("saved_model_assets").any_list.value
        older = [protos.parse(protos.AssetFileDef, x.value, "an asset") for x in packed]
        return {
            asset.tensor_info.name: asset.filename for asset in self.file.meta_graph.asset_file_def or older
        }

    def __repr__(self) -> str:
        return f"<tailrace model {str(self.file.path)!r}>"
