"""Save a loaded model whose objects are unchanged: the graphs that it came with, and its present values.

Nothing is traced or rewritten, so ops that tailrace lacks, Keras's metadata and TF1's collections survive.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from tailrace.api.state.variable import Variable
from tailrace.api.values.composite import components
from tailrace.core import dtypes, protos
from tailrace.core.errors import OpError, UnimplementedError
from tailrace.core.opdef import OpRole, as_array
from tailrace.formats import files
from tailrace.formats.checkpoint import CheckpointReader
from tailrace.formats.checkpoint.writer import Saved
from tailrace.formats.models import ModelFile, asset_path, read_model
from tailrace.formats.publishing import write_saved_model
from tailrace.formats.tensors import encode_tensor
from tailrace.graph.nodes import Function
from tailrace.graph.passes.reachability import stubs
from tailrace.runtime.interpreter import Interpreter
from tailrace.saving.load.bindings import saved_by
from tailrace.saving.load.loaded_graph import INTERNAL_SIGNATURES, assets_of
from tailrace.saving.load.model import LoadedModel
from tailrace.saving.load.signatures import Signature
from tailrace.saving.save import serving
from tailrace.saving.save.graph_writer import GraphWriter, Stored

# What else belongs to the model, and stays true while its graph does.
_COMPANIONS = ("assets", "assets.extra", "keras_metadata.pb", "tfhub_module.pb")


def can_resave(loaded: LoadedModel, signatures: Mapping[str, object] | None) -> bool:
    """A plain graph's own signatures may be given other keys. An object graph would have to be told too."""
    is_own = all(isinstance(x, Signature) and x.loaded is loaded for x in (signatures or {}).values())
    if signatures is not None and loaded.file.meta_graph.object_graph_def.nodes:
        is_own = is_own and signatures == dict(loaded.signatures)
    return is_own and loaded.reviver.is_as_loaded()


def resave(loaded: LoadedModel, path: files.AnyPath, signatures: Mapping[str, Signature] | None) -> None:
    file, model = loaded.file, protos.SavedModel(saved_model_schema_version=1)
    for original in file.meta_graphs:
        model.meta_graphs.add().CopyFrom(original)
        if original is file.meta_graph:
            own = model.meta_graphs[-1]
        _forget_asset_paths(model.meta_graphs[-1])
    if file.kind != "saved_model":
        own.meta_info_def.tags[:] = own.meta_info_def.tags or ["serve"]
        for node in own.graph_def.node:
            node.device = ""
    if signatures is not None or not own.signature_def:
        _set_signatures(own, loaded.signatures if signatures is None else signatures)
    for number, node in enumerate(own.object_graph_def.nodes):
        if node.HasField("variable"):
            node.variable.trainable = loaded.reviver.get(number).trainable
    tensors = _saved_by_saver(loaded) if own.saver_def.save_tensor_name else _saved_by_name(loaded, own)
    if len(file.meta_graphs) > 1 and loaded.reader:  # The others may have variables of their own.
        others = sorted(set(loaded.reader.names()) - {x.name for x in tensors})
        tensors += [_as_stored(loaded, loaded.reader, key) for key in others]
    write_saved_model(path, model, tensors, _copies(loaded))


def _forget_asset_paths(meta_graph: protos.MetaGraphDef) -> None:
    """TF1 leaves the path that an asset had on the machine that saved it. Every loader feeds the real one."""
    names = {x.tensor_info.name.partition(":")[0]: x.filename for x in assets_of(meta_graph)}
    for node in meta_graph.graph_def.node if names else ():
        if node.name in names and node.op == "Const":
            node.attr["value"].tensor.CopyFrom(
                encode_tensor(as_array(names[node.name].encode()), dtypes.string)
            )


def _set_signatures(meta_graph: protos.MetaGraphDef, signatures: Mapping[str, Signature]) -> None:
    for key in set(meta_graph.signature_def) - set(INTERNAL_SIGNATURES):
        del meta_graph.signature_def[key]
    for key, signature in signatures.items():
        definition, saved = meta_graph.signature_def[key], signature.loaded.file.meta_graph.signature_def
        if signature.name in saved:
            definition.CopyFrom(saved[signature.name])
            continue
        definition.method_name = serving.PREDICT
        # What an op that tailrace lacks gives is only guessed, and a wrong guess fails TensorFlow's load.
        graph = signature.loaded.graph
        outputs = {
            k: x
            for k, x in signature.outputs.items()
            if not graph.tensor(str(components(x)[0].name)).node.is_stub
        }
        for infos, specs in ((definition.inputs, signature.inputs), (definition.outputs, outputs)):
            for name, spec in specs.items():
                infos[name].CopyFrom(serving.tensor_info(spec, [str(x.name) for x in components(spec)]))


