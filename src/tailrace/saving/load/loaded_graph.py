"""The graph of a loaded model, with its variables restored and its init op run.

Signatures, saved functions and saved objects are all views of this. They reach each other through `reviver`.
"""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from tailrace.core import dtypes, protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import OpRole, as_array
from tailrace.core.paths.file_policy import Sandbox
from tailrace.core.paths.urls import Url
from tailrace.core.resources import VariableState
from tailrace.core.tensor import Tensor
from tailrace.formats.checkpoint.reader import CheckpointReader, load_checkpoint
from tailrace.formats.files import AnyPath, PathLike
from tailrace.formats.models import ModelFile, asset_path
from tailrace.formats.saved_model_names import ASSETS_KEY, LEGACY_INIT_OP_KEY, MAIN_OP_KEY
from tailrace.graph.build.graph import Graph
from tailrace.graph.nodes import Function, Node, Output
from tailrace.graph.passes.reachability import stubs
from tailrace.graph.proto.importer import import_graph_def
from tailrace.ops.state.variables import variable_named_by
from tailrace.runtime.jit.executable import Executable
from tailrace.runtime.jit.tiering import POLICIES
from tailrace.runtime.sessions.session import Session
from tailrace.saving.load import restore

if TYPE_CHECKING:
    from tailrace.api.state.asset import Asset
    from tailrace.api.state.variable import Variable

INIT_SIGNATURE = "__saved_model_init_op"
INTERNAL_SIGNATURES = (INIT_SIGNATURE, "__saved_model_train_op")


class RevivedObjects(Protocol):
    """The Python objects for a model's saved ones, by number, and for the state in its graph."""

    def get(self, number: int, name: str = ...) -> Any: ...
    def revived(self) -> dict[int, Any]: ...
    def tensor(self, number: int) -> Tensor: ...
    def resource_handle(self, number: int) -> Tensor: ...
    def handle(self, x: Output) -> Tensor: ...
    def variable(self, state: VariableState) -> "Variable": ...
    def asset(self, filename: str) -> "Asset": ...


