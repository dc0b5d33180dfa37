"""The object graph: everything that a root object holds, numbered and named as TensorFlow does it.

    graph = ObjectGraph(module)
    graph.to_proto()                               # the TrackableObjectGraph
    write_checkpoint(prefix, graph.to_tensors())   # its values, and that message

Objects are numbered breadth first, with optimizers' slots last. The key of a value is the shortest path
to its object, as in `layers/0/kernel/.ATTRIBUTES/VARIABLE_VALUE`. `api.trackable` says how an object gives
its children and values. A SavedModel's graph has functions too: pass `children=children_and_functions`.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function import Function
from tailrace.api.state.trackable import StoredState, Trackable, unwrapped
from tailrace.api.state.variable import Variable
from tailrace.core import dtypes, protos
from tailrace.core.errors import OpError, invalid
from tailrace.core.opdef import as_array
from tailrace.core.static import Static
from tailrace.formats.checkpoint.writer import Saved
from tailrace.graph.passes.reachability import ancestors

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_VALUE = "VARIABLE_VALUE"

_OBJECTS = (Variable, Trackable)
_FUNCTIONS = (Function, ConcreteFunction)
_CONTAINERS = (list, tuple, Mapping)


def children_of(
    value: Any, kinds: tuple[type, ...] = _OBJECTS, save_type: str = "checkpoint"
) -> dict[str, Any]:
    """Its parts that are of these kinds or are containers, by name."""
    named: list[tuple[Any, Any]] = []
    if isinstance(value, Trackable):
        named += value._trackable_children(save_type).items()
    elif isinstance(value, Mapping):
        named += value.items()
    elif isinstance(value, list | tuple):
        named += zip(getattr(value, "_fields", ()), value, strict=False)
        named += ((str(position), item) for position, item in enumerate(value))
    children = {}
    for name, child in named:
        if isinstance(name, str):
            if isinstance(child, (*kinds, list, Mapping)) or _holds(child, (*kinds, list, Mapping)):
                children[name] = unwrapped(child)
        elif _holds(child, kinds):
            raise invalid(
                f"a dict has something to save under the key {name!r}, which is not a string",
                fix="use strings as its keys, or a list",
            )
    return children


def children_and_functions(value: Any, kinds: tuple[type, ...] = _OBJECTS) -> dict[str, Any]:
    """With the `tr.function`s and concrete functions that it holds, and those that are its methods."""
    children = children_of(value, (*kinds, *_FUNCTIONS), "savedmodel")
    if isinstance(value, Trackable):
        members = {name: x for cls in reversed(type(value).__mro__) for name, x in vars(cls).items()}
        for name in sorted(members.keys() - vars(value).keys()):
            if isinstance(getattr(members[name], "__func__", members[name]), _FUNCTIONS):
                children.setdefault(name, getattr(value, name))
    return children


def _holds(value: Any, kinds: tuple[type, ...]) -> bool:
    waiting, seen = [value], set()
    while waiting:
        if isinstance(value := waiting.pop(), kinds):
            return True
        if isinstance(value, _CONTAINERS) and id(value) not in seen:
            seen.add(id(value))
            waiting += value.values() if isinstance(value, Mapping) else value
    return False


def state_of(value: Any) -> StoredState | None:
    if isinstance(value, Variable):
        state = value.state

        parts = {"": Static(state.dtype, state.shape)}
        return StoredState(VARIABLE_VALUE, parts, lambda: [state.read()], lambda arrays: state.write(*arrays))
    return value._stored_state() if isinstance(value, Trackable) else None


def identity(value: Any) -> Hashable:
    """Equal for one object, while it lives. A method is bound anew, and a state wrapped anew, on each use."""
    if isinstance(value, Function):
        return value
    return id(value.state if isinstance(value, Variable) else value)


def escape(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


class SlotReference(NamedTuple):
    variable: int
    name: str
    value: int


@dataclass(eq=False)
class ObjectNode:
    value: Any
    path: str  # escaped
    children: dict[str, int] = field(default_factory=dict)
    slots: list[SlotReference] = field(default_factory=list)

    @property
    def place(self) -> str:
        return f"object {self.path!r}" if self.path else "the root object"

    def key(self, state: StoredState) -> str:
        """That of each of its tensors is this and the suffix."""
        return f"{self.path}/.ATTRIBUTES/{escape(state.attribute)}"


class ObjectGraph:
    def __init__(self, root: Any, children: Callable[[Any], Mapping[str, Any]] = children_of) -> None:
        self.nodes: list[ObjectNode] = []
        self._numbers: dict[Hashable, int] = {}
        self._add(root, "")
        for node in self.nodes:  # It grows meanwhile.
            try:
                found = children(node.value)
            except OpError as error:
                raise error.at(node.place) from None
            above = "" if node is self.nodes[0] else f"{node.path}/"
            node.children = {name: self._add(x, above + escape(name)) for name, x in found.items()}
        count = len(self.nodes)
        for node in self.nodes[:count]:
            if isinstance(node.value, Trackable):
                self._add_slots(node, count)

    def number_of(self, value: Any) -> int | None:
        return self._numbers.get(identity(value))

    def _add(self, value: Any, path: str) -> int:
        number = self._numbers.setdefault(identity(value), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(ObjectNode(value, path))
        return number

    def _add_slots(self, optimizer: ObjectNode, count: int) -> None:
        by_name: dict[str, dict[int, Variable]] = {}
        for variable, name, value in optimizer.value._slot_variables():
            if (number := self.number_of(variable)) is not None and number < count:
                by_name.setdefault(name, {})[number] = value
        for name, values in by_name.items():
            for number in sorted(values):
                path = f"{self.nodes[number].path}/.OPTIMIZER_SLOT/{optimizer.path}/{escape(name)}"
                optimizer.slots.append(SlotReference(number, name, self._add(values[number], path)))

    def stored(self) -> Iterator[tuple[ObjectNode, StoredState]]:
        """The objects that have values of their own."""
        return ((node, state) for node in self.nodes if (state := state_of(node.value)))

    def to_proto(self) -> protos.TrackableObjectGraph:
        graph = protos.TrackableObjectGraph()
        with_values = (number for number, node in enumerate(self.nodes) if node.slots or state_of(node.value))
        leading_to_values = ancestors(with_values, [node.children.values() for node in self.nodes])
        for number, node in enumerate(self.nodes):
            proto = graph.nodes.add()
            for name, child in node.children.items():
                proto.children.add(node_id=child, local_name=name)
            for variable, name, value in node.slots:
                proto.slot_variables.add(
                    original_variable_node_id=variable, slot_name=name, slot_variable_node_id=value
                )
            proto.has_checkpoint_values.value = number in leading_to_values
            if state := state_of(node.value):
                full_name = node.value.state.name if isinstance(node.value, Variable) else ""
                proto.attributes.add(
                    name=state.attribute, full_name=full_name, checkpoint_key=node.key(state)
                )
        return graph

    def to_tensors(self) -> list[Saved]:
        """All that a checkpoint holds: the present values, which are not copied, and the graph itself."""
        tensors = []
        for node, state in self.stored():
            try:
                arrays = state.read()
            except OpError as error:
                raise error.at(node.place) from None
            for (suffix, static), array in zip(state.parts.items(), arrays, strict=True):
                tensors.append(Saved(node.key(state) + suffix, array, static.dtype))
        graph = as_array(self.to_proto().SerializeToString())
        return [*tensors, Saved(OBJECT_GRAPH_KEY, graph, dtypes.string)]


class TrackableView:
    """The objects that can be reached from a root. A subclass may override `children`."""

    def __init__(self, root: Any) -> None:
        self.root = root

    @classmethod
    def children(cls, obj: Any, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return children_and_functions(obj) if save_type == "savedmodel" else children_of(obj)

    def descendants(self) -> list[Any]:
        """Breadth first, starting with the root."""
        found, seen = [self.root], {identity(self.root)}
        for value in found:  # It grows meanwhile.
            new = {identity(x): x for x in self.children(value).values() if identity(x) not in seen}
            found += new.values()
            seen |= new.keys()
        return found
