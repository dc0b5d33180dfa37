"""Load a model: import its graph, restore its variables and run its init op.

That is all that a signature needs. The saved objects come to life one by one, when they are asked for.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tailrace.api.state.trackable import Slot, Trackable
from tailrace.core import dtypes, protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import AbortedError, NotFoundError, OpError, listing
from tailrace.core.opdef import OpRole, as_array
from tailrace.core.paths.file_policy import Sandbox
from tailrace.core.paths.urls import Url
from tailrace.core.process.locks import new_lock
from tailrace.core.resources import VariableState
from tailrace.formats import files, folders
from tailrace.formats.checkpoint import CheckpointReader, load_checkpoint
from tailrace.formats.files import PathLike, as_path
from tailrace.formats.models import ModelFile, asset_path, read_model, version_at
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Function, Node
from tailrace.graph.passes.reachability import stubs
from tailrace.graph.proto.importer import import_graph_def
from tailrace.ops.state.variables import variable_named_by
from tailrace.runtime.sessions.session import Session, executable_for
from tailrace.saving.load import restore
from tailrace.saving.load.inferred_signatures import inferred_signature
from tailrace.saving.load.signatures import Signature, Signatures, from_proto

if TYPE_CHECKING:
    from tailrace.api.state.variable import Variable
    from tailrace.saving.load.reviver import Reviver

DEFAULT_SIGNATURE = "serving_default"
INIT_SIGNATURE = "__saved_model_init_op"
INTERNAL_SIGNATURES = (INIT_SIGNATURE, "__saved_model_train_op")
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_MOST_ATTEMPTS = 5

_Value = TypeVar("_Value")


def load(
    path: PathLike,
    tags: Sequence[str] | None = None,
    *,
    checkpoint: PathLike | None = None,
    allow_read: Iterable[PathLike] | PathLike = (),
    allow_write: Iterable[PathLike] | PathLike = (),
) -> "Model":
    """Load a SavedModel, a GraphDef (.pb or .pbtxt) or a .meta file, from a path or a URL.

    `tags` choose among a SavedModel's meta graphs. `checkpoint` gives the variables' values, in
    place of those saved with the model. The model's ops may read its own assets and checkpoint and
    files whose paths are fed to it; `allow_read` and `allow_write` name other files or folders.
    """
    readable, writable = _paths(allow_read), _paths(allow_write)
    return read_and_use(path, tags, lambda file: from_file(file, checkpoint, Sandbox(readable, writable)))


def read_and_use(path: PathLike, tags: Sequence[str] | None, use: Callable[[ModelFile], _Value]) -> _Value:
    """What `use` makes of the model. If a save replaces the files meanwhile, it starts again."""
    path = as_path(path)
    for attempt in range(_MOST_ATTEMPTS):
        if isinstance(path, Url):
            # A URL that is parsed anew has seen no file yet.
            with suppress(AbortedError):
                return use(read_model(os.fspath(path), tags))
            continue
        # A save may replace the files meanwhile. If one does, the next attempt makes it wait.
        once = partial(_unless_replaced, path, lambda: use(read_model(path, tags)))
        if found := folders.while_locked(path, once, shared=True) if attempt else once():
            return found[0]
    raise AbortedError(f"{path} keeps changing while it is read", fix="let its writer finish")


def _unless_replaced(path: Path, read: Callable[[], _Value]) -> tuple[_Value] | None:
    version = version_at(path)
    try:
        found = read()
    except OpError:
        if version_at(path) == version:
            raise
        return None
    return (found,) if version_at(path) == version else None


def _paths(given: Iterable[PathLike] | PathLike) -> list[str]:
    return [os.fspath(as_path(path)) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


def from_file(
    file: ModelFile, checkpoint: PathLike | None, sandbox: Sandbox, *, initialize: bool = True
) -> "Model":
    """Without `initialize`, the model's init op does not run."""
    return set_up(file, lambda: LoadedGraph(file, sandbox), checkpoint, initialize)