def _saved_by_saver(loaded: LoadedModel) -> list[Saved]:
    """A variable that has no value is left out, as it was from the checkpoint that the model came with."""
    tensors, computed = [], []
    for saved in saved_by(loaded.graph, loaded.file.meta_graph.saver_def):
        node = saved.value.node
        if node.op_name == "ReadVariableOp" and node.inputs[0].node.role is OpRole.VARIABLE:
            state = loaded.state_of(node.inputs[0].node)
            if (value := state.value) is not None:
                tensors.append(Saved(saved.key, value, state.dtype, saved.shape_and_slice))
        elif not (lacking := stubs([node], {})):
            computed.append(saved)
        elif loaded.reader and loaded.reader.has_tensor(saved.key):  # No op that can run has changed it.
            tensors.append(_as_stored(loaded, loaded.reader, saved.key))
        else:
            raise UnimplementedError(
                f"saving {saved.key!r} needs the op {lacking[0].op_name}, which tailrace lacks"
            )
    # In one run, so that a table's keys and values belong together.
    arrays = Interpreter(Function("save", [], [x.value for x in computed]), loaded.session.context)()
    for saved, array in zip(computed, arrays, strict=True):
        tensors.append(Saved(saved.key, array, saved.value.dtype, saved.shape_and_slice))
    return tensors


def _saved_by_name(loaded: LoadedModel, meta_graph: protos.MetaGraphDef) -> list[Saved]:
    """For a graph without a saver, which is given one. Variables that the init op sets are among them."""
    writer, stored, tensors = GraphWriter(meta_graph), [], []
    for variable in loaded.reviver.variables:
        state = variable.state
        if (value := state.value) is not None:
            is_reference = loaded.graph.node(state.name).op_name != "VarHandleOp"
            stored.append(Stored(state.name, {state.name: state.dtype}, is_reference))
            tensors.append(Saved(state.name, value, state.dtype))
            if "variables" not in loaded.file.meta_graph.collection_def:
                _list_variable(writer, variable, is_reference)
    if stored:
        writer.saver(stored, {})
    return tensors


def _list_variable(writer: GraphWriter, variable: Variable, is_reference: bool) -> None:
    """TensorFlow makes objects only of those in the collection, and each there needs an initializer."""
    name, dtype = variable.state.name, variable.dtype
    initial = writer.add("Placeholder", f"{name}/initial_value", dtype=dtype, shape=variable.state.shape)
    snapshot = (
        writer.add("Identity", f"{name}/read", name, T=dtype) if is_reference else writer.read(name, dtype)
    )
    described = protos.VariableDef(
        variable_name=f"{name}:0",
        initializer_name=writer.assign(name, initial, dtype, is_reference),
        snapshot_name=f"{snapshot}:0",
        is_resource=not is_reference,
        trainable=variable.trainable,
    )
    for collection in ("variables", *["trainable_variables"] * variable.trainable):
        writer.meta_graph.collection_def[collection].bytes_list.value.append(described.SerializeToString())


def _still_holds(file: ModelFile) -> bool:
    """Whether the folder has the graph that was loaded from it, with these values or others."""
    try:
        present = read_model(file.path, file.meta_graph.meta_info_def.tags).meta_graph
    except OpError:
        return False
    return [node.name for node in present.graph_def.node] == [
        node.name for node in file.meta_graph.graph_def.node
    ] and present.graph_def.library == file.meta_graph.graph_def.library


def _as_stored(loaded: LoadedModel, reader: CheckpointReader, key: str) -> Saved:
    """A tensor of the checkpoint that the model was loaded with. It is kept, as a save may replace that."""
    if key not in loaded.unused_tensors:
        loaded.unused_tensors[key] = reader.read(key)
    return Saved(key, loaded.unused_tensors[key], reader.dtype(key))


def _copies(loaded: LoadedModel) -> dict[Path, files.AnyPath]:
    """Like assets, these may not be links to files outside the model."""
    file = loaded.file
    names = [x.filename for meta_graph in file.meta_graphs for x in assets_of(meta_graph)]
    companions = []
    for name in _COMPANIONS if file.kind == "saved_model" else ():
        if files.is_folder(file.path / name) and not files.is_link(file.path / name):
            companions += [
                Path("..", name, place) for place, is_folder in files.walk(file.path / name) if not is_folder
            ]
        elif files.is_file(file.path / name):
            companions.append(Path("..", name))
    if companions and not _still_holds(file):
        companions = []  # They are another model's.
    try:
        return {
            Path(os.path.normpath(Path("assets", x))): asset_path(file, str(x)) for x in (*names, *companions)
        }
    except OpError as error:
        raise error.at(f"model {str(file.path)!r}") from None
