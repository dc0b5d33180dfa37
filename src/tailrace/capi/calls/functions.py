"""Functions: cut from a graph, serialized, and added to graphs."""

from tailrace.api.graphs import FunctionDefinition, add_function, to_function
from tailrace.capi.boundary import NULL, Calls, Pointer, exported, new_handle
from tailrace.capi.held_graphs import HeldGraph, endpoints, operations
from tailrace.capi.values import bytes_at, checked, fill, texts, write
from tailrace.runtime.eager.op_attrs import parse_attr

functions = Calls(FunctionDefinition)
functions.deleter("TF_DeleteFunction")
functions.getter("TF_FunctionName", "name", str)


@exported
def TF_GraphToFunction(
    held: HeldGraph,
    name: str,
    append_hash: bool,
    body_count: int,
    body: Pointer,
    input_count: int,
    inputs: Pointer,
    output_count: int,
    outputs: Pointer,
    output_names: Pointer,
    options: Pointer,
    description: str | None,
) -> FunctionDefinition:
    parts = body_count, body, input_count, inputs, output_count, outputs, output_names
    return TF_GraphToFunctionWithControlOutputs(
        held, name, append_hash, *parts, 0, NULL, NULL, options, description
    )


@exported
def TF_GraphToFunctionWithControlOutputs(
    held: HeldGraph,
    name: str,
    append_hash: bool,
    body_count: int,
    body: Pointer,
    input_count: int,
    inputs: Pointer,
    output_count: int,
    outputs: Pointer,
    output_names: Pointer,
    control_count: int,
    controls: Pointer,
    control_names: Pointer,
    options: Pointer,  # No call makes any.
    description: str | None,
) -> FunctionDefinition:
    with held.lock:
        return to_function(
            held.graph,
            name,
            endpoints(inputs, input_count),
            endpoints(outputs, output_count),
            body=None if body_count == -1 else operations(body, body_count),
            output_names=texts(output_names, output_count) if output_names else None,
            control_outputs=operations(controls, control_count),
            control_output_names=texts(control_names, control_count) if control_names else None,
            description=description or "",
            append_hash=append_hash,
        )


@exported
def TF_FunctionImportFunctionDef(proto: Pointer, length: int) -> FunctionDefinition:
    return FunctionDefinition.from_bytes(bytes_at(proto, length))


@exported
def TF_FunctionToFunctionDef(function: FunctionDefinition, buffer: Pointer) -> None:
    fill(buffer, function.serialize())


@exported
def TF_FunctionSetAttrValueProto(
    function: FunctionDefinition, name: str, proto: Pointer, length: int
) -> None:
    function.set_attr(name, parse_attr(bytes_at(proto, length), name))


@exported
def TF_FunctionGetAttrValueProto(function: FunctionDefinition, name: str, buffer: Pointer) -> None:
    fill(buffer, function.attr_value(name))


@exported
def TF_GraphCopyFunction(
    held: HeldGraph, function: FunctionDefinition, gradient: FunctionDefinition | None
) -> None:
    with held.lock:
        add_function(held.graph, function, gradient)


@exported
def TF_GraphNumFunctions(held: HeldGraph) -> int:
    return len(held.graph.library)


@exported
def TF_GraphGetFunctions(held: HeldGraph, handles: Pointer, room: int) -> int:
    with held.lock:
        library = held.graph.library
        copies = [FunctionDefinition.of(library[name]) for name in list(library)[: max(room, 0)]]
    write(checked(handles, len(copies)), list(map(new_handle, copies)))
    return len(copies)


@exported
def TF_GraphRemoveFunction(held: HeldGraph, name: str) -> None:
    with held.lock:
        held.graph.library.remove(name)