def set_up(
    file: ModelFile, make: Callable[[], "LoadedGraph"], checkpoint: PathLike | None, initialize: bool = True
) -> "Model":
    try:
        loaded = make()
        loaded.restore(file.checkpoint if checkpoint is None else checkpoint)
        if initialize:
            loaded.initialize()
    except OpError as error:
        if not isinstance(error, files.OUTAGES):
            files.require_unchanged(file.path)  # A save meanwhile would explain it.
        raise error.at(f"model {str(file.path)!r}") from None
    files.require_unchanged(file.path)
    return loaded.root


class LoadedGraph:
    """What a model is made of. It is kept apart, since a saved object's attributes may have any names."""

    def __init__(self, file: ModelFile, sandbox: Sandbox, session: Session | None = None) -> None:
        self.file, self.session = file, session or Session(Graph())
        self.graph = self.session.graph
        self.sandbox = self.session.context.files = sandbox
        self.functions = self._import()
        self.reader: CheckpointReader | None = None
        self.unused_tensors: dict[
            str, Array
        ] = {}  # Those of the checkpoint that a save has had to carry over.
        self._children: dict[int, dict[str, int]] = {-1: {}}
        self._reviver: Reviver | None = None
        self._lock = new_lock()
        self.root = Model(self, 0 if file.meta_graph.object_graph_def.nodes else -1)

    def __reduce__(self) -> tuple[Any, ...]:
        from tailrace.saving.load import pickling

        return pickling.revive, (pickling.snapshot(self),)

    @property
    def reviver(self) -> "Reviver":
        from tailrace.saving.load.reviver import Reviver

        with self._lock:
            self._reviver = self._reviver or Reviver(self)
            return self._reviver

    def children(self, number: int) -> dict[str, int]:
        """Those of a saved object, by name. The number -1 is that of an object that was not saved."""
        if number not in self._children:
            listed = self.file.meta_graph.object_graph_def.nodes[number].children
            self._children[number] = {child.local_name: child.node_id for child in listed}
        return self._children[number]

    def is_list(self, number: int) -> bool:
        kinds = [
            x.user_object.identifier for x in self.file.meta_graph.object_graph_def.nodes[number : number + 1]
        ]
        return kinds in (["trackable_list_wrapper"], ["trackable_tuple_wrapper"])

    def _saved_gradient(
        self, name: str, holder: str, dys: Sequence[Any], outputs: Sequence[Any]
    ) -> list[Any]:
        from tailrace.saving.load import custom_gradients

        return custom_gradients.apply(self.reviver, name, holder, dys, outputs)

    @cached_property
    def signatures(self) -> Signatures:
        saved = self.file.meta_graph.signature_def
        if not saved and self.file.kind != "saved_model":
            return Signatures([DEFAULT_SIGNATURE], lambda name: inferred_signature(name, self))
        names = sorted(name for name in saved if name not in INTERNAL_SIGNATURES)
        return Signatures(names, lambda name: from_proto(name, saved[name], self))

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

    @cached_property
    def call(self) -> Callable[..., Any]:
        """What calling the model does."""
        function: Any = self.root._loaded_child("__call__") if "__call__" in self.root._loaded_names else None
        if not hasattr(function, "default_signature"):
            try:
                return self.default_signature.__call__
            except NotFoundError:  # It is raised by the call, and not by `hasattr`.
                return lambda *args, **kwargs: self.default_signature
        with suppress(NotFoundError):
            function.default_signature = self.default_signature
        return function

    @cached_property
    def states(self) -> dict[str, VariableState]:
        """By the names of their nodes."""
        return {node.name: self.state_of(node) for node in self.graph if node.role is OpRole.VARIABLE}

    def state_of(self, node: Node) -> VariableState:
        return variable_named_by(node.op, node.attrs, self.session.context)

    def collection(self, name: str) -> Any:
        collections = self.file.meta_graph.collection_def
        return collections[name] if name in collections else protos.CollectionDef()

    def restore(self, checkpoint: PathLike | None) -> None:
        if checkpoint is None:
            for state in self.states.values():
                state.why_empty = "the model has no checkpoint beside it"
            return
        reader = self.reader = load_checkpoint(checkpoint)
        self.sandbox.add_checkpoint(reader.prefix)
        if restore_op := self.file.meta_graph.saver_def.restore_op_name:
            restore.restore_with_saver(self.session, restore_op, reader)
        else:
            restore.restore_by_name(list(self.states.values()), reader)
        if any(state.value is None for state in self.states.values()):
            self._join_replicas()

    def _join_replicas(self) -> None:
        """A distributed variable may have a node for each replica, of which the saver restores one."""
        from tailrace.saving.load.bindings import passed_to_calls

        replicas: defaultdict[int, list[VariableState]] = defaultdict(list)
        for x, number in passed_to_calls(self.graph, self.file.meta_graph.object_graph_def).items():
            if x.node.role is OpRole.VARIABLE:
                replicas[number].append(self.state_of(x.node))
        restored = {
            x: max(group, key=lambda y: y.value is not None) for group in replicas.values() for x in group
        }
        resources = self.session.context.resources
        for key, x in list(resources.items()):
            if isinstance(x, VariableState) and x.value is None:
                resources[key] = restored.get(x, x)
        del self.states

    def _import(self) -> Mapping[str, Function]:
        graph_def = self.file.meta_graph.graph_def
        functions = import_graph_def(self.graph, graph_def, self.session.context, self._saved_gradient)
        # Before any node has looked up its inputs, so that all of them see the real paths.
        for name, path in self._asset_paths().items():
            attrs = {"value": path, "dtype": dtypes.string}
            self.graph.nodes[self.graph.node(name).name] = Node(name, "Const", (), attrs)
        return functions

    def _asset_paths(self) -> dict[str, Array]:
        """By the name of the node that holds each. The model may read them from now on."""
        paths = {}
        for tensor, filename in self.assets.items():
            path = asset_path(self.file, filename)
            self.sandbox.add_asset(os.fspath(path))
            seen = path.bare if isinstance(path, Url) else path
            paths[tensor.partition(":")[0]] = as_array(os.fsencode(seen))
        return paths

    def initialize(self, done: frozenset[str] = frozenset()) -> None:
        """Run the init op. What needs a missing op waits for it; `done` names what ran meanwhile."""
        roots, session = self.init_ops, self.session
        session.unfinished_setup = None
        if not roots:
            return
        if not done and not stubs(roots, {}):
            session.prepare([], [], [node.name for node in roots], once=True)(())
            return
        from tailrace.graph.passes.init_op import InitOp

        setup = InitOp(roots, done)
        executable_for(setup.runnable, session.context, "never").run()
        if setup.lacking:
            session.unfinished_setup = setup
            done |= {node.name for node in setup.runnable.nodes}
            session.postpone({node.op_name for node in setup.lacking}, lambda: self.initialize(done))

    @property
    def init_ops(self) -> list[Node]:
        saved = self.file.meta_graph.signature_def
        outputs = saved[INIT_SIGNATURE].outputs.values() if INIT_SIGNATURE in saved else ()
        names = [info.name for info in outputs]
        for collection in _INIT_COLLECTIONS:
            names = names or list(self.collection(collection).node_list.value)
        return [self.graph.node(name.partition(":")[0]) for name in names]

    @property
    def assets(self) -> dict[str, str]:
        """The name of the file whose path each tensor holds."""
        return {asset.tensor_info.name: asset.filename for asset in assets_of(self.file.meta_graph)}