class LoadedGraph(ABC):
    """What a model is made of. It is kept apart, since a saved object's attributes may have any names."""

    root: Any  # the object that stands for the whole model

    def __init__(
        self, file: ModelFile, sandbox: Sandbox, session: Session | None = None, precision: str | None = None
    ) -> None:
        self.file, self.session = file, session or Session(Graph(), is_loaded=True)
        self.graph = self.session.graph
        self.precision = self.session.context.precision = precision or self.session.context.precision
        self.sandbox = self.session.context.files = sandbox
        self.functions = self._import()
        self.checkpoint: Any = None  # the prefix of the one that it was restored from
        self.objects = file.meta_graph.object_graph_def
        # Those of the checkpoint that a save has had to carry over.
        self.unused_tensors: dict[str, Array] = {}
        self._children: dict[int, dict[str, int]] = {-1: {}}

    @property
    @abstractmethod
    def reviver(self) -> RevivedObjects: ...

    @property
    @abstractmethod
    def signatures(self) -> Mapping[str, Any]: ...

    def signature(self, name: str) -> Any:
        return self.signatures[name]

    def object_at(self, number: int, name: str = "function") -> Any:
        return self.root if number <= 0 else self.reviver.get(number, name)

    def saved_object(self, number: int) -> protos.SavedObject:
        if not 0 <= number < len(self.objects.nodes):
            raise InvalidArgumentError(
                f"the model refers to object {number}, but has {len(self.objects.nodes)}"
            )
        return self.objects.nodes[number]

    def function(self, name: str) -> Function:
        if name not in self.functions:
            raise InvalidArgumentError(f"the model refers to the function {name!r}, but lacks it")
        return self.functions[name]

    def concrete_function(self, name: str) -> tuple[protos.SavedConcreteFunction, Function]:
        if name not in self.objects.concrete_functions:
            raise InvalidArgumentError(f"the model does not describe its function {name!r}")
        return self.objects.concrete_functions[name], self.function(name)

    def children(self, number: int) -> dict[str, int]:
        """Those of a saved object, by name. The number -1 is that of an object that was not saved."""
        if number not in self._children:
            listed = self.objects.nodes[number].children
            self._children[number] = {child.local_name: child.node_id for child in listed}
        return self._children[number]

    def is_list(self, number: int) -> bool:
        kinds = [x.user_object.identifier for x in self.objects.nodes[number : number + 1]]
        return kinds in (["trackable_list_wrapper"], ["trackable_tuple_wrapper"])

    @abstractmethod
    def _saved_gradient(
        self, name: str, holder: str, dys: Sequence[Any], outputs: Sequence[Any]
    ) -> list[Any]: ...

    @cached_property
    def stored_handles(self) -> Mapping[int, Output]:
        from tailrace.saving.load.bindings import stored_handles

        return stored_handles(self.graph, self.file.meta_graph)

    @cached_property
    def passed(self) -> Mapping[Output, int]:
        from tailrace.saving.load.bindings import passed_to_calls

        return passed_to_calls(self.graph, self.objects)

    @cached_property
    def states(self) -> dict[str, VariableState]:
        """By the names of their nodes."""
        return {node.name: self.state_of(node) for node in self.graph if node.role is OpRole.VARIABLE}

    def state_of(self, node: Node) -> VariableState:
        return variable_named_by(node.op, node.attrs, self.session.context)

    def collection(self, name: str) -> Any:
        collections = self.file.meta_graph.collection_def
        return collections[name] if name in collections else protos.CollectionDef()

    @cached_property
    def reader(self) -> CheckpointReader | None:
        """A copy of the model opens it only to save tensors that none of the graph's variables holds."""
        return load_checkpoint(self.checkpoint) if self.checkpoint else None

    def restore(self, checkpoint: PathLike | None) -> None:
        if checkpoint is None:
            for state in self.states.values():
                state.why_empty = "the model has no checkpoint beside it"
            return
        reader = self.reader = load_checkpoint(checkpoint)
        self.checkpoint = reader.prefix
        self.sandbox.add_checkpoint(reader.prefix)
        if restore_op := self.file.meta_graph.saver_def.restore_op_name:
            restore.restore_with_saver(self.session, restore_op, reader)
        else:
            restore.restore_by_name(list(self.states.values()), reader)
        if any(state.value is None for state in self.states.values()):
            self._join_copies()

    def _join_copies(self) -> None:
        """One variable may have several nodes, of which the saver restores one.

        A distributed variable has one for each replica. The saver of a Keras 3 model restores a copy.
        """
        copies: defaultdict[int, list[VariableState]] = defaultdict(list)
        for x, number in self.passed.items():
            if x.node.role is OpRole.VARIABLE:
                copies[number].append(self.state_of(x.node))
        for number, group in copies.items():
            is_empty = all(state.value is None for state in group)
            if is_empty and (saved := self.stored_handles.get(number)) and saved.node.role is OpRole.VARIABLE:
                group.append(self.state_of(saved.node))
        restored = {
            x: max(group, key=lambda y: y.value is not None) for group in copies.values() for x in group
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
            paths[tensor.partition(":")[0]] = as_array(seen_by_the_graph(path))
        return paths

    def initialize(self, done: frozenset[str] = frozenset()) -> None:
        """Run the init op. What needs a missing op waits for it; `done` names what ran meanwhile."""
        roots, session = self.init_ops, self.session
        session.unfinished_setup = None
        if not roots:
            return
        if not done and not stubs(roots, {}):
            session.prepare([], [], [node.name for node in roots], policy=POLICIES["never"]).call(())
            return
        from tailrace.graph.passes.init_op import InitOp

        setup = InitOp(roots, done)
        Executable(setup.runnable, session.context, policy=POLICIES["never"]).run_as_step()
        if setup.lacking:
            session.unfinished_setup = setup
            done |= {node.name for node in setup.runnable.nodes}
            session.postpone({node.op_name for node in setup.lacking}, lambda: self.initialize(done))

    @property
    def init_ops(self) -> list[Node]:
        return list(map(self.graph.node, init_op_names(self.file.meta_graph)))

    @property
    def assets(self) -> dict[str, str]:
        """The name of the file whose path each tensor holds."""
        return {asset.tensor_info.name: asset.filename for asset in assets_of(self.file.meta_graph)}


def seen_by_the_graph(asset: AnyPath) -> bytes:
    """Without a URL's credentials."""
    return os.fsencode(asset.bare if isinstance(asset, Url) else asset)


def init_op_names(meta_graph: protos.MetaGraphDef) -> list[str]:
    saved, collections = meta_graph.signature_def, meta_graph.collection_def
    names = [info.name for info in saved[INIT_SIGNATURE].outputs.values()] if INIT_SIGNATURE in saved else []
    for key in (MAIN_OP_KEY, LEGACY_INIT_OP_KEY):
        if not names and key in collections:
            names = list(collections[key].node_list.value)
    return [name.partition(":")[0] for name in names]


def assets_of(meta_graph: protos.MetaGraphDef) -> Sequence[protos.AssetFileDef]:
    collections = meta_graph.collection_def
    packed = collections[ASSETS_KEY].any_list.value if ASSETS_KEY in collections else ()
    return meta_graph.asset_file_def or [
        protos.parse(protos.AssetFileDef, x.value, "an asset") for x in packed
    ]
