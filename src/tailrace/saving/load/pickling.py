"""A loaded model as a value: its graph, its variables and tables as they are now, and its sandbox.

The copy reads neither the checkpoint nor the files that filled its tables, so it works on another machine.
Objects, functions and signatures pickle as the model and a way to find them in it.
"""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

from tailrace.api.state.variable import Variable
from tailrace.core import protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import UnimplementedError
from tailrace.core.opdef import OpDef
from tailrace.core.paths.file_policy import Sandbox
from tailrace.core.process.locks import new_lock
from tailrace.core.resources import VariableState
from tailrace.core.scope import wait_for_queue
from tailrace.formats.models import ModelFile
from tailrace.ops.lookup.tables import Table
from tailrace.saving.load.loaded_graph import LoadedGraph
from tailrace.saving.load.reviver import Reviver


class _Held(NamedTuple):
    """What a variable or a table holds."""

    kind: type
    fields: dict[str, Any]

    @classmethod
    def of(cls, resource: VariableState | Table) -> "_Held":
        if isinstance(resource, VariableState):
            names = ("name", "dtype", "shape", "why_empty", "value")
            return cls(VariableState, {name: getattr(resource, name) for name in names})
        with resource.lock:
            return cls(
                type(resource), {name: copy(x) for name, x in vars(resource).items() if name != "lock"}
            )

    def put(self, resource: Any = None) -> Any:
        """Into this resource, or a new one."""
        fields = self.fields
        if self.kind is VariableState:
            resource = resource or VariableState(fields["name"], fields["dtype"], fields["shape"])
            resource.why_empty, value = fields["why_empty"], fields["value"]
            # Ray lends its own memory, read-only and for a limited time.
            resource.write(value if value is None or value.flags.writeable else value.copy())
        else:
            resource = object.__new__(self.kind) if resource is None else resource
            vars(resource).update(fields, lock=new_lock())
        return resource


class Snapshot(NamedTuple):
    file: ModelFile  # With bytes in place of its messages, whose classes no module holds.
    chosen: int  # The meta graph.
    sandbox: Sandbox
    assets: dict[str, Array]
    checkpoint: Any
    resources: dict[Any, _Held]  # By their keys in the model's context.
    variables: dict[int, tuple[bool, _Held]]  # Those that have come to life, by their objects' numbers.
    created: dict[int, _Held]  # Tables that are not in the graph.
    must_initialize: bool  # A plugin's resources cannot be copied, so they are made again.
    precision: str

    def parsed_file(self) -> ModelFile:
        graphs = [protos.parse(protos.MetaGraphDef, x, "the pickled model") for x in self.file.meta_graphs]
        return replace(self.file, meta_graph=graphs[self.chosen], meta_graphs=graphs)


def snapshot(reviver: Reviver) -> Snapshot:
    wait_for_queue()
    loaded, file = reviver.loaded, reviver.loaded.file
    if not reviver.is_as_loaded():
        raise UnimplementedError(
            "the model has gained or lost variables, functions or objects since it was loaded",
            fix="pickle those apart from it, or write it with saved_model.save and load that",
        ).also(TypeError)
    resources = dict(loaded.session.context.resources)
    held = {x: _Held.of(x) for x in resources.values() if isinstance(x, VariableState | Table)}
    variables = {k: x for k, x in reviver.revived().items() if isinstance(x, Variable)}
    nodes = [name.partition(":")[0] for name in loaded.assets]
    return Snapshot(
        replace(file, meta_graph=None, meta_graphs=[x.SerializeToString() for x in file.meta_graphs]),
        next(k for k, x in enumerate(file.meta_graphs) if x is file.meta_graph),
        loaded.sandbox,
        {name: loaded.graph.node(name).attrs["value"] for name in nodes},
        loaded.checkpoint,
        {key: held[x] for key, x in resources.items() if _is_named(key)},
        {k: (x.trainable, held.get(x.state) or _Held.of(x.state)) for k, x in variables.items()},
        {k: _Held.of(x) for k, x in reviver.created().items() if isinstance(x, Table)},
        bool(loaded.session.unfinished_setup) or any(map(_is_a_plugins, resources)),
        loaded.precision,
    )


def _is_named(key: Any) -> bool:
    return isinstance(key, tuple) and key[0] in (VariableState, Table) and isinstance(key[-1], str)


def _is_a_plugins(key: Any) -> bool:
    return isinstance(key[0] if isinstance(key, tuple) else key, OpDef)


def put_back(taken: Snapshot, loaded: LoadedGraph) -> None:
    """Give a model that was made from the snapshot's file the snapshot's state."""
    resources = loaded.session.context.resources
    made = {id(held): held.put() for held in taken.resources.values()}  # Several keys may share one.
    resources.update((key, made[id(held)]) for key, held in taken.resources.items())
    if taken.must_initialize:
        loaded.initialize()
        for key, held in taken.resources.items():
            held.put(resources[key])
    for number, (trainable, held) in taken.variables.items():
        (variable := loaded.reviver.get(number)).trainable = trainable
        if id(held) not in made:
            held.put(variable.state)
    for number, held in taken.created.items():
        held.put(loaded.reviver.resource_handle(number)._array.item())
