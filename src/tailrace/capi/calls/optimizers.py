"""Graph optimizers that are written in C, and what they may ask about a graph."""

import ctypes
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from tailrace.api import plugins
from tailrace.api.plugins import GraphItem
from tailrace.capi.boundary import (
    NULL,
    Calls,
    Pointer,
    drop,
    encoded,
    export,
    exported,
    ffi,
    lib,
    new_handle,
    text,
    with_status,
)
from tailrace.capi.calls.registry import PluginLibrary, check_exists
from tailrace.capi.table import SONAME
from tailrace.capi.values import contents, fill, items, new_buffer, write, write_strings
from tailrace.core import protos
from tailrace.core.errors import FailedPreconditionError, UnimplementedError
from tailrace.formats.tensors import encode_shape
from tailrace.graph.build.graph import Graph
from tailrace.graph.proto.merging import import_graph
from tailrace.runtime.optimizing import TensorProperties

_ENTRY = "TF_InitGraph"
_OTHER_ENTRIES = ("SE_InitPlugin", "TFNPD_InitPlugin", "TF_InitKernel", "TF_InitProfiler")
_GO_VERSION = {"major_version": 0, "minor_version": 0, "patch_version": 1}
_loaded: set[int] = set()  # the addresses of their entry points


@exported
def TF_LoadPluggableDeviceLibrary(path: str) -> PluginLibrary:
    address = _entry_point(path)
    if address not in _loaded:
        _register(ffi.cast("void(*)(TP_OptimizerRegistrationParams*, TF_Status*)", address))
        _loaded.add(address)
    return PluginLibrary()


def _entry_point(path: str) -> int:
    """Loading runs a library's constructors, so one that is plainly of another kind is not loaded."""
    check_exists(path)
    data, reason = Path(path).read_bytes(), "it is not only a graph optimizer"
    if _ENTRY.encode() in data and not any(b"\0%s\0" % name.encode() in data for name in _OTHER_ENTRIES):
        try:
            ctypes.CDLL(SONAME, os.RTLD_NOLOAD | os.RTLD_GLOBAL)  # The plugin needs our symbols.
            entry = getattr(ctypes.CDLL(os.path.abspath(path)), _ENTRY)
            return ctypes.cast(entry, ctypes.c_void_p).value or 0
        except (OSError, AttributeError) as error:
            reason = str(error)
    raise UnimplementedError(
        f"cannot load {path!r}: {reason}. Device, kernel and C++ plugins need TensorFlow's own runtime",
        fix="write it in Python, with tr.plugins or as a custom device",
    )


def _register(initialize: Pointer) -> None:
    optimizer, configs = _sized("TP_Optimizer"), _sized("TP_OptimizerConfigs")
    params = _sized(
        "TP_OptimizerRegistrationParams", optimizer=optimizer, optimizer_configs=configs, **_GO_VERSION
    )
    with_status(lambda status: initialize(params, status))
    given = params.optimizer
    if not params.device_type or not given or not given.optimize_func:
        raise FailedPreconditionError("a graph optimizer must set its device_type and its optimize_func")
    create, optimize, destroy = given.create_func, given.optimize_func, given.destroy_func

    def plugin(graph_def: protos.GraphDef, item: GraphItem) -> protos.GraphDef:
        state = create() if create else NULL
        source, result, handle = new_buffer(graph_def), lib.TF_NewBuffer(), new_handle(item)
        try:
            with_status(lambda status: optimize(state, source, handle, result, status))
            return protos.parse(protos.GraphDef, contents(result), "the optimized graph")
        finally:
            drop(handle, GraphItem)
            lib.TF_DeleteBuffer(source)
            lib.TF_DeleteBuffer(result)
            if destroy:
                destroy(state)

    plugins.register_optimizer(text(params.device_type))(plugin)


def _sized(name: str, **fields: object) -> Pointer:
    return ffi.new(f"{name}*", {"struct_size": ffi.sizeof(name), **fields})


def _export_names(name: str, names_of: Callable[[GraphItem], Sequence[str]]) -> None:
    def measure(item: GraphItem, count: Pointer, size: Pointer) -> None:
        write(count, [len(names_of(item))])
        write(size, [sum(len(encoded(x)) for x in names_of(item))])

    def copy(item: GraphItem, names: Pointer, sizes: Pointer, room: int, storage: Pointer, size: int) -> None:
        write_strings(list(map(encoded, names_of(item)[: max(room, 0)])), names, sizes, storage, size)

    export(f"{name}Size", measure)
    export(name, copy)


_export_names("TF_GetNodesToPreserveList", lambda item: item.nodes_to_preserve)
_export_names("TF_GetFetchNodesList", lambda item: item.fetch_nodes)


class Properties:
    def __init__(self, item: GraphItem) -> None:
        self.item = item


Calls(Properties).constructor("TF_NewGraphProperties", GraphItem)
Calls(Properties).deleter("TF_DeleteGraphProperties")
Calls(Graph).deleter("TF_DeleteFunctionLibraryDefinition")


@exported
def TF_InferStatically(properties: Properties, *choices: Pointer) -> None:
    """Each node's shapes are inferred when they are asked for. Values are hints, and none is given."""


def _export_properties(name: str, find: Callable[[GraphItem, str], Sequence[TensorProperties]]) -> None:
    def measure(properties: Properties, node: str, count: Pointer) -> None:
        write(count, [len(find(properties.item, node))])

    def copy(properties: Properties, node: str, buffers: Pointer, room: int) -> None:
        for buffer, (dtype, shape) in zip(items(buffers, room), find(properties.item, node), strict=False):
            fill(
                buffer,
                protos.TensorProperties(dtype=dtype.as_datatype_enum, shape=encode_shape(shape.lengths)),
            )

    export(f"{name}Size", measure)
    export(name, copy)


_export_properties("TF_GetInputPropertiesList", GraphItem.input_properties)
_export_properties("TF_GetOutputPropertiesList", GraphItem.output_properties)


@exported
def TF_NewFunctionLibraryDefinition(graph_def: bytes) -> Graph:
    library = protos.parse(protos.GraphDef, graph_def, "the graph").library
    import_graph(graph := Graph(), protos.GraphDef(library=library))
    return graph


@exported
def TF_LookUpOpDef(graph: Graph, name: str, buffer: Pointer) -> None:
    fill(buffer, graph.op_def(name))