def assets_of(meta_graph: protos.MetaGraphDef) -> Sequence[protos.AssetFileDef]:
    collections = meta_graph.collection_def
    packed = collections["saved_model_assets"].any_list.value if "saved_model_assets" in collections else ()
    return meta_graph.asset_file_def or [
        protos.parse(protos.AssetFileDef, x.value, "an asset") for x in packed
    ]


class LoadedObject(Trackable):
    """Its attributes are the variables, functions and other objects that were saved with it."""

    __slots__ = ("_loaded_as", "_loaded_from", "_loaded_names")

    def __init__(self, loaded: LoadedGraph, number: int) -> None:
        self._loaded_from, self._loaded_as = loaded, number
        self._loaded_names = loaded.children(number)  # less any that are deleted

    def _loaded_child(self, name: str) -> Any:
        return self._loaded_from.reviver.get(self._loaded_names[name], name)

    def __getattr__(self, name: str) -> Any:
        if name in LoadedObject.__slots__:
            raise AttributeError(name)
        if name not in self._loaded_names:
            raise AttributeError(
                f"the saved object has no attribute {name!r}; it has {listing(self._loaded_names)}"
            )
        return vars(self).setdefault(name, self._loaded_child(name))

    def __delattr__(self, name: str) -> None:
        if name not in self._loaded_names:
            return super().__delattr__(name)
        self._loaded_names = {key: number for key, number in self._loaded_names.items() if key != name}
        vars(self).pop(name, None)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        from tailrace.saving.load import pickling

        own = {*self._loaded_names, "resource_handle"}
        added = {name: x for name, x in vars(self).items() if name not in own}
        return pickling.saved_object, (self._loaded_from, self._loaded_as), added

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._loaded_names})

    def _trackable_children(self) -> Mapping[str, Any]:
        return {name: self._loaded_child(name) for name in self._loaded_names} | vars(self)

    def _slot_variables(self) -> Iterable[Slot]:
        return self._loaded_from.reviver.slots(self._loaded_as) if self._loaded_as >= 0 else ()

    def __repr__(self) -> str:
        return f"<saved object with {listing(self._loaded_names)}>"


