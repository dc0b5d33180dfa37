"""Write an object and all that it holds as a SavedModel.

The file says everything twice. Its object graph is what `tf.saved_model.load` rebuilds. Its plain graph,
with the signatures, the saver and the init op, is what servers, the v1 loader and `tr.load` run.
"""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tailrace.api.distribute.values import local_results
from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function import Function
from tailrace.api.state.asset import Asset, AssetPath
from tailrace.api.state.trackable import Trackable
from tailrace.api.state.variable import Variable
from tailrace.api.values.composite import components
from tailrace.core import dtypes, nest, protos
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, UnimplementedError, invalid
from tailrace.core.resources import VariableState
from tailrace.core.tensor import Tensor
from tailrace.formats import files
from tailrace.formats.publishing import write_saved_model
from tailrace.formats.tensors import encode_shape, encode_tensor
from tailrace.graph.proto.library import GRAPH_DEF_VERSION
from tailrace.saving import structures
from tailrace.saving.load.functions import LoadedConcreteFunction, LoadedFunction
from tailrace.saving.load.loaded_graph import INIT_SIGNATURE
from tailrace.saving.load.signatures import Signatures
from tailrace.saving.objects import OBJECT_GRAPH_KEY, ObjectNode, state_of
from tailrace.saving.options import SaveOptions
from tailrace.saving.save import serving
from tailrace.saving.save.graph_writer import GraphWriter, Stored
from tailrace.saving.save.library import CapturedTensor, SavedLibrary
from tailrace.saving.save.saveable import (
    SaveableView,
    SignatureMap,
    checkpoint_functions,
    is_resource,
    leave_out,
)

_IDENTIFIERS = {
    Trackable: "_generic_user_object",
    SignatureMap: "signature_map",
    Signatures: "signature_map",
    list: "trackable_list_wrapper",
    tuple: "trackable_tuple_wrapper",
    Mapping: "trackable_dict_wrapper",
}


def save_object(root: Trackable, path: files.AnyPath, signatures: Any, options: SaveOptions) -> None:
    writer = _Writer(SaveableView(root, signatures), path, options.experimental_custom_gradients)
    writer.describe_objects()
    writer.library.add_gradients()
    writer.describe_objects()  # What the gradients capture.
    writer.write_graph()
    writer.write_labels(options.extra_tags or (), options.function_aliases or {})
    write_saved_model(path, writer.model, writer.graph.to_tensors(), writer.copies)


