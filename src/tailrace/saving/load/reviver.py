"""Turn the objects of a loaded model into Python objects, each when it is first asked for."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function import Function as TracedFunction
from tailrace.api.state.asset import Asset
from tailrace.api.state.trackable import Trackable
from tailrace.api.state.variable import Variable
from tailrace.core import dtypes, protos
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, UnimplementedError, listing
from tailrace.core.opdef import OpRole
from tailrace.core.process.locks import new_lock
from tailrace.core.resources import KernelContext, VariableState
from tailrace.core.tensor import Tensor
from tailrace.formats.models import asset_path
from tailrace.formats.tensors import decode_shape
from tailrace.graph.build.tracing import init_scope
from tailrace.graph.nodes import Function, Output, refuse_stubs
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import lacking_after_discovery
from tailrace.runtime.interpreter import Interpreter
from tailrace.saving.load.functions import LoadedConcreteFunction, LoadedFunction
from tailrace.saving.load.loaded_graph import LoadedGraph, assets_of
from tailrace.saving.load.loaded_object import LoadedObject
from tailrace.saving.load.resources import GraphTable, LoadedResource, creator_of, makes_table
from tailrace.saving.load.signatures import Signature
from tailrace.saving.objects import children_of

# What a SavedModel holds, besides lists, tuples and dicts of these.
SAVEABLE = (Variable, Trackable, TracedFunction, ConcreteFunction, Signature)
_DICTS = ("trackable_dict_wrapper", "signature_map")
_LONGEST_GAP = 1 << 20  # A list leaves out the items that could not be saved.


class _CallableObject(LoadedObject):
    @property
    def __call__(self) -> Any:
        return vars(self).get("__call__") or self._loaded_child("__call__")

    @__call__.setter
    def __call__(self, function: Any) -> None:
        vars(self)["__call__"] = function


class Reviver:
    def __init__(self, loaded: LoadedGraph) -> None:
        self.loaded, self.objects = loaded, loaded.objects
        self._asset_defs = assets_of(loaded.file.meta_graph)
        self._lock = new_lock()
        self._revived: dict[int, Any] = {}
        self._variables: dict[VariableState, Variable] = {}
        self._assets: dict[str, Asset] = {}
        self._handles: dict[Any, Tensor] = {}  # by the resource itself
        self._created: dict[int, Tensor] = {}

    def get(self, number: int, name: str = "function") -> Any:
        """The object with this number, always the same one. `name` is for a function's messages."""
        with self._lock:
            known = len(self._revived)
            unfilled: list[int] = []
            try:
                found = self._get(number, name, unfilled)
                for container in unfilled:  # It grows meanwhile.
                    self._fill(container, unfilled)
            except BaseException:
                while len(self._revived) > known:  # No list stays half filled.
                    self._revived.popitem()
                raise
            return found

    def _get(self, number: int, name: str, unfilled: list[int]) -> Any:
        if number == 0 and not self.loaded.saved_object(0).HasField("variable"):
            return self.loaded.root
        if number not in self._revived:
            found = self._revived[number] = self._create(number, name)
            unfilled += [number] * isinstance(found, list | dict)
        return self._revived[number]

    def _create(self, number: int, name: str) -> Any:
        node = self.loaded.saved_object(number)
        match node.WhichOneof("kind"):
            case "variable":
                return self._saved_variable(number, node.variable)
            case "function":
                return LoadedFunction(self.loaded, node.function, name)
            case "bare_concrete_function":
                bare = node.bare_concrete_function
                return LoadedConcreteFunction(
                    self.loaded, bare.concrete_function_name, bare.function_spec, bare
                )
            case "constant" if (const := self.loaded.graph.node(node.constant.operation)).op_name == "Const":
                return Tensor(const.attrs["value"], const.attrs["dtype"])
            case "asset" if 0 <= node.asset.asset_file_def_index < len(self._asset_defs):
                return self.asset(self._asset_defs[node.asset.asset_file_def_index].filename)
            case "resource":
                return LoadedResource(self.loaded, number)
            case "user_object" if self.loaded.is_list(number):
                return []
            case "user_object" if node.user_object.identifier in _DICTS:
                return {}
            case "user_object":
                cls = _CallableObject if "__call__" in self.loaded.children(number) else LoadedObject
                return cls(self.loaded, number)
        raise InvalidArgumentError(f"the model's object {number}, {name!r}, is damaged or of an unknown kind")

    def _fill(self, number: int, unfilled: list[int]) -> None:
        container = self._revived[number]
        for key, child in self._keyed_children(number):
            if isinstance(container, list):
                container += [None] * (key + 1 - len(container))
            container[key] = self._get(child, str(key), unfilled)

    def _keyed_children(self, number: int) -> Iterator[tuple[Any, int]]:
        children = self.loaded.children(number)
        if isinstance(self._revived[number], dict):
            return iter(children.items())
        positions = {
            int(name): child for name, child in children.items() if name.isdecimal() and len(name) < 19
        }
        if max(positions, default=0) > len(positions) + _LONGEST_GAP:
            raise InvalidArgumentError(f"the model's list {number} has an item at position {max(positions)}")
        return iter(positions.items())

    def tensor(self, number: int) -> Tensor:
        """The object as a function captures it."""
        found = self.get(number)
        if isinstance(found, Variable):
            return found.handle
        if isinstance(found, LoadedResource):
            return found.resource_handle
        if isinstance(found, Tensor | Asset):
            return found.as_tensor()
        raise UnimplementedError(f"a function captures the model's object {number}, which is not a tensor")

    def function_aliases(self) -> dict[str, Any]:
        """The function whose traces have the alias, or else a list of the saved traces that have it."""
        aliases = self.loaded.file.meta_graph.meta_info_def.function_aliases
        found: dict[str, Any] = {}
        for name in sorted(aliases.keys() & self.objects.concrete_functions.keys()):
            trace = LoadedConcreteFunction(self.loaded, name, protos.FunctionSpec())
            found.setdefault(aliases[name], []).append(trace)
        for number, node in enumerate(self.objects.nodes):
            names = {aliases.get(name) for name in node.function.concrete_functions}
            if len(names) == 1 and (alias := names.pop()):
                found[alias] = self.get(number, alias)
        return found

    def revived(self) -> dict[int, Any]:
        """The objects that have been asked for so far."""
        with self._lock:
            return dict(self._revived)

    def created(self) -> dict[int, Any]:
        """The resources that the graph lacks, and that have been made so far."""
        with self._lock:
            return {number: handle._array.item() for number, handle in self._created.items()}

    def is_as_loaded(self) -> bool:
        """Whether every object has the children that it was saved with."""
        with self._lock:
            for number, found in [(0, self.loaded.root), *self._revived.items()]:
                if isinstance(found, LoadedObject):
                    same = self._has_saved_children(found)
                elif isinstance(found, list | dict):
                    now = dict(found.items() if isinstance(found, dict) else enumerate(found))
                    saved = {key: self.get(child) for key, child in self._keyed_children(number)}
                    same = all(now.get(key) is saved.get(key) for key in {*now, *saved})
                else:
                    continue
                if not same:
                    return False
            return True

    def _has_saved_children(self, found: LoadedObject) -> bool:
        saved, present = self.loaded.children(found._loaded_as), vars(found)
        added = children_of({name: x for name, x in present.items() if name not in saved}, SAVEABLE)
        return (
            found._loaded_names is saved
            and not added.keys() - {"resource_handle"}
            and all(present[name] is self.get(saved[name]) for name in present if name in saved)
        )

    def function_at(self, path: str) -> Any:
        """Names may hold dots themselves, so the longest that fits is taken."""
        number, rest = self.loaded.root._loaded_as, path
        while rest:
            children = self.loaded.children(number)
            name = max((x for x in children if f"{rest}.".startswith(f"{x}.")), key=len, default=None)
            if name is None:
                place = repr(path.removesuffix(rest).removesuffix(".")) if rest != path else "the root object"
                raise NotFoundError(
                    f"the model has nothing at {path!r}", fix=f"{place} has {listing(children)}"
                )
            self.loaded.saved_object(number := children[name])
            rest = rest[len(name) + 1 :]
        found = self.get(number, path) if number > 0 else self.loaded.root
        if not isinstance(found, LoadedFunction | LoadedConcreteFunction):
            raise InvalidArgumentError(f"{path!r} is a {type(found).__name__}, not a function")
        return found

    def listed_variables(self, name: str) -> list[Variable] | None:
        """The root's attribute of this name, if that is a list of variables."""
        root = self.loaded.root
        found = root._loaded_child(name) if name in root._loaded_names else None
        return found if isinstance(found, list) and all(isinstance(x, Variable) for x in found) else None

    def root_variables(self) -> list[Variable]:
        listed = self.listed_variables("variables")
        return list(self.variables) if listed is None else listed

    @cached_property
    def variables(self) -> list[Variable]:
        """All of them: in the order of the saved objects, or where there are none, of the graph."""
        if self.objects.nodes:
            return [self.get(k) for k, node in enumerate(self.objects.nodes) if node.HasField("variable")]
        return list(map(self.variable, dict.fromkeys(self.loaded.states.values())))

    def variable(self, state: VariableState) -> Variable:
        with self._lock:
            if state not in self._variables:
                name, trainable = self._graph_variables[state]
                state.name = name
                self._variables[state] = Variable.of_state(state, trainable)
            return self._variables[state]

    @cached_property
    def _graph_variables(self) -> dict[VariableState, tuple[str, bool]]:
        """The name of each, and whether it is trainable."""
        listed = self.loaded.collection("trainable_variables").bytes_list.value
        trainable = {
            protos.parse(protos.VariableDef, data, "a variable").variable_name.removesuffix(":0")
            for data in listed
        }
        found = {state: (name, name in trainable) for name, state in reversed(self.loaded.states.items())}
        for number, node in enumerate(self.objects.nodes):
            if node.HasField("variable") and (state := self._state_of(number)):
                found[state] = node.variable.name or "Variable", node.variable.trainable
        return found

    def _state_of(self, number: int) -> VariableState | None:
        handle = self.loaded.stored_handles.get(number) or self._passed_as.get(number)
        return self.loaded.state_of(handle.node) if handle and handle.node.role is OpRole.VARIABLE else None

    def _saved_variable(self, number: int, saved: Any) -> Variable:
        if state := self._state_of(number):
            return self.variable(state)
        state = VariableState(
            saved.name or "Variable", dtypes.from_enum(saved.dtype), decode_shape(saved.shape)
        )
        state.why_empty = "the model's graph does not restore it"
        return Variable.of_state(state, saved.trainable)

    @cached_property
    def _passed_as(self) -> dict[int, Output]:
        return {number: x for x, number in self.loaded.passed.items()}

    def asset(self, filename: str) -> Asset:
        with self._lock:
            if filename not in self._assets:
                self._assets[filename] = Asset(asset_path(self.loaded.file, filename))
            return self._assets[filename]

    def handle(self, x: Output) -> Tensor:
        """The value of a resource tensor of the graph, as the one tensor that stands for that resource."""
        self.loaded.session.resume_setup()
        self.loaded.session.refuse_lacking([x.node], {})
        return self._handle_from(creator_of(x), self.loaded.session.context)

    def _handle_from(self, function: Function, context: KernelContext) -> Tensor:
        (array,) = Interpreter(function, context)()
        return self._handles.setdefault(array.item(), Tensor(array, dtypes.resource))

    def resource_handle(self, number: int) -> Tensor:
        with self._lock:
            x = self._passed_as.get(number) or self.loaded.stored_handles.get(number)
            if x and x.dtype is not dtypes.variant:
                return self.handle(x)
            if number not in self._created:
                self._create_resource(number)
            return self._created[number]

    def _create_resource(self, number: int) -> None:
        """One that the graph lacks. Its name may be another's, so it gets a context of its own."""
        children = self.loaded.children(number)
        create = self.get(children["_create_resource"]) if "_create_resource" in children else None
        if not isinstance(create, LoadedFunction) or not create.concrete_functions:
            raise InvalidArgumentError(f"the model does not say how to create its resource {number}")
        body = self.loaded.function(create.concrete_functions[0].name)
        if [x.dtype for x in body.results] == [dtypes.variant]:  # A dataset, which may use other objects.
            with init_scope():
                self._created[number] = create()
            return
        if body.params or [x.dtype for x in body.results] != [dtypes.resource]:
            raise UnimplementedError(f"the model's resource {number} is created from other objects")
        refuse_stubs(lacking_after_discovery(body.roots, {}))
        function, context = prepare(body.name, {}, body.results, body.targets), KernelContext()
        context.files = self.loaded.sandbox
        for node in function.nodes:
            node.attrs = {**node.attrs, "_context": context} if "_context" in node.attrs else node.attrs
        self._created[number] = self._handle_from(function, context)
        try:
            with init_scope():
                if isinstance(initialize := self.get(children.get("_initialize", 0)), LoadedFunction):
                    initialize()
        except OpError:
            del self._created[number]
            raise

    @cached_property
    def graph_objects(self) -> dict[str, list[Any]]:
        """The children of a model that was saved without objects."""
        return {
            "variables": [variable for variable in self.variables if variable.is_initialized()],
            "asset_paths": list(map(self.asset, dict.fromkeys(self.loaded.assets.values()))),
            "tables": self._tables(),
        }

    def _tables(self) -> list[GraphTable]:
        tables = [GraphTable(self.loaded, Output(node, 0)) for node in self.loaded.graph if makes_table(node)]
        return list({id(table.resource_handle): table for table in tables}.values())