class _FromGraph(Generic[_Value]):
    """Like a property, but an attribute of the same name can be set, as a saved object may need."""

    def __init__(self, get: Callable[["Model"], _Value]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, model: "Model | None", owner: Any = None) -> _Value:
        return self if model is None else self._get(model)  # type: ignore[return-value]


class Model(LoadedObject):
    """A loaded model. It shares no state with any other, and any number of threads may call it."""

    __slots__ = ("signatures",)

    file = _FromGraph(lambda model: model._loaded_from.file)
    graph = _FromGraph(lambda model: model._loaded_from.graph)
    session = _FromGraph(lambda model: model._loaded_from.session)
    init_ops = _FromGraph(lambda model: model._loaded_from.init_ops)
    assets = _FromGraph(lambda model: model._loaded_from.assets)
    default_signature = _FromGraph(lambda model: model._loaded_from.default_signature)
    tensorflow_version = _FromGraph(
        lambda model: model._loaded_from.file.meta_graph.meta_info_def.tensorflow_version
    )

    def __init__(self, loaded: LoadedGraph, number: int) -> None:
        super().__init__(loaded, number)
        # Those that were saved. A bare graph gets one, inferred from its placeholders and unread tensors.
        self.signatures = loaded.signatures

    # The saved `__call__`. If there is none that takes the arguments, the default signature.
    __call__ = _FromGraph(lambda model: vars(model).get("__call__") or model._loaded_from.call)

    def run(
        self,
        fetches: str | Sequence[str],
        feeds: Mapping[str, Any] | None = None,
        targets: Sequence[str] = (),
    ) -> Any:
        """Compute tensors by name, given others. `targets` are nodes to run for their effects.

        Gives a list of arrays, or one array if `fetches` is one name.
        """
        session, targets = self._loaded_from.session, [targets] if isinstance(targets, str) else targets
        if isinstance(fetches, str):
            return session.run([fetches], feeds, targets)[0]
        return session.run(fetches, feeds, targets)

    def get_function(self, path: str) -> Any:
        """The saved function at a path of attributes, keys and positions, such as "layers.0.__call__"."""
        return self._loaded_from.reviver.function_at(path)

    @_FromGraph
    def variables(self) -> list["Variable"]:
        """The saved object's list of this name, or else all of them."""
        return self._loaded_from.reviver.root_variables()

    @_FromGraph
    def trainable_variables(self) -> list["Variable"]:
        listed = self._loaded_from.reviver.listed_variables("trainable_variables")
        return (
            [x for x in self._loaded_from.reviver.root_variables() if x.trainable]
            if listed is None
            else listed
        )

    def _trackable_children(self) -> Mapping[str, Any]:
        children = {name: x for name, x in super()._trackable_children().items() if name != "signatures"}
        if self._loaded_as < 0:
            return self._loaded_from.reviver.graph_objects | children
        return children | {"signatures": self.signatures} if "signatures" in self._loaded_names else children

    def __repr__(self) -> str:
        return f"<tailrace model {str(self._loaded_from.file.path)!r}>"