class _Writer:
    def __init__(self, view: SaveableView, path: files.AnyPath, with_gradients: bool) -> None:
        self.view, self.graph = view, view.graph
        self.model = protos.SavedModel(saved_model_schema_version=1)
        self.meta_graph = self.model.meta_graphs.add()
        self.objects = self.meta_graph.object_graph_def
        self.library = SavedLibrary(self.objects, self._number_of, with_gradients)
        self.nodes = GraphWriter(self.meta_graph)
        self.copies: dict[Path, files.AnyPath] = {}
        self._own_assets = files.follow_links(path) / "assets"
        self._tensors: dict[int, str] = {}  # What each object is in the plain graph.
        self._asset_feeds: dict[int, str] = {}
        self._asset_names: dict[files.AnyPath, str] = {}
        self._setup: list[str] = []
        self._numbers: dict[Hashable, int] = {}  # of what can be captured, by `_identity`
        self._captured: list[Any] = []  # So that no other object comes to have the identity of one.
        for number, node in enumerate(self.graph.nodes):
            if isinstance(node.value, Variable | Asset) or is_resource(node.value):
                state_of(node.value)  # A loaded table that has state to save finds its handle now.
                self._numbers.setdefault(_identity(node.value), number)
            # TensorFlow can rebuild a slot only with Keras 2, but any child without.
            node.children |= {f"_slot_{name}_{variable}": value for variable, name, value in node.slots}

    def _number_of(self, captured: Any) -> int:
        if (number := self.graph.number_of(captured)) is not None:
            return number
        if (key := _identity(captured)) not in self._numbers:
            if (
                isinstance(key, VariableState)
                or is_resource(captured)
                or getattr(captured, "dtype", None) is dtypes.resource
            ):
                kind = "variable" if isinstance(key, VariableState) else "resource"
                raise invalid(
                    f"it uses the {kind} {getattr(key, 'name', '')!r}, which the saved object does not hold",
                    fix="assign it, or the module or model that holds it, to an attribute of that object",
                    also=AssertionError,
                )
            self._numbers[key] = self._append(
                Asset(captured) if isinstance(captured, AssetPath) else captured
            )
            self._captured.append(captured)
        return self._numbers[key]

    def _append(self, value: Any) -> int:
        """An object that nothing has as a child."""
        self.graph.nodes.append(ObjectNode(value, f"captured_{len(self.graph.nodes)}"))
        return len(self.graph.nodes) - 1

    def describe_objects(self) -> None:
        """Those that have not been described yet."""
        while (number := len(self.objects.nodes)) < len(self.graph.nodes):
            node, proto = self.graph.nodes[number], self.objects.nodes.add()
            for name, child in node.children.items():
                proto.children.add(node_id=child, local_name=name)
            try:
                self._describe(number, node, proto)
            except OpError as error:
                raise error.at(node.place) from None

    def _describe(self, number: int, node: ObjectNode, proto: protos.SavedObject) -> None:
        value = node.value
        if isinstance(value, Variable):
            state, saved = value.state, proto.variable
            saved.name, saved.trainable = state.name, value.trainable
            saved.dtype = state.dtype.as_datatype_enum
            saved.shape.CopyFrom(encode_shape(state.shape))
            self._tensors[number] = self.nodes.variable(state.name or "Variable", state.dtype, state.shape)
        elif isinstance(value, Asset):
            proto.asset.SetInParent()
            proto.asset.asset_file_def_index = self._add_asset(number, value)
        elif isinstance(value, Tensor):
            if value.dtype is dtypes.variant:
                raise UnimplementedError(
                    "a function captures a tensor list", fix="make the list inside the function"
                )
            proto.constant.operation = self._tensors[number] = self.nodes.constant(
                "Const", np.asarray(value), value.dtype
            )
        elif isinstance(value, CapturedTensor):
            proto.captured_tensor.concrete_function, proto.captured_tensor.name = value
        elif isinstance(value, Function):
            self._describe_function(node, proto.function)
        elif isinstance(value, ConcreteFunction):
            self._describe_bare(value, proto.bare_concrete_function)
        elif is_resource(value):
            proto.resource.SetInParent()
            if stored := state_of(value):
                pair = proto.saveable_objects[stored.attribute]
                pair.save_function, pair.restore_function = map(
                    self._append, checkpoint_functions(value, stored)
                )
        else:
            proto.user_object.identifier = next(
                name for kind, name in _IDENTIFIERS.items() if isinstance(value, kind)
            )
            proto.user_object.version.producer = proto.user_object.version.min_consumer = 1

    def _describe_function(self, node: ObjectNode, proto: Any) -> None:
        function = node.value
        is_loaded = isinstance(function, LoadedFunction)
        proto.function_spec.CopyFrom(
            function.spec if is_loaded else _function_spec(function.signature, function.input_signature)
        )
        for concrete in self.view.traces_of(function):
            try:
                proto.concrete_functions.append(self.library.add_concrete(concrete))
            except structures.UnsaveableError as error:
                leave_out(f"a trace of {node.path!r}", error)

    def _describe_bare(self, concrete: ConcreteFunction, proto: Any) -> None:
        if isinstance(concrete, LoadedConcreteFunction) and concrete.bare:
            proto.CopyFrom(concrete.bare)
        else:
            names = concrete.pattern.keywords(concrete.signature)
            proto.argument_keywords.extend(names[k] for k in concrete.pattern.call_order(concrete.signature))
            is_signature = any(concrete is x for x in self.view.signatures.values())
            proto.allowed_positional_arguments = 0 if is_signature and len(names) > 1 else len(names)
            proto.function_spec.CopyFrom(_function_spec(concrete.signature))
        proto.concrete_function_name = self.library.add_concrete(concrete)

    def _add_asset(self, number: int, asset: Asset) -> int:
        """A loader feeds its path to the init op alone, so a variable keeps it for the signatures."""
        source = files.follow_links(asset.file)
        if not files.is_file(source):
            raise NotFoundError(f"the asset {asset.file} does not exist, or is not a file")
        if source not in self._asset_names:
            self._asset_names[source] = self._asset_name(asset.file.name, source)
            self.copies[Path("assets", self._asset_names[source])] = source
        feed = self.nodes.add("Placeholder", "asset_path_initializer", dtype=dtypes.string, shape=())
        self._asset_feeds[number] = feed
        self.meta_graph.asset_file_def.add(filename=self._asset_names[source]).tensor_info.name = f"{feed}:0"
        variable = self.nodes.variable("asset_path", dtypes.string, ())
        self._setup.append(self.nodes.assign(variable, feed, dtypes.string))
        self._tensors[number] = self.nodes.read(variable, dtypes.string)
        return len(self.meta_graph.asset_file_def) - 1

    def _asset_name(self, wanted: str, source: files.AnyPath) -> str:
        """An asset that is in the target folder keeps its name there, as a loaded model may need it."""
        staying = {
            files.follow_links(x.value.file) for x in self.graph.nodes if isinstance(x.value, Asset)
        } - {source}
        name = wanted = wanted.encode(errors="replace").decode()
        count = 0
        while Path("assets", name) in self.copies or self._own_assets / name in staying:
            count += 1
            name = f"{wanted}{count}"
        return name

    def write_graph(self) -> None:
        self._write_resources()
        for key, concrete in self.view.signatures.items():
            self._write_signature(key, concrete)
        init = self.nodes.add("NoOp", "init", after=self._setup)
        self.meta_graph.collection_def["saved_model_main_op"].node_list.value.append(init)
        self.meta_graph.signature_def[INIT_SIGNATURE].outputs[INIT_SIGNATURE].name = init
        stored = [
            Stored(
                self._tensors[number],
                {node.key(state) + suffix: x.dtype for suffix, x in state.parts.items()},
            )
            for number, node in enumerate(self.graph.nodes)
            if number in self._tensors and (state := state_of(node.value))
        ]
        self.nodes.saver(stored, {OBJECT_GRAPH_KEY: self.graph.to_proto().SerializeToString()})
        graph_def, info = self.meta_graph.graph_def, self.meta_graph.meta_info_def
        graph_def.library.CopyFrom(self.library.library())
        graph_def.versions.producer, graph_def.versions.min_consumer = GRAPH_DEF_VERSION, 12
        info.tags.append("serve")
        info.stripped_default_attrs = True

    def write_labels(self, tags: Sequence[str], aliases: Mapping[str, Any]) -> None:
        """An alias stands for a function's traces, or for a list of traces."""
        info = self.meta_graph.meta_info_def
        info.tags.extend(tags)
        for alias, given in aliases.items():
            traces = given.traces_so_far() if isinstance(given, Function) else nest.flatten(given)[0]
            if not all(isinstance(x, ConcreteFunction) for x in traces):
                raise invalid(
                    f"the function alias {alias!r} is given to {given!r}",
                    fix="give it to a traced function, a concrete function or a list of concrete functions",
                    also=TypeError,
                )
            info.function_aliases.update({name: alias for x in traces for name in self.library.names_of(x)})

    def _write_resources(self) -> None:
        resources = [(k, node) for k, node in enumerate(self.graph.nodes) if is_resource(node.value)]
        for number, node in resources:
            if (create := self._only_trace(node, "_create_resource")) is None:
                raise InvalidArgumentError("nothing says how to create this resource").at(node.place)
            self._tensors[number] = self._call("resource", create)
        for _, node in resources:
            if initialize := self._only_trace(node, "_initialize"):
                call = self._call("initialize", initialize, after=self._setup[-1:], feeds=self._asset_feeds)
                self._setup.append(call)

    def _only_trace(self, node: ObjectNode, name: str) -> str | None:
        traces = (
            self.objects.nodes[node.children[name]].function.concrete_functions
            if name in node.children
            else ()
        )
        return traces[0] if traces else None

    def _call(
        self,
        name: str,
        function: str,
        *arguments: str,
        after: Sequence[str] = (),
        feeds: Mapping[int, str] | None = None,
    ) -> str:
        numbers = self.objects.concrete_functions[function].bound_inputs
        signature = self.library.definitions[function].signature
        tensors = self._tensors | dict(feeds or {})
        if not tensors.keys() >= set(numbers):
            raise UnimplementedError(
                f"function {function!r} captures a resource that is created after its own"
            )
        takes, gives = (
            [dtypes.from_enum(x.type) for x in part] for part in (signature.input_arg, signature.output_arg)
        )
        inputs = [*arguments, *map(tensors.__getitem__, numbers)]
        return self.nodes.add(
            "StatefulPartitionedCall", name, *inputs, after=after, Tin=takes, Tout=gives, f=function
        )

    def _write_signature(self, key: str, concrete: ConcreteFunction) -> None:
        definition, defaults = self.meta_graph.signature_def[key], serving.defaults_of(self.view.given[key])
        definition.method_name, fed = serving.method_of(self.view.given[key]), []
        for name, spec in sorted(concrete.structured_input_signature[1].items()):
            attrs = {"dtype": spec.dtype, "shape": spec.shape.lengths}
            if name in defaults:
                definition.defaults[name].CopyFrom(encode_tensor(defaults[name], spec.dtype))
                default = self.nodes.constant(f"{key}_{name}/default", defaults[name], spec.dtype)
                fed.append(self.nodes.add("PlaceholderWithDefault", f"{key}_{name}", default, **attrs))
            else:
                fed.append(self.nodes.add("Placeholder", f"{key}_{name}", **attrs))
            definition.inputs[name].CopyFrom(serving.tensor_info(spec, [f"{fed[-1]}:0"]))
        call = self._call("StatefulPartitionedCall", self.library.add_concrete(concrete), *fed)
        results = (f"{call}:{slot}" for slot in range(len(concrete.closure.function.results)))
        for name, spec in sorted(concrete.output_specs.items()):
            definition.outputs[name].CopyFrom(
                serving.tensor_info(spec, list(islice(results, len(components(spec)))))
            )


def _identity(captured: Any) -> Hashable:
    """The same for an object and for the tensor by which a function captures it."""
    if isinstance(captured, CapturedTensor):
        return captured
    if isinstance(captured, Variable):
        return local_results(captured)[0].state  # A distributed one is captured as its first part.
    # A loaded resource whose handle has not been asked for is captured by no tensor, and may have none.
    x = (
        captured.as_tensor()
        if isinstance(captured, Asset | Tensor)
        else vars(captured).get("resource_handle")
    )
    if x is None:
        return id(captured)
    return x._array.item() if x.dtype is dtypes.resource else id(x)


def _function_spec(signature: inspect.Signature, input_signature: Any = None) -> protos.FunctionSpec:
    """A default that cannot be saved becomes None. No trace that was made with it can be saved either."""
    parameters = []
    for parameter in signature.parameters.values():
        try:
            structures.encode(None if parameter.default is parameter.empty else parameter.default)
        except structures.UnsaveableError:
            parameter = parameter.replace(default=None)
        parameters.append(parameter)
    return structures.encode_signature(signature.replace(parameters=parameters), input_signature)
